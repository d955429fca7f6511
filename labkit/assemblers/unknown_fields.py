"""Find the counts in a record that its reader neither uses nor ignores. All readers share this."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import product
from typing import Any

from labkit.records.card import printable
from labkit.records.jsontext import loads

MAX_PLACES = 20_000  # paths whose verdict is remembered, since input can invent keys without end
MAX_PATH = 160  # characters of a path that is reported


def _words(pattern: str) -> Callable[[str], re.Match[str] | None]:
    """A search for whole words in a path that is spelt in snake case."""
    return re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])".replace(" ", "|")).search


# Whoever names them, these cost nothing.
_LABEL = _words(
    r"(ids? uuid index idx version seed status code port pid timestamp ts at date)$ "
    r"(?<!_)(created updated token)$ (access refresh page session auth stop eos bos)_token$"
)
_RATE = _words(r"per_(s sec second minute token output_token)(_ms)?$ (percent pct ratio tps)$")
_SETTING = _words(
    r"(?<!_)(max min budget remaining)_(?!\w*(used billed cost))\w+$ "
    r"(limit budget window threshold remaining temperature top_[pk] penalty ttl)$"
)
_TIME = _words(
    r"(time duration latency elapsed ttft ms ns millis nanos)$ (?<!_)time\.[a-z]+$ "
    r"(time duration latency elapsed)_(\w+_)?(s secs? seconds us token chunk byte)$"
)
# A length of time is a count where it measures one of these.
_SOLD_BY_TIME = _words("audio video speech billed billable compute gpu container sandbox storage")
# Outside a usage object, only a number under one of these words is taken for a count.
_PAID = _words(
    "tokens? usage costs? usd dollars cents price charges? charged fees? credits? spend units "
    "billed billable billing searches queries requests (audio video compute gpu)_(seconds minutes)"
)
_INPUT, _OUTPUT = _words("input prompt in"), _words("output completion candidates out")
_TOKENS = _words("tokens? usage")
_OTHER_UNIT = _words("bytes price token_(in out)$")  # the last are the two coins of a trade
_SIDES = (".input", ".prompt", ".output", ".completion")  # counts, if a key beside them says tokens
_COST = _words("costs? usd dollars spend charged?")
_keys_in = re.compile(rb'"[^"]*+"\s*:').finditer
_has_paid_word = lru_cache(re.compile(rb"(?i)token|usage|cost|usd|dollar|spend|charge").search)
_is_json = re.compile(r"\s*[{\[]").match
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[- ]")
_NONZERO_TEXT = re.compile(r"\$?-?(?=[0.,]*[1-9])[\d,]*\.?\d+([eE][-+]?\d+)?").fullmatch


def is_count(path: str) -> bool:
    """Whether a number at this path of a usage object may be paid for."""
    name = _snake(path)
    if _LABEL(name) or _RATE(name) or _SETTING(name):
        return False
    return not _TIME(name) or bool(_SOLD_BY_TIME(name))


def is_named_as_count(path: str) -> bool:
    """Whether a number anywhere is a count or a charge by its name. A list of numbers is none."""
    return bool(_PAID(_snake(path))) and not path.endswith("[]") and is_count(path)


def _snake(path: str) -> str:
    return _WORD_START.sub("_", path.removesuffix("[]")).lower()


def may_hold_usage(text: bytes) -> bool:
    """A quick test of JSON text for a key such as `usage`, `inputTokens` or `cost`."""
    return any(map(_has_paid_word, map(re.Match.group, _keys_in(text))))


def hidden_usage(value: Any, path: str, *, costs: bool = False, quoted: bool = True) -> list[str]:
    """The paths of the usage objects in free-form data and, with `quoted`, in its strings' JSON.

    Any number may stand in such data, so only an object that counts both input and output is one.
    With `costs`, for data that an agent's extension keeps, so is one that holds only a cost.
    """
    found, pending = [], [(value, path)]
    for value, path in pending:  # grows as it is read, so depth takes no recursion
        is_json = quoted and isinstance(value, str) and _is_json(value)
        if is_json and may_hold_usage(value.encode(errors="replace")):
            value = loads(value) or loads(f"[{','.join(value.splitlines())}]")  # or JSON lines
        if isinstance(value, list):
            pending += [(item, f"{path}[]") for item in value]
        elif isinstance(value, dict):
            keys = []
            for key, inner in value.items():
                if isinstance(inner, (dict, list)) or (isinstance(inner, str) and _is_json(inner)):
                    pending.append((inner, f"{path}.{key}"[:MAX_PATH]))
                elif inner and _is_number(inner):
                    keys.append(key)
            if keys and _are_usage(path.rpartition(".")[2], tuple(keys), costs):
                found.append(path)
    return _shown(found)


@lru_cache(maxsize=256)
def _are_usage(holder: str, keys: tuple[str, ...], costs: bool) -> bool:
    """Whether the keys of an object's numbers, and the key that holds it, show it to be usage."""
    paths = (f"{holder}.{key}" for key in keys if not _OTHER_UNIT(_snake(key)))
    counts = _snake(" ,".join(p for p in paths if p.endswith(_SIDES) or is_named_as_count(p)))
    has_tokens = _INPUT(counts) and _OUTPUT(counts) and _TOKENS(counts)
    return bool(has_tokens or (costs and _COST(counts)))


