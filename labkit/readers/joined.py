"""Tell apart the records that share a line.

A writer that is killed leaves half a record, or zero bytes, and the next run appends to that line.
Nothing shows where the half ends, so the whole records are found from the end of the line.
"""

import re

from labkit.records.jsontext import loads

# These read a line backwards, so that an escaped quote stands before its backslash.
_STRING_OR_BRACE = re.compile(rb'"(?:[^"]++|"\\)*+"?|[{}]')
_INSIDE_A_RECORD = re.compile(rb"\s*+[:,\[]")
_DEPTHS = {b"}": 1, b"{": -1}


def split_records(line: bytes) -> list[bytes]:
    """The whole records at the end of a line, after whatever damaged part stands before them."""
    if not line.lstrip().startswith((b"{", b"\0")):
        return [line]
    backwards, depth, end, records = line[::-1], 0, len(line), []
    for token in _STRING_OR_BRACE.finditer(backwards):
        depth += _DEPTHS.get(token[0], 0)
        if depth == 0:
            start = len(line) - token.end()
            is_record = token[0] == b"{" and loads(line[start:end])
            if not is_record or _INSIDE_A_RECORD.match(backwards, token.end()):
                break
            records.append(line[start:end])
            end = start
    return [line[:end] + b"\n", *reversed(records)] if end else records[::-1]
