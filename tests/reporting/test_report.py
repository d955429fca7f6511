"""The main job, run as a user runs it."""

import json
import os
import re
import subprocess
import sys

import pytest
from agent_logs import save, session, write_logs
from reporting.reports import labkit_command, report

import labkit
from labkit.records.words import dollars


def test_a_source_with_no_calls_gets_one_page_that_says_so(tmp_path):
    (source := tmp_path / "reply.sse").write_bytes(b"")
    assert report(tmp_path / "out", source)["notebooks"]["00-overview"]["calls"] == 0
    assert [path.stem for path in (tmp_path / "out").glob("*.ipynb")] == ["00-overview"]
    assert "holds no calls" in (tmp_path / "out" / "index.html").read_text()


def test_a_filter_and_an_overlay_give_one_total_everywhere(tmp_path):
    logs = tmp_path / os.fsdecode(b"caf\xe9")  # a name that is not UTF-8
    write_logs(logs, 30, turns=4, body=50)
    (overlay := tmp_path / "ours.csv").write_text("provider,discount\nanthropic,20%\n")
    options = ["--since", "2026-11-03", "--tz", "Asia/Tokyo", "--snapshot", overlay]
    pages = report(tmp_path / "out", logs, *options)["notebooks"]
    usd = json.loads(labkit_command("bill", logs, *options, "--format", "json").stdout)["total"][
        "usd"
    ]
    for name in ("00-overview", "05-bills", "09-spend", "10-context"):
        assert pages[name]["usd"] == pytest.approx(usd)
    assert 0 < usd < 0.79 * labkit.bill_total(labkit.load(logs)).usd

    markup = (tmp_path / "out" / "index.html").read_text()
    text = re.sub(r'(?s)<pre class="code">.*?</pre>|<[^>]+>', "", markup).partition("made from")[0]
    assert "bundled" not in text and "`" not in text and str(tmp_path) not in text
    unfed = {int(name[:2]) for name, page in pages.items() if page.get("lacks")}
    assert unfed == {1, 2, 3, 7, 8, 11} and "What arrived when" not in text
    assert markup.count("What this source cannot show") == 1


def test_only_and_parameters(tmp_path):
    record = report(tmp_path, "--only", "09", "-p", "since", "2026-12-30")
    assert (
        list(record["notebooks"]) == ["09-spend"]
        and 0 < record["notebooks"]["09-spend"]["usd"] < 20
    )
    assert "no chosen notebook has" in labkit_command("report", "-p", "sinse", "1").stderr


def test_a_number_that_is_searched_for_is_text_and_is_redacted(tmp_path):
    log = save(tmp_path / "log.jsonl", session(1, 2)[0])
    report(out := tmp_path / "out", log, "--only", "13", "-p", "search", "5550142388", "--redact")
    assert not any("5550142388" in path.read_text() for path in out.iterdir())


def test_a_sweep_goes_on_after_a_failed_run(tmp_path):
    save(tmp_path / "=run.jsonl", session(1, 5)[0])
    (tmp_path / "grid.toml").write_text(
        'source = ["missing.jsonl", "=run.jsonl"]\nas_model = ["gpt-5.6-luna"]\n'
        'snapshot = ["2026-07-23", "2026-12-25"]'
    )
    assert labkit_command("sweep", "grid.toml", cwd=tmp_path).returncode == 1
    header, *rows = (
        line.split(",") for line in (tmp_path / "sweep/results.csv").read_text().splitlines()
    )
    usd = [row[header.index("usd")] for row in rows]
    assert usd[:2] == ["", ""] and float(usd[2]) == pytest.approx(5 * float(usd[3]))
    assert rows[2][header.index("source")] == "'=run.jsonl"
    markup = (tmp_path / "sweep" / "index.html").read_text()
    assert "<img" in markup and "The cheapest is run <strong>4: " in markup


def test_plain_papermill_works_too(tmp_path):
    source, out = save(tmp_path / "run.jsonl", session(1, 5)[0]), tmp_path / "out.ipynb"
    notebook = labkit.bundled("notebooks", "05-bills.ipynb")
    subprocess.run(
        [sys.executable, "-m", "papermill", notebook, out, "-p", "source", source], check=True
    )
    usd = dollars(labkit.bill_total(labkit.load(source)).usd)
    assert f"{usd} at list prices" in out.read_text() and "widget" not in out.read_text()
