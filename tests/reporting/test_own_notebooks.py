"""What a report and a sweep choose to run and to say, and the manual's notebook of one's own."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from agent_logs import save, session
from conftest import ROOT
from transport.canned import eventually

import labkit
from labkit import LabkitError
from labkit.reporting import inputs, kernels, notebooks, sweep, workspace
from labkit.reporting.report import write_report
from labkit.views import page

COLUMNS = {"time": "when", "model": "engine", "input": "tin", "output": "tout"}


def table(path, rows):
    """Each row is a million input tokens of gpt-4o-mini, which cost $0.15."""
    path.write_text("when,engine,tin,tout\n" + "2026-11-02,gpt-4o-mini,1000000,0\n" * rows)
    return path


@pytest.fixture
def run(tmp_path):
    """labkit, in a folder with the manual's notebook and with modules that must not be imported."""
    manual = (ROOT / "docs" / "notebooks.md").read_text().partition("A notebook of your own")[2]
    texts = [
        *re.findall(r"```python\n(.*?)```", manual, re.DOTALL),
        "views.excerpt(traffic).turns()",
    ]
    cells = [nbformat.v4.new_code_cell(text) for text in texts]
    cells[0].metadata.tags = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "mine.ipynb")
    for name in ("pandas", "click", "ipykernel_launcher", "matplotlib"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")

    def run(*arguments):
        command = [sys.executable, "-m", "labkit", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
        assert done.returncode == 0 and not (tmp_path / "imported").exists(), done.stderr

    return run


def test_a_report_of_ones_own_notebook_on_a_long_table_that_needs_columns(run, tmp_path):
    table(tmp_path / "usage.csv", 3100)
    columns = [f"--column={field}={column}" for field, column in COLUMNS.items()]
    run("report", "usage.csv", "--only", "mine.ipynb", *columns)
    figures = json.loads((tmp_path / "report" / "run.json").read_text())["notebooks"]["mine"]
    assert figures == {"error": None, "usd": pytest.approx(3100 * 0.15), "unpriced": 0}


def test_a_sweep_of_ones_own_notebook_on_a_named_source(run, tmp_path):
    (tmp_path / "grids").mkdir()
    table(tmp_path / "grids" / "usage.csv", 2)
    lines = ['notebooks = ["../mine.ipynb"]', 'source = "ann=usage.csv"', "[columns]"]
    lines += [f'{field} = "{column}"' for field, column in COLUMNS.items()]
    (tmp_path / "grids" / "grid.toml").write_text("\n".join(lines))
    run("sweep", "grids/grid.toml")
    (row,) = pd.read_csv(tmp_path / "sweep" / "results.csv").itertuples()
    assert (row.source, row.usd) == ("ann=grids/usage.csv", pytest.approx(0.30))
    assert "<picture>" in (tmp_path / "sweep" / "index.html").read_text()  # it has a phone's chart
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.glob("sweep/**/*"))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
def test_a_report_that_is_stopped_ends_its_kernel_and_leaves_no_file(how, tmp_path):
    code = "import os, pathlib, signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
    code += "pathlib.Path('pid').write_text(str(os.getpid()))\n"
    cells = [nbformat.v4.new_code_cell(code + "time.sleep(600)")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "slow.ipynb")
    scratch, pid = tmp_path / "t", tmp_path / "pid"
    scratch.mkdir()
    command = [sys.executable, "-m", "labkit", "report", "--only", "slow.ipynb"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(how, signal.SIG_DFL),  # a background job may ignore it
    ) as run:
        try:
            eventually(lambda: pid.exists() and pid.read_text(), seconds=120)
            assert list(scratch.iterdir())
            run.send_signal(how)
            assert run.wait(60) == 1
        finally:
            run.kill()
    assert not list(scratch.iterdir())
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


def test_a_file_that_ones_own_notebook_leaves_open_is_written_whole(tmp_path):
    code = f"file = open({str(tmp_path / 'kept.txt')!r}, 'w')\nfile.write('all of it')"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    with kernels.started(1) as started:
        notebooks.run_all([(tmp_path / "mine.ipynb", {})], started)
    assert (tmp_path / "kept.txt").read_text() == "all of it"


def test_a_kernel_is_shared_only_by_our_notebooks_and_keeps_no_variable(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "MAX_KERNELS", 1)
    monkeypatch.setattr(notebooks, "bundled", lambda _: tmp_path / "ours")
    code = "import os; print(os.getpid(), 'left' in globals()); left = 1"
    paths = [tmp_path / "ours" / "a.ipynb", tmp_path / "ours" / "b.ipynb", tmp_path / "c.ipynb"]
    (tmp_path / "ours").mkdir()
    for path in paths:
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), path)
    with kernels.started(len(paths)) as started:
        runs = notebooks.run_all([(path, {}) for path in paths], started)
    (a, b, c), left = zip(
        *("".join(o.text for o in r.outputs()).split() for r in runs), strict=True
    )
    assert a == b != c and left == ("False",) * 3


@pytest.mark.parametrize(
    "cells",
    [
        ["source = None", "views.read_settings(globals())"],
        ["redact = False", "print(labkit.load(source).turns())  # to do: redact"],
    ],
    ids=["no parameter", "a parameter that nothing reads"],
)
def test_a_notebook_that_cannot_redact_is_refused_before_anything_is_written(cells, tmp_path):
    cells = [nbformat.v4.new_code_cell(text) for text in cells]
    cells[0].metadata.tags = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path := tmp_path / "bare.ipynb")
    with pytest.raises(LabkitError, match=r"bare\.ipynb cannot be redacted"):
        write_report([path], {"redact": True}, tmp_path / "out")
    with pytest.raises(LabkitError, match="cannot be redacted"):
        sweep.write_sweep(sweep.Grid([path], [{}], "usd"), tmp_path / "out", redact=True)
    assert not (tmp_path / "out").exists()


