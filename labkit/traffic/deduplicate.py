"""Count each call once, where its copies share a call id or one is labkit's export of another.

docs/history.md states the rules, and `copies` has those for copies that share no id.
"""

import re
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labkit.records import INPUTS
from labkit.records.model_names import split_date
from labkit.traffic import table

SAME_COUNTS_WITHIN = 120e6  # microseconds between two programs' times for one call
# What a row of an export sums: one period of one group.
GROUP = ["time", "model", "session", "project", "user", "repo", "branch", "tier", "speed", "region"]
SUMS_BY_KEY = "-export$|^usage-page$"  # the formats of vendors' reports of usage
DERIVED = ("otlp", "otlp-events", "table")  # they may retell another source's calls, with less
_SELLER = re.compile(r"(?:.*/)?(?:[a-z-]+\.(?=[a-z]))*", re.DOTALL)  # before a model's name


def without_repeats(rows: pa.Table) -> pa.Table:
    """Of the rows that share a call id, keep the fullest, and of equals the earliest."""
    ids = table.codes(rows["call_id"])
    repeated = (ids > 0) & (np.bincount(ids)[ids] > 1)
    if not repeated.any():
        return rows
    names = ["time", "source", "exchange", "output", "tool_calls", "raw_finish", "format"]
    stored = ["stored"] if "stored" in rows.column_names else []
    names += [*stored, *INPUTS, "model", "session", "user", "has_body", "prompt"]
    names += ["origin", "call_id", "response_id"]
    copies = table.picked(rows, names, repeated)
    copies["id"] = ids[repeated]
    copies["final"] = copies["raw_finish"].notna()
    copies["original"] = ~copies["format"].isin(DERIVED)
    copies["named"] = copies[["model", "session", "user"]].count(axis=1)  # a log may lack its head
    fullness = ["output", "has_body", "original", "final", "prompt", "named", "tool_calls"]
    order = [*fullness, "time", *stored, "source", "exchange"]
    copies = copies.sort_values(order, ascending=[name not in fullness for name in order])
    # A relay may give one id to many replies. Finished ones with other prompts are other calls,
    # and so are those of other models.
    named_by_server = (copies["call_id"] == copies["response_id"]) & (copies["origin"] == "logged")
    size = copies["prompt"].where(copies["final"] & named_by_server)
    stem = copies["model"].map(lambda model: name_and_date(model)[0], na_action="ignore")
    # The id of a row of an export is only its day, model and key, which two people's may share.
    is_sum = copies["format"].str.contains(SUMS_BY_KEY)
    owner = copies["user"].where(is_sum)
    several = owner.groupby(copies["id"]).transform("nunique") > 1
    owner = owner.mask(several & owner.isna(), "")  # which of them it is cannot be told
    use = _uses_of_ids(copies[copies["format"] == "table"])
    tellings = pd.DataFrame({"size": size, "stem": stem, "use": use, "owner": owner}, copies.index)
    copies = copies.join(tellings.fillna(tellings.groupby(copies["id"]).transform("first")))
    copies["peak"] = peak_input(copies[is_sum], ["id", "owner"])
    call = ["id", "size", "stem", "use"]
    copies = copies.drop_duplicates([*call, "owner", "peak"])
    stays = ~repeated
    stays[copies.drop_duplicates([*call, "prompt", "output"]).index] = True
    return table.kept(rows, stays)


def _uses_of_ids(rows: pd.DataFrame) -> pd.Series:
    """Number the calls among a user's own rows, whose ids may start again in each export.

    Rows with one id are one call if they have the same time, or the same prompt at about that time.
    """
    rows = rows.sort_values(["id", "time", "prompt"])
    gap = rows["time"].diff() / pd.Timedelta(microseconds=1)
    return ((gap > SAME_COUNTS_WITHIN) | ((gap != 0) & (rows["prompt"].diff() != 0))).cumsum()


def peak_input(versions: pd.DataFrame, keys: list[str]) -> pd.Series:
    """For versions of exports' rows, largest output first: a figure that an earlier state repeats.

    It rises at a row with less output but more of some input, which must be another account's.
    """
    counts = versions.fillna(dict.fromkeys(INPUTS, 0)).groupby(keys, dropna=False)[INPUTS]
    return counts.cummax().sum(axis=1)


def without_early_copies(rows: pa.Table) -> pa.Table:
    """Drop a call that was read before its count was logged, if a later state of the log has it.

    A reader gives such a call an id that ends in ":uncounted". Both copies start at the same time.
    """
    early = pc.ends_with(rows["call_id"], ":uncounted").fill_null(False).to_numpy()
    if not early.any():
        return rows
    keys = ["session", "agent", "time"]
    at_such_a_time = pc.is_in(rows["time"], rows["time"].filter(early)).to_numpy()
    calls = table.picked(rows, [*keys, "output", "file"], at_such_a_time)
    pairs = calls[early[calls.index]].reset_index().merge(calls.dropna(subset="output"), on=keys)
    return table.without(rows, pairs["index"][pairs["file_x"] != pairs["file_y"]])


def exported(rows: pa.Table, originals: pa.Table) -> np.ndarray:
    """Which rows of stored tables and of spans are exactly those of `originals`, one for one.

    A stored row is known by its file's name and its session too, which a span does not keep.
    """
    names = ["kind", "time", "model", "response_id", *INPUTS, "output"]
    both = pd.concat(
        table.picked(part, [*names, "session", "source"]) for part in (rows, originals)
    )
    both["source"] = both["source"].str.replace(r".*[/\\]", "", regex=True)
    found = np.zeros(len(rows), bool)
    for stored, keys in ((False, names), (True, list(both))):
        key = both.groupby(keys, dropna=False).ngroup().to_numpy()
        key, held = key[: len(rows)], np.bincount(key[len(rows) :], minlength=len(key))
        nth = pd.Series(key).groupby([key, rows["file"].to_numpy()]).cumcount().to_numpy()
        found |= (rows["stored"].to_numpy() == stored) & (nth < held[key])
    return found


@lru_cache(maxsize=1024)
def name_and_date(model: str) -> tuple[str, str]:
    """A model's name and date, as any seller spells them."""
    name, date = split_date(_SELLER.sub("", model.lower()[:200], count=1).removesuffix(":latest"))
    return name.replace(".", "-"), date
