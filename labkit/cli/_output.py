"""Print a table so that recorded text in it stays text, in a terminal and in a spreadsheet."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from labkit.cli._options import one_line
from labkit.spreadsheet import to_csv

if TYPE_CHECKING:  # a command starts reading before it imports pandas
    import pandas as pd

format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    show_default=True,
)


def echo_table(table: pd.DataFrame, style: str) -> None:
    """As aligned text, CSV or a JSON array. What is unknown is a dash, an empty cell or null.

    CSV and JSON are UTF-8 whatever the console's encoding, since they are meant for files.
    """
    if style == "json":
        click.echo(json_rows(table))
    elif style == "csv":
        click.echo(to_csv(table).encode(errors="backslashreplace"), nl=False)
    elif len(table):
        click.echo(table.astype(object).map(_cell).mask(table.isna(), "-").to_string(index=False))


def json_rows(table: pd.DataFrame) -> str:
    return str(table.to_json(orient="records", date_format="iso", double_precision=12))


def _cell(value: object) -> str:
    return f"{value:.6f}" if isinstance(value, float) else one_line(value)
