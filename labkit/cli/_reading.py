"""Start a command's reading before its slow imports."""

import atexit
import gc
import os
from importlib import import_module

from labkit.traffic.loading import Traffic, read_now


def read_while_importing(traffic: Traffic, module: str, snapshot: tuple[str, ...]) -> None:
    """The workers read the files while this process imports `module` and loads the prices."""

    def prepare() -> None:
        import_module(module)
        import_module("labkit.billing").load_snapshot(snapshot)

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin on the same cores
    atexit.register(gc.freeze)  # a last search for garbage would take a tenth of a second
    read_now(traffic, meanwhile=prepare)
