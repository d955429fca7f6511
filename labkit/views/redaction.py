"""Aliases for recorded names, and no recorded text, in all that a function returns.

The function itself runs on the true data, so no figure changes. What becomes of a string depends
on its column or field, and one that is not listed here is removed.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, ValuesView
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from labkit.analysis.context.costs import REST
from labkit.analysis.context.profile import SEARCHED, START, profile_of
from labkit.assemblers.finish import FINISHES
from labkit.billing import load_snapshot
from labkit.billing.basis import UNREAD_GAP
from labkit.converters.dialects import Change
from labkit.converters.providers import load_providers
from labkit.converters.requests import Loss
from labkit.readers.file import NO_CALL, NOT_TRAFFIC, OWN_OUTPUT, UNFINISHED, UNREAD, printable_path
from labkit.records import Call, LabkitError, Opaque, guard
from labkit.records.block import MESSAGE_KEYS
from labkit.records.model_names import split_date
from labkit.traffic import Traffic
from labkit.traffic.threads.table import Threads

_NAMES = """source session project repo branch user agent agent_type label run host backend
    attempt_group request_hash opening_hash tier speed region unread passes raw_finish provider
    model tool item id price_rules"""
# The kind of alias that each column gets.
KINDS = {name: name for name in _NAMES.split()} | {"name": "tool", "server": "item", "file": "item"}
KINDS |= dict.fromkeys(["requested_model", "priced_as", "model_before", "model_after"], "model")
KINDS |= dict.fromkeys(["call_id", "response_id", "tool_id"], "id")
# These hold only labkit's own words.
_OWN = """origin format protocol kind finish error first_error ended caveats price_basis
    price_snapshot snapshot part day week month cause where diagnosis preceded_by lever who verdict
    quirk title severity status remedy metric measure span strategy outcome client result position
    chat responses anthropic gemini input_field cache_field setting tried_on usd_by_person"""
# So do these, but for the names of models and providers, and others that went through `named`.
_SENTENCES = {"change", "why", "how", "assumes", "note", "what_if", "bill_certainty", "doubts"}
OWN = {*_OWN.split(), *_SENTENCES}
_ANY_JSON = {"arguments", "value", "unknown"}  # where even a number is recorded text
# These functions read catalogues or write files, and return nothing that was recorded.
_UNGUARDED = """bundled load_providers load_snapshot diff_snapshots price_of quirk_catalogue
    retry_policies compare_policies simulate_retries write_otlp""".split()  # noqa: SIM905
_PLAIN_WORDS = {"", "unknown", "unnamed", "as it ran", "main", REST, SEARCHED, START}
# How problems' reasons open. A bill reads the first two, as files that hide no call.
_OPENINGS = (
    NOT_TRAFFIC,
    NO_CALL,
    OWN_OUTPUT,
    UNFINISHED,
    UNREAD,
    "JSON is malformed",
    "Input data was truncated",
    "Permission denied",
    "not valid JSON",
    "nested too deeply",
    "a field has an unexpected type",
    "the log starts midway",
    "reading it failed",
)
_HIDDEN = re.compile(r"\[[\d,]+ characters redacted\]|\d{4}-\d\d-\d\dT[\d:.+Z]{8,21}|")
_RUN = re.compile(r"(.+?)(?: \((.+)\))?(, run \d+)?", re.DOTALL)


def hidden(text: object) -> str:
    """Only the length of a text. A time, and a text that is already hidden, stay."""
    text = str(text)
    return text if _HIDDEN.fullmatch(text) else f"[{len(text):,} characters redacted]"


def is_public(name: str, kind: str) -> bool:
    """Whether a bundled catalogue has this very name. A model may have a date after it."""
    listed = _public().get(kind)
    return bool(listed and {name.lower(), split_date(name.lower())[0]} & listed)


@cache
def _public() -> dict[str, set[str]]:
    entries = load_snapshot().index.entries
    models = ((e.provider, name.lower()) for e in entries for name in (e.id, *e.match))
    return {
        "model": {each for maker, name in models for each in (name, f"{maker}/{name}")},
        "provider": {*load_providers(), *(entry.provider for entry in entries)},
        "raw_finish": {word.lower() for words in FINISHES.values() for word in words},
        "tier": {"standard", "default", "batch", "flex", "priority"},
    }


class Redactor:
    """Names are numbered in the order of the traffic, so every page gives them the same aliases."""

    hidden = staticmethod(hidden)

    def __init__(self, as_model: str | None = None) -> None:
        self.vouched: set[str] = set()  # sentences of ours that hold no recorded text
        self._as_model = as_model
        self._aliases: dict[str, dict[str, str]] = defaultdict(dict)
        self._names: dict[str, str] = {}  # by alias
        self._unlisted: list[Traffic] = []  # whose tools have no numbers yet

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """What `function` returns for the true arguments, redacted."""
        if function.__name__ in _UNGUARDED:
            return function(*arguments, **options)
        given = [each for each in (*arguments, *options.values()) if isinstance(each, pd.DataFrame)]
        before, guard.redactor = guard.redactor, self
        try:
            result = function(*self.revealed(arguments), **self.revealed(options))
        finally:
            guard.redactor = before
        return self._redacted(result, function.__name__, {name for t in given for name in t})

    def adopt(self, traffic: Traffic) -> Traffic:
        """The redacted form of some traffic, whose names now get their numbers."""
        problems = traffic.problems
        for table in (traffic.turns(), problems):
            self._table(table.filter(list(KINDS)), ())
        self._unlisted.append(traffic)
        self.name(self._as_model or "", "model")
        return _RedactedTraffic(traffic, self)

    def name(self, value: str, kind: str) -> str:
        """The alias of a name. One that is public stays as it is."""
        known = self._aliases[kind]
        if value in known:
            return known[value]
        if value in _PLAIN_WORDS or is_public(value, kind):
            return value
        if kind in ("tool", "item", "id"):
            waiting, self._unlisted = self._unlisted, []
            for traffic in waiting:
                self._table(profile_of(traffic).pieces.filter([*KINDS, "detail"]), ())
        if value not in known:
            if borrowed := self._borrowed(value, kind):
                self._names.setdefault(borrowed, value)
                return borrowed
            known[value] = f"{kind.replace('_', ' ')} {len(known) + 1}"
            self._names[known[value]] = value
        return known[value]

    def _borrowed(self, value: str, kind: str) -> str | None:
        """The alias of a name that is made of others, such as a file that stands for a session."""
        if kind == "session":
            return self._aliases["source"].get(value)
        if kind == "run" and (parts := _RUN.fullmatch(value)):
            agent = f" ({self.name(parts[2], 'agent')})" if parts[2] else ""
            return self.name(parts[1], "session") + agent + (parts[3] or "")
        provider, _, model = value.partition("/")
        if kind == "model" and model in self._aliases["model"]:
            return f"{self.name(provider, 'provider')}/{self.name(model, 'model')}"
        return None

    def revealed(self, value: Any) -> Any:
        """The true form of an argument."""
        if isinstance(value, pd.DataFrame):
            names = [key for key in value if key in KINDS or key == "detail"]
            return value.assign(**{key: _mapped(value[key], self.revealed) for key in names})
        if isinstance(value, str):
            return self._names.get(value, value)
        if hasattr(value, "_real"):
            return value._real()
        if type(value) is dict:
            return {self.revealed(key): self.revealed(each) for key, each in value.items()}
        if type(value) in (list, tuple) or isinstance(value, ValuesView):
            return (tuple if type(value) is tuple else list)(map(self.revealed, value))
        return map(self.revealed, value) if isinstance(value, Iterator) else value

    def _redacted(self, value: Any, key: Any, given: Collection[Any] = ()) -> Any:
        """`key` is the column or field that holds `value`. `given` are the caller's own columns."""
        if isinstance(value, str):
            return self._string(value, key)
        if isinstance(value, pd.DataFrame | pd.Series):
            return self._table(value, given)
        if isinstance(value, Traffic):
            return self.adopt(value)
        if isinstance(value, Threads):
            threads = Threads(self._table(value.turns, given), value.table, {}, {})
            return _standing_for(value, threads)
        if isinstance(value, bytes) and value:
            return _standing_for(value, _Bytes(b'{"redacted": "%d bytes"}' % len(value)))
        if isinstance(value, dict) and value:
            lists = ((key, value[key]) for key in MESSAGE_KEYS if key in value)
            kept = {k: ["redacted"] * (len(v) if isinstance(v, list) else 1) for k, v in lists}
            return _standing_for(value, _Json(kept, redacted=f"{len(value):,} fields"))
        if isinstance(value, Opaque):
            return Opaque(hidden(value.kind), hidden(value.value))
        if names := getattr(value, "__struct_fields__", getattr(value, "_fields", None)):
            return self._record(value, names, given)
        if isinstance(value, list | tuple | Iterator):
            items = (self._redacted(each, key, given) for each in value)
            return items if isinstance(value, Iterator) else type(value)(items)
        return hidden(value) if key in _ANY_JSON and value else value

    def _record(self, record: Any, names: Collection[str], given: Collection[Any]) -> Any:
        if isinstance(record, Change | Loss):  # whose reasons quote nothing
            self.vouched.add(record.reason)
        shown = type(record)(**{n: self._redacted(getattr(record, n), n, given) for n in names})
        if isinstance(record, Call):
            vars(shown)["request_json"] = self._redacted(record.request_json, "request")
            return _standing_for(record, shown)
        return shown

    def _table(self, table: pd.DataFrame | pd.Series, given: Collection[Any]) -> Any:
        def column(values: Any) -> Any:
            key = values.name
            if key == "detail" and "name" in table:  # beside a tool, it is a file or a command
                key = "item"
            if key not in KINDS and (key in given or key in OWN - _SENTENCES):
                return values
            return _mapped(values, partial(self._redacted, key=key))

        def labels(index: pd.Index) -> pd.Index:
            levels = [column(index.get_level_values(n)) for n in range(index.nlevels)]
            return pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]

        if isinstance(table, pd.Series):
            return column(table).set_axis(labels(table.index))
        shown = table.copy(deep=False)
        for place, (_, values) in enumerate(table.items()):
            shown.isetitem(place, column(values))
        if table.columns.name in KINDS:
            shown.columns = labels(table.columns)
        return shown.set_axis(labels(table.index))

    def _string(self, text: str, key: Any) -> str:
        if key in KINDS:
            return self.name(text, KINDS[key])
        if key in _SENTENCES:
            private = self._aliases["provider"] | self._aliases["model"]
            known = {name.lower(): alias for name, alias in private.items()}
            names = "|".join(map(re.escape, sorted(known, key=len, reverse=True))) or "(?!)"
            return re.sub(
                rf"(?i)(?<![\w-])({names})(?![\w-])", lambda m: known.get(m[0].lower(), "…"), text
            )
        if key == "price_gap":  # our own words, but for the names of unknown counts
            for name in sorted(self._aliases["unread"], key=len, reverse=True):
                text = text.replace(UNREAD_GAP + name, UNREAD_GAP + self.name(name, "unread"))
            return text
        if key == "limits":
            return json.dumps([_reading(each) for each in json.loads(text)])
        if key in OWN or text in self.vouched:
            return text
        return next(filter(text.startswith, _OPENINGS), hidden(text))


