"""The one way in which an agent's JSON lines are read: into structs that skip their text.

A reader declares the fields that it uses. The other keys must still be checked for counts, and
walking every line for them would take ten times as long as decoding it. So lines go through a
strict decoder, which refuses any key or value that is not known to be harmless. Only a refused line
is decoded whole and checked, and its harmless keys are then added to the strict decoder. What has
been learnt changes the speed alone, never the result.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache, partial, reduce
from itertools import islice
from operator import or_
from types import GenericAlias
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Raw, Struct, field

from labkit.assemblers.unknown_fields import MAX_PATH, KnownFields, Place, hidden_usage
from labkit.assemblers.usage import MAX_COUNT
from labkit.readers.fields import moment
from labkit.readers.file import MISSHAPEN, File, Json, strict_json
from labkit.records.jsontext import UNDECODABLE, dig, loads

MAX_KEYS = 200  # of one object, that the strict decoder learns
_TRIES = 3  # lines of a type that no reader claims, after which it is taken for the log's own
Count = Annotated[int, Meta(ge=0, lt=MAX_COUNT)] | None
_NO_AMOUNT: Any = Annotated[float, Meta(ge=0, le=0)] | bool | None
_NO_AMOUNT |= Annotated[str, Meta(pattern=r"^(?![-$.,\d{\[])")]
_NO_JSON: Any = Annotated[str, Meta(pattern=r"^(?![{\[])")] | int | float | bool | None
_SCALAR = str | int | float | bool | None
_fields = cache(msgspec.structs.fields)
# These search text in lower case. Each starts at a rare letter, which is fastest.
_has_key_for_tokens = re.compile(rb'ken(?<=token)[^"\\]{0,80}+"\s*:').search
_has_key_for_usage = re.compile(rb'ge(?<=usage)[^"\\]{0,80}+"\s*:').search
_is_plain_key = re.compile(r"[\w$.-]+").fullmatch


class Counts(Struct, gc=False, omit_defaults=True):
    """A usage object. In it every number may be a count, whatever its name."""

    known: ClassVar[KnownFields]


class Line(Struct, gc=False):
    """What each agent's line has. An `Any` field under an ignored key is text: a bill skips it."""

    type: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    source: bytes = field(default=b"", name="the line's bytes")
    # The whole line, if it had to be checked. Otherwise it holds no count that is not declared.
    checked: Json | None = field(default=None, name="the whole line")

    def whole(self, *path: str) -> Any:
        """The value at a path with nothing left out, for text and for lines that are rare."""
        return dig(self.checked or loads(self.source), *path)

    def usage_in(self, key: str, *but: str) -> list[str]:
        """The paths of any usage in a tool's own data under this key, outside the paths `but`.

        Text that only quotes such JSON is passed over, since the tool may have read or written it.
        """
        text = self.source.lower()
        if not (_has_key_for_tokens(text) or _has_key_for_usage(text)):
            return []
        found = hidden_usage(self.whole(key), key, quoted=False)
        return [each for each in found if not each.startswith(but)]


class _Empty(Struct, forbid_unknown_fields=True):
    pass


L = TypeVar("L", bound=Line)


