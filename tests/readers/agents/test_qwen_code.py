"""Qwen Code's chats."""

import pytest
from readers.logs import TIME, lines

import labkit
from labkit.analysis.spend.notes import unseen_failures
from labkit.readers.agents.lines import Line


def line(second, kind, **more):
    ids = {"uuid": f"u{second}", "parentUuid": f"u{second - 1}", "sessionId": "s"}
    return ids | {"type": kind, "timestamp": TIME(second)} | more


def answer(second, prompt):
    used = {"promptTokenCount": prompt, "candidatesTokenCount": 10}
    return line(second, "assistant", usageMetadata=used, message={"parts": [{"text": "OK"}]})


def test_an_answer_repeats_its_telemetry_or_else_is_timed_by_its_prompt(load):
    event = {"event.name": "qwen-code.api_response", "duration_ms": 500}
    event |= {"input_token_count": 100, "output_token_count": 10}
    first, second = (line(n, "user", message={"parts": [{"text": "Hi"}]}) for n in (1, 4))
    told = line(2, "system", systemPayload={"uiEvent": event})
    traffic = load(lines(first, told, answer(3, 100), second, answer(6, 200)))
    assert traffic.turns()[["input_uncached", "duration"]].to_numpy().tolist() == [
        [100, 0.5],
        [200, 2],
    ]


def test_a_bill_counts_tool_calls_without_decoding_the_text_of_each_line(load, monkeypatch):
    decoded, whole = [], Line.whole
    monkeypatch.setattr(Line, "whole", lambda line, *at: decoded.append(line) or whole(line, *at))
    parts = [{"text": "Reading"}, *({"functionCall": {"id": id, "name": "read"}} for id in "ab")]
    traffic = load(lines(*(answer(n, 100) | {"message": {"parts": parts}} for n in range(1, 51))))
    assert list(traffic.turns()["tool_calls"]) == [2] * 50
    assert len(decoded) <= 3  # the first lines of a type show whose log it is
    assert [len(call.reply.parts) for call in traffic] == [3] * 50


@pytest.mark.parametrize("key", ["response_id", "prompt_id", "model", "cwd", "gitBranch"])
@pytest.mark.parametrize("value", [7, {"name": "a"}])
def test_a_label_of_the_wrong_type_does_not_cost_a_call_that_only_telemetry_has(key, value, load):
    event = {"event.name": "qwen-code.api_response", "input_token_count": 300, key: value}
    side = line(2, "system", systemPayload={"uiEvent": event}) | {key: value}
    traffic = load(lines(answer(1, 100), side))
    assert list(traffic.turns()["input_uncached"]) == [100, 300] and traffic.problems.empty


def test_a_timeout_fails_and_a_cancellation_needs_no_id(load):
    tool = "run_shell_command"
    parts = [{"functionCall": {"id": id, "name": tool}} for id in "ab"]
    result = {"id": "a", "name": tool, "response": {"output": "Command timed out after 9ms"}}
    event = {"event.name": "qwen-code.tool_call", "function_name": tool, "status": "error"}
    event["error"] = f'Tool "{tool}" was canceled by the user.'
    log = [
        answer(1, 100) | {"message": {"parts": parts}},
        line(2, "tool_result", message={"parts": [{"functionResponse": result}]}),
        line(3, "system", systemPayload={"uiEvent": event}),
    ]
    assert list(labkit.tool_runs(load(lines(*log)))["outcome"]) == ["failed", "interrupted"]


@pytest.mark.parametrize(
    ("kind", "message", "errors"),
    [
        ("RateLimitError", "429 Slow down", ["rate_limit"]),
        ("Error", "read ECONNRESET", ["network"]),
        ("Error", "RequestTimeOut", ["network"]),
        ("Error", "terminated (cause: other side closed)", ["network"]),
        ("APIUserAbortError", "Request was aborted.", []),
    ],
)
@pytest.mark.parametrize("key", ["error_message", "error"])
def test_a_failed_call_is_counted_in_its_task(key, kind, message, errors, load):
    event = {"event.name": "qwen-code.api_error", "duration_ms": 900}
    event |= {"error_type": kind, key: message}
    asked = line(1, "user", message={"parts": [{"text": "Hi"}]})
    traffic = load(lines(asked, line(2, "system", systemPayload={"uiEvent": event}), answer(3, 9)))
    assert list(traffic.turns()["error"].dropna()) == errors
    assert list(labkit.tasks(traffic)["calls"]) == [1 + len(errors)]
    assert not unseen_failures(traffic.turns())
