import csv
import json
from functools import partial

import pytest
from agent_logs import save, session
from click.testing import CliRunner

import labkit
from labkit.cli import main
from labkit.readers.agents import folders

LOOP = str(labkit.bundled("data", "recordings", "loop-frozen.jsonl"))
PRICED = [LOOP, "--as-model", "claude-sonnet-5"]


def bill(*arguments):
    return CliRunner().invoke(main, ["bill", *map(str, arguments)])


def said(*arguments):
    return " ".join(bill(*arguments).stdout.split())


def test_the_three_formats_agree():
    usd = (2041 * 2 + 10_662 * 0.2 + 367 * 10) / 1e6
    assert json.loads(bill(*PRICED, "--format", "json").stdout)["total"]["usd"] == pytest.approx(
        usd
    )
    assert f",{usd:.7f}," in bill(*PRICED, "--format", "csv").stdout
    assert f"9 calls ${usd:.4f} at list prices" in said(*PRICED)


@pytest.mark.parametrize(
    ("arguments", "failure"),
    [
        ([*PRICED, "--max-usd", 0.01, "--min-cache-hit", 0.8], None),
        ([*PRICED, "--max-usd", 0.009], "is above"),
        ([*PRICED, "--min-cache-hit", 0.9], "is below"),
        ([LOOP, "--max-usd", 100], "the cost is unknown"),
    ],
)
def test_a_limit_fails_a_run_that_breaks_it_or_cannot_be_checked(arguments, failure):
    run = bill(*arguments)
    assert run.exit_code == bool(failure) and (failure or "") in run.stderr


def test_a_bad_record_is_named_with_its_line(tmp_path):
    path = save(tmp_path / "s.jsonl", session(1, 2)[0])
    path.write_text(path.read_text() + "oops\n")
    assert f"skipped {path}, line 8:" in bill(path).stderr


def test_a_table_through_a_mapping(tmp_path):
    (path := tmp_path / "t.csv").write_text("Engine,Out\ngpt-4o,1000000\n")
    printed = said(path, "--column", "model=Engine", "--column", "output=Out")
    assert (
        "$10.00 at list prices" in printed
        and "$10.00 for 1 call to gpt-4o, which may have cost more" in printed
    )


@pytest.mark.parametrize(
    ("row", "rule", "doubt"),
    [
        ("openai,gpt-4o,10,1", "openai,gpt-4o,1", ""),
        ("openai,gpt-4o,10,1", "opnai,gpt-4o,1", "changed no call's cost: ours.csv, line 2"),
        ("opnai,gpt-4o,10,1", "openai,gpt-4o,1", "no listed price at the provider opnai"),
        ("openai,gpt-4o,3000000,1", "openai,gpt-4o,1", "--column requests=NAME"),
    ],
)
def test_input_that_was_probably_not_meant(row, rule, doubt, tmp_path):
    (tmp_path / "usage.csv").write_text(f"provider,model,input_uncached,output\n{row}\n")
    (tmp_path / "ours.csv").write_text(f"provider,model,input\n{rule}\n")
    printed = said(tmp_path / "usage.csv", "--snapshot", tmp_path / "ours.csv")
    notes = printed.rpartition("100%")[2]
    assert doubt in notes and bool(notes) == bool(doubt)


TEAM = """time,model,project,input_uncached,output
2026-10-31T23:30:00Z,claude-sonnet-5,web,1000000,0
2026-11-02T10:00:00Z,claude-sonnet-5,数据,2000000,0
2026-11-03T10:00:00Z,claude-sonnet-5,web,4000000,0
,claude-sonnet-5,web,8000000,0
"""


@pytest.fixture
def team(tmp_path):
    (path := tmp_path / "team.csv").write_text(TEAM, encoding="utf-8")
    return path


def rows(*arguments):
    printed = json.loads(bill(*arguments, "--format", "json").stdout)["rows"]
    keys = [name for name in printed[0] if f"--by={name}" in arguments]
    return [(*(row[key] for key in keys), row["usd"]) for row in printed]


