"""The limits on input, which docs/limits.md states."""

MIB = 2**20
MAX_RECORD = 256 * MIB  # one line, one document or one decompressed body
MAX_EXPANSION = 250  # of a packed file that has grown past twice MAX_RECORD
MAX_CONTAINERS = 10_000_000  # objects and arrays in one line or document
MAX_CELLS = 20_000_000  # of a workbook
MAX_VALUES = 20_000_000  # in one line or document


class Refusal(Exception):
    """The rest of the file cannot be read. Not a ValueError, which costs only one record."""


def check_expansion(unpacked: int, packed: int) -> None:
    if unpacked > max(2 * MAX_RECORD, MAX_EXPANSION * packed):
        raise Refusal(f"it expands more than {MAX_EXPANSION} times; if that is right, unpack it")


def exceeded_limit(text: bytes) -> str | None:
    """The limit that JSON text is over, if any. Parsed, `{},` takes 25 times its size."""
    if len(text) <= MAX_CONTAINERS:
        return None
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    containers = commas = in_string = 0
    for start in range(0, len(text), MIB):
        pieces = text[start : start + MIB].split(b'"')
        outside = b"".join(pieces[in_string::2])
        in_string = (in_string + len(pieces) - 1) % 2
        containers += outside.count(b"{") + outside.count(b"[")
        commas += outside.count(b",")
        if containers > MAX_CONTAINERS:
            return f"over the limit of {MAX_CONTAINERS:,} JSON objects and arrays"
        if commas > MAX_VALUES:
            return f"over the limit of {MAX_VALUES:,} JSON values"
    return None