class Place:
    """One path in a reader's records, judged once. Index it by a key, or by None for a list."""

    __slots__ = ("inside", "is_count", "is_known", "is_named", "is_skipped", "known", "path")

    def __init__(self, known: "KnownFields", path: str, *, is_hidden: bool = False) -> None:
        matched = [pattern for pattern in known.patterns if path and fnmatchcase(path, pattern)]
        self.known, self.path = known, path
        self.is_known = is_hidden or bool(matched) or path in known.paths or not path
        # All that lies under it is known too.
        self.is_skipped = is_hidden or {path, f"{path}.*"} <= known.paths
        self.is_skipped |= any(pattern.endswith("*") for pattern in matched)
        self.is_count = not self.is_known and is_count(path)
        self.is_named = not self.is_known and is_named_as_count(path)
        self.inside: dict[Any, Place] = {}

    def __getitem__(self, key: Any) -> "Place":
        if place := self.inside.get(key):
            return place
        step = "[]" if key is None else f".{key}" if self.path else str(key)
        place = Place(self.known, (self.path + step)[-4 * MAX_PATH :], is_hidden=self.is_skipped)
        if self.known.places < MAX_PLACES:
            self.known.places += 1
            self.inside[key] = place
        return place


def expand(patterns: str) -> list[str]:
    """The paths that patterns such as `{input,output}_tokens` stand for, as in a shell."""
    paths: list[str] = []
    for pattern in patterns.split():
        choices = [piece.split(",") for piece in re.split("[{}]", pattern)]
        paths += map("".join, product(*choices))
    return paths


class KnownFields:
    """The keys that a reader uses and those that it ignores on purpose.

    Keys are dotted paths, separated by spaces. `[]` stands for a list's items, `{a,b}` for each
    choice and `*` for any ending. Nothing under a path that ends in `*` is visited, so list a
    record's content that way.
    Ids, timestamps, timings, rates and settings need no listing.
    """

    def __init__(self, used: str, ignored: str = "") -> None:
        self.used, self.ignored = expand(used), expand(ignored)
        self.paths = {*self.used, *self.ignored}
        self.patterns = [path.replace("[]", "[[]]") for path in self.paths if "*" in path]
        self.root, self.places = Place(self, ""), 0

    def unread(self, record: Any) -> list[str]:
        """The paths, each once, of the nonzero numbers in a usage object that are on no list."""
        return self._unknown(record, in_usage=True)

    def strays(self, record: Any) -> list[str]:
        """The same for a whole record, where only a name such as `tokens` or `cost` is a count."""
        return self._unknown(record, in_usage=False)

    def _unknown(self, record: Any, *, in_usage: bool) -> list[str]:
        found = []
        pending = [(record, self.root)] if isinstance(record, dict | list) else []
        for holder, outer in pending:  # grows as it is read, so depth takes no recursion
            places = outer.inside
            items = holder.items() if isinstance(holder, dict) else ((None, v) for v in holder)
            for key, value in items:
                place = places.get(key) or outer[key]
                if not value:
                    continue
                if isinstance(value, dict | list):
                    if not place.is_skipped:
                        pending.append((value, place))
                elif place.is_count:
                    if (in_usage or place.is_named) and _is_number(value):
                        found.append(place.path)
                    elif isinstance(value, str) and value[0] in "{[":
                        found += hidden_usage(value, place.path)
        return found and _shown(found)


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) < 32 and bool(_NONZERO_TEXT(value))
    return isinstance(value, (int, float)) and value is not True


def _shown(paths: list[str]) -> list[str]:
    """Keys are untrusted text, and are stored joined by commas."""
    return list(dict.fromkeys(printable(path, MAX_PATH).replace(",", ";") for path in paths))
