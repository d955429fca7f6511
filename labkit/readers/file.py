"""One input file: its lines and JSON records, within the limits, and what was wrong with it."""

import io
import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers import archives, packed
from labkit.readers.joined import split_records
from labkit.readers.limits import MAX_RECORD, MIB, Refusal, exceeded_limit
from labkit.readers.pages import Page
from labkit.records.jsontext import UNDECODABLE, dumps, loads, mend

__all__ = ["MAX_RECORD", "MIB", "File", "Refusal"]

T = TypeVar("T")
R = TypeVar("R")
Json = dict[str, Any]
Problem = tuple[int | None, str]  # line, reason

_BUFFER = 2**16
MAX_BAD_LINES = 10_000  # in a row
MAX_STRAYS = 50  # unknown keys that are named for one file
UNREAD = "counts that labkit does not know are not billed"
UNFINISHED = "the last line is unfinished"
NOT_TRAFFIC = "not a format that labkit reads"
NO_CALL = "it holds data, but no call that labkit can read"
OWN_OUTPUT = (
    "it is the output of `labkit bill`, not traffic; load the sources that it was made from"
)
# What reading a record raises when it has another shape than its format gives it.
MISSHAPEN = (AttributeError, TypeError, LookupError, ValueError, ArithmeticError, RecursionError)
_OBJECT = msgspec.json.Decoder(Json)
_OPENING = re.compile(rb"^[ \t]*(\{|\[\s*[{\]])", re.MULTILINE)
_has_separator = re.compile(rb"[,;\t|]").search
_BLANK = re.compile(r"[\s\ufeff]*")


def printable_path(path: str) -> str:
    """Bytes of a name that are not UTF-8 become escapes, so that distinct names stay distinct."""
    return os.fsencode(path).decode(errors="backslashreplace")


