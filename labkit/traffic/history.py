"""The calls that earlier ingests saw and the sources no longer hold. See docs/history.md."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labkit.readers.file import File, Refusal
from labkit.records import INPUTS, LabkitError
from labkit.records.call import UNLOGGED
from labkit.traffic import deduplicate, parquet, table
from labkit.traffic.combine import counted_once
from labkit.traffic.scan import Located
from labkit.traffic.unattributed_usage import evidence

_COMPARED = ["call_id", "format", "output", "session", "model", "raw_finish"]
_CALL = ["format", "kind", "time", "model", "session", "prompt", "output"]
_GROUP = ["format", "kind", *deduplicate.GROUP, "call_id"]
_NEVER_FALL = [*INPUTS, "output", "requests"]  # when an export is saved again
# The id of a row that is kept beside another account's: its own id, its place and a number that it
# shares with the other rows of its export.
_KEPT_APART = r"^(?P<call_id>.*)#\d+#earlier-(?P<export>\d+)$"


class History(NamedTuple):
    now: pa.Table  # the turns table of the sources alone
    ever: pa.Table  # the same with every call that they once held
    gone: pa.Table  # the rows of `ever` that come from earlier tables
    evidence: pa.Table  # what its unattributed usage was worked out from
    replaced: pa.Table  # earlier rows of exports that gave way to newer figures
    kept_apart: int  # earlier rows of exports that this run took for another account's
    problems: list[Located]  # those stored for the sources of `gone` that are themselves gone

    @property
    def calls_gone(self) -> int:
        now, ever = (int((~table.is_among(rows["kind"], UNLOGGED)).sum()) for rows in self[:2])
        return max(0, ever - now)


def history(everything: pa.Table, earlier: list[Path]) -> History:
    """Old rows are counted with the new as one more source, so a call in both counts once."""
    now, places = counted_once(everything)
    proof = evidence(everything, places)
    # An earlier release may have taken for a call what is now known to be a copy.
    repeats = table.without(everything, places)
    live = table.stack([now, proof, repeats.select(now.column_names)])
    problems: list[Located] = []
    old, was, new = _missing(live, earlier, problems)
    if not len(old):
        return History(now, now, old, proof, old, 0, [])
    pairs = _pairs(was, new)
    was["paired"] = was.index.isin(pairs["place_x"])
    new["paired"] = new.index.isin(pairs["place_y"])
    # Only their names keep two people's exports apart, so a row does not give way to one with none.
    named = pairs["place_x"][pairs["user_x"].notna() & pairs["user_y"].isna()]
    named = was.index.isin(named) & was["format"].str.contains(deduplicate.SUMS_BY_KEY)
    left = was.index[~was["paired"] | named]
    outdated, ids = _saved_again(was[was["is_sum"]], new[new["is_sum"]])
    stays = left.difference(outdated).difference(_cut_short(was, new)).to_numpy()
    kept = table.updated(old, {place: {"call_id": id} for place, id in ids.items()})
    kept = table.with_caveat(kept, _maybe_outdated(was, new), "maybe_a_copy").take(stays)
    ever, places = counted_once(everything, kept)
    both = table.stack([everything.select(old.column_names), kept])
    gone = places >= len(everything)
    dropped = left.difference(stays[places[gone] - len(everything)])
    replaced = old.take(dropped[was["is_export"][dropped]].to_numpy())
    lost = ever.filter(gone)
    deleted = {*lost["source"].unique().to_pylist()} - {*live["source"].unique().to_pylist()}
    problems = [problem for problem in dict.fromkeys(problems) if problem[0] in deleted]
    return History(now, ever, lost, evidence(both, places), replaced, len(ids), problems)


def _missing(
    live: pa.Table, earlier: list[Path], problems: list[Located]
) -> tuple[pa.Table, pd.DataFrame, pd.DataFrame]:
    """The earlier rows that no id in `live` accounts for, and both sides in a form to compare.

    The problems that were stored with them are added to `problems`.
    """
    found: list[pa.Table] = []
    sources: set[str] = set()
    compared, is_new = live.select(_COMPARED).combine_chunks(), np.ones(len(live), bool)
    for path in filter(Path.exists, earlier):
        try:
            # The ids are looked up all at once, since each look-up hashes all of `live`.
            batches = parquet.batches(File(path), [], ["call_id", "kind"])
            ids = pa.chunked_array(
                [c for b in batches for c in b["call_id"].chunks], "large_string"
            )
            ahead = pc.index_in(ids, live["call_id"], skip_nulls=True)
            for batch in parquet.batches(File(path), problems):
                sources.update(batch["source"].unique().to_pylist())
                places = _still_logged(compared, batch, ahead[: len(batch)])
                ahead = ahead[len(batch) :]
                is_new[places[places >= 0]] = False
                found.append(batch.filter(places < 0))
        except Refusal as error:
            raise LabkitError(f"{path}: {error}; move it away, or give --forget") from None
    old = table.stack(found)
    staying = sources.intersection(live["source"].unique().to_pylist())
    is_new &= len(old) > 0  # with nothing to compare them to, no new rows are needed
    was, new = _comparable(old, staying), _comparable(live.filter(is_new), staying)
    was = was.drop_duplicates()  # a run that was killed may have left a row in both tables
    # A log that had lost its head may have shown unattributed usage for calls that it has again.
    restored = was["source"].isin(new["source"][new["session"].notna()]) & was["session"].isna()
    return old, was[~(restored & (was["kind"] == UNLOGGED))], new


def _still_logged(live: pa.Table, old: pa.Table, places: pa.ChunkedArray) -> np.ndarray:
    """For each old row, the position of the live row that still holds all of it, or -1.

    An export's rows are never matched in this way, since their figures may have changed.
    """
    same = ~table.is_like(old["format"], parquet.EXPORTS)
    for name in _COMPARED:
        was, now = old[name], live[name].take(places)
        same = pc.and_(same, pc.or_kleene(was.is_null(), pc.equal(was, now)))
    return pc.if_else(same, places, -1).fill_null(-1).to_numpy()


def _comparable(rows: pa.Table, staying: set[str]) -> pd.DataFrame:
    """The columns by which old and new rows are paired.

    Only rows with the same `file` are paired. It is missing for a source that is not among those
    `staying`, since a file that has gone may have come back under another name.
    """
    frame = table.picked(rows, [*_GROUP, *_NEVER_FALL, "source", "exchange", "prompt"])
    is_export = frame["format"].str.contains(parquet.EXPORTS)
    frame.loc[is_export & (frame["kind"] == "embedding"), "kind"] = "generation"  # as 0.3.0 had it
    is_call = ~is_export & frame["time"].notna()  # which is the same call in any file
    frame["file"] = frame["source"].where(frame["source"].isin(staying) & ~is_call)
    of_a_period = (frame["requests"] != 1) | (frame["time"] == frame["time"].dt.floor("h"))
    return frame.assign(is_export=is_export, is_sum=is_export & of_a_period & frame["time"].notna())


def _pairs(was: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Each old row with at most one new row that has the same time, model and counts.

    A spreadsheet drops the seconds when it saves a table, so a time with none fits its minute.
    """
    keys = ["file", *_CALL]

    def by_minute(rows: pd.DataFrame, paired: pd.Series) -> pd.DataFrame:
        rows = rows[rows["is_export"] & ~rows.index.isin(paired)]
        minute = rows["time"].dt.floor("min")
        return _numbered(rows.assign(time=minute, no_seconds=rows["time"] == minute), keys)

    exact = _numbered(was, keys).merge(_numbered(new, keys), on=[*keys, "nth"])
    near = by_minute(was, exact["place_x"]).merge(
        by_minute(new, exact["place_y"]), on=[*keys, "nth"]
    )
    return pd.concat([exact, near[near["no_seconds_x"] | near["no_seconds_y"]]], ignore_index=True)


