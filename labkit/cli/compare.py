import re
import sys
from functools import partial
from typing import Any

import click

from labkit.cli._shared import format_option, open_traffic, pricing_options, traffic_options
from labkit.cli._terminal import echo_left_out, echo_table, one_line

_METRICS = ("usd", "ttft", "duration", "failures")


def _limits(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    limits = {}
    for text in given:
        if not (found := re.fullmatch(rf"(?:({'|'.join(_METRICS)})=)?(\d+(?:\.\d+)?)%", text)):
            raise click.BadParameter(f"write it as 10% or ttft=25%, for {', '.join(_METRICS)}")
        limits[found[1] or "usd"] = float(found[2]) / 100
    return limits


limits_option = partial(
    click.option,
    "--max-increase",
    "limits",
    multiple=True,
    callback=_limits,
    metavar="[METRIC=]N%",
    help="Fail if the metric, by default usd, rose by more, even in one run. Repeatable.",
)


@click.command()
@click.argument("before")
@click.argument("after")
@traffic_options
@pricing_options
@limits_option()
@format_option(["table", "markdown", "json", "csv"])
def command(before: str, after: str, limits: dict[str, float], style: str, **options: Any) -> None:
    """Say whether the runs in AFTER are cheaper and faster than those in BEFORE.

    A run is a session or a file. The status is 1 if anything is clearly worse.
    """
    from labkit.readers.held import holding_recordings

    click.get_current_context().with_resource(holding_recordings())
    earlier = open_traffic([before], dict(options))
    sides = [earlier, open_traffic([after], options)]
    from labkit.analysis.experiments.runs import sides_of
    from labkit.analysis.experiments.sentences import breaches
    from labkit.analysis.experiments.verdicts import comparison
    from labkit.cli._comparison import echo_comparison

    for source, side in zip((before, after), sides, strict=True):
        echo_left_out(side)
        if side.turns().empty:
            raise click.ClickException(one_line(f"{source} holds no call to compare"))
    old, new = sides_of(sides[0], sides[1], **options)
    table = comparison(old, new)
    if style in ("json", "csv"):
        echo_table(table.reset_index(), style)
    else:
        echo_comparison(table, old, new, style)
    if failures := list(breaches(table, limits)):
        click.echo(one_line(f"FAIL: {'; '.join(failures)}."), err=True)
        sys.exit(1)
