"""Claude Code's sessions, subagents and totals."""

import json

import pandas as pd
import pytest
from agent_logs import save, session
from conversations import at, claude, result, rows, use
from hypothesis import HealthCheck, given, settings, strategies as st
from readers import logs
from readers.logs import TIME, lines
from readers.test_meanings import doubts

import labkit

CLAUDE = [logs.claude(100, 0, 10), {"type": "system", "subtype": "compact_boundary"}]


@pytest.mark.parametrize(("stated", "forked", "doubt"), [(30, 0, 0), (20, 0, 1), (20, 1, 0)])
def test_a_sessions_calls_exceed_its_total(stated, forked, doubt, load, tmp_path):
    first, second = (line | {"sessionId": "s"} for line in logs.both(logs.claude))
    used = {"inputTokens": 210, "cacheReadInputTokens": 90, "outputTokens": stated}
    total = {"type": "cost-state", "sessionId": "s", "modelUsage": {"claude-sonnet-5": used}}
    load(lines(first, second, total))
    if forked:
        load(lines(first | {"sessionId": "parent"}), "parent")
    assert ("exceed the total" in doubts(labkit.load(tmp_path))) == doubt


def test_a_later_total_covers_claude_codes_compaction(load):
    total = {"type": "cost-state", "modelUsage": {}}
    assert "write a summary" not in labkit.bill_certainty(load(lines(*CLAUDE, total)))


def test_a_sessions_total_covers_its_subagents_compaction(load, tmp_path):
    first, second = (line | {"sessionId": "s"} for line in logs.both(logs.claude))
    inside = lines(*(line | {"isSidechain": True} for line in (first, CLAUDE[1])))
    assert "write a summary" in labkit.bill_certainty(load(inside, "agent-a.jsonl"))
    used = {"inputTokens": 900, "cacheReadInputTokens": 90, "outputTokens": 50}
    total = {"type": "cost-state", "sessionId": "s", "modelUsage": {"claude-sonnet-5": used}}
    load(lines(second, total))
    assert "write a summary" not in labkit.bill_certainty(labkit.load(tmp_path))


@pytest.mark.parametrize(("earlier", "doubt"), [((100, 0, 10), False), ((200, 90, 20), True)])
def test_a_resumed_sessions_total_holds_its_last_calls_but_not_a_repeat(earlier, doubt, load):
    first = logs.claude(*earlier) | {"sessionId": "s", "timestamp": TIME(1), "uuid": "a"}
    first["message"]["id"] = "msg_earlier"
    second = logs.claude(200, 90, 20) | {"sessionId": "s", "timestamp": TIME(9)}
    used = {"inputTokens": 110, "cacheReadInputTokens": 90, "outputTokens": 20}
    total = {"type": "cost-state", "sessionId": "s", "modelUsage": {"claude-sonnet-5": used}}
    assert ("exceed the total" in doubts(load(lines(first, second, total)))) == doubt


def test_a_subagent_shares_its_session_and_tools_have_times(tmp_path):
    records, _ = session(1, 2)
    side = [record | {"isSidechain": True, "agentId": "a1"} for record in session(2, 1)[0]]
    save(tmp_path / "s.jsonl", records)
    save(tmp_path / "s" / "subagents" / "agent-a1.jsonl", side)
    assert list(labkit.load(tmp_path).turns()["agent"].fillna("main")) == ["a1", "main", "main"]
    tools = labkit.spans(labkit.load(tmp_path)).query("kind == 'tool'")
    assert list(tools["tool"]) == ["Read"] * 3 and (tools["seconds"] > 0).all()


USAGE_EDITS = [
    {},
    {"output_tokens": 0, "input_tokens": 0},
    {"output_tokens": 5000},
    {"cache_read_input_tokens": None},
    {"cache_creation_input_tokens": None},
    {"cache_creation": {"ephemeral_1h_input_tokens": 7}},
    {"server_tool_use": {"web_search_requests": 2}},
    {"output_tokens_details": {"thinking_tokens": 1}},
    {"speed": "fast", "inference_geo": "us"},
    {"iterations": [{"type": "message", "input_tokens": 4, "output_tokens": 2}]},
    {"iterations": [{"input_tokens": 9, "output_tokens": 9}] * 2},
    {"cost": 0.5},
]


