"""The notes under a bill's total: what it leaves out, and why the real cost may differ."""

import shlex
from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from pathlib import PurePath
from typing import Any, NamedTuple

import pandas as pd

from labkit.billing import price_of
from labkit.billing.basis import CAVEATS, UNREAD_GAP, caveats_in, stated_charges
from labkit.billing.columns import clocks, distinct, equals, groups, is_used, numbers
from labkit.billing.matching import VENDORS, is_self_hosted
from labkit.billing.prices import matches
from labkit.billing.quantities import TOKENS
from labkit.billing.snapshots import SnapshotLike, load_snapshot
from labkit.billing.totals import calls_in
from labkit.readers.file import NO_CALL, NOT_TRAFFIC
from labkit.records.card import printable
from labkit.records.guard import named, revealed
from labkit.records.labels import value_label
from labkit.records.resources import bundled, read_toml
from labkit.records.words import count, dollars, listing
from labkit.traffic.table import models_of

MINOR = 0.01  # a note that moves the total by a smaller share, and asks for nothing, is folded
STALE = timedelta(days=60)  # calls that are this much later than the prices may have other rates
_MODELS_NAMED = 5  # unpriced models that get a note each
# What a doubt of unknown size is taken to be worth, as a share of the calls that it touches. It
# only ranks the notes, and is never shown.
_DOUBT = 0.1
_UNLOGGED = 0.02  # the same, for the titles and summaries that an agent does not log
_WAYS = {caveat.text: caveat.effect for caveat in CAVEATS.values()}
_UPDATE = "Run `labkit prices update`."
_CONNECTING = 0.25  # seconds; a connection that failed sooner may never have been made
# The notes tell calls apart by these columns and no others.
_KINDS = (
    "format provider host model requested_model priced_as price_basis price_gap price_rules "
    "price_snapshot caveats subscription provider_guessed error"
)


class Note(NamedTuple):
    """Something that a total leaves out, or a reason why the real cost may differ."""

    text: str  # a whole sentence; it starts with "Not included:" if it is about what is left out
    action: str = ""  # a sentence on what to do, if anything can be done
    size: float = 0.0  # roughly the dollars at stake, for ranking only
    minor: bool = False  # it can be folded away

    def __str__(self) -> str:
        return f"{self.text} {self.action}".strip()


def notes_on(
    kinds: pd.DataFrame,
    problems: pd.DataFrame | None,
    undated: int,
    snapshot: SnapshotLike,
    as_model: str | None,
) -> list[Note]:
    """The notes on a bill that `kinds_of_call` has summed: largest first, the minor ones last."""
    notes = [
        *_unpriced(kinds, as_model),
        *_unlogged(kinds),
        *_unread(kinds, problems, undated),
        *_in_doubt(kinds, as_model),
        *_about_prices(kinds, snapshot, as_model),
    ]
    return sorted(notes, key=lambda note: (note.minor, -note.size))


def agents_of(turns: pd.DataFrame) -> list[str]:
    """The names of the agents that made these calls, the busiest first."""
    formats = _commonest(turns, "format")
    return [*dict.fromkeys(value_label("format", f) for f in formats if f in _words()["agents"])]


def unseen_failures(turns: pd.DataFrame) -> str:
    """A sentence that names the agents whose failed calls are not counted. It may be empty."""
    unseen = turns["format"].isin(_words()["without_failures"])
    agents = listing(agents_of(turns.filter(["format", "requests"])[unseen]), most=6)
    return agents and f"labkit cannot count failed calls or retries in the logs of {agents}."


def hiding_calls(problems: pd.DataFrame | None) -> pd.DataFrame:
    """The problems that may hide a call: all but the files that are plainly no model's traffic."""
    if problems is None:
        return pd.DataFrame()
    is_other_file = problems["reason"].astype("str").str.startswith((NOT_TRAFFIC, NO_CALL))
    return problems[problems["line"].notna() | ~is_other_file]


def kinds_of_call(billed: pd.DataFrame) -> pd.DataFrame:
    """The bill with like calls summed into one row, so that the notes are quick at any size."""
    day = pd.Timestamp(prices_day(billed) or 0)
    keys = billed.reindex(columns=_KINDS.split()).assign(
        late=clocks(billed, 0) >= (day + STALE + timedelta(days=1)).timestamp(),
        waited=numbers(billed, "duration") > _CONNECTING,
        counted=billed.filter(list(TOKENS)).notna().any(axis=1),
    )
    sums = billed[["usd", "usd_estimated"]].assign(
        requests=calls_in(billed), stated=stated_charges(billed)
    )
    used = [pd.factorize(keys[name])[0] + 1 for name in keys if is_used(keys, name)]
    codes, samples = distinct(used, len(keys))
    return keys.iloc[samples].reset_index(drop=True).join(sums.groupby(codes).sum(min_count=1))


def prices_day(billed: pd.DataFrame) -> str:
    return max(billed["price_snapshot"].unique(), default="")[:10]


