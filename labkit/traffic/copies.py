"""Find the copies that different sources have of one call, where they share no call id.

A "holder" is a file, or one original source within a DataFrame. Only rows of different holders are
compared, since a holder repeats a call only under the same call id.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labkit.readers import agents
from labkit.records.call import STATED_TOTAL
from labkit.traffic import table
from labkit.traffic.deduplicate import DERIVED, GROUP, SAME_COUNTS_WITHIN, name_and_date

Row = dict[str, Any]
SAME_ID_WITHIN = 3600e6  # microseconds between two programs' times for one response id
_NEIGHBOURS = 8  # calls on each side in time that a copy is compared with
_UNIQUE_ID = 16  # characters; a shorter id is a mock's
# What a log knows of a call, and a recording of the same call does not.
LOG_LABELS = ["session", "project", "agent", "agent_type", "user", "repo", "branch"]
LOG_LABELS += ["subscription", "limits"]
_OF_THE_LOG = [*LOG_LABELS, "call_id"]
_OF_THE_PRICE = ["cache_write_1h", "tier", "speed"]  # a copy that lacks these takes another's
_OF_A_COPY = ["request_hash", "duration", "status", "error", "finish", "output_chars"]
_COMPARED = ["format", "origin", "kind", "model", "response_id", "output", "has_body", "caveats"]
_COMPARED += ["requested_model", "source", "exchange", "stored", "time", "requests"]


@dataclass(eq=False)
class _Call:
    """The copies of one call, each from another holder."""

    copies: list[Row]

    @property
    def best(self) -> Row:
        return max(self.copies, key=_richness)

    @property
    def time(self) -> float:
        return next((copy["time"] for copy in self.copies if copy["time"]), 0)

    def accepts(self, row: Row, is_same: Callable[[Row, Row], bool]) -> bool:
        """Whether `row` is another copy. It must fit all, or one with no id could join two."""
        for copy in self.copies:
            same_id = row["response_id"] and row["response_id"] == copy["response_id"]
            if row["holder"] == copy["holder"] or not (same_id or _may_be_one(copy, row)):
                return False
        return any(is_same(copy, row) for copy in self.copies)


def merge_copies(rows: pa.Table) -> pa.Table:
    """Merge the copies that different sources have of one call, where they share no call id.

    `rows` are as `combine.gathered` gives them. The richest copy stays, and takes what a log knows
    of the session.
    """
    has_ids = rows["call_id"].null_count == rows["session"].null_count == 0
    if has_ids and len(pc.unique(rows["format"])) < 2:
        return rows
    calls = _matched([_Call([row]) for row in _possible_copies(rows)], _by_id, _same_response)
    calls = _matched(calls, _by_counts, _same_counts)
    if any(_has_placeholder(call.best) for call in calls):
        calls = _matched(calls, itemgetter("kind", "prompt"), _same_but_for_a_placeholder)
    stays = np.ones(len(rows), bool)
    changes: dict[int, Row] = {}
    for call in calls:
        if len(call.copies) > 1:
            best = call.best
            stays[[row["place"] for row in call.copies if row is not best]] = False
            givers = sorted(call.copies, key=lambda row: (_is_log(row), _richness(row)))
            taken = [*_OF_THE_LOG, *(name for name in _OF_THE_PRICE if best[name] is None)]
            changes[best["place"]] = {
                name: row[name] for row in givers for name in taken if row[name] is not None
            }
    doubted = [*_undated_lookalikes(calls), *_conflicting_sums(rows, calls, stays)]
    rows = table.with_caveat(table.updated(rows, changes), doubted, "maybe_a_copy")
    return table.kept(rows, stays)


def _possible_copies(rows: pa.Table) -> Iterator[Row]:
    """The rows that have a prompt as long as one of another holder, at about the same time."""
    keys = table.picked(rows, ["source", "format", "stored", "file"])
    # A Parquet table has each call once already, so it is one holder whatever its rows came from.
    if (is_parquet := rows["is_parquet"].to_numpy()).any():
        keys.loc[is_parquet, "source"] = keys[is_parquet].groupby("file")["source"].transform("min")
        keys.loc[is_parquet, "format"] = "turns"
    holder = keys.groupby(list(keys), dropna=False).ngroup().to_numpy()  # in no order of sources
    if not holder.any():
        return
    rows = table.with_column(rows, "time", rows["time"].cast(pa.int64()))
    near = table.picked(rows, ["prompt", "time", "format", "kind", "call_id", "session"])
    near = near.assign(holder=holder, no_id=near.pop("call_id").isna() | near.pop("session").isna())
    near = near[near.pop("kind") != STATED_TOTAL].sort_values(["prompt", "time"])
    undated = near["time"].isna().groupby(near["prompt"]).transform("any")
    apart = (near["prompt"].diff() != 0) | ((near["time"].diff() > SAME_ID_WITHIN) & ~undated)
    cluster = near.groupby(apart.cumsum())
    mixed = (cluster["format"].transform("nunique") > 1) | cluster["no_id"].transform("any")
    near = near[mixed & (cluster["holder"].transform("nunique") > 1)]
    near = near.sort_index().sort_values("holder", kind="stable")
    names = [*_COMPARED, *_OF_A_COPY, *_OF_THE_LOG, *_OF_THE_PRICE]
    chosen = rows.select(names).take(near.index.to_numpy())
    facts = near[["prompt", "holder"]].itertuples()
    for row, (place, prompt, held_by) in zip(table.records(chosen), facts, strict=True):
        yield row | {"place": place, "prompt": prompt, "holder": held_by}


def _matched(
    calls: list[_Call], key: Callable[[Row], Hashable], is_same: Callable[[Row, Row], bool]
) -> list[_Call]:
    """Merge the calls that have the same `key`, fit `is_same` and are in different holders.

    The holders are taken in turn. Each of a holder's calls joins the earlier call that is nearest
    in time, of those that it fits.
    """
    buckets: dict[Hashable, dict[int, list[_Call]]] = defaultdict(lambda: defaultdict(list))
    for call in calls:
        # By the richest copy, since a log's count of the output may be a placeholder.
        buckets[key(call.best)][call.copies[0]["holder"]].append(call)
    result = [call for held in buckets.pop(None, {}).values() for call in held]
    for by_holder in buckets.values():
        known: list[_Call] = []
        for held in by_holder.values():
            free, new = list(known), []
            for call in held:
                at = bisect_left(free, call.time, key=lambda other: other.time)
                around = range(max(0, at - _NEIGHBOURS), min(len(free), at + _NEIGHBOURS))
                fits = [n for n in around if all(free[n].accepts(c, is_same) for c in call.copies)]
                if fits:
                    nearest = min(fits, key=lambda n: abs(free[n].time - call.time))
                    free.pop(nearest).copies += call.copies
                else:
                    new.append(call)
            known = sorted(known + new, key=lambda call: call.time)
        result += known
    return result


def _by_id(row: Row) -> Hashable:
    return row["response_id"] and (row["response_id"], row["prompt"])


def _by_counts(row: Row) -> Hashable:
    return row["kind"], row["prompt"], row["output"] or 0


def _same_response(one: Row, other: Row) -> bool:
    """Whether rows with one response id are one call. A mock may repeat an id at other times."""
    unique = len(one["response_id"]) >= _UNIQUE_ID and "redacted" not in one["response_id"].lower()
    same_format = one["format"] == other["format"]
    agree = one["output"] == other["output"] and _same_model(one, other)
    if not agree and (same_format or not unique):
        return False  # else a log may hold a placeholder for the count, or an alias of the model
    if unique and one["request_hash"] == other["request_hash"] and _overlap(one, other):
        return True  # two recorders saw it, and each timed it in its own way
    if same_format and _differ(one, other, *_OF_A_COPY):
        return False
    if None in (one["time"], other["time"]):
        return unique or _same_file_name(one, other)
    return abs(one["time"] - other["time"]) <= (0 if same_format else SAME_ID_WITHIN)


def _overlap(*rows: Row) -> bool:
    if not all(row["time"] and row["duration"] for row in rows):
        return False
    return bool(max(row["time"] for row in rows) < min(map(_end, rows)))


def _end(row: Row) -> float:
    return row["time"] + (row["duration"] or 0) * 1e6


def _same_counts(one: Row, other: Row) -> bool:
    """Whether rows with the same token counts are one call."""
    if not _may_be_one(one, other):
        return False
    if None in (one["time"], other["time"]):  # a stored table keeps the place of each row
        return one["source"] == other["source"] and one["exchange"] == other["exchange"]
    apart = abs(one["time"] - other["time"])
    if one["format"] == other["format"]:
        one_lacks_session = (one["session"] is None) != (other["session"] is None)
        if one_lacks_session and one["format"] in agents.READERS:
            return _same_without_head(one, other)
        if not (one["prompt"] or _same_file_name(one, other)):
            return False  # failures have too little to tell them apart
        labels = "call_id", "session", "project", "user"
        return not (apart or _differ(one, other, *labels, *_OF_A_COPY))
    if _differ(one, other, "user") and _differ(one, other, "session"):
        return False
    apart = min(apart, abs(_end(one) - _end(other)))  # some sources date a call by its end
    if one["prompt"]:
        return apart <= SAME_COUNTS_WITHIN
    errors = {one["error"], other["error"]}  # a log may lack the code that tells these two apart
    same_error = errors == {"rate_limit", "quota"} or (one["error"] and len(errors) == 1)
    return apart <= (1e6 if same_error else 1000)


def _same_but_for_a_placeholder(one: Row, other: Row) -> bool:
    """Whether rows with the same prompt are one call, of whose output only one has the count."""
    return _has_placeholder(one) != _has_placeholder(other) and _same_counts(one, other)


def _has_placeholder(row: Row) -> bool:
    return "placeholder_output" in (row["caveats"] or "")


def _may_be_one(one: Row, other: Row) -> bool:
    """Whether nothing in the rows' models or response ids shows them to be different calls."""
    # A trace may give the id of the request, which cannot be compared with that of a response.
    of_request = {str(row["response_id"]).startswith("req_") for row in (one, other)}
    same_id = len(of_request) > 1 or not _differ(one, other, "response_id")
    return same_id and _same_model(one, other)