class File:
    def __init__(self, path: Path, *, counts_only: bool = False) -> None:
        self.path = path
        self.counts_only = counts_only  # a reader may then leave out replies' text and tool runs
        # Whether a line is plainly of the file's format, and of no other log that was joined to it.
        self.is_own: Callable[[Json], bool] = bool
        self.problems: list[Problem] = []
        self.pages: list[Page] = []  # of an API's answer, if the file holds any
        self.line: int | None = None  # of the record being read
        self.known: KnownFields | None = None  # its reader's keys, to check each record against
        self.failed = False
        self._bad_lines = -1, -1  # the first and the last of the latest run of them
        self._strays: set[str] = set()
        self._joined: list[bytes] = []  # records that share the last line, and are still to be read

    def beside(self, name: str) -> Json:
        """The object in a small file of the same folder, or an empty one. See `companions`."""
        with suppress(OSError, Refusal):
            return next(File(self.path.with_name(name)).sample(), {})
        return {}

    def audit(self, record: Any) -> None:
        """Report the counts in a record that its reader neither uses nor ignores, each key once."""
        if self.known and (found := self.known.strays(record)):
            self.report_unread(found)

    def report_unread(self, keys: Iterable[str]) -> None:
        new = [key for key in dict.fromkeys(keys) if key not in self._strays]
        if new and len(self._strays) < MAX_STRAYS:
            self._strays.update(new)
            self.report(f"{UNREAD}: {', '.join(new)}")

    def report(self, reason: object) -> None:
        """Note that the record being read is lost."""
        if isinstance(reason, KeyError):
            reason = f"{reason} is missing"
        elif isinstance(reason, RecursionError):
            reason = "nested too deeply"
        elif isinstance(reason, AttributeError | TypeError):
            reason = f"a field has an unexpected type ({reason})"
        self.problems.append((self.line, mend(str(reason)[:300])))

    def each(self, read: Callable[[T], Iterable[R] | None], items: Iterable[T]) -> Iterator[R]:
        """What `read` gives for each item. An item that it cannot read costs no other."""
        for index, item in enumerate(items):
            try:
                yield from read(item) or ()
            except MISSHAPEN as error:
                self.report(error)
                if self.line is None:
                    self.problems[-1] = None, f"entry {index}: {self.problems[-1][1]}"

    def entries(self, read: Callable[[Any], Iterable[R] | None], items: Any) -> Iterator[R]:
        """`each` for a list inside a record, where a place in the list says more than a line."""
        if not isinstance(items, list):
            raise ValueError("expected a list of entries")
        self.line = None
        return self.each(read, items)

    def open(self) -> io.BufferedReader:
        """The content, unpacked and without a byte order mark."""
        stream = self._stored(0)
        if codec := packed.codec_of(stream.peek(4)):
            stream.close()
            pieces = packed.unpack(self._stored, codec, self._report_damage)
            stream = io.BufferedReader(packed.Pieces(pieces), _BUFFER)
        if stream.peek(3).startswith(BOM_UTF8):
            stream.read(3)
        return stream

    def _stored(self, offset: int) -> io.BufferedReader:
        """The bytes as they are on disk or in a zip archive, from `offset` on."""
        try:
            stream: io.BufferedReader = io.BufferedReader(io.FileIO(self.path), _BUFFER)
        except (NotADirectoryError, FileNotFoundError):
            if archives.on_disk(self.path) == self.path:
                raise
            stream = io.BufferedReader(packed.Pieces(archives.read_member(self.path)), _BUFFER)
            for skipped in range(0, offset, MIB):
                stream.read(min(MIB, offset - skipped))
        else:
            stream.seek(offset)
        return stream

    def _report_damage(self, reason: str) -> None:
        if (None, reason) not in self.problems[-packed.MAX_DAMAGED :]:  # from an earlier opening
            self.problems.append((None, reason))

    @property
    def is_plain(self) -> bool:
        """Whether `path` names a file on disk that is not packed."""
        with self._stored(0) as stream:
            return self.path.is_file() and not packed.codec_of(stream.peek(4))

    @cached_property
    def head(self) -> bytes:
        with self.open() as stream:
            head = stream.read(2**16)
        if archives.opens_an_archive(head) and not self.is_plain:
            raise Refusal("it is a zip inside a zip or a packed file; unpack the outer one")
        return head

    def read(self) -> bytes:
        """The whole content. It is measured first, so that a refusal takes no memory."""
        with self.open() as stream:
            if all(stream.read(MIB) for _ in range(MAX_RECORD // MIB + 1)):
                raise Refusal(f"the document is over the limit of {MAX_RECORD // MIB} MiB")
        with self.open() as stream:
            return stream.read()

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Each line with its number. One that is over the limit is reported and left empty."""
        with self.open() as stream:
            for number, line in enumerate(iter(partial(stream.readline, MIB), b""), 1):
                yield number, line if len(line) < MIB else self._long_line(number, line, stream)
                while self._joined:
                    yield number, self._joined.pop()

    def _long_line(self, number: int, piece: bytes, stream: io.BufferedReader) -> bytes:
        kept, size = io.BytesIO(), 0
        while piece:
            size += len(piece)
            if size <= MAX_RECORD:
                kept.write(piece)
            piece = b"" if piece.endswith(b"\n") else stream.readline(MIB)
        excess = f"over the limit of {MAX_RECORD // MIB} MiB" if size > MAX_RECORD else None
        if not (excess := excess or exceeded_limit(kept.getvalue())):
            return kept.getvalue()
        self.problems.append((number, f"the line is {excess}"))
        return b"\n"

    def text_lines(self) -> Iterator[str]:
        """Lines as a CSV reader wants them, whichever of CR and LF ends them."""
        parts = (part for _, line in self.lines() for part in line.splitlines(keepends=True))
        for number, part in enumerate(parts, 1):
            try:
                yield part.decode("utf-8-sig")
            except UnicodeDecodeError:
                is_table = b"\0" not in self.head and _has_separator(self.head)
                cause = f"line {number} is not UTF-8; save the table as CSV UTF-8"
                raise Refusal(cause if is_table else NOT_TRAFFIC) from None

    def records(self, decoder: msgspec.json.Decoder[Any] = _OBJECT) -> Iterator[Any]:
        """The JSON objects of the file, each checked for counts that its reader does not know."""
        for record in self._decoded(decoder.decode, self.texts()):
            self.audit(record)
            yield record

    def texts(self) -> Iterator[tuple[int | None, bytes]]:
        """Each line with its number, or else the JSON of each document or element of an array."""
        if self.documents is None:
            return self.lines()
        return zip(repeat(None), map(strict_json, self.documents))

    def _decoded(
        self, decode: Callable[[bytes], T], texts: Iterable[tuple[int | None, bytes]]
    ) -> Iterator[T]:
        for self.line, text in texts:
            if (record := self.decode(decode, text)) is not None:
                yield record

    def decode(self, decode: Callable[[bytes], T], text: bytes) -> T | None:
        """One record, or None for a line that is blank, or that is bad and now reported."""
        try:
            return decode(text)
        except UNDECODABLE:
            number, (first, last) = self.line or 0, self._bad_lines
            self._bad_lines = first if number == last + 1 else number, number
            if number - self._bad_lines[0] >= MAX_BAD_LINES:
                raise Refusal(f"no record in {MAX_BAD_LINES:,} lines from {first}") from None
        if text.isspace():
            return None
        text = text.removeprefix(BOM_UTF8)
        if (value := loads(text)) is None and len(records := split_records(text)) > 1:
            self._joined += reversed(records)
            return None
        try:  # programs cut strings inside a character, which strict JSON forbids
            return decode(text if value is None else strict_json(value))
        except UNDECODABLE as error:
            self.report(error if value is not None or text.endswith(b"\n") else UNFINISHED)
            return None

    def sample(self) -> Iterator[Json]:
        """The first records, from which the format is told."""
        if self.documents is not None:
            return (record for record in self.documents[:200] if isinstance(record, dict))
        trial = File(self.path)
        return islice(trial._decoded(_OBJECT.decode, trial.lines()), 200)

    @cached_property
    def documents(self) -> list[Any] | None:
        """The values of a file that is not one object a line. A status line may come first."""
        trial = File(self.path)
        lines = (line for _, line in islice(trial.lines(), 20))
        opening = next((line for line in lines if line.lstrip()[:1] in (b"{", b"[")), b"")
        if not opening and trial.problems and _OPENING.match(self.head):
            raise Refusal(trial.problems[0][1])  # its one line is past a limit
        if not opening or isinstance(loads(opening), dict):
            return None
        try:
            return self._documents()
        except (*UNDECODABLE, Refusal) as error:
            if any(line[:1] == b"{" and isinstance(loads(line), dict) for line in lines):
                return None  # one object a line after all, and the first is damaged
            if isinstance(error, Refusal):
                raise
            cause = "nested too deeply" if isinstance(error, RecursionError) else error
            raise Refusal(f"not valid JSON: {cause}") from None

    def _documents(self) -> list[Any]:
        opening = _OPENING.search(self.head)
        content = self.read()
        if excess := exceeded_limit(content):
            raise Refusal(f"the document is {excess}")
        text, values = content.decode(errors="replace"), []
        del content
        at = len(self.head[: opening.start()].decode(errors="replace")) if opening else 0
        while (at := _BLANK.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = json.JSONDecoder(strict=False).raw_decode(text, at)
            values += value if isinstance(value, list) else [value]
        return values


def strict_json(value: Any) -> bytes:
    """Strict JSON for a value that may hold NaN or half a surrogate pair."""
    try:
        return msgspec.json.encode(value)
    except UnicodeError:
        return msgspec.json.encode(json.loads(mend(dumps(value))))
