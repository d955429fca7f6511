"""The signals that tell a process to end."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def ending_signals() -> list[signal.Signals]:
    """SIGTERM and, unless `nohup` has it ignored, a closed terminal."""
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        return [signal.SIGTERM, signal.SIGHUP]
    return [signal.SIGTERM]


@contextmanager
def stop_signals(handle: Callable[[int], object]) -> Iterator[None]:
    """Give `handle` Ctrl-C and the `ending_signals` in this block."""
    numbers = [signal.SIGINT, *ending_signals()]
    before = {number: signal.signal(number, lambda n, _: handle(n)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
