from dataclasses import asdict

import click
import msgspec

from labkit.billing import bill, bill_certainty, bill_total, load_snapshot, price_of
from labkit.billing.certainty import cache_hit_failure, cost_failure, hiding_calls
from labkit.billing.charges import PARTS
from labkit.billing.input_warnings import doubts
from labkit.billing.quantities import TOKENS
from labkit.billing.totals import summarise
from labkit.cli._options import (
    columns_option,
    echo_problems,
    one_line,
    provider_option,
    sources_argument,
)
from labkit.cli._output import echo_table, format_option
from labkit.records import LabkitError
from labkit.traffic import load

_GROUPS = {"model": ["model", "priced_as"]}
_GROUPS |= {name: [name] for name in ("provider", "day", "source", "session", "project")}
_PER_CALL = ["source", "exchange", "time", "model", "priced_as", *TOKENS, "usd", *PARTS]
_PER_CALL += ["usd_tools", "usd_estimated", "usd_reported", "price_basis", "price_gap"]
_PER_CALL += ["price_loose", "provider_guessed"]


@click.command()
@sources_argument
@click.option(
    "--snapshot", multiple=True, help="A date, a snapshot file or an overlay. Repeatable."
)
@click.option("--as-model", help="Price the same counts as this model.")
@click.option("--on", metavar="DATE", help="Use the rates of this date, not of each call's own.")
@provider_option
@columns_option
@click.option("--by", type=click.Choice([*_GROUPS, "call"]), default="model", show_default=True)
@format_option
@click.option("--max-usd", type=click.FloatRange(0), help="Fail if the run may have cost more.")
@click.option(
    "--min-cache-hit",
    type=click.FloatRange(0, 1),
    help="Fail if a smaller share of the input was read from cache.",
)
def command(
    sources: tuple[str, ...],
    snapshot: tuple[str, ...],
    as_model: str | None,
    on: str | None,
    provider: str | None,
    columns: dict[str, str],
    by: str,
    style: str,
    max_usd: float | None,
    min_cache_hit: float | None,
) -> None:
    """Print what traffic cost. A limit that is broken, or cannot be checked, gives status 1."""
    prices = load_snapshot(snapshot)
    if as_model and not price_of(as_model, snapshot=prices, on=on):
        raise LabkitError(f"snapshot {prices.date} has no price for {as_model!r}")
    traffic = load(*sources, provider=provider, columns=columns, warn=False)
    billed = bill(traffic.turns(), snapshot=prices, as_model=as_model, on=on)
    total, problems = bill_total(billed), traffic.problems
    days = {"day": billed["time"].dt.strftime("%Y-%m-%d")} if by == "day" else {}
    rows = billed[_PER_CALL]
    if by != "call":
        rows = summarise(billed, [billed.assign(**days)[name] for name in _GROUPS[by]])
        rows = rows[["calls", *TOKENS, "usd", "usd_estimated", "unpriced", "partial", "unsure"]]
        rows = rows.sort_values("usd", ascending=False, kind="stable").reset_index()
    if style == "json":
        head = {"snapshot": prices.name, "hashes": prices.hashes, "total": asdict(total)}
        body = msgspec.Raw(rows.to_json(orient="records", date_format="iso", double_precision=12))
        click.echo(msgspec.json.format(msgspec.json.encode(head | {"rows": body})))
    else:
        echo_table(rows.assign(snapshot=prices.name) if style == "csv" else rows, style)
        click.echo(f"{total} Snapshot {prices.name}.", err=style == "csv")
    click.echo(bill_certainty(billed, problems=problems), err=style != "table")
    for doubt in doubts(billed, prices):
        click.echo(one_line(doubt), err=True)
    echo_problems(list(problems.astype(object).itertuples(index=False)))
    failures = []
    if (max_usd, min_cache_hit) != (None, None) and (hiding := hiding_calls(problems)):
        failures.append(f"the limits cannot be checked: {hiding:,} files or records were skipped")
    if max_usd is not None and (failure := cost_failure(billed, max_usd)):
        failures.append(failure)
    if min_cache_hit is not None and (failure := cache_hit_failure(billed, min_cache_hit)):
        failures.append(failure)
    if failures:
        raise click.ClickException("; ".join(failures))
