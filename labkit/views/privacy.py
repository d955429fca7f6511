"""How recorded names and text are shown, and how they are left out of a redacted report."""

import re
from functools import cache
from itertools import takewhile
from pathlib import Path

import pandas as pd

from labkit.billing import load_snapshot
from labkit.records.card import printable
from labkit.views.phrases import own_words

# A table hides columns with these names when redacting: names get an alias, and text goes.
NAME_COLUMNS = {"source", "session", "project", "agent", "conversation", "label", "tool", "host"}
NAME_COLUMNS |= {"call_id", "attempt_group", "run", "user", "repo", "branch", "backend"}
NAME_COLUMNS |= {"name", "agent_type", "item"}
TEXT_COLUMNS = {"text", "arguments", "before", "after", "message", "value", "schema", "path"}
# These hold labkit's own sentences, with recorded text inside. Only that text goes.
SENTENCE_COLUMNS = {"evidence", "detail", "reason", "change", "assumes", "how", "price_gap"}

_FIGURE = re.compile(r"[$]?\d{1,7}([,.]\d{1,6}){0,3}(%| calls?)?|")  # too short for an account id
_DATED = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$|-latest$")


class _Page:
    """The settings of the notebook that this kernel runs."""

    redact = False
    root = Path()
    aliases: dict[str, dict[str, int]]
    models: re.Pattern[str] | None = None  # matches the names of those that are not public


_page = _Page()
_page.aliases = {}


def configure(*tables: pd.DataFrame, redact: bool = False, as_model: str | None = None) -> None:
    """Set up a page for the turns in `tables`. Equal tables give equal aliases on every page."""
    _page.redact, _page.aliases, _page.models = redact, {}, None
    for table in tables:
        for kind in ("source", "session", "project", "agent", "user", "repo", "branch"):
            known = _page.aliases.setdefault(kind, {})
            for value in table[kind].dropna().unique() if kind in table else ():
                known.setdefault(value, len(known) + 1)
    folders = (Path(source).parts[:-1] for source in _page.aliases.get("source", ()))
    levels = zip(*folders, strict=False)
    _page.root = Path(*(names[0] for names in takewhile(lambda n: len(set(n)) == 1, levels)))
    if redact:
        columns = (t[name] for t in tables for name in ("model", "requested_model") if name in t)
        _hide_models([*(model for each in columns for model in each.dropna().unique()), as_model])


def _hide_models(models: list[str | None]) -> None:
    hidden = dict.fromkeys(m.lower() for m in models if m and not is_public_model(m))
    _page.aliases["model"] = {model: n for n, model in enumerate(hidden, 1)}
    names = "|".join(map(re.escape, sorted(hidden, key=len, reverse=True)))
    _page.models = re.compile(rf"(?<![\w-])({names})(?![\w-])", re.I) if hidden else None


def is_public_model(model: str) -> bool:
    """Whether the bundled price list has this very name, perhaps with a date after it."""
    return bool({model.lower(), _DATED.sub("", model.lower())} & _catalogue())


@cache
def _catalogue() -> set[str]:
    entries = load_snapshot().index.entries
    names = ((e.provider, name.lower()) for e in entries for name in (e.id, *e.match))
    return {each for maker, name in names for each in (name, f"{maker}/{name}")}


def redacting() -> bool:
    return _page.redact


def private(text: object) -> str:
    """Text from a prompt, a reply or an error: itself, or only its length when redacting."""
    return f"[{len(str(text)):,} characters redacted]" if _page.redact else str(text)


def sentence(text: object) -> str:
    """One of labkit's own sentences. When redacting, it keeps its words and figures only."""
    return (own_words(str(text), _filling) or private(text)) if _page.redact else str(text)


def _filling(gap: str) -> str:
    return gap if _FIGURE.fullmatch(gap) or is_public_model(gap) else "…"


def name(value: object, kind: str = "source") -> str:
    """A file's short name, or a session's, project's or tool's; an alias when redacting."""
    text = str(value)
    if _page.redact:
        known = _page.aliases.setdefault(kind, {})
        return f"{kind} {known.setdefault(text, len(known) + 1)}"
    if kind in ("project", "repo"):
        return "/".join(re.split(r"[/\\]", text)[-2:])  # of a folder, the end tells most
    if kind != "source" and text not in _page.aliases.get("source", ()):  # a file as a session
        return text
    path = Path(text)
    return path.relative_to(_page.root).as_posix() if _page.root in path.parents else path.name


def plain(value: object, limit: int) -> str:
    """Any value as printable text of at most `limit` characters."""
    if _page.models:
        numbers = _page.aliases["model"]
        value = _page.models.sub(lambda m: f"model {numbers.get(m[0].lower(), '?')}", str(value))
    return printable(value, limit)
