"""A bill that is printed again from the cache is the one that would have been worked out."""

import os
import shutil
import subprocess
import sys

import click
import pytest
from agent_logs import save, session
from click.testing import CliRunner

import labkit
from labkit.cli import _bill, _repeated, main
from labkit.readers.file import File

pytestmark = pytest.mark.usefixtures("cache_folder")


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setattr(_repeated, "LARGE_SOURCES", 0)
    monkeypatch.setenv("LABKIT_PRICES", str(tmp_path / "prices"))
    for number in range(2):
        path = save(tmp_path / f"logs/{number}.jsonl", session(number, 2)[0])
    path.write_text(path.read_text() + "oops\n")
    return tmp_path / "logs"


@pytest.fixture
def priced(monkeypatch):
    """A list that grows each time that a bill is worked out."""
    runs, real = [], _bill.BillOutput
    monkeypatch.setattr(_bill, "BillOutput", lambda *a, **k: runs.append(1) or real(*a, **k))
    return runs


def bill(*arguments, **environment):
    run = CliRunner().invoke(main, ["bill", *map(str, arguments)], env=environment)
    return run.exit_code, run.stdout, run.stderr


def fresh(*arguments):
    return bill(*arguments, LABKIT_CACHE="off")


def test_each_way_of_asking_is_worked_out_once(logs, priced):
    ways = [
        [],
        ["--notes"],
        ["--format", "csv"],
        ["--format", "json"],
        ["--by", "task"],
        ["--by", "day", "--tz", "Asia/Tokyo"],
        ["--until", "2001-01-01"],
        ["--as-model", "gpt-5"],
        ["--provider", "bedrock"],
    ]
    first = [bill(logs, *way) for way in ways]
    assert [bill(logs, *way) for way in ways] == first
    assert len(priced) == len(ways)
    assert [fresh(logs, *way) for way in ways] == first
    assert all("skipped" in errors for _, _, errors in first)


def test_a_change_to_the_logs_or_to_any_prices_is_seen(logs, tmp_path):
    own = tmp_path / "own.csv"
    own.write_text("model,discount\n*,10%\n")
    arguments, seen = (logs, "--snapshot", own, "--format", "json"), set()

    def update_prices():
        (tmp_path / "prices").mkdir()
        older = labkit.bundled("prices", "2026-09-26.jsonl")
        shutil.copy(older, tmp_path / "prices/2099-01-01.jsonl")

    for change in (
        dict,
        lambda: own.write_text("model,discount\n*,20%\n"),
        lambda: save(logs / "2.jsonl", session(2, 2)[0]),
        lambda: save(logs / "2.jsonl", session(2, 3)[0]),
        update_prices,
        (logs / "0.jsonl").unlink,
    ):
        change()
        assert bill(*arguments) == fresh(*arguments)
        seen.add(bill(*arguments))
    assert len(seen) == 6


def test_the_same_files_are_named_from_each_working_folder(logs, tmp_path, monkeypatch):
    arguments = "**/*.jsonl", "--by", "source", "--format", "csv"
    for folder in (tmp_path, logs):
        monkeypatch.chdir(folder)
        assert bill(*arguments) == fresh(*arguments)


@pytest.mark.parametrize("option", ["--on=today", "--on=now", "--tz=localtime"])
def test_a_bill_that_follows_the_machines_clock_is_worked_out_each_time(logs, priced, option):
    if bill(logs, option)[0]:
        pytest.skip("this system has no such date or zone")
    bill(logs, option)
    assert len(priced) == 2


def test_a_limit_is_checked_with_the_output_closed(logs, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    with pytest.raises(click.ClickException, match="limit"):
        main(["bill", str(logs), "--format=json", "--max-usd=0"], standalone_mode=False)


def test_a_broken_limit_fails_every_time(logs):
    assert [bill(logs, "--max-usd", 0)[0] for _ in range(2)] == [1, 1]


def test_a_file_that_could_not_be_read_is_tried_again(logs, monkeypatch):
    real = File.open

    def failing(file):
        if file.path.name == "0.jsonl":
            raise OSError(5, "Input/output error")
        return real(file)

    with monkeypatch.context() as patch:
        patch.setattr(File, "open", failing)
        assert "Input/output error" in bill(logs)[2]
    assert bill(logs) == fresh(logs)


def test_repeating_needs_no_pandas(logs):
    program = (
        "import sys; from labkit.cli import _repeated, main; _repeated.LARGE_SOURCES = 0; "
        "main(sys.argv[1:], standalone_mode=False); print('pandas' in sys.modules)"
    )
    command = [sys.executable, "-c", program, "bill", os.fspath(logs)]
    first, again = (subprocess.check_output(command, text=True) for _ in range(2))
    assert first.endswith("True\n") and again == first.replace("True\n", "False\n")
