"""Give ids to the rows of a vendor's export, in a file that may join several exports."""

from collections import Counter
from collections.abc import Iterator

from labkit.readers.logs.cells import Cells
from labkit.records import Call


class Overlaps:
    """A call comes with an id for its day and group, to which its number among those is added.

    A repeated header starts another part. If a part repeats any earlier row exactly, it is a later
    export of the same account, so its rows get the ids of those that they bring up to date.
    """

    def __init__(self) -> None:
        self._rows: set[str] = set()
        self._numbers: Counter[object] = Counter()
        self._first_part: dict[str | None, int] = {}
        self._same_account: set[int] = set()
        self._waiting: list[tuple[int, Call]] = []

    def numbered(self, call: Call, row: Cells) -> Iterator[Call]:
        """The call, unless it is an exact repeat or must wait for the rest of its part."""
        part = row.table.part if row.table else 0
        if (whole := str(row.row)) in self._rows:
            if call.reply.usage:  # any two accounts agree on an idle day
                self._same_account.add(part)
        elif self._first_part.setdefault(call.call_id, part) != part:
            self._waiting.append((part, call))
        else:
            yield self._with_number(call, call.call_id)
        self._rows.add(whole)

    def held_back(self) -> Iterator[Call]:
        for part, call in self._waiting:
            if part in self._same_account:
                yield self._with_number(call, (call.call_id, part))
                continue
            if call.reply.usage:
                call.reply.usage.add_caveat("maybe_a_copy")
            yield self._with_number(call, call.call_id)

    def _with_number(self, call: Call, series: object) -> Call:
        self._numbers[series] += 1
        call.call_id = f"{call.call_id}:{self._numbers[series]}"
        return call
