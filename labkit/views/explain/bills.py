"""Sentences about a bill, and about how it changed."""

import pandas as pd

from labkit.analysis.spend import SpendChange, spend_by
from labkit.analysis.spend.change import cache_drop, main_cause
from labkit.analysis.spend.notes import Note
from labkit.analysis.spend.statement import left_out_in_words, prices_in_words, statement_of
from labkit.analysis.spend.totals import keys_of
from labkit.billing import bill_total, reconcile
from labkit.billing.quotes import nearest_models
from labkit.billing.snapshots import SnapshotLike
from labkit.billing.totals import calls_in, left_out
from labkit.records import words
from labkit.records.guard import guarded, revealed
from labkit.views import page, tables

_OPEN_NOTES = 4  # what the total leaves out, before the rest is folded


def prices(
    billed: pd.DataFrame, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> None:
    """Give the page its prices, which its answer and its charts then name.

    `billed` is the table from `labkit.bill`, and `snapshot` and `as_model` are what it was made
    with. It shows nothing, unless the calls are priced as another model or none has a price.
    """
    current = page.current
    current.prices = f"Costs are at {prices_in_words(revealed(billed))}."
    current.unpriced = left_out(billed).sum()
    if current.unpriced:
        current.prices += f" They leave out {left_out_in_words(billed)}."
    if current.unpriced and billed["usd"].isna().all():
        page.caveat("{note:own}", note=statement_of(billed, as_model=as_model).notes[0])
        if (
            as_model
            and not current.settings.redact
            and (near := nearest_models(as_model, snapshot))
        ):
            page.caveat("The nearest names with a price are {near}.", near=words.listing(near))
    elif as_model and len(billed):
        model = page.name(as_model, "model")
        current.prices += f" Every call is priced as {model}."
        page.caveat(
            "Every call is priced as **{model}**, with its token counts unchanged. That is an "
            "estimate, since models count the same text differently and cache it differently.",
            model=model,
        )


def cost(billed: pd.DataFrame, *, problems: pd.DataFrame | None = None) -> None:
    """Answer what `billed` cost: the total, what the cache saved, and what is not included.

    `problems` is the `.problems` of the traffic that was billed.
    """
    total = bill_total(billed)
    full = billed.loc[billed["usd"].notna(), "usd_no_cache"].sum(min_count=1)
    more = ""
    if total.usd > 0 and total.cache_hit > 0:
        more = (
            " The cache served {hit:percent} of the input. Without it the cost would be {full:usd}."
        )
    _answer(billed, problems, more, hit=total.cache_hit, full=full)
    page.headline(
        usd=total.usd, usd_no_cache=full, cache_hit=total.cache_hit, unpriced=total.unpriced
    )


def spend(
    billed: pd.DataFrame, change: SpendChange, *, problems: pd.DataFrame | None = None
) -> None:
    """Answer what `billed` cost, and why the cost changed between the two periods of `change`.

    `change` comes from `labkit.spend_change`, and `problems` is the traffic's `.problems`.
    """
    more, total, when = "", bill_total(billed), None
    if change.usd_before > 0 and change.usd_after > 0 and change.causes.attrs["comparable"]:
        when = period_names(change)
        totals = "{c.usd_before:usd} for {when[0]}, and {c.usd_after:usd} for {when[1]}."
        if change.causes.attrs.get("doubts"):
            more = " The cost was " + totals + " {cause}"
        else:
            more = " **{cause}** It was " + totals
    if drop := cache_drop(billed, page.current.zone):
        more += (
            " Since {d.day}, the cache has served {d.after:percent} of {who}'s input, down"
            " from {d.before:percent}. [See the cache breaks.](06-prompt-cache.ipynb)"
        )
    who = drop and page.name(drop.format, "format")
    values = {"c": change, "cause": main_cause(change), "when": when}
    _answer(billed, problems, more, d=drop, who=who, **values)
    page.headline(
        usd=total.usd,
        usd_before=change.usd_before,
        usd_after=change.usd_after,
        unpriced=total.unpriced,
    )


def period_names(change: SpendChange) -> list[str]:
    """The two periods of a change, such as "4 to 17 Dec 2026"."""
    names = []
    for default, ends in zip(("before", "after"), change.causes.attrs["periods"], strict=True):
        first, last = map(pd.Timestamp, ends)
        if pd.isna(first):
            names.append(f"the calls {default}")
        elif first.tz:  # a period that is not made of whole days
            names.append(f"{page.formatted(first)} to {page.formatted(last)}")
        else:
            names.append(page.days(first.date(), last.date()))
    return names


def _answer(
    billed: pd.DataFrame, problems: pd.DataFrame | None, more: str, **values: object
) -> None:
    settings = page.current.settings
    said = statement_of(
        billed,
        problems=problems,
        **settings.prices,
    )
    page.answer("**{headline}**" + more, headline=said.headline, **values)
    if said.notes and not page.current.lack:
        show_notes(said.notes)


def show_notes(notes: list[Note]) -> None:
    """List what a total leaves out and why it may differ, with the smaller notes folded."""
    shown = [note for note in notes if not note.minor][:_OPEN_NOTES]
    items = [f"<li>{page.with_code(str(note))}</li>" for note in notes]
    markup = f"<ul>{''.join(items[: len(shown)])}</ul>"
    if rest := items[len(shown) :]:
        summary = f"<summary>{words.count(len(rest), 'smaller note')} on this total</summary>"
        markup += f"<details>{summary}<ul>{''.join(rest)}</ul></details>"
    page.emit(f'<div class="notes">{markup}</div>', "\n".join(map(str, notes)))


def repriced(before: pd.DataFrame, after: pd.DataFrame) -> None:
    """Compare two bills of the same calls, `before` and `after`, over the calls that both price."""
    both = before["usd"].notna() & after["usd"].notna()
    if not both.any():
        page.say("No call has a price on both sides, so there is nothing to compare.")
        return
    template = "The same calls would cost **{after:usd}** instead of {before:usd}."
    if abs((after["usd"] - before["usd"]).sum()) < 1e-9:
        template = "The same calls would cost {after:usd} either way."
    if (before["priced_as"] != after["priced_as"])[both].any():
        template += " The token counts are not rescaled, though models count text differently."
    if others := calls_in(before)[(left_out(before) + left_out(after)) > 0].sum():
        template += " That leaves out {others:#call} that could not be priced."
    page.say(
        template,
        before=before.loc[both, "usd"].sum(),
        after=after.loc[both, "usd"].sum(),
        others=others,
    )


def stated(billed: pd.DataFrame) -> None:
    """Say how many calls of `billed` agree with the cost that their source states, and why not."""
    rows = guarded(reconcile)(billed)
    if page.needs(rows, "stated costs", to_show="a check against the provider's own figure"):
        template = "For {n:#call}, the source gives a cost of its own. "
        if (priced := rows["usd"].count()) < len(rows):
            template += "labkit could price {priced:#call} of those. "
        page.say(
            template + "labkit's figure is within 1% of the source's for **{agree}** of them.",
            agree="all" if rows["agrees"].all() else f"{rows['agrees'].sum():,}",
            n=len(rows),
            priced=priced,
        )
        reasons = rows[~rows["agrees"]].groupby("why")
        sums = reasons[["usd", "usd_charged", "usd_own_estimate"]].sum(min_count=1)
        if len(sums):
            tables.table(sums.assign(calls=reasons.size()))


def plan(billed: pd.DataFrame, plan_usd: float | None) -> None:
    """Compare each month of `billed` with a subscription of `plan_usd` a person and month."""
    if plan_usd is None:
        return
    zone = page.current.zone
    months = spend_by(billed, "month", tz=zone)[["calls", "unpriced", "usd"]]
    people = billed["user"].groupby(keys_of(billed, "month", zone)).nunique(dropna=False)
    months = months.assign(people=people, usd_plan=people * float(plan_usd))
    page.say("A month that the source covers only in part is still charged a whole plan here.")
    tables.table(months.assign(times_the_plan=(months["usd"] / months["usd_plan"]).round(2)))
