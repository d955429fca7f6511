"""Verdicts are calibrated, and a changed prompt is caught from end to end."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from analysis.cache.loops import body, call, parallel_loop
from transport.canned import chat_whole, upstream

import labkit
from labkit.analysis.experiments.runs import Side
from labkit.analysis.experiments.sentences import breaches, summary
from labkit.analysis.experiments.verdicts import verdicts

PROGRAM = """
import sys, openai
system = open(sys.argv[1]).read()
messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]
openai.OpenAI(api_key="made-up").chat.completions.create(model="gpt-5.4", messages=messages)
"""


def noise(dice, runs=8, turns=9):
    """Runs differ by 15%, and turns by 30%."""
    return np.exp(dice.normal(0, 0.15, (runs, 1)) + dice.normal(0, 0.3, (runs, turns)))


def simulated(dice, slower=1.0):
    """One row a run, as `compare` makes from a table, which a test below checks."""
    times = {"ttft": slower * noise(dice), "duration": noise(dice), "output_rate": noise(dice)}
    runs = {name: np.median(values, axis=1) for name, values in times.items()}
    runs |= {"usd": noise(dice).sum(axis=1), "cache_hit": (noise(dice) / 3).mean(axis=1)}
    runs |= {"failures": dice.binomial(9, 0.05, 8) / 9, "calls": 9}
    return Side(None, None, pd.DataFrame(runs), {}, None, {})


def turns(waits):
    rows = pd.DataFrame(waits).rename_axis("session").stack().rename("ttft").reset_index(level=0)
    rows = rows.assign(model="gpt-5.4", input_uncached=100, output=50, duration=rows["ttft"] + 2)
    return labkit.load(rows.astype({"session": str})).turns()


def test_like_with_like_rarely_gets_a_verdict_and_a_slower_first_token_is_caught():
    dice, trials = np.random.default_rng(1), 600
    same = [verdicts(simulated(dice), simulated(dice))["verdict"] for _ in range(trials)]
    slow = [verdicts(simulated(dice), simulated(dice, 1.6))["verdict"] for _ in range(trials)]
    alarms = np.mean([each.isin(["better", "worse"]).any() for each in same])
    caught = np.mean([each["ttft"] == "worse" for each in slow])
    print(f"false verdicts {alarms:.1%}, caught {caught:.1%}")
    assert alarms <= 0.05 and caught >= 0.8


def test_the_unit_is_the_run():
    dice = np.random.default_rng(2)
    old, new = noise(dice), 1.05 * noise(dice)
    row = labkit.compare(turns(old), turns(new)).loc["ttft"]
    assert row["before"] == pytest.approx(np.exp(np.log(np.median(old, axis=1)).mean()))
    assert row["low"] < row["change"] < row["high"]
    assert row["verdict"] == "unclear" and row["runs_needed"] > 8
    many_turns = labkit.compare(turns(noise(dice, 1, 500)), turns(3 * noise(dice, 1, 500)))
    assert set(many_turns["verdict"]) == {"too few runs"}


def run(*arguments, **environment):
    command = [sys.executable, "-m", "labkit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def answer(request):
    usage = {"prompt_tokens": len(request.body) // 4, "completion_tokens": 5}
    reply = json.loads(chat_whole("Hi")) | {"model": "gpt-5.4", "usage": usage}
    request.whole(json.dumps(reply).encode(), 200, ("content-type", "application/json"))


def test_a_changed_prompt_fails_the_command_and_is_named_live_and_against_a_replay(tmp_path):
    good, rules = "Be brief. " * 50, "Quote the handbook. " * 120

    def record(name, prompt, server):
        (tmp_path / "prompt").write_text(prompt)
        program = [sys.executable, "-c", PROGRAM, tmp_path / "prompt"]
        done = run(
            "record", "--out", tmp_path / name, "--", *program, OPENAI_BASE_URL=f"{server.url}/v1"
        )
        return done.returncode

    with upstream(answer) as server:
        assert record("good", good, server) == record("live", good + rules, server) == 0
    with labkit.Replay(tmp_path / "good") as replay:
        assert record("offline", good + rules, replay) == record("same", good, replay) == 0
    with labkit.Replay(tmp_path / "good", strict=True) as replay:
        assert record("refused", good + rules, replay) == 1

    assert list(labkit.bill(labkit.load(tmp_path / "offline"))["price_basis"]) == ["doubtful"]
    assert (
        run("compare", tmp_path / "good", tmp_path / "same", "--max-increase", "10%").returncode
        == 0
    )
    for name in ("live", "offline"):
        done = run(
            "compare",
            tmp_path / "good",
            tmp_path / name,
            "--max-increase",
            "10%",
            "--format",
            "markdown",
        )
        assert done.returncode == 1 and "the cost of a run rose" in done.stderr
        assert "Quote the handbook" in done.stdout and "| --- |" in done.stdout
        assert ("predicted" in done.stdout) == (name == "offline")


def test_bench_interleaves_its_targets_and_no_run_shares_a_prefix(tmp_path):
    workload = labkit.bundled("data", "recordings", "tool-results.jsonl")
    with upstream(answer) as one, upstream(answer) as other:
        targets = [f"a={one.url}/v1", f"b={other.url}/v1"]
        done = run("bench", workload, *targets, "--repeats", 4, "--out", tmp_path, "--yes")
    assert done.returncode == 0 and "at most" in done.stderr
    assert len({request.body for request in one.seen + other.seen}) == 10  # with the warm-ups
    traffic = labkit.load(tmp_path)
    assert list(traffic.turns().groupby("backend")["session"].nunique()) == [4, 4]
    assert labkit.latency(traffic, by="backend").index.get_level_values(0).nunique() == 2
    sides = [labkit.load(tmp_path / f"{name}.jsonl") for name in "ab"]
    assert labkit.compare_causes(*sides).text.empty


def runs_of(*calls, day=1, **fields):
    """Four runs of these calls, at $2 a million tokens in, $0.20 read and $10 out."""
    usual = {"model": "claude-sonnet-5", "input_uncached": 1000, "cache_read": 0, "output": 100}
    rows = [
        usual | fields | each | {"session": f"s{n}", "time": f"2026-12-{day + n:02}T10:0{m}:00Z"}
        for n in range(4)
        for m, each in enumerate(calls)
    ]
    return labkit.load(pd.DataFrame(rows)).turns().assign(source="old.jsonl")


def test_more_cache_hits_are_better_and_fewer_are_worse():
    cold, warm = runs_of({}), runs_of({"input_uncached": 250, "cache_read": 750})
    row = labkit.compare(cold, warm).loc["cache_hit"]
    assert list(row[["before", "after", "change", "verdict"]]) == [0, 0.75, 0.75, "better"]
    assert labkit.compare(warm, cold).loc["cache_hit", "verdict"] == "worse"


def test_a_side_that_reports_no_cache_counts_is_not_said_to_have_missed_the_cache():
    warm, silent = (
        runs_of({"input_uncached": 250, "cache_read": 750}),
        runs_of({"cache_read": None}),
    )
    row = labkit.compare(warm, silent).loc["usd"]
    assert pd.isna(row["cause"]) and "reports no cache counts" in row["note"]


def test_the_answer_gives_the_baseline_and_each_change_with_its_size_and_cause():
    before, after = runs_of({}, duration=2), runs_of({"output": 250}, duration=5, day=11)
    assert summary(labkit.compare(before, after), before) == [
        "Worse: the cost of a run rose 50%, from $0.0030 to $0.0045, mainly because the replies "
        "were longer.",
        "Worse: the duration of a call rose 150%, from 2.0 s to 5.0 s, mainly because the replies "
        "were longer.",
        "This compares 4 runs before (old.jsonl, 2026-12-01 to 2026-12-04) with 4 runs after.",
    ]


def replayed(calls):
    for each in calls:
        each.headers["x-labkit-replay"] = "same-request"
    return calls


def test_a_clock_in_the_prompt_is_caught_with_twelve_parallel_tool_calls_a_turn():
    # 6,000 tokens are written at $2.50 a million and 19,000 read at $0.20, or all 25,000 written.
    row = labkit.compare(parallel_loop(12), replayed(parallel_loop(12, clock=True))).loc["usd"]
    assert row["before"] * 1e6 == pytest.approx(6000 * 2.5 + 19_000 * 0.2 + 25 * 10)
    assert row["after"] * 1e6 == pytest.approx(25_000 * 2.5 + 25 * 10)


def test_no_limit_is_met_where_the_simulator_misses_the_recorded_bill():
    # By the rules, Bedrock finds no entry behind 24 blocks. This recording says that it did.
    good, edited = (parallel_loop(12, provider="bedrock", clock=clock) for clock in (False, True))
    table = labkit.compare(good, replayed(edited), as_model="claude-sonnet-5")
    [breach] = breaches(table, {"usd": 0.1})
    assert "cannot tell" in breach and "$0.063" in breach and "$0.019" in breach
    assert table.loc["usd", ["before", "after"]].isna().all()


def test_a_saving_from_calls_that_failed_is_said_to_be_one_unless_they_were_sent_again():
    failed = {"input_uncached": None, "cache_read": None, "output": None}

    def compared(*calls):
        after = runs_of(*({} if each is failed else each for each in calls))
        rows = np.tile([each is failed for each in calls], 4)
        after.loc[rows, [*failed, "status", "error"]] = [*failed.values(), 500, "server"]
        return labkit.compare(runs_of({}, {}), after)

    table = compared({}, failed)
    assert list(table.loc["failures", ["before", "after", "cause"]]) == [0, 0.5, "server errors"]
    said = " ".join(summary(table))
    assert "fell 50%, from $0.0060 to $0.0030, mainly because more calls failed" in said
    assert "About 100% of the saving" in said and "rose from 0.0% to 50.0%" in said
    assert "failed" not in str(compared({}, failed, {"output": 10}).loc["usd", ["note", "cause"]])


@pytest.mark.parametrize("own_block", [True, False])
def test_claude_codes_billing_line_is_not_the_changed_text(own_block):
    def sent(stamp, rules):
        texts = [f"x-anthropic-billing-header: cc_version=2.1; cch={stamp};", rules]
        system = [{"type": "text", "text": text} for text in texts]
        return [call(body(["Hi"], system=system if own_block else "\n".join(texts)), 50, 0)]

    assert labkit.compare_causes(sent("a1", "Be brief."), sent("b2", "Be brief.")).text.empty
    text = labkit.compare_causes(sent("a1", "Be brief."), sent("b2", "Be thorough.")).text
    assert text[["before", "after"]].to_numpy().tolist() == [["Be brief.", "Be thorough."]]


@pytest.mark.parametrize(("ttft", "thinking_time"), [(100, 0), (40, 60)], ids=["hidden", "summary"])
def test_reasoning_does_not_raise_the_output_rate(ttft, thinking_time):
    # At 50 tokens a second: 5,000 of reasoning in 100 s, then 101 of text over 2 s.
    turns = runs_of({"output": 5101, "reasoning": 5000}, duration=102, ttft=ttft)
    rates = labkit.latency(turns.assign(thinking_time=thinking_time)).loc["output_rate"]
    assert rates["median"] == pytest.approx(50)


def responses(*requests):
    """A call for each request, whose prompts were counted as 200 tokens, 400 and so on."""
    calls = [
        call(each, 200 * n, 0, "responses", at=n, cached=False)
        for n, each in enumerate(requests, 1)
    ]
    for n, each in enumerate(calls):
        each.exchange, each.reply.id = n, f"resp_{n}"
    return calls


def against_a_replay(good, changed):
    """How many times its recorded cost a run has whose first request is `changed`."""
    after = replayed(responses(changed, *good[1:]))
    after[0].reply.usage.add_caveat("replayed_for_another")
    row = labkit.compare(responses(*good), after, as_model="gpt-4").loc["usd"]
    return row["after"] / row["before"]


def test_added_text_is_paid_for_in_every_call_that_continues_its_stored_history():
    later = [{"input": "word " * 100, "previous_response_id": f"resp_{n}"} for n in range(3)]
    # 200 more tokens in each of four prompts, beside 2,000 in and 20 out at twice the rate.
    times = against_a_replay([{"input": "word " * 100}, *later], {"input": "word " * 200})
    assert times == pytest.approx(2840 / 2040, rel=0.01)


def test_added_text_is_paid_for_in_every_later_call_of_a_stored_conversation():
    good = {"input": "word " * 100, "conversation": "conv_1"}
    times = against_a_replay([good] * 4, good | {"input": "word " * 200})
    assert times == pytest.approx(2840 / 2040, rel=0.01)


def test_a_schema_for_the_reply_is_part_of_the_prompt():
    good = {"input": "word " * 100}
    changed = good | {"text": {"format": {"description": "word " * 100}}}
    assert against_a_replay([good], changed) == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("size", "detail", "is_known"),
    [(1200, "high", True), (9000, "high", False), (1000, "low", False)],
)
def test_the_cost_of_an_image_is_known_only_if_it_is_like_the_recorded_one(size, detail, is_known):
    def showing(size, detail):
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{'A' * size}"}
        return {"input": [{"role": "user", "content": [image | {"detail": detail}]}]}

    assert pd.notna(against_a_replay([showing(1000, "high")], showing(size, detail))) == is_known


def test_a_call_with_no_counts_is_not_taken_for_a_prompt_that_shrank():
    requests = [{"input": f"{name} " * 100} for name in ("north", "south")]
    after = responses(*requests)
    after[1].reply.usage = None
    assert labkit.compare_causes(responses(*requests), after).context.empty


def test_a_run_with_no_price_is_in_no_cause_of_the_change_in_cost():
    rows = pd.DataFrame({"session": list("abc"), "model": "gpt-5.4", "output": 50})
    rows["input_uncached"] = 900
    unpriced = rows[:1].assign(session="d", model="made-up", input_uncached=90_000)
    causes = labkit.compare_causes(labkit.load(rows), labkit.load(pd.concat([rows, unpriced])))
    assert causes.cost.empty and causes.context.empty
