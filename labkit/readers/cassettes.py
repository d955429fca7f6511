"""Test cassettes from vcrpy, go-vcr, Ruby VCR and httpmock, in YAML or JSON."""

import re
from collections.abc import Iterator
from typing import Any

from labkit.readers.fields import text_at, time_at, value_at
from labkit.readers.file import File, Json
from labkit.readers.http import bytes_of, captured, counted_calls, if_billable
from labkit.records import Call
from labkit.records.jsontext import string

_YAML = re.compile(
    rb"""(?:[ \t]*(?:[#%].*|---.*|["']?\w+["']?:[^\n]*)?\r?\n){0,20}?"""
    rb"""["']?(?:(?:http_)?interactions|when|then)["']?:"""
)


def is_yaml(head: bytes) -> bool:
    return bool(_YAML.match(head))


def matches(record: Json) -> bool:
    return isinstance(record.get("interactions", record.get("http_interactions")), list)


def read(file: File) -> Iterator[Call]:
    from labkit.readers.safe_yaml import documents

    others = 0

    def cassette(document: Json) -> Iterator[Call]:
        if "when" in document:
            return _httpmock(document["when"], document["then"])
        listed = value_at(document, "interactions", "http_interactions") or []
        return file.entries(interaction, listed)

    def interaction(entry: Json) -> Iterator[Call]:
        nonlocal others
        if "request" in entry:
            return _interaction(entry)
        others += 1
        return iter(())

    found = documents(file) if is_yaml(file.head) else file.records()
    yield from counted_calls(file, file.each(cassette, found))
    if others:
        reason = f"{others:,} entries have no HTTP request, as those of sockets and gRPC do not"
        file.problems.append((None, f"{reason}; they are not read"))


def _interaction(entry: Json) -> Iterator[Call]:
    request, response = entry["request"], entry["response"]
    status = value_at(response, "code", "status_code") or response["status"]
    writer = "ruby-vcr" if "recorded_at" in entry else "vcrpy"
    call = captured(
        request,
        response,
        _body,
        format="go-vcr" if "code" in response else writer,
        url=string(request.get("uri") or request["url"]),
        status=int(status["code"] if isinstance(status, dict) else status),
        started=time_at(entry, "recorded_at"),
        # go-vcr times the round trip, which ends with the headers, before the body is read.
        first_byte=_go_seconds(response.get("duration")),
    )
    return if_billable(call)


def _body(message: Json) -> bytes | None:
    body = message.get("parsed_body", message.get("body", message.get("content")))
    if isinstance(body, dict) and "parsed_body" not in message:
        if "base64_string" in body:
            return bytes_of(body["base64_string"], encoded=True)
        body = body.get("string", body)
    return bytes_of(body)


def _go_seconds(duration: Any) -> float | None:
    units = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "\u00b5s": 1e-6, "ns": 1e-9}
    parts = re.findall(r"(\d+\.?\d*)(ms|\u00b5s|ns|[hms])", str(duration)[:40])
    return sum(float(number) * units[unit] for number, unit in parts) or None


def _httpmock(when: Json, then: Json) -> Iterator[Call]:
    def body(message: Json) -> bytes | None:
        if "body_base64" in message:
            return bytes_of(message["body_base64"], encoded=True)
        encoded = message.get("body_encoding") == "base64"
        return bytes_of(value_at(message, "body", "json_body"), encoded=encoded)

    url, status = text_at(when, "path"), int(then.get("status") or 200)
    return if_billable(captured(when, then, body, format="httpmock", url=url, status=status))
