from datetime import UTC, datetime, timedelta

import pytest
from agent_logs import save
from conversations import claude, result, use

import labkit
from labkit import Call, Error, Reply
from labkit.views import page
from labkit.views.explain.timing import slowest_turn

BODY = b'{"model": "m", "messages": [1]}'
NOON = datetime(2026, 11, 2, 12, tzinfo=UTC)


def claude_log(folder, *runs):
    """Each run is a tool, its arguments and its seconds. The model always takes 2 s."""
    lines, time = [], NOON

    def add(kind, seconds, **message):
        nonlocal time
        time += timedelta(seconds=seconds)
        line = {"type": kind, "uuid": f"u{len(lines)}", "parentUuid": f"u{len(lines) - 1}"}
        line |= {"sessionId": "s", "cwd": "/home/ana/shop", "timestamp": time.isoformat()}
        lines.append(line | {"message": {"role": kind, **message}})

    add("user", 0, content="Fix it.")
    for n, (name, arguments, seconds) in enumerate(runs):
        use = {"type": "tool_use", "id": f"t{n}", "name": name, "input": arguments}
        usage = {"input_tokens": 100 * (n + 1), "output_tokens": 50}
        add("assistant", 2, id=f"m{n}", model="claude-sonnet-4-5", content=[use], usage=usage)
        add("user", seconds, content=[{"type": "tool_result", "tool_use_id": f"t{n}"}])
    return labkit.load(save(folder / "log.jsonl", lines))


def test_retries_of_8_seconds_outrank_a_stall_of_3(stream, refused):
    calls = [stream(at=10 * n, exchange=n) for n in range(5)]
    calls += [stream(at=60, exchange=5, silence=3.4)]
    calls += [refused(at=at, exchange=6 + n, request=BODY) for n, at in enumerate([70, 73])]
    calls += [stream(at=78.4, exchange=8, request=BODY, words=1)]
    first, second = labkit.longest_turns(calls, top=2).itertuples()
    assert (first.exchange, first.cause, second.cause) == (8, "retries", "stall")
    assert (first.retry_seconds, first.seconds) == pytest.approx((8.4, 8.9))
    assert "8.4 s on 2 failed attempts" in first.why and "an overloaded server" in first.why


def test_the_sentence_names_the_tool_agent_project_date_and_call(tmp_path):
    traffic = claude_log(tmp_path, ("Read", {}, 1), ("Bash", {"command": "make test"}, 75))
    assert page.sentence(*slowest_turn(traffic))[1] == (
        "The slowest turn took 1 min 17 s: call 1 by Claude Code in the project shop, "
        "on 2 Nov 2026 at 12:00. It spent 1 min 15 s running the tool Bash (make test)."
    )


@pytest.mark.parametrize(
    ("run", "seconds"),
    [
        (("AskUserQuestion", {}, 900), 7),
        (("mcp__tools__AskQuestions", {}, 900), 7),
        (("Edit", {"file_path": "a.py"}, 900), 7),
        (("Bash", {"command": "ls"}, 400), 7),  # it would have been stopped after two minutes
        (("exec_command", {"sandbox_permissions": "require_escalated"}, 400), 7),
        (("shell", {"with_escalated_permissions": True}, 400), 7),
        (("write_file", {"file_path": "a.py"}, 900), 7),
        (("Bash", {"command": "make", "timeout": 600_000}, 400), 402),
        (("Task", {"subagent_type": "Explore"}, 900), 902),
    ],
)
def test_waiting_for_a_person_is_not_slowness(tmp_path, run, seconds):
    traffic = claude_log(tmp_path, run, ("Grep", {}, 5))
    assert labkit.longest_turns(traffic)["seconds"][0] == seconds
    assert ("person" in set(labkit.spans(traffic)["kind"])) == (seconds == 7)


def test_in_a_log_a_call_soon_after_a_failure_is_its_retry():
    def logged(at, error=None):
        reply = Reply(model="m", error=error and Error(error, True))
        started = NOON + timedelta(seconds=at)
        return Call(exchange=at, session="s", started=started, duration=1.0, reply=reply)

    calls = [logged(0, "rate_limit"), logged(3, "rate_limit"), logged(9)]
    calls += [logged(20, "server"), logged(500)]  # a person tried again later
    assert list(labkit.retried_requests(calls)["attempts"]) == [3]
    assert list(labkit.longest_turns(calls)["seconds"]) == [10, 1, 1]


def test_a_recording_keeps_its_own_retries_when_it_is_loaded_as_traffic():
    traffic = labkit.load(labkit.bundled("data", "constructed", "faults.jsonl"))
    assert len(labkit.retried_requests(traffic)) == 2


@pytest.mark.parametrize("calls", [[], [Call()]])
def test_without_times_no_turn_is_the_longest(calls):
    assert labkit.longest_turns(calls).empty


def test_a_wait_for_a_subagent_says_how_much_of_its_work_the_log_shows(tmp_path):
    run = ("Task", {"description": "Find the bug"}, 90)
    [why] = labkit.longest_turns(claude_log(tmp_path, run))["why"]
    assert why == (
        "It spent 1 min 30 s waiting for a subagent, whose own calls are not in the log. "
        "The subagent was started with “Find the bug”"
    )

    def subagent_call(seconds):
        message = {"role": "assistant", "id": f"a{seconds}", "model": "claude-sonnet-4-5"}
        message |= {"content": [], "usage": {"input_tokens": seconds, "output_tokens": 5}}
        line = {"type": "assistant", "uuid": f"a{seconds}", "sessionId": "s", "agentId": "a"}
        time = (NOON + timedelta(seconds=seconds)).isoformat()
        return line | {"isSidechain": True, "timestamp": time, "message": message}

    # Each call starts at the line before it, so the last starts after the tool has ended, at 92 s.
    save(tmp_path / "agent-a.jsonl", [subagent_call(seconds) for seconds in (10, 20, 95, 99)])
    assert "subagents made 3 calls in" in labkit.longest_turns(labkit.load(tmp_path))["why"][0]


@pytest.mark.parametrize("refused", [True, False])
def test_a_tools_time_may_hold_an_approval_where_a_person_refused_another(refused, tmp_path):
    refusal = result("b", "The user doesn't want to proceed", is_error=refused)
    log = [claude("user", 0, "Go"), claude("assistant", 1, [use("a", command="make")])]
    log += [claude("user", 90, [result("a")]), claude("assistant", 91, [use("b", command="rm")])]
    log.append(claude("user", 92, [refusal]))
    why = labkit.longest_turns(labkit.load(save(tmp_path / "log.jsonl", log)))["why"][0]
    assert "`make`" in why and ("wait for approval" in why) == refused


@pytest.mark.parametrize(("reasoning", "cause"), [(300, "thinking"), (10, "wait")])
def test_a_wait_is_thinking_if_the_hidden_reasoning_could_fill_it(stream, reasoning, cause):
    call = stream(wait=5, hidden=reasoning)
    call.reply.usage.reasoning = reasoning
    assert list(labkit.longest_turns([call])["cause"]) == [cause]


def test_streamed_reasoning_is_thinking_though_it_has_no_count(stream):
    assert list(labkit.longest_turns([stream(thoughts=400, words=20)])["cause"]) == ["thinking"]
