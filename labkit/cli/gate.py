import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from labkit.cli._shared import format_option, pricing_options
from labkit.cli._terminal import echo_problems
from labkit.cli.compare import limits_option
from labkit.records import LabkitError


@click.command()
@click.argument("good")
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
@limits_option(default=["10%"], show_default=True)
@pricing_options
@click.option("--out", metavar="FILE", help="A recording to append the command's calls to.")
@format_option(["table", "markdown"])
def command(
    good: str,
    program: tuple[str, ...],
    limits: dict[str, float],
    out: str | None,
    style: str,
    **prices: Any,
) -> None:
    """Check, with no network and no key, that a program would not cost more than it did.

    \b
      labkit record --out good.jsonl -- python agent.py
      labkit gate good.jsonl -- python agent.py

    The command gets the replies that are recorded in GOOD, and labkit prices the requests that it
    sends. The exit status is 0 for PASS and 1 for FAIL. What the command prints goes to stderr.
    """
    from labkit.analysis.experiments.runs import sides_of
    from labkit.analysis.experiments.sentences import breaches, in_words
    from labkit.analysis.experiments.verdicts import comparison
    from labkit.cli._comparison import echo_comparison, echo_sentence
    from labkit.readers.held import holding_recordings
    from labkit.traffic import load
    from labkit.transport.gate import run_gated
    from labkit.transport.recorder import Recorder

    if out and Path(out).resolve().is_relative_to(Path(good).resolve()):
        raise click.UsageError("--out would add to GOOD; name another file")
    context = click.get_current_context()
    context.with_resource(holding_recordings())
    try:
        before = load(good, warn=False)
        echo_problems(before.problems)
        recorder = Recorder(out) if out else None
        folder = context.with_resource(TemporaryDirectory())
        reasons, blocked = run_gated(program, before, run := f"{folder}/this-run.jsonl")
        if recorder:
            with Path(run).open("rb") as lines:
                recorder.append(lines)
        sides = None if reasons else sides_of(before, load(run, warn=False), **prices)
    except LabkitError as error:
        reasons, blocked, sides = [str(error)], [], None
    if sides is None:
        echo_sentence(f"FAIL: {'; '.join(reasons)}.", style)
    else:
        table = comparison(*sides)
        reasons = list(breaches(table, {"usd": 0.1} | limits))
        verdict = f"FAIL: {'; '.join(reasons)}." if reasons else f"PASS: {in_words(table, 'usd')}."
        echo_sentence(verdict, style)
        echo_comparison(table.dropna(subset="after").assign(verdict=None), *sides, style)
    if blocked:
        echo_sentence(f"The gate blocked the command's requests to {', '.join(blocked)}.", style)
    sys.exit(bool(reasons))
