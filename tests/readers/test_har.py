"""HTTP archives, and what the rest of an exchange says of its counts."""

import json

import pytest
from readers.logs import TIME, anthropic
from readers.test_meanings import doubts

import labkit


def exchange(body, request=None, **headers):
    asked = {"method": "POST", "url": "https://api.anthropic.com/v1/messages"}
    asked["postData"] = {"text": json.dumps(request or {})}
    answer = {"status": 200, "headers": headers, "content": {"text": json.dumps(body)}}
    return {"log": {"entries": [{"request": asked, "response": answer}]}}


SAYS = {"content": [{"type": "text", "text": "word " * 20}]}


WRITES = {"usage": {"input_tokens": 5, "cache_creation_input_tokens": 2000, "output_tokens": 9}}


HOUR = {"model": "m", "cache_control": {"type": "ephemeral", "ttl": "1h"}}


@pytest.mark.parametrize(
    ("archive", "doubt"),
    [
        (exchange(anthropic(100, 0, 20) | SAYS), ""),
        (exchange(anthropic(100, 0, 1) | SAYS), "the output count is only a placeholder"),
        (exchange(anthropic(0, 0, 20)), "the prompt is counted as zero"),
        (exchange(anthropic(1, 0, 1) | WRITES), ""),
        (exchange(anthropic(1, 0, 1) | WRITES, HOUR), "it asked for a one-hour cache"),
        (exchange(anthropic(9, 0, 1), **{"helicone-cache": "MISS"}), ""),
        (exchange(anthropic(9, 0, 1), **{"helicone-cache": "HIT"}), "a gateway answered"),
    ],
)
def test_the_rest_of_an_exchange_speaks_against_its_counts(archive, doubt, load):
    said = doubts(load(archive))
    assert said.startswith(doubt) and bool(said) == bool(doubt)


@pytest.mark.parametrize(("second", "doubt"), [(0, "an earlier call"), (1, "")])
def test_captures_that_overlap_repeat_a_reply(second, doubt, load):
    [entry] = exchange(anthropic(9, 0, 1) | {"id": "msg_" + "a" * 24})["log"]["entries"]
    entries = [entry | {"startedDateTime": TIME(at)} for at in (0, second)]
    assert doubts(load({"log": {"entries": entries}}))[:15] == doubt


@pytest.mark.parametrize(
    ("reason", "finish"),
    [("COMPLETE", "stop"), ("MAX_TOKENS", "length"), ("ERROR", "error"), ("NEW", "unknown")],
)
def test_a_reply_with_no_assembler_keeps_its_finish_reason(reason, finish, load):
    usage = {"billed_units": {"input_tokens": 9, "output_tokens": 3}}
    archive = exchange({"finish_reason": reason, "usage": usage}, {"model": "command-r"})
    archive["log"]["entries"][0]["request"]["url"] = "https://api.cohere.com/v2/chat"
    assert list(load(archive).turns()["finish"]) == [finish]


def test_calls_whose_ids_were_scrubbed_are_not_copies(load, tmp_path):
    for name in ("a.har", "b.har"):
        load(exchange(anthropic(9, 0, 1) | {"id": "msg_REDACTED_1_REDACTED"}), name)
    assert len(labkit.load(tmp_path).turns()) == 2
