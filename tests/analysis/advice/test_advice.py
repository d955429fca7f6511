"""Advice on small constructed logs, worked on paper.

A million tokens of claude-sonnet-5-5 cost $0.10 read, $2.50 written, $2 uncached and $10 out.
"""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from agent_logs import save
from analysis.cache.loops import call, loop, numbered
from click.testing import CliRunner

import labkit
from labkit.analysis.advice.catalogue import catalogue
from labkit.analysis.advice.items import advice_items
from labkit.analysis.context.profile import profile_of
from labkit.analysis.context.whatif import Compaction, restarted
from labkit.cli import main
from labkit.views.redaction import Redactor

START = datetime(2026, 12, 1, 12, tzinfo=UTC)
MODEL = "claude-sonnet-5-5"


def log(path, results, *, compacts=None, tool="Bash", model=MODEL, day=0, tools=(), hour=False):
    """A Claude Code session: 10,000 tokens, then a reply of 100 and a result before each turn."""
    lines, name = [], path.stem

    def line(kind, **fields):
        time = START + timedelta(days=day, seconds=len(lines))
        ids = {"uuid": f"{name}{len(lines)}", "parentUuid": f"{name}{len(lines) - 1}"}
        lines.append(
            ids | {"type": kind, "sessionId": name, "timestamp": time.isoformat()} | fields
        )

    line("user", message={"role": "user", "content": "Look."})
    if tools:
        defined = [{"name": each, "description": "A tool. " * 200} for each in tools]
        line("attachment", attachment={"type": "prompt_snapshot", "tools": defined})
    read, written = 0, 10_000
    for n, size in enumerate([*results, 0]):
        if n == compacts:
            line("system", subtype="compact_boundary")
            summary = {"role": "user", "content": "So far. " * 1500}
            line("user", message=summary, isCompactSummary=True)
            read, written = 10_000, 4000
        usage = {"input_tokens": 0, "output_tokens": 100, "cache_read_input_tokens": read}
        usage["cache_creation_input_tokens"] = written
        usage["cache_creation"] = {f"ephemeral_{'1h' if hour else '5m'}_input_tokens": written}
        use = {"type": "tool_use", "id": f"toolu_{name}{n}", "name": tool, "input": {}}
        reply = {"id": f"msg_{name}{n}", "role": "assistant", "model": model, "content": [use]}
        line("assistant", message=reply | {"usage": usage, "stop_reason": "tool_use"})
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": "word " * size}
        line("user", message={"role": "user", "content": [result]})
        read, written = read + written, 100 + size
    return save(path.with_suffix(".jsonl"), lines)


def advice(*sources, **options):
    """With `as_model`, no other model is advised."""
    return labkit.savings(labkit.load(*sources), **options).set_index("lever")


def millionths(usd):
    return pytest.approx(usd / 1e6, rel=1e-3)


ONE_LARGE = [400, 400, 20_500, 400, 400]
STEADY = [29_900] * 7  # prompts of 10, 40, 70 ... 220 thousand tokens


def test_a_capped_command_leaves_only_its_preview(tmp_path):
    # 20,000 tokens fewer are written once and read twice.
    row = advice(log(tmp_path / "a", ONE_LARGE)).loc["cap"]
    assert row["usd_saved"] == millionths(20_000 * (2.5 + 2 * 0.1))
    assert row[["setting", "value", "tried_on"]].tolist()[:2] == ["BASH_MAX_OUTPUT_LENGTH", "4000"]
    assert "`BASH_MAX_OUTPUT_LENGTH=4000`" in row["how"] and row["tried_on"] == "2.1.358"


def test_a_capped_read_pays_for_the_turn_that_asks_again(tmp_path):
    # That turn reads the capped prompt, 10,000 + 500 + 500 + 1,100, and says 100 tokens.
    row = advice(log(tmp_path / "a", ONE_LARGE, tool="Read")).loc["cap"]
    assert row["usd_saved"] == millionths(19_500 * 2.7 - 12_100 * 0.1 - 100 * 10)
    assert "the $0.0022 for those calls" in row["why"]


