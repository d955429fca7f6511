"""The bill, shared among the pieces of content that it paid for."""

import numpy as np
import pandas as pd

from labkit.analysis.context.charges import ZONES, carrying_costs, known
from labkit.analysis.context.content import Floats, sum_by
from labkit.analysis.context.layout import carried
from labkit.analysis.context.profile import Profile, profile_of
from labkit.billing import bill
from labkit.billing.snapshots import SnapshotLike
from labkit.records import LabkitError
from labkit.threads.table import Calls

REST = "fees, and output with no call of its own"
_OF_CALL = ["conversation", "turn", "source", "exchange", "agent_type"]
_OF_PIECE = ["kind", "name", "detail", "tokens", "turns_carried"]
_NOTHING = 1e-12  # dollars that only rounding leaves


def context_costs(
    traffic: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """A row for each piece of content: what it cost to produce and to carry in later prompts.

    `usd` sums to the bill. docs/context.md describes the columns and the method.
    """
    profile = profile_of(traffic)
    billed = bill(profile.turns, snapshot=snapshot, as_model=as_model)
    unpriced = (billed["usd"].isna() & (billed["price_basis"] != "failed")).to_numpy(float)
    parts = [*ZONES.values(), "usd_output"]
    billed[parts] = billed[parts].where(billed["usd"].notna())

    pieces, layout = profile.pieces, profile.layout
    row, share = pieces["row"].to_numpy(np.intp), pieces["share"].to_numpy(float)
    producing = share * known(billed, "usd_output")[row]
    usd = producing + carrying_costs(layout, billed, len(pieces))
    unknown = carried(layout, unpriced, len(pieces)).round() + (share > 0) * unpriced[row]
    table = pieces[[*_OF_PIECE, "row"]].assign(
        usd=np.where((unknown > 0) & (usd < _NOTHING), np.nan, usd),
        unpriced=unknown > 0,
        repeats=_repeats(profile),
        used=_used(pieces),
    )
    shown = (pieces["tokens"] > 1e-6) | (usd > _NOTHING)
    table = pd.concat([table[shown], _rest(profile, billed, producing)])
    table = table.sort_values("row", kind="stable", ignore_index=True)
    table = profile.turns[_OF_CALL].iloc[table.pop("row")].reset_index(drop=True).join(table)
    return table.astype({"kind": "str", "name": "str", "detail": "str", "used": "boolean"})


def context_by_turn(traffic: Calls, conversation: int) -> pd.DataFrame:
    """A row for each turn of a conversation: its prompt's tokens by kind, and `compacted`."""
    profile = profile_of(traffic)
    turns, layout = profile.turns, profile.layout
    rows = np.flatnonzero(profile.counted & (turns["conversation"] == conversation).fillna(False))
    if not len(rows):
        raise LabkitError(f"there is no conversation {conversation!r} with token counts")
    kinds, names = pd.factorize(profile.pieces["kind"])
    columns = {}
    for code, name in enumerate(names):
        so_far = np.append(0, np.cumsum(layout.tokens * (kinds[layout.piece] == code)))
        columns[name] = (so_far[layout.last[rows]] - so_far[layout.first[rows]]).round()
    table = pd.DataFrame(columns, pd.Index(turns["turn"].iloc[rows], name="turn"))
    table = table.loc[:, table.any()].assign(compacted=profile.compacted[rows])
    return table[~table.index.duplicated(keep="last")].sort_index()


def _rest(profile: Profile, billed: pd.DataFrame, producing: Floats) -> pd.DataFrame:
    """What each call cost beyond its prompt and its reply."""
    row = profile.pieces["row"].to_numpy(np.intp)
    placed = sum_by(row, producing, len(billed))
    for count, part in ZONES.items():
        placed += known(billed, part) * (known(billed, count) > 0)
    rest = billed["usd"].fillna(0).to_numpy(float) - placed
    rows = np.flatnonzero(np.abs(rest) > _NOTHING)
    tokens = known(billed, "output") * billed["turn"].isna().to_numpy()
    fields = {"kind": "unseen", "name": REST, "turns_carried": 0, "unpriced": False}
    sizes = {"row": rows, "tokens": tokens[rows], "usd": rest[rows]}
    return pd.DataFrame(sizes | fields | {"repeats": False})


def _repeats(profile: Profile) -> pd.Series:
    """Tool results that their conversation had already been given, since its last compaction."""
    pieces, turns = profile.pieces, profile.turns
    stretch = pd.Series(profile.compacted, turns.index).iloc[profile.order]
    stretch = stretch.groupby(turns["conversation"]).cumsum().sort_index()
    results = pieces[(pieces["kind"] == "tool_result") & (pieces["media"] == 0)]
    rows = results["row"].to_numpy(np.intp)
    keys = results[["name", "detail", "digest"]].assign(
        conversation=turns["conversation"].array[rows], stretch=stretch.array[rows]
    )
    return keys.duplicated().reindex(pieces.index, fill_value=False)


def _used(pieces: pd.DataFrame) -> pd.Series:
    """For a tool's definition, whether any call in the traffic asked for that tool."""
    called = pieces.loc[pieces["kind"].isin(["assistant", "tool_result"]), "name"].dropna().unique()
    return pieces["name"].isin(called).where(pieces["kind"] == "tools")
