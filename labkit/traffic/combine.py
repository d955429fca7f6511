"""Put the rows of every source into one table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labkit.converters.providers import provider_name
from labkit.readers.file import File
from labkit.readers.logs import exports
from labkit.readers.pages import Page, missing_pages
from labkit.records import INPUTS, Call, LabkitError, guard
from labkit.records.masking import mask_secrets
from labkit.traffic import copies, deduplicate, table
from labkit.traffic.enclosing_spans import without_enclosing_spans
from labkit.traffic.files import Job, Stamp
from labkit.traffic.period import Period
from labkit.traffic.repeated_sums import with_doubts_from_exports, without_repeated_sums
from labkit.traffic.repos import repo_names
from labkit.traffic.rows import Columns, call_of
from labkit.traffic.scan import Located, Scan, contained, labelled, problems_of
from labkit.traffic.unattributed_usage import with_latest_totals, with_unattributed_usage

Sources = Iterable[tuple[Job, Scan | pd.DataFrame]]  # each with how it is to be read


@dataclass
class Combined:
    """The rows of all the sources. `combine` gives each call once, and `gathered` every copy."""

    rows: pa.Table = None
    problems: list[Located] = field(default_factory=list)
    formats: dict[str, str] = field(default_factory=dict)  # of the files that hold calls
    failed: bool = False  # a file was not read to its end, and perhaps can be next time
    # For each row: the number of its `file` among the sources, and its `place` among that file's
    # generation calls, copies included.
    places: pd.DataFrame = None
    stamps: list[Stamp] = field(default_factory=list)  # of the files, before they were read

    def __post_init__(self) -> None:
        self.derived: dict[Any, Any] = {}  # see `derived.remembered`

    def add_problems(self, problems: list[Located]) -> None:
        if problems:
            known = set(self.problems)
            self.problems += [problem for problem in problems if problem not in known]

    @cached_property
    def turns(self) -> pd.DataFrame:
        turns = table.frame(self.rows)
        return turns.assign(repo=repo_names(turns))

    def within(self, period: Period) -> pa.Table:
        return table.kept(self.rows, self.turns.index.isin(period.rows(self.turns).index))

    def call(self, source: str, exchange: int) -> Call:
        """The call that one row describes. It has no text."""
        rows = self.rows.filter(table.is_among(self.rows["source"], source))
        name = guard.named(source, "source")
        if not len(rows):
            raise LabkitError(
                f"this traffic has no calls from {name}; give the source exactly as the "
                "`source` column of a table has it"
            )
        numbers = rows["exchange"].to_numpy()
        for row in table.records(rows.filter(numbers == exchange)):
            return call_of(row)
        raise LabkitError(
            f"{name} has no call {exchange!r}; its calls are numbered from {numbers.min()} "
            f"to {numbers.max()}"
        )

    def generations(self, period: Period) -> set[tuple[int, int]]:
        """The `places` of the period's generation calls."""
        turns = period.rows(self.turns[["time", "caveats", "kind"]])
        places = self.places.loc[turns.index[turns["kind"] == "generation"]]
        return set(places.itertuples(index=False, name=None))


def combine(sources: Sources) -> Combined:
    """The rows of the sources, with each call once."""
    combined = gathered(sources)
    files = combined.rows["file"].to_numpy()
    is_call = pd.Series(table.is_among(combined.rows["kind"], "generation"))
    places = pd.DataFrame({"file": files, "place": is_call.groupby(files).cumsum() - 1})
    combined.rows, kept = counted_once(combined.rows)
    combined.places = places.take(kept).reset_index(drop=True)
    return combined


def gathered(sources: Sources) -> Combined:
    """Every row of the sources, copies included, with the columns that `_with_files` adds."""
    found = Combined()
    pages: list[tuple[str, Page]] = []
    sizes: list[int] = []
    tables: dict[int, bool] = {}  # by the number of its file: whether a table is Parquet

    def rows_of(job: Job, source: Scan | pd.DataFrame) -> Columns | pa.Table:
        is_file = isinstance(source, Scan)
        if is_file and not source.is_table:
            found.problems += [(job.source, line, why) for line, why in source.problems]
            found.failed |= source.failed
            pages.extend((job.source, page) for page in source.pages)
            sizes.append(len(source.columns.get("exchange", ())))
            if source.columns:
                found.formats[job.path] = source.columns["format"][0]
            return source.columns
        rows = table_rows(job, None if is_file else source, found.problems)
        found.failed |= not len(rows)
        tables[len(sizes)] = is_file
        sizes.append(len(rows))
        if is_file:
            found.formats[job.path] = "turns"
        return rows

    rows = table.stack(starmap(rows_of, sources))
    found.rows = _with_files(rows, np.repeat(np.arange(len(sizes)), sizes), tables)
    found.problems += [*dict.fromkeys(missing_pages(pages)), *_clashes(rows)]
    return found


