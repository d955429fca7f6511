"""Keep what files yield in the user's cache folder, so that a file is parsed only once.

An entry is one file: a line of JSON that says which code made it from which files in which state,
then a checksum, then a value in MessagePack. It is used only while that line still holds. Whatever
goes wrong with an entry or the folder counts as a miss, and so costs only time.
"""

import hashlib
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from labkit.records.private import StrPath, open_private, private_folder
from labkit.records.resources import bundled
from labkit.traffic import workers
from labkit.traffic.files import ENTRIES, Job, Stamp, stamp

FROZEN = "LABKIT_FROZEN"  # the variable that names the folder of `frozen` to child processes
MAX_COMBINED = 32  # entries that are made from a whole set of files; the newest stay
_CLOCK_TICK = 0.02  # seconds within which two writes to a file may be given the same time
_frozen_here: set[str] = set()  # the folder of a frozen run that this process began

# Any change to labkit's code or catalogues may change what a file yields. They are read at import,
# since labkit may be upgraded under a running kernel.
_CATALOGUES = [*bundled("data").glob("*.toml"), *bundled("prices").glob("*.toml")]
_SOURCES = [*Path(__file__).parents[1].rglob("*.py"), *_CATALOGUES]
_CODE = zlib.crc32(b"".join(sorted(map(Path.read_bytes, _SOURCES))) + sys.version.encode())
_decode_header = msgspec.json.Decoder(tuple[int, list[Stamp]]).decode


class Entry:
    """The place of one value in the cache.

    `key` says what the value is and with which options, and must have the same repr in every
    process. `stamps` are those of the files that it is made from, taken before they are read.
    `scope` is "file" for what one file yields, and "combined" for what a set of files does.
    """

    def __init__(
        self, key: object, stamps: list[Stamp], folders: list[Path], scope: str = "combined"
    ) -> None:
        self._key = ascii([key, [each.path for each in stamps]]).encode()
        name = f"{scope}-{hashlib.sha256(self._key).hexdigest()[:32]}"
        try:
            self._header = msgspec.json.encode([_CODE, stamps]) + b"\n"
        except UnicodeError:  # a file whose name is not UTF-8 is read every time
            folders = []
        self._paths = [folder / name for folder in folders]

    def exists(self) -> bool:
        return any(_header_of(path) == self._header for path in self._paths)

    def read(self, kind: Any) -> Any:
        """The value, as the type `kind`, or None if there is no usable one."""
        # A frozen run needs an entry of its own, which no other command replaces or deletes.
        if len(self._paths) > 1:
            with suppress(OSError):  # it has one, or its folder is on another disk
                self._paths[0].hardlink_to(self._paths[1])
        for path in self._paths:
            with suppress(OSError), path.open("rb") as file:
                header, checksum, body = file.readline(), file.read(4), file.read()
                if header == self._header and checksum == self._checksum(body):
                    if path != self._paths[0]:
                        self._store(self._paths[0], body)
                    return _decoded(body, kind)
        return None

    def write(self, value: object, *, failed: bool = False) -> None:
        """Keep a value. If reading `failed` it may succeed next time, so only a frozen run does."""
        paths = self._paths[: int(is_frozen())] if failed else self._paths
        if paths and (body := _encoded(value)):
            for path in paths:
                self._store(path, body)

    def _store(self, path: Path, body: bytes) -> None:
        """The entry appears whole or not at all, and only its owner can read it."""
        scratch = path.parent / f"file-{os.urandom(16).hex()}"
        try:
            with open_private(scratch, "xb") as file:
                file.writelines([self._header, self._checksum(body), body])
            scratch.replace(path)
        except OSError:
            with suppress(OSError):
                scratch.unlink()

    def _checksum(self, body: bytes) -> bytes:
        return zlib.crc32(body, zlib.crc32(self._key)).to_bytes(4)


def _header_of(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.readline()
    return b""


def _encoded(value: object) -> bytes:
    """The value in MessagePack, or no bytes if that cannot hold it."""
    with suppress(Exception):
        return msgspec.msgpack.encode(value, enc_hook=_encode_table)
    return b""


def _decoded(body: bytes, kind: Any) -> Any:
    with suppress(Exception):
        return msgspec.msgpack.decode(body, type=kind, dec_hook=_decode_table)
    return None


def _encode_table(value: object) -> object:
    from labkit.traffic.encoding import encode  # late, since it imports pandas

    return encode(value)


def _decode_table(kind: Any, value: Any) -> object:
    from labkit.traffic.encoding import decode

    return decode(kind, value)


def folders() -> list[Path]:
    """Where entries are kept: in the folder of a frozen run, and then in the user's cache."""
    return [*_usable(os.environ.get(FROZEN)), *_users_folder()]


def _users_folder() -> list[Path]:
    chosen = os.environ.get("LABKIT_CACHE") or platformdirs.user_cache_dir("labkit", False)
    return [] if chosen.lower() in ("off", "0", "false", "no", "none") else _usable(chosen)


def _usable(parent: str | None) -> list[Path]:
    """The folder for entries, unless it cannot be made or somebody else could write to it."""
    with suppress(OSError, RuntimeError):
        if parent:
            folder = private_folder(private_folder(Path(parent).expanduser()) / ENTRIES)
            status = folder.stat()
            if os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022):
                return [folder]
    return []


