"""Sentences about the prompt cache, and what would lower the cost."""

import pandas as pd

from labkit.analysis.advice.catalogue import catalogue
from labkit.analysis.advice.items import advice_items, how_to_read, no_saving, together_sentence
from labkit.billing.totals import calls_in
from labkit.records.labels import value_label
from labkit.views import page
from labkit.views.text import macros


def advice(savings: pd.DataFrame, billed: pd.DataFrame) -> None:
    """Show the advice as a short table, whose rows open to the reason and the setting to paste.

    savings: the table from `labkit.savings`.
    billed: the bill of the same traffic, from `labkit.bill`.
    """
    items = advice_items(savings)
    if not items:
        page.say(no_saving(billed))
        return
    lines = (f"{item.change} Saves {item.saving}. {' '.join(item.steps)}" for item in items)
    page.emit(macros("advice").table(items), "\n".join(lines))
    page.say("{key}", key=how_to_read(items))
    if together := together_sentence(savings):
        page.say("{together}", together=together)


def breaks(found: pd.DataFrame, savings: pd.DataFrame, billed: pd.DataFrame) -> None:
    """Say how often the prompt cache broke, what that cost, and what the main cause was.

    found: the table from `labkit.cache_breaks`.
    savings: the table from `labkit.savings`.
    billed: the bill of the same traffic, from `labkit.bill`.
    """
    counted = calls_in(billed)[billed["cache_read"].notna() & (billed["requests"] == 1)].sum()
    lost, unknown = found["usd_lost"].sum(min_count=1), found["usd_lost"].isna().sum()
    if len(found):
        by_cause = found.groupby("cause")[["usd_lost", "tokens_lost"]].sum()
        cause = by_cause.sort_values(["usd_lost", "tokens_lost"]).index[-1]
        words = "The prompt cache broke **{n:#time}**"
        words += ", which cost **{lost:usd}** extra. " if lost >= 0 else ". "
        if cause == "unexplained":
            words += "For the largest part of the loss, the source shows no cause."
            if not billed["has_request"].any():
                words += " To look for one, run the agent under `labkit record`."
        else:
            words += f"The main cause is that {value_label('cause', cause).lower()}."
        if compactions := (found["preceded_by"] == "a compaction").sum():
            words += f" Of all the breaks, {compactions:,} came just after a compaction."
    elif counted and not billed[["cache_read", "cache_write"]].sum().any():
        words = (
            "**The prompt cache was never used** in the {counted:#call} with cache counts. "
            "Caching may be off, the prompts may be too short or too different for it, "
            "or a gateway may not pass its counts on."
        )
    elif counted:
        words = "The prompt cache did not break in the {counted:#call} with cache counts."
    else:
        words = "These calls have no cache counts, so labkit cannot tell whether the cache broke."
    page.answer(words, n=len(found), lost=lost, counted=counted)
    remedies = [name for name, lever in catalogue().levers.items() if lever.mends_breaks]
    for best in advice_items(savings[savings["lever"].isin(remedies)])[:1]:
        words = (
            "**{best.change}** That would have saved {best.saving}. {best.why} {best.steps[0]:own}"
        )
        page.say(words, best=best)
    if unknown:
        page.caveat("The cost of {n:#break} is unknown, for lack of a price or a count.", n=unknown)
    page.headline(breaks=len(found), usd_lost=lost, usd_saved=savings["usd_saved"].max())
