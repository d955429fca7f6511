"""Read a TOML or CSV file of rules: the user's own prices, or labkit's corrections."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from datetime import time
from pathlib import Path
from typing import Any

import msgspec

from labkit.billing.prices import RATES, Rule, check_version, read_bytes
from labkit.readers.delimited import MISSING, NoHeader, Row, Table
from labkit.records import LabkitError
from labkit.records.jsontext import UNDECODABLE, Json, objects

_LISTS = ("snapshots", "provider", "model", "region", "tier", "hours")
_NUMBERS = (*RATES, "discount", "multiply", "above")
_COLUMNS = ("provider", "model", *_NUMBERS, "like", "tier", "region", "since", "until", "why")
_UNITS = re.compile(r"(_(price|rate|cost|in|usd|per|1?m|mtok|million|tokens|percent|name|id))+$")
_SYNONYMS = {
    "vendor": "provider",
    "cached_input": "cache_read",
    "from": "since",
    "valid_from": "since",
    "to": "until",
    "valid_to": "until",
    "valid_until": "until",
    **dict.fromkeys(("note", "notes", "comment", "comments", "remark", "remarks"), "why"),
}


def read_rules(path: Path) -> tuple[Rule, ...]:
    """Every rule of a TOML or CSV file. One bad rule is an error, as skipping it would misprice."""
    content, read = read_bytes(path), _toml if path.suffix.lower() == ".toml" else _csv
    try:
        rules = tuple(_rule(fields, path, place) for place, fields in read(content.decode()))
    except _BadRule as error:
        raise LabkitError(f"{path}, {error}") from None
    except UnicodeDecodeError:
        raise LabkitError(f"{path}: not UTF-8; save it as UTF-8, or as CSV UTF-8") from None
    except NoHeader:
        wanted = "`model` or `provider` and a rate, such as `input`, or `discount`"
        raise LabkitError(f"{path}: no header row with {wanted}") from None
    except UNDECODABLE as error:
        raise LabkitError(f"{path}: {error}") from None
    if not rules:
        raise LabkitError(f"{path}: it holds no rule")
    return rules


class _BadRule(Exception):
    """Its message starts with the rule's place in the file, such as "line 2"."""


def _rule(fields: Json, path: Path, place: str) -> Rule:
    fields = {"id": f"{path.name}, {place}"} | fields
    for key in fields.keys() & _LISTS:
        values = fields[key] if isinstance(fields[key], list) else [fields[key]]
        fields[key] = [v.strip().lower() if isinstance(v, str) else v for v in values]
    try:
        rates = {name: fields.pop(name) for name in RATES if name in fields}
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
        raise _BadRule(f"{place}{model}: {error}") from None
    return rule


def _toml(text: str) -> Iterator[tuple[str, Json]]:
    document = tomllib.loads(text)
    check_version(document.pop("version", 1))
    rules = document.pop("rule", [])
    if document or rules != objects(rules):
        key = min(document, default="rule")
        raise ValueError(f"unexpected `{key}`; each rule is a [[rule]] table")
    for number, rule in enumerate(rules, 1):
        yield f"rule {number}", rule


def _csv(text: str) -> Iterator[tuple[str, Json]]:
    table = Table(lambda: text.splitlines(keepends=True), _is_header)
    table.missing = {""}  # "n/a" for a rate must not leave the list price in force
    for sign in "".join(table.titles):
        if sign != "$" and unicodedata.category(sign) == "Sc":
            raise ValueError(f"a column is in {sign}; give the rates in US dollars")
    keys: dict[str, str] = {}  # by column
    for column in filter(None, table.header):
        if (key := _key(column)) not in _COLUMNS:
            raise ValueError(f"unknown column `{column}`; use {', '.join(_COLUMNS)}")
        if key in keys.values():
            raise ValueError(f"two columns both give `{key}`")
        keys[column] = key
    for line, row in table.rows():
        try:
            given = (c for c in row if c and (keys[c] in _NUMBERS or row[c].lower() not in MISSING))
            fields = {keys[column]: _cell(table, row, column) for column in given}
            if not fields.keys() & {"model", "provider"}:
                raise LabkitError("it names no model or provider; write * for all")
        except LabkitError as error:
            raise _BadRule(f"line {line}: {error}") from None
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
