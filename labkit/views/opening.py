"""The first cells of every notebook: the picker, the settings, and a word on what was loaded."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from IPython.display import display

from labkit.billing.totals import calls_in
from labkit.resources import bundled
from labkit.traffic import Traffic
from labkit.traffic.loading import take_over
from labkit.views import controls, page, privacy, scope, values
from labkit.views.settings import FILE, SAVED, SCRATCH, Settings, check, listed, read_saved, save

STAND_IN = "claude-sonnet-5"  # prices the bundled recordings, whose own model is free
_SEPARATOR = "; "  # between several paths in one box
_HINTS = {
    "source": "a file, folder or glob, then Enter; empty for the bundled traffic",
    "provider": "from the host",
    "snapshot": "the newest",
    "as_model": "each call's own",
    "since": "2026-11-01",
    "until": "2026-11-30",
    "tz": "UTC",
}


def read_settings(
    parameters: Mapping[str, Any], *, default: Sequence[str] = ("recordings",)
) -> Settings:
    """A notebook's settings: its `parameters`, and for those that are None, the lab's file.

    A batch run never reads the file. With no source, it is the `default` parts of the bundled data.
    From here on, this kernel shows tables as `views.table` does.
    """
    values.take_over_display()
    scope.current.failed = True  # until `scope.begin`
    saved = read_saved(Path()) if controls.is_live() else None
    names = (*SAVED, "turns_file", "redact")
    given = {name: parameters[name] for name in names if parameters.get(name) is not None}
    chosen = {name: value for name, value in ((saved or {}) | given).items() if value}
    if table := chosen.get("turns_file"):
        chosen.setdefault("source", table)
        if str(Path(table).parent) == os.environ.get(SCRATCH):
            take_over(Path(table).with_suffix(".pickle"))
    if "source" not in chosen:
        chosen |= {"source": [bundled("data", name) for name in default], "is_default": True}
        if default[0].startswith(("recordings", "bench")):
            chosen.setdefault("as_model", STAND_IN)
    check(chosen)
    settings = Settings(**chosen)
    words = f"{scope.source_in_words(settings)}, {scope.period_in_words(settings)}"
    scope.begin(settings, words, saved)
    if overridden := [name for name in given if name in (saved or {})]:
        page.say("This notebook's parameters override the lab's {x}.", x=", ".join(overridden))
    return settings


def introduce(traffic: Traffic) -> None:
    """Say which calls the page is about, and which were left out."""
    turns, problems = traffic.turns(), traffic.problems
    settings = scope.current.settings or Settings(source=[])
    privacy.configure(turns, problems, redact=settings.redact, as_model=settings.as_model)
    first, last = turns["time"].agg(["min", "max"])
    origins = calls_in(turns).groupby(turns["origin"]).sum()
    if scope.current.source.startswith("the bundled constructed"):
        origins = origins.groupby(lambda _: "constructed").sum()
    counts = " and ".join(f"{n:,} {origin}" for origin, n in origins.items()) or "no"
    scope.current.origin = f"{counts} call{'s' * int(origins.sum() != 1)}"
    is_example = settings.is_default and listed(settings.source) != [bundled("data", "recordings")]
    with page.captured() as pieces:
        page.say(
            "**An example on other bundled data than the overview's.** " * is_example
            + "This page is about **{source}**: {calls}"
            + (", from {first} to {last} ({zone})." if turns["time"].notna().any() else "."),
            source=scope.current.source,
            calls=scope.current.origin,
            first=first,
            last=last,
            zone=scope.zone(),
        )
    page.put(pieces[0]._replace(metadata={"is_example": is_example}))
    if traffic.undated:
        page.caveat("The dates leave out {n:#call} with no time.", n=traffic.undated)
    if len(problems):
        page.caveat(
            "The source has {n:#problem}, such as a file or record that could not be read. "
            "[See where and why.](00-overview.ipynb#What-was-loaded)",
            n=len(problems),
        )
    page.needs(turns, "calls", to_show="anything", page=True)


def picker(*, names: Sequence[str] = tuple(_HINTS), then: str = "Run the cells below") -> None:
    """In JupyterLab, boxes that write the lab's settings file. It loads nothing itself."""
    values.take_over_display()
    if not controls.is_live():
        return
    import ipywidgets

    saved = read_saved(Path())
    boxes = {
        name: ipywidgets.Text(
            _SEPARATOR.join(listed(saved.get(name))),
            description=name,
            placeholder=_HINTS[name],
            continuous_update=False,
            layout={"width": "95%" if name == "source" else "19em"},
        )
        for name in names
    }
    display(ipywidgets.HBox(list(boxes.values()), layout={"flex_flow": "row wrap"}))
    typed: dict[str, Any] = {}

    def store() -> None:
        scope.current.failed = False
        if not typed:
            page.say("These settings are kept in `{file}`, for every notebook here.", file=FILE)
            return
        # A typo is saved too: the cells below must stop at it, not answer for the last source.
        save(Path(), dict([typed.popitem()]))
        check(read_saved(Path()))
        page.say("Saved. **{then}** to use these settings.", then=then)

    redraw = controls.canvas(store)

    def on_change(change: Any) -> None:
        parts = [part.strip().strip("\"'") for part in change.new.split(_SEPARATOR.strip())]
        parts = [part for part in parts if part]
        typed[change.owner.description] = parts[0] if len(parts) == 1 else parts
        redraw()

    for box in boxes.values():
        box.observe(on_change, "value")
