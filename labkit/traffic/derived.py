"""Work out a result from some traffic once, and keep it for as long as the files stay the same."""

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec import Struct

from labkit.readers.file import File, Problem
from labkit.traffic import cache
from labkit.traffic.files import Job
from labkit.traffic.loading import Traffic
from labkit.traffic.scan import Located, contained, problems_of
from labkit.traffic.workers import mapping

R = TypeVar("R")


def remembered(
    traffic: object, make: Callable[..., R], *arguments: Hashable, keep: Any = None
) -> R:
    """`make(traffic, *arguments)`, worked out once for as long as the files stay as they are.

    With `keep`, the type of the result, other processes find it in the cache too. It may hold
    DataFrames, arrays and plain values, but no whole prompt or reply, and it must depend on nothing
    but the traffic and the repr of `arguments`. Calls that are no `Traffic` have no files to go by,
    and are worked out each time.
    """
    if not isinstance(traffic, Traffic):
        return make(traffic, *arguments)
    combined, key = traffic._combined(), (make.__module__, make.__name__, traffic.period, arguments)
    if key not in combined.derived:
        entry = traffic._entry(key, combined.stamps) if keep else None
        if found := entry and entry.read(tuple[keep, list[Located]]):
            combined.derived[key], problems = found  # which reading the files' text may add to
            combined.add_problems(problems)
            traffic._mention(combined.problems)
        else:
            combined.derived[key] = make(traffic, *arguments)
            if entry:
                entry.write((combined.derived[key], combined.problems), failed=combined.failed)
    return combined.derived[key]


class _Tried(Struct, Generic[R]):
    """What a function gave for one file, if anything, and what went wrong."""

    result: R | None
    problems: list[Problem]
    failed: bool


def map_contained(
    traffic: Traffic,
    function: Callable[[File, str], R],
    formats: Collection[str],
    *,
    sources: Collection[str] | None = None,
    keep: Any = None,
) -> Iterator[tuple[str, R]]:
    """`traffic.map_files`, where what fails in one file joins the problems and costs no other.

    `sources` limits it to those files. With `keep`, the type of the function's result, each file's
    is kept in the cache under the function's name; see `remembered` for what it may hold.
    """
    (jobs, stamps), combined = traffic._files_of(formats, sources), traffic._combined()
    work = partial(_tried, function)
    with ExitStack() as stack:
        if keep:
            key = function.__module__, function.__name__
            results, _ = stack.enter_context(cache.each_file(key, _Tried[keep], work, jobs, stamps))
        else:
            results = stack.enter_context(mapping(work, jobs, [each.size for each in stamps]))
        for job, tried in zip(jobs, results, strict=True):
            combined.add_problems([(job.source, line, why) for line, why in tried.problems])
            combined.failed |= tried.failed
            if tried.result is not None:
                yield job.source, tried.result
    traffic._mention(combined.problems)


def _tried(function: Callable[[File, str], R], job: Job) -> _Tried[R]:
    file, found = File(Path(job.path)), None
    with contained(job, file):
        found = function(file, job.format)
    return _Tried(found, problems_of(file), file.failed)
