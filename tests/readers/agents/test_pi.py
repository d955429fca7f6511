"""Pi's sessions: subagents in tools' results, compactions and errors."""

import json
from datetime import UTC, datetime

import pytest
from conversations import pi, pi_reply, pi_user
from readers import logs
from readers.logs import MS, TIME, lines
from readers.test_meanings import counts, doubts

import labkit

HEADER = logs.PI[0]
USED = {"input": 100, "output": 10, "cacheRead": 0, "cacheWrite": 0}


def entry(second, **message):
    return {"type": "message", "id": f"e{second}", "timestamp": TIME(second), "message": message}


def answer(second, *content, **usage):
    line = logs.pi_answer(f"e{second}", second, **USED | usage)
    line["message"] |= {"content": list(content), "timestamp": MS + second * 1000}
    return line


def with_details(details):
    use = {"type": "toolCall", "id": "t", "name": "subagent", "arguments": {}}
    result = entry(9, role="toolResult", toolCallId="t", toolName="subagent", details=details)
    return lines(HEADER, entry(0, role="user", content="Count"), answer(1, use), result)


CHILD = [answer(2, input=1000, output=20), answer(3, input=2000, output=30)]
SUM = {"agent": "scout", "usage": {"input": 3000, "output": 50, "turns": 2, "contextTokens": 9}}
OTHER = {"prompt_tokens": 3000, "completion_tokens": 50}


def test_a_subagents_calls_in_a_tools_details_are_billed_once_to_the_task(load):
    messages = [line["message"] for line in CHILD]
    traffic = load(with_details({"results": [SUM | {"messages": messages}]}))
    assert counts(traffic) == [[100, 0, 0, 10], [1000, 0, 0, 20], [2000, 0, 0, 30]]
    assert list(traffic.turns()["agent_type"][1:]) == ["scout"] * 2 and not doubts(traffic)
    [task] = labkit.tasks(traffic, snapshot="2026-12-25").itertuples()
    assert (task.asked, task.usd) == ("Count", pytest.approx((3100 * 2 + 60 * 10) / 1e6))


def test_a_number_out_of_range_loses_none_of_a_subagents_calls(load):
    messages = [line["message"] | {"timestamp": "huge"} for line in CHILD]
    text = with_details({"messages": messages}).replace('"huge"', "1e999")
    assert sorted(load(text).turns()["output"]) == [10, 20, 30]


def test_a_subagents_own_subagent_is_billed(load):
    inner = {"role": "toolResult", "toolCallId": "u", "details": {"results": [SUM]}}
    traffic = load(with_details({"messages": [answer(2, input=500, output=7)["message"], inner]}))
    assert sorted(traffic.turns()["output"]) == [7, 10, 50]
    assert labkit.tasks(traffic)["asked"].tolist() == ["Count"]


def test_a_total_in_details_gives_way_to_its_parts_which_name_their_models(load):
    details = {"usage": SUM["usage"], "results": [SUM | {"model": "claude-haiku-4-5"}]}
    turns = load(with_details(details)).turns()
    assert (list(turns["output"]), turns["model"].iloc[1]) == ([10, 50], "claude-haiku-4-5")


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_a_subagent_gives_way_to_its_own_log(kept, load, tmp_path):
    messages = [line["message"] for line in CHILD[:kept]]
    alone = load(with_details({"results": [SUM | {"messages": messages}]}), "parent.jsonl").turns()
    assert (alone["output"].sum(), alone["requests"].sum()) == (60, 3)
    load(lines(HEADER | {"id": "child"}, *CHILD), "parent/run-0/session.jsonl")
    assert sorted(labkit.load(tmp_path).turns()["output"]) == [10, 20, 30]


