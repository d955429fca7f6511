"""Live controls in JupyterLab; their first values, with no widget, under papermill and nbval.

What a control draws is an ordinary output that is updated in place, and not part of a widget, so
a saved notebook still shows it when no kernel runs.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from IPython.core.getipython import get_ipython
from IPython.display import display

from labkit.records import LabkitError
from labkit.views import page, privacy
from labkit.views.values import show_value
from labkit.views.wording import shortened

_MENUS = (Mapping, list, tuple)


def is_live() -> bool:
    """Whether a person runs this cell: batch runners tell the kernel that nobody can type."""
    return bool(_request().get("content", {}).get("allow_stdin"))


def _request() -> dict[str, Any]:
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel.get_parent() if kernel else {}


class _Follower(NamedTuple):
    cell: str | None
    run: str | None
    names: list[str]
    react: Callable[[], None]


class Choices:
    """Controls that any number of later cells can follow. `choices["call"]` is a present value."""

    def __init__(self, specs: Mapping[str, Any]) -> None:
        self._specs = {name: _as_menu(spec) for name, spec in specs.items()}
        self._widgets: dict[str, Any] = {}
        self._followers: list[_Follower] = []
        self._empty = {n for n, spec in specs.items() if isinstance(spec, _MENUS) and not spec}
        if is_live() and not self._empty:
            self._show_widgets()

    def __getitem__(self, name: str) -> Any:
        spec, widget = self._specs[name], self._widgets.get(name)
        if isinstance(spec, Mapping):
            return spec[list(spec)[widget.value if widget else 0]] if spec else None
        if widget:
            return widget.value
        return spec[0] if isinstance(spec, range) else spec

    def show(self, draw: Callable[..., object]) -> None:
        """Show what `draw` returns, and again whenever a control that it names changes."""
        names = self._taken_by(draw)
        if self._empty:
            return

        def draw_chosen() -> None:
            show_value(draw(**{name: self[name] for name in names}))

        if not self._widgets:
            draw_chosen()
            return
        self.follow(names, canvas(draw_chosen))

    def follow(self, names: list[str], react: Callable[[], None]) -> None:
        """Call `react` when one of these controls changes. A rerun cell replaces its own."""
        request = _request()
        cell, run = request.get("metadata", {}).get("cellId"), request.get("msg_id")
        if cell:
            self._followers = [f for f in self._followers if f.cell != cell or f.run == run]
        self._followers.append(_Follower(cell, run, names, react))

    def _taken_by(self, draw: Callable[..., object]) -> list[str]:
        parameters = inspect.signature(draw).parameters
        takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        return [name for name in self._specs if takes_all or name in parameters]

    def _show_widgets(self) -> None:
        import ipywidgets

        for name, spec in self._specs.items():
            self._widgets[name] = _widget(name.replace("_", " "), spec)
            self._widgets[name].observe(lambda _, name=name: self._changed(name), "value")
        display(ipywidgets.HBox(list(self._widgets.values()), layout={"flex_flow": "row wrap"}))

    def _changed(self, name: str) -> None:
        for follower in self._followers:
            if name in follower.names:
                follower.react()


def choose(**controls: Any) -> Choices:
    """Show a control for each keyword, for later cells to follow with `.show(draw)`.

    A list, or a dict from label to value, gives a menu; a range a slider; a bool a tick box; a
    number or a string a box to type in. Each starts at its first value. While a menu is empty,
    nothing that needs it is drawn.
    """
    return Choices(controls)


def explore(draw: Callable[..., object], /, **controls: Any) -> None:
    """Show controls, as `choose` does, and under them what `draw` makes of their values."""
    choose(**controls).show(draw)


def canvas(draw: Callable[[], object]) -> Callable[[], None]:
    """Show what `draw` shows, and return a function that draws it again in the same outputs."""
    first = _drawn(draw) or [page.joined([])]
    outputs = [display(p.data, raw=True, metadata=p.metadata, display_id=True) for p in first]

    def redraw() -> None:
        pieces = _drawn(draw)
        for place, output in enumerate(outputs):
            is_last = place == len(outputs) - 1
            piece = page.joined(pieces[place:] if is_last else pieces[place : place + 1])
            output.update(piece.data, raw=True, metadata=piece.metadata)

    return redraw


def _drawn(draw: Callable[[], object]) -> list[page.Piece]:
    with page.captured() as pieces:
        try:
            draw()
        except Exception as error:  # a widget would swallow it, and the old figures would stay
            kind = "" if isinstance(error, LabkitError) else f"{type(error).__name__}: "
            page.say("**{kind}{message}**", kind=kind, message=privacy.private(error))
    return pieces


def _as_menu(spec: Any) -> Any:
    return {str(each): each for each in spec} if isinstance(spec, list | tuple) else spec


def _widget(title: str, spec: Any) -> Any:
    """The control for one spec. A menu's value is the place of the choice."""
    import ipywidgets

    shared = {"description": title, "style": {"description_width": "initial"}}
    if isinstance(spec, bool):
        return ipywidgets.Checkbox(spec, **shared)
    if isinstance(spec, str):
        return ipywidgets.Textarea(spec, rows=3, layout={"width": "95%"}, **shared)
    if isinstance(spec, range):
        return ipywidgets.IntSlider(
            spec[0], spec[0], spec[-1], spec.step, continuous_update=False, **shared
        )
    if isinstance(spec, Mapping):
        options = [(shortened(text, 90), place) for place, text in enumerate(spec)]
        return ipywidgets.Dropdown(options=options, layout={"width": "max-content"}, **shared)
    box = ipywidgets.IntText if isinstance(spec, int) else ipywidgets.FloatText
    return box(spec, layout={"width": "12em"}, **shared)