def _same_model(one: Row, other: Row) -> bool:
    """A log may name the model that was asked for, which may lack a date or have a prefix."""
    if not (one["model"] and other["model"]):
        return True
    name, date = name_and_date(one["model"])
    other_name, other_date = name_and_date(other["model"])
    asked_for = one["model"] == other["requested_model"] or other["model"] == one["requested_model"]
    return asked_for or (name == other_name and (date == other_date or not (date and other_date)))


def _same_without_head(one: Row, other: Row) -> bool:
    """A log that has lost its first lines names no session, so its ids differ at their start.

    It may have lost the line that a call starts at, too.
    """
    tail, other_tail = ((row["call_id"] or "").split(":")[-2:] for row in (one, other))
    return bool(abs(_end(one) - _end(other)) < 1000 or (one["call_id"] and tail == other_tail))


def _same_file_name(one: Row, other: Row) -> bool:
    """Whether the sources have one name, as a file and its compressed or stored copy have."""
    a, b = (re.sub(r"\.(gz|zst)$", "", PurePath(row["source"] or "").name) for row in (one, other))
    return a == b


def _differ(one: Row, other: Row, *names: str) -> bool:
    """Whether any of these columns is known in both rows, with different values."""
    return any(one[n] != other[n] and None not in (one[n], other[n]) for n in names)


