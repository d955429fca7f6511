"""The lines and marks of a task's outline."""

import pytest
from agent_logs import save
from conversations import MODEL, claude, login_bug

import labkit
from labkit.analysis.work.outline import Message, Step, records, steps_of

RESENT = "is the most expensive message: $3.10 in all, counting {} that sent it again"


@pytest.mark.parametrize(
    ("kind", "prompts", "mark"),
    [
        ("tool_result", 81, "its result " + RESENT.format("80 later calls")),
        ("tool_result", 1, "its result is the most expensive message: $3.10"),
        ("user", 2, "the request " + RESENT.format("1 later call")),
        ("assistant", 2, "its tool call " + RESENT.format("2 later calls")),
    ],
)
def test_the_most_expensive_message_is_marked_with_its_whole_cost(tmp_path, kind, prompts, mark):
    traffic = labkit.load(save(tmp_path / "log.jsonl", login_bug()))
    messages = labkit.messages(traffic, task=1).dropna(subset="text")
    first = (messages["kind"] == kind).idxmax()
    messages.loc[first, ["usd", "turns_carried"]] = 3.1, prompts
    assert steps_of(1, messages, labkit.task_calls(traffic))[0].marks[0] == mark


def test_a_steps_line_names_each_tool_once_and_leaves_out_json():
    subjects = ["apply_patch: a.py", 'exec: {"session_id":1}', "apply_patch: b.py"]
    step = Step(None, reply=[Message("tool_call", "Tool", each, "", "") for each in subjects])
    assert step.gist == "apply_patch: a.py, b.py; exec"


def test_a_sessions_remainder_is_no_numbered_call_and_a_placeholder_is_no_count(tmp_path):
    answer = claude("assistant", 1, "word " * 900)
    answer["message"]["stop_reason"] = None
    used = {"inputTokens": 1000, "outputTokens": 950}
    total = {"type": "cost-state", "sessionId": "s", "modelUsage": {MODEL: used}}
    traffic = labkit.load(save(tmp_path / "log.jsonl", [answer, total]))
    calls = labkit.task_calls(traffic)
    steps = [Step(call) for call in records(calls)]
    assert [step.title for step in steps] == ["Call 0", "Usage that the log gives only as a sum"]
    assert [[fact for fact in step.facts if "out" in fact] for step in steps] == [[], ["850 out"]]
