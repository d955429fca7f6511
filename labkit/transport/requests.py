"""Where a request goes, and how it carries its key, in each protocol."""

import json
import re
from contextlib import suppress
from urllib.parse import quote, urlsplit

import httpx

from labkit.assemblers.exchange import protocol_of_path
from labkit.converters.providers import provider_for
from labkit.records import Call, LabkitError, Protocol
from labkit.records.jsontext import Json
from labkit.records.resources import bundled, read_toml

ENDPOINTS = read_toml(bundled("data", "endpoints.toml"))
# Providers that want their own header for the key in every protocol.
_KEY_HEADERS: dict[str | None, str] = {"anthropic": "x-api-key", "azure": "api-key"}
_NATIVE: dict[str | None, Protocol] = {
    "anthropic": "anthropic",
    "google": "gemini",
    "bedrock": "bedrock",
}
_ANY_ENDPOINT = re.compile(
    r"/(chat/completions|responses|messages|api/chat|models/[^/]+:\w+|model/.+/converse(-stream)?)$"
)


def usable_url(text: str) -> httpx.URL | None:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        has_port = url.port is None or 0 < url.port < 2**16
        if url.scheme in ("http", "https") and url.host and has_port:
            return url
    return None


def checked_url(text: str) -> httpx.URL:
    """The message leaves the URL out, since it may hold a key."""
    if (url := usable_url(text)) and text.isprintable() and " " not in text:
        return url
    raise LabkitError("the URL needs http:// or https:// and a host, as http://127.0.0.1:8080")


def is_loopback(url: str) -> bool:
    """Calls to this machine must not go through a proxy that the environment names."""
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", urlsplit(url).hostname or ""))


def default_protocol(url: str) -> Protocol:
    """The protocol that a URL's path or host stands for; most servers speak Chat."""
    path = urlsplit(url).path.rstrip("/")
    host = None if "/openai" in path else provider_for(url)
    return protocol_of_path(path) or _NATIVE.get(host, "chat")


def unsent_call(url: str, protocol: Protocol, body: Json, key: str | None) -> Call:
    """The request for `body`, whose `model` and `stream` go where the protocol wants them."""
    if protocol not in ENDPOINTS:
        raise LabkitError(f"unknown protocol {protocol!r}; use one of {', '.join(ENDPOINTS)}")
    model, streamed = body.get("model"), bool(body.get("stream"))
    if not isinstance(model, str) or not model:
        raise LabkitError("the request needs a `model`")
    if "stream_path" in ENDPOINTS[protocol]:
        body = {name: value for name, value in body.items() if name not in ("model", "stream")}
    elif protocol == "ollama":
        body = body | {"stream": streamed}  # it alone streams by default
    try:
        request = json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise LabkitError(f"the request cannot be written as JSON: {error}") from None
    return Call(
        protocol=protocol,
        model=model,
        method="POST",
        url=_url(url, protocol, model, streamed),
        request_headers=_headers(url, protocol, key),
        request=request,
    )


def _url(base: str, protocol: Protocol, model: str, streamed: bool) -> str:
    parts, endpoint = urlsplit(base), ENDPOINTS[protocol]
    root = _ANY_ENDPOINT.sub("", parts.path.rstrip("/")) or endpoint.get("root", "")
    for ending in endpoint.get("strip", ()):
        root = root.removesuffix(ending)
    path = endpoint.get("stream_path" if streamed else "path", endpoint["path"])
    path = root + path.format(model=quote(model.removeprefix("models/"), safe=""))
    query = [part for part in parts.query.split("&") if part not in ("", "alt=sse")]
    if protocol == "gemini" and streamed:
        query.append("alt=sse")
    return parts._replace(path=path, query="&".join(query), fragment="").geturl()


def _headers(url: str, protocol: Protocol, key: str | None) -> dict[str, str]:
    # A server that compresses may hold chunks back, which would be mistaken for the model's pace.
    headers = {"content-type": "application/json", "accept-encoding": "identity"}
    headers["user-agent"] = "labkit"
    headers |= ENDPOINTS[protocol].get("headers", {})
    if key:
        name = ENDPOINTS[protocol].get("key_header") or _KEY_HEADERS.get(provider_for(url))
        headers[name or "authorization"] = key if name else f"Bearer {key}"
    return headers
