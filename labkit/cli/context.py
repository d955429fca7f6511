from typing import Any

import click

from labkit.cli._shared import (
    format_option,
    maybe_redacted,
    notes_option,
    open_traffic,
    pricing_options,
    read_while_importing,
    redact_option,
    sources_argument,
    top_option,
    traffic_options,
)


@click.command()
@sources_argument
@traffic_options
@pricing_options
@click.option(
    "--by",
    type=click.Choice(["kind", "name", "detail", "tool", "file", "agent_type", "conversation"]),
    multiple=True,
    help="Show one table, with a row for each of these, and no advice. Repeatable.",
)
@top_option
@notes_option
@redact_option
@format_option()
def command(
    sources: tuple[str, ...],
    by: tuple[str, ...],
    top: int | None,
    all_notes: bool,
    redact: bool,
    style: str,
    **options: Any,
) -> None:
    """Show what the tokens were spent on, and what would lower the cost.

    Each tool result, file and message is charged for every call that it was sent with.
    """
    traffic = open_traffic(sources, options)
    read_while_importing(traffic, "labkit.cli._context", options["snapshot"])
    from labkit.cli._context import print_context

    traffic = maybe_redacted(traffic, options["as_model"])
    print_context(traffic, list(dict.fromkeys(by)), style, top, all_notes, options)
