"""The options that commands share. It imports no pandas, so that reading starts early."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from labkit.cli._terminal import one_line, redacting
from labkit.records import guard

if TYPE_CHECKING:
    from labkit.traffic import Traffic

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Decorator) -> Decorator:
    """Several options as one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _note_flag(context: click.Context, option: click.Parameter, given: bool) -> bool:
    context.meta[f"labkit.{option.name}"] = given
    return given


def _mapping(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as FIELD=COLUMN, such as output='Output tokens'")
    return dict(pair.split("=", 1) for pair in pairs)


def _key(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name and not os.environ.get(name):
        # The name is not echoed, in case it is the key itself.
        raise click.BadParameter("it takes the name of an environment variable that is set")
    return os.environ[name] if name else None


def _sources(
    context: click.Context, _: click.Parameter, named: tuple[str, ...], *, required: bool = True
) -> tuple[str, ...]:
    if context.resilient_parsing:
        return named
    if context.meta.get("labkit.local"):
        return with_local_logs(named)
    if required and not named:
        raise click.UsageError("Name a SOURCE (a file, folder or glob), or pass --local.")
    return named


def with_local_logs(named: tuple[str, ...]) -> tuple[str, ...]:
    from labkit.readers.agents.folders import as_source, local_logs
    from labkit.traffic import cache

    found = [(agent, path) for agent, paths in local_logs().items() for path in paths]
    for agent, path in found:
        place = "" if redacting() else f" in {path}"
        click.echo(one_line(f"--local found {agent} logs{place}"), err=True)
    if not found:
        nothing = "--local found no agent's logs in the usual folders (see docs/sources.md)"
        if not named:
            cache.tidy([], thorough=True)  # it may have read some that are now gone
            raise click.ClickException(nothing)
        click.echo(nothing, err=True)
    return (*named, *(as_source(path) for _, path in found))


_flag = partial(click.option, is_flag=True, is_eager=True, callback=_note_flag)
_named = partial(click.argument, "sources", metavar="[SOURCE]...", nargs=-1)
_local = _flag(
    "--local",
    expose_value=False,
    help="Also read the logs that coding agents keep under your home folder.",
)
sources_argument = together(_named(callback=_sources), _local)
optional_sources_argument = together(_named(callback=partial(_sources, required=False)), _local)
redact_option = _flag("--redact", help="Leave out recorded text; give names and paths aliases.")
provider_option = click.option("--provider", help="The provider of calls that do not name one.")
columns_option = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_mapping,
    metavar="FIELD=COLUMN",
    help="The column of your own CSV file that holds a field. Repeatable.",
)
period_options = together(
    click.option(
        "--since",
        metavar="DATE",
        help="The first day to include: 2026-11-01, 2026-11, today, yesterday or 7d.",
    ),
    click.option("--until", metavar="DATE", help="The last day to include, in the same forms."),
    click.option("--tz", metavar="ZONE", help="The time zone of days, such as Europe/Berlin."),
)
traffic_options = together(period_options, provider_option, columns_option)
snapshot_option = click.option(
    "--snapshot",
    multiple=True,
    help="The date of the list prices to use, or a file of your own prices. Repeatable.",
)
pricing_options = together(
    snapshot_option,
    click.option("--as-model", help="Price every call as if it had gone to this model."),
)
server_options = together(
    provider_option,
    click.option("--key-env", "key", callback=_key, help="The variable that holds the key."),
    click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        default=300.0,
        help="Seconds for each request.",
    ),
)
top_option = click.option(
    "--top", type=click.IntRange(1), metavar="N", help="Show this many rows, and sum the rest."
)
notes_option = click.option(
    "--notes", "all_notes", is_flag=True, help="Show every note on the total, however small."
)
yes_option = click.option("--yes", is_flag=True, help="Start without asking.")
port_option = click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="By default, or with 0, a free one."
)


def format_option(styles: Sequence[str] = ("table", "json", "csv")) -> Decorator:
    """`--format`, whose first style is the default."""
    choice = click.Choice(styles)
    return click.option("--format", "style", type=choice, default=styles[0], show_default=True)


def open_traffic(sources: Sequence[str], options: dict[str, Any]) -> Traffic:
    """The sources as `traffic_options` ask, which are taken out of `options`."""
    from labkit.traffic import load

    reading = {name: options.pop(name) for name in ("provider", "columns")}
    period = {name: options.pop(name) for name in ("since", "until", "tz")}
    return load(*sources, warn=False, **reading).between(**period)


def maybe_redacted(traffic: Traffic, as_model: str | None) -> Traffic:
    """Under --redact, labkit's public functions return redacted data until the command ends."""
    if not redacting():
        return traffic
    from labkit.views.redaction import Redactor

    guard.redactor = redactor = Redactor(as_model)
    click.get_current_context().call_on_close(partial(setattr, guard, "redactor", None))
    return redactor.adopt(traffic)


def read_while_importing(traffic: Traffic, module: str, snapshot: tuple[str, ...]) -> None:
    """The workers read the files while this process imports `module` and loads the prices."""
    from labkit.traffic.loading import read_now

    def prepare() -> None:
        import_module(module)
        import_module("labkit.billing").load_snapshot(snapshot)

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin on the same cores
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own is slow in a short run
    gc.set_threshold(1_000_000)  # a collection would go through all of pandas, and find nothing
    sys.setswitchinterval(0.0002)  # or a worker waits for its next task while this process imports
    read_now(traffic, meanwhile=prepare)
