"""What the page in this kernel is about, so that every answer and chart can name it."""

from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from labkit.records import LabkitError
from labkit.sources.file import printable_path
from labkit.views import privacy
from labkit.views.settings import Settings, listed, read_saved

_BUNDLED = {
    "constructed": "constructed faults",
    "month": "constructed month",
    "agent-log": "constructed agent log",
    "ollama": "runs on Ollama",
}
_NAMED = 3  # sources that a sentence names


@dataclass
class Scope:
    settings: Settings | None = None
    source: str = ""  # in words, with the filter
    prices: str = ""  # in words, once the page has shown a bill
    saved: dict[str, Any] | None = None  # the settings file as it was read; None in a batch run
    lack: Any = None  # the notice that the source cannot feed this page at all
    example_in: object = None  # the output that an example on other bundled data goes to
    origin: str = ""  # how many calls were recorded, logged and so on
    failed: bool = False  # reading the settings did, so the data in this kernel is not theirs
    quiet_in: object = None  # the output in which a notice has explained an empty table

    @property
    def is_stale(self) -> bool:
        """Whether the lab's settings have changed since this page read them."""
        try:
            return self.saved is not None and self.saved != read_saved(Path())
        except LabkitError:
            return True


current = Scope()


def begin(settings: Settings, source: str, saved: dict[str, Any] | None) -> None:
    vars(current).update(vars(Scope(settings, source, saved=saved)))
    privacy.configure(redact=settings.redact)


def is_default() -> bool:
    return bool(current.settings and current.settings.is_default)


def zone() -> str:
    return (current.settings and current.settings.tz) or "UTC"


def source_in_words(settings: Settings) -> str:
    paths = [PurePath(printable_path(str(path))) for path in listed(settings.source)]
    if settings.is_default:
        return "the bundled " + " and ".join(_BUNDLED.get(p.stem, p.stem) for p in paths)
    if settings.redact:
        return "a source whose name is redacted"
    names = [_ending(path) for path in paths[:_NAMED]]
    more = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
    served = f", served by {settings.provider}" if settings.provider else ""
    return ", ".join(names) + more + served


def period_in_words(settings: Settings) -> str:
    ends = {"from": settings.since, "until": settings.until}
    days = " ".join(f"{word} {day}" for word, day in ends.items() if day)
    return f"{days} ({settings.tz or 'UTC'})" if days else "all dates"


def _ending(path: PurePath) -> str:
    """Of a long path, enough to tell `a/logs` from `b/logs`."""
    return "/".join(path.parts[-2:]) if len(path.parts) > 2 else path.as_posix()
