"""Run notebooks through papermill in this interpreter's environment."""

import logging
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import nbformat
import papermill
from jupyter_core.utils import ensure_event_loop
from papermill.engines import NBClientEngine
from papermill.execute import raise_for_execution_errors, remove_error_markers
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook
from rich.console import Console
from rich.progress import Progress

from labkit.readers.file import printable_path
from labkit.records import LabkitError
from labkit.records.resources import bundled
from labkit.reporting.kernels import Kernel
from labkit.views.page import FIGURES_TYPE
from labkit.views.redaction import is_public
from labkit.views.settings import SAVED

CELL_TIMEOUT = 900  # seconds
_USES_REDACT = re.compile(r"(?m)^[^#\n]*(read_settings\(\s*globals\(\)|\bredact\b)")
# Runs first under `redact`, since a notebook may load data before it reads that parameter.
_START_REDACTING = """\
import labkit.records.guard, labkit.views.redaction
labkit.records.guard.redactor = labkit.views.redaction.Redactor()"""
log = logging.getLogger("labkit")


class _Refusal(click.ClickException, LabkitError):
    """It names only a notebook, so the command prints it even under --redact."""


class _NothingToShow(Exception):
    """A notebook has said that the source cannot feed it. The argument is what it lacks."""


@dataclass
class Run:
    name: str
    notebook: Any  # as far as it was executed
    error: str | None = None
    lacks: str | None = None  # what the source lacks, if the notebook was stopped for that

    def outputs(self) -> Iterable[Any]:
        return (output for cell in self.notebook.cells for output in cell.get("outputs", ()))

    def with_role(self, role: str) -> list[Any]:
        """The outputs that `views` marked as a caveat, an answer and so on."""
        return [each for each in self.outputs() if each.get("metadata", {}).get("labkit") == role]

    def text(self) -> str:
        """As a file, without the charts' other forms, which only a report's page uses."""
        for output in self.outputs():
            for name in ("svg", "narrow"):
                output.get("metadata", {}).pop(name, None)
        return nbformat.writes(self.notebook)

    @property
    def figures(self) -> dict[str, float | None]:
        """What the notebook passed to `views.headline`."""
        found = (output.get("data", {}).get(FIGURES_TYPE, {}) for output in self.outputs())
        return {name: value for figures in found for name, value in figures.items()}


def _read(path: Path) -> Any:
    try:
        return load_notebook_node(str(path))
    except (ValueError, nbformat.ValidationError) as error:
        raise LabkitError(f"{path}: not a notebook ({error})") from error


def _code(notebook: Any) -> tuple[set[str], str]:
    """The names that a notebook's parameters cell assigns, and the code of its other cells."""
    names, rest = set(), ""
    for cell in notebook.cells:
        if "parameters" in cell.metadata.tags:
            names |= set(re.findall(r"^(\w+)\s*[:=]", cell.source, re.MULTILINE))
        elif cell.cell_type == "code":
            rest += f"{cell.source}\n"
    return names, rest


def check_parameters(paths: Sequence[Path], names: Iterable[str], *, redact: bool = False) -> None:
    """Refuse a misspelt parameter and, with `redact`, a notebook that would ignore it."""
    known = {*SAVED, "redact"}
    for path in paths:
        declared, code = _code(_read(path))
        known |= declared
        if redact and not ("redact" in declared and _USES_REDACT.search(code)):
            raise _Refusal(
                f"{path.name} cannot be redacted, so nothing was written. Give its parameters cell "
                "`redact = False`, and call `views.read_settings(globals())` before it loads data."
            )
    if unknown := sorted(set(names) - known):
        raise LabkitError(
            f"no chosen notebook has the parameter {unknown[0]!r}; they have "
            + ", ".join(sorted(known))
        )