def test_nothing_is_said_of_a_tool_that_no_setting_covers(tmp_path):
    assert advice(log(tmp_path / "a", ONE_LARGE, tool="WebFetch"), as_model=MODEL).empty


def test_a_compaction_pays_for_its_summary(tmp_path):
    # At 160,000 the prompt would pass 150,000. A call reads the 130,000 before it and says 4,000.
    # Then 44,000 are left: the first 10,000 are read, and the summary and the result written.
    traffic = labkit.load(log(tmp_path / "a", STEADY))
    run = labkit.simulate_context(traffic, compact_at=150_000)
    assert run["cache_read"].tolist()[4:] == [100_000, 10_000, 44_000, 74_000]
    assert run["cache_write"].tolist()[4:] == [30_000, 34_000, 30_000, 30_000]
    assert run["usd_summary"].sum() == millionths(130_000 * 0.1 + 4000 * 10)
    saved = labkit.bill(traffic)["usd"].sum() - run["usd"].sum()
    assert saved == millionths((120_000 + 2 * 116_000) * 0.1 - 4000 * 2.5 - 53_000)


def test_an_earlier_compaction_takes_the_place_of_the_real_one(tmp_path):
    # The run was cut to 14,000 after 190,000. Cut to 44,000 at 160,000, it just goes on growing.
    traffic = labkit.load(log(tmp_path / "a", [29_900] * 8, compacts=7))
    run = labkit.simulate_context(traffic, compact_at=150_000)
    assert run["cache_read"].tolist()[5:] == pytest.approx(
        [10_000, 44_000, 74_000, 104_000], abs=30
    )
    assert run["cache_write"].tolist()[6:] == [30_000] * 3


def test_advice_to_compact_is_net_of_the_summaries_and_names_the_agents_own_threshold(tmp_path):
    # Prompts of 10, 90, 170, then 30 more turns of 200 tokens. Compacting before the third leaves
    # 94,000, so 76,000 fewer are read 30 times. That turn reads 80,000 fewer and writes 4,000 more.
    log(tmp_path / "a", [79_900] * 2 + [100] * 30, tool="Grep")
    row = advice(tmp_path).loc["compact"]
    summary = 10_000 * 0.1 + 80_000 * 2 + 4000 * 10  # its call sends the second turn uncached
    assert row["usd_saved"] == millionths((30 * 76_000 + 80_000) * 0.1 - 4000 * 2.5 - summary)
    assert "100,000" in row["change"] and row["value"] == "133000"


@pytest.mark.parametrize(
    ("style", "left", "read", "uncached"),
    [
        (Compaction(), 44_000, 130_000, 0),
        (Compaction(keeps_last=False), 14_000, 130_000, 30_000),
        (Compaction(keeps=70_000), 74_000, 100_000, 0),  # two turns fit, and three do not
        (Compaction(resends=True), 44_000, 100_000, 30_000),
        (Compaction(abridges=500), 44_000, 0, 2500),
    ],
)
def test_what_each_kind_of_compaction_keeps(tmp_path, style, left, read, uncached):
    profile = profile_of(labkit.load(log(tmp_path / "a", STEADY)))
    turns, summaries = restarted(profile, profile.turns, style, compact_at=150_000)
    assert turns["cache_read"][5] + turns["cache_write"][5] == left
    assert summaries[["cache_read", "input_uncached", "output"]].values.tolist() == [
        [read, uncached, 4000]
    ]


def test_the_flag_names_every_unused_tool_but_the_search_and_is_one_word_of_the_shell(tmp_path):
    idle = [*(f"Tool{n:03}_{'x' * 30}" for n in range(80)), "a;$(b)"]
    path = log(tmp_path / "a", [100] * 5, tools=["Bash", "ToolSearch", *idle])
    flag = re.search("`(.*)`", advice(path).loc["unused", "how"])[1]
    assert shlex.split(flag) == ["--disallowedTools", ",".join(idle)]
    assert flag in CliRunner().invoke(main, ["context", str(path)]).output


