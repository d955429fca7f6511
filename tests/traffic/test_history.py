"""Whatever happens to the logs between runs, `ingest` bills their union once."""

import gzip
import random
import shutil

import pandas as pd
import pytest
from agent_logs import save, session
from click.testing import CliRunner
from conversations import login_bug
from readers.logs import opencode
from readers.test_pages import openai

import labkit
from labkit.cli import main

COUNTS = ["input_uncached", "cache_read", "cache_write", "output"]
RUNS = "claude-plain-compact claude-plain-stream claude-plain-sub codex-builtin-old-plan"
RUNS += " codex-custom-sub codex-direct-compact gemini-pro-compact pi-chat-compact qwen-chat"
RUNS += " opencode-responses-sub"


def totals(source):
    billed = labkit.bill(labkit.load(source, warn=False))
    return [*billed[COUNTS].sum(), round(billed["usd"].sum(), 9)]


def disturb(own, logs, dice):
    """Put the logs back, each of them whole, cut, moved, packed or not at all."""
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir()
    for path in sorted(p for p in own.rglob("*") if p.is_file()):
        content, place = path.read_bytes(), logs / dice.choice(["", "moved"]) / path.name
        lines = content.splitlines(keepends=True)
        if path.suffix == ".jsonl":
            at = dice.randrange(len(lines))
            content = b"".join(dice.choice([lines, lines[:at], lines[at:], lines[at:]]))
            if dice.random() < 0.3:
                content, place = gzip.compress(content), place.with_suffix(".jsonl.gz")
        if dice.random() < 0.85:
            place.parent.mkdir(exist_ok=True)
            place.write_bytes(content)


def check_union(own, work, seed):
    dice, logs, out, whole = random.Random(seed), work / "logs", work / "table", totals(own)
    restored_at = dice.randrange(3)
    for step in range(4):
        if step == restored_at:
            shutil.rmtree(logs, ignore_errors=True)
            shutil.copytree(own, logs, copy_function=shutil.copyfile)
            for folder in [logs, *logs.glob("**/")]:
                folder.chmod(0o755)
        else:
            disturb(own, logs, dice)
        keep = step == 3 or dice.random() < 0.7
        labkit.ingest(logs, out=out, keep=keep)
        if keep and step >= restored_at:
            assert totals(out) == whole, f"step {step}"


@pytest.mark.parametrize("run", RUNS.split())
def test_logs_that_are_cut_moved_packed_and_restored(run, shared, tmp_path):
    check_union(shared / "corpus/programs" / run / "own", tmp_path, seed=run)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_halves_that_are_never_there_together(order, tmp_path):
    """The session's total shows 1,000 output tokens that none of its calls holds."""
    lines, counts = session(0, 4, body=20)
    stated = {"inputTokens": counts["input_uncached"], "outputTokens": counts["output"] + 1000}
    stated |= {"cacheReadInputTokens": counts["cache_read"]}
    stated |= {"cacheCreationInputTokens": counts["cache_write"]}
    total = {"type": "cost-state", "sessionId": lines[0]["sessionId"]}
    total["modelUsage"] = {lines[1]["message"]["model"]: stated}
    for half in order:
        save(tmp_path / "logs/a.jsonl", [lines[:7], [*lines[7:], total]][half])
        labkit.ingest(tmp_path / "logs", out=tmp_path / "table", keep=True)
    counts["output"] += 1000
    assert totals(tmp_path / "table")[:4] == [counts[name] for name in COUNTS]


def test_force_forgets_nothing(tmp_path):
    logs, out = tmp_path / "logs", tmp_path / "table"
    for number in (0, 1):
        save(logs / f"{number}.jsonl", session(number, 2, body=20)[0])
    labkit.ingest(logs, out=out, keep=True)
    (logs / "0.jsonl").unlink()
    assert labkit.ingest(logs, out=out, keep=True, force=True).calls == 4
    shutil.rmtree(out / ".labkit-parts")
    assert labkit.ingest(logs, out=out, keep=True, force=True).calls == 4
    assert labkit.ingest(logs, out=out, forget=True).calls == 2