LINE_EDITS = [
    {},
    {"isSidechain": True},
    {"timestamp": None},
    {"timestamp": "2026-11-02 08:00"},
    {"cwd": None},
]


MESSAGE_EDITS = [
    {},
    {"model": "<synthetic>"},
    {"model": "glm-5"},
    {"id": None},
    {"id": "msg_bdrk_1"},
    {"content": "Hi"},
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.integers(0, 6),
    *map(st.sampled_from, (LINE_EDITS, MESSAGE_EDITS, USAGE_EDITS)),
    st.booleans(),
)
def test_claude_codes_table_agrees_with_its_calls(tmp_path, at, line, message, usage, on_all):
    records, _ = session(3, 2, body=20)
    records[at] |= line
    records[at]["message"] |= message
    for record in records if on_all else records[at : at + 1]:
        if "usage" in record["message"]:
            record["message"]["usage"] = record["message"]["usage"] | usage
    traffic = labkit.load(save(tmp_path / "s.jsonl", records), warn=False)
    pd.testing.assert_frame_equal(traffic.turns(), labkit.turns_of(list(traffic)))


def test_a_log_without_its_subagents_log_says_what_it_lacks(load, tmp_path):
    first, second = (line | {"sessionId": "s"} for line in logs.both(logs.claude))
    facts = {"agentId": "a1", "usage": second["message"]["usage"]}
    result = {"type": "user", "uuid": "r", "message": {"content": []}, "toolUseResult": facts}
    assert "calls of some subagents" in labkit.bill_certainty(load(lines(first, result), "s.jsonl"))
    load(lines(second | {"agentId": "a1"}), "s/subagents/agent-a1.jsonl")
    both = labkit.load(tmp_path)
    assert both.turns()["output"].sum() == 10 + 20 and both.turns()["caveats"].isna().all()


@pytest.mark.parametrize("is_text", [False, True])
def test_usage_in_a_tools_data_is_reported_unless_it_is_text_that_was_read(is_text, load):
    data = {"usage": {"input_tokens": 5, "output_tokens": 2}}
    facts = {"reply": json.dumps(data) if is_text else data}
    result = {"type": "user", "uuid": "r", "message": {"content": []}, "toolUseResult": facts}
    reasons = "".join(load(lines(CLAUDE[0], result)).problems["reason"])
    assert reasons.partition(": ")[2] == ("" if is_text else "toolUseResult.reply.usage")


def test_a_key_that_the_cut_divides_reaches_no_table(load):
    key = "-".join(["sk", "ant", "api03", "Zq8x" + "aB3dE9" * 15])
    records, _ = session(1, 1, body=20)
    records[0]["message"]["content"] = f"{'x' * 175} {key}"
    records[2]["message"]["content"][0]["input"] = {"command": f"{'y' * 175} {key}"}
    traffic = load(lines(*records))
    shown = labkit.tasks(traffic)["asked"][0] + labkit.tool_runs(traffic)["detail"][0]
    assert len(shown) == 400 and "Zq8x" not in shown


def test_a_relay_gives_one_id_to_the_answers_of_two_sessions(load, tmp_path):
    for name, prompt in (("a", 100), ("b", 200), ("copy of b", 200)):
        load(lines(logs.claude(prompt, 0, 10)), name)
    assert sorted(labkit.load(tmp_path).turns()["input_uncached"]) == [100, 200]


