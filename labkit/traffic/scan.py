"""Read files into rows, on all cores. Workers run this, so it needs no pandas."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from labkit.converters.providers import provider_for, provider_name
from labkit.converters.subscriptions import is_plan, plan_for
from labkit.readers import formats
from labkit.readers.file import (
    NO_CALL,
    UNFINISHED,
    File,
    Problem,
    Refusal,
)
from labkit.readers.pages import Page
from labkit.records import Call, LabkitError
from labkit.records.jsontext import mend
from labkit.records.masking import mask_secrets
from labkit.traffic.files import Job
from labkit.traffic.rows import Columns, columns_of, row_of

_masked = lru_cache(maxsize=2**14)(mask_secrets)  # a gateway's log may name thousands of users


class Scan(Struct):
    columns: Columns
    problems: list[Problem]
    is_table: bool = False  # Parquet, which is read whole and not row by row
    failed: bool = False  # it was not read to its end, and perhaps can be next time
    pages: list[Page] = []


Located = tuple[str, int | None, str]  # a problem's source, line and reason


@contextmanager
def contained(job: Job, file: File) -> Iterator[None]:
    """Whatever goes wrong with a file is one of its problems, or an error if the user named it."""
    try:
        yield
    except Exception as error:  # libraries, and our own readers, fail in ways that nobody listed
        expected = isinstance(error, Refusal | OSError | LabkitError)
        cause = getattr(error, "strerror", None) or mend(str(error))
        cause = cause if expected else f"reading it failed: {type(error).__name__}: {cause[:200]}"
        if job.named:
            raise LabkitError(f"{job.source}: {cause}") from None
        file.problems.append((None, cause))
        file.failed = not isinstance(error, Refusal) or isinstance(error.__context__, sqlite3.Error)


def read_calls(job: Job, file: File) -> Iterator[Call]:
    """The file's calls, numbered. What goes wrong is left in `file.problems`, or raised."""
    found = False
    with contained(job, file):
        for call in labelled(formats.read(file, job.columns), job):
            found = True
            yield call
    faults = [
        problem for problem in file.problems if not problem[1].endswith((UNFINISHED, NO_CALL))
    ]
    if job.named and faults and not found:
        line, cause = faults[0]
        raise LabkitError(f"{job.source}{f', line {line}' if line else ''}: {cause}")


def labelled(calls: Iterator[Call], job: Job) -> Iterator[Call]:
    """Give each call its place, provider and user. The repeats of a call share its place.

    Generation calls count up from 0 and the other kinds down from -1, so neither shifts the other.
    """
    source = job.source
    generations: dict[object, int] = {}
    others: dict[object, int] = {}
    for index, call in enumerate(calls):
        name: object = call.call_id or index
        if call.format == "table":  # which may use an id again for another call
            name = name, call.started, call.reply.usage and call.reply.usage.input
        if call.kind == "generation":
            call.exchange = generations.setdefault(name, len(generations))
        else:
            call.exchange = others.setdefault(name, -1 - len(others))
        provider, is_on_plan = _provider(call.url, call.provider, job.provider)
        call.source, call.provider = source, provider
        if is_on_plan:
            call.subscription = True
        if job.user or call.user:
            call.user = job.user or _masked(call.user)  # a gateway may name one by their key
        yield call


@lru_cache(maxsize=256)
def _provider(url: str | None, logged: str | None, given: str | None) -> tuple[str | None, bool]:
    """A call's provider, by its address, its log or the user, and whether a plan paid for it."""
    plan = plan_for(url or "")
    name = plan or (url and provider_for(url)) or logged or given
    return name and provider_name(name), plan is not None or is_plan(logged)


def scan(job: Job, folder: str = "") -> Scan:
    """The rows of one file, before any merging. A relative path starts from `folder`."""
    file = File(Path(folder, job.path), counts_only=True)
    if is_parquet(file):
        return Scan({}, [], is_table=True)
    rows = []
    for call in read_calls(job, file):
        try:
            rows.append(row_of(call))
        except Exception:
            with contained(job, file):  # entering this for every call would be slow
                raise
    return Scan(columns_of(rows), problems_of(file), failed=file.failed, pages=file.pages)


def problems_of(file: File) -> list[Problem]:
    """Each of a file's problems once. A reason may quote a value, so keys are masked."""
    return [(line, _masked(reason)) for line, reason in dict.fromkeys(file.problems)]


def is_parquet(file: File) -> bool:
    with suppress(Exception):  # reading the file will say what is wrong with it
        return file.head.startswith(b"PAR1")
    return False