def test_changes_that_overlap_are_priced_as_one_run(tmp_path):
    # On claude-sonnet-5 a read costs $0.20. The turns read 95,200 tokens, of which the cap takes
    # 40,000, so the cheaper reads of claude-sonnet-5-5 then save only on the rest.
    table = advice(log(tmp_path / "a", ONE_LARGE, model="claude-sonnet-5"))
    assert list(table.index) == ["cap", "newer", "together"]
    cap = 20_000 * (2.5 + 2 * 0.2)
    assert table["usd_saved"].tolist()[:2] == [millionths(cap), millionths(95_200 * 0.1)]
    assert table["usd_together"].sum() == millionths(cap + 55_200 * 0.1)
    assert table.loc["together", ["usd_saved", "usd_a_month", "usd_by_person"]].isna().all()


def test_ten_days_of_two_people_give_a_month_and_each_ones_share(tmp_path):
    ann = log(tmp_path / "a", ONE_LARGE)
    bob = log(tmp_path / "b", [400, 400, 10_500, 400, 400], day=9)
    last = advice(f"ann={ann}", f"bob={bob}", as_model=MODEL).loc["together"]
    assert last["usd_by_person"] == {"ann": millionths(54_000), "bob": millionths(27_000)}
    assert last["usd_a_month"] == millionths(81_000 * 30 / 10)
    assert (
        "you would save up to $0.24 each month" in last["why"]
        and "ann $0.054 and bob $0.027" in last["why"]
    )


def test_a_months_saving_is_at_the_pace_of_the_period_that_was_asked_for(tmp_path):
    # All the work was done in 8 of December's 31 days.
    log(tmp_path / "a", ONE_LARGE), log(tmp_path / "b", ONE_LARGE, day=7)
    december = labkit.load(tmp_path).between(since="2026-12-01", until="2026-12-31")
    monthly = labkit.savings(december, as_model=MODEL)["usd_a_month"].iloc[-1]
    assert monthly == millionths(2 * 54_000 * 30 / 31)
    unfinished = labkit.load(tmp_path).between(since="2026-12-01", until="2999-12-31")
    monthly = labkit.savings(unfinished, as_model=MODEL)["usd_a_month"].iloc[-1]
    assert monthly == millionths(2 * 54_000 * 30 / 8)


def test_use_that_a_subscription_covers_is_not_money_saved():
    # A million tokens read cost $0.10 less on the newer model. The plan covers the second call.
    calls = numbered(
        [call(None, 200_000, 200_000), call(None, 600_000, 600_000, subscription=True)]
    )
    table = labkit.savings(calls).query("lever == 'newer'")
    assert table["usd_saved_cash"].tolist() == [millionths(20_000)]
    assert table["usd_saved_plan"].tolist() == [millionths(60_000)]
    # The trials of a newer model saved from 77% to 134% of the prediction.
    [item] = advice_items(table)
    assert item.saving == "$0.015 to $0.027, plus $0.046 to $0.080 of subscription usage"


def test_a_range_never_promises_more_than_the_calls_cost():
    # The call costs 100,000 * $1.50 + 5 * $75 millionths, and on claude-opus-5-6 its 130,000
    # tokens cost $0.20 and its 6 cost $20. At most 34% of what is left can go too.
    table = labkit.savings([call(None, 100_000, 100_000, model="claude-opus-4-1")])
    assert table["usd_saved"].tolist() == [millionths(150_375 - 26_120)]
    assert table["usd_high_cash"].tolist() == [millionths(150_375 - 26_120 * 0.66)]


