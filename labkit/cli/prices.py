from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import click
import pandas as pd

from labkit.billing import diff_snapshots, load_snapshot, price_of
from labkit.billing.catalogues import import_both, import_catalogue
from labkit.billing.listings import Situation, listing_for, seconds
from labkit.billing.prices import MAX_BYTES, read_bytes
from labkit.billing.quotes import nearest_models
from labkit.billing.snapshots import is_overlay
from labkit.cli._shared import format_option, snapshot_option
from labkit.cli._terminal import echo_table, print_table, say
from labkit.records import LabkitError
from labkit.records.resources import own_prices_folder
from labkit.records.words import count, listing

_OWN_RATES = ["input", "cache_read", "cache_write", "output"]
_GITHUB = "https://raw.githubusercontent.com"
GENAI_PRICES = f"{_GITHUB}/pydantic/genai-prices/main/prices/new_data/v3/data.json"
LITELLM = f"{_GITHUB}/BerriAI/litellm/main/model_prices_and_context_window.json"


@click.group()
def command() -> None:
    """Look up a model's rates, and update or compare the lists of prices."""


@command.command()
@click.argument("model")
@click.option("--provider", help="Who sells the model. By default, its maker.")
@snapshot_option
def show(model: str, provider: str | None, snapshot: tuple[str, ...]) -> None:
    """Show a model's rates, and how to set your own."""
    prices, rates = load_snapshot(snapshot), {name: name.upper() for name in _OWN_RATES}
    names = {"provider": provider, "model": model} if provider else {"model": model}
    if price := price_of(model, provider=provider, snapshot=prices):
        say(f"{model} is priced as {price.priced_as}, in the prices of {prices.date}.", bold=True)
        print_table(pd.DataFrame(price.in_words(), columns=["item", "rate"]), wrap=["rate"])
        rates = {name: f"{price.rates.get(name, 0):g}" for name in _OWN_RATES}
        if (hour := price.rates.get("cache_write_1h")) != price.rates.get("cache_write"):
            rates["cache_write_1h"] = f"{hour:g}"
        listed = listing_for(prices, (provider or "").lower(), model.lower())
        seller, _, entry = price.priced_as.partition("/")  # an entry's calls have many names
        is_borrowed = listed.at_maker or any(
            rule.like for rule in listed.corrections + listed.overlay
        )
        is_own_entry = seller == price.provider and not (price.loose or is_borrowed)
        if is_own_entry and (provider or model == price.priced_as):
            names = {"provider": price.provider, "model": entry}
        day = seconds(prices.date)
        long = Situation(day, day, size=listed.long_above + 1)
        if listed.quote(long).rates != listed.standard_rates(prices.date):
            say(f"Other rates apply to a prompt of over {listed.long_above:,.0f} tokens.")
        if any(step.hours for step in listed.steps):
            say("Its rates depend on the time of day. Rates that you set apply at all hours.")
    else:
        say(f"{model} has no price in the prices of {prices.date}.", bold=True)
        if nearest := nearest_models(model, prices):
            say(f"The nearest names that have one are {listing(nearest)}.")
        say("If the model is new, run `labkit prices update`.")
    click.echo()
    say(
        "To set your own rates, save these lines as my-prices.csv, with each rate in dollars per "
        "million tokens. Then add `--snapshot my-prices.csv` to any command."
    )
    own = pd.DataFrame([names | rates])
    click.echo()
    echo_table(own, "csv")


@command.command("list")
def list_() -> None:
    """List the dated sets of prices, called snapshots. The last is the default."""
    rows = [(s.name, len(s.index.entries), s.header.source) for s in load_snapshot().others()]
    table = pd.DataFrame(rows, columns=["name", "models", "catalogue"])
    print_table(table, labels={"name": "Snapshot", "catalogue": "Taken from"})


@command.command()
@click.option("--genai-prices", default=GENAI_PRICES, metavar="URL", help="Its catalogue.")
@click.option("--litellm", default=LITELLM, metavar="URL", help="Its catalogue.")
@click.option("--out", type=Path, help="Another folder than your own, which is used by default.")
def update(genai_prices: str, litellm: str, out: Path | None) -> None:
    """Fetch today's catalogues into your own folder. Nothing else in labkit fetches prices."""
    catalogues, today = (_download(genai_prices), _download(litellm)), datetime.now(UTC).date()
    path = import_both(*catalogues, day=today, folder=out or own_prices_folder())
    _announce(path)
    if load_snapshot().header == load_snapshot(path).header:
        click.echo("It is now the default. Delete the file to go back.")
    else:
        click.echo(f"To use it, give --snapshot {path}")


@command.command("import")
@click.argument("catalogue")
@click.option("--date", type=click.DateTime(["%Y-%m-%d"]), required=True, help="The day it is of.")
@click.option(
    "--out", type=Path, default="prices", show_default=True, help="The folder to write in."
)
def import_(catalogue: str, date: datetime, out: Path) -> None:
    """Write a genai-prices or LiteLLM CATALOGUE, a file or a URL, as a snapshot."""
    if catalogue.startswith(("http://", "https://")):
        content, source = _download(catalogue)
    else:
        content, source = read_bytes(Path(catalogue)), Path(catalogue).name
    _announce(import_catalogue(content, source=source, day=date.date(), folder=out))


def _announce(path: Path) -> None:
    click.echo(f"Wrote {len(load_snapshot(path).index.entries):,} entries to {path}")


@command.command()
@click.argument("before")
@click.argument("after")
@click.option("--model", default="", help="Only entries whose provider/model holds this text.")
@click.option("--all", "everything", is_flag=True, help="Also rates that only one side lists.")
@format_option()
def diff(before: str, after: str, model: str, everything: bool, style: str) -> None:
    """Show the rates that differ between two snapshots, or in a file of your own prices."""
    is_on_top = is_overlay(after) and not is_overlay(before)
    table = diff_snapshots(before, [before, after] if is_on_top else after)
    table = table[
        (table["provider"] + "/" + table["model"]).str.contains(model.lower(), regex=False)
    ]
    changed = table.dropna()
    echo_table(table if everything else changed, style)
    click.echo(
        f"{count(len(changed), 'rate')} changed, and {len(table) - len(changed):,} are listed on "
        "one side only.",
        err=True,
    )


def _download(url: str) -> tuple[bytes, str]:
    """The content, and the URL without the parts that may hold credentials."""
    import httpx

    content, source = bytearray(), "the URL"
    try:
        parts = urlsplit(url)
        source = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        with httpx.stream("GET", url, follow_redirects=True, timeout=30) as response:
            if not response.is_success:
                raise ValueError(f"the server answered {response.status_code}")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_BYTES:
                    raise ValueError(f"it holds more than {MAX_BYTES >> 20} MiB")
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise LabkitError(f"{source}: {error}") from None
    return bytes(content), source