def _unpriced(billed: pd.DataFrame, as_model: str | None) -> Iterator[Note]:
    """The calls that have no cost in the total: their model has no price, or they have no count."""
    basis, is_blank = billed["price_basis"], ~billed["counted"] & (models_of(billed) == "")
    basis = basis.mask(is_blank & (basis == "no_price"), "no_usage")  # a name would not price it
    newer = (basis == "estimated") & billed["counted"]
    lacking = billed[(basis == "no_price") | newer]
    models = models_of(lacking)
    if as_model:
        models[:], lacking = as_model, lacking.assign(provider="", host="")
    ranked = _commonest(lacking.assign(model=models), "model")
    for model in ranked[:_MODELS_NAMED]:
        yield _unpriced_model(billed, lacking[models == model], model)
    if others := [shown_name(model) for model in ranked[_MODELS_NAMED:]]:
        rows = lacking[models.isin(ranked[_MODELS_NAMED:])]
        text = f"Not included: {_calls(rows)} to {listing(others)}, which have no price either."
        yield Note(text, _UPDATE, _worth(billed, rows))
    if len(rows := billed[basis.isin(["no_usage", "estimated"]) & ~newer]):
        text = f"Not included: {_calls(rows)} with no token counts, as when a reply is interrupted."
        if guess := rows["usd_estimated"].sum():
            text += f" Going by the length of the text, that is about {dollars(guess)}."
        yield _sized(billed, text, "", _worth(billed, rows))
    # A batch's cancelled requests were never run, but a provider had already got these.
    abandoned = equals(billed, "error", "cancelled") & ~equals(billed, "format", "batch")
    abandoned |= equals(billed, "error", "network") & billed["waited"]
    if len(rows := billed[abandoned & (basis == "failed")]):
        text = (
            f"Not included: {_calls(rows)} that ended before any reply came (cancelled, timed out "
            "or cut off), which the provider may still have charged for."
        )
        yield _sized(billed, text, "", _worth(billed, rows))


def _unpriced_model(billed: pd.DataFrame, rows: pd.DataFrame, model: str) -> Note:
    opening = f"Not included: {_calls(rows)} to {shown_name(model)}"
    text = f"{opening}, which has no price."
    action = f"If it is new, run `labkit prices update`. To add one, run {_show(model)}."
    makers = [name for name, vendor in VENDORS.items() if matches(vendor.open, model.lower())]
    makers = [name for name in makers if price_of(model, provider=name)]
    if not model:
        text = f"Not included: {_calls(rows)} whose model is not named."
        action = "To price them, name one with `--as-model`."
    elif any(
        is_self_hosted(server["provider"], server["host"], model.lower())
        for server, _ in groups(rows, ["provider", "host"])
    ):
        text = f"{opening}, which ran on your own machine and so has no price."
        action = "To see what a paid model would charge, use `--as-model`."
        return Note(text, action, minor=billed["usd"].notna().any())
    elif makers and rows[["provider", "host"]].isna().all(axis=None):
        text = f"{opening}, since many providers serve it and the source names none."
        action = f"To price them, name the provider, as in `--provider {makers[0]}`."
    elif guess := rows["usd_estimated"].sum():
        older = shown_name(rows["priced_as"].dropna().iloc[0].partition("/")[2])
        text = f"{opening}, which is newer than these prices (about {dollars(guess)} as {older})."
        action = _UPDATE
    return Note(text, action, _worth(billed, rows))


def _unlogged(billed: pd.DataFrame) -> Iterator[Note]:
    """What a source is known to leave out, where the calls that it does hold are right."""
    for caveat, marked in caveats_in(billed):
        rows, reason = billed[marked], _reason(caveat.text)
        why, action = reason["why"], reason.get("action")
        if caveat.effect == "floor":
            agents = listing(agents_of(rows)) or "the program"
            text = f"Not included: {why}, since the logs of {agents} lack them."
            if action:  # the calls are logged elsewhere, and may be a large part of the work
                yield Note(text, action, _DOUBT * rows["usd"].sum())
            else:
                action = "To count them in future, run the agent under `labkit record`."
                size = _UNLOGGED * rows["usd"].sum()
                yield Note(text, action, size, size < MINOR * billed["usd"].sum())
        elif caveat.effect == "note":
            why = why.replace("{calls}", _calls(rows))
            yield Note(f"{why[0].upper()}{why[1:]}.", minor=True)


def _unread(billed: pd.DataFrame, problems: pd.DataFrame | None, undated: int) -> Iterator[Note]:
    """Input that never became a row of the bill. Nothing says how much it would have cost."""
    size = _DOUBT * billed["usd"].sum()
    if len(hiding := hiding_calls(problems)):
        files = [PurePath(shown_name(file, "source")).name for file in hiding["source"].unique()]
        text = f"Not included: any usage behind {count(len(hiding), 'problem')} in reading"
        yield Note(f"{text} {listing(files)}.", "`labkit bill` lists each problem.", size)
    if undated:
        yield Note(undated_left_out(undated), "To count them, leave the period open.", size)


def undated_left_out(calls: int) -> str:
    return f"Not included: {count(calls, 'call')} with no date."


