"""What the commands that read traffic share. It imports no pandas, so that reading starts early."""

import io
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import click

from labkit.records.card import printable

Command = TypeVar("Command", bound=Callable[..., Any])
_SHOWN = 10


def _mapping(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as FIELD=COLUMN, such as output='Output tokens'")
    return dict(pair.split("=", 1) for pair in pairs)


def sources_argument(command: Command, *, required: bool = True) -> Command:
    """SOURCE... and --local. The command gets both in `sources`."""
    command = click.option(
        "--local",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=lambda context, _, local: context.meta.update({"labkit.local": local}),
        help="Also read the logs that coding agents keep under your home folder.",
    )(command)
    callback = partial(_sources, required=required)
    return click.argument("sources", metavar="[SOURCE]...", nargs=-1, callback=callback)(command)


def optional_sources_argument(command: Command) -> Command:
    return sources_argument(command, required=False)


def _sources(
    context: click.Context, _: click.Parameter, named: tuple[str, ...], *, required: bool
) -> tuple[str, ...]:
    if context.resilient_parsing:
        return named
    if not context.meta.get("labkit.local"):
        if required and not named:
            raise click.UsageError("Name a SOURCE (a file, folder or glob), or pass --local.")
        return named
    return with_local_logs(named)


def with_local_logs(named: tuple[str, ...]) -> tuple[str, ...]:
    from labkit.sources.agents.folders import local_logs

    found = [(agent, path) for agent, paths in local_logs().items() for path in paths]
    for agent, path in found:
        click.echo(one_line(f"--local found {agent} logs in {path}"), err=True)
    if not found:
        nothing = "--local found no agent's logs in the usual folders (see docs/sources.md)"
        if not named:
            raise click.ClickException(nothing)
        click.echo(nothing, err=True)
    return (*named, *(str(path) for _, path in found))


def period_options(command: Command) -> Command:
    """--since, --until and --tz, for `Traffic.between`."""
    for option in (
        click.option("--tz", metavar="ZONE", help="The time zone of days, such as Europe/Berlin."),
        click.option("--until", metavar="DATE", help="The last day to include."),
        click.option("--since", metavar="DATE", help="The first day to include, as 2026-11-01."),
    ):
        command = option(command)
    return command


snapshot_option = click.option(
    "--snapshot", multiple=True, help="A price snapshot's date or file, or an overlay. Repeatable."
)
as_model_option = click.option("--as-model", help="Price the same counts as this model.")
force_option = click.option(
    "--force", is_flag=True, help="Replace the output even if it is another kind of file."
)
provider_option = click.option("--provider", help="Who served calls whose host does not say.")
columns_option = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_mapping,
    metavar="FIELD=COLUMN",
    help="Where a table that has no preset keeps a field. Repeatable.",
)


def escape_what_the_console_lacks() -> None:
    """Print a character that the console cannot encode as an escape, in place of failing."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def one_line(text: object) -> str:
    """Without control characters, which a terminal would obey."""
    return " ".join(printable(text, 2000).splitlines()).replace("\t", " ")


def echo_problems(problems: Sequence[tuple[str, int | None, str]]) -> None:
    """Bad records come first, since a folder may hold many files that are not traffic."""
    for source, line, reason in sorted(problems, key=lambda p: not isinstance(p[1], int))[:_SHOWN]:
        place = f"{source}, line {line}" if isinstance(line, int) else source
        click.echo(one_line(f"skipped {place}: {reason}"), err=True)
    if len(problems) > _SHOWN:
        click.echo(f"skipped {len(problems) - _SHOWN:,} more", err=True)
