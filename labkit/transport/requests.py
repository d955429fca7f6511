"""A request before it is sent: where it goes, how it carries its key, and what must fail."""

import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import quote, urlsplit

import httpx

from labkit.assemblers.errors import failure
from labkit.assemblers.exchange import protocol_of_path
from labkit.converters.providers import Dialect, find_provider, provider_for
from labkit.readers.tokens import estimate_prompt
from labkit.records import Call, Error, LabkitError, Protocol
from labkit.records.jsontext import Json, dig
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
_OUTPUT_LIMITS = " ".join(
    ["max_tokens max_completion_tokens", *(row.get("limit", "") for row in ENDPOINTS.values())]
)
_THINKING_BUDGETS = (
    "thinking.budget_tokens thinking_budget_tokens reasoning.max_tokens "
    "generationConfig.thinkingConfig.thinkingBudget "
    "additionalModelRequestFields.thinking.budget_tokens"
)
_THINKING_SWITCHES = (
    "thinking.type reasoning.enabled reasoning.effort reasoning_effort think "
    "chat_template_kwargs.enable_thinking generationConfig.thinkingConfig.thinkingLevel "
    f"additionalModelRequestFields.thinking.type {_THINKING_BUDGETS}"
)
_OFF = (False, "none", "disabled")  # a budget of 0 equals False
_ANSWER = 1024  # tokens left for the answer above a thinking budget
_SMALLEST_WINDOW = 4096  # a shorter prompt is not worth loading the price snapshot for


def usable_url(text: str) -> httpx.URL | None:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        has_port = url.port is None or 0 < url.port < 2**16
        if url.scheme in ("http", "https") and url.host and has_port:
            return url
    return None


def check_url(url: str) -> None:
    """The message leaves the URL out, since it may hold a key."""
    if not usable_url(url) or not url.isprintable() or " " in url:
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


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How fast a `Client` may call one model, and what it checks before it sends a request.

    Args:
        concurrency: The most attempts in flight at once.
        interval: The least time between the starts of two attempts, in seconds.
        context_window: A prompt that is estimated at more tokens than this is not sent.
        output_floor: A reasoning model's output limit is raised to this many tokens, with a
            warning, so that reasoning cannot use all of it. 0 turns that off.
        tokens_per_second: A cautious speed of output, for the warning that a call which is not
            streamed may outlast its timeout.
    """

    concurrency: int | None = None
    interval: float = 0.0
    context_window: int | None = None
    output_floor: int = 4096
    tokens_per_second: float = 35.0

    def __post_init__(self) -> None:
        sizes = (self.concurrency, self.context_window, self.tokens_per_second)
        positive = all(size is None or size > 0 for size in sizes)
        if not (positive and self.interval >= 0 and self.output_floor >= 0):
            raise LabkitError(f"limits must be above 0, or 0 for an interval or floor: {self}")


def preflight(
    body: Json, provider: str | None, limits: Limits, timeout: float
) -> tuple[Json, Error | None]:
    """The body to send, or the reason not to. What may go wrong, but need not, is a warning."""
    if refusal := _check_window(body, provider, limits):
        return body, refusal
    path, limit = output_limit(body)
    budget = _number(body, _THINKING_BUDGETS)[1]
    too_low = 0 < limit < limits.output_floor or 0 < limit <= budget
    if too_low and limits.output_floor and _thinks(body, provider):
        raised = max(limits.output_floor, budget + _ANSWER)
        _warn(f"{path} was raised from {limit} to {raised}, or thinking could use all of it")
        body, limit = with_field(body, path, raised), raised
    seconds = limit / limits.tokens_per_second
    if seconds > timeout and not body.get("stream"):
        _warn(f"{limit} tokens may take {seconds:.0f} s, over the {timeout:g} s timeout; stream it")
    return body, None


def output_limit(body: Json) -> tuple[str, int]:
    """The dotted name and the value of a request's output limit; 0 if it has none."""
    return _number(body, _OUTPUT_LIMITS)


def dialect_of(provider: str | None, model: str) -> Dialect:
    """A provider that the catalogue lacks is taken to follow the protocol."""
    try:
        return find_provider(provider or "", model=model).dialect
    except LabkitError:
        return Dialect()


def _check_window(body: Json, provider: str | None, limits: Limits) -> Error | None:
    size = estimate_prompt(body) or 0
    stated = limits.context_window or _number(body, "options.num_ctx")[1]
    if stated and size > stated:
        problem = f"not sent: the prompt is about {size} tokens, and the window is {stated}"
        return failure("context_overflow", problem)
    if not stated and size > _SMALLEST_WINDOW:
        listed = _listed_window(provider, str(body.get("model")))
        if listed and size > listed:  # the catalogue does not know of an account's larger window
            _warn(f"the prompt is about {size} tokens, and the listed window is {listed}")
    return None


@cache
def _listed_window(provider: str | None, model: str) -> int | None:
    from labkit.billing import price_of  # it loads pandas, which most clients never need

    price = price_of(model, provider=provider)
    return price.context_window if price else None


def _thinks(body: Json, provider: str | None) -> bool:
    habit = dialect_of(provider, str(body.get("model"))).thinking
    values = (dig(body, *path.split(".")) for path in _THINKING_SWITCHES.split())
    asked = next((value not in _OFF for value in values if value is not None), habit == "default")
    return habit == "mandatory" or asked


def _number(body: Json, paths: str) -> tuple[str, int]:
    found = ((path, dig(body, *path.split("."))) for path in paths.split())
    return next(((path, n) for path, n in found if isinstance(n, int) and n > 0), ("", 0))


def with_field(body: Json, path: str, value: int) -> Json:
    """A copy in which the field with this dotted name is set."""
    name, _, rest = path.partition(".")
    return body | {name: with_field(body.get(name) or {}, rest, value) if rest else value}


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)
