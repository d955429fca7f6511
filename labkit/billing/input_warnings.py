"""Signs in a bill that its input was not what the user meant, or its dollars not what was paid."""

from collections.abc import Iterator

import pandas as pd

from labkit.billing.columns import equals
from labkit.billing.listings import price_of
from labkit.billing.snapshots import Snapshot
from labkit.records.usage import INPUTS

_AGENTS = ("claude", "codex", "gemini-cli", "qwen", "opencode", "pi", "cline", "roo", "cursor")


def plan_note(billed: pd.DataFrame) -> str | None:
    """A sentence for a bill whose calls were, or may have been, made under a flat-rate plan."""
    if equals(billed, "subscription", True).any():
        return "Calls made under a subscription are shown at their API list-price equivalent."
    plan_unknown = billed.loc[~equals(billed, "subscription", False), "format"].dropna().unique()
    if any(name.startswith(_AGENTS) for name in plan_unknown):
        return (
            "The logs do not name the plan. Under a subscription, read these figures as the API "
            "list-price equivalent, not as what was paid."
        )
    return None


def doubts(billed: pd.DataFrame, snapshot: Snapshot) -> Iterator[str]:
    """A sentence for each idle overlay rule, unknown provider and impossible prompt."""
    used = "; ".join(["", *billed["price_rules"].dropna().unique(), ""])
    if idle := [rule.id for rule in snapshot.overlay if f"; {rule.id}; " not in used]:
        more = f" and {len(idle) - 3:,} more" if len(idle) > 3 else ""
        yield f"Overlay rules that changed no call's price: {'; '.join(idle[:3])}{more}."

    unpriced = billed.loc[billed["price_basis"] == "no_price", ["provider", "model"]].dropna()
    for provider, model in unpriced.drop_duplicates().head(3).itertuples(index=False):
        found = price_of(model, snapshot=snapshot)
        if found and not price_of(model, provider=provider, snapshot=snapshot):
            yield f"{model} has a price at {found.provider}, but none at {provider!r}."

    single = billed[(billed["format"] == "table") & (billed["requests"] == 1)]
    for name, size in single[INPUTS].sum(axis=1).groupby(single["priced_as"]).max().items():
        found = price_of(name, snapshot=snapshot)
        if found and found.context_window and size > found.context_window:
            yield (
                f"A row of {size:,} input tokens is priced as one prompt, though {name} takes "
                f"{found.context_window:,}. If a row sums several calls, map `requests`."
            )