def test_the_range_in_cash_owes_nothing_to_the_calls_on_a_plan(tmp_path):
    # The calls paid in cash get only changes whose saving is a ceiling. A newer model, whose saving
    # may be 34% higher, is advised only for a call that a plan covers.
    with_cap = labkit.load(log(tmp_path / "a", ONE_LARGE, model="claude-sonnet-5-6"))
    cash = labkit.savings(with_cap)["usd_together"].sum()
    on_plan = call(None, 100_000, 100_000, model="claude-opus-4-1", subscription=True)
    labkit.load(labkit.turns_of([on_plan])).to_parquet(tmp_path / "plan.parquet")
    together = advice(tmp_path).loc["together"]
    assert together[["usd_low_cash", "usd_high_cash"]].tolist() == [0, pytest.approx(cash)]
    assert together["usd_low_plan"] == millionths(0.77 * (150_375 - 26_120))
    assert together["usd_high_plan"] == millionths(150_375 - 26_120 * 0.66)
    assert "saved up to $0.095, plus about $0.12 of subscription usage." in together["why"]


def test_changes_of_model_are_one_item_after_those_that_keep_the_model(tmp_path):
    log(tmp_path / "a", [100] * 30, model="claude-opus-4-1")
    log(tmp_path / "b", ONE_LARGE, model="claude-sonnet-5")
    table = labkit.savings(labkit.load(tmp_path))
    assert table["lever"].tolist() == ["newer", "cap", "newer", "together"]
    cap, models = advice_items(table)
    assert cap.change == "In Claude Code, limit the results of Bash to 1,000 tokens."
    assert (cap.cash, cap.plan) == ("up to $0.058", "")  # 20,000 * (2.5 + 2 * 0.2) millionths
    assert models.change.startswith("Switch to newer") and len(models.steps) == 2


def test_an_agents_core_tools_are_never_advised_away(tmp_path):
    tools = ["Bash", "Edit", "Write", "Read", "Glob", "Grep", "CronCreate", "NotebookEdit"]
    row = advice(log(tmp_path / "a", [100] * 5, tools=tools)).loc["unused"]
    assert row["value"] == "CronCreate,NotebookEdit"


def test_a_cache_that_stopped_working_is_advised_with_its_date(tmp_path):
    log(tmp_path / "a", [100] * 6)
    path = edited(log(tmp_path / "b", [100] * 6, day=13), lambda n, line: with_cached(line, 0))
    # Six turns wrote again the 10,000, 10,200 ... 11,000 tokens that they should have read.
    row = advice(tmp_path, as_model=MODEL).loc["broken_cache"]
    assert row["usd_saved"] == millionths(63_000 * (2.5 - 0.1)) and row["usd_low_cash"] == 0
    assert "since 2026-12-14" in row["change"] and "6 calls out of 6" in row["why"]
    assert "stopped working" in row["why"]
    assert "was not working" in advice(path, as_model=MODEL).loc["broken_cache", "why"]
    log(tmp_path / "c", [100] * 6, day=14)
    change = advice(tmp_path, as_model=MODEL).loc["broken_cache", "change"]
    assert change.endswith("what kept prompts out of the cache on 2026-12-14.")


def test_every_model_in_the_bill_is_considered(tmp_path):
    # Each session reads 10,000, writes 10,200 and says 200. claude-opus-5 costs $0.50, $6.25 and
    # $25, and claude-opus-5-5 $0.20, $5 and $20.
    log(tmp_path / "a", [100], model="claude-opus-5")
    log(tmp_path / "b", [100, 100, 100, 100], model="claude-sonnet-5")
    table = advice(tmp_path).loc["newer"]
    assert table["value"].tolist() == ["claude-opus-5-6", "claude-sonnet-5-6"]
    older = advice(tmp_path, snapshot="2026-12-26").loc["newer"]
    assert older["value"].tolist() == ["claude-opus-5-5", "claude-sonnet-5-5"]
    opus = 10_000 * 0.3 + 10_200 * 1.25 + 200 * 5
    assert table["usd_saved"].tolist() == [millionths(opus), millionths(41_200 * 0.1)]