def _saved_again(was: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.Index, dict[int, str]]:
    """Tell an export that was saved again from another account's export in its place.

    Of the old rows that are not `paired` with an equal new one, it gives those that newer figures
    replace, and new ids for those that must stay beside them.
    """
    marks = was["call_id"].str.extract(_KEPT_APART)
    was["call_id"] = marks["call_id"].fillna(was["call_id"]).replace("", None)
    was["export"] = marks["export"].fillna("0").astype(int)
    export = ["source", "export"]
    # An export that is saved again agrees with the old one on the periods that had ended.
    # Any two accounts agree on an idle period.
    was["agrees"] = was["paired"] & (was["prompt"] > 0)
    was["agrees"] = was.groupby(export)["agrees"].transform("any")
    was["rival_agrees"] = was.groupby("source")["agrees"].transform("any")
    # A row that was kept apart may be back, if an older export took its place for a while.
    was["is_back"] = was["paired"] & (was["export"] > 0)
    was["is_back"] = was.groupby(["source", *_GROUP], dropna=False)["is_back"].transform("any")
    was = was[~was["paired"]]
    new = new.sort_values("paired", kind="stable")
    keys = ["file", *_GROUP]
    pairs = _numbered(was, keys + export).merge(
        _numbered(new, [*keys, "source"]), on=[*keys, "nth"], suffixes=("", "_new")
    )
    before, after = (
        pairs[[name + end for name in _NEVER_FALL]].to_numpy(float) for end in ("", "_new")
    )
    is_taken = pairs["paired_new"] & ~(pairs["agrees"] & pairs["is_back"])
    pairs["falls"] = (after < before).any(axis=1) | is_taken
    # Nor does it lose a row, except for periods before its first.
    periods = new.groupby("file")["time"].agg(["min", "max"]).reindex(was["file"])
    first, last = periods["min"].array, periods["max"].array
    was = was.assign(
        overlaps=was["time"].between(first, last),
        vanished=(was["time"] >= first) & ~was.index.isin(pairs["place"]),
    )
    lost_rows = was.groupby(export)[["overlaps", "vanished"]].transform("any").all(axis=1)
    renamed, by_export = pairs["file"].isna(), pairs.groupby(export)
    several = by_export["time"].transform("nunique") > 1
    suspect = by_export["falls"].transform("any") | pairs["rival_agrees"] | (renamed & several)
    suspect |= pairs["place"].map(lost_rows)
    grown = pairs[~pairs["falls"] & (pairs["agrees"] | ~suspect)]
    grown = grown.sort_values(["agrees", "prompt"], ascending=False)  # the likeliest is replaced
    outdated = pd.Index(grown.drop_duplicates("place_new")["place"])
    # An older copy of an export, under another name, is left to the rule for overlapping exports.
    older_copy = renamed & pairs["agrees"] & pairs["call_id"].notna()
    was = was.drop(outdated)
    was["foreign"] = was.index.isin(pairs["place"][~older_copy])
    # Once an export is known to be another account's, so are its rows for other periods.
    whole = was.groupby(export)["foreign"].transform("any") | lost_rows.loc[was.index]
    apart = was[(was["foreign"] | (whole & ~was["agrees"])) & (was["export"] == 0)]
    number = int(marks["export"].astype(float).fillna(0).to_numpy().max(initial=0)) + 1
    ids = {at: f"{id}#{at}#earlier-{number}" for at, id in apart["call_id"].fillna("").items()}
    return outdated, ids


