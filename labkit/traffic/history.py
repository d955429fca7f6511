"""The calls of an ingested table whose files have since gone or been cut short."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labkit.records import INPUTS, LabkitError
from labkit.records.call import UNLOGGED
from labkit.sources.file import File, Refusal
from labkit.traffic import copies, parquet, table
from labkit.traffic.combine import counted_once


def missing(rows: pa.Table, earlier: list[Path]) -> pa.Table:
    """The rows of the earlier tables that `rows` does not hold."""
    found = []
    for path in filter(Path.exists, earlier):
        try:
            batches = parquet.batches(File(path))
            found += [old.filter(pc.invert(_is_held(old, rows))) for old in batches]
        except Refusal as error:
            raise LabkitError(f"{path}: {error}; move it away, or give --forget") from None
    gone = table.stack([])
    for old in found:  # a run that was killed may have left a call in both tables
        gone = table.stack([gone, old.filter(pc.invert(_is_held(old, gone, strictly=True)))])
    if not len(gone):
        return gone
    places = _counted(rows, gone)[1]
    return gone.take(places[places >= len(rows)] - len(rows))


def with_history(rows: pa.Table, gone: pa.Table) -> pa.Table:
    return _counted(rows, gone)[0] if len(gone) else rows


def _counted(rows: pa.Table, gone: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """A file that was moved or packed still holds its calls, under another name."""
    files = np.repeat([0, 1], [len(rows), len(gone)])
    return counted_once(table.stack([rows, gone]), files, files == 1)


def _is_held(old: pa.Table, rows: pa.Table, *, strictly: bool = False) -> pa.Array:
    held = pc.is_in(old["call_id"], rows["call_id"].drop_null())
    if pc.all(held).as_py() is not False:
        return held
    rows = rows.select(["source", "exchange", "time", *INPUTS]).filter(
        pc.is_in(rows["source"], pc.unique(old["source"].filter(pc.invert(held))))
    )
    held = pc.or_(held, pc.is_in(_places(old), _places(rows)))
    if strictly:
        return held
    # A remainder is worked out afresh for as long as its log is there.
    renewed = pc.and_(pc.equal(old["kind"], UNLOGGED), pc.is_in(old["source"], rows["source"]))
    return pc.or_(held, renewed)


def _places(rows: pa.Table) -> pa.Array:
    facts = rows["source"], rows["exchange"], rows["time"], copies.prompt_sizes(rows)
    texts = [fact.cast(pa.string()).fill_null("") for fact in facts]
    return pc.binary_join_element_wise(*texts, " ")