def test_a_notebook_that_loads_before_it_reads_redact_is_redacted(tmp_path):
    log = str(save(tmp_path / "private-name.jsonl", session(1, 2)[0]))
    code = "import labkit; print(labkit.load(source).turns()['source'].tolist(), redact)"
    cells = [nbformat.v4.new_code_cell(text) for text in ("source = None\nredact = False", code)]
    cells[0].metadata.tags = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path := tmp_path / "late.ipynb")
    (run,) = write_report([path], {"source": log, "redact": True}, tmp_path / "out")
    assert not run.error and "True" in "".join(output.text for output in run.outputs())
    assert len(run.notebook.cells) == 3  # with the parameters that were injected
    assert not any("private-name" in file.read_text() for file in (tmp_path / "out").iterdir())


def test_pages_agree_while_a_log_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "MAX_KERNELS", 1)
    log = str(save(tmp_path / "log.jsonl", session(1, 5)[0]))
    more = save(tmp_path / "more.jsonl", session(2, 3)[0]).read_text()
    code = "import labkit; print(len(labkit.load(source).turns()))\n"
    code += f"with open(source, 'a') as file: file.write({more!r})"
    cells = [nbformat.v4.new_code_cell(text) for text in ("source = None", code)]
    cells[0].metadata.tags = ["parameters"]
    for path in (paths := [tmp_path / "a.ipynb", tmp_path / "b.ipynb"]):
        nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    runs = write_report(paths, {"source": log}, tmp_path / "out")
    assert ["".join(o.text for o in run.outputs()) for run in runs] == ["5\n", "5\n"]
    assert len(labkit.load(log).turns()) == 8


def test_a_grids_baseline_starts_from_its_folder_as_its_source_does(tmp_path):
    lines = 'notebooks = "11"\nsource = "after"\nbaseline = "before"\nsince = [2026-11-01, ""]'
    (tmp_path / "grid.toml").write_text(lines)
    paths = {"source": str(tmp_path / "after"), "baseline": str(tmp_path / "before")}
    points = [paths | {"since": "2026-11-01"}, paths | {"since": None}]
    assert sweep.read_grid(tmp_path / "grid.toml").points == points


def test_a_folder_with_an_equals_sign_in_its_name_is_no_user(tmp_path):
    (tmp_path / "day=1").mkdir()
    for source in ("day=1", "day=*"):
        assert workspace.anchored(source, tmp_path) == str(tmp_path / source)
    assert workspace.anchored("ann=day=1", tmp_path) == f"ann={tmp_path / 'day=1'}"


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([("a", 9, 0), ("b", 1, 1)], r"cheapest is run 2.*1 call with no price, so"),
        ([("a", 9, 0), ("a", 1, 1)], r"cheapest is run 1.*Not ranked: 1 run"),
        ([("a", 9, 0), ("b", 1, 1), ("b", 2, 0)], r"cheapest is run 3.*Not ranked: 1 run"),
        ([("a", 0.1 + 0.2, 0), ("b", 0.31, 0), ("c", 0.3, 0)], r"^2 runs tie .*\$0.30: 1 and 3\.$"),
    ],
    ids=["another source", "the same source", "both", "a tie"],
)
def test_unpriced_calls_count_against_a_run_only_on_the_same_source(runs, words):
    results = pd.DataFrame(runs, columns=["source", "usd", "unpriced"]).assign(error=None)
    with page.captured() as pieces:
        sweep._say_cheapest(results, pd.Series(["1", "2", "3"]))
    assert re.search(words, pieces[0].text)


@pytest.mark.parametrize(("folder", "safe"), [(".", "1"), ("lab", None)])
def test_a_lab_in_the_working_folder_does_not_import_from_it(folder, safe, tmp_path, monkeypatch):
    started = []
    (tmp_path / "lab").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    monkeypatch.setattr("os.execve", lambda *arguments: started.extend(arguments))
    workspace.open_jupyterlab(tmp_path / folder, [])
    assert "-P" in started[1] and started[2].get("PYTHONSAFEPATH") == safe


def test_the_hash_of_an_input_follows_a_rewrite_of_the_same_size(tmp_path):
    parameters = {"source": str(path := table(tmp_path / "usage.csv", 1)), "columns": COLUMNS}
    for day in ("11-02", "11-02", "11-03"):  # the second comes from the cache
        if day not in path.read_text():
            path.write_text(path.read_text().replace("11-02", day))
        (found,) = inputs.record(parameters, inputs.read(parameters))["inputs"]
        assert found["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()


def test_kernels_that_ran_nothing_are_stopped_after_an_error():
    with pytest.raises(LabkitError), kernels.started(1) as (kernel,):
        process = kernel.provisioner.process
        raise LabkitError("a misspelt parameter")
    assert process.poll() is not None


def test_a_sweep_charts_only_a_column_of_numbers():
    results = pd.DataFrame({"run": [1], "notebook": "a", "as_model": "default", "error": None})
    made = sweep._summary(results, [{"as_model": "default"}], "as_model")
    assert "a column of numbers" in str(made)
