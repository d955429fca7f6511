"""Read the text of an agent's messages, which no table or cache keeps. Workers run this."""

import re
from collections.abc import Collection
from datetime import datetime
from functools import cache
from itertools import chain, repeat

from labkit.readers import agents
from labkit.readers.file import File
from labkit.records.jsontext import loads
from labkit.records.masking import mask_secrets

# A piece is known again by its call's id, its digest and its number of attachments.
Text = tuple[str, int, int, str, datetime | None]
# Letters and digits stand in JSON as they are, but for those that a ligature or ß may stand for,
# and the words with which we name an attachment.
_NOT_LITERAL = re.compile(r"[^a-z0-9]|s[st]|f(?:ile|[fil])|image|\bor\b")
_ESCAPED_LETTER = re.compile(rb"\\u00(?:3[0-9]|[4-7])")
_SHORTEST_KEY = 12
# A tool call's arguments are JSON, in which these characters, or a line break for a space, may
# stand as escapes.
_MAY_BE_ESCAPED = re.compile(r'[^!-~]|["\\]')
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+')


def texts_in(
    file: File, format: str, *, call_ids: Collection[str] | None, contains: str, whole: bool = True
) -> list[Text]:
    """The pieces of these calls in one log, or of all its calls, that contain some words.

    Unless `whole`, a match may have only those words for its text.
    """
    find = matching if whole else _found
    if contains and not _may_contain(file, contains):
        return []
    steps, pieces, _ = agents.transcribe(file, format, text=True)
    owners = chain.from_iterable(map(repeat, steps["call_id"], steps["pieces"]))
    columns = (pieces[name] for name in ("digest", "media", "text", "time"))
    return [
        (call_id, digest, media, masked, time)
        for call_id, digest, media, text, time in zip(owners, *columns, strict=True)
        if (call_ids is None or call_id in call_ids) and (masked := find(text, contains))
    ]


def _may_contain(file: File, contains: str) -> bool:
    """A look at the bytes, which spares a search from parsing most files."""
    word = max(_NOT_LITERAL.split(contains.casefold()), key=len).encode()
    if b"\0" in file.head:  # a database, whose pages may split a word
        return True
    with file.open() as stream:
        tail = b""
        while chunk := stream.read(2**16):
            data = tail + chunk.lower()
            if word in data or _ESCAPED_LETTER.search(data):
                return True
            tail = data[-len(word) - 6 :]
    return False


def matching(text: str | None, contains: str) -> str | None:
    """The text with its keys masked, if it contains the words in any case, and not in a key."""
    words = contains.casefold()
    if text and _contains(text, words):
        masked = mask_secrets(text)
        if masked == text or _contains(masked, words):
            return masked
    return None


def _found(text: str | None, contains: str) -> str | None:
    """Masking takes most of a search's time, and a short word that stands alone is in no key."""
    if text and len(contains) < _SHORTEST_KEY and _alone(contains).search(text):
        return contains
    return matching(text, contains) and contains


@cache
def _alone(word: str) -> re.Pattern[str]:
    word = re.escape(word)
    return re.compile(rf"""{word}(?<=[\s"(]{word})(?=[\s"(),;])""")  # it is fastest word first


def _contains(text: str, words: str) -> bool:
    folded = text.casefold()
    if words in folded:
        return True
    if _MAY_BE_ESCAPED.search(words) and all(each in folded for each in _NOT_LITERAL.split(words)):
        unescaped = _ESCAPES.sub(lambda found: loads(f'"{found[0]}"') or "", text).casefold()
        return any(re.search(with_any_spacing(words), each) for each in (folded, unescaped))
    return False


@cache
def with_any_spacing(words: str) -> str:
    """A pattern for the words, since a list shows a text of several lines on one."""
    return r"\s++".join(map(re.escape, re.split(r"(?<=\S)\s+(?=\S)", words)))
