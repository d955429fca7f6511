"""Answer a command that is run again on large sources by printing what it printed before.

Pricing a few hundred thousand calls takes longer than seeing that no file has changed. This module
needs no pandas, whose import would take longer still.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import click

from labkit.cli._terminal import PRINTED, terminal_width
from labkit.records.resources import price_lists
from labkit.traffic import Traffic, cache
from labkit.traffic.files import stamp
from labkit.traffic.loading import final_stamps, was_read_whole

LARGE_SOURCES = 16 * 2**20  # bytes
_MOST_PRINTED = 2**20  # characters


def print_or_repeat(traffic: Traffic, print_answer: Callable[[], None]) -> None:
    """Call `print_answer`, unless the cache has what it printed for these files and options.

    It must print through `_terminal.echo`. A run that fails is not kept.
    """
    context, sources = click.get_current_context(), final_stamps(traffic)
    may_move = context.params["on"] in ("now", "today")  # they mean something else at another time
    if may_move or not sys.stdout or sum(each.size for each in sources) < LARGE_SOURCES:
        print_answer()
        return
    prices = [*price_lists(), *context.params["snapshot"]]
    stamps = [*sources, *(stamp(os.path.expanduser(path)) for path in prices)]  # noqa: PTH111
    terminal = sys.stdout.isatty(), terminal_width(), os.environ.get("TERM")
    entry = traffic._entry([context.info_name, context.params, traffic.period, terminal], stamps)
    if printed := entry.read(list[tuple[Any, bool, bool]]):
        cache.tidy(stamps, thorough=False)
        for text, err, nl in printed:
            click.echo(text, err=err, nl=nl)
        return
    printed = context.meta[PRINTED] = []
    print_answer()
    if sum(len(text) for text, _, _ in printed) <= _MOST_PRINTED:
        entry.write(printed, failed=not was_read_whole(traffic))