def _reading(reading: dict[str, Any]) -> dict[str, Any]:
    return {k: v if isinstance(v, int | float | None) else hidden(v) for k, v in reading.items()}


def _mapped(values: Any, change: Callable[[Any], Any]) -> Any:
    """A column or an index with `change` applied to its text, and its type as it was."""
    if values.dtype != "str":
        return values.map(change).astype(object) if values.dtype.kind == "O" else values
    codes, texts = values.array.factorize()
    changed = pd.array(list(map(change, texts.tolist())), "str").take(codes, allow_fill=True)
    if isinstance(values, pd.Index):
        return pd.Index(changed, name=values.name)
    return pd.Series(changed, values.index, name=values.name)


class _Bytes(bytes):
    """Stands for a body."""


class _Json(dict[str, Any]):
    """Stands for a JSON object."""


def _standing_for(real: object, shown: Any) -> Any:
    """The link is a function, which no display shows and no pickle stores."""
    vars(shown)["_real"] = lambda: real
    return shown


class _RedactedTraffic(Traffic):
    def __init__(self, real: Traffic, redactor: Redactor) -> None:
        self._real, self._redactor, self.period = lambda: real, redactor, real.period

    def __repr__(self) -> str:
        return f"<Redacted traffic: {len(self._real().turns()):,} calls>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self)}

    def __iter__(self) -> Iterator[Call]:
        return self._redactor.call(iter, self._real())

    def turns(self) -> pd.DataFrame:
        return self._redactor.call(self._real().turns)

    def call(self, source: Any, exchange: int) -> Call:
        return self._redactor.call(self._real().call, str(source), exchange)

    def between(self, **period: Any) -> Traffic:
        return _RedactedTraffic(self._real().between(**period), self._redactor)

    @property
    def problems(self) -> pd.DataFrame:
        return self._redactor.call(lambda: self._real().problems)

    @property
    def undated(self) -> int:
        return self._real().undated

    @property
    def files(self) -> list[Path]:
        return list(map(self._alias, self._real().files))

    @property
    def formats(self) -> dict[Path, str]:
        return {self._alias(path): name for path, name in self._real().formats.items()}

    def _alias(self, path: Path) -> Path:
        return Path(self._redactor.name(printable_path(str(path)), "source"))

    def _combined(self, *_: Any, **__: Any) -> NoReturn:
        raise LabkitError("this needs the true traffic: use its `.turns()`, or turn `redact` off")
