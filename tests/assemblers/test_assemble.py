"""What arrives on the wire, and the reply that it must give."""

import json

import pytest
from assemblers.samples import (
    ANTHROPIC,
    GEMINI,
    STREAMS,
    TEXT,
    aws,
    chunk,
    gemini,
    sse,
    tool,
)
from hypothesis import given, strategies as st

import labkit
from labkit.assemblers import Stream, frames, interpret
from labkit.assemblers.protocols import ASSEMBLERS
from labkit.records import Call


def calls_of(reply):
    return [(call.name, call.arguments) for call in reply.tool_calls]


@pytest.mark.parametrize(("protocol", "body"), STREAMS)
def test_every_framing_gives_the_same_message(protocol, body):
    call = Call(body=body)
    assert interpret(call)
    assert (call.protocol, call.reply.finish, call.reply.text) == (protocol, "tool_calls", TEXT)
    assert calls_of(call.reply) == [("f", {"a": 1})]
    deltas = [delta for frame in frames(call) for delta in frame.deltas]
    assert "".join(delta.text for delta in deltas if delta.kind == "text") == TEXT
    assert sum(delta.completes for delta in deltas) == 1


@pytest.mark.parametrize(("protocol", "body"), STREAMS)
@given(data=st.data())
def test_however_the_bytes_are_split_the_reply_is_the_same(protocol, body, data):
    body = body[: data.draw(st.just(len(body)) | st.integers(0, len(body)))]
    cuts = data.draw(st.just(range(len(body))) | st.sets(st.integers(0, len(body)), max_size=30))
    edges = [0, *sorted(cuts), len(body)]
    stream = Stream(protocol)
    for n, start in enumerate(edges[:-1]):
        stream.feed(body[start : edges[n + 1]])
    stream.close()
    assert stream.reply() == labkit.assemble(body, protocol)


@pytest.mark.parametrize(("protocol", "body"), STREAMS)
def test_the_shortcut_changes_no_reply(protocol, body, monkeypatch):
    fast = labkit.assemble(body, protocol)
    monkeypatch.setattr(ASSEMBLERS[protocol], "fast_path", lambda *_: False)
    assert labkit.assemble(body, protocol) == fast


@pytest.mark.parametrize(("protocol", "body"), STREAMS)
def test_a_cut_stream_returns_what_arrived_and_never_a_repaired_call(protocol, body):
    for end in range(len(body) // 2, len(body) - 130, 7):
        reply = labkit.assemble(body[:end], protocol)
        assert reply.error.kind in ("truncated", "billed_decode")
        assert TEXT.startswith(reply.text)
        assert calls_of(reply) in ([], [("f", None)], [("f", {"a": 1})])


@pytest.mark.parametrize(
    "deltas",
    [
        [tool("{", "f", index=0), tool("{", "g", index=1), tool("}", index=0), tool("}", index=1)],
        [tool("{}", "f", index=0, id="a"), tool("{}", "g", index=0, id="b")],
        [tool("{}", "f", id=""), tool("{}", "g", id="")],
        [tool("{", "f", id="a"), tool("}"), tool("", "g", id="b")],
        [tool("{}", "f", index=0, id="same"), tool("{}", "g", index=1, id="same")],
        [tool("{", "f", index=0, id="a"), tool("}", index=0, id="x"), tool("", "g", index=1)],
        [tool("{}", "f", index=0, id="a"), tool("{}", "f", index=0, id="a"), tool("", "g", id="b")],
    ],
    ids=["interleaved", "one index", "blank ids", "no index", "one id", "id drifts", "sent twice"],
)
def test_two_calls_stay_two(deltas):
    reply = labkit.assemble(sse(*deltas, chunk("stop")), "chat")
    assert (reply.finish, calls_of(reply)) == ("tool_calls", [("f", {}), ("g", {})])


@pytest.mark.parametrize(("text", "finish"), [("{'a'", "stop"), ("[NaN]", "stop"), ("", "length")])
def test_broken_arguments_never_become_an_empty_object(text, finish):
    [call] = labkit.assemble(sse(tool(text, "f", index=0), chunk(finish)), "chat").tool_calls
    assert (call.raw_arguments, call.arguments) == (text, None)


def test_a_surrogate_pair_split_over_two_deltas_is_one_character():
    halves = [json.dumps(chunk(content=half)) for half in ("a\ud83d", "\ude00")]
    assert labkit.assemble(sse(*halves, chunk("stop")), "chat").text == "a😀"


def test_tool_calls_with_no_call_is_an_error():
    reply = labkit.assemble(sse(chunk(content="On it."), chunk("tool_calls")), "chat")
    assert (reply.finish, reply.raw_finish, reply.text) == ("error", "tool_calls", "On it.")


def test_only_choice_zero_is_the_reply():
    other = {"choices": [{"index": 1, "delta": {"content": "B"}, "finish_reason": "length"}]}
    reply = labkit.assemble(sse(chunk(content="A"), chunk("stop"), other), "chat")
    assert (reply.text, reply.finish) == ("A", "stop")


def test_unknown_events_are_kept_and_pings_are_not():
    odd = {"type": "telepathy", "x": 1}
    reply = labkit.assemble(sse(ANTHROPIC[0], {"type": "ping"}, odd, *ANTHROPIC[1:]), "anthropic")
    assert (reply.unknown, reply.finish) == ((odd,), "tool_calls")
    assert [(note.kind, note.frame) for note in reply.notes] == [("unknown-event", 2)]


@pytest.mark.parametrize(
    ("protocol", "body", "kind"),
    [
        ("chat", sse({"error": {"code": 429, "message": "slow down"}}), "rate_limit"),
        ("anthropic", sse({"type": "error", "error": {"type": "overloaded_error"}}), "overloaded"),
        ("responses", sse({"type": "error", "code": "insufficient_quota"}), "quota"),
        ("gemini", sse(GEMINI[0]) + b'{\n"error": {"code": 503}\n}\n', "overloaded"),
        ("ollama", b'{"error":"the runner died"}\n', "server"),
        ("bedrock", aws("throttlingException", {}, b":exception-type"), "rate_limit"),
        ("chat", b"<html>Welcome to the hotel's network</html>", "billed_decode"),
    ],
)
def test_an_error_inside_a_200_is_classified(protocol, body, kind):
    reply = labkit.assemble(body, protocol)
    assert (reply.finish, reply.error.kind) == ("error", kind)


def test_vertex_arguments_in_pieces_are_put_at_their_paths():
    def pieces(*found, more=True):
        return gemini({"functionCall": {"partialArgs": found, "willContinue": more}})

    body = sse(
        gemini({"functionCall": {"name": "f", "willContinue": True}}),
        pieces({"jsonPath": "$.to[0].city", "stringValue": "Os"}),
        pieces({"jsonPath": "$.to[0].city", "stringValue": "lo"}),
        pieces({"jsonPath": "$.n", "numberValue": 2}, more=False),
    )
    assert calls_of(labkit.assemble(body, "gemini")) == [("f", {"to": [{"city": "Oslo"}], "n": 2})]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"total_tokens": 110, "reasoning_tokens": 4}, (100, None, 10, 4)),
        ({"total_tokens": 114, "reasoning_tokens": 4}, (100, None, 14, 4)),
        ({"reasoning_tokens": 40}, (100, None, 10, 40)),
        ({"total_tokens": 130}, (100, None, 30, 20)),
        (
            {"total_tokens": 110, "cached_tokens": 60, "prompt_cache_hit_tokens": 60},
            (40, 60, 10, None),
        ),
        ({"total_tokens": 170, "cache_read_input_tokens": 60}, (100, 60, 10, None)),
    ],
)
def test_the_providers_total_decides_what_is_inside_a_count(usage, expected):
    counts = {"prompt_tokens": 100, "completion_tokens": 10} | usage
    got = labkit.assemble(sse(chunk("stop") | {"usage": counts}), "chat").usage
    assert (got.input_uncached, got.cache_read, got.output, got.reasoning) == expected


