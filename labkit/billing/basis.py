"""Say how far each call's cost can be trusted (`price_basis`), and why (`price_gap`)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labkit.billing import columns
from labkit.billing.columns import Array, equals, is_used, numbers
from labkit.billing.prices import TOOLS
from labkit.billing.quantities import SHARES, Quantities
from labkit.billing.quotes import RowQuotes
from labkit.readers import agents
from labkit.records.resources import bundled, read_toml

UNPRICED = ("no_price", "no_usage", "estimated")  # the rows that lack `usd`, and did not fail
_INPUT_ONLY = ("embedding", "rerank")  # kinds of call that produce no output tokens
TOLERANCE = 0.01
LOOSE = "the name matched a price only loosely"
AT_MAKER = "priced at its maker's list price"
TOO_LONG = "the prompt is larger than the model's window"
MISSED = "the source states another charge"
MISSED_ESTIMATE = "the program's own estimate differs"
UNREAD_GAP = "unread counts: "  # their names follow
_DECIMALS = range(2, 6)  # a source rounds to cents at the coarsest
_LEAST_ROUNDING = 1e-6


class Caveat(NamedTuple):
    """What a source is known to leave out of a call's counts. data/caveats.toml lists them."""

    effect: str
    text: str


CAVEATS = {key: Caveat(*row) for key, row in read_toml(bundled("data", "caveats.toml")).items()}
_NEWER = Caveat("either", "a caveat that this labkit does not know")


class Gap(NamedTuple):
    """One reason why a call's real cost may differ from ours, and the rows that it applies to."""

    text: str
    effect: str  # the call may have cost "more", "less" or "either"
    rows: Array


def count_gaps(turns: pd.DataFrame, used: Quantities) -> Iterator[Gap]:
    """Gaps for calls whose token counts are incomplete, or have a caveat from their reader."""
    counted = ~used.no_usage
    yield Gap("the stream was cut", "more", counted & equals(turns, "finish", "incomplete"))
    yield Gap("no input count", "more", counted & used.unknown["input"])
    has_output = ~equals(turns, "kind", *_INPUT_ONLY)
    yield Gap("no output count", "more", counted & has_output & used.unknown["output"])
    for kind in ("image", "audio"):
        if (of_kind := equals(turns, "kind", kind)).any():
            tokens = sum(n for rate, n in used.by_rate.items() if rate != "requests")
            yield Gap(f"{kind} not counted in tokens", "more", counted & of_kind & (tokens == 0))
    for caveat, rows in caveats_in(turns):
        if caveat.effect in ("more", "less", "either"):
            yield Gap(caveat.text, caveat.effect, rows)


def suspect_count_gaps(turns: pd.DataFrame, used: Quantities, quotes: RowQuotes) -> Iterator[Gap]:
    """Gaps for counts that look wrong, such as a part that is larger than its whole."""
    replies = np.ones(len(turns), bool)
    if "kind" in turns:  # an embedding sums many inputs, and unattributed usage many calls
        replies = equals(turns, "kind", "generation") | turns["kind"].isna().to_numpy()
    for share, (_, whole) in SHARES.items():
        if is_used(turns, share):
            over = numbers(turns, share) > numbers(turns, whole)
            yield Gap(f"{share} exceeds {whole}, of which it is a part", "either", replies & over)
    for medium in ("input_audio", "input_image", "input_video"):
        if is_used(turns, medium):
            over = numbers(turns, medium) > used.prompts
            yield Gap(f"{medium} exceeds the prompt, of which it is a part", "more", replies & over)
    if "finish" in turns and (empty := used.mean_prompt == 0).any():  # a table of real replies
        yield Gap("the prompt is counted as zero", "more", replies & empty & ~used.unknown["input"])
    premium = quotes.each(lambda q: q.rates.get("cache_write", 0) > q.rates.get("input", 0))
    only_reads = used.unknown["cache_write"] & ~used.unknown["cache_read"]
    yield Gap("no cache write count", "more", only_reads & used.cacheable & premium)
    longest = quotes.each(lambda quote: quote.listing.longest_prompt, float)
    too_long = replies & (used.mean_prompt > longest)
    if too_long.any():  # a server that runs tools or makes passes counts the prompt each time
        too_long &= ~np.any([numbers(turns, tool) > 0 for tool in TOOLS], axis=0)
        too_long &= turns.filter(["passes"]).isna().all(axis=1).to_numpy()
    yield Gap(TOO_LONG, "either", too_long)
    above = quotes.each(lambda quote: quote.listing.long_above, float)
    some_long = (used.mean_prompt > above) & (used.prompt_size <= above)
    yield Gap("it sums calls, of which some had the rates of a long prompt", "more", some_long)


