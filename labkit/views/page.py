"""What a notebook says: sentences, caveats, its answer, and what its source cannot show.

Each output's metadata holds its role under "labkit", which is how the report finds them.
"""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import display

from labkit.views import scope
from labkit.views.wording import escape, sentence

FIGURES_TYPE = "application/vnd.labkit.figures+json"

_RECORD = "point your client at `labkit record --upstream URL --out run.jsonl`"
_REMEDIES = {
    "calls": "Check the source and the dates.",
    "request bodies": f"Agent logs and usage exports keep none; to get some, {_RECORD}.",
    "response bodies": f"Agent logs and usage exports keep none; to get some, {_RECORD}.",
    "response headers": f"To keep them, {_RECORD}.",
    "streams": f"To keep some, {_RECORD} and ask for a stream.",
    "durations": f"To measure them, {_RECORD}.",
    "first-token times": f"To measure them, {_RECORD} and ask for a stream.",
    "chunk times": f"To measure them, {_RECORD} and ask for a stream.",
    "cache counts": "They come with the usage of each call, from providers that have a cache.",
    "priced calls": "Set `as_model` to a listed model, or `snapshot` to an overlay with its rates.",
    "priced conversations": "They need two turns, and a model with a price or `as_model`.",
    "prompts or replies": "Agent logs and recordings keep them; usage exports do not.",
    "tool definitions": f"Most agent logs leave them out; to keep them, {_RECORD}.",
    "baseline": "Set `baseline` to the earlier runs, or use `labkit compare BEFORE AFTER`.",
    "stated costs": "OpenRouter and xAI state one with each call, as do some agents' logs.",
}
_BOX = "border-left:4px solid {colour};padding:.5em 1em;background:{colour}14"
_WITHHELD = "Not shown, since the settings could not be read. Mend them, and run all cells again."


class Piece(NamedTuple):
    """One output: trusted HTML with a plain-text twin. A chart also has its PNG, in base64."""

    html: str
    text: str
    metadata: dict[str, Any]
    png: str | None = None

    @property
    def data(self) -> dict[str, str]:
        rich = {"image/png": self.png} if self.png else {"text/html": self.html}
        return rich | {"text/plain": self.text}


_capture: ContextVar[list[Piece] | None] = ContextVar("capture", default=None)


def emit(markup: str, text: str, **metadata: Any) -> None:
    put(Piece(markup, text, metadata))


def put(piece: Piece) -> None:
    """Show a piece in the running cell, or hand it to whoever is capturing."""
    if scope.current.failed:  # after a quick failure, Jupyter still runs the cells on their way
        piece = Piece(f"<p>{_WITHHELD}</p>", _WITHHELD, {})
    if (pieces := _capture.get()) is not None:
        pieces.append(piece)
    else:
        display(piece.data, raw=True, metadata=piece.metadata)


@contextmanager
def captured() -> Iterator[list[Piece]]:
    """Collect everything that is shown inside the block."""
    pieces: list[Piece] = []
    token = _capture.set(pieces)
    try:
        yield pieces
    finally:
        _capture.reset(token)


def joined(pieces: Iterable[Piece]) -> Piece:
    pieces = list(pieces)
    if len(pieces) == 1:
        return pieces[0]
    return Piece("".join(p.html for p in pieces), "\n".join(p.text for p in pieces), {})


def destination() -> object:
    """An object that is the same one for as long as pieces go to the same cell or capture."""
    if (pieces := _capture.get()) is not None:
        return pieces
    shell = get_ipython()
    return shell.displayhook.exec_result if shell else None


def say(template: str, /, **values: Any) -> None:
    """Show a sentence, such as `say("The model said **{text}**.", text=reply.text)`.

    The template is trusted and may hold **bold**, `code` and [links](05-bills.ipynb), so
    recorded text goes in as a value and never through an f-string.
    """
    markup, text = sentence(template, values)
    if not scope.current.lack:
        emit(f"<p>{markup}</p>", text)


def caveat(template: str, /, **values: Any) -> None:
    """Like `say`, for what a figure assumes or leaves out. A report shows each only once."""
    markup, text = sentence(template, values)
    emit(f'<p class="caveat">{markup}</p>', text, labkit="caveat")


def answer(template: str, /, **values: Any) -> None:
    """Like `say`, for the notebook's closing answer. It names the source, filter and prices."""
    now = scope.current
    if now.lack:
        put(now.lack)
        return
    markup, text = sentence(template, values)
    about = f"Source: {now.source}. {now.prices}".strip() if now.source else ""
    if now.is_stale:
        about += " The lab's settings have changed since this was loaded: run all cells again."
    style = _BOX.format(colour="#d55e00" if now.is_stale else "#0072b2")
    emit(
        f'<p class="answer" style="{style}">{markup}<br><small>{escape(about)}</small></p>',
        f"{text}\n{about}".strip(),
        labkit="answer",
    )


def needs(found: object, lack: str, *, to_show: str, how: str = "", page: bool = False) -> None:
    """If `found` is empty or false, say that the source holds no `lack`, and `how` to get some.

    Common lacks, such as "request bodies", bring their own `how`. With `page`, nothing in the
    notebook can be shown, and later cells stay quiet.
    """
    now = scope.current
    if now.lack or (len(found) if isinstance(found, Sized) else found):
        return
    missing = lacking(lack, to_show, how)
    template = "This source cannot show {to_show}, because it holds no {lack}. "
    markup, text = sentence(template + missing["how"], missing)
    markup = f'<p class="missing" style="{_BOX.format(colour="#7f7f7f")}">{markup}</p>'
    piece = Piece(markup, text.strip(), {"labkit": "missing", "missing": missing | {"page": page}})
    put(piece)
    now.quiet_in = destination()
    if page:
        now.lack = piece


def lacking(lack: str, to_show: str, how: str = "") -> dict[str, Any]:
    return {"lack": lack, "to_show": to_show, "how": how or _REMEDIES.get(lack, "")}


def is_explained() -> bool:
    """Whether `needs` has already said why there is nothing to show here."""
    now = scope.current
    return bool(now.lack) or (now.quiet_in is not None and now.quiet_in is destination())


def example(title: str, about: str = "") -> bool:
    """Whether this is the default run. If so, it heads an example on other bundled data."""
    if not scope.is_default():
        return False
    scope.current.example_in = destination()
    heading = f"Example on other bundled data: {title}"
    markup, text = sentence(about, {})
    emit(f"<h3>{escape(heading)}</h3><p>{markup}</p>", f"{heading}\n{text}", labkit="example")
    return True


def heading(text: str, *, level: int = 2) -> None:
    emit(f"<h{level}>{escape(text)}</h{level}>", text)


def headline(**figures: float | int | None) -> None:
    """Store the notebook's key figures in its output, where `labkit sweep` collects them."""
    kept = {k: None if pd.isna(v) else float(f"{v:.9g}") for k, v in figures.items()}
    if _capture.get() is None:  # a control redraws only in a live notebook, which no sweep reads
        display({FIGURES_TYPE: kept, "text/plain": ""}, raw=True)