@pytest.mark.parametrize(
    "data",
    [
        {"tokens_in": 5, "tokens_out": 2},
        {"input_token_count": 5, "output_token_count": 2},
        {"INPUT_TOKENS": 5, "OUTPUT_TOKENS": 2},
        {"llm.token_count.prompt": 5, "llm.token_count.completion": 2},
        {"usage": {"input": 5, "output": 2}},
        {"modelUsage": {"prompt": 5, "completion": 2}},
    ],
)
@pytest.mark.parametrize("key", ["toolUseResult", "tool_use_result"])
def test_usage_in_a_tools_data_is_reported_however_it_is_spelt(key, data, load):
    for facts in (data, [data], {"content": [data]}, {"stdout": "", "summary": data}):
        result = {"type": "user", "uuid": "r", "message": {"content": []}, key: facts}
        [reason] = load(lines(CLAUDE[0], result)).problems["reason"]
        assert f"not billed: {key}" in reason


@pytest.mark.parametrize(
    "facts",
    [
        {"max_tokens": 5, "content": json.dumps({"input_tokens": 5, "output_tokens": 2})},
        {"networkUsage": {"bytes_in": 5, "bytes_out": 2}},
        {"tokenIn": 5, "tokenOut": 2},
        {"inputTokenPrice": 5, "outputTokenPrice": 2},
    ],
)
def test_a_tools_data_that_only_resembles_usage_is_no_problem(facts, load):
    result = {"type": "user", "uuid": "r", "message": {"content": []}, "toolUseResult": facts}
    assert load(lines(CLAUDE[0], result | {"cwd": "/work/tokenizer"})).problems.empty


def attached(**attachment):
    return {"type": "attachment", "uuid": attachment["type"], "attachment": attachment}


def between_two_calls(load, *middle):
    first = [claude("user", 0, "Look"), claude("assistant", 1, "Seen")]
    return labkit.messages(load(lines(*first, *middle, claude("assistant", 3, "Done", 1600))))


def test_an_attached_file_is_charged_to_that_file(load):
    content = {"type": "text", "file": {"filePath": "/shop/plan.md", "content": "word " * 490}}
    said = between_two_calls(load, attached(type="file", filename="/shop/plan.md", content=content))
    [(file, tokens)] = rows(said[said["kind"] == "injected"], "file tokens")
    assert (file, tokens) == ("/shop/plan.md", pytest.approx(500))


@pytest.mark.parametrize(
    ("attachment", "kinds"),
    [
        ({"type": "skill_listing", "content": "Tabs"}, ["injected"]),
        ({"type": "nested_memory", "content": {"content": "Tabs"}}, ["injected"]),
        ({"type": "hook_success", "hookEvent": "SessionStart", "content": "Tabs"}, ["injected"]),
        ({"type": "hook_success", "hookEvent": "Stop", "content": "Tabs"}, []),
        ({"type": "hook_system_message", "content": "Tabs"}, []),
        ({"type": "queued_command", "prompt": "Tabs"}, ["user"]),
        ({"type": "queued_command", "prompt": "Tabs", "origin": {"kind": "hook"}}, ["injected"]),
        ({"type": "queued_command", "prompt": "<task-notification>Tabs"}, ["injected"]),
    ],
)
def test_an_attachment_is_a_message_if_the_model_was_sent_it(attachment, kinds, load):
    said = between_two_calls(load, attached(**attachment))
    assert list(said.loc[said["text"].str.contains("Tabs", na=False), "kind"]) == kinds


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_a_result_may_be_written_before_its_tool_call(order, load):
    log = [
        claude("user", 0, "Look", uuid="asked"),
        claude("assistant", 1, [use("a", "Read", file_path="/a")], uuid="b", parentUuid="asked"),
        claude("user", 2, [result("a")], uuid="c", parentUuid="b"),
        claude("assistant", 3, "Done", 1110, parentUuid="c"),
    ]
    traffic = load(lines(*(log[place] for place in order)))
    assert rows(labkit.tool_runs(traffic), "outcome seconds") == [("ok", 1)]
    pieces = labkit.context_costs(traffic).query("kind == 'tool_result'")
    assert rows(pieces, "name file turn") == [("Read", "/a", 2)]