def _undated_lookalikes(calls: list[_Call]) -> Iterator[int]:
    """The places of rows that may be copies: they have another holder's counts, and no time."""
    first: dict[Hashable, Row] = {}
    alone = [call.copies[0] for call in calls if call.copies[0]["prompt"]]
    for row in sorted(alone, key=lambda row: (row["time"] is None, row["holder"], row["place"])):
        other = first.setdefault(_by_counts(row), row)
        if row["time"] is None and row["holder"] != other["holder"] and _may_be_one(row, other):
            distinct = row["format"] == other["format"] and _differ(row, other, *_OF_A_COPY)
            if not distinct:
                yield row["place"]


def _conflicting_sums(rows: pa.Table, calls: list[_Call], stays: np.ndarray) -> Iterator[int]:
    """The positions of rows that may be counted twice, in tables that share an identical sum.

    Such tables may be two exports of one account, which differ on a day that was unfinished.
    """
    shared = (row for call in calls if len(call.copies) > 1 for row in call.copies)
    sources = {row["source"] for row in shared if row["format"] == "table" and row["requests"] != 1}
    if len(sources) > 1:
        sums = table.picked(rows, [*GROUP, "source"], stays)
        sums = sums[sums["source"].isin(sources)]
        yield from sums.index[sums.groupby(GROUP, dropna=False)["source"].transform("nunique") > 1]


def _is_log(row: Row) -> bool:
    return row["origin"] == "logged" and row["format"] not in DERIVED


def _richness(row: Row) -> tuple[Any, ...]:
    """A sort key that puts the copy with the most information last."""
    fullness = row["has_body"], row["output"] or 0, row["format"] not in DERIVED
    labels = bool(row["model"]), bool(row["session"]), bool(row["time"])
    return (
        *fullness,
        *labels,
        row["finish"] != "unknown",
        not row["caveats"],
        not row["stored"],
        -row["holder"],
    )
