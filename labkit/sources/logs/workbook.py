"""An Excel workbook. Each sheet that holds a table of usage is read as its CSV file would be."""

import io
from collections.abc import Iterator
from functools import partial
from typing import Any

from labkit.delimited import Grid
from labkit.records import Call
from labkit.sources import archives
from labkit.sources.file import NOT_TRAFFIC, File, Refusal
from labkit.sources.limits import MAX_CELLS
from labkit.sources.logs import exports


def read(file: File, columns: exports.Columns | None) -> Iterator[Call]:
    sheets, refusals = _sheets(file), {}
    for title, rows in sheets.items():
        try:
            name, calls = exports.read_table(file, partial(Grid, rows.__iter__), columns)
        except Refusal as refusal:
            refusals[title] = str(refusal)
            continue
        for call in calls:
            call.format = name
            yield call
    causes = [
        f"sheet {title!r}: {why}" for title, why in refusals.items() if NOT_TRAFFIC not in why
    ]
    if len(refusals) == len(sheets):
        raise Refusal(causes[0] if causes else NOT_TRAFFIC)
    file.problems += [(None, cause) for cause in causes]


def _sheets(file: File) -> dict[str, list[Any]]:
    import openpyxl

    if file.path.is_file() and "xl/workbook.xml" not in archives.listing(file.path):
        raise Refusal(NOT_TRAFFIC)  # listing it also checks how far it expands
    sheets: dict[str, list[Any]] = {}
    cells = 0
    try:
        for sheet in openpyxl.load_workbook(
            io.BytesIO(file.read()), True, data_only=True
        ).worksheets:
            sheet.reset_dimensions()  # writers state them wrongly
            for row in sheet.iter_rows(values_only=True):
                if (cells := cells + len(row) + 1) > MAX_CELLS:
                    raise Refusal(f"the workbook is over the limit of {MAX_CELLS:,} cells")
                sheets.setdefault(sheet.title, []).append(row)
    except Refusal:
        raise
    except Exception as error:  # the library has no exception of its own for a damaged file
        raise Refusal(f"not a workbook that can be read: {error}") from None
    return sheets
