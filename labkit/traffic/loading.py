"""Many sources as one `Traffic`. pandas is imported late, while the workers are already busy."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import copy
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from labkit.readers.file import File, printable_path
from labkit.readers.logs.exports import checked
from labkit.records import Call, LabkitError, guard
from labkit.records.call import STATED_TOTAL
from labkit.records.card import card
from labkit.records.private import StrPath
from labkit.traffic import cache
from labkit.traffic.files import Job, Stamp, find_files, stamp
from labkit.traffic.overwrite import check_replaceable
from labkit.traffic.period import Day, Period
from labkit.traffic.rows import call_of
from labkit.traffic.scan import (
    Located,
    Scan,
    is_parquet,
    problems_of,
    read_calls,
    scan,
)
from labkit.traffic.workers import mapping

if TYPE_CHECKING:
    import pandas as pd

    from labkit.traffic.combine import Combined

R = TypeVar("R")


def load(
    *sources: StrPath | pd.DataFrame | Iterable[StrPath],
    provider: str | None = None,
    columns: Mapping[str, str] | None = None,
    user: str | None = None,
    warn: bool = True,
) -> Traffic:
    """Open logs, recordings and exports as one `Traffic`. Nothing is read until it is needed.

    Each of `sources` is a file, a folder, a glob, a list of those, or a DataFrame. A path written
    as "alice=logs/a" also says whose calls it holds.

    provider: who served the calls for which neither their host nor their log says so.
    columns: for a table that labkit does not know, the column of each field, such as
        {"output": "Output tokens"}.
    user: whose calls these are, for sources that have no name of their own.
    warn: with False, skipped files and records raise no warning. `.problems` still lists them.
    """
    paths, frames = [], []
    for source in sources:
        if hasattr(source, "columns"):
            frames.append(source)
        elif isinstance(source, str | os.PathLike):
            paths.append(os.fspath(source))
        else:
            paths += map(os.fspath, source)
    options = Job("", True, provider, checked(columns) if columns else None, user)
    try:
        jobs = cache.as_first_seen([paths, options], list[Job], lambda: find_files(paths, options))
    except LabkitError:  # a source is gone
        cache.tidy([], thorough=True)
        raise
    tables = [(replace(options, path=f"<table {n}>"), frame) for n, frame in enumerate(frames, 1)]
    traffic = Traffic(jobs, tables, warn=warn)
    if cache.is_frozen() and not (tables or guard.redactor):
        traffic._latest = _shared_reading(os.environ[cache.FROZEN], repr(jobs))
    return traffic


@lru_cache(maxsize=2)
def _shared_reading(run: str, jobs: str) -> list[Combined]:
    """The notebooks of a report that run in one kernel share what any of them worked out."""
    return []


def turns_of(calls: Iterable[Call] | pd.DataFrame) -> pd.DataFrame:
    """The turns table, with a row for each call, of a `Traffic` or of any list of calls.

    A DataFrame is returned as it is. docs/turns.md lists the columns.
    """
    from labkit.traffic import deduplicate, table

    if isinstance(calls, Traffic):
        return calls.turns()
    if hasattr(calls, "columns"):
        return calls
    return table.frame(deduplicate.without_repeats(table.from_calls(calls_of(calls))))


def recorded_calls(traffic: Iterable[Call]) -> Iterator[Call]:
    """The calls that have their request or response. Logs that hold neither are not read again."""
    if isinstance(traffic, Traffic):
        turns = traffic.turns()
        sources = set(turns.loc[turns["has_request"] | turns["has_body"], "source"].unique())
        traffic = traffic._calls_in({job.path for job in traffic._files_of(None, sources)[0]})
    return (call for call in calls_of(traffic) if call.request or call.body)


def calls_of(traffic: Iterable[Call]) -> Iterable[Call]:
    """The calls, for a function that reads requests or replies. A table has neither."""
    if hasattr(traffic, "columns"):
        raise LabkitError(
            "this needs the calls' text, which a table lacks; give it labkit.load(...)"
        )
    if isinstance(traffic, str | os.PathLike):
        raise LabkitError("this takes traffic, not a path; give it labkit.load(path)")
    return [traffic] if isinstance(traffic, Call) else traffic


class Traffic:
    """The calls in some sources, each counted once. `labkit.load` makes one.

    `.turns()` gives them as a table with a row for each call, and `.call(source, exchange)` opens
    one row. Iterating gives each generation call as a `Call`, in file order, as often as you like.
    `.between(since=..., until=...)` narrows the dates, and `.problems` lists what was skipped.
    Files are read again when they change.
    """

    def __init__(self, jobs: list[Job], tables: list[tuple[Job, Any]], *, warn: bool) -> None:
        self._jobs, self._tables, self._warn = jobs, tables, warn
        self._latest: list[Combined] = []  # the last reading, shared with `between`'s copies
        self._final_stamps: list[Stamp] | None = None  # see `final_stamps`
        self.period = Period()

    def __repr__(self) -> str:
        return f"<Traffic in {len(self._jobs)} files and {len(self._tables)} tables>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        turns, problems = self._within(self._combined().turns), self._combined().problems
        tallies = (turns[name].value_counts().head(8) for name in ("format", "model"))
        formats, models = (", ".join(f"{n:,} {k}" for k, n in t.items()) for t in tallies)
        times = turns["time"].dropna()
        span = f"{times.min():%Y-%m-%d} to {times.max():%Y-%m-%d}" if len(times) else None
        fields = {"files": len(self._jobs), "formats": formats, "models": models, "dates": span}
        skipped = summary(problems) if problems else None
        return card(f"Traffic: {len(turns):,} calls", [*fields.items(), ("problems", skipped)])

    @property
    def files(self) -> list[Path]:
        """Every file that the sources name, whether or not it can be read."""
        return [Path(job.path) for job in self._jobs]

    @property
    def formats(self) -> dict[Path, str]:
        """The format of each file that holds calls. That of a stored table is "turns"."""
        return {Path(path): name for path, name in self._combined().formats.items()}

    def map_files(
        self, function: Callable[[File, str], R], *, formats: Collection[str] | None = None
    ) -> Iterator[tuple[str, R]]:
        """Run `function(file, format)` on every file, on all cores. Yields (source, result).

        `formats` limits it to the files of those formats. Worker processes import the function by
        its name and pickle its results. A function that they cannot import, such as a lambda or
        one defined in a notebook, runs in this process instead.
        """
        jobs, stamps = self._files_of(formats)
        with mapping(partial(_opened, function), jobs, [each.size for each in stamps]) as results:
            yield from zip((job.source for job in jobs), results, strict=True)

    def _files_of(
        self, formats: Collection[str] | None, sources: Collection[str] | None = None
    ) -> tuple[list[Job], list[Stamp]]:
        """The files that hold calls, with their stamps. None is any format, or any source."""
        combined, jobs, stamps = self._combined(), [], []
        for job, each in zip(self._jobs, combined.stamps, strict=True):
            format = combined.formats.get(job.path)
            is_wanted = sources is None or job.source in sources
            if format and is_wanted and (formats is None or format in formats):
                jobs.append(Job(job.path, named=False, format=format))
                stamps.append(each)
        return jobs, stamps

    def between(self, *, since: Day = None, until: Day = None, tz: str | None = None) -> Traffic:
        """The calls of the days from `since` to `until`, both included, as another `Traffic`.

        Each end is a date (2026-07-31), a month (2026-07), "today", "yesterday", or "7d" for the
        first of the last seven days. Days are those of the time zone `tz`, by default UTC.
        """
        part = copy(self)
        part.period = self.period.narrowed(since, until, tz)
        return part

    def call(self, source: StrPath, exchange: int) -> Call:
        """The call that a row of any labkit table names, with its request and reply.

        `source` and `exchange` are the row's values in those two columns. Only that file is read.
        A row that comes from a stored table gives a call with counts and times, but no text.
        """
        call = self._find(printable_path(os.fspath(source)), exchange)
        vars(call)["_traffic"] = self  # from which its display takes its cost and its new messages
        return call

    def _find(self, name: str, exchange: int) -> Call:
        copies: list[Call] = []
        for job in (job for job in self._jobs if job.source == name):
            for call in read_calls(replace(job, named=False), File(Path(job.path))):
                if call.exchange == exchange and call.kind != STATED_TOTAL:
                    if not call.call_id:  # only a call with an id can appear again
                        return call
                    copies.append(call)
        if copies:  # a log may write a call several times as its reply grows
            return max(reversed(copies), key=lambda c: getattr(c.reply.usage, "output", 0) or 0)
        return self._combined().call(name, exchange)

    @property
    def undated(self) -> int:
        """How many calls `between` left out because they have no time."""
        return self._combined().rows["time"].null_count if self.period.bounded else 0

    def _within(self, turns: pd.DataFrame) -> pd.DataFrame:
        return self.period.rows(turns).reset_index(drop=True)

    @property
    def problems(self) -> pd.DataFrame:
        """A table of the files and records that were skipped: `source`, `line` and `reason`."""
        from labkit.traffic.table import problem_frame

        self._warn = False
        return problem_frame(self._combined().problems)

    def turns(self) -> pd.DataFrame:
        """A table with a row for each call: its time, model, tokens and more. See docs/turns.md."""
        combined = self._combined()
        self._mention(combined.problems)
        return self._within(combined.turns)

    def to_parquet(self, path: StrPath, *, force: bool = False) -> None:
        """Store the turns table and the problems at `path`, for `load` to read back.

        The file is private to you. One that is not a turns table is replaced only with `force`.
        """
        from labkit.traffic import parquet

        path, combined = Path(path).expanduser(), self._combined()
        check_replaceable(path, "a turns table", parquet.is_ours, force=force)
        self._mention(combined.problems)
        parquet.write(
            combined.within(self.period), combined.problems, path, Path(f"{path}.partial")
        )

    def __iter__(self) -> Iterator[Call]:
        return self._calls_in({job.path for job in self._jobs})

    def _calls_in(self, paths: set[str]) -> Iterator[Call]:
        problems: list[Located] = []
        sources = [*((job, None) for job in self._jobs), *self._tables]
        wanted, filtered = None, len(sources) > 1 or self.period.bounded or cache.is_frozen()
        for number, (job, frame) in enumerate(sources):
            if frame is None and job.path not in paths:
                continue
            file = File(Path(job.path))
            calls = (c for c in _calls(job, file, frame, problems) if c.kind == "generation")
            for place, call in enumerate(calls):
                # A recording alone repeats no call, so it need not be read twice.
                if wanted is None and (filtered or call.call_id):
                    wanted = self._combined().generations(self.period)
                if wanted is None or (number, place) in wanted:
                    vars(call)["_traffic"] = self
                    yield call
            if file.failed and self._latest:  # what is made from these calls must not be cached
                self._latest[0].failed = True
                self._latest[0].add_problems(problems)
        self._mention(problems)

    def _combined(self, meanwhile: Callable[[], object] = lambda: None) -> Combined:
        """Every file's rows as one table, read again only when a file has changed.

        `meanwhile` is called while the workers are reading, if there is anything to read.
        """
        jobs, stamps = self._jobs, self._stamps()
        if self._latest and self._latest[0].stamps == stamps:
            return self._latest[0]
        entry, combined = self._entry("rows", stamps, uses_period=False), None
        if entry.exists():
            from labkit.traffic.combine import Combined

            combined = entry.read(Combined)
        cache.tidy(stamps, thorough=not combined)
        if not combined:
            with cache.each_file("rows", Scan, scan, jobs, stamps) as (scans, _):
                meanwhile()
                from labkit.traffic.combine import combine

                combined = combine(chain(zip(jobs, scans, strict=True), self._tables))
            combined.stamps = stamps
            entry.write(combined, failed=combined.failed)
        self._latest[:] = [combined]
        return combined

    def _stamps(self) -> list[Stamp]:
        if self._final_stamps is not None:
            return self._final_stamps
        paths = [job.path for job in self._jobs]
        return cache.as_first_seen(paths, list[Stamp], lambda: list(map(stamp, paths)))

    def _entry(self, key: object, stamps: list[Stamp], *, uses_period: bool = True) -> cache.Entry:
        """The cache's place for something made from all the files.

        No stamp shows a change to a DataFrame or to the machine's time zone, so a value that
        depends on either has no place.
        """
        may_move = self._tables or (uses_period and self.period.tz == "localtime")
        return cache.Entry([key, self._jobs], stamps, [] if may_move else cache.folders())

    def _mention(self, problems: list[Located]) -> None:
        if problems and self._warn:
            self._warn = False
            warnings.warn(f"{summary(problems)}; `.problems` lists all", stacklevel=3)


def _opened(function: Callable[[File, str], R], job: Job) -> R:
    return function(File(Path(job.path)), job.format)


def final_stamps(traffic: Traffic) -> list[Stamp]:
    """The state of the files, which the traffic will not look at again.

    It then stays as it was first read, so all of a command's figures agree if a log grows.
    """
    traffic._final_stamps = traffic._stamps()
    return traffic._final_stamps


def read_now(traffic: Traffic, meanwhile: Callable[[], object]) -> None:
    """Read the files once and for all, and call `meanwhile` while the workers are at them."""
    final_stamps(traffic)
    traffic._combined(meanwhile)


def was_read_whole(traffic: Traffic) -> bool:
    """Whether no file failed in a way that may pass, such as a locked database."""
    return not traffic._combined().failed


def _calls(job: Job, file: File, frame: Any, problems: list[Located]) -> Iterator[Call]:
    if frame is not None or is_parquet(file):
        from labkit.traffic import combine, table

        yield from map(call_of, table.records(combine.table_rows(job, frame, problems)))
    else:
        yield from read_calls(job, file)
        problems += [(job.source, *problem) for problem in problems_of(file)]


def summary(problems: list[Located]) -> str:
    source, line, reason = next((problem for problem in problems if problem[1]), problems[0])
    first = f"{source}{f', line {line}' if line else ''}: {reason}"
    return f"Skipped {len(problems):,} unreadable file(s) or record(s), such as {first}"