@pytest.mark.parametrize(
    ("details", "reported"),
    [
        (
            {"reply": {"usage": {"prompt_tokens": 5, "completion_tokens": 2}}},
            ["details.reply.usage"],
        ),
        ({"raw": "\n" + json.dumps({"inputTokens": 5, "outputTokens": 2})}, ["details.raw"]),
        ({"truncation": {"outputLines": 5, "totalTokens": 9}, "price": 3}, []),
        ({"truncation": {"content": lines(SUM, SUM)}, "cost": 0.12}, ["details"]),
        ({"displayContent": {"text": lines(SUM, SUM)}}, []),
        ({"cost": 0.12}, ["details"]),
        ({"x" * 300 + "_cost": 0.12}, ["details"]),
        ({"run": {"costUsd": "0.12"}}, ["details.run"]),
        ({"usage": {"cost": {"total": 0.12}}}, ["details.usage.cost"]),
        ({"raw": json.dumps({"total_cost_usd": 0.12})}, ["details.raw"]),
        ({"cost": 0, "costLimit": 5, "diff": '+ "cost": 3'}, []),
        ({"run": {"input": 5, "outputTokens": 2}}, ["details.run"]),
        ({"run": {"prompt_tokens": 5, "output": 2}}, ["details.run"]),
        ({"ports": {"input": 5, "output": 2}, "usage": "high"}, []),
        ({"results": [SUM, {"usage": OTHER}]}, ["details.results[].usage"]),
        ({"results": [SUM, {"totalCost": 0.12}]}, ["details.results[]"]),
        ({"results": [SUM | {"cost": 0.12}], "totalUsage": OTHER, "cost": 0.12}, []),
        ({"team": {"usage": SUM["usage"], "results": [SUM]}}, []),
    ],
)
def test_other_usage_in_details_is_reported(details, reported, load):
    reasons = load(with_details(details)).problems["reason"]
    assert [reason.partition(": message.")[2] for reason in reasons] == reported


def test_a_compaction_of_the_first_version_keeps_its_tail_past_an_aborted_call(load):
    old, recent = (
        entry(n, role="user", content=word * 400) for n, word in ((0, "old "), (2, "new "))
    )
    compaction = {"type": "compaction", "summary": "So far", "firstKeptEntryIndex": 3}
    aborted = answer(5, input=0, output=0)
    log = [old, answer(1, input=1400), recent, answer(3, input=1810), compaction, aborted]
    log = [{k: v for k, v in line.items() if k != "id"} for line in [*log, answer(6, input=1420)]]
    growth = labkit.context_by_turn(load(lines(HEADER, *log)), 1)
    assert list(growth["compacted"]) == [False, False, True]
    assert list(growth["user"]) == pytest.approx([400, 800, 400], rel=0.25)


def test_one_file_is_one_row_however_its_path_is_spelt(load):
    paths = ["src/a.py", "./src/../src/a.py", "/p/src/a.py"]
    uses = [{"type": "toolCall", "id": p, "name": "read", "arguments": {"path": p}} for p in paths]
    files = labkit.context_costs(load(lines(HEADER, answer(1, *uses))))["file"]
    assert list(files.dropna()) == ["/p/src/a.py"] * 3


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('429 {"type":"error","error":{"type":"rate_limit_error","message":"Slow"}}', "rate_limit"),
        ("Mistral API error (429): Too many requests", "rate_limit"),
        ("terminated after 429 bytes", "server"),
        ('{"error":{"code":429,"message":"Slow down"}}', "rate_limit"),
        ("Connection error.", "network"),
        ("Request timed out.", "network"),
    ],
)
def test_an_error_is_classed_by_the_status_that_it_opens_with(text, kind, load):
    failed = entry(1, role="assistant", stopReason="error", errorMessage=text)
    assert list(load(lines(HEADER, failed)).turns()["error"]) == [kind]


@pytest.mark.parametrize(("typed", "pause", "attempts"), [(False, 120, [2]), (True, 30, [])])
def test_a_call_after_a_failure_is_its_retry_unless_a_person_asked(typed, pause, attempts, load):
    failed, again = answer(1, input=0, output=0), answer(2)
    failed["message"] |= {"stopReason": "error", "errorMessage": "429 Too many requests"}
    again["message"]["timestamp"] = MS + (1 + pause) * 1000
    again["timestamp"] = datetime.fromtimestamp(MS / 1000 + 3 + pause, UTC).isoformat()
    between = [entry(20, role="user", content="Do something else")] if typed else []
    traffic = load(lines(HEADER, entry(0, role="user", content="Count"), failed, *between, again))
    assert list(labkit.retried_requests(traffic)["attempts"]) == attempts
    assert labkit.longest_turns(traffic)["retry_seconds"].max() == (0 if typed else 120)


def test_the_tools_of_an_aborted_reply_were_interrupted(load):
    log = pi(pi_user("Go"), pi_reply(100, reads="a.py", stop="aborted"), pi_user("Stop"))
    assert list(labkit.tool_runs(load(lines(*log)))["outcome"]) == ["interrupted"]


def test_the_attempts_of_a_subagent_keep_its_name(load):
    usage = {"input": 100, "output": 10}
    tries = [{"model": "claude-sonnet-5", "usage": usage}]
    details = {"results": [{"agent": "planner", "usage": usage, "modelAttempts": tries}]}
    ran = entry(2, role="toolResult", toolCallId="t", toolName="subagent", details=details)
    assert list(load(lines(HEADER, ran)).turns()["agent_type"]) == ["planner"]
