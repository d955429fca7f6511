"""The table of `context_costs` in brief: its totals, and what most of the bill paid for."""

import pandas as pd

from labkit.analysis.context.profile import START
from labkit.records.labels import value_label
from labkit.records.words import dollars, percent


def totals_by(pieces: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The most expensive first. A `tool` is its definition, its calls and its results together."""
    of_tool = pieces["kind"].isin(["tools", "assistant", "tool_result"])
    groups = pieces.assign(tool=pieces["name"].where(of_tool)).groupby(by, dropna=False)
    table = pd.DataFrame({"pieces": groups.size(), "tokens": groups["tokens"].sum().round()})
    table = table.astype(int).assign(usd=groups["usd"].sum(min_count=1))
    table["share"] = table["usd"] / table["usd"].sum()
    return table.sort_values(["usd", "tokens"], ascending=False).reset_index()


def context_summary(pieces: pd.DataFrame) -> str:
    """What most of the bill paid for, and how much of it the source does not show."""
    total = pieces["usd"].sum()
    if not total:
        cause = "has a price" if pieces["usd"].isna().all() else "cost anything"
        return f"None of these calls {cause}, so their messages have sizes but no cost."
    kinds = pieces.groupby("kind")["usd"].sum()
    hidden = kinds.pop("unseen") if "unseen" in kinds else 0
    kinds = kinds[kinds > 0].nlargest(2)
    largest = [
        f"{value_label('kind_in_a_sentence', str(kind))} ({dollars(usd)}, {percent(usd / total)})"
        for kind, usd in kinds.items()
    ]
    opening = "Of the text in the log, the bill" if hidden > kinds.min() else "The bill"
    sentences = [f"{opening} paid most for {', then for '.join(largest)}."] if largest else []
    for top in totals_by(pieces, ["tool"]).dropna(subset=["tool", "usd"]).head(1).itertuples():
        sentences.append(f"The most expensive tool was `{top.tool}` ({dollars(top.usd)}).")
    if hidden >= 0.01 * total:
        what = "text that was billed but is not in the log"
        if pieces.loc[pieces["name"] == START, "usd"].sum() > hidden / 2:
            what += ", such as the agent's built-in instructions"
        sentences.append(
            f"The total includes {dollars(hidden)} ({percent(hidden / total)}) for {what}."
        )
    return " ".join(sentences)
