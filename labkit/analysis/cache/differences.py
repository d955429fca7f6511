"""The first difference between two prompts."""

from itertools import chain, zip_longest
from os.path import commonprefix
from typing import Any, NamedTuple

from labkit.analysis.cache.rules import Rules, cache_rules
from labkit.readers.blocks import OWN_JSON_KEYS, Section, canonical
from labkit.readers.tokens import estimate_tokens
from labkit.records.block import Block
from labkit.records.jsontext import dumps, mend
from labkit.records.masking import mask_secrets
from labkit.traffic.threads.prompts import Blocks, HashedBlock

Sections = dict[Section, Blocks]
SETTING = "setting"
LEAD, TRAIL = 40, 120  # characters shown either side of the first difference


class Difference(NamedTuple):
    cause: str
    section: Section
    block: int  # its place in the section
    where: str
    before: str
    after: str
    size: int = 0  # estimated tokens from the system prompt's first difference to its last


def setting(path: str, value: Any) -> HashedBlock:
    """An option that is part of the cache's key, as a block with no tokens."""
    value = canonical(value)
    block = Block("system", "", SETTING, value=value)
    return HashedBlock(hash((path, repr(value))), 0, block, path)


def in_order(sections: Sections, rules: Rules) -> Blocks:
    """A prompt's blocks as they stand in the cache's prefix."""
    return tuple(chain.from_iterable(sections[name] for name in rules.order))


def first_difference(old: Sections, new: Sections, rules: Rules) -> Difference | None:
    """None when `new` only adds messages to `old`."""
    for section in rules.order:
        for n, (before, after) in enumerate(zip_longest(old[section], new[section])):
            if before is None and section == "messages":
                break
            if before is None or after is None or before.key != after.key:
                cause = "settings" if (before or after).block.name == SETTING else section
                inner, was, now = _descend(*(each and each.block.value for each in (before, after)))
                where, size = (after or before).path + inner, 0
                if cause == "system":
                    size = _changed_tokens(old[section][n:], new[section][n:])
                return Difference(cause, section, n, where, *excerpts(was, now), size)
    return None


def _changed_tokens(olds: Blocks, news: Blocks) -> int:
    old, new = ("".join(_text(each.block.value) for each in side) for side in (olds, news))
    start = _shared(old, new)
    return estimate_tokens(new[start : len(new) - _shared(old[start:][::-1], new[start:][::-1])])


def _descend(old: Any, new: Any) -> tuple[str, str, str]:
    """The path to the innermost value that differs, and both versions of it as text."""
    path = ""
    key: Any = None
    while key not in OWN_JSON_KEYS and type(old) is type(new) and isinstance(old, dict | list):
        keys = (
            [k for k in new if k in old] if isinstance(old, dict) else range(len(new[: len(old)]))
        )
        differing = [k for k in keys if repr(old[k]) != repr(new[k])]
        key = "name" if "name" in differing else next(iter(differing), None)
        if not isinstance(key, int) and key not in cache_rules().path_keys:
            break
        path += f"[{key}]" if isinstance(key, int) else f".{key}"
        old, new = old[key], new[key]
    return path, _text(old), _text(new)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else dumps(value)


def _shared(a: str, b: str) -> int:
    """The length of the common prefix."""
    return len(commonprefix([a, b]))


def excerpts(before: str, after: str) -> tuple[str, str]:
    """Both texts, cut around their first difference. Keys are masked first, while still whole."""
    at = _shared(before, after)
    start, end = max(0, at - LEAD), at + TRAIL
    old, new = (
        ("…" if start else "") + mend(mask_secrets(text)[start:end]) + ("…" if text[end:] else "")
        for text in (before, after)
    )
    return old, new
