"""A bill in words: one total, and then what it leaves out or may have wrong.

The terminal, the notebooks and the report all print these sentences. They are plain text in which
`backticks` mark a command. A recorded name in them is its alias under `redact`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from labkit.analysis.spend.notes import (
    Note,
    kinds_of_call,
    notes_on,
    plan_unknown,
    prices_day,
    shown_name,
)
from labkit.billing.bills import Calls, billed_of
from labkit.billing.columns import equals
from labkit.billing.quantities import TOKENS
from labkit.billing.snapshots import SnapshotLike, corrections
from labkit.billing.totals import calls_in, failed_calls, left_out
from labkit.records.guard import revealed
from labkit.records.words import count, decimals_for, dollars
from labkit.traffic import Traffic


class Statement(NamedTuple):
    """What a bill comes to. `usd` is NaN if no call has a price."""

    usd: float
    usd_cash: float  # the part that no subscription is known to cover
    usd_plan: float  # the part that a subscription covers, at list prices
    prices: str  # such as "list prices of 2026-12-26"
    headline: str  # one sentence, which starts with the total if there is one
    notes: list[Note]  # largest first, with the minor ones last

    def __str__(self) -> str:
        return " ".join([self.headline, *map(str, self.notes)])


def bill_certainty(billed: Calls, *, problems: pd.DataFrame | None = None) -> str:
    """A bill's total in words, followed by what it leaves out and why it may differ.

    `billed` is the table from `bill`, or traffic, which is billed at the default prices.
    `problems` is the `.problems` of the traffic, since input that was skipped may hold more calls.
    The result is a few sentences that name agents and models, and hold no prompt or reply.
    """
    if problems is None and isinstance(billed, Traffic):
        problems = billed.problems
    return str(statement_of(billed_of(billed), problems=problems))


def statement_of(
    billed: pd.DataFrame,
    *,
    problems: pd.DataFrame | None = None,
    snapshot: SnapshotLike = None,
    as_model: str | None = None,
    undated: int = 0,
) -> Statement:
    """The headline and the notes of a bill, or of any selection of its rows.

    `problems` and `undated` are those of the traffic. `snapshot` and `as_model` are what the bill
    was made with; the snapshot serves to find rules of the user's own that changed nothing.
    """
    billed = kinds_of_call(revealed(billed))
    usd = billed["usd"].sum(min_count=1)
    plan = 0.0 if as_model else billed.loc[equals(billed, "subscription", True), "usd"].sum()
    notes = notes_on(billed, revealed(problems), undated, snapshot, as_model)
    prices = prices_in_words(billed)
    headline = _headline(billed, usd, plan, prices, as_model)
    return Statement(usd, usd - plan, plan, prices, headline, notes)


def failures_in_words(billed: pd.DataFrame) -> str:
    """How many calls failed, and how many more ended in an error once their reply had begun."""
    calls, failed = calls_in(billed), failed_calls(billed)
    refused = calls[failed].sum()
    broken = calls[billed["error"].notna() & ~failed].sum() if "error" in billed else 0
    if refused and broken:
        return (
            f"{count(refused + broken, 'call')} failed. Of those, {refused:,} got no reply, "
            f"and {broken:,} broke off mid-reply."
        )
    if broken:
        return f"{count(broken, 'reply', 'replies')} broke off with an error."
    if refused:
        return f"{count(refused, 'call')} failed before any reply."
    return "No failed call was found."


def left_out_in_words(billed: pd.DataFrame) -> str:
    """Such as "30 calls with no token counts". It is empty if the total has every call."""
    calls = left_out(billed)
    counted = billed.filter(list(TOKENS)).notna().any(axis=1)[calls > 0]
    lacks = {"no price": counted.any(), "no token counts": not counted.all()}
    why = " or ".join(lack for lack, applies in lacks.items() if applies)
    return why and f"{count(calls.sum(), 'call')} with {why}"


def plan_note(billed: pd.DataFrame) -> str | None:
    """The `note` of CSV and JSON, for calls that a subscription covers or may cover."""
    if equals(billed, "subscription", True).any():
        return "Calls made under a subscription are shown at their API list-price equivalent."
    if len(plan_unknown(billed.filter(["format", "subscription"]))):
        return (
            "The logs do not name the plan. Under a subscription, read these figures as the API "
            "list-price equivalent, not as what was paid."
        )
    return None


def _headline(
    billed: pd.DataFrame, usd: float, plan: float, prices: str, as_model: str | None
) -> str:
    if np.isnan(usd):
        if unpriced := left_out(billed).sum():
            return f"The cost is unknown, since {count(unpriced, 'call')} could not be priced."
        return "No call was charged for."
    places = decimals_for(usd)
    opening = f"{dollars(usd)} at {prices}"
    if as_model:
        return f"{opening}, if every call had gone to {shown_name(as_model)}."
    if not plan:
        return f"{opening}."
    cash = round(usd, places) - round(plan, places)  # so that the printed parts add up
    if plan >= usd - 1e-9:
        return f"{opening}, all of it covered by a subscription."
    on_keys = "assumed to be on API keys" if len(plan_unknown(billed)) else "on API keys"
    return (
        f"{opening}: {dollars(cash, places=places)} {on_keys}, and "
        f"{dollars(plan, places=places)} covered by a subscription."
    )


def prices_in_words(billed: pd.DataFrame) -> str:
    """Such as "list prices of 2026-12-26"."""
    used = {rule for rules in billed["price_rules"].dropna().unique() for rule in rules.split("; ")}
    words = f"list prices of {prices_day(billed)}"
    return f"your own prices and {words}" if used - {r.id for r in corrections()} else words