class Lines(Generic[L]):
    """Reads the lines of one agent. `own_types` are types of line that no other log has."""

    def __init__(self, kind: type[L], known: KnownFields, own_types: Iterable[str] = ()) -> None:
        self._kind, self._known, self._own_types = kind, known, own_types
        self._lenient = msgspec.json.Decoder(kind, strict=False).decode
        self._strict: Callable[[bytes], L] = _refuse
        self._refused, self._patience = 0, 8.0

    def read(self, file: File, add: Callable[[L], None], *, check: bool) -> None:
        """Give each line to `add`. One that cannot be decoded or added is reported, and left out.

        A transcript needs no `check` for unknown counts, since its calls were read before it.
        """
        slowly, is_quick = partial(self._slowly, file, check), check and file.counts_only
        own: set[str | None] = set(self._own_types)  # and those found to be no other log's
        tries: Counter[str | None] = Counter()
        decode = self._strict if is_quick else _refuse if check else self._lenient
        for file.line, text in file.texts():  # noqa: B020
            try:
                line = decode(text)
            except UNDECODABLE:
                if (found := file.decode(slowly, text)) is None:
                    continue
                line, decode = found, self._learn() if is_quick else decode
            line.source = text
            try:
                if check and line.type not in own:
                    tries[line.type] += 1
                    if (file.is_own(line.whole()) or tries[line.type] >= _TRIES) and line.type:
                        own.add(line.type)
                add(line)
            except MISSHAPEN as error:
                file.report(error)

    def _slowly(self, file: File, check: bool, text: bytes) -> L:
        try:
            line = self._lenient(text)
        except msgspec.ValidationError:
            if not isinstance(record := loads(text), dict):
                raise
            time = moment(record.get("timestamp"))  # it may be written in another way
            line = self._lenient(strict_json(record | {"timestamp": time}))
        line.checked = loads(text)
        if isinstance(stated := dig(line.checked, "timestamp"), int | float):
            line.timestamp = moment(stated)  # the decoder would take any number for a time
        if check:
            file.report_unread(self._known.strays(line.checked))
        return line

    def _learn(self) -> Callable[[bytes], L]:
        """Building a decoder takes milliseconds, so each waits for more refusals than the last."""
        self._refused += 1
        if self._refused >= self._patience:
            self._refused, self._patience = 0, self._patience * 1.5
            self._strict = msgspec.json.Decoder(_closed(self._kind, self._known.root)).decode
        return self._strict


def _refuse(text: bytes) -> Any:
    raise msgspec.ValidationError


def _closed(declared: Any, place: Place, in_usage: bool = False) -> Any:
    """A type like `declared`, whose structs also take the harmless keys met so far, and no more."""
    if declared is Any:
        return Raw if place.is_skipped and place.is_known else _scalar(place, in_usage)
    if get_origin(declared) is list:
        return GenericAlias(list, _closed(get_args(declared)[0], place[None], in_usage))
    if get_origin(declared) not in (None, dict, Annotated):  # a union
        return reduce(or_, (_closed(each, place, in_usage) for each in get_args(declared)))
    if not (isinstance(declared, type) and issubclass(declared, Struct)):
        return declared
    if issubclass(declared, Counts) and not in_usage:
        place, in_usage = declared.known.root, True
    fields = _fields(declared)
    types = [(f.name, _closed(f.type, place[f.encode_name], in_usage), f.default) for f in fields]
    names = {f.name: f.encode_name for f in fields}
    if not place.is_skipped:
        met = (key for key in list(place.inside) if key and _is_plain_key(key))
        for key in islice((key for key in met if key not in names.values()), MAX_KEYS):
            names[name := f"_{len(names)}"] = key
            types.append((name, _harmless(place[key], in_usage), None))
    options: Any = {"rename": names, "forbid_unknown_fields": not place.is_skipped, "gc": False}
    return msgspec.defstruct(declared.__name__, types, bases=(declared,), **options)


def _harmless(place: Place, in_usage: bool) -> Any:
    """The values that hold no count, under a key that the reader does not declare."""
    if place.is_skipped and place.is_known:
        return Raw
    kinds = _scalar(place, in_usage)
    if not place.inside or len(place.path) > MAX_PATH:
        return kinds | _Empty | tuple[()]
    if None in place.inside:
        kinds |= GenericAlias(list, _harmless(place[None], in_usage))
    return kinds | _closed(Struct, place, in_usage)


def _scalar(place: Place, in_usage: bool) -> Any:
    if in_usage or place.is_named:
        return _NO_AMOUNT
    return _NO_JSON if place.is_count else _SCALAR
