"""Values and sentences as text. A value passed in stays text: never HTML, Markdown or TeX."""

import html
import math
import re
from collections.abc import Mapping
from string import Formatter
from typing import Any

import pandas as pd

from labkit.records.card import as_html
from labkit.views import privacy, scope


def escape(value: object, limit: int = 20_000) -> str:
    return as_html(privacy.plain(value, limit))


def with_code(text: str) -> str:
    """Escaped, with what stands between backticks set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text, 1_000_000))


def is_missing(value: object) -> bool:
    return bool(pd.api.types.is_scalar(value) and pd.isna(value))


def formatted(value: Any, spec: str = "") -> str:
    """Format one value. Beyond Python's specs: `usd`, `seconds`, and `#call` for "2 calls"."""
    if is_missing(value):
        return "unknown"
    if spec == "usd":
        size = abs(value)
        places = 2 if size >= 1 or size < 1e-9 else max(4, 1 - math.floor(math.log10(size)))
        return f"{'−' if value <= -1e-9 else ''}${size:,.{places}f}"
    if spec == "seconds":
        return f"{value:,.1f} s"
    if spec.startswith("#"):
        one, _, many = spec[1:].partition("/")
        return f"{value:,.0f} {one if value == 1 else many or one + 's'}"
    if spec:
        return format(value, spec)
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, pd.Timestamp):
        local = value.tz_convert(scope.zone()) if value.tz else value
        moment = value if value == value.normalize() else local  # a day is its own label
        return f"{moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if pd.api.types.is_number(value):
        return f"{value:,.0f}" if abs(value) >= 100 or value % 1 == 0 else f"{value:.3g}"
    return str(value)


def sentence(template: str, values: Mapping[str, Any]) -> tuple[str, str]:
    """A template with **bold**, `code` and [links](05-bills.ipynb), as HTML and as plain text."""
    formatter, shown, skeleton = Formatter(), [], ""
    for literal, field, spec, _ in formatter.parse(template):
        skeleton += escape(literal)
        if field is not None:
            skeleton += "\0"
            value = formatter.get_field(field, (), values)[0]
            if spec == "own":  # a sentence of labkit's, which may quote recorded text
                shown.append(with_code(privacy.sentence(value)))
            else:
                shown.append(escape(formatted(value, spec or "")))
    skeleton = re.sub(r"\*\*(.+?)\*\*", r"<strong>\1</strong>", skeleton)
    skeleton = re.sub(r"`(.+?)`", r"<code>\1</code>", skeleton)
    skeleton = re.sub(r"\[([^\]]+)\]\(([\w.#-]+)\)", r'<a href="\2">\1</a>', skeleton)
    markup = re.sub("\0", lambda _: shown.pop(0), skeleton)
    return markup, html.unescape(re.sub("<[^>]+>", "", markup))


def shortened(value: object, limit: int) -> str:
    """A long name loses its middle, since its end holds the file's name and the call's number."""
    text = privacy.plain(value, 10_000)
    head = limit // 3
    return text if len(text) <= limit else f"{text[:head]}…{text[head + 1 - limit :]}"
