from typing import Any

import click

import labkit
from labkit.cli._shared import (
    format_option,
    maybe_redacted,
    open_traffic,
    pricing_options,
    read_while_importing,
    redact_option,
    sources_argument,
    traffic_options,
)
from labkit.cli._terminal import echo_left_out, echo_table


@click.command()
@sources_argument
@click.option("--task", type=int, metavar="N", help="Print the conversation of this task.")
@click.option("--session", metavar="ID", help="Print this session. The start of its id is enough.")
@click.option("--search", metavar="TEXT", help="List the messages that contain this text.")
@click.option("--full", is_flag=True, help="Print long messages and tools' arguments whole.")
@click.option(
    "--top", type=click.IntRange(1), default=20, show_default=True, help="Rows in a list."
)
@traffic_options
@pricing_options
@redact_option
@format_option(["text", "markdown", "json", "csv"])
def command(
    sources: tuple[str, ...],
    task: int | None,
    session: str | None,
    search: str | None,
    full: bool,
    top: int,
    redact: bool,
    style: str,
    **options: Any,
) -> None:
    """Read a conversation, with what each call and message cost.

    With no --task, --session or --search, it lists the most expensive tasks.
    """
    traffic = open_traffic(sources, options)
    read_while_importing(traffic, "labkit.cli._conversation", options["snapshot"])
    from labkit.cli._conversation import print_conversation, print_matches, print_tasks

    traffic = maybe_redacted(traffic, options["as_model"])
    lists_tasks = task is None and session is None and not search
    if lists_tasks:
        table = labkit.tasks(traffic, **options).sort_values("usd", ascending=False, kind="stable")
    else:
        shown = None if style in ("csv", "json") else top
        table = labkit.messages(
            traffic, task=task, session=session, contains=search, top=shown, **options
        )
    if style in ("csv", "json"):
        echo_table(table, style)
    elif lists_tasks:
        print_tasks(table, traffic, options, top, style)
    elif search:
        print_matches(table, search, traffic.period.tz, top, style)
    else:
        print_conversation(table, task, traffic, options, style, full=full)
    echo_left_out(traffic)
