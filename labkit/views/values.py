"""How the value that ends a cell, or that a control's function returns, is shown."""

from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython
from matplotlib.axes import Axes
from msgspec.structs import replace

from labkit.records import Call, LabkitError, Reply
from labkit.traffic import Traffic
from labkit.views import charts, page, privacy, tables
from labkit.wire.requests import Converted

_TABLES = (pd.DataFrame, pd.Series)
_CARDS = (Call, Reply, Traffic, Converted)


def show_value(value: Any) -> None:
    """Show a table, a chart, a record or any other value; of a tuple, each in turn."""
    if isinstance(value, tuple):
        for each in value:
            show_value(each)
    elif isinstance(value, _TABLES):
        if value.empty and not page.is_explained():
            page.emit("<p><small>No rows.</small></p>", "No rows.", labkit="empty")
        tables.table(value)
    elif isinstance(value, Axes):
        charts.show_once(value)
    elif isinstance(value, _CARDS):
        _show_card(value)
    elif hasattr(value, "_ipython_display_"):
        value._ipython_display_()
    elif value is not None:
        page.say("{value}", value=privacy.private(value) if isinstance(value, str) else value)


def _show_card(record: Any) -> None:
    if privacy.redacting():
        page.say("This {kind} is redacted.", kind=type(record).__name__)
    else:
        if isinstance(record, Call):  # named as in the tables, and not by its whole path
            record = replace(record, source=privacy.name(record.source))
        card = record._repr_mimebundle_()
        page.emit(card["text/html"], card["text/plain"])


def take_over_display() -> None:
    """Show this kernel's tables and records through `show_value`, and its errors in one line.

    So a cell can end in plain pandas, and still honour `redact` and keep every row in reach.
    """
    shell = get_ipython()
    if shell is None or shell.display_formatter is None:
        return
    for kind in (*_TABLES, *_CARDS, Axes):
        shell.display_formatter.ipython_display_formatter.for_type(kind, show_value)
    shell.set_custom_exc((LabkitError,), _show_error)


def _show_error(shell: Any, kind: type, error: Any, traceback: Any, **_: Any) -> None:
    error._render_traceback_ = lambda: [privacy.plain(error, 2000)]
    shell.showtraceback((kind, error, traceback))
