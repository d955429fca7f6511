"""The rows of totals in a table of usage: they are no calls, and they check the other rows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from labkit.readers.delimited import Row, Table, says_total
from labkit.readers.file import File, Refusal
from labkit.readers.logs.cells import Cells
from labkit.records import LabkitError


def rows_checked(file: File, table: Table) -> Iterator[Cells]:
    """The table's rows without its totals. The caller reads each row's counts before the next.

    The table passes over a row that opens with "Total". Any other is known by its figures.
    """
    sums: Counter[str] = Counter()
    before_group: Counter[str] = Counter()  # the sums at the last row of totals
    above, last = Cells({}), 0
    try:
        for line, row in table.rows(lambda *problem: file.problems.append(problem)):
            if table.totals and not table.totals.keys().isdisjoint(range(last, line)):
                before_group = sums.copy()
            last = line
            is_sum = _has_counts(table, row, sums) or (
                before_group and _has_counts(table, row, sums - before_group)
            )
            if is_sum and _looks_like_a_total(table, row, above):
                table.totals[line] = row
                continue
            file.line, above = line, Cells(row, table)
            yield above
            sums.update(above.counted)
        _check_total(file, table, sums)
    except LabkitError as error:
        raise Refusal(error) from None


def _looks_like_a_total(table: Table, row: Row, above: Cells) -> bool:
    """Any cell may say "Total". The sum of several rows may also say "Sum", or have no label."""
    is_of_several = not _has_counts(table, row, above.counted)
    for name, cell in row.items():
        if says_total(word := str(cell)) and word != above.row.get(name):
            return is_of_several or word.lower() != "sum"
    is_bare = all(_is_number(table, row, name) for name in row)
    return is_of_several and is_bare and len(row) < len(above.row)


def _is_number(table: Table, row: Row, column: str) -> bool:
    with suppress(LabkitError):
        return table.number(row, column) is not None
    return False


def _has_counts(table: Table, row: Row, counts: Mapping[str, int]) -> bool:
    try:
        for name, count in counts.items():
            if table.number(row, name, whole=True) not in (count, None):
                return False
    except LabkitError:
        return False
    return any(count for name, count in counts.items() if name in row)


def _check_total(file: File, table: Table, sums: Counter[str]) -> None:
    """Rows are missing if the last total is higher, and repeated if all totals are too low."""
    for column, ours in sums.items() if table.totals else ():
        with suppress(LabkitError):
            stated = [table.number(row, column, whole=True) or 0 for row in table.totals.values()]
            if stated[-1] > ours or (0 < sum(stated) < ours and not file.problems):
                reason = f"the total of `{column}` is {stated[-1]:,}, but the rows hold {ours:,}"
                file.problems.append((max(table.totals), reason))
                return
