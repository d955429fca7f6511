from ast import literal_eval
from pathlib import Path
from typing import Any

import click

from labkit.cli._shared import (
    optional_sources_argument,
    pricing_options,
    redact_option,
    traffic_options,
)
from labkit.reporting.lookup import find
from labkit.reporting.report import write_report


@click.command()
@optional_sources_argument
@click.option("--out", type=Path, default="report", show_default=True, help="The output folder.")
@click.option("--only", multiple=True, help="Notebooks to run: numbers, names or paths, as 00,05.")
@click.option("-p", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="A parameter.")
@traffic_options
@pricing_options
@redact_option
def command(
    sources: tuple[str, ...],
    out: Path,
    only: tuple[str, ...],
    pairs: tuple[tuple[str, str], ...],
    snapshot: tuple[str, ...],
    **options: Any,
) -> None:
    """Write one HTML report on cost, speed and failures.

    Each page is a Jupyter notebook, run on the SOURCE: files, folders or globs. With none, it uses
    the bundled demo.
    """
    options |= {"source": list(sources), "snapshot": list(snapshot)}
    parameters = {name: _parsed(name, text) for name, text in pairs}
    parameters |= {name: _single(value) for name, value in options.items() if value}
    runs = write_report(find(only), parameters, out)
    for run in runs:
        if run.error:
            click.echo(f"{run.name} failed: {run.error!r}", err=True)
    click.echo(out / "index.html")
    raise SystemExit(any(run.error for run in runs))


def _single(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _parsed(name: str, text: str) -> Any:
    """A number, True, False, None or a list, as in Python; anything else is text."""
    if name == "search" or (name in ("source", "baseline", "trial") and not text.startswith("[")):
        return text
    try:
        return literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text
