"""Scan many files on all cores. A large Claude Code log is cut into stretches, one a task."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice, pairwise
from pathlib import Path

from labkit.sources import formats
from labkit.sources.agents import claude_code_fast, claude_stretches
from labkit.sources.agents.claude_code_fast import Stretch
from labkit.sources.file import MIB, MISSHAPEN, File
from labkit.traffic.scan import Job, Scan, quick_scan, scan
from labkit.traffic.workers import mapping

STRETCH = 32 * MIB
Task = tuple[Job, tuple[int, int] | None]  # a whole file, or its bytes from one offset to another


@contextmanager
def scanning(jobs: list[Job], sizes: list[int]) -> Iterator[Iterator[Scan]]:
    """The scan of each job, in order. Work starts at once."""
    plans = list(map(_tasks, jobs, sizes))
    tasks = [task for plan in plans for task in plan]
    shares = [size // len(plan) for plan, size in zip(plans, sizes, strict=True) for _ in plan]
    with mapping(_work, tasks, shares) as results:
        yield (_whole(plan[0][0], list(islice(results, len(plan)))) for plan in plans)


def _tasks(job: Job, size: int) -> list[Task]:
    file = File(Path(job.path))
    if size >= 2 * STRETCH and formats.has_short_cut(file) and file.is_plain:
        return [(job, ends) for ends in pairwise([*range(0, size, STRETCH), size])]
    return [(job, None)]


def _work(task: Task) -> Scan | Stretch | None:
    job, ends = task
    return claude_stretches.between(File(Path(job.path)), *ends) if ends else scan(job)


def _whole(job: Job, results: list[Scan | Stretch | None]) -> Scan:
    """Where the stretches do not fit together, the file is read again in one piece."""
    if isinstance(results[0], Scan):
        return results[0]
    stretches = [result for result in results if isinstance(result, Stretch)]
    if len(stretches) == len(results) and claude_stretches.fit_together(stretches):
        with suppress(*MISSHAPEN):
            return quick_scan(job, *claude_code_fast.joined(File(Path(job.path)), stretches))
    return scan(job)
