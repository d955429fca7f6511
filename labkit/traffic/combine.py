"""Put the rows of every source into one table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from labkit.providers import provider_name
from labkit.records import LabkitError
from labkit.sources.file import File, Refusal
from labkit.sources.logs import exports
from labkit.traffic import parquet, table
from labkit.traffic.parquet import Located
from labkit.traffic.rows import Columns, row_of
from labkit.traffic.scan import Job, Scan, labelled


@dataclass
class Combined:
    rows: pa.Table
    problems: list[Located]
    ids: pd.Series  # of every row, before the merge
    formats: dict[str, str]

    @cached_property
    def turns(self) -> pd.DataFrame:
        return table.frame(self.rows)

    @cached_property
    def repeated(self) -> dict[str, dict[str, Any]]:
        """The merged row of each call that was logged more than once."""
        ids = self.ids.dropna()
        wanted = self.rows["call_id"].to_pandas().isin(ids[ids.duplicated()]).to_numpy()
        return {row["call_id"]: row for row in table.records(self.rows.filter(wanted))}


def combine(
    scans: Iterable[tuple[Job, Scan]], frames: Iterable[tuple[Job, pd.DataFrame]] = ()
) -> Combined:
    problems: list[Located] = []
    formats: dict[str, str] = {}

    def columns(job: Job, scan: Scan) -> Columns:
        problems.extend((job.source, *problem) for problem in scan.problems)
        if scan.columns.get("format"):
            formats[job.path] = scan.columns["format"][0]
        return scan.columns

    def tables() -> Iterator[pa.Table]:
        for is_table, group in groupby(scans, lambda pair: pair[1].is_table):
            if is_table:
                for job, _ in group:
                    formats[job.path] = "turns"
                    yield from stored(job, None, problems)
            else:
                yield from table.joined(columns(*pair) for pair in group)
        for job, frame in frames:
            yield from stored(job, frame, problems)

    rows = table.stack(tables())
    problems += _clashes(rows)
    return Combined(table.merge(rows), problems, rows["call_id"].to_pandas(), formats)


def _clashes(rows: pa.Table) -> Iterator[Located]:
    """Exports' rows that are merged though they differ, since they may be of two accounts."""
    exported = rows.select(["source", "call_id", "output"]).filter(
        pc.is_in(rows["format"], pa.array(["openai-export", "anthropic-export"]))
    )
    versions = exported.to_pandas().sort_values(["output", "source"])
    versions = versions.drop_duplicates(["call_id", "output"])
    smaller = versions[versions.duplicated("call_id", keep="last")]
    for source, count in smaller["source"].value_counts().items():
        reason = f"{count:,} row(s) gave way to larger ones for the same day, model and key"
        yield source, None, f"{reason} in another export; bill separate accounts separately"


def stored(job: Job, frame: pd.DataFrame | None, problems: list[Located]) -> list[pa.Table]:
    """The rows of a DataFrame or, without one, of the job's Parquet file."""
    try:
        if frame is None:
            found, carried = parquet.read(File(Path(job.path)))
            problems += carried
        elif parquet.is_turns(list(frame.columns)) and not job.columns:
            found = parquet.conform(pa.Table.from_pandas(frame))
        else:
            return _mapped(job, frame, problems)
    except (Refusal, OSError) as error:
        if job.named:
            raise LabkitError(f"{job.source}: {error}") from None
        problems.append((job.source, None, str(error)))
        return []
    if job.provider:
        named = found["provider"].fill_null(provider_name(job.provider))
        found = table.with_column(found, "provider", named)
    if job.user:
        found = table.with_column(
            found, "user", pa.repeat(job.user, len(found)).cast("large_string")
        )
    return [found]


def _mapped(job: Job, frame: pd.DataFrame, problems: list[Located]) -> list[pa.Table]:
    """Any other DataFrame is read as the CSV file that it would be saved as."""
    file = File(Path(job.path))
    name, calls = exports.read_frame(file, frame, job.columns)
    rows = [row_of(replace(c, format=name)) for c in labelled(calls, job)]
    problems += [(job.source, *problem) for problem in file.problems]
    return list(table.batches(rows))