def test_by_repeats_and_time_sorts_by_time(team):
    assert rows(team, "--by=month", "--by=project") == [
        ("2026-10", "web", 2),
        ("2026-11", "web", 8),
        ("2026-11", "数据", 4),
        (None, "web", 16),
    ]
    assert rows(team, "--by=week") == [("2026-W44", 2), ("2026-W45", 12), (None, 16)]
    assert rows(f"alice={team}", "--by=user") == [("alice", 30)]


def test_a_period_is_in_its_zone_and_says_what_it_leaves_out(team):
    period = [team, "--since=2026-11-01", "--until=2026-11-02", "--tz=Europe/Berlin"]
    assert rows(*period, "--by=day") == [("2026-11-01", 2), ("2026-11-02", 4)]
    run = bill(*period, "--max-usd=100")
    assert "Not included: 1 call with no date." in run.stdout and "1 call with no" in run.stderr
    assert run.stdout.startswith("2026-11-01 to 2026-11-02 (Europe/Berlin): 2 calls")
    [row] = csv.DictReader(bill(*period, "--format=csv").stdout.splitlines())
    assert (row["since"], row["until"], row["tz"]) == ("2026-11-01", "2026-11-02", "Europe/Berlin")


@pytest.mark.parametrize("style", ["table", "csv", "json"])
def test_a_cp1252_console_prints_any_name(team, style):
    arguments = ["bill", str(team), "--by=project", f"--format={style}"]
    run = CliRunner(charset="cp1252").invoke(main, arguments)
    assert run.exit_code == 0
    assert "数据".encode() in run.stdout_bytes or rb"\u6570\u636e" in run.stdout_bytes


def test_local_reads_an_agents_folder_only_when_asked(tmp_path, monkeypatch):
    (folder := tmp_path / ".claude" / "projects" / "app").mkdir(parents=True)
    save(folder / "s.jsonl", session(1, 2)[0])
    monkeypatch.setattr(folders, "local_logs", partial(folders.local_logs, {"HOME": str(tmp_path)}))
    assert bill().exit_code == 2
    run = bill("--local", "--format=json")
    assert f"found claude-code logs in {folder.parent}" in run.stderr
    printed = json.loads(run.stdout)
    assert printed["total"]["calls"] == 2 and "list-price equivalent" in printed["notes"][0]


def test_the_command_gives_the_figure_with_llama_cpps_writes_too():
    assumed = labkit.bill(labkit.load(LOOP), as_model="claude-sonnet-5", assume_writes=True)
    figure = f"${assumed['usd'].sum():.3f}"
    assert f"`--assume-writes` they are billed, and the total is {figure}." in said(*PRICED)
    assert f"{figure} at list prices" in said(*PRICED, "--assume-writes")


def test_a_bill_at_another_days_rates_names_that_day():
    note = "With `--on 2026-12-01`, every call has that day's rates instead of its own day's."
    assert note in said(*PRICED, "--on", "2026-12-01")
    assert "`--on" not in said(*PRICED)
    assert "`--on" not in said(*PRICED, "--on", "2026-12-01", "--until", "2001-01-01")


def test_naming_that_day_hides_no_note():
    demo = labkit.bundled("data", "demo")
    notes = [bill(demo, *on).stdout.count("\n- ") for on in ([], ["--on", "2026-12-01"])]
    assert notes[0] == notes[1] > 0


def test_an_export_of_120_requests_is_120_calls_in_every_total(tmp_path):
    lines = ["model,requests,input_uncached,output", "gpt-4o,100,5000,10", "unlisted,20,5000,10"]
    (path := tmp_path / "usage.csv").write_text("\n".join(lines))
    traffic, printed = labkit.load(path), json.loads(bill(path, "--format=json").stdout)
    total, groups = labkit.bill_total(traffic), labkit.spend_by(traffic, "model")
    for name, expected in [("calls", 120), ("unpriced", 20)]:
        assert getattr(total, name) == groups[name].sum() == expected
        assert printed["total"][name] == sum(row[name] for row in printed["rows"]) == expected
