"""Controls, and the outputs that follow them.

Under papermill and nbval there is no widget, and each control has its first value. What it draws is
an ordinary output that is updated in place, so a saved notebook shows it when no kernel runs.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any, NamedTuple

from IPython.core.getipython import get_ipython
from IPython.display import display
from matplotlib.axes import Axes

from labkit.analysis.work.call_card import card_of
from labkit.records import Call, LabkitError
from labkit.records.card import printable
from labkit.views import charts, page
from labkit.views.outputs import Output, merged
from labkit.views.text import macros

_AGAIN = "Run this cell and those below it again"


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
    """The controls that `choose` shows, which any number of later cells can follow.

    `choices["call"]` is the present value of the control named `call`. `choices.show(draw)` shows
    what `draw` makes of the controls that its arguments name, and again after each change.
    """

    def __init__(self, specs: Mapping[str, Any]) -> None:
        self._specs = {name: _as_menu(spec) for name, spec in specs.items()}
        self._widgets: dict[str, Any] = {}
        self._followers: list[_Follower] = []
        self._empty = any(isinstance(spec, Mapping) and not spec for spec in self._specs.values())
        if is_live() and not self._empty:
            for name, spec in self._specs.items():
                self._widgets[name] = _widget(name.replace("_", " "), spec)
                self._widgets[name].observe(lambda _, name=name: self._changed(name), "value")
            show_widgets(self._widgets.values())

    def __getitem__(self, name: str) -> Any:
        spec, value = self._specs[name], self._shown(name)
        return spec.get(value) if isinstance(spec, Mapping) else value

    def _shown(self, name: str) -> Any:
        """What a control is set to, which for a menu is the label of the choice."""
        if name in self._widgets:
            return self._widgets[name].value
        spec = self._specs[name]
        return next(iter(spec), None) if isinstance(spec, Mapping | range) else spec

    def show(self, draw: Callable[..., object]) -> None:
        """Show what `draw` returns, and again whenever a control that it names changes."""
        if self._empty:
            return
        parameters = inspect.signature(draw).parameters
        takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        names = [name for name in self._specs if takes_all or name in parameters]
        menus = [name for name in names if isinstance(self._specs[name], Mapping)]

        def draw_chosen() -> None:
            if menus and not page.current.lack:
                items = {name: self._shown(name) for name in menus}
                page.emit(macros("notices").chosen(items), labkit="chosen")
            show_value(draw(**{name: self[name] for name in names}))

        if self._widgets:
            self.follow(names, canvas(draw_chosen))
        else:
            draw_chosen()

    def follow(self, names: list[str], react: Callable[[], None]) -> None:
        """Call `react` when one of these controls changes. A rerun cell replaces its own."""
        request = _request()
        cell, run = request.get("metadata", {}).get("cellId"), request.get("msg_id")
        if cell:
            self._followers = [f for f in self._followers if f.cell != cell or f.run == run]
        self._followers.append(_Follower(cell, run, names, react))

    def _changed(self, name: str) -> None:
        for follower in self._followers:
            if name in follower.names:
                follower.react()


def choose(**controls: Any) -> Choices:
    """Show a control for each keyword, for later cells to follow with `.show(draw)`.

    A list, or a dict from label to value, gives a menu; a range a slider; a bool a tick box; a
    date a calendar; a number or a string a box to type in. Each starts at its first value. While a
    menu is empty, nothing that needs it is drawn. It returns the `Choices`.
    """
    return Choices(controls)


def explore(draw: Callable[..., object], /, **controls: Any) -> None:
    """Show controls, and under them what the function `draw` makes of their values.

    Each keyword is a control, as in `choose`, and an argument of `draw`:
    `explore(lambda by: labkit.spend_by(billed, by), by=["model", "day"])`.
    """
    choose(**controls).show(draw)


def show_widgets(widgets: Iterable[Any], *, redraws: bool = True) -> None:
    """A row of controls, which says so when it has stopped working.

    A page that was reloaded keeps its widgets, but takes no update to an output. It shows by its
    new session id. With no kernel there are no widgets, and so nothing hides the last line.
    """
    import ipywidgets

    widgets, session = list(widgets), _request().get("header", {}).get("session")
    notice = ipywidgets.HTML(layout={"width": "95%"})
    mark = f"labkit-{notice.model_id}"
    notice.value = style = f"<style>.{mark}{{display:none}}</style>"

    def warn_if_reloaded(_: object) -> None:
        if _request().get("header", {}).get("session", session) != session and redraws:
            words = f"The page was reloaded, so the figures no longer follow. {_AGAIN}."
            notice.value = f'{style}<b style="color:#d55e00">{words}</b>'

    for widget in widgets:
        widget.observe(warn_if_reloaded, "value")
    display(ipywidgets.HBox([*widgets, notice], layout={"flex_flow": "row wrap"}))
    words = f"These controls are not connected. {_AGAIN}; after a restart, run all cells."
    display({"text/html": f'<p class="{mark}"><b>{words}</b></p>', "text/plain": ""}, raw=True)


def canvas(draw: Callable[[], object]) -> Callable[[], None]:
    """Show what `draw` shows, and return a function that draws it again in the same outputs."""
    first = _drawn(draw) or [merged([])]
    outputs = [display(p.data, raw=True, metadata=p.metadata, display_id=True) for p in first]

    def redraw() -> None:
        drawn = _drawn(draw)
        for place, output in enumerate(outputs):
            is_last = place == len(outputs) - 1
            shown = merged(drawn[place:] if is_last else drawn[place : place + 1])
            output.update(shown.data, raw=True, metadata=shown.metadata)

    return redraw


def _drawn(draw: Callable[[], object]) -> list[Output]:
    with page.captured() as drawn:
        try:
            draw()
        except Exception as error:  # a widget would swallow it, and the old figures would stay
            kind = "" if isinstance(error, LabkitError) else f"{type(error).__name__}: "
            page.say("**{kind}{message}**", kind=kind, message=page.private(error))
    return drawn


def _as_menu(spec: Any) -> Any:
    return {str(each): each for each in spec} if isinstance(spec, list | tuple) else spec


def _widget(title: str, spec: Any) -> Any:
    """The control for one spec. A menu's value is the label of the choice."""
    import ipywidgets

    shared = {"description": title, "style": {"description_width": "initial"}}
    if isinstance(spec, bool):
        return ipywidgets.Checkbox(spec, **shared)
    if isinstance(spec, str) and title == "search":  # which starts on Enter, and not on each key
        hint = "Type, then press Enter"
        return ipywidgets.Text(spec, continuous_update=False, placeholder=hint, **shared)
    if isinstance(spec, str):
        return ipywidgets.Textarea(spec, rows=3, layout={"width": "95%"}, **shared)
    if isinstance(spec, date):
        return ipywidgets.DatePicker(value=spec, **shared)
    if isinstance(spec, range):
        return ipywidgets.IntSlider(
            spec[0], spec[0], spec[-1], spec.step, continuous_update=False, **shared
        )
    if isinstance(spec, Mapping):
        options = [(page.shortened(label, 90), label) for label in spec]
        return ipywidgets.Dropdown(options=options, layout={"width": "max-content"}, **shared)
    box = ipywidgets.IntText if isinstance(spec, int) else ipywidgets.FloatText
    return box(spec, layout={"width": "12em"}, **shared)


