"""Conversations, tasks and messages in recordings of programs that are no coding agents."""

import pytest
from analysis.cache.loops import body, call, numbered
from conversations import rows

import labkit
from labkit.records import Pass, Reasoning, Text, ToolCall, Usage

USE = ToolCall("read", "{}", {}, "c")
RESULT = {"role": "tool", "tool_call_id": "c", "content": "Nine shelves."}


def answered(made, *parts, **counts):
    made.reply.parts, made.reply.id = parts, "r1"
    for name, count in counts.items():
        setattr(made.reply.usage, name, count)
    return made


def carried(calls):
    """For each kind of message in the first reply: its tokens, and the prompts that held it."""
    said = labkit.messages(numbered(calls)).query("exchange == 0").round({"tokens": 0})
    return rows(said[said["kind"].isin(["reasoning", "assistant"])], "kind tokens turns_carried")


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({}, {"previous_response_id": "r1"}),
        ({}, {"previous_interaction_id": "r1"}),
        ({"conversation": "conv_1"}, {"conversation": {"id": "conv_1"}}),
    ],
)
def test_a_history_that_the_server_holds_is_one_task_and_carries_its_replies(first, later):
    result = {"type": "function_call_output", "call_id": "c", "output": "Nine shelves."}
    calls = [
        answered(call(body(["Count"], "responses", **first), 2500, 0, "responses"), USE),
        call(body(["-"], "responses", input=[result], **later), 2515, 0, "responses", at=5),
    ]
    assert rows(labkit.tasks(numbered(calls)), "asked calls") == [("Count", 2)]
    assert carried(calls) == [("assistant", 5, 1)]


@pytest.mark.parametrize("is_counted", [True, False])
def test_reasoning_that_returns_as_geminis_signature_is_not_charged_to_a_result(is_counted):
    later = body(["Count"], "gemini")
    use = {"functionCall": {"name": "read", "args": {}}, "thoughtSignature": "c2VhbGVk"}
    result = {"functionResponse": {"name": "read", "response": {"output": "Nine shelves."}}}
    later["contents"] += [{"role": "model", "parts": [use]}, {"role": "user", "parts": [result]}]
    first = call(body(["Count"], "gemini"), 2500, 0, "gemini")
    second = call(later, 2525 + 200 * is_counted, 0, "gemini", at=5)
    calls = [answered(first, USE, output=210, reasoning=200), second]
    assert carried(calls) == [("reasoning", 200, is_counted), ("assistant", 10, 1)]
    assert rows(labkit.tool_runs(calls), "id tokens") == [("c", pytest.approx(15))]


def test_one_text_under_two_system_prompts_is_two_conversations():
    jobs = [
        body(["Ada met Charles."], "chat", system=f"List the {what}.") for what in ("who", "when")
    ]
    calls = numbered([call(job, 50, 0, "chat", at=n) for n, job in enumerate(jobs)])
    assert list(labkit.thread_calls(calls).table["conversation"]) == [1, 2]


def test_an_agent_with_no_tools_that_is_handed_a_task_stays_in_it():
    later = body(["Count"], "chat", system="You answer.", tools=())
    use = {"id": "c", "function": {"name": "read", "arguments": "{}"}}
    later["messages"] += [{"role": "assistant", "tool_calls": [use]}, RESULT]
    first = answered(call(body(["Count"], "chat", tools="abcd"), 2500, 0, "chat"), USE)
    calls = numbered([first, call(later, 60, 0, "chat", at=5)])
    assert rows(labkit.tasks(calls), "asked calls") == [("Count", 2)]


def test_reasoning_that_a_client_sends_under_two_keys_is_one_message():
    later = body(["Count", "Nine.", "Thanks"], "chat")
    later["messages"][2] |= dict.fromkeys(["reasoning", "reasoning_content"], "Let me count.")
    first = call(body(["Count"], "chat"), 2500, 0, "chat")
    first = answered(first, Reasoning("Let me count."), Text("Nine."))
    calls = numbered([first, call(later, 2520, 0, "chat", at=5)])
    assert len(labkit.messages(calls, contains="Let me count")) == 1


@pytest.mark.parametrize(
    ("counts", "causes"),
    [
        ({}, ["unexplained"]),
        ({"passes": (Pass("message", None, Usage()),)}, ["unexplained"]),
        ({"web_searches": 1}, []),
    ],
)
def test_what_a_web_search_read_is_no_prefix_that_the_next_call_missed(counts, causes):
    first = call(body(["Count"], "chat"), 17_000, 0, "chat")
    first = answered(first, Text("Nine."), **counts)
    calls = [first, call(body(["Count", "Nine.", "Thanks"], "chat"), 17_100, 0, "chat", at=5)]
    assert list(labkit.cache_breaks(numbered(calls))["cause"]) == causes