@pytest.mark.parametrize(
    ("provider", "old", "new"),
    [
        ("anthropic", "claude-3-5-sonnet-20241022", "claude-sonnet-5-6"),
        ("anthropic", "claude-sonnet-5-5", "claude-haiku-5-5"),
        ("bedrock", "us.anthropic.claude-opus-4-1-20250805-v1:0", "us.anthropic.claude-opus-5-6"),
        ("openrouter", "anthropic/claude-sonnet-4.5", "anthropic/claude-sonnet-5.6"),
        ("openai", "gpt-5.4", "gpt-6.2-sol"),
        ("xai", "grok-4.7", None),  # grok-4.20 is cheaper, but older
    ],
)
def test_only_a_current_model_is_recommended(provider, old, new):
    calls = loop("chat", turns=2)
    for each in calls:
        each.provider = provider
        each.reply = labkit.records.Reply(model=old, usage=each.reply.usage)
    found = labkit.savings(calls).query("lever in ('newer', 'smaller')")
    assert found["how"].tolist() == [f'Set `model` to "{new}".'] * bool(new)


def test_a_prompt_that_the_new_model_cannot_hold_stays_on_the_old():
    # Its window is a million tokens, and its reads cost $0.10 less.
    calls = numbered([call(None, size, size) for size in (900_000, 1_100_000)])
    [saved] = labkit.savings(calls).query("lever == 'newer'")["usd_saved"]
    assert saved == millionths(900_000 * 0.1)


def test_advice_that_is_asked_for_again_follows_the_prices_and_is_the_callers_own(tmp_path):
    traffic = labkit.load(log(tmp_path / "a", ONE_LARGE))
    first = labkit.savings(traffic)
    first["usd_saved"] = 0.0
    for as_model, read in ((None, 0.1), ("claude-sonnet-5", 0.2)):
        table = labkit.savings(traffic, as_model=as_model).set_index("lever")
        assert table.loc["cap", "usd_saved"] == millionths(20_000 * (2.5 + 2 * read))


def test_advice_from_the_cache_is_the_same_and_follows_ones_own_prices(
    tmp_path, cache_folder, monkeypatch
):
    sources = [
        f"{name}={log(tmp_path / name, ONE_LARGE, day=day)}" for name, day in (("a", 0), ("b", 9))
    ]
    prices = tmp_path / "prices.csv"
    for write in (5, 2.5):
        prices.write_text(f"model,input,cache_read,cache_write,output\n{MODEL},2,0.1,{write},10\n")
        fresh = advice(*sources, snapshot=prices)
        assert fresh.loc["cap", "usd_saved"] == millionths(40_000 * (write + 2 * 0.1))
    monkeypatch.setattr("labkit.analysis.advice.cache_traffic", None)
    pd.testing.assert_frame_equal(advice(*sources, snapshot=prices), fresh)


def test_a_result_is_no_repeat_of_one_that_a_compaction_took_away(tmp_path):
    path = log(tmp_path / "a", [400, 400, 100, 400, 400], compacts=3)
    results = labkit.context_costs(labkit.load(path)).query("kind == 'tool_result'")
    assert results.query("turn in (2, 3, 5, 6)")["repeats"].tolist() == [False, True, False, True]


@pytest.mark.parametrize("last", [29_800, 24_000])
def test_a_prompt_that_shrinks_unexplained_keeps_its_results(tmp_path, last):
    # Prompts of 10,000, 20,100 and 30,200. The last reads only the first 10,000 from the cache.
    path = log(tmp_path / "a", [10_000, 10_000, 100])
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    written = {"cache_creation_input_tokens": last - 10_000, "cache_creation": None}
    lines[-2]["message"]["usage"] |= written | {"cache_read_input_tokens": 10_000}
    pieces = labkit.context_costs(labkit.load(save(path, lines)))
    assert pieces.query("kind == 'tool_result'")["turns_carried"].tolist()[:2] == [3, 2]


