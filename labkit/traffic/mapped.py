"""Pickle tables so that several processes can share them, each mapping one file into memory."""

import mmap
import pickle
from pathlib import Path
from typing import Any

import numpy as np

_ALIGNMENT = 64


def dump(value: Any, path: Path) -> None:
    """The arrays come first, each once however many tables hold it; the last 8 bytes end them."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    starts: dict[tuple[int, int], int] = {}
    places = []
    with path.open("wb") as file:
        for raw in (buffer.raw() for buffer in buffers):
            key = np.frombuffer(raw, np.uint8).ctypes.data, raw.nbytes
            if key not in starts:
                starts[key] = file.seek(-file.tell() % _ALIGNMENT, 1)
                file.write(raw)
            places.append((starts[key], raw.nbytes))
        end = file.tell()
        file.write(pickle.dumps((body, places)) + end.to_bytes(8))


def load(path: Path) -> Any:
    """Only for a file that `dump` wrote in a private folder: a pickle can run code."""
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    body, places = pickle.loads(content[int.from_bytes(content[-8:]) : -8])
    return pickle.loads(body, buffers=[content[start : start + size] for start, size in places])
