"""Load and write snapshots, which are price lists of one date.

A snapshot file has a header line and then one line for each model. It never changes, so a bill can
be reproduced. Loading it adds labkit's corrections and the user's own prices.
"""

import datetime
import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from labkit.billing.matching import VENDORS, Index, Match
from labkit.billing.prices import (
    Entry,
    Rule,
    check_version,
    matches,
    read_bytes,
)
from labkit.billing.rule_files import read_rules
from labkit.records import LabkitError
from labkit.records.jsontext import UNDECODABLE
from labkit.records.resources import bundled, price_lists, price_lists_in

_decode_entry = msgspec.json.Decoder(Entry).decode


class Header(msgspec.Struct, kw_only=True):
    format: str = "labkit-prices"
    version: int = 1
    date: datetime.date
    catalogue: str
    source: str
    credit: str
    sha256: str  # of the entry lines
    # Where it is not the snapshot's own.
    catalogue_date: datetime.date | msgspec.UnsetType = msgspec.UNSET

    @property
    def edition(self) -> str:
        """The name by which corrections know the catalogue."""
        return f"{self.catalogue}/{self.catalogue_date or self.date}"


@dataclass(frozen=True, repr=False)
class Snapshot:
    """A price list of one date, with labkit's corrections and any prices of your own.

    `load_snapshot` makes one, and every function that has a `snapshot` argument takes it. `date`
    is the list's date, and `name` adds a hash of all its rates.
    """

    header: Header
    index: Index = field(compare=False)  # the header has the hash of its entries
    corrections: tuple[Rule, ...] = ()
    overlay: tuple[Rule, ...] = ()
    listings: dict[Any, Any] = field(default_factory=dict, init=False, compare=False)  # a cache

    @property
    def date(self) -> date:
        return self.header.date

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of the snapshot's entries, of its corrections and of any overlay."""
        overlay = [msgspec.structs.replace(rule, id="") for rule in self.overlay]
        rules = {"corrections": [VENDORS, self.corrections], "overlay": overlay}
        hashed = {name: _sha256([msgspec.json.encode(r)]) for name, r in rules.items() if r}
        return {"snapshot": self.header.sha256} | hashed

    @property
    def name(self) -> str:
        """The date and one short hash of `hashes`, such as `2026-09-26@1f0c52d7a9e3`."""
        return f"{self.date}@{_sha256(each.encode() for each in self.hashes.values())[:12]}"

    def others(self) -> list["Snapshot"]:
        """This snapshot and the bundled ones of other dates, under its overlay, oldest first."""
        found = {day: replace(_load_list(day), overlay=self.overlay) for day in _files_by_date()}
        return [each for _, each in sorted((found | {str(self.date): self}).items())]

    def is_corrected_by(self, rule: Rule, match: Match) -> bool:
        """Whether a correction holds here for a model.

        It holds in the catalogues that it names, and in later ones until the model's entry changes.
        """
        return matches(rule.snapshots, self.header.edition) or any(
            _load_trusted(path).index.find(match.provider, match.model).listed == match.listed
            for path in price_lists_in(bundled("prices"))
            if path.stem < str(self.date) and matches(rule.snapshots, _header_of(path).edition)
        )

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        """It changes with any rate, so that results can be cached under it."""
        return f"<Snapshot {self.name}: {len(self.index.entries):,} entries>"


Source = str | date | Path | Snapshot
SnapshotLike = Source | Sequence[Source] | None


def load_snapshot(snapshot: SnapshotLike = None) -> Snapshot:
    """Load a price list, by default the newest, to give as the `snapshot` of other functions.

    `snapshot` is a date from `labkit prices list`, a snapshot file, a TOML or CSV file of your own
    prices, or a list of these. Your own files apply in order, over the newest snapshot unless the
    list names another. The result is a `Snapshot`.
    """
    sources = [snapshot] if isinstance(snapshot, Source) else list(snapshot or ())
    overlays = list(filter(is_overlay, sources))
    bases = [source for source in sources if not is_overlay(source)] or [_newest()]
    if len(bases) > 1:
        raise LabkitError("give one snapshot; overlays are .toml, .csv or .tsv files")
    loaded = _load_list(bases[0])
    for path in overlays:
        loaded = replace(loaded, overlay=loaded.overlay + read_rules(Path(str(path))))
        loaded.index.check(loaded.corrections, loaded.overlay)
    return loaded


