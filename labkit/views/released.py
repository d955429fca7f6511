"""What only copies of the first release's notebooks use. New notebooks use `read_settings`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from labkit.billing import bill
from labkit.billing.snapshots import SnapshotLike
from labkit.records import Call
from labkit.resources import bundled
from labkit.traffic import Traffic, load
from labkit.views import controls, menus, opening, page, privacy, scope, values
from labkit.views.explain import prices
from labkit.views.settings import Paths, Settings, read_saved


@dataclass(repr=False)
class Lab:
    traffic: Traffic
    turns: pd.DataFrame
    problems: pd.DataFrame  # the files and records that were skipped
    is_default: bool  # no source was given, so this is the bundled data
    provider: str | None = None

    @property
    def origin(self) -> str:
        counts = self.turns["origin"].value_counts()
        return f"Calls: {', '.join(f'{n:,} {origin}' for origin, n in counts.items()) or 'none'}."

    def calls(
        self, where: Callable[[Call], object] = bool, limit: int = menus.SAMPLE
    ) -> list[Call]:
        return menus.sample(self.traffic, where=where, limit=limit)

    def excerpt(self, first: Iterable[str] = ()) -> Traffic:
        return menus.excerpt(self.traffic, first=first)

    def title(self, call: Call) -> str:
        return menus.title(call)

    def menu(self, calls: Iterable[Call], *, first: str | None = None) -> dict[str, Call]:
        return menus.call_menu(calls, first=first)


def start(
    source: Paths | None,
    *,
    default: Sequence[str] = ("recordings",),
    provider: str | None = None,
    turns_file: str | None = None,
    redact: bool = False,
) -> Lab:
    """Load `source`, or else the lab's, or else the `default` parts of the bundled data."""
    values.take_over_display()
    saved = None
    if controls.is_live() and not (source or turns_file or redact):
        opening.picker(names=["source"], then="Run all cells again")
        saved = read_saved(Path())
        source, provider = saved.get("source"), provider or saved.get("provider")
    settings = Settings(source=source or [], provider=provider, redact=redact)
    if not source:
        paths = [bundled("data", name) for name in default]
        settings = replace(settings, source=paths, is_default=True)
    scope.begin(settings, scope.source_in_words(settings), saved)
    traffic = load(settings.source, **settings.reading)
    read = load(turns_file, warn=False) if turns_file else traffic
    if read.turns()["format"].eq("table").any():
        traffic = read  # only the stored table had the column mapping
    lab = Lab(traffic, read.turns(), read.problems, settings.is_default, provider)
    privacy.configure(lab.turns, lab.problems, redact=redact)
    if bad_records := lab.problems["line"].notna().sum():
        page.caveat("{n:#record} could not be read; see `lab.problems`.", n=bad_records)
    return lab


def priced(lab: Lab, snapshot: SnapshotLike = None, as_model: str | None = None) -> pd.DataFrame:
    """The lab's bill, with its notes. `attrs["as_model"]` is the model that it was priced as."""
    if lab.is_default and not as_model and lab.turns["origin"].eq("recorded").any():
        as_model = opening.STAND_IN
    billed = bill(lab.turns, snapshot=snapshot, as_model=as_model)
    billed.attrs["as_model"] = as_model
    prices(billed, snapshot=snapshot, as_model=as_model)
    return billed
