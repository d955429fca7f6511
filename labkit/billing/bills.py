"""The bill: each call's charges, with how far they can be trusted."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath
from typing import TypeAlias

import numpy as np
import pandas as pd

from labkit.billing import columns
from labkit.billing.basis import (
    AT_MAKER,
    LOOSE,
    MISSED,
    MISSED_ESTIMATE,
    Gap,
    agrees,
    basis_columns,
    count_gaps,
    is_own_estimate,
    rounding,
    stated_charges,
    suspect_count_gaps,
)
from labkit.billing.charges import charges_of
from labkit.billing.columns import Array
from labkit.billing.listings import When
from labkit.billing.quantities import (
    TOKENS,
    as_writes,
    unreported_writes,
)
from labkit.billing.snapshots import Snapshot, SnapshotLike, load_snapshot
from labkit.records import Call, LabkitError
from labkit.traffic import turns_of
from labkit.traffic.derived import remembered

Calls: TypeAlias = Iterable[Call] | pd.DataFrame


def bill(
    turns: Call | Calls,
    *,
    snapshot: SnapshotLike = None,
    as_model: str | None = None,
    on: When = None,
    assume_writes: bool = False,
) -> pd.DataFrame:
    """Price each call. The result is the turns table with `usd` and its parts added.

    `turns` is traffic from `load`, a turns table or one call. `snapshot` is the date of a price
    list, a file of your own prices, or a list of both; by default, the newest list. `on` takes the
    rates of that date in place of each call's own. `as_model` prices the same token counts as
    another model. With it, `assume_writes` bills the new prompt tokens of a local server that
    stores every prompt as cache writes.

    A call that cannot be priced has no `usd`; `price_basis` and `price_gap` say why. `bill_total`
    adds the table up, and `bill_certainty` says in words what the total leaves out.
    """
    prices = load_snapshot(snapshot)
    if as_model or on:  # there may be any number of these, so they are not kept
        return _billed(turns, prices, as_model, on, assume_writes)
    return remembered(turns, _billed, prices, None, None, False).copy(deep=False)


def _billed(
    turns: Call | Calls, prices: Snapshot, as_model: str | None, on: When, assume_writes: bool
) -> pd.DataFrame:
    table = _table_of(turns)
    for needed in (TOKENS, *([] if as_model else [["model"]])):
        if not any(name in table for name in needed):
            raise LabkitError(f"a bill needs a column named {' or '.join(needed)}")
    if as_model and assume_writes and (local := unreported_writes(table)).any():
        table = as_writes(table, local)

    used, quotes, money, gaps, loose = charges_of(table, prices, as_model, on)
    gaps += count_gaps(table, used)
    at_maker = quotes.priced(lambda quote: quote.listing.at_maker)
    # A stated charge that agrees with ours clears a row of these.
    suspicions = [
        Gap(LOOSE, "either", loose & ~quotes.from_older_model),
        Gap(AT_MAKER, "either", at_maker & ~quotes.from_older_model),
    ]
    charged, estimate = np.full((2, len(table)), np.nan)
    if not as_model:  # a charge and a window are those of the model that answered
        suspicions += suspect_count_gaps(table, used, quotes)
        charged = stated_charges(table)
    if not np.isnan(charged).all():
        usd, own = money["usd"], is_own_estimate(table)
        agreed = _agrees_with_stated(table, usd, prices, on)
        marked_up = columns.contains(table, "caveats", "fee_in_charge") & (usd < charged)
        missed = ~np.isnan(usd + charged) & ~agreed & ~marked_up
        gaps += [Gap(MISSED, "either", missed & ~own), Gap(MISSED_ESTIMATE, "either", missed & own)]
        suspicions = [gap._replace(rows=gap.rows & (own | ~agreed)) for gap in suspicions]
        charged, estimate = np.where(own, np.nan, charged), np.where(own, charged, np.nan)

    added = {
        **money,
        "usd_charged": charged.copy(),
        "usd_own_estimate": estimate,
        "priced_as": quotes.text(lambda quote: quote.listing.name if quote.rates else None),
        **basis_columns(table, used, quotes, gaps + suspicions),
        "price_rules": quotes.text(lambda quote: "; ".join(quote.rules) or None),
        "price_loose": loose,
        "provider_guessed": quotes.priced(lambda q: q.listing.match.guessed and not as_model),
        "price_snapshot": columns.text([prices.name], np.zeros(len(table), np.int8)),
    }
    return table.assign(**{k: pd.Series(v, table.index, copy=False) for k, v in added.items()})


def usd_of(
    turns: pd.DataFrame, snapshot: SnapshotLike, as_model: str | None = None, on: When = None
) -> pd.Series:
    """Only the `usd` column of a bill. It takes half the time, which matters in simulations."""
    charges = charges_of(turns, load_snapshot(snapshot), as_model, on)
    return pd.Series(charges.money["usd"], turns.index)


def billed_of(calls: Calls) -> pd.DataFrame:
    """A bill as it is. Traffic, or a table with no bill yet, is billed at the default prices."""
    table = _table_of(calls)
    return table if "price_basis" in table else bill(table)


def _table_of(calls: Call | Calls) -> pd.DataFrame:
    if isinstance(calls, str | PurePath | pd.Series):
        raise LabkitError("a bill is of calls: give it labkit.load(path), a call or a turns table")
    return turns_of([calls] if isinstance(calls, Call) else calls)


def _agrees_with_stated(turns: pd.DataFrame, usd: Array, snapshot: Snapshot, on: When) -> Array:
    """Which rows' `usd` agrees with the cost that their source states.

    The user's own prices, or another day's, are meant to differ. So a row also agrees if its cost
    at plain list prices does.
    """
    stated, slack = stated_charges(turns), rounding(turns)
    agreed = agrees(usd, stated, slack)
    if (missed := ~agreed & ~np.isnan(usd + stated)).any() and (snapshot.overlay or on):
        listed = charges_of(turns[missed], replace(snapshot, overlay=()), None, None)
        agreed[missed] = agrees(listed.money["usd"], stated[missed], slack[missed])
    return agreed
