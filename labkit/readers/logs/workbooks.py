"""Excel workbooks, in which each sheet is a table of usage."""

import io
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from labkit.readers import archives
from labkit.readers.delimited import Grid
from labkit.readers.file import NO_CALL, NOT_TRAFFIC, File, Refusal
from labkit.readers.limits import MAX_CELLS
from labkit.readers.logged import add_caveat
from labkit.readers.logs.cells import UNSAVED
from labkit.readers.logs.exports import Columns, read_table
from labkit.records import Call

# By the type of a workbook's cell: a formula, and one whose stored value is empty text.
_STAND_INS = {"f": UNSAVED, "str": ""}


def read(file: File, columns: Columns | None) -> Iterator[Call]:
    """Each sheet is read as its CSV file would be. One with data and no call is a problem."""
    sheets, causes, sums = _sheets(file), [], set()
    for title, rows in sheets.items():
        reported = len(file.problems)
        try:
            calls = list(read_table(file, partial(Grid, rows.__iter__), columns))
        except Refusal as refusal:
            causes.append(f"sheet {title!r}: {refusal}")
            continue
        if not calls and len(rows) > 1 and len(file.problems) == reported:
            file.problems.append((None, NO_CALL))
        file.problems[reported:] = [
            (line, f"sheet {title!r}: {reason}") for line, reason in file.problems[reported:]
        ]
        usages = [call.reply.usage for call in calls if call.reply.usage]
        size = sum(u.input or 0 for u in usages), sum(u.output or 0 for u in usages)
        if size in sums:  # as a summary of another sheet does
            add_caveat(calls, "maybe_a_parent")
        sums.add(size)
        yield from calls
    if len(causes) == len(sheets):
        raise Refusal(next((c for c in causes if NOT_TRAFFIC not in c), NOT_TRAFFIC))
    file.problems += [(None, cause.replace(NOT_TRAFFIC, NO_CALL)) for cause in causes]


def _sheets(file: File) -> dict[str, list[Any]]:
    """The rows of each sheet that holds anything, with UNSAVED for a formula with no value."""
    if file.path.is_file() and "xl/workbook.xml" not in archives.listing(file.path):
        raise Refusal(NOT_TRAFFIC)  # listing it also checks how far it expands
    sheets = _cells(file, computed=False)
    if any(UNSAVED in row for rows in sheets.values() for row in rows):
        for title, computed in _cells(file, computed=True).items():
            formulas = [
                (row, column, value)
                for row, values in zip(sheets[title], computed, strict=True)
                for column, value in enumerate(values)
                if row[column] == UNSAVED
            ]
            # A library that cannot work formulas out stores nothing for them, or zero for them all.
            if any(value != 0 for _, _, value in formulas):
                for row, column, value in formulas:
                    row[column] = UNSAVED if value is None else value
    return {title: rows for title, rows in sheets.items() if any(map(any, rows))}


def _cells(file: File, *, computed: bool) -> dict[str, list[Any]]:
    """The rows of each sheet. A formula is its stored value if `computed`, and else UNSAVED."""
    import openpyxl

    sheets: dict[str, list[Any]] = defaultdict(list)
    cells, content = 0, io.BytesIO(file.read())
    try:
        for sheet in openpyxl.load_workbook(content, True, data_only=computed).worksheets:
            sheet.reset_dimensions()  # writers state them wrongly
            for row in sheet.iter_rows():
                if (cells := cells + len(row) + 1) > MAX_CELLS:
                    raise Refusal(f"the workbook is over the limit of {MAX_CELLS:,} cells")
                sheets[sheet.title].append([_STAND_INS.get(c.data_type, c.value) for c in row])
    except Refusal:
        raise
    except Exception as error:  # the library has no exception of its own for a damaged file
        raise Refusal(f"not a workbook that can be read: {error}") from None
    return sheets