def _with_files(rows: pa.Table, files: np.ndarray, tables: dict[int, bool]) -> pa.Table:
    """The rows with the number of each one's `file`.

    `stored` says that the file is a turns table or a DataFrame. `is_parquet` says that it is a
    stored table, in which each call stands once already.
    """
    rows = rows.append_column("file", pa.array(files, pa.int32()))
    rows = rows.append_column("stored", [np.isin(files, list(tables))])
    return rows.append_column("is_parquet", [np.isin(files, list(filter(tables.get, tables)))])


def counted_once(everything: pa.Table, gone: pa.Table | None = None) -> tuple[pa.Table, np.ndarray]:
    """The rows with each call once, and the position that each had in `everything`.

    `gone` are rows of files that no longer exist. Their positions follow those of `everything`.
    """
    if gone is not None:
        everything = pa.concat_tables(
            [everything, _with_files(gone, np.full(len(gone), -1), {-1: False})]
        )
    rows = everything.append_column("place", pa.array(np.arange(len(everything))))
    is_export = rows["stored"].to_numpy() | table.is_among(rows["format"], "otlp")
    is_export &= rows["file"].to_numpy() >= 0
    # A stored row of a vendor's report may say whose it is, where the report itself does not.
    is_named = pc.and_(rows["user"].is_valid(), rows["call_id"].is_valid()).to_numpy()
    is_export &= ~(is_named & table.is_like(rows["format"], deduplicate.SUMS_BY_KEY))
    if is_export.any() and not is_export.all():  # drop our own exports of the other sources
        stays = ~is_export
        stays[is_export] = ~deduplicate.exported(
            rows.filter(is_export), _counted(rows.filter(stays))
        )
        rows = rows.filter(stays)
    rows = _counted(rows)
    return rows.select(table.SCHEMA.names), rows["place"].to_numpy()


def _counted(everything: pa.Table) -> pa.Table:
    rows = deduplicate.without_repeats(with_latest_totals(everything))
    rows = without_enclosing_spans(deduplicate.without_early_copies(rows))
    rows = with_doubts_from_exports(copies.merge_copies(rows))
    return with_unattributed_usage(without_repeated_sums(rows, copies.LOG_LABELS), everything)


def _clashes(rows: pa.Table) -> Iterator[Located]:
    """A problem for each export whose rows lost to larger ones, which may be another account's."""
    keys, is_sum = ["call_id", "user"], table.is_like(rows["format"], deduplicate.SUMS_BY_KEY)
    if not is_sum.any():
        return
    versions = table.picked(rows, ["source", *keys, *INPUTS, "output"], is_sum)
    versions = versions.dropna(subset="call_id")
    versions = versions.sort_values(["output", "source"], ascending=[False, True])
    versions["peak"] = deduplicate.peak_input(versions, keys)
    versions = versions.drop_duplicates([*keys, "output"])
    smaller = versions[versions.duplicated([*keys, "peak"])]
    advice = "to bill separate accounts, name each, as in ana=a.csv ben=b.csv"
    for source, count in smaller["source"].value_counts().items():
        reason = f"{count:,} row(s) gave way to larger ones for the same day, model and key"
        yield source, None, f"{reason} in another export; {advice}"


def table_rows(job: Job, frame: pd.DataFrame | None, problems: list[Located]) -> pa.Table:
    """The rows of a DataFrame or, without one, of the job's Parquet file."""
    from labkit.traffic import parquet  # late, since pyarrow's module for it is slow to import

    file, found = File(Path(job.path)), table.stack([])
    with contained(job, file):
        if frame is None:
            found = table.stack(parquet.batches(file, problems))
        elif parquet.is_turns(list(frame.columns)) and not job.columns:
            found = parquet.conform(pa.Table.from_pandas(frame))
        else:  # any other DataFrame is read as the CSV file that it would be saved as
            found = table.from_calls(labelled(exports.read_frame(file, frame, job.columns), job))
    problems += [(job.source, *problem) for problem in problems_of(file)]
    if job.provider:
        named = found["provider"].fill_null(provider_name(job.provider))
        found = table.with_column(found, "provider", named)
    if job.user:
        found = table.with_column(
            found, "user", pa.repeat(mask_secrets(job.user), len(found)).cast("large_string")
        )
    return found
