"""The program of a report's kernel. Being in this package, it starts without the unused imports."""

import atexit
import gc
import os
from importlib import import_module

from ipykernel.kernelapp import IPKernelApp

if __name__ == "__main__":
    gc.set_threshold(100_000)  # by default, much of importing pandas is spent looking for garbage
    app = IPKernelApp.instance()
    app.initialize()  # which chooses matplotlib's backend, and so comes before labkit's imports
    atexit.unregister(app.close)  # it often waits for a thread in vain; exiting closes the sockets

    from labkit.readers.held import holding_recordings
    from labkit.views.settings import IN_REPORT

    os.environ[IN_REPORT] = "1"
    import_module("labkit.views.opening")  # now, while the parent is still reading the source
    gc.freeze()  # or all that was imported would be searched for garbage after each notebook
    with holding_recordings():
        app.start()