def test_no_bundled_price_list_has_a_later_version_of_a_current_model():
    names = {entry.id.lower() for entry in labkit.load_snapshot().index.entries}
    for current, line in catalogue().models.items():
        version = re.search(r"\d+([.-]\d+)?", current)
        assert current in names and re.match(line.replaces, current)
        for name in names if version else ():
            head, tail = map(re.escape, (current[: version.start()], current[version.end() :]))
            if found := re.fullmatch(rf"{head}(\d(?:[.-]\d\d?)?){tail}", name):
                later = float(found[1].replace("-", ".")) > float(version[0].replace("-", "."))
                assert not later, name


def test_an_hours_writes_are_questioned_only_where_the_time_between_turns_is_known(tmp_path):
    path = log(tmp_path / "a", [100, 100], hour=True)
    row = advice(path).loc["five_minutes"]
    assert row["usd_saved"] == millionths(10_400 * (4 - 2.5)) and "pause" not in row["why"]
    undated = labkit.load(path).turns().assign(time=lambda turns: turns["time"].shift(len(turns)))
    assert "five_minutes" not in set(labkit.savings(undated)["lever"])


@pytest.mark.parametrize(
    ("protocol", "later", "ping"),
    [
        ("anthropic", {}, "`max_tokens` 0"),
        ("anthropic", {"thinking": {"type": "enabled", "budget_tokens": 2000}}, None),
        ("responses", {}, "prewarm"),
        ("chat", {}, None),
    ],
)
def test_a_ping_is_advised_only_in_a_form_that_the_api_takes(protocol, later, ping):
    calls = loop(protocol, read=0, pause=400 if protocol == "anthropic" else 2000)
    for each in calls:
        each.request = json.dumps(json.loads(each.request) | later).encode()
    found = labkit.savings(calls).query("lever == 'pings'")["how"]
    assert [ping in how for how in found] == [True] * bool(ping)


@pytest.mark.parametrize("program", ["claude", "codex", "opencode", "pi"])
def test_a_log_loaded_with_its_recording_keeps_its_agents_advice(shared, program):
    run = min((shared / "corpus" / "programs").glob(f"{program}*/own")).parent
    table = labkit.savings(labkit.load(run / "own", run / "recording.jsonl", warn=False))
    who = table.query("lever != 'together'")["who"]
    assert len(who) and who.str.startswith("The user of").all()


def test_each_setting_says_on_which_version_it_was_tried():
    assert all(s.tried and s.value and "{value}" in s.how for s in catalogue().settings if s.name)


def test_redacted_advice_leaves_out_a_private_route_to_the_model(tmp_path):
    path = log(tmp_path / "a", STEADY, model="acme-gateway/claude-opus-4-5")
    own = tmp_path / "own.csv"
    own.write_text("model,input,cache_read,cache_write,output\nacme-gateway/*,5,0.5,6.25,25\n")
    traffic, redactor = labkit.load(path), Redactor()
    plain = labkit.savings(traffic, snapshot=own)  # which also fills the cache
    assert "acme-gateway/claude-opus-5" in plain.set_index("lever").loc["newer", "how"]
    shown = redactor.call(labkit.savings, redactor.adopt(traffic), snapshot=own)
    assert "--model claude-opus-5" in shown.set_index("lever").loc["newer", "how"]
    assert "acme" not in shown.to_csv()


def test_a_cache_that_an_agent_never_used_is_advised(tmp_path):
    path = log(tmp_path / "a", [100] * 6)
    assert "unused_cache" not in advice(tmp_path).index
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for usage in (line["message"]["usage"] for line in lines if line["type"] == "assistant"):
        size = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
        usage |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
        usage["input_tokens"] += size
        del usage["cache_creation"]
    save(path, lines)
    row = advice(tmp_path).loc["unused_cache"]
    assert row["usd_saved"] > labkit.bill_total(labkit.load(path)).usd / 2
    assert row["usd_low_cash"] == 0


