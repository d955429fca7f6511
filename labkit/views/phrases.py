"""Tells labkit's own words from recorded ones, so that a redacted page can keep the former.

A sentence is labkit's own if it fits a string in the package's source or catalogues. Only that
string's fixed words are shown, so no new message can leak by being forgotten here.
"""

import ast
import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from labkit.resources import bundled

_FEWEST_LETTERS = 8  # in the fixed part of a phrase that has gaps
_GAP = re.compile(r"\{[^{}]*\}")


def own_words(text: str, fill: Callable[[str], str]) -> str | None:
    """The text with `fill` applied to whatever stands in its phrase's gaps. None if none fits."""
    fixed, gapped = _phrases()
    if text in fixed:
        return text
    for parts in gapped:
        if (gaps := _gaps(text, parts)) is not None:
            return (
                "".join(part + fill(gap) for part, gap in zip(parts, gaps, strict=False))
                + parts[-1]
            )
    return None


def _gaps(text: str, parts: tuple[str, ...]) -> list[str] | None:
    if not (text.startswith(parts[0]) and text.endswith(parts[-1])):
        return None
    rest, gaps = text[len(parts[0]) : len(text) - len(parts[-1])], []
    for part in parts[1:-1]:
        gap, found, rest = rest.partition(part) if part else ("", "any", rest)
        if not found:
            return None
        gaps.append(gap)
    return [*gaps, rest]


@cache
def _phrases() -> tuple[set[str], list[tuple[str, ...]]]:
    """Whole strings, and the fixed parts of those with gaps, the longest first."""
    texts: set[str] = set()
    for path in Path(__file__).parents[1].rglob("*.py"):
        texts.update(_in_code(ast.parse(path.read_bytes())))
    for path in bundled("data").glob("*.toml"):
        texts.update(_in_data(tomllib.loads(path.read_text("utf-8"))))
    gapped = {tuple(_GAP.split(text)) for text in texts if _GAP.search(text)}
    telling = [parts for parts in gapped if len("".join(parts).strip()) >= _FEWEST_LETTERS]
    return texts, sorted(telling, key=lambda parts: (-len("".join(parts)), parts))


def _in_code(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.JoinedStr):
            yield "".join(
                str(v.value) if isinstance(v, ast.Constant) else "{}" for v in node.values
            )


def _in_data(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _in_data(inner)
