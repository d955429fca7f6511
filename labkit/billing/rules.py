"""Read corrections and overlays."""

import re
import tomllib
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from labkit.billing.prices import RATES, Rule
from labkit.delimited import NoHeader, Row, Table
from labkit.records import LabkitError

MAX_BYTES = 64 << 20
_LISTS = ("snapshots", "provider", "model", "region", "tier", "hours")
_NUMBERS = (*RATES, "discount", "multiply", "above")
_COLUMNS = ("provider", "model", *_NUMBERS, "like", "tier", "region", "since", "until", "why")
_UNITS = re.compile(r"(_(price|rate|cost|in|usd|per|1?m|mtok|million|tokens|percent|name|id))+$")
_SYNONYMS = {"vendor": "provider", "cached_input": "cache_read", "from": "since", "to": "until"}
_SYNONYMS |= {"valid_from": "since", "valid_to": "until", "valid_until": "until"}
_SYNONYMS |= dict.fromkeys(("note", "notes", "comment", "comments", "remark", "remarks"), "why")


def matches(patterns: Iterable[str], *names: str) -> bool:
    """Whether a pattern, in which `*` stands for any text, matches a name."""
    return any(
        fnmatchcase(name, pattern.replace("[", "[[]")) if "*" in pattern else name == pattern
        for pattern in patterns
        for name in names
    )


def read_bytes(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise LabkitError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise LabkitError(f"{path}: a price file may hold at most {MAX_BYTES >> 20} MiB")
    return content.removeprefix(BOM_UTF8)


def check_version(version: Any, where: object) -> None:
    if version != 1:
        raise LabkitError(f"{where}: format version {version!r:.20} is not 1; upgrade labkit")


def read_rules(path: Path) -> tuple[Rule, ...]:
    """Every rule of a TOML or CSV file. One bad rule refuses the file, which would mislead."""
    read = _toml if path.suffix.lower() == ".toml" else _csv
    rules = tuple(_rule(fields, path, place) for place, fields in read(path))
    if not rules:
        raise LabkitError(f"{path}: it holds no rule")
    return rules


def _rule(fields: dict[str, Any], path: Path, place: str) -> Rule:
    fields = {"id": f"{path.name}, {place}"} | fields
    for key in fields.keys() & _LISTS:
        values = fields[key] if isinstance(fields[key], list) else [fields[key]]
        fields[key] = [v.strip().lower() if isinstance(v, str) else v for v in values]
    try:
        if rates := {name: fields.pop(name) for name in RATES if name in fields}:
            fields["rates"] = fields.get("rates", {}) | rates
        discount = fields.get("discount")
        if isinstance(discount, str):
            fields["discount"] = float(discount.removesuffix("%"))
        elif isinstance(discount, float) and 0 < discount < 1:
            raise ValueError(f"is the discount {discount}% or {discount:.0%}? Write it with a %")
        rule = msgspec.convert(msgspec.to_builtins(fields), Rule)
        if any(0 < rate < 1e-4 for rate in rule.rates.values()):
            raise ValueError("a rate looks like dollars per token; give dollars per million")
    except (TypeError, ValueError) as error:
        model = "".join(f" ({name})" for name in fields.get("model", [])[:1])
        raise LabkitError(f"{path}, {place}{model}: {error}") from None
    return rule


def _toml(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    content = read_bytes(path)
    try:
        document = tomllib.loads(content.decode())
    except (ValueError, RecursionError) as error:
        raise LabkitError(f"{path}: not valid TOML in UTF-8: {error}") from None
    check_version(document.pop("version", 1), path)
    rules = document.pop("rule", [])
    if document or not isinstance(rules, list) or not all(isinstance(r, dict) for r in rules):
        key = next(iter(document), "rule")
        raise LabkitError(f"{path}: unexpected `{key}`; each rule is a [[rule]] table")
    return ((f"rule {number}", rule) for number, rule in enumerate(rules, 1))


def _csv(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    content = read_bytes(path)
    try:
        lines = content.decode().splitlines(keepends=True)
        table = Table(lambda: lines, _is_header)
        keys = {column: _key(column) for column in table.header if column}
        if unknown := [column for column, key in keys.items() if key not in _COLUMNS]:
            raise LabkitError(f"unknown column `{unknown[0]}`; use {', '.join(_COLUMNS)}")
        if twice := [key for key, n in Counter(keys.values()).items() if n > 1]:
            raise LabkitError(f"two columns both give `{twice[0]}`")
        rows = list(table.rows())
    except UnicodeDecodeError:
        raise LabkitError(f"{path}: not UTF-8; save it as CSV UTF-8") from None
    except NoHeader:
        wanted = "`model` or `provider` and a rate, such as `input`, or `discount`"
        raise LabkitError(f"{path}: no header row with {wanted}") from None
    except LabkitError as error:
        raise LabkitError(f"{path}: {error}") from None
    for line, row in rows:
        try:
            fields = {keys[column]: _cell(table, row, column) for column in row if column}
            if not fields.keys() & {"model", "provider"}:
                raise LabkitError("it names no model or provider; write * for all")
        except LabkitError as error:
            raise LabkitError(f"{path}, line {line}: {error}") from None
        yield f"line {line}", fields


def _is_header(columns: list[str]) -> bool:
    keys = set(map(_key, columns))
    return bool(keys & {"model", "provider"}) and bool(keys & {*_NUMBERS, "like"})


def _key(column: str) -> str:
    """`Cached input ($ per 1M tokens)` is `cache_read`."""
    key = _UNITS.sub("", column)
    return _SYNONYMS.get(key, key)


def _cell(table: Table, row: Row, column: str) -> Any:
    key, text = _key(column), row[column]
    if key in ("since", "until") and (moment := table.time(row, column)):
        return moment if moment.time() != time() else moment.date()
    if key == "above":
        return int(table.number(row, column, whole=True) or 0)
    if key == "discount" and text.endswith("%"):
        return f"{table.number(row | {column: text[:-1]}, column)}%"
    return float(table.number(row, column) or 0) if key in _NUMBERS else text