def edited(path, edit):
    """Let `edit(n, line)` change the line of each call in a log."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for n, line in enumerate(line for line in lines if line["type"] == "assistant"):
        edit(n, line)
    return save(path, lines)


def with_cached(line, read, lifetime="5m"):
    usage = line["message"]["usage"]
    written = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"] - read
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    usage["cache_creation"] = {f"ephemeral_{lifetime}_input_tokens": written}


@pytest.mark.parametrize(("minutes", "is_lost"), [(2, False), (20, True), (90, False)])
def test_a_shorter_lifetime_loses_the_prompt_that_the_last_session_left(tmp_path, minutes, is_lost):
    # After 90 minutes, something other than the first session kept that prompt in the cache.
    log(tmp_path / "a", [100], hour=True)
    later = log(tmp_path / "b", [100], hour=True, day=minutes / 1440)
    edited(later, lambda n, line: n or with_cached(line, 9000, "1h"))
    run = labkit.simulate_cache(labkit.load(tmp_path), lifetime="5m")
    assert run["cache_read"].tolist() == [0, 10_000, 0 if is_lost else 9000, 10_000]
    assert ("five_minutes" in advice(tmp_path, as_model=MODEL).index) != is_lost


def test_history_from_before_the_period_can_be_compacted(tmp_path):
    # Midnight falls before the prompt of 160,000 tokens, so the next call is compacted.
    path = log(tmp_path / "a", STEADY, day=0.5 - 9.5 / 86_400)
    today = labkit.load(path).between(since="2026-12-02")
    run = labkit.simulate_context(today, compact_at=100_000)
    prompts = run[["cache_read", "cache_write"]].sum(axis=1)
    assert prompts.tolist() == [160_000, 10_000 + 4000 + 30_000, 74_000]


@pytest.mark.parametrize("written", [0, 6000])
def test_a_move_pays_for_the_cache_writes_of_the_new_model(written):
    row = {"provider": "openai", "model": "gpt-5.4", "input": 8000, "cache_read": 0, "output": 3000}
    row["cache_write"] = written
    traffic = labkit.load(pd.DataFrame([row] * 3), columns={name: name for name in row})
    move = labkit.savings(traffic).set_index("lever").loc["newer"]
    usd = labkit.cache_what_ifs(traffic, {"moved": {"model": move["change"].split()[-1][:-1]}})[
        "usd"
    ]
    assert move["usd_saved"] == pytest.approx(usd["as it ran"] - usd["moved"])


@pytest.mark.parametrize(
    ("on_sonnet", "is_advised"), [(range(1, 9), False), ((0, 1, 2, 4, 5), True)]
)
def test_staying_on_one_model_is_no_move_to_the_cheaper_one(tmp_path, on_sonnet, is_advised):
    def switch(n, line):
        if n not in on_sonnet:
            line["message"]["model"] = "claude-haiku-5-5"
        if n and (n in on_sonnet) != (n - 1 in on_sonnet):
            with_cached(line, 0)

    path = edited(log(tmp_path / "a", [100] * 5), switch)
    stayed = labkit.bill(labkit.load(log(tmp_path / "b", [100] * 5)))["usd"].sum()
    saved = labkit.bill(labkit.load(path))["usd"].sum() - stayed
    listed = advice(path)["usd_saved"].get("one_model", 0)
    assert listed == pytest.approx(max(saved, 0)) and (listed > 0 or not is_advised)


def test_a_ceiling_does_not_hide_a_saving_that_is_sure(tmp_path):
    path = log(tmp_path / "a", [20_000] * 5)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for n, line in enumerate(lines):  # a person writes every ten minutes
        line["timestamp"] = (START + timedelta(minutes=n // 2 * 10, seconds=n)).isoformat()
        if line["type"] == "assistant":
            with_cached(line, 0)
            line["message"]["content"] = [{"type": "text", "text": "Done."}]
        else:
            line["message"]["content"] = "word " * 20_000
    table = advice(save(path, lines), as_model=MODEL)
    assert table.loc["clear", "usd_saved"] > table.loc["hour", "usd_saved"] > 0
    assert "is an alternative" in table.loc["hour", "why"]