OWN = "time,model,input_uncached,output,requests"
OPENAI = "start_time_iso,model,input_tokens,output_tokens,num_model_requests"


@pytest.mark.parametrize(
    ("header", "name", "last_day", "usd"),
    [(OWN, "usage.csv", 4, 15), (OWN, "usage (1).csv", 4, 15), (OPENAI, "usage.csv", 4, 15)],
)
def test_an_export_that_is_saved_again(header, name, last_day, usd, tmp_path):
    """gpt-4o's input is $2.50 a million. The first day has dropped out of the second export."""
    (logs := tmp_path / "logs").mkdir()
    first = f"{header}\n2026-11-01,gpt-4o,2000000,0,900\n2026-11-02,gpt-4o,2000000,0,900\n"
    (logs / "usage.csv").write_text(first)
    labkit.ingest(logs, out=tmp_path / "table", keep=True)
    (logs / "usage.csv").unlink()
    (logs / name).write_text(f"{header}\n2026-11-02,gpt-4o,{last_day}000000,0,999\n")
    assert labkit.ingest(logs, out=tmp_path / "table").gone == 1
    assert totals(tmp_path / "table")[-1] == usd


def test_a_deleted_export_of_another_account_stays(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    for name, tokens in (("a", 2_000_000), ("b", 4_000_000)):
        (logs / f"{name}.csv").write_text(f"{OWN}\n2026-11-01,gpt-4o,{tokens},0,900\n")
    labkit.ingest(logs, out=tmp_path / "table", keep=True)
    (logs / "a.csv").unlink()
    labkit.ingest(logs, out=tmp_path / "table")
    assert totals(tmp_path / "table")[-1] == 15


def test_equal_rows_with_no_time_that_are_cut_and_moved(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    row = {"model": "gpt-4o", "input_uncached": 100, "output": 1}
    for name, rows, keep in (("a", 3, True), ("a", 2, False), ("a", 2, True), ("b", 2, True)):
        (logs / "a.csv").unlink(missing_ok=True)
        pd.DataFrame([row] * rows).to_csv(logs / f"{name}.csv", index=False)
        done = labkit.ingest(logs, out=tmp_path / "table", keep=keep)
    assert (done.calls, done.gone) == (3, 1)


def export(path, header, **millions):
    """A row a day, as `d1=2` for two million input tokens of gpt-4o, or $5, on 1 November."""
    rows = (f"2026-11-0{day[1]},gpt-4o,{n}000000,0,900\n" for day, n in millions.items())
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{header}\n{''.join(rows)}")
    return path


@pytest.mark.parametrize("header", [OWN, OPENAI])
def test_another_accounts_export_in_place_of_a_deleted_one(header, tmp_path):
    """They agree on no day. Then the second is saved again, and only its own last day changes."""
    saves = [("a", 2, 2, 10), ("b", 4, 6, 35), ("b", 4, 6, 35), ("c", 4, 8, 40)]
    for name, first, second, usd in saves:
        path = export(tmp_path / f"logs/{name}.csv", header, d1=first, d2=second)
        labkit.ingest(tmp_path / "logs", out=tmp_path / "table", keep=True)
        assert totals(tmp_path / "table")[-1] == usd
        path.unlink()


@pytest.mark.parametrize(("first_day", "doubted"), [(2, [2, 2]), (6, [])])
def test_a_table_that_is_saved_again_beside_the_old_one(first_day, doubted, tmp_path):
    """Tables that agree on a day may be of one account. Those that agree on none are not."""
    export(tmp_path / "usage.csv", OWN, d1=2, d2=2)
    export(tmp_path / "usage (1).csv", OWN, d1=first_day, d2=4, d3=8)
    turns = labkit.load(tmp_path).turns()
    assert list(turns.loc[turns["caveats"].str.contains("maybe_a_copy"), "time"].dt.day) == doubted


def test_deleted_logs_are_kept_unless_the_owner_chose_otherwise(tmp_path):
    logs, out = tmp_path / "logs", tmp_path / "table"
    for number in (0, 1):
        save(logs / f"{number}.jsonl", session(number, 2, body=20)[0])
    labkit.ingest(logs, out=out)
    (logs / "0.jsonl").unlink()
    choices = [None, False, None, True, None]
    assert [labkit.ingest(logs, out=out, keep=keep).calls for keep in choices] == [4, 2, 2, 4, 4]


def test_what_the_last_release_set_aside_by_default_comes_back(shared, tmp_path):
    stored = shared / "released/d161e3d/stored"
    out = shutil.copytree(stored / "set-aside", tmp_path / "table", copy_function=shutil.copyfile)
    for folder in [out, *out.glob("**/")]:
        folder.chmod(0o755)
    assert labkit.ingest(stored / "recording.jsonl", out=out).gone == 1
    assert totals(out) == totals([stored / "recording.jsonl", stored / "replayed.jsonl"])
    assert not any(path.stat().st_mode & 0o077 for path in out.iterdir())


def test_stored_tables_are_private(tmp_path):
    logs = export(tmp_path / "logs/a.csv", OWN, d1=1)
    labkit.ingest(logs, out=(out := tmp_path / "table"), keep=False)
    labkit.load(logs).to_parquet(out / "copy.parquet")
    assert not any(path.stat().st_mode & 0o077 for path in [out, *out.rglob("*")])


@pytest.mark.parametrize("header", [OWN, OPENAI])
@pytest.mark.parametrize(
    "saves",  # the millions of each day in turn, then the millions that the table should hold
    [
        [((8, 8), 16), ((1, 1), 18), ((1, 1), 18), ((8, 8), 18), ((1, 1), 18)],
        [((8,), 8), ((1,), 9), ((2,), 10), ((9,), 11), ((9,), 11)],
        [((8, 2), 10), ((1, 3), 14), ((1, 4, 1), 16), ((8, 5, 9), 28)],
        [((8, 8), 16), ((8, 7), 23), ((8, 7), 23)],
        [((8, 8, 2), 18), ((1,), 19), ((1, 9, 9), 37)],
        [((9, 9), 18), ((5, 5), 28), ((1, 1), 30), ((5, 6), 31)],
    ],
)
def test_exports_of_several_accounts_under_one_name(header, saves, tmp_path):
    for days, millions in saves:
        export(tmp_path / "logs/usage.csv", header, **{f"d{n}": m for n, m in enumerate(days, 1)})
        labkit.ingest(tmp_path / "logs", out=tmp_path / "table")
        assert totals(tmp_path / "table")[0] == millions * 1_000_000, days


@pytest.mark.parametrize("header", [OWN, OPENAI])
@pytest.mark.parametrize(
    "saves",  # the millions of each day, then the millions that the table should hold
    [
        [({"d1": 1, "d2": 1, "d3": 1}, 3), ({"d1": 5, "d3": 5}, 13), ({"d1": 5, "d3": 6}, 14)],
        [({"d1": 1, "d2": 1}, 2), ({"d1": 5}, 7), ({"d1": 6}, 8)],
        [({"d2": 1}, 1), ({"d1": 5, "d3": 5}, 11), ({"d1": 6, "d3": 6}, 13)],
        [({"d1": 0, "d2": 1, "d3": 8}, 9), ({"d1": 0, "d2": 5, "d3": 5}, 19)],
        [({"d1": 1, "d2": 1}, 2), ({"d2": 5, "d3": 1}, 7)],  # the same account, a day later
    ],
)
def test_a_larger_export_that_has_lost_rows_is_another_accounts(header, saves, tmp_path):
    for days, millions in saves:
        export(tmp_path / "logs/usage.csv", header, **days)
        labkit.ingest(tmp_path / "logs", out=tmp_path / "table")
        assert totals(tmp_path / "table")[0] == millions * 1_000_000, days


def test_an_export_with_more_output_but_less_input_takes_no_dollars_away(tmp_path):
    """gpt-4o costs $2.50 a million in and $10 out: the rows cost $30 and $22.50."""
    (logs := tmp_path / "logs").mkdir()
    for name, counts, usd in (("a", "8000000,1000000", 30), ("b", "1000000,2000000", 52.5)):
        (logs / f"{name}.csv").write_text(f"{OPENAI}\n2026-11-01,gpt-4o,{counts},900\n")
        assert not labkit.ingest(logs, out=tmp_path / "table").problems
        assert totals(tmp_path / "table")[-1] == totals(logs)[-1] == usd
    for name in "ab":
        (logs / f"{name}.csv").unlink()
        labkit.ingest(logs, out=tmp_path / "table")
        assert totals(tmp_path / "table")[-1] == 52.5


@pytest.mark.parametrize("header", [OWN, OPENAI])
def test_the_command_says_what_became_of_an_export_and_destroys_no_row(header, tmp_path):
    def ingest(millions, *options):
        path = export(tmp_path / "usage.csv", header, d1=millions)
        result = CliRunner().invoke(main, ["ingest", str(path), "--out", str(out), *options])
        return " ".join(result.output.split())

    replaced = (out := tmp_path / "table") / ".labkit-parts/replaced.parquet"
    assert "earlier export" not in ingest(2)
    assert "Newer figures replaced 1 row" in ingest(3)
    assert "Newer figures replaced 1 row" in ingest(4)
    assert "So both are kept (1 earlier row)" in ingest(1)
    assert sorted(pd.read_parquet(replaced)["input_uncached"]) == [2_000_000, 3_000_000]
    ingest(1, "--forget")
    assert totals(out)[0] == 1_000_000 and not replaced.exists()


@pytest.mark.parametrize(
    ("names", "millions", "expected"),
    [
        (("ana", "ben"), 4, {"ana": 2, "ben": 4}),
        (("ana", "ben"), 2, {"ana": 2}),  # both have exported the same account
        (("ana", "ana"), 4, {"ana": 4}),
    ],
)
def test_two_peoples_exports_with_different_counts_are_two_bills(
    names, millions, expected, tmp_path
):
    paths = (
        export(tmp_path / "a.csv", OPENAI, d1=2),
        export(tmp_path / "b.csv", OPENAI, d1=millions),
    )
    sources = [f"{name}={path}" for name, path in zip(names, paths, strict=True)]
    for _ in range(2):
        table = labkit.ingest(*sources, out=tmp_path / "table").path
    for source in (sources, table, [table, *sources]):
        turns = labkit.load(source).turns()
        assert dict(turns.groupby("user")["input_uncached"].sum() // 1_000_000) == expected


@pytest.mark.parametrize("later", ["a", "b", "ab"])
def test_two_peoples_bills_stay_when_their_names_are_left_out(later, tmp_path):
    a, b = export(tmp_path / "a.csv", OPENAI, d1=4), export(tmp_path / "b.csv", OPENAI, d1=2)
    labkit.ingest(f"ana={a}", f"ben={b}", out=(out := tmp_path / "table"))
    for _ in range(2):
        done = labkit.ingest(*(tmp_path / f"{name}.csv" for name in later), out=out)
        for source in (out, [out, a]):
            turns = labkit.load(source, warn=False).turns()
            assert dict(turns.groupby("user")["input_uncached"].sum()) == {"ana": 4e6, "ben": 2e6}
        assert (done.calls, done.replaced) == (2, 0)


def test_a_log_that_is_ingested_as_it_grows_holds_each_call_once(shared, tmp_path):
    """Codex logs an answer before its count, so some runs see a call that has none yet."""
    log = next((shared / "corpus/programs/codex-builtin-old-plan/own").rglob("*.jsonl"))
    lines = log.read_bytes().splitlines(keepends=True)
    for end in range(1, len(lines) + 1):
        if b'"token_count"' in b"".join(lines[end : end + 1]) or end == len(lines):
            (tmp_path / "log.jsonl").write_bytes(b"".join(lines[:end]))
            done = labkit.ingest(tmp_path / "log.jsonl", out=tmp_path / "table")
    assert (done.calls, done.gone) == (len(labkit.load(log).turns()), 0)


@pytest.mark.parametrize("name", ["usage.csv", "later.csv"])
@pytest.mark.parametrize(
    ("first", "later", "usd"),
    [
        ("2026-11-01T10:05:00Z,4000000,0", "2026-11-02T10:05:00Z,0,100000", 11),
        ("2026-11-01T10:05:00Z,4000000,0", "2026-11-01T10:05:30Z,0,100000", 11),
        ("2026-11-01T10:05:00Z,4000000,0", "2026-11-02T10:05:00Z,4000000,0", 20),
        ("2026-11-01,4000000,0", "2026-11-02,0,100000", 11),
        (",4000000,0", ",0,100000", 11),
        ("2026-11-01T10:05:00Z,4000000,0", "2026-11-01T10:05:30Z,4000000,100000", 11),  # one call
    ],
)
def test_a_later_export_that_uses_the_same_ids_again(first, later, usd, name, tmp_path):
    """gpt-4o costs $2.50 a million input tokens, and $10 a million output tokens."""
    (logs := tmp_path / "logs").mkdir()
    rows = "call_id,model,time,input_uncached,output\n1,gpt-4o,{}\n".format
    (logs / "usage.csv").write_text(rows(first))
    labkit.ingest(logs, out=tmp_path / "table")
    (logs / name).write_text(rows(later))
    for _ in range(2):
        labkit.ingest(logs, out=tmp_path / "table")
        assert totals(tmp_path / "table")[-1] == usd


def test_each_use_of_an_id_in_one_file_can_be_opened(tmp_path):
    rows = [f"1,gpt-4o,2026-11-0{day}T10:05:00Z,{day},1\n" for day in (1, 2)]
    (path := tmp_path / "a.csv").write_text("call_id,model,time,input_uncached,output\n")
    path.write_text(path.read_text() + "".join(rows))
    traffic = labkit.load(path)
    assert [traffic.call(path, n).reply.usage.input for n in traffic.turns()["exchange"]] == [1, 2]


def ingested(tmp_path, text, **options):
    (tmp_path / "usage.csv").write_text(text)
    labkit.ingest(tmp_path / "usage.csv", out=tmp_path / "table", **options)
    return labkit.load(tmp_path / "table", warn=False)


def test_calls_that_a_spreadsheet_saved_again_without_their_seconds_count_once(tmp_path):
    text = "time,model,input_uncached,output\n2026-11-01 10:15{},gpt-4o,1000,10\n"
    ingested(tmp_path, text.format(":42"))
    assert len(ingested(tmp_path, text.format("")).turns()) == 1


def test_an_earlier_sum_with_no_date_is_kept_and_said_to_be_in_doubt(tmp_path):
    text = "model,input_uncached,output,requests\ngpt-4o,{0}000,10,{0}\n"
    ingested(tmp_path, text.format(900))
    billed = labkit.bill(ingested(tmp_path, text.format(950)))
    assert dict(zip(billed["requests"], billed["price_basis"], strict=True)) == {
        900: "upper_bound",
        950: "measured",
    }


def test_mapping_the_column_of_dates_later_dates_the_stored_rows(tmp_path):
    text, columns = "Day,Engine,In\n2026-11-01,gpt-4o,1000\n", {"model": "Engine", "input": "In"}
    ingested(tmp_path, text, columns=columns)
    turns = ingested(tmp_path, text, columns=columns | {"time": "Day"}).turns()
    assert list(turns["time"].dt.day) == [1]


def test_a_deleted_logs_problems_stay_for_as_long_as_its_calls(tmp_path):
    logs, out = tmp_path / "logs", tmp_path / "table"
    export(logs / "usage.csv", OWN, d1=1)
    damaged = save(logs / "log.jsonl", login_bug())
    damaged.write_text("{broken\n" + damaged.read_text())

    def problems(**options):
        labkit.ingest(logs, out=out, **options)
        return len(labkit.load(out, warn=False).problems)

    assert problems() == 1
    damaged.unlink()
    assert [problems(), problems(), problems(keep=False), problems(keep=True)] == [1, 1, 0, 1]
    assert problems(forget=True) == 0


def test_equal_calls_of_one_minute_stay_apart_if_both_files_have_seconds(tmp_path):
    text = "time,model,input_uncached,output\n2026-11-01 10:15:{},gpt-4o,1000,10\n"
    ingested(tmp_path, text.format("01"))
    assert len(ingested(tmp_path, text.format("41")).turns()) == 2


def test_a_table_may_lose_its_seconds_grow_and_get_them_back(tmp_path):
    def calls(*times):
        rows = "".join(f"2026-11-01 {time},gpt-4o,1000,10\n" for time in times)
        return len(ingested(tmp_path, f"time,model,input_uncached,output\n{rows}").turns())

    states = [("10:15:42",), ("10:15", "11:00:07"), ("10:15:42", "11:00:07")]
    assert [calls(*times) for times in states] == [1, 2, 2]


def test_an_older_export_that_was_restored_for_one_run(tmp_path):
    for last_day in (2, 1, 2):
        rows = f"2026-11-01,gpt-4o,1000000,0,100\n2026-11-02,gpt-4o,{last_day}000000,0,{last_day}00"
        (tmp_path / "usage.csv").write_text(f"{OWN}\n{rows}\n")
        labkit.ingest(tmp_path / "usage.csv", out=tmp_path / "table")
    assert totals(tmp_path / "table")[-1] == 7.5


def test_a_row_that_was_half_written_is_replaced(tmp_path):
    whole = "time,model,input_uncached,output\n2026-11-01T10:01:05,gpt-4o,1000000,54321\n"
    for text in (whole[:-4], whole):
        (tmp_path / "calls.csv").write_text(text)
        labkit.ingest(tmp_path / "calls.csv", out=tmp_path / "table")
    assert totals(tmp_path / "table") == totals(tmp_path / "calls.csv")


def test_a_reply_that_opencode_was_still_writing_is_not_kept(tmp_path):
    during = opencode()
    during["messages"][-1]["info"]["tokens"] = {"input": 0, "output": 0}
    during["messages"][-1]["parts"] = []
    for state in (during, opencode()):
        done = labkit.ingest(save(tmp_path / "log.json", [state]), out=tmp_path / "table")
    assert (done.calls, done.gone) == (2, 0)


def test_ingest_counts_calls_and_names_bad_rows_as_a_bill_does(tmp_path):
    (tmp_path / "usage.csv").write_text(f"{OWN}\n2026-11-01,gpt-4o,1000,0,900\n,gpt-4o,x,0,1\n")
    command = ["ingest", str(tmp_path / "usage.csv"), "--out", str(tmp_path / "table")]
    output = CliRunner().invoke(main, command).output
    assert "Wrote 900 calls from" in output and "line 3" in output


@pytest.mark.parametrize(
    ("time", "saves", "tokens"),
    [
        ("2026-11-01", [(2, 3, 4, 5), (4, 5, 1)], 15),  # the oldest calls were cut off
        ("2026-11-01T10:01", [(1, 9), (1, 2)], 12),  # a smaller last row is another call
    ],
)
def test_calls_that_a_table_no_longer_has_are_not_replaced(time, saves, tokens, tmp_path):
    for sizes in saves:
        rows = [f"{time},gpt-4o,{size},1" for size in sizes]
        (tmp_path / "calls.csv").write_text("\n".join(["time,model,input_uncached,output", *rows]))
        labkit.ingest(tmp_path / "calls.csv", out=tmp_path / "table")
    assert totals(tmp_path / "table")[0] == tokens


def test_embeddings_that_were_stored_as_generations_count_once(tmp_path):
    page = openai(1, False)
    for named in ({}, {"object": "organization.usage.embeddings.result"}):
        page["data"][0]["results"][0] |= named
        done = labkit.ingest(save(tmp_path / "page.json", [page]), out=tmp_path / "table")
    assert (done.calls, done.kept_apart) == (1, 0)
