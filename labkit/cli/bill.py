from typing import Any

import click

from labkit.cli._repeated import print_or_repeat
from labkit.cli._shared import (
    format_option,
    notes_option,
    open_traffic,
    pricing_options,
    read_while_importing,
    sources_argument,
    top_option,
    traffic_options,
)

_BY = "model provider user repo branch project session agent agent_type format kind source"
_BY += " label day week month call task"


@click.command()
@sources_argument
@traffic_options
@pricing_options
@click.option(
    "--assume-writes",
    is_flag=True,
    help="With --as-model, bill llama.cpp's new prompt tokens as cache writes.",
)
@click.option("--on", metavar="DATE", help="Use the rates of this date, not of each call's own.")
@click.option(
    "--by",
    type=click.Choice(_BY.split()),
    multiple=True,
    default=["model"],
    show_default=True,
    help="What a row of the output stands for. Repeatable.",
)
@top_option
@notes_option
@format_option()
@click.option("--max-usd", type=click.FloatRange(0), help="Fail if the run may have cost more.")
@click.option(
    "--min-cache-hit",
    type=click.FloatRange(0, 1),
    help="Fail if a smaller share of the input was read from cache.",
)
def command(
    sources: tuple[str, ...],
    by: tuple[str, ...],
    top: int | None,
    all_notes: bool,
    style: str,
    max_usd: float | None,
    min_cache_hit: float | None,
    **options: Any,
) -> None:
    """Show what the calls cost.

    A SOURCE is a file, folder or glob. Write it as NAME=PATH to say whose it is, for --by user.
    The status is 1 if a limit such as --max-usd is broken, or cannot be checked.

    The date beside the total is that of the price list. The list also holds past prices, so each
    call is charged the rates of its own day.
    """
    if "call" in by and len(set(by)) > 1:
        raise click.UsageError("--by call lists every call, so it takes no other --by")
    traffic = open_traffic(sources, options)

    def print_bill() -> None:
        read_while_importing(traffic, "labkit.cli._bill", options["snapshot"])
        from labkit.cli._bill import BillOutput

        output = BillOutput(traffic, **options)
        output.print(list(dict.fromkeys(by)), style, top=top, all_notes=all_notes)
        if failures := list(output.failures(max_usd, min_cache_hit)):
            raise click.ClickException("; ".join(failures))

    print_or_repeat(traffic, print_bill)
