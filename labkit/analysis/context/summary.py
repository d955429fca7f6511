"""A table of pieces in brief: by group, in a sentence, and without its names."""

import pandas as pd

from labkit.analysis.context.costs import REST
from labkit.billing.certainty import dollars

_PLAIN = {
    "system": "the system prompt",
    "tools": "tool definitions",
    "user": "users' messages",
    "assistant": "the model's replies",
    "reasoning": "reasoning",
    "injected": "text that the agent added",
    "summary": "summaries",
    "tool_result": "tool results",
}


def totals_by(pieces: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Dearest first."""
    groups = pieces.groupby(by, dropna=False)
    table = pd.DataFrame({"pieces": groups.size(), "tokens": groups["tokens"].sum().round()})
    table = table.astype(int).assign(usd=groups["usd"].sum(min_count=1))
    table["share"] = table["usd"] / table["usd"].sum()
    return table.sort_values(["usd", "tokens"], ascending=False).reset_index()


def context_summary(pieces: pd.DataFrame) -> str:
    """The three largest costs, and how much of the bill the source does not show."""
    total, seen = pieces["usd"].sum(), pieces[pieces["kind"] != "unseen"]
    if not total:
        return "None of these calls has a price, so their pieces have sizes but no cost."
    named = (seen["kind"] == "tool_result") & seen["name"].notna()
    labels = ("results of " + seen["name"]).where(named, seen["kind"].map(_PLAIN))
    largest = seen["usd"].groupby(labels).sum().nlargest(3)
    listed = [f"{what} ({dollars(usd)}, {usd / total:.0%})" for what, usd in largest.items() if usd]
    hidden = pieces.loc[pieces["kind"] == "unseen", "usd"].sum() / total
    sentences = [f"The largest costs are {'; '.join(listed)}."] if listed else []
    share = f"{hidden:.0%}" if hidden >= 0.01 else "Under 1%"
    sentences += [
        f"{share} of the bill is unseen, which means counted but with no text in the source."
    ]
    if pieces["unpriced"].any():
        sentences += ["Some calls have no price and add nothing to these figures."]
    return " ".join(sentences)


def with_aliases(pieces: pd.DataFrame) -> pd.DataFrame:
    """Each tool, file, command and agent type as a number, the same wherever it stands."""
    words = {"name": "tool", "detail": "item", "agent_type": "agent", "source": "source"}
    aliases = {}
    for column, word in words.items():
        private = pieces[column].where(pieces[column] != REST)
        numbers = pd.Series(pd.factorize(private)[0] + 1, pieces.index).astype("str")
        aliases[column] = (f"{word} " + numbers).where(private.notna(), pieces[column])
    return pieces.assign(**aliases)
