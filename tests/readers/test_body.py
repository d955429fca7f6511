"""Bare response bodies."""

import json

import pytest
from readers.test_cassettes import REPLY
from readers.test_meanings import counts


def test_curls_headers_are_read_past_a_proxys_own_answer(load):
    heads = "HTTP/1.1 200 Connection established\r\n\r\nHTTP/2 200\r\nx-request-id: r1\r\n\r\n"
    [call] = traffic = load(heads + json.dumps(REPLY))
    assert counts(traffic) == [[9, 0, 0, 2]] and call.headers == {"x-request-id": "r1"}


@pytest.mark.parametrize(("lines", "bad"), [("{{broken\n{0}\n", 1), ('{0}\n{{"id": "cut\n', 2)])
def test_a_damaged_line_beside_the_only_whole_reply_is_reported(lines, bad, load):
    reply = {"id": "c", "object": "chat.completion", "model": "gpt-4o", "choices": []}
    reply["choices"].append({"message": {"content": "Hi"}, "finish_reason": "stop"})
    reply["usage"] = {"prompt_tokens": 9, "completion_tokens": 1}
    traffic = load(lines.format(json.dumps(reply)))
    assert list(traffic.turns()["output"]) == [1] and list(traffic.problems["line"]) == [bad]