@pytest.mark.parametrize("path", ["embeddings", "messages/count_tokens", "threads/t/messages"])
def test_other_endpoints_are_not_generation_calls(path):
    assert not interpret(Call(url=f"https://api.example/v1/{path}", status=200, body=b'{"a":1}'))


@pytest.mark.parametrize(("offered", "preview"), [("web_search", None), ("web_search_preview", 2)])
def test_searches_are_counted_from_the_items_and_the_preview_tool_apart(offered, preview):
    body = {
        "output": [{"type": "web_search_call"}] * 2,
        "tools": [{"type": offered}],
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }
    usage = labkit.assemble(json.dumps(body).encode(), "responses").usage
    assert (usage.web_searches, usage.preview_searches) == (2, preview)


def test_a_second_stream_and_a_second_choice_are_noted():
    def kinds(body):
        return [note.kind for note in labkit.assemble(body, "chat").notes]

    chunk = b'data: {"choices":[{"index":%d,"delta":{"content":"A"},"finish_reason":"stop"}]}\n\n'
    whole = chunk % 0 + b"data: [DONE]\n\n"
    assert kinds(whole) == []
    assert kinds(whole + whole) == ["restarted"]
    assert kinds(chunk % 1 + whole) == ["other-choices"]


def test_an_indented_first_line_is_no_event_as_in_any_other_client():
    reply = labkit.assemble(b" " + sse(chunk(content="A"), chunk("stop", content="B")), "chat")
    assert (reply.text, [note.kind for note in reply.notes]) == ("B", ["stray-line"])


def test_audio_that_the_prompt_leaves_out_is_input():
    counts = {"prompt_tokens": 9, "completion_tokens": 248, "total_tokens": 632}
    counts["prompt_tokens_details"] = {"audio_tokens": 375}
    usage = labkit.assemble(json.dumps({"choices": [], "usage": counts}).encode(), "chat").usage
    assert (usage.input, usage.output, usage.unread) == (384, 248, None)


@pytest.mark.parametrize(("where", "finish"), [("local", "tool_calls"), ("container_auto", "stop")])
def test_openais_shell_is_a_tool_call_where_the_client_runs_it(where, finish):
    item = {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}}
    body = {"status": "completed", "output": [item | {"environment": {"type": where}}]}
    reply = labkit.assemble(json.dumps(body).encode(), "responses")
    asked = [("shell_call", {"action": item["action"]})] if where == "local" else []
    assert (reply.finish, [(c.name, c.arguments) for c in reply.tool_calls]) == (finish, asked)


@pytest.mark.parametrize(
    ("body", "content_type", "kind"),
    [
        (b"", "application/json", "billed_decode"),
        (b'{"choices": []}', "application/json; charset=utf-8", "billed_decode"),
        (b"", "text/event-stream", "truncated"),
        (b'data: {"choices": []}\n\n', "application/json", "truncated"),
    ],
)
def test_a_whole_body_with_no_reply_is_no_cut_stream(body, content_type, kind):
    headers = {"content-type": content_type}
    call = Call(
        url="/v1/chat/completions", status=200, headers=headers, body=body, ended="complete"
    )
    assert interpret(call)
    assert (call.reply.error.kind, call.reply.streamed) == (kind, kind == "truncated")
