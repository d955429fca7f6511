"""The bill, shared among the pieces of content that it paid for."""

import numpy as np
import pandas as pd

from labkit.analysis.context.content import sum_by
from labkit.analysis.context.files import files_of
from labkit.analysis.context.layout import ZONES, carried, carrying_costs, known
from labkit.analysis.context.profile import Profile, profile_of
from labkit.billing import bill
from labkit.billing.snapshots import Snapshot, SnapshotLike, load_snapshot
from labkit.billing.totals import left_out
from labkit.records import LabkitError
from labkit.traffic.derived import remembered
from labkit.traffic.threads.table import Calls

REST = "fees, and output with no call of its own"
_OF_CALL = ["conversation", "turn", "source", "exchange", "agent_type"]
_OF_PIECE = ["kind", "name", "detail", "tokens", "turns_carried", "tool_id"]
_OF_TEXT = ["row", "produced", "digest", "media"]
COLUMNS = [*_OF_CALL, *_OF_PIECE, "usd", "unpriced", "repeats", "used", "file"]
_NOTHING = 1e-12  # dollars that only rounding leaves


def context_costs(
    traffic: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """Share the bill among the messages, tool results and definitions that it paid for.

    traffic: what `labkit.load` returns, for agents' logs or recordings.
    snapshot, as_model: the prices, as for `labkit.bill`.

    There is a row for each piece of text, with its `kind`, its tool (`name`), the `file` that it
    shows and its size in `tokens`. `usd` is what it cost to produce, plus its share of each of the
    `turns_carried` prompts that held it, so `usd` sums to the bill. Tokens that the source counts
    and does not show have the kind `unseen`. docs/context.md lists all the columns.
    """
    pieces = priced_pieces(traffic, snapshot, as_model)
    return pieces[COLUMNS][pieces["counted"]].reset_index(drop=True)


def priced_pieces(traffic: Calls, snapshot: SnapshotLike, as_model: str | None) -> pd.DataFrame:
    """`context_costs`, with what finds each piece's text, and the pieces that no call `counted`.

    `asked_by` is the row of the call that asked for a tool's result, or else the piece's own row.
    """
    return remembered(traffic, _priced, load_snapshot(snapshot), as_model, keep=pd.DataFrame)


def _priced(traffic: Calls, prices: Snapshot, as_model: str | None) -> pd.DataFrame:
    profile = profile_of(traffic)
    billed = bill(profile.turns, snapshot=prices, as_model=as_model)
    unpriced = (left_out(billed) > 0).to_numpy(float)
    parts = [*ZONES.values(), "usd_output"]
    billed[parts] = billed[parts].where(billed["usd"].notna())

    pieces, layout = profile.pieces, profile.layout
    row, share = pieces["row"], pieces["share"]
    producing = share * known(billed, "usd_output")[row]
    usd = producing + carrying_costs(layout, billed, len(pieces))
    unknown = carried(layout, unpriced, len(pieces)).round() + (share > 0) * unpriced[row]
    table = pieces[[*_OF_PIECE, *_OF_TEXT, "folder"]].assign(
        usd=usd.mask((unknown > 0) & (usd < _NOTHING)),
        unpriced=unknown > 0,
        repeats=_repeats(profile),
        used=_used(pieces),
    )
    table = _with_stand_ins(table, profile)
    table["counted"] = (table["tokens"] > 1e-6) | (table["usd"] > _NOTHING)
    table = table[table["counted"] | ((table["digest"] > 0) | (table["media"] > 0))]
    table = pd.concat([_without_copies(table, profile), _rest(profile, billed, producing)])
    table = table.sort_values("row", kind="stable", ignore_index=True)
    table = table.join(profile.turns[[*_OF_CALL, "project"]], "row")
    table = table.astype(
        dict.fromkeys(["kind", "name", "detail", "tool_id"], "str") | {"used": "boolean"}
    )
    before = profile.previous[table["row"]]
    answers = (table["kind"] == "tool_result") & (before >= 0)
    files = files_of(table, table.pop("folder"), table.pop("project"))
    return table.assign(file=files, asked_by=table["row"].mask(answers, before))


def _without_copies(table: pd.DataFrame, profile: Profile) -> pd.DataFrame:
    """A request that was refused and then changed has the same new messages as the next one."""
    if table["counted"].all():
        return table
    calls = profile.turns[["source"]].assign(previous=profile.previous)
    counted_first = table.join(calls, "row").sort_values("counted", ascending=False, kind="stable")
    copies = counted_first.duplicated(["digest", "produced", *calls]).sort_index()
    return table[table["counted"] | table["produced"] | ~copies]


def context_by_turn(traffic: Calls, conversation: int) -> pd.DataFrame:
    """What each prompt of one conversation held: a row a turn, and a column of tokens a kind.

    traffic: what `labkit.load` returns.
    conversation: a number from the `conversation` column of `context_costs` or `task_calls`.

    The kinds are those of `context_costs`. `compacted` is true where a summary took the place of
    the history.
    """
    profile = profile_of(traffic)
    turns, layout = profile.turns, profile.layout
    own = (turns["conversation"] == conversation).fillna(False)
    rows = np.flatnonzero(own & profile.counted & ~profile.aside)
    if not len(rows):
        raise LabkitError(f"there is no conversation {conversation!r} with token counts")
    start, end = layout.first[rows].min(), layout.last[rows].max()
    first, last = layout.first[rows] - start, layout.last[rows] - start
    kinds, names = pd.factorize(profile.pieces["kind"])
    tokens, kinds = layout.tokens[start:end], kinds[layout.piece[start:end]]
    columns = {}
    for code, name in enumerate(names):
        so_far = np.append(0, np.cumsum(tokens * (kinds == code)))
        columns[name] = (so_far[last] - so_far[first]).round()
    table = pd.DataFrame(columns, pd.Index(turns["turn"].iloc[rows], name="turn"))
    table = table.loc[:, table.any()].assign(compacted=profile.compacted[rows])
    return table[~table.index.duplicated(keep="last")].sort_index()


def _with_stand_ins(table: pd.DataFrame, profile: Profile) -> pd.DataFrame:
    """What an agent leaves of a result that it clears or masks is charged to that result."""
    results = table.loc[table["kind"] == "tool_result", "tool_id"]
    again = table["tool_id"].isin(results[results.duplicated()].dropna())
    tools = table[again & (table["tool_id"] != table["name"])]
    keys = [tools["row"].map(profile.turns["conversation"]), "tool_id"]
    use = tools.groupby(keys, sort=False).ngroup()
    # Some servers give every call the same id, and then each result is a new one.
    called_once = (tools["kind"] == "assistant").groupby(use).transform("sum") <= 1
    use = use[(tools["kind"] == "tool_result") & called_once]
    use = use[use.duplicated(keep=False)]
    versions = table.loc[use.index].groupby(use)
    table.update(versions[["usd", "turns_carried"]].transform("sum", min_count=1))
    table.update(versions["unpriced"].transform("any"))
    return table.drop(use.index[use.duplicated()])


def _rest(profile: Profile, billed: pd.DataFrame, producing: pd.Series) -> pd.DataFrame:
    """What each call cost beyond its prompt and its reply."""
    placed = sum_by(profile.pieces["row"], producing, len(billed))
    for count, part in ZONES.items():
        placed += known(billed, part) * (known(billed, count) > 0)
    tokens = known(billed, "output") * billed["turn"].isna()
    usd = billed["usd"].fillna(0) - placed
    rest = pd.DataFrame({"row": billed.index, "tokens": tokens, "usd": usd})[usd.abs() > _NOTHING]
    rest = rest.assign(kind="unseen", name=REST, turns_carried=0, produced=True, digest=0, media=0)
    return rest.assign(unpriced=False, repeats=False, counted=True)


def _repeats(profile: Profile) -> pd.Series:
    """Tool results that their conversation had already been given, since its last compaction."""
    pieces, calls = profile.pieces, profile.turns[["conversation"]]
    compacted = pd.Series(profile.compacted).iloc[profile.order]
    calls = calls.assign(compactions=compacted.groupby(calls["conversation"]).cumsum())
    results = pieces[(pieces["kind"] == "tool_result") & (pieces["media"] == 0)].join(calls, "row")
    repeats = results.duplicated(["name", "detail", "digest", *calls])
    return repeats.reindex(pieces.index, fill_value=False)


def _used(pieces: pd.DataFrame) -> pd.Series:
    """For a tool's definition, whether any call in the traffic asked for that tool."""
    called = pieces.loc[pieces["kind"].isin(["assistant", "tool_result"]), "name"].dropna().unique()
    return pieces["name"].isin(called).where(pieces["kind"] == "tools")