def run_all(
    jobs: Sequence[tuple[Path, Mapping[str, Any]]],
    kernels: list[Kernel],
    *,
    optional: Collection[Path] = (),
) -> list[Run]:
    """Run each notebook with its parameters. A failure stops only its own run.

    An `optional` notebook is stopped as soon as it says that the source cannot feed it.
    """
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    waiting, runs = list(enumerate(jobs)), dict[int, Run]()
    shared = iter(waiting)

    def work(core: int) -> None:
        with closing(ensure_event_loop()):  # this thread's, which Jupyter would leave open
            for number, (path, parameters) in shared:
                # Ours share a kernel, to share its imports. Any other may have changed them.
                is_ours = path.parent == bundled("notebooks")
                kernel = kernels[core] = kernels[core].cleared(reuse=is_ours)
                if not waiting:  # the run was stopped while that kernel started
                    break
                runs[number] = _run(path, parameters, kernel, path in optional)
                kernel.is_clean = is_ours
                if runs[number].error:
                    kernel.stop()
                progress.advance(bar)
            kernels[core].stop()

    progress = Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )
    bar = progress.add_task("Running notebooks", total=len(jobs))
    with progress, ThreadPoolExecutor(len(kernels)) as pool:
        try:
            list(pool.map(work, range(len(kernels))))
        except BaseException:  # such as Ctrl-C, which does not reach the kernels
            waiting.clear()
            for kernel in kernels:
                kernel.abort()
            raise
    return [runs[number] for number in range(len(jobs))]


def _stop_if_unfed(cell: Any, **_: Any) -> None:
    for output in cell.get("outputs", ()):
        if (missing := output.get("metadata", {}).get("missing")) and missing["page"]:
            raise _NothingToShow(missing["lack"])


def _run(path: Path, parameters: Mapping[str, Any], kernel: Kernel, optional: bool) -> Run:
    run = Run(path.stem, remove_error_markers(_read(path)))
    notebook, (known, _) = run.notebook, _code(run.notebook)
    given = {name: value for name, value in parameters.items() if name in known}
    if parameters.get("source") and "source" not in known:
        log.warning("Warning: %s has no parameter `source`, and runs without it.", path.name)
    if given:
        parameterize_notebook(notebook, given, kernel_name="python3", language="python")
        notebook.metadata.papermill.parameters = {}  # a file's name need not be UTF-8
    if redact := bool(parameters.get("redact")):
        notebook.cells.insert(0, nbformat.v4.new_code_cell(_START_REDACTING))
    try:
        # The engine fills the notebook in place, where `execute_notebook` would go through files.
        NBClientEngine.execute_notebook(
            notebook,
            "python3",
            progress_bar=False,
            execution_timeout=CELL_TIMEOUT,
            km=kernel,
            on_cell_executed=_stop_if_unfed if optional else None,
        )
        raise_for_execution_errors(notebook, None)
    except _NothingToShow as stop:
        run.lacks = str(stop)
    except papermill.PapermillExecutionError as failure:
        run.error = f"{failure.ename}: {failure.evalue}"
    except (TimeoutError, RuntimeError) as failure:  # a cell that hangs, or a kernel that dies
        run.error = f"{type(failure).__name__}: {str(failure).partition(chr(10))[0]}"
    if redact:
        notebook.cells = [cell for cell in notebook.cells if cell.source != _START_REDACTING]
        run.error = run.error and run.error.partition(":")[0]
    _tidy(notebook, given, redact=redact)
    return run


def shown(parameters: Mapping[str, Any], *, redact: bool) -> dict[str, Any]:
    """The parameters as they are stored: when redacting, with no paths or free text."""
    return {
        name: "redacted" if redact and not _is_safe(name, value) else _storable(value)
        for name, value in parameters.items()
    }


def _storable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    return printable_path(value) if isinstance(value, str) else value


def _is_safe(name: str, value: Any) -> bool:
    if name in ("as_model", "provider") and isinstance(value, str):
        return is_public(value, name.removeprefix("as_"))
    pattern = r"([\w-]+/)?[\w.-]+" if name == "tz" else r"\d{4}-\d\d-\d\d"
    is_setting = isinstance(value, int | float) or bool(re.fullmatch(pattern, str(value)))
    return value is None or (is_setting and name != "search")


def _tidy(notebook: Any, parameters: Mapping[str, Any], *, redact: bool) -> None:
    """Remove what papermill and tracebacks add about this machine."""
    kept = shown(parameters, redact=redact)
    notebook.metadata.papermill = {"parameters": kept}
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.get("tags", ()):
            cell.source = "\n".join(["# Parameters", *(f"{k} = {v!r}" for k, v in kept.items())])
        if redact and cell.cell_type == "code":
            cell.outputs = [o for o in cell.outputs if o.get("name") != "stderr"]
            for output in (o for o in cell.outputs if o.output_type == "error"):
                output.evalue, output.traceback = "redacted", []
