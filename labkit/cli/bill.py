from typing import Any

import click

from labkit.cli._options import (
    as_model_option,
    columns_option,
    period_options,
    provider_option,
    snapshot_option,
    sources_argument,
)
from labkit.cli._output import format_option
from labkit.cli._reading import read_while_importing
from labkit.traffic import load

_BY = "model provider user repo branch project session agent agent_type format kind source"
_BY += " day week month call"


@click.command()
@sources_argument
@period_options
@snapshot_option
@as_model_option
@click.option(
    "--assume-writes",
    is_flag=True,
    help="With --as-model, bill llama.cpp's new prompt tokens as cache writes.",
)
@click.option("--on", metavar="DATE", help="Use the rates of this date, not of each call's own.")
@provider_option
@columns_option
@click.option(
    "--by",
    type=click.Choice(_BY.split()),
    multiple=True,
    default=["model"],
    show_default=True,
    help="What a row of the output stands for. Repeatable.",
)
@format_option
@click.option("--max-usd", type=click.FloatRange(0), help="Fail if the run may have cost more.")
@click.option(
    "--min-cache-hit",
    type=click.FloatRange(0, 1),
    help="Fail if a smaller share of the input was read from cache.",
)
def command(
    sources: tuple[str, ...],
    since: str | None,
    until: str | None,
    tz: str | None,
    provider: str | None,
    columns: dict[str, str],
    by: tuple[str, ...],
    style: str,
    max_usd: float | None,
    min_cache_hit: float | None,
    **pricing: Any,
) -> None:
    """Print what traffic cost. A limit that is broken, or cannot be checked, gives status 1.

    Write a source as NAME=PATH to say whose it is, for --by user.
    """
    if "call" in by and len(set(by)) > 1:
        raise click.UsageError("--by call lists every call, so it takes no other --by")
    traffic = load(*sources, provider=provider, columns=columns, warn=False)
    traffic = traffic.between(since=since, until=until, tz=tz)
    read_while_importing(traffic, "labkit.cli._statement", pricing["snapshot"])
    from labkit.cli._statement import Statement

    statement = Statement(traffic, **pricing)
    statement.echo(list(dict.fromkeys(by)), style)
    if failures := list(statement.failures(max_usd, min_cache_hit)):
        raise click.ClickException("; ".join(failures))
