"""Find the counts in a record that its reader neither uses nor ignores. All readers share this."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

# Times, speeds and positions cost nothing, whoever names them.
_NOT_A_COUNT = re.compile(
    r"(^|[._])(time|timestamp|duration|latency|ms|ns|millis|index|created|at|per_sec(ond)?)$"
)
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


class Known:
    """The keys that a reader uses and those that it ignores on purpose.

    Keys are dotted paths, apart by spaces, with `[]` for a list's items and `*` for any ending.
    """

    def __init__(self, used: str, ignored: str = "") -> None:
        paths = f"{used} {ignored}".split()
        self._exact = {path for path in paths if "*" not in path}
        self._patterns = [path.replace("[]", "[[]]") for path in paths if "*" in path]

    def unread(self, record: Any) -> list[str]:
        """The paths, each once, of the nonzero numbers in `record` that are on neither list."""
        found = (path for path in _nonzero(record, "") if not self._knows(path))
        return list(dict.fromkeys(found))

    def _knows(self, path: str) -> bool:
        if path in self._exact or any(fnmatchcase(path, pattern) for pattern in self._patterns):
            return True
        return bool(_NOT_A_COUNT.search(_WORD_START.sub("_", path).lower()))


def _nonzero(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _nonzero(inner, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list):
        for inner in value:
            yield from _nonzero(inner, f"{path}[]")
    elif isinstance(value, str):
        if _NUMBER.fullmatch(value) and float(value):
            yield path
    elif isinstance(value, int | float) and not isinstance(value, bool) and value:
        yield path
