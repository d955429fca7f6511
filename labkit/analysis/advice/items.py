"""The table of `savings` as a person reads it, in the terminal and on a page alike."""

from typing import NamedTuple

import pandas as pd

from labkit.billing.totals import left_out
from labkit.records.words import count, dollars

MODEL_LEVERS = ("newer", "smaller")
AMOUNTS = ["usd_saved_cash", "usd_low_cash", "usd_high_cash"]
AMOUNTS += ["usd_saved_plan", "usd_low_plan", "usd_high_plan"]


class Advice(NamedTuple):
    """One thing to change. Its amounts are words, such as "up to $28.27"."""

    change: str
    saving: str  # money and subscription usage in one phrase
    cash: str  # "" if it saves none
    plan: str  # use that a subscription covers, at list prices; "" if it saves none
    why: str
    assumes: str
    changes_model: bool
    steps: list[str]  # sentences, with what to paste between backticks; one for each switch


def advice_items(savings: pd.DataFrame) -> list[Advice]:
    """The changes that keep the model, most cash first, then all changes of model as one item."""
    changes = savings.dropna(subset="usd_saved")
    changes = changes.sort_values("usd_saved_cash", ascending=False, kind="stable")
    moves = changes[changes["lever"].isin(MODEL_LEVERS)]
    items = [_item(changes.loc[[row]]) for row in changes.index.drop(moves.index)]
    return [*items, _item(moves)] if len(moves) else items


def _item(rows: pd.DataFrame) -> Advice:
    first = rows.iloc[0]
    change, why, steps = first["change"], first["why"], [first["how"]]
    if len(rows) > 1:
        change = "Switch to newer or smaller models, if they prove good enough."
        why = f"The saving is the sum of {len(rows)} switches, listed in order of money saved:"
        steps = [
            f"{row.change} That saves {saving_in_words(rows.loc[[row.Index]])}. {row.how}"
            for row in rows.itertuples()
        ]
    amounts = saving_in_words(rows), _range(rows, "cash"), _range(rows, "plan")
    return Advice(change, *amounts, why, first["assumes"], first["lever"] in MODEL_LEVERS, steps)


def saving_in_words(rows: pd.DataFrame) -> str:
    """What these rows save, such as "up to $3.10, plus $5 to $8 of subscription usage"."""
    return cash_and_plan(_range(rows, "cash"), _range(rows, "plan"))


def cash_and_plan(cash: str, plan: str) -> str:
    parts = [cash, plan and f"{plan} of subscription usage"]
    return ", plus ".join(filter(None, parts)) or "nothing"


def _range(rows: pd.DataFrame, part: str) -> str:
    low, high = rows[f"usd_low_{part}"].sum(), rows[f"usd_high_{part}"].sum()
    if not abs(high) > 1e-9:
        return ""
    if dollars(low) == dollars(high):
        return dollars(high)
    return f"{dollars(low)} to {dollars(high)}" if low > high / 100 else f"up to {dollars(high)}"


def how_to_read(items: list[Advice]) -> str:
    """What the amounts of these items mean, and how the list is ordered."""
    said = ["Each saving is an estimate: a best case, or a likely range."]
    if len(items) > 1 and items[-1].changes_model:
        said.append("Changing models comes last, because you need to check their answers first.")
    if any(item.plan for item in items):
        said.append(
            "Saving subscription usage does not lower your invoice, but you reach the "
            "subscription's limits later."
        )
    return " ".join(said)


def together_sentence(savings: pd.DataFrame) -> str:
    """What all the changes save together, a month and by person. It may be empty."""
    return "".join(savings.loc[savings["lever"] == "together", "why"])


def no_saving(billed: pd.DataFrame) -> str:
    """What to say when `savings` has no row."""
    if billed["usd"].isna().all():
        return "labkit cannot work out any saving, because no call has a price."
    said = "None of the changes that labkit tries would lower this bill by 1%."
    if unpriced := left_out(billed).sum():
        said += f" It could not judge {count(unpriced, 'call')} with no price."
    return said
