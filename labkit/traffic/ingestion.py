"""Read many files into one stored turns table, doing again only what has changed."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock, Timeout

from labkit.readers.file import File
from labkit.records import LabkitError
from labkit.records.card import card
from labkit.records.private import StrPath, private_folder
from labkit.traffic import cache, workers
from labkit.traffic.files import PARTS, Job, stamp
from labkit.traffic.loading import load
from labkit.traffic.scan import Located, Scan, scan

if TYPE_CHECKING:
    from labkit.traffic.history import History

TABLE = "turns.parquet"
# In the folder PARTS, beside the table:
_LOCK, _SCRATCH = "lock", "writing"
_NO_KEEP = "no-keep"  # an empty file that records the owner's choice
_ASIDE = "set-aside.parquet"  # calls that are left out, and what unattributed usage rests on
REPLACED = "replaced.parquet"  # rows of exports that gave way to newer figures


class Ingested(NamedTuple):
    """What `ingest` did. `path` is the table, with `calls` rows from `files` files.

    unchanged: files that were not read again.
    problems: the source, line and reason of each file or record that was skipped.
    gone: calls that no source holds any more. They are in the table if `kept`, or else set aside.
    replaced: rows of earlier exports that gave way to newer figures in this run.
    kept_apart: rows of earlier exports that this run took for another account's.
    """

    path: Path
    calls: int
    files: int
    unchanged: int
    problems: list[Located]
    gone: int
    kept: bool
    replaced: int
    kept_apart: int

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        facts = self._asdict() | {"problems": len(self.problems)}
        return card("Ingested", [(name.replace("_", " "), value) for name, value in facts.items()])


def ingest(
    *sources: StrPath,
    out: StrPath,
    provider: str | None = None,
    columns: Mapping[str, str] | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    keep: bool | None = None,
    forget: bool = False,
    force: bool = False,
) -> Ingested:
    """Store the calls of many files as one table, `out`/turns.parquet, which `load` reads.

    Run it again to bring the table up to date. It keeps the calls of logs that have been deleted
    since, and can be killed at any moment. Returns the table's path and counts of what was done.

    sources, provider, columns: as for `load`.
    scheduler: the address of a Dask cluster to read the files on, in place of this machine's cores.
    progress: show a progress bar on a terminal.
    keep: with False, the calls of deleted logs are set aside, until a run with True brings them
        back. The table remembers the choice.
    forget: drop those calls for good, and the rows of exports that were replaced.
    force: take over a table that no ingest wrote.
    """
    if keep and forget:
        raise LabkitError("give --keep or --forget, not both")
    target, folder = Path(out).expanduser() / TABLE, Path(out).expanduser() / PARTS
    names = [os.fspath(source) for source in sources]
    itself = _real(target)
    jobs = [
        job
        for job in load(names, provider=provider, columns=columns)._jobs
        if _real(job.path) != itself
    ]
    own = any(_real(name) in (itself, _real(target.parent)) for name in names)
    foreign = target.exists() and not folder.is_dir()
    if foreign and not (force or own):
        raise LabkitError(f"{target} is not from an earlier ingest; choose another folder")
    private_folder(target.parent)
    private_folder(folder).chmod(0o700)  # an earlier release left it open to others
    try:
        lock = FileLock(folder / _LOCK, mode=0o600).acquire(timeout=0)
    except Timeout:
        raise LabkitError(f"another ingest is writing to {target.parent}; wait for it") from None
    with lock:
        if keep:
            (folder / _NO_KEEP).unlink(missing_ok=True)
        elif keep is not None:
            (folder / _NO_KEEP).touch(0o600)
        stamps = [stamp(job.path) for job in jobs]
        cache.tidy(stamps, thorough=True)
        work = partial(scan, folder=str(Path.cwd())) if scheduler else scan
        mapping = partial(_on_cluster, scheduler) if scheduler else workers.mapping
        with cache.each_file("rows", Scan, work, jobs, stamps, mapping) as (scans, unchanged):
            from rich.console import Console
            from rich.progress import track

            from labkit.traffic import combine, history, parquet

            hidden = not (progress and sys.stderr.isatty())
            shown = track(scans, "Reading", len(jobs), console=Console(stderr=True), disable=hidden)
            everything = combine.gathered(zip(jobs, shown, strict=True))
        problems = everything.problems
        is_new = forget or (foreign and not parquet.is_ours(target))
        found = history.history(everything.rows, [] if is_new else [target, folder / _ASIDE])
        kept = own or not (folder / _NO_KEEP).exists()
        wanted = {_LOCK, _NO_KEEP, _ASIDE} if forget else {_LOCK, _NO_KEEP, _ASIDE, REPLACED}
        for stale in folder.iterdir():
            if stale.name not in wanted:
                stale.unlink()
        calls = _write(found, problems, target, keep=kept)
    earlier = found.calls_gone, kept, len(found.replaced), found.kept_apart
    return Ingested(target, calls, len(jobs), unchanged, problems, *earlier)


def _real(path: str | Path) -> str:
    return os.path.realpath(Path(path).expanduser())


def _write(found: History, problems: list[Located], target: Path, *, keep: bool) -> int:
    """At every moment each row is in the table, set aside or among the replaced, or in several."""
    from labkit.traffic import parquet, table

    aside, replaced, scratch = (target.parent / PARTS / n for n in (_ASIDE, REPLACED, _SCRATCH))
    if len(found.replaced):
        before = parquet.batches(File(replaced), []) if replaced.exists() else []
        parquet.write(table.stack([*before, found.replaced]), [], replaced, scratch)
    rows = found.ever if keep else found.now
    parquet.write(table.stack([found.gone, found.evidence]), found.problems, aside, scratch)
    parquet.write(rows, problems + found.problems if keep else problems, target, scratch)
    if keep and len(found.gone):
        parquet.write(found.evidence, [], aside, scratch)
    return len(rows)


@contextmanager
def _on_cluster(
    scheduler: str, function: Callable[[Job], bytes], jobs: list[Job], sizes: list[int]
) -> Iterator[Iterator[bytes]]:
    """The workers need labkit, and must see the files at the paths that this process sees."""
    try:
        from distributed import Client
    except ImportError:
        raise LabkitError("a scheduler needs Dask: pip install 'llm-labkit[cluster]'") from None

    with Client(scheduler, set_as_default=False, timeout=15) as client:
        futures = client.map(function, jobs, pure=False)[::-1]
        yield (futures.pop().result() for _ in jobs)
