"""Find the files that the sources name, and tell when one has changed."""

import glob
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from labkit.readers import archives
from labkit.readers.agents.folders import companions, is_side_file
from labkit.readers.file import printable_path
from labkit.records import LabkitError

PARTS = ".labkit-parts"  # where ingest keeps its work
ENTRIES = "labkit-entries"  # where the cache does, which may be inside a source
_NOT_TRAFFIC = {
    PARTS,
    ENTRIES,
    ".git",
    ".venv",
    ".ipynb_checkpoints",
    "__pycache__",
    "node_modules",
}


class Job(Struct, frozen=True):
    """One file and how to read it."""

    path: str
    named: bool  # by the user, so that failing to read it is an error
    provider: str | None = None
    columns: dict[str, str] | None = None
    user: str | None = None
    format: str = ""  # once its calls have been read

    @property
    def source(self) -> str:
        return printable_path(self.path)


class Stamp(Struct, frozen=True, array_like=True):
    """The state of a file. Every write to it, or to a file that is read with it, changes this."""

    path: str  # absolute
    size: int
    changed: int  # the time of the last change, in nanoseconds
    details: str


def stamp(path: str) -> Stamp:
    """The state of a file now. That of a member of an archive is the archive's."""
    if not os.path.isabs(path):
        path = str(Path(path).absolute())
    own = _state(path) or _state(archives.on_disk(Path(path))) or (0, 0, 0, 0)
    # SQLite writes to this log first. Merely opening it can change its ctime, which is left out.
    log = _state(f"{os.path.realpath(path) if os.path.islink(path) else path}-wal")[:2]
    states = [own, log, *map(_state, companions(path))]
    changed = max(each for state in states for each in state[1:3])
    if changed % 10**9 == 0 and abs(time.time_ns() - changed) < 2 * 10**9:
        changed = time.time_ns()  # this disk's clock is too coarse to show the next write
    return Stamp(path, own[0], changed, str(states))


def _state(path: str | Path) -> tuple[int, ...]:
    with suppress(OSError):  # reading the file will say what is wrong with it
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return ()


def find_files(sources: list[str], options: Job) -> list[Job]:
    """Each file once, to be read with these options. A source written NAME=PATH names its user."""
    found: dict[str, Job] = {}
    real_folder = cache(os.path.realpath)  # it looks at every part of a path
    for source in sources:
        user, path = options.user, Path(source).expanduser()
        if not (matches := _matches(path)) and "=" in source.strip("="):
            user, _, rest = source.partition("=")
            matches = _matches(path := Path(rest).expanduser())
        if not source or not matches:
            raise LabkitError(f"{source}: no such file or folder, and no file matches it")
        if path in matches and not (path.is_file() or path.is_dir()):
            raise LabkitError(f"{source}: not a regular file; save the stream to a file first")
        files = (file for match in matches for file in _walk(match))
        for file in chain.from_iterable(map(archives.members, files)):
            if (is_named := file == path) or not is_side_file(file):
                folder, name = os.path.split(file)
                real = os.path.join(real_folder(folder), name)
                job = replace(options, path=str(file), named=is_named, user=user)
                found.setdefault(os.path.realpath(real) if os.path.islink(real) else real, job)
    return list(found.values())


def _matches(pattern: Path) -> list[Path]:
    if os.path.exists(pattern):
        return [pattern]
    names = _expanded(str(pattern))
    skipped = _NOT_TRAFFIC - set(pattern.parts)
    return sorted(path for path in map(Path, names) if skipped.isdisjoint(path.parts))


def _expanded(pattern: str) -> list[str]:
    """A glob's matches. `**` enters each folder once, however many links lead to it."""
    parts = Path(pattern).parts
    if "**" not in parts:
        return glob.glob(pattern, include_hidden=True)
    head, tail = parts[: parts.index("**")], parts[parts.index("**") + 1 :]
    tops = _expanded(str(Path(*head)))
    folders = (folder for top in tops for folder, _ in _folders(Path(top), None))
    return [name for f in folders for name in _expanded(str(Path(glob.escape(f), *tail)))]


def _folders(
    top: Path, on_error: Callable[[OSError], None] | None
) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files. A link to a folder above would lead in a circle."""
    seen = {str(parent) for parent in top.resolve().parents}
    for folder, folders, names in os.walk(top, followlinks=True, onerror=on_error):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(set(folders) - _NOT_TRAFFIC)
        yield folder, names


def _walk(path: Path) -> list[Path]:
    """A folder that cannot be listed is returned as a file, so that reading it reports why."""
    files: list[Path] = []
    for folder, names in _folders(path, lambda error: files.append(Path(error.filename))):
        files.extend(filter(_is_no_pipe, map(Path(folder).joinpath, names)))
    return sorted(files, key=lambda file: file.parts)


def _is_no_pipe(path: Path) -> bool:
    return os.path.isfile(path) or not os.path.exists(path)
