"""Work through files on every core.

The workers are not multiprocessing's: that forks even inside a Jupyter kernel, where it is unsafe,
or else reruns a script that has no `__main__` guard, and its workers outlive a parent that was
killed. These end when their input closes.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, TypeVar

from labkit.records import LabkitError

T = TypeVar("T")
R = TypeVar("R")
_Pipes = tuple[IO[bytes], IO[bytes]]  # to a worker, and from it

_BYTES_A_WORKER = 16 * 2**20  # for less than this, starting a process costs more than it saves
_BYTES_A_TASK = 8 * 2**20
_BYTES_A_FILE = 2**16  # opening a file and telling its format take as long as reading this much
_CLOSED = (OSError, EOFError, pickle.UnpicklingError)  # what a pipe to a dead process raises
_START = "import sys; sys.path[:] = sys.argv[1:]; from labkit.traffic.workers import serve; serve()"


@contextmanager
def mapping(function: Callable[[T], R], jobs: list[T], sizes: list[int]) -> Iterator[Iterator[R]]:
    """The results in the order of `jobs`, which are this many bytes each. Work starts at once."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    sizes = [size + _BYTES_A_FILE for size in sizes]
    count = min(cores, len(jobs), sum(sizes) // _BYTES_A_WORKER)
    if count < 2 or not _can_be_imported(function):
        yield map(function, jobs)
        return
    idle: SimpleQueue[_Pipes] = SimpleQueue()

    def remote(task: list[T]) -> bytes:
        worker = idle.get()
        try:
            return _ask(*worker, pickle.dumps((function, task)))
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        threads = ThreadPoolExecutor(count)
        stack.callback(threads.shutdown, cancel_futures=True)
        for _ in range(count):
            idle.put(_started(stack, function))
        groups = groupby(
            zip(jobs, accumulate(sizes), strict=True), lambda pair: pair[1] // _BYTES_A_TASK
        )
        yield _results(threads.map(remote, ([job for job, _ in group] for _, group in groups)))


def _can_be_imported(function: Callable[..., object]) -> bool:
    """Whether a worker could find it. One from a notebook or a script is known only here."""
    try:
        return b"__main__" not in pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


def _results(answers: Iterator[bytes]) -> Iterator[Any]:
    for answer in map(pickle.loads, answers):
        if isinstance(answer, Exception):
            raise answer
        yield from answer


def _search_path(function: Callable[..., object]) -> list[str]:
    """Ours, without the working folder unless labkit or the user's own function is from there."""
    parts = [function, *getattr(function, "args", ())]  # those of a `partial`
    packages = {getattr(part, "__module__", "").partition(".")[0] for part in parts} | {"labkit"}
    files = [Path(getattr(sys.modules.get(name), "__file__", None) or "/") for name in packages]
    homes = {file.resolve().parents[file.stem == "__init__"] for file in files if file.name}
    return [path for path in sys.path if Path(path).resolve() not in {Path.cwd()} - homes]


def _started(stack: ExitStack, function: Callable[..., object]) -> _Pipes:
    """A worker that ends with `stack`. Ctrl-C does not reach it, in its own process group."""
    (tasks, to_worker), (from_worker, answers) = os.pipe(), os.pipe()
    sending, receiving = os.fdopen(to_worker, "wb"), os.fdopen(from_worker, "rb")
    stack.callback(_end, sending.close, receiving.close)
    # A fork spares the worker the import of every reader, but is safe only with one thread.
    if len(list(Path("/proc/self/task").glob("*"))) != 1:
        worker = subprocess.Popen(
            [sys.executable, "-c", _START, *_search_path(function)],
            stdin=tasks,
            stdout=answers,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        stack.callback(_end, worker.kill, worker.wait)
    elif pid := os.fork():
        stack.callback(_end, partial(os.kill, pid, signal.SIGKILL), partial(os.waitpid, pid, 0))
        os.setpgid(pid, pid)
    else:
        try:
            _end(sending.close, receiving.close)
            serve(tasks, answers)
        finally:
            os._exit(0)
    os.close(tasks)
    os.close(answers)
    return sending, receiving


def _end(*steps: Callable[[], object]) -> None:
    for step in steps:
        with suppress(OSError):  # the worker may be gone, with a task still in its pipe
            step()


def _ask(sending: IO[bytes], receiving: IO[bytes], task: bytes) -> bytes:
    """The answer stays encoded, so that this thread hardly needs the interpreter."""
    with suppress(*_CLOSED):
        pickle.dump(task, sending)
        sending.flush()
        return bytes(pickle.load(receiving))
    raise LabkitError("a process that was reading the files died, perhaps for lack of memory")


def serve(tasks: int = 0, answers: int = 1) -> None:
    """A worker's whole life, on these file descriptors. Its parent may be gone at any time."""
    gc.freeze()
    gc.set_threshold(100_000)  # by default, a tenth of the time goes on looking for garbage
    receiving, sending = os.fdopen(tasks, "rb"), os.fdopen(answers, "wb")
    with suppress(*_CLOSED), sending:
        while task := pickle.load(receiving):
            try:
                answer = pickle.dumps(list(map(*pickle.loads(task))))
            except Exception as error:
                answer = pickle.dumps(error)
            pickle.dump(answer, sending)
            sending.flush()
