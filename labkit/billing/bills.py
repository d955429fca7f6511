"""The one pricing function: quantities times rates, and then how far each figure can be trusted."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from labkit.billing import columns, stated
from labkit.billing.basis import Gap, count_gaps, source_gaps, verdicts
from labkit.billing.charges import Charges, charges_of
from labkit.billing.columns import Array
from labkit.billing.listings import When
from labkit.billing.passes import add_passes, passes_of
from labkit.billing.quantities import TOKENS, Quantities, quantities_of
from labkit.billing.quotes import RowQuotes, quotes_of
from labkit.billing.snapshots import Snapshot, SnapshotLike, load_snapshot
from labkit.billing.writes import with_local_writes
from labkit.records import Call, LabkitError
from labkit.traffic import turns_of

Calls: TypeAlias = Iterable[Call] | pd.DataFrame


def bill(
    turns: Calls,
    *,
    snapshot: SnapshotLike = None,
    as_model: str | None = None,
    on: When = None,
    assume_writes: bool = False,
) -> pd.DataFrame:
    """The turns with `usd`, its parts, and where each figure came from (see docs/bills.md).

    `turns` is traffic or a turns table. `on` takes the rates of that date in place of each call's
    own. `as_model` prices the same counts as another model; with `assume_writes`, the new prompt
    tokens of a local server that stores every prompt are then billed as cache writes.
    What cannot be priced is NaN, and `price_basis` says why.
    """
    table, prices = turns_of(turns), load_snapshot(snapshot)
    for needed in (TOKENS, *([] if as_model else [["model"]])):
        if not any(name in table for name in needed):
            raise LabkitError(f"a bill needs a column named {' or '.join(needed)}")
    if as_model and assume_writes:
        table = with_local_writes(table)

    quantities, quotes, charges = _price(table, prices, as_model, on)
    gaps = [*charges.gaps, *count_gaps(table, quantities), *source_gaps(table)]
    # A charge for one model says nothing of the price as another.
    charged = np.full(len(table), np.nan) if as_model else stated.charges(table)
    if not np.isnan(charged).all():
        missed = _misses_at_list_prices(table, charges.money["usd"], prices, on)
        gaps.append(Gap(stated.MISSED, "either", missed))

    added = {
        **charges.money,
        "usd_charged": charged.copy(),
        "priced_as": quotes.names(),
        **verdicts(table, quantities, quotes, gaps),
        "price_rules": quotes.rules(),
        "price_loose": quotes.loose() | charges.loose_pass,
        "provider_guessed": quotes.guessed() & (not as_model),
        "price_snapshot": columns.text([prices.name], np.zeros(len(table), np.int8)),
    }
    return table.assign(**{k: pd.Series(v, table.index, copy=False) for k, v in added.items()})


def billed_of(calls: Calls) -> pd.DataFrame:
    """A bill as it is. Traffic, or a table with no bill yet, is billed at the default prices."""
    table = turns_of(calls)
    return table if "price_basis" in table else bill(table)


def _price(
    turns: pd.DataFrame, snapshot: Snapshot, as_model: str | None, on: When
) -> tuple[Quantities, RowQuotes, Charges]:
    quantities = quantities_of(turns)
    quotes = quotes_of(turns, quantities, snapshot, as_model, on)
    charges = charges_of(quantities, quotes)
    if (passes := passes_of(turns)) is not None:
        _, pass_quotes, pass_charges = _price(passes, snapshot, as_model, on)
        add_passes(charges, passes.index, pass_charges, pass_quotes.loose())
    return quantities, quotes, charges


def _misses_at_list_prices(turns: pd.DataFrame, usd: Array, snapshot: Snapshot, on: When) -> Array:
    """A discount or another day's rates are meant to differ from the charge, and are no miss."""
    rounding = stated.rounding(turns)
    missed = stated.misses(usd, stated.charges(turns), rounding)
    if missed.any() and (snapshot.overlay or on):
        rows = turns[missed]
        _, _, listed = _price(rows, replace(snapshot, overlay=()), None, None)
        agrees = stated.agrees(listed.money["usd"], stated.charges(rows), rounding[missed])
        missed[missed] = ~agrees
    return missed