def is_overlay(source: Source) -> bool:
    """Whether a source is a file of the user's own prices, and not a snapshot."""
    name = "" if isinstance(source, Snapshot) else str(source)
    return name.lower().endswith((".toml", ".csv", ".tsv"))


def write_snapshot(folder: Path, entries: Iterable[Entry], **header: Any) -> Path:
    """Write `folder/DATE.jsonl`. A snapshot is immutable, so other content there is an error."""
    lines = [msgspec.json.encode(entry) for entry in entries]
    first = msgspec.json.encode(Header(sha256=_sha256(lines), **header))
    content, path = b"\n".join([first, *lines, b""]), folder / f"{header['date']}.jsonl"
    _parse(content, header["source"])
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    elif _load_list(path).header.sha256 != _sha256(lines):
        raise LabkitError(f"{path} holds other prices and is immutable: use another date or folder")
    return path


def _files_by_date() -> dict[str, Path]:
    """The user's snapshots and the bundled ones. If both have a date, it means the bundled one."""
    return {path.stem: path for path in price_lists()}


def _newest() -> Snapshot:
    """The newest snapshot. On a tie it is the user's, which `labkit prices update` fetched."""
    return _load_trusted(max(price_lists(), key=lambda path: path.stem))


def _load_list(source: Source) -> Snapshot:
    """The snapshot that a date or a path names, without any prices of the user's own."""
    if isinstance(source, Snapshot):
        return source
    text = str(source)
    if re.fullmatch(r"\d{4}-\d\d-\d\d([ T]00:00:00)?", text):
        day, known = text[:10], _files_by_date()
        if day not in known:
            dates = ", ".join(sorted(known))
            raise LabkitError(f"no snapshot of {day} is bundled; give a path or one of {dates}")
        return _load_trusted(known[day])
    return _parse(read_bytes(Path(text)), text)


@lru_cache
def _load_trusted(path: Path) -> Snapshot:
    """A snapshot that labkit wrote: a bundled one, or one from `labkit prices update`."""
    return _parse(read_bytes(path), str(path), written_by_us=True)


@lru_cache
def corrections() -> tuple[Rule, ...]:
    """The bundled rules that fix errors and omissions in the catalogues."""
    return read_rules(bundled("prices", "corrections.toml"))


@lru_cache
def _header_of(path: Path) -> Header:
    with path.open("rb") as file:
        return msgspec.json.decode(file.readline(), type=Header)


def _parse(content: bytes, where: str, *, written_by_us: bool = False) -> Snapshot:
    """Check and load a snapshot. For a file that labkit wrote, checking the hash is enough."""
    numbered = enumerate(map(bytes.strip, content.splitlines()), 1)
    lines = {number: line for number, line in numbered if line}
    first = lines.pop(min(lines)) if lines else b""
    if b'"labkit-prices"' not in first[:1000]:
        raise LabkitError(f"{where}: not a snapshot; `labkit prices import` makes one")
    try:
        check_version(msgspec.json.decode(first, type=dict).get("version"))
        header = msgspec.json.decode(first, type=Header)
    except UNDECODABLE as error:
        raise LabkitError(f"{where}: {error}") from None
    intact = _sha256(lines.values()) == header.sha256
    if not (intact and written_by_us):
        _check_entries(lines, where)
    if not intact:
        raise LabkitError(f"{where}: the entries do not match the hash; put changes in an overlay")
    return Snapshot(header, Index(list(map(_decode_entry, lines.values()))), corrections())


def _check_entries(lines: dict[int, bytes], where: str) -> None:
    names = set()
    for number, line in lines.items():
        try:
            entry = _decode_entry(line)
            entry.check()
            if (entry.provider, entry.id) in names:
                raise ValueError("the entry is listed twice")
        except UNDECODABLE as error:
            named = re.search(rb'"id": *"([^"]{1,200})"', line)
            model = f" ({named[1].decode(errors='replace')})" if named else ""
            raise LabkitError(f"{where}, line {number}{model}: {error}") from None
        names.add((entry.provider, entry.id))


def _sha256(lines: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\n".join(lines)).hexdigest()