def test_a_result_whose_tool_call_is_missing_is_still_in_the_prompt(load):
    log = [
        claude("user", 2, [result("a", "Nine")], uuid="c", parentUuid="gone"),
        claude("assistant", 3, "Done", parentUuid="c"),
    ]
    assert list(labkit.messages(load(lines(*log)))["text"].dropna()) == ["Nine", "Done"]


def test_the_call_that_wrote_a_recap_is_said_to_be_missing(load):
    recap = {"type": "system", "subtype": "away_summary", "content": "We fixed the login."}
    assert "background calls" in labkit.bill_certainty(load(lines(CLAUDE[0], recap)))
    assert "background calls" not in labkit.bill_certainty(load(lines(CLAUDE[0])))


def test_the_log_of_a_compaction_stands_for_the_summary_and_for_no_subagent(load, tmp_path):
    first, second = (line | {"sessionId": "s"} for line in logs.both(logs.claude))
    spawned = {"type": "user", "message": {"content": []}, "toolUseResult": {"agentId": "a1"}}
    load(lines(first, spawned, CLAUDE[1]), "s.jsonl")
    load(lines(second | {"agentId": "acompact-1"}), "s/subagents/agent-acompact-1.jsonl")
    turns = labkit.load(tmp_path).turns().sort_values("output")
    assert list(turns["agent_type"].fillna("")) == ["", "compaction"]
    assert list(turns["caveats"].fillna("")) == ["subagents_unlogged", ""]


@pytest.mark.parametrize(
    ("notice", "is_limit"),
    [
        ("Claude AI usage limit reached|1793613600", True),
        ("You've hit your session limit · resets 3pm", True),
        ("You're out of extra usage · resets 3am", True),
        ("API Error: 500 Internal server error", False),
    ],
)
def test_a_notice_of_a_plans_limit_is_kept_on_the_call_before_it(notice, is_limit, load):
    message = {"model": "<synthetic>", "content": [{"type": "text", "text": notice}]}
    [limits] = load(lines(CLAUDE[0], {"type": "assistant", "message": message})).turns()["limits"]
    assert pd.notna(limits) == is_limit


@pytest.mark.parametrize(
    ("steps", "typed"),
    [
        ("enqueue remove", 1),
        ("enqueue remove attachment", 1),  # newer versions log it again, as it is sent
        ("notice enqueue remove dequeue", 1),
        ("enqueue popAll remove", 0),
        ("enqueue dequeue", 0),  # that would start a turn, with a line of its own
        ("enqueue", 0),
    ],
)
def test_older_versions_show_a_message_typed_during_work_only_in_the_queue(steps, typed, load):
    queue = {"type": "queue-operation", "timestamp": at(2)}
    special = {"enqueue": queue | {"operation": "enqueue", "content": "Use tabs"}}
    special["attachment"] = attached(type="queued_command", prompt="Use tabs")
    special["notice"] = special["enqueue"] | {"content": "<agent-notification>Done"}
    middle = [special.get(step, queue | {"operation": step}) for step in steps.split()]
    said = between_two_calls(load, *middle)
    shown = said[said["text"].str.contains("tabs|notification", na=False)]
    assert rows(shown, "kind task turn") == [("user", 1, 2)] * typed


@pytest.mark.parametrize(("second", "calls"), [(20, [2]), (5000, [1, 1])])
def test_a_subagent_that_starts_long_after_a_task_is_no_part_of_it(second, calls, load, tmp_path):
    load(lines(claude("user", 0, "Look"), claude("assistant", 1, "Seen")), "s.jsonl")
    own = {"isSidechain": True, "agentId": "a"}
    warm_up = [
        claude("user", second, "Warmup", **own),
        claude("assistant", second + 1, "Hi", **own),
    ]
    load(lines(*warm_up), "agent-a.jsonl")
    assert list(labkit.tasks(labkit.load(tmp_path))["calls"]) == calls
