"""The catalogue of quirks: what each one is, and which calls it can apply to."""

import re
from datetime import date
from functools import cache
from typing import Literal, get_args

import msgspec
import pandas as pd
from msgspec import Struct

from labkit.records import Protocol
from labkit.records.resources import bundled, read_toml

Severity = Literal["error", "warning", "info"]
Status = Literal["vendor-confirmed", "reported", "observed", "contradicted", "general"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


class Sign(Struct, frozen=True, forbid_unknown_fields=True):
    """One way in which a reply shows a quirk. Every field that is set must match."""

    statuses: tuple[int, ...] = ()
    kind: str = ""  # the error's class
    error: str = ""  # a pattern, searched for in "<code> <message>"
    finish: str = ""  # a pattern for the whole raw finish reason
    note: str = ""  # the kind of a note that the assembler left


class Quirk(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    title: str
    claim: str | None = None  # what people say, where the evidence is against it
    symptom: str  # what holds
    remedy: str
    status: Status
    severity: Severity
    sources: tuple[str, ...] = ()
    secondhand: bool = False
    undetectable: str | None = None

    providers: tuple[str, ...] = ()
    protocols: tuple[Protocol, ...] = ()
    endpoint: str = ""
    models: str = ""
    telltale: bool = False  # the response alone identifies it, whoever relayed it

    lint: bool = True  # whether what a dialect rule finds in a request is reported
    signs: tuple[Sign, ...] = ()
    yields_to: tuple[str, ...] = ()  # more specific quirks that explain the same bytes

    def covers(self, protocol: str | None, path: str, model: str) -> bool:
        return bool(
            (not self.protocols or protocol in self.protocols)
            and re.search(self.endpoint, path, re.IGNORECASE)
            and re.search(self.models, model, re.IGNORECASE)
        )


class Catalogue(Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1]
    checked: date
    vendors: dict[str, str]  # provider -> a pattern for its models' names
    quirks: dict[str, Quirk]

    def vendor_of(self, model: str) -> str | None:
        named = (name for name, pattern in self.vendors.items() if re.search(pattern, model))
        return next(named, None)


@cache
def catalogue() -> Catalogue:
    """The bundled catalogue. A test checks that its entries agree with one another."""
    return msgspec.convert(read_toml(bundled("data", "quirks.toml")), Catalogue)


def quirk_catalogue() -> pd.DataFrame:
    """Return every quirk that labkit knows, as a table indexed by its id.

    A row has the quirk's `title`, its `symptom` and `remedy`, its `severity`, the `providers` that
    have it, and its `sources`. `status` says how well those sources back it.
    """
    quirks = catalogue().quirks
    table = pd.DataFrame(
        map(msgspec.structs.asdict, quirks.values()), pd.Index(quirks, name="quirk")
    )
    table["providers"] = table["providers"].map(", ".join).replace("", "any")
    table["sources"] = table["sources"].map("; ".join)
    return table.loc[:, "title":"providers"]
