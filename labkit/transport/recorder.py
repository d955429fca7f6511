"""Append calls to a recording: decoded, without credentials, and in one write each."""

import gzip
import os
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO

import httpx
from msgspec.structs import replace

from labkit.assemblers.compression import MAX_BODY, decompressed
from labkit.readers.recording import encode
from labkit.records import Call, LabkitError
from labkit.records.call import Chunks, Headers
from labkit.records.credentials import for_recording
from labkit.records.private import StrPath, open_private, private_folder

if sys.platform != "win32":
    import fcntl

_GZIP = b"\x1f\x8b\x08"  # the start of each member
_MARK = b'{"labkit_recording"'


class Recorder:
    """Append calls to a recording, with their credentials masked.

    `path` is the file, which only its owner can read. It is gzipped if its name ends in `.gz`.
    Threads and processes may share a file, and there is nothing to close.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser().absolute()
        self._gzipped = self.path.suffix.lower() == ".gz"
        self._lock = threading.Lock()
        private_folder(self.path.parent)
        with open_private(self.path, "a+b") as file:
            file.seek(0)
            head = file.read(2**16)
            if self._gzipped and head in (_GZIP[:1], _GZIP[:2]):
                file.truncate(0)  # torn so early that no reader would know it for gzip
            elif not _is_recording(head, gzipped=self._gzipped):
                raise LabkitError(f"{path}: cannot append to it: it is not a labkit recording")
        if self._gzipped:
            # End a last line that lacks its newline. A damaged member is left as it is, since
            # the reader goes on at the next one.
            with suppress(OSError, EOFError, zlib.error), gzip.open(self.path) as lines:
                self.append(b"\n" for line in lines if not line.endswith(b"\n"))

    def write(self, call: Call) -> None:
        """Store a call. Its bodies may still be in the content encoding that its headers name."""
        stored = for_recording(decoded(call))
        # Anything but text, such as the number of a trial, would make the line unreadable.
        names = call.session, call.label
        stored.session, stored.label = (None if name is None else str(name) for name in names)
        self.append([encode(stored)])

    def append(self, lines: Iterable[bytes]) -> None:
        """Add the lines of another recording, as they are."""
        for line in lines:
            data = gzip.compress(line, mtime=0) if self._gzipped else line
            with self._lock, open_private(self.path, "a+b", buffering=0) as file:
                _append(file, data, end_line=not self._gzipped)


def _is_recording(head: bytes, *, gzipped: bool) -> bool:
    """Whether a file's first bytes are a recording's. It may be empty, or its first line torn."""
    if gzipped:
        if not head.startswith(_GZIP):
            return not head
        first_member = _GZIP + head.split(_GZIP)[1]  # a torn one would run on into the next
        try:
            head = zlib.decompressobj(wbits=31).decompress(first_member, 2**16)
        except zlib.error:
            return True  # damaged, so there is nothing to tell it by
    return _MARK[1:] in head or _MARK.startswith(head.strip().partition(b"\n")[0])


def _append(file: IO[bytes], data: bytes, *, end_line: bool) -> None:
    """Write all of `data` or, on a full disk, none: half a line would spoil the next one too.

    With `end_line`, a last line that lacks its newline gets one first.
    """
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX)  # other recorders may share the file
    size = file.seek(0, os.SEEK_END)
    if end_line and size and file.seek(size - 1) >= 0 and file.read(1) != b"\n":
        data = b"\n" + data
    try:
        while data:
            data = data[file.write(data) :]
    except OSError:
        with suppress(OSError):
            file.truncate(size)
        raise


def decoded(call: Call) -> Call:
    """The call without content encodings. A body that cannot be decoded stays as it came."""
    request, _, sent = _decode(call.request, (), call.request_headers)
    body, chunks, received = _decode(call.body, call.chunks, call.headers)
    return replace(
        call, request=request, request_headers=sent, body=body, chunks=chunks, headers=received
    )


def _decode(
    body: bytes | None, chunks: Chunks, headers: Headers
) -> tuple[bytes | None, Chunks, Headers]:
    """httpx decodes chunk by chunk, which gives each plain byte the time at which it arrived."""
    if not (body and (encoding := headers.get("content-encoding"))):
        return body, chunks, headers
    unread, plain, timed, now = BytesIO(body), bytearray(), [], 0.0

    def arrivals() -> Iterator[bytes]:
        nonlocal now
        for length, now in chunks:  # noqa: B007
            yield unread.read(length)
        yield unread.read()

    response = httpx.Response(200, headers={"content-encoding": encoding}, content=arrivals())
    with suppress(httpx.DecodingError):  # a damaged body keeps the part before the damage
        for piece in response.iter_bytes():
            plain += piece
            timed.append((len(piece), now))
            if len(plain) > MAX_BODY:
                return body, chunks, headers
    with suppress(ValueError):  # httpx stops after one gzip member, and lacks some encodings
        if (whole := decompressed(body, encoding)) not in (body, plain, b""):
            if not whole.startswith(plain):
                plain, timed = bytearray(), []
            timed.append((len(whole) - len(plain), now))
            plain[:] = whole
    if plain in (body, b""):
        return body, chunks, headers
    return bytes(plain), chunks and tuple(timed), plain_headers(headers)


def plain_headers(headers: Headers) -> Headers:
    """The headers that are still true of a body once it is decoded."""
    stale = ("content-encoding", "content-length") if "content-encoding" in headers else ()
    return {name: value for name, value in headers.items() if name not in stale}
