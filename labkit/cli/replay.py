import math
from typing import Any

import click

from labkit.cli._shared import port_option, sources_argument
from labkit.records.words import count
from labkit.transport.faults import NAMES

_SECONDS = click.FloatRange(0)


@click.command(epilog=f"Faults: {', '.join(NAMES)}, or a status such as 503.")
@sources_argument
@click.option("--speed", default=1.0, help="How many times faster to reply; inf for no waiting.")
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="NAME[@SHARE][:TIMES]",
    help="What happens to the next request. Repeat the option, or use commas: 429:2,cut",
)
@click.option("--strict", is_flag=True, help="Refuse a request that is not in the recording.")
@click.option("--repeat", is_flag=True, help="Start the faults again after the last one.")
@click.option(
    "--retry-after", type=_SECONDS, default=1.0, help="The wait that a 429 asks for, in seconds."
)
@click.option(
    "--stall",
    type=_SECONDS,
    default=math.inf,
    help="How long a hang or a stall lasts, in seconds. By default, for ever.",
)
@click.option(
    "--max-concurrent",
    type=click.IntRange(1),
    help="Answer 429 while this many calls are in flight.",
)
@port_option
def command(sources: tuple[str, ...], **options: Any) -> None:
    """Answer a program with recorded replies, or with failures that you choose.

    SOURCES are recordings or logs. Give the URL that labkit prints to your SDK or agent as its base
    URL. Ctrl-C stops the server.
    """
    from labkit.transport.replay import Replay

    server = Replay(*sources, **options)
    server.run(lambda: click.echo(f"Replaying {server.answers}. Use this base URL: {server.url}"))
    if options["strict"] and server.refused:
        raise click.ClickException(f"the recording lacked {count(server.refused, 'request')}")