def show_value(value: Any) -> None:
    """Show what a control's function returns as a cell would show it; of a tuple, each in turn."""
    if isinstance(value, tuple):
        for each in value:
            show_value(each)
    elif isinstance(value, Axes):
        is_shown = getattr(value.figure, "shown_in", ()) is page.destination()
        if not (is_shown or value.figure.canvas.manager):  # pyplot shows its own figures
            charts.show(value)
    elif isinstance(value, Call):  # named as in the tables, and at the page's prices
        card = card_of(value, page.name(value.source, "session"), **page.current.settings.prices)
        page.emit(card["text/html"], card["text/plain"])
    elif hasattr(value, "_repr_mimebundle_"):
        card = value._repr_mimebundle_()
        page.emit(card.get("text/html") or page.escape(value), card["text/plain"])
    elif hasattr(value, "_ipython_display_"):
        value._ipython_display_()
    elif value is not None:
        markup = value._repr_html_() if hasattr(value, "_repr_html_") else None
        text = printable(value, 100_000)
        page.emit(markup or f"<pre>{page.escape(text, 100_000)}</pre>", text)


def prepare_shell() -> None:
    """Show our charts and calls at the end of a cell, and our errors in one line."""
    shell = get_ipython()
    if shell is None or shell.display_formatter is None:
        return
    for kind in (Call, Axes):
        shell.display_formatter.ipython_display_formatter.for_type(kind, show_value)
    shell.set_custom_exc((LabkitError,), _show_error)


def _show_error(shell: Any, kind: type, error: Any, traceback: Any, **_: Any) -> None:
    error._render_traceback_ = lambda: [printable(error, 2000)]
    shell.showtraceback((kind, error, traceback))