def _in_doubt(billed: pd.DataFrame, as_model: str | None) -> Iterator[Note]:
    """The calls that are in the total, but may have cost another amount."""
    doubted = billed[billed["usd"].notna()]
    doubted = doubted.assign(gap=doubted["price_gap"].astype("str").str.split("; ")).explode("gap")
    for gap, rows in doubted.groupby("gap"):
        reason, models = _reason(str(gap)), _commonest(rows, "model")
        usd, stated = rows["usd"].sum(), rows["stated"].sum()
        providers = [shown_name(each, "provider") for each in _commonest(rows, "provider")]
        seller = f"the provider{'s' if len(providers) > 1 else ''} {listing(providers)}"
        why = reason["why"].replace("{stated}", dollars(stated))
        why = why.replace("{provider}", seller if providers else "their gateway")
        priced_as = as_model or next(iter(models), "")
        action = reason.get("action", "").replace("{show}", _show(priced_as))
        way = reason.get("way") or _WAYS.get(str(gap), "more").replace("either", "more or less")
        calls = f"{_calls(rows)} to {listing([shown_name(model) for model in models]) or 'a model'}"
        text = f"The total counts {dollars(usd)} for {calls}, which may have cost {way}: {why}."
        size = abs(stated - usd) if "{stated}" in reason["why"] else _DOUBT * usd
        yield _sized(billed, text, action, max(size, rows["usd_estimated"].sum()))
    if stated := billed.loc[billed["usd"].isna(), "stated"].sum():
        yield Note(f"The source puts the calls that have no price at {dollars(stated)}.")


def _about_prices(
    billed: pd.DataFrame, snapshot: SnapshotLike, as_model: str | None
) -> Iterator[Note]:
    """Why these may not be the prices that were paid."""
    priced = billed[billed["usd"].notna()]
    maybe_on_plan = plan_unknown(priced)
    if as_model and len(priced):
        text = "The token counts are the recorded ones, and another model would count differently."
        yield Note(text, size=_DOUBT * priced["usd"].sum())
    elif agents := listing(agents_of(maybe_on_plan), most=8):
        text = f"The logs of {agents} do not say whether the calls ran on a subscription."
        size = _DOUBT * maybe_on_plan["usd"].sum()
        yield Note(text, "If you have one, you paid its fee instead of the list prices.", size)
    if len(rows := priced[priced["provider_guessed"]]):
        text = f"The provider of {_calls(rows)} is guessed from the model's name."
        yield Note(text, "If a gateway served them, name it with `--provider`.", minor=True)
    if len(rows := priced[priced["late"]]):
        text = f"The prices are more than {STALE.days} days older than {_calls(rows)}."
        yield Note(text, _UPDATE, _DOUBT * rows["usd"].sum())
    used = "; ".join(["", *billed["price_rules"].dropna().unique(), ""])
    rules = load_snapshot(snapshot).overlay if snapshot else ()
    idle = [shown_name(rule.id, "price_rules") for rule in rules if f"; {rule.id}; " not in used]
    if idle:
        text = f"Some of your own prices changed no call's cost: {listing(idle)}."
        yield Note(text, "Check their models and providers.")


def plan_unknown(billed: pd.DataFrame) -> pd.DataFrame:
    """The calls of agents whose logs do not say whether they ran on a subscription."""
    known = equals(billed, "subscription", True, False)
    return billed[~known & billed["format"].isin(_words()["agents"])]


def _worth(billed: pd.DataFrame, rows: pd.DataFrame) -> float:
    """A guess at what unpriced rows cost: their estimate, or else the bill's average call."""
    average = billed["usd"].sum() / max(calls_in(billed)[billed["usd"].notna()].sum(), 1)
    return float(rows["usd_estimated"].sum() or calls_in(rows).sum() * (average or 1))


def _sized(billed: pd.DataFrame, text: str, action: str, size: float) -> Note:
    return Note(text, action, size, not action and size < MINOR * billed["usd"].sum())


def _calls(rows: pd.DataFrame) -> str:
    """Such as "43 calls by Pi"."""
    calls = count(calls_in(rows).sum(), "call")
    by_agents = rows["format"].isin(_words()["agents"]).all()
    return f"{calls} by {listing(agents_of(rows))}" if by_agents else calls


def _commonest(rows: pd.DataFrame, column: str) -> list[str]:
    """A column's values, from the one with the most calls."""
    return list(calls_in(rows).groupby(rows[column]).sum().sort_values(ascending=False).index)


def _reason(gap: str) -> dict[str, str]:
    """A `price_gap` in plain words, as data/bill-notes.toml describes them."""
    if gap.startswith(UNREAD_GAP):
        gap = UNREAD_GAP + shown_name(gap.removeprefix(UNREAD_GAP), "unread")
    for opening, words in _words()["reasons"].items():
        if gap.startswith(opening):
            return {**words, "why": words["why"] + gap.removeprefix(opening)}
    return {"why": gap}


def shown_name(value: str, kind: str = "model") -> str:
    return printable(named(revealed(value), kind), 200).replace("`", "'")


def _show(model: str) -> str:
    return f"`labkit prices show {shlex.quote(shown_name(model) or 'MODEL')}`"


@cache
def _words() -> dict[str, Any]:
    return read_toml(bundled("data", "bill-notes.toml"))
