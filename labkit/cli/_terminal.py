"""What the commands print: sentences and tables for people, and CSV and JSON for programs.

Recorded text stays text. It is never read as markup, and no control character of it is printed.
"""

from __future__ import annotations

import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from labkit.records import words
from labkit.records.card import printable
from labkit.records.labels import column_label, value_label
from labkit.records.masking import mask_secrets
from labkit.reporting.spreadsheet import to_csv

if TYPE_CHECKING:
    import pandas as pd

    from labkit.traffic import Traffic

Format = Callable[[Any], str]
PRINTED = "labkit.printed"  # the key of a list in the context's `meta`
WIDTH = 100  # of a pipe's lines, and of sentences in a wider terminal
_USEFUL_TEXT = 44  # characters; optional columns are dropped before text is cut shorter
_LEAST_TEXT = 10
_PROBLEMS_SHOWN = 10
_PATHS = {"source", "file", "project"}
_SHARES = ("share", "hit_rate", "cache_hit")


def redacting() -> bool:
    return bool(click.get_current_context().meta.get("labkit.redact"))


def echo(text: str | bytes = "", *, err: bool = False, nl: bool = True) -> None:
    """`click.echo`, which also notes what it prints for a command whose output may be repeated."""
    click.echo(text, err=err, nl=nl)
    context = click.get_current_context(silent=True)
    if context and PRINTED in context.meta:
        context.meta[PRINTED].append((text, err, nl))


def one_line(text: object, limit: int = 20_000) -> str:
    """Without control characters, which a terminal would obey."""
    return " ".join(printable(text, limit).splitlines()).replace("\t", " ")


def terminal_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDTH


def say(text: str, *, bold: bool = False, lead: str = "", err: bool = False) -> None:
    """Print a paragraph after `lead`, such as a bullet. Code in `backticks` stays on one line."""
    joined = re.sub(r"`[^`]+`", lambda code: code[0].replace(" ", "\0"), one_line(text))
    paragraph = textwrap.fill(
        joined,
        min(terminal_width(), WIDTH),
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
    paragraph = paragraph.replace("\0", " ")
    echo(click.style(paragraph, bold=True) if bold else paragraph, err=err)


def print_table(
    table: pd.DataFrame,
    *,
    formats: Mapping[str, Format] | None = None,
    labels: Mapping[str, str] | None = None,
    optional: Sequence[str] = (),
    total: bool = False,
    wrap: Collection[str] = (),
) -> None:
    """Print a table with text on the left and numbers on the right.

    `formats` and `labels` replace the usual ones of some columns. A narrow terminal drops the
    `optional` columns, first to last. With `total`, the last row is one. Long text is cut, except
    in the columns that `wrap` names.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if table.empty:
        return
    cells = cells_of(table, formats)
    headers = {name: (labels or {}).get(name, column_label(name)) for name in cells}
    numeric = {*table.select_dtypes("number"), *(formats or ())}
    widths = {name: max(map(len, [*headers[name].split(), *cells[name]])) for name in cells}

    def needed(text: int) -> int:
        """The table's width if no column of text is wider than this."""
        return sum(2 + min(widths[name], WIDTH if name in numeric else text) for name in cells) - 2

    for name in optional:
        if needed(_USEFUL_TEXT) > terminal_width():
            cells.pop(name, None)
    for name in cells.keys() & _PATHS:  # the end of a path says most
        spare = terminal_width() - needed(_USEFUL_TEXT)
        room = max(_LEAST_TEXT, spare + min(widths[name], _USEFUL_TEXT))
        cells[name] = [c if len(c) <= room else f"…{c[1 - room :]}" for c in cells[name]]

    shown = Table(box=None, pad_edge=False)
    for name in cells:
        if name in numeric:  # a figure is never cut
            shown.add_column(Text(headers[name]), justify="right", min_width=widths[name])
        else:
            shown.add_column(Text(headers[name]), overflow="fold" if name in wrap else "ellipsis")
    for number, row in enumerate(zip(*cells.values(), strict=True), 1):
        texts = [Text(cell, no_wrap=n not in wrap) for n, cell in zip(cells, row, strict=True)]
        shown.add_row(*texts, style="bold" if total and number == len(table) else None)
    width = max(terminal_width(), needed(_LEAST_TEXT))
    console = Console(width=width, force_terminal=sys.stdout.isatty(), force_jupyter=False)
    with console.capture() as captured:
        console.print(shown)
    echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def cells_of(
    table: pd.DataFrame, formats: Mapping[str, Format] | None = None
) -> dict[str, list[str]]:
    """Each column as text. All money has the same decimals, and what is unknown is a dash."""
    money = table.select_dtypes("number").filter(regex="^usd").abs()
    dollars = partial(words.dollars, places=words.decimals_for(money.max().max()))
    usual: dict[str, Format] = dict.fromkeys(table.select_dtypes("number"), _number)
    usual |= dict.fromkeys(_SHARES, words.percent) | dict.fromkeys(money, dollars)
    cells = {}
    for name, column in table.items():
        write = (formats or {}).get(name) or usual.get(name) or partial(_text, name)
        values = zip(column, column.isna(), strict=True)
        cells[name] = ["-" if missing else one_line(write(value)) for value, missing in values]
    return cells


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _text(column: str, value: object) -> str:
    return value_label(column, str(value))


def with_totals(
    rows: pd.DataFrame, shown: pd.Index, keys: Sequence[str], *, earlier: bool = False
) -> pd.DataFrame:
    """The `shown` rows, one that sums the others, and the total. All but `keys` are numbers.

    With `earlier`, the others come before the rows that are shown.
    """
    import pandas as pd

    def summed(part: pd.DataFrame, title: str) -> pd.DataFrame:
        sums = part.drop(columns=keys).astype(float).sum(min_count=1).to_frame().T
        return sums.assign(**dict.fromkeys(keys, "") | {keys[0]: title})

    rest = rows.drop(shown)
    if rest.empty:
        parts = [rows]
    elif earlier:
        parts = [summed(rest, f"{len(rest):,} earlier"), rows.loc[shown]]
    else:
        parts = [rows.loc[shown], summed(rest, f"{len(rest):,} more")]
    return pd.concat([*parts, summed(rows, "Total")], ignore_index=True)


def echo_table(table: pd.DataFrame, style: str) -> None:
    """As a table for people, CSV or a JSON array.

    CSV and JSON are UTF-8 whatever the console's encoding, since they are meant for files.
    """
    if style == "json":
        echo(json_rows(table))
    elif style == "csv":
        echo(to_csv(table).encode(errors="backslashreplace"), nl=False)
    else:
        print_table(table, wrap=list(table.select_dtypes(exclude="number")))


def json_rows(table: pd.DataFrame) -> str:
    return mask_secrets(table.to_json(orient="records", date_format="iso", double_precision=12))


def echo_left_out(traffic: Traffic) -> None:
    """Say what could not be read, and how many calls the dates left out for having no time."""
    from labkit.analysis.spend.notes import undated_left_out  # it imports pandas

    echo_problems(traffic.problems)
    if undated := traffic.undated:
        echo(undated_left_out(undated), err=True)


def echo_problems(problems: pd.DataFrame | Sequence[tuple[str, int | None, str]]) -> None:
    """Bad records come first, since a folder may hold many files that are not traffic."""
    rows = problems if isinstance(problems, Sequence) else problems.astype(object).to_numpy()
    if len(rows) and redacting():
        echo(f"skipped {len(rows):,} files or records; --redact hides which", err=True)
        return
    ordered = sorted(rows, key=lambda row: not isinstance(row[1], int))
    for source, line, reason in ordered[:_PROBLEMS_SHOWN]:
        place = f"{source}, line {line}" if isinstance(line, int) else source
        echo(one_line(f"skipped {place}: {reason}", 2000), err=True)
    if len(rows) > _PROBLEMS_SHOWN:
        echo(f"skipped {len(rows) - _PROBLEMS_SHOWN:,} more", err=True)
