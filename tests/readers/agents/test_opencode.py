"""OpenCode's exports."""

import pytest
from readers import logs
from readers.logs import MS, lines
from readers.test_meanings import counts

import labkit


def test_reasoning_was_inside_the_output_up_to_1_3_15(load):
    assert load(logs.opencode("1.3.15")).turns()["output"].sum() == 6 + 20
    assert load(logs.opencode("1.3.16")).turns()["output"].sum() == 6 + 4 + 20


def test_two_tries_at_a_summary_give_way_to_their_recordings(load, tmp_path):
    tokens = {"input": 300, "output": 30, "cache": {"read": 0, "write": 0}}
    summary = {"type": "compaction", "tokens": tokens, "time": {"created": MS}}
    summary["model"] = {"id": "gpt-5.4", "providerID": "openai"}
    export = {"info": {"id": "ses", "version": "2.2.5"}, "messages": [summary]}
    assert counts(load(export, "export.json")) == [[300, 0, 0, 30]]
    tries = [logs.chat(100 * n, 0, 10 * n) | {"created": MS // 1000 + n} for n in (1, 2)]
    load(lines(*(each | {"object": "chat.completion"} for each in tries)), "replies.jsonl")
    turns = labkit.load(tmp_path).turns()
    assert turns[["output", "session"]].to_numpy().tolist() == [[10, "ses"], [20, "ses"]]


def test_usage_that_a_plugins_tool_keeps_is_reported(load):
    export, state = logs.opencode(), {"metadata": {"usage": {"input": 5, "output": 2}}}
    export["messages"][1]["parts"].append({"type": "tool", "tool": "ask_model", "state": state})
    [reason] = load(export).problems["reason"]
    assert reason.endswith("state.metadata.usage")


def test_a_result_that_no_prompt_held_before_a_compaction_stays_with_its_tool(load):
    def message(second, *parts, prompt=None, **info):
        info |= {"id": f"m{second}", "role": "user", "time": {"created": MS + 1000 * second}}
        if prompt:
            info |= {"role": "assistant", "modelID": "gpt-5.4", "providerID": "openai"}
            info["tokens"] = {"input": prompt, "output": 10, "cache": {"read": 0, "write": 0}}
        return {"info": info, "parts": list(parts)}

    state = {"status": "completed", "input": {"command": "ls"}, "output": "word " * 800}
    said = {"type": "text", "text": "Go on."}
    messages = [
        message(0, said),
        message(1, {"type": "tool", "tool": "bash", "callID": "c", "state": state}, prompt=1000),
        message(2, {"type": "compaction", "auto": True, "tail_start_id": "m1"}),
        message(3, {"type": "text", "text": "A listing."}, prompt=300, summary=True),
        message(4, said, prompt=2000),
        message(5, said, prompt=2010),
    ]
    pieces = labkit.context_costs(load({"info": {"id": "ses"}, "messages": messages}))
    [result] = pieces[pieces["kind"] == "tool_result"].itertuples()
    assert result.turns_carried == 2 and result.tokens > 700


@pytest.mark.parametrize(("start", "call_seconds"), [(6, 6), (120, 9)])
def test_a_command_that_timed_out_failed_and_its_time_is_not_the_models(start, call_seconds, load):
    """Its clock starts again whenever it prints. Writing its 20 characters may take 4 seconds."""
    output = "shell tool terminated command after exceeding timeout 120000 ms."
    state = {"status": "completed", "input": {"command": "tests"}, "output": output}
    state["time"] = {"start": MS + 1000 * start, "end": MS + 126_000}
    parts = [{"type": "text", "text": "Testing.", "time": {"start": MS, "end": MS + 5000}}]
    parts.append({"type": "tool", "tool": "bash", "callID": "c", "state": state})
    info = {"id": "m", "role": "assistant", "time": {"created": MS}, "tokens": {"input": 9}}
    traffic = load({"info": {"id": "ses"}, "messages": [{"info": info, "parts": parts}]})
    assert list(traffic.turns()["duration"]) == [call_seconds]
    [run] = labkit.tool_runs(traffic).itertuples()
    assert (run.outcome, run.seconds) == ("failed", 126 - call_seconds)
