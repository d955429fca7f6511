"""Read many files into one stored turns table, doing again only what has changed."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec

from labkit.records import LabkitError
from labkit.traffic.loading import jobs_for, stamp
from labkit.traffic.rows import NAMES
from labkit.traffic.scan import PARTS, Job, Scan, scan
from labkit.traffic.workers import mapping

TABLE = "turns.parquet"
_PART = msgspec.msgpack.Decoder(Scan)


class Ingested(NamedTuple):
    path: Path
    calls: int
    files: int
    unchanged: int  # files that were not read again
    problems: list[tuple[str, int | None, str]]  # source, line, reason


def ingest(
    *sources: str | os.PathLike[str],
    out: str | os.PathLike[str],
    provider: str | None = None,
    columns: Mapping[str, str] | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Ingested:
    """Write the sources' turns table to `out`/turns.parquet, on all cores or on a Dask cluster.

    Each file's rows are kept as a part, and every write is a rename, so a run can be killed.
    """
    from tqdm import tqdm

    target, folder = Path(out).expanduser() / TABLE, Path(out).expanduser() / PARTS
    jobs = jobs_for([os.fspath(source) for source in sources], provider, columns)
    jobs = [job for job in jobs if Path(job.path).resolve() != target.resolve()]
    if target.exists() and not folder.is_dir():
        raise LabkitError(f"{target} is not from an earlier ingest; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    stamps, release = list(map(stamp, jobs)), version("llm-labkit")
    keys = (repr([release, NAMES, os.path.realpath(j.path), j, s]) for j, s in zip(jobs, stamps))  # noqa: B905
    parts = [folder / hashlib.sha256(key.encode()).hexdigest()[:32] for key in keys]
    due = [n for n, part in enumerate(parts) if not part.exists()]
    sizes, work = [stamps[n][0] for n in due], [jobs[n] for n in due]
    scratch = folder / f"writing-{os.getpid()}"
    with (
        _on_cluster(work, scheduler) if scheduler else mapping(scan, work, sizes) as scans,
        tqdm(total=sum(sizes), unit="B", unit_scale=True, disable=not progress) as bar,
    ):
        for n, found in zip(due, scans, strict=True):
            scratch.write_bytes(msgspec.msgpack.encode(found))
            scratch.replace(parts[n])
            bar.update(stamps[n][0])

    from labkit.traffic import combine, parquet

    whole = combine.combine(zip(jobs, map(_stored, jobs, parts), strict=True))
    parquet.write(whole.rows, whole.problems, target, scratch)
    for stale in set(folder.iterdir()) - set(parts):
        stale.unlink(missing_ok=True)
    return Ingested(target, len(whole.rows), len(jobs), len(jobs) - len(due), whole.problems)


def _stored(job: Job, part: Path) -> Scan:
    try:
        return _PART.decode(part.read_bytes())
    except (OSError, msgspec.DecodeError):  # a power cut can leave a renamed file empty
        return scan(job)


@contextmanager
def _on_cluster(jobs: list[Job], scheduler: str) -> Iterator[Iterable[Scan]]:
    """The workers need labkit, and must see the files at the paths that this process sees."""
    try:
        from distributed import Client
    except ImportError:
        raise LabkitError("a scheduler needs Dask: pip install 'llm-labkit[cluster]'") from None

    with Client(scheduler, set_as_default=False, timeout=15) as client:
        futures = client.map(scan, jobs, folder=str(Path.cwd()), pure=False)[::-1]
        yield (futures.pop().result() for _ in jobs)