def caveats_in(turns: pd.DataFrame) -> Iterator[tuple[Caveat, Array]]:
    """Each caveat in the table, with its rows. Any from a newer labkit are given as one."""
    codes, texts = columns.numbered(turns, "caveats")
    listed = [{CAVEATS.get(key, _NEWER) for key in text.split(", ") if key} for text in texts]
    for caveat in (*CAVEATS.values(), _NEWER):
        if any(flags := [caveat in caveats for caveats in listed]):
            yield caveat, np.array(flags)[codes]


def basis_columns(
    turns: pd.DataFrame, used: Quantities, quotes: RowQuotes, gaps: list[Gap]
) -> dict[str, Any]:
    """The columns `price_basis` and `price_gap`."""
    gaps = [gap for gap in gaps if gap.rows.any()]
    unread, keys = columns.numbered(turns, "unread")
    has_unread = np.array(list(map(bool, keys)))[unread]

    def may_cost(effect: str) -> Any:
        return np.any([gap.rows for gap in gaps if gap.effect == effect], axis=0)

    newer = quotes.from_older_model
    cases = {  # the first that holds names the row
        "failed": used.failed & ~has_unread,
        "no_price": quotes.unpriced,
        "estimated": (used.from_text & ~used.failed) | (newer & ~used.no_usage),
        "no_usage": used.no_usage,
        "partial": has_unread | may_cost("more"),
        "doubtful": may_cost("either"),
        "upper_bound": may_cost("less"),
    }
    basis = np.select(list(cases.values()), range(len(cases)), len(cases))

    explained = np.flatnonzero((basis < len(cases)) & ~cases["failed"])
    causes = [unread, np.where(newer, quotes.situation + 1, 0), *(gap.rows for gap in gaps)]
    within, samples = columns.distinct([cause[explained] for cause in causes], len(explained))

    def reasons(row: int) -> Iterator[str]:
        if newer[row]:
            older = quotes.quotes[quotes.situation[row]].listing
            yield f"not in the snapshot; estimated as {older.name}"
        if has_unread[row]:
            yield UNREAD_GAP + keys[unread[row]]
        yield from (gap.text for gap in gaps if gap.rows[row])

    texts = ["; ".join(reasons(row)) or None for row in explained[samples]]
    reason = np.full(len(turns), len(texts))
    reason[explained] = within
    return {
        "price_basis": columns.text([*cases, "measured"], basis),
        "price_gap": columns.text([*texts, None], reason),
    }


def stated_charges(turns: pd.DataFrame) -> Array:
    """What the source says each call cost, or NaN.

    With the user's own key, a router reports its fee and the provider's charge apart. They add up.
    """
    return numbers(turns, "usd_reported") + np.fmax(numbers(turns, "usd_upstream"), 0)


def is_own_estimate(turns: pd.DataFrame) -> Array:
    """The rows whose stated cost is from an agent's own price list, in its log or its telemetry."""
    telemetry = equals(turns, "format", "otlp", "otlp-events") & equals(turns, "origin", "logged")
    in_plan = equals(turns, "subscription", True)  # the plan covered it, so nobody charged
    return equals(turns, "format", *agents.READERS) | telemetry | in_plan


def rounding(turns: pd.DataFrame) -> Array:
    """How far each row's stated cost may be off through rounding: $0.005 if its file uses cents."""
    charged, result = stated_charges(turns), np.full(len(turns), _LEAST_ROUNDING)
    for _, rows in columns.groups(turns, ["source"]):
        stated = charged[rows][charged[rows] > 0]
        for places in _DECIMALS if len(stated) else ():
            if (abs(stated - stated.round(places)) < 1e-12).all():
                result[rows] = 0.5 * 10.0**-places
                break
    return result


def agrees(usd: Array, charged: Array, rounding: Array) -> Array:
    """Whether two costs are within 1% or within `rounding`. False where either is unknown."""
    return abs(usd - charged) <= np.fmax(TOLERANCE * charged, rounding) + 1e-12
