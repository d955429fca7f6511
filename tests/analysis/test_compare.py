"""Verdicts are calibrated, and a changed prompt is caught from end to end."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from transport.canned import chat_whole, upstream

import labkit
from labkit.analysis.experiments.runs import Side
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
    return Side(None, None, pd.DataFrame(runs), {})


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
        assert done.returncode == 1 and "usd rose" in done.stderr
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