@contextmanager
def each_file(
    key: object,
    kind: Any,
    function: Callable[[Job], Any],
    jobs: list[Job],
    stamps: list[Stamp],
    mapping: Any = workers.mapping,
) -> Iterator[tuple[Iterator[Any], int]]:
    """`function(job)` for each job, in order, and how many of the results are in the cache.

    `mapping` starts at once on the other jobs. The results are of the type `kind`, and one that has
    `failed` is not kept. Workers hand a result over in the form in which it is stored, so a fresh
    one is decoded just as a cached one is.
    """
    places = folders()
    entries = [
        Entry([key, job], [each], places, "file") for job, each in zip(jobs, stamps, strict=True)
    ]
    missing = {n: stamps[n] for n, entry in enumerate(entries) if not entry.exists()}
    if places and missing:
        # From here on, a write to a file gives it a later time than the one in its stamp.
        age = time.time() - max(each.changed for each in missing.values()) / 1e9
        time.sleep(min(max(_CLOCK_TICK - age, 0), _CLOCK_TICK))

    def results(fresh: Iterator[bytes]) -> Iterator[Any]:
        for n, entry in enumerate(entries):
            if n not in missing:
                result = entry.read(kind)
            elif result := _decoded(body := next(fresh), kind):
                entry.write(msgspec.Raw(body), failed=result.failed)
            if not result:  # the entry is damaged, or MessagePack cannot hold the result
                result = function(jobs[n])
                entry.write(result, failed=result.failed)
            result.failed &= stamps[n].changed > 0  # if a missing file appears, its stamp shows it
            yield result

    sizes = [each.size for each in missing.values()]
    with mapping(partial(_encoded_result, function), [jobs[n] for n in missing], sizes) as fresh:
        yield results(fresh), len(jobs) - len(missing)


def _encoded_result(function: Callable[[Job], object], job: Job) -> bytes:
    return _encoded(function(job))


def tidy(current: list[Stamp], *, thorough: bool) -> None:
    """Delete the entries of files that have gone or changed. `current` are stamps just taken.

    There may be thousands of entries of single files. So one empty entry watches all their files,
    and unless `thorough` they are looked at only when it or a combined entry is out of date.
    """
    known, watched = {each.path: each for each in current}, set(current)

    @cache  # the entries that are made from one set of files share their header
    def unchanged(header: bytes) -> list[Stamp] | None:
        with suppress(ValueError):
            code, stamps = _decode_header(header)
            known.update((s.path, stamp(s.path)) for s in stamps if s.path not in known)
            if code == _CODE and all(known[each.path] == each for each in stamps):
                return stamps
        return None

    def removed(path: Path) -> bool:
        stamps = unchanged(_header_of(path))
        if stamps is None:
            path.unlink(missing_ok=True)
        elif path.name.startswith("file-"):
            watched.update(stamps)
        return stamps is None

    for folder in _users_folder():
        with suppress(OSError):
            combined = sorted(folder.glob("combined-*"), key=os.path.getmtime, reverse=True)
            for path in combined[MAX_COMBINED:]:
                path.unlink()
            watchers = list(folder.glob("watch-*"))
            if sum(map(removed, combined + watchers)) or thorough:
                sum(map(removed, folder.glob("file-*")))
                for path in watchers:
                    path.unlink(missing_ok=True)
                if watched:
                    Entry("", list(watched), [folder], "watch").write(True)


@contextmanager
def frozen(folder: StrPath) -> Iterator[None]:
    """The sources that this process reads in this block stay as they were first read.

    They stay so for the processes that it starts too, whose other sources may still change. That
    is how the pages of a report agree while a log grows. `folder` is a temporary one, and holds
    the entries whether or not the user's cache is on.
    """
    os.environ[FROZEN] = os.fspath(folder)
    _frozen_here.add(os.environ[FROZEN])
    try:
        yield
    finally:
        _frozen_here.discard(os.environ.pop(FROZEN))


def is_frozen() -> bool:
    return FROZEN in os.environ


def as_first_seen(key: object, kind: Any, look: Callable[[], Any]) -> Any:
    """What `look` finds on disk now or, in a frozen run, found the first time."""
    if not is_frozen():
        return look()
    entry = Entry(key, [], _usable(os.environ[FROZEN]))
    if (found := entry.read(kind)) is None:
        found = look()
        if os.environ[FROZEN] in _frozen_here:
            entry.write(found)
    return found
