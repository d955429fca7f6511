from typing import Any

import click

from labkit.analysis.quirks import find_quirks
from labkit.cli._shared import format_option, server_options, yes_option
from labkit.cli._terminal import echo_table, print_table, say
from labkit.cli.scenario import sending
from labkit.converters.providers import provider_for
from labkit.records.words import count
from labkit.transport.probe import ceiling, probe_scenario, verdicts
from labkit.transport.requests import checked_url
from labkit.transport.scenario import MOST_FILLER, run_scenario

# For each verdict, its title and the heading of its details.
_SECTIONS = {
    "observed": ("Observed", "Evidence"),
    "not observed": ("Not observed", None),
    "not tested": ("Could not be tested", "Why"),
}


@click.command()
@click.argument("url")
@click.option("--model", required=True, help="The model to ask for.")
@click.option(
    "--out",
    metavar="FILE",
    default="probe.jsonl",
    show_default=True,
    help="The recording to append to.",
)
@click.option(
    "--overflow",
    type=click.IntRange(1, MOST_FILLER),
    metavar="TOKENS",
    help="Also send a prompt this long, to see what happens past the context window.",
)
@yes_option
@server_options
@format_option()
def command(
    url: str,
    model: str,
    overflow: int | None,
    yes: bool,
    provider: str | None,
    style: str,
    **options: Any,
) -> None:
    """Find the quirks of a server, with a few small requests.

    URL is the base URL of a server that speaks OpenAI's Chat protocol. Before it sends anything,
    labkit shows the most that the requests can cost, and asks.
    """
    checked_url(url)
    scenario = probe_scenario(model, provider or provider_for(url), overflow)
    say(ceiling(scenario), err=True)
    if not yes:
        click.confirm("Send them?", abort=True, err=True)
    calls = list(sending(run_scenario(scenario, url, **options), len(scenario.requests)))
    say(f"Recorded {count(len(calls), 'call')} in {options['out']}.", err=True)
    table = verdicts(calls, find_quirks(calls))
    if style != "table":
        echo_table(table, style)
        return
    for verdict, (title, column) in _SECTIONS.items():
        rows = table.loc[table.verdict == verdict, ["quirk", "detail"]]
        say(f"{title}: {count(len(rows), 'quirk')}", bold=True)
        if column:
            print_table(rows, labels={"detail": column}, wrap=list(rows))
        else:
            say(", ".join(rows["quirk"]))
        click.echo()
