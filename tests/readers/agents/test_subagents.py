"""A bill says when a session's subagents wrote logs that were not loaded."""

import pytest
from readers import logs
from readers.logs import TIME, lines

import labkit


def codex():
    spawn = {"type": "function_call", "name": "spawn_agent", "call_id": "c", "arguments": "{}"}
    item = {"timestamp": TIME(1), "type": "response_item", "payload": spawn}
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "main"}}}
    own = logs.codex_count(9, (7, 0, 1), (7, 0, 1))
    parent = lines(logs.codex_meta("main"), logs.CODEX[0], item, *logs.CODEX[1:])
    return parent, lines(logs.codex_meta("sub", source=source), logs.CODEX[0], own)


def gemini_cli():
    tool = {"id": "t", "name": "invoke_agent", "status": "success", "agentId": "sub"}
    answer = logs.gemini_answer("a", 1, input=100, output=4) | {"toolCalls": [tool]}
    header = {"sessionId": "sub", "projectHash": "abc", "kind": "subagent"}
    own = logs.gemini_answer("b", 2, input=7, output=1)
    return lines(logs.GEMINI[0], answer), lines(header, own)


def opencode():
    parent, child = logs.opencode(), logs.opencode()
    task = {"type": "tool", "tool": "task", "callID": "c", "state": {"status": "completed"}}
    parent["messages"][1]["parts"].append(task)
    child["info"] |= {"id": "sub", "parentID": "ses"}
    del child["messages"][0]
    return parent, child


@pytest.mark.parametrize("agent", [codex, gemini_cli, opencode])
def test_subagents_are_missing_until_their_log_is_loaded(agent, load, tmp_path):
    parent, child = agent()
    assert "calls of some subagents" in labkit.bill_certainty(load(parent))
    load(child, "s/child")
    assert "calls of some subagents" not in labkit.bill_certainty(labkit.load(tmp_path))
