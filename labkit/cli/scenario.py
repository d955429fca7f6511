import sys
from collections.abc import Iterable
from typing import Any, TypeVar

import click
from rich.console import Console
from rich.progress import track

from labkit.cli._shared import server_options
from labkit.cli._terminal import print_table, say
from labkit.records.words import count, duration
from labkit.traffic import turns_of
from labkit.transport.scenario import load_scenario, run_scenario

T = TypeVar("T")


def sending(steps: Iterable[T], total: int | None = None) -> Iterable[T]:
    """`steps`, with a progress bar if a person is watching."""
    hidden = not sys.stderr.isatty()
    return track(steps, "Sending", total, console=Console(stderr=True), disable=hidden)


@click.command()
@click.argument("scenario")
@click.argument("url")
@click.option("--out", metavar="FILE", help="The recording to append to. By default, NAME.jsonl.")
@click.option("--model", help="Ask for this model in place of the scenario's.")
@server_options
def command(
    scenario: str,
    url: str,
    out: str | None,
    model: str | None,
    provider: str | None,
    **options: Any,
) -> None:
    """Send a script of requests to a server, and record them.

    SCENARIO is a TOML file, or the name of a bundled one such as loop-frozen. Each request goes
    once to the server at URL, as it is written.
    """
    script = load_scenario(scenario, model, provider)
    out = out or f"{script.name}.jsonl"
    calls = list(sending(run_scenario(script, url, out, **options), len(script.requests)))
    say(f"Recorded {count(len(calls), 'call')} in {out}.", bold=True)
    shown = ["label", "status", "finish", "input_uncached", "cache_read", "output", "duration"]
    labels = {"label": "Step", "duration": "Time"}
    print_table(turns_of(calls)[shown], formats={"duration": duration}, labels=labels)
    for message in dict.fromkeys(call.reply.error.message for call in calls if call.reply.error):
        say(f"A step failed with {message[:300]!r}.")