def _cut_short(was: pd.DataFrame, new: pd.DataFrame) -> pd.Index:
    """The last rows of tables of calls that were read while they were being written."""
    keys = ["source", "exchange", *_GROUP]
    old, now = (
        rows[rows["is_export"] & ~rows["is_sum"] & ~rows["paired"] & rows["time"].notna()]
        for rows in (was, new)
    )
    old = old[old["exchange"] == was.groupby("source")["exchange"].transform("max")[old.index]]
    pairs = old.reset_index(names="place").merge(now, on=keys)
    falls = (pairs["prompt_y"] < pairs["prompt_x"]) | (pairs["output_y"] < pairs["output_x"])
    return pd.Index(pairs.loc[~falls, "place"])


def _maybe_outdated(was: pd.DataFrame, new: pd.DataFrame) -> pd.Series:
    """The old sums with no date whose file now has other sums, of a later state or period."""
    keys = ["source", "model"]
    old, now = (
        rows[rows["is_export"] & rows["time"].isna() & (rows["requests"] != 1) & ~rows["paired"]]
        for rows in (was, new)
    )
    return old.reset_index(names="place").merge(now[keys].drop_duplicates())["place"]


def _numbered(rows: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The rows with their `place`, and as `nth` their number among those that agree in `names`."""
    nth = rows.groupby(names, dropna=False).cumcount()
    return rows.assign(nth=nth).reset_index(names="place")
