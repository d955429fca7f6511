"""Give each failed call an error class, by the rules in data/errors.toml."""

import math
import re
from collections.abc import Mapping
from typing import Any

from labkit.records import Error
from labkit.records.jsontext import Json, dig, dumps, mend, objects
from labkit.records.resources import bundled, read_toml

TRANSIENT = frozenset(
    {"rate_limit", "overloaded", "server", "network", "truncated", "billed_decode"}
)
LASTING = {
    "cancelled",
    "quota",
    "context_overflow",
    "too_large",
    "content_filter",
    "auth",
    "not_found",
    "timeout",
    "conflict",
    "invalid_request",
}
# Every class of error. A cut stream is retryable only while no output has been delivered.
RETRYABLE = {kind: kind in TRANSIENT for kind in TRANSIENT | LASTING}
ERRORS = read_toml(bundled("data", "errors.toml"))
_STATUS_OF = {
    code: int(status)
    for status, codes in ERRORS["implied_status"].items()
    for code in codes.split()
}


def failure(kind: str, message: str) -> Error:
    """An error that no response body describes, such as a timeout or a cut stream."""
    return Error(kind, RETRYABLE[kind], message)


def classify(status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> Error:
    """Classify a decoded error body, or its text. Inside a 200, the embedded code is the status."""
    headers = headers or {}
    if isinstance(body, list) and body:
        body = body[0]
    outer = body if isinstance(body, dict) else {"message": body}
    error = outer | outer["error"] if isinstance(outer.get("error"), dict) else outer
    message = _message(error)
    wait = retry_after(headers, error)
    codes = _codes(error, wait)
    if status is None or status < 300:
        stated = [int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)]
        status = next(iter(stated + [_STATUS_OF[c] for c in codes if c in _STATUS_OF]), 500)
    kind = _kind(status, codes, message)
    retryable = RETRYABLE[kind] and not forbids_retry(headers)
    return Error(kind, retryable, message, wait, next(iter(codes), None))


def _kind(status: int, codes: list[str], message: str) -> str:
    for rule in ERRORS["rules"]:
        if not re.fullmatch(rule["status"], str(status)):
            continue
        listed, pattern = rule.get("codes", "").split(), rule.get("message")
        if (
            not (listed or pattern)
            or set(codes) & set(listed)
            or (pattern and re.search(pattern, message, re.IGNORECASE))
        ):
            return str(rule["kind"])
    return "server"


def _message(error: Json) -> str:
    for key in ("message", "Message", "detail", "error"):
        if value := error.get(key):
            return mend(value if isinstance(value, str) else dumps(value))[:4000]
    return ""


def _codes(error: Json, wait: float | None) -> list[str]:
    """Every error code, type and status in the body, the most specific first."""
    found = [dig(error, "details", "error_code")]
    found += [error.get(key) for key in ("code", "type", "status", "status_code")]
    if wait is not None:
        found.append(dig(error, "metadata", "limit_source"))
    for detail in objects(error.get("details")):
        for violation in objects(detail.get("violations")):
            if re.search("PerDay|Daily", str(violation.get("quotaId"))):
                found.append("daily_quota")
    codes = [mend(str(code).lower()) for code in found if isinstance(code, str | int)]
    return [code for code in codes if code not in ("", "error")]


def forbids_retry(headers: Mapping[str, str]) -> bool:
    return headers.get("x-should-retry", "").strip().lower() == "false"


def retry_after(headers: Mapping[str, str], error: Any = None) -> float | None:
    """The wait that a server asks for, in seconds. A date is measured from the `Date` header."""
    if (milliseconds := _seconds(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (seconds := _seconds(headers.get("retry-after"))) is not None:
        return seconds
    from email.utils import parsedate_to_datetime  # late, since it is slow to import

    try:
        until, now = (parsedate_to_datetime(headers[name]) for name in ("retry-after", "date"))
        return max(0.0, (until - now).total_seconds())
    except (KeyError, TypeError, ValueError, OverflowError):
        hints = [dig(error, "retry_after_seconds"), dig(error, "metadata", "retry_after_seconds")]
        hints += [detail.get("retryDelay") for detail in objects(dig(error, "details"))]
        return next((wait for wait in map(_seconds, hints) if wait is not None), None)


def _seconds(value: Any) -> float | None:
    try:
        number = float(str(value).removesuffix("s"))
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None
