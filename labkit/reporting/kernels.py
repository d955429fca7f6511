"""The kernels of a batch run. This imports little, so that they start before all else."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty
from tempfile import TemporaryDirectory
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

from labkit.traffic.cache import frozen

MAX_KERNELS = 8  # each holds a copy of the turns table
_OPTIONS = [
    "--IPKernelApp.ignore_cwd=True",  # what Python's -P says, to an older IPython
    "--HistoryManager.enabled=False",
    "--log-level=CRITICAL",  # else it logs the interrupt that shuts it down
]
# With its cache of outputs, IPython would also search for garbage after each notebook.
_FORGET = "get_ipython().displayhook.do_full_cache = False; get_ipython().reset()"
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # there is a kernel for each core already
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # its own is slow in a short process
    # By default glibc returns each freed column to the system, and must fault in the next.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
}


class _Client(AsyncKernelClient):
    """Connects once for all the notebooks of a kernel."""

    is_connected = False

    def start_channels(self, *channels: bool, **named: bool) -> None:
        if not self.is_connected:
            super().start_channels(*channels, **named)

    async def wait_for_ready(self, timeout: float | None = None) -> None:
        """Until the kernel's outputs arrive. The inherited method then waits 0.2 s for silence."""
        async with asyncio.timeout(timeout):
            while not self.is_connected:
                if not await self.is_alive():
                    raise RuntimeError("Kernel died as it started")
                self.kernel_info()
                with suppress(Empty):
                    self.is_connected = bool(await self.get_iopub_msg(timeout=0.2))


class Kernel(AsyncKernelManager):
    """Runs this interpreter, whatever the user's kernelspecs and working folder hold."""

    def __init__(self, address: Path) -> None:
        # Sockets in a private folder where the system has them: parallel kernels race for ports.
        sockets = {} if os.name == "nt" else {"transport": "ipc", "ip": str(address)}
        super().__init__(client_factory=_Client, connection_file=f"{address}.json", **sockets)
        self.is_clean = True  # it has run only our own notebooks
        self._address = address
        self._client: Any = None
        run_sync(self.start_kernel)()

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-P", "-m", "labkit.reporting.launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv + _OPTIONS, language="python", env=_ENVIRONMENT)

    def client(self, **options: Any) -> Any:
        self._client = self._client or super().client(**options)
        return self._client

    def cleared(self, *, reuse: bool) -> "Kernel":
        """This kernel with no variables in it, or else a new one."""
        if not self._client:  # nothing has run in it
            return self
        if reuse and self.is_clean and self.has_kernel:
            self._client.execute(_FORGET, silent=True)  # it is done before the next cell
            return self
        self.stop()
        return Kernel(self._address)

    def abort(self) -> None:
        """Kill its process from any thread. A notebook could catch a gentler signal, and go on."""
        if self.provisioner:
            run_sync(self.provisioner.kill)()

    def stop(self) -> None:
        if self.has_kernel:
            if self._client:
                self._client.stop_channels()  # papermill leaves them open
            run_sync(self.shutdown_kernel)(now=self.is_clean)  # ours leave no file open


@contextmanager
def started(notebooks: int) -> Iterator[list[Kernel]]:
    """A kernel for each core, unless there are fewer `notebooks` to run.

    They see each source that this process reads in the block as it was first read, even if a log
    grows meanwhile.
    """
    kernels: list[Kernel] = []
    with TemporaryDirectory(prefix="labkit-") as scratch, frozen(scratch):
        try:
            for n in range(min(notebooks, os.cpu_count() or 1, MAX_KERNELS)):
                kernels.append(Kernel(Path(scratch, f"kernel{n}")))
            yield kernels
        finally:
            for kernel in kernels:
                kernel.stop()
