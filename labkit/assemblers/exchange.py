"""Work out an HTTP exchange's kind of call, its protocol and its reply."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, cast
from urllib.parse import unquote

from labkit.assemblers.endpoints import (
    API,
    BY_MODEL,
    FREE,
    UNKNOWN,
    kind_of_model,
    look_up_path,
    reply_in,
    unread_counts_in,
)
from labkit.assemblers.errors import classify, failure, forbids_retry, retry_after
from labkit.assemblers.framing import STRAY, split_events
from labkit.assemblers.stream import assemble
from labkit.assemblers.usage import read_usage
from labkit.records import Call, Opaque, Protocol, Reply, Usage
from labkit.records.block import MESSAGE_KEYS
from labkit.records.call import FOR_ANOTHER, REPLAYED
from labkit.records.jsontext import Json, dig, loads, objects, string
from labkit.records.masking import mask_secrets

POLL = "background"  # the kind of a request for the result of a call that began earlier
_PATH = re.compile(r"(?:\w+://[^/?#]*)?([^?#]*)")
_CLOUD_WRAPPERS = re.compile(r"(/invoke(-with-response-stream)?|rawpredict)$")
_NOT_GENERATION = re.compile(r"/threads/|/cancel$|/batches|/operations/")
_POLLS = re.compile(r"/(responses|interactions|completions|threads/[^/]+/runs)/[^/]+(/\w+)?$")
# These are free. The numbers in them are limits, prices, balances or another call's counts.
_LOOK_UPS = re.compile(
    r"/(models|cachedcontents|threads|api/(tags|ps))(/|$)|/(key|credits|generation)$"
)
_MODEL_IN_FORM = re.compile(rb'; name="model"\r?\n(?:[-\w]+:.*\n)*\r?\n([^\r\n]{1,200})')
_MODEL_IN_PATH = re.compile(
    r"/model/(.+)/(?:converse|invoke)[-\w]*$|/models/([^:]+):\w+$|/deployments/([^/]+)/"
    r"|/(?:ai/run|workers-ai)/(@.+)"
)
_ANTHROPIC_EVENT = re.compile(r"message_(start|delta|stop)|content_block_\w+")
_GEMINI_KEYS = {"candidates", "promptFeedback", "usageMetadata"}
_BEDROCK_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "messageStop"}
_OPENING_BYTES = 16_384  # of a response, which nearly always show its protocol
_CONNECTION_ERRORS = {
    "client_disconnect": ("cancelled", "the client went away"),
    "timeout": ("network", "the call timed out"),
    "server_disconnect": ("network", "the server closed the connection"),
    "connect_failed": ("network", "the connection failed"),
}
_LONGEST_TOKEN = 16  # characters a token; with more, the output count is a placeholder
ONE_HOUR_CACHE = re.compile(rb'"ttl": ?"1h"')
_GATEWAY_CACHES = ("cf-aig-cache-status", "helicone-cache", "x-portkey-cache-status")
_FEES = API["unlisted_fees"]


def interpret(call: Call) -> bool:
    """Fill in a call's kind, protocol, requested model and reply from its bytes.

    Returns whether it is a generation call. Any other exchange that may have been paid for gets
    another `kind`, and a free one, such as a listing, is left as it was.
    """
    path = path_of(call)
    kind = call.kind if call.kind != "generation" else _kind(call, path.lower())
    if kind == FREE:
        return False
    model = call.model or _model(call, path)
    if user := string(dig(call.request_json, "user")):
        call.user = call.user or mask_secrets(user)
    if kind == "generation" and call.protocol:
        reply = _reply(call, call.protocol)
    elif kind == POLL:
        reply = _polled_reply(call)
    elif kind == UNKNOWN:
        reply = Reply() if (call.status or 0) >= 300 else unread_counts_in(_events(call))
        if reply.usage is None:
            return False
    else:
        kind = kind_of_model(model) if kind == BY_MODEL else kind
        reply = _failure(call) or reply_in(_events(call), kind, _usage_in_headers(call))
        if not (model or reply.usage or reply.model or call.kind == kind):
            return False  # some other service has an endpoint of the same name
    call.kind, call.model, call.reply = kind, model, reply
    if reply.usage:
        reply.usage.add_caveat(*_caveats(call, reply.usage))
    return call.kind == "generation"


def path_of(call: Call) -> str:
    """The URL without its host, query or last slash."""
    return unquote(_PATH.match(call.url or "")[1]).rstrip("/")  # type: ignore[index]


def _kind(call: Call, path: str) -> str:
    """The kind of an exchange. A generation call also gets its protocol."""
    posted = (call.method or "POST").upper() == "POST"
    if _POLLS.search(path) and (not posted or path.endswith(("/cancel", "/submit_tool_outputs"))):
        return POLL
    if not posted:
        return FREE if _LOOK_UPS.search(path) else UNKNOWN
    listed = look_up_path("kinds", path)
    if listed in (None, BY_MODEL) and not _NOT_GENERATION.search(path):
        call.protocol = call.protocol or _protocol(call, path)
        if call.protocol:
            return "generation"
    return listed or UNKNOWN


def _model(call: Call, path: str) -> str | None:
    """The requested model. The path wins over the body, except for Azure's deployments."""
    in_path = _MODEL_IN_PATH.search(path)
    named = next(filter(None, in_path.groups())) if in_path else None
    in_body = string(dig(call.request_json, "model") or dig(call.request_json, "agent"))
    if call.request_json is None and (in_form := _MODEL_IN_FORM.search(call.request or b"")):
        in_body = in_form[1].decode(errors="replace")
    return in_body or named if "/deployments/" in path else named or in_body


def protocol_of_path(path: str) -> Protocol | None:
    """The protocol that an endpoint's path stands for."""
    path = path.partition("?")[0].rstrip("/").lower()
    return cast(Protocol | None, look_up_path("protocols", path))


def _protocol(call: Call, path: str) -> Protocol | None:
    """The protocol of a call, or None if it is no generation call.

    The response's shape decides where it can, since gateways and cloud wrappers may answer in
    another protocol than their path suggests.
    """
    if found := protocol_of_body(call.body or b""):
        return found
    request = call.request_json or {}
    if not _CLOUD_WRAPPERS.search(path):
        by_path = protocol_of_path(path)
        has_prompt = not request or request.keys() & {"model", *MESSAGE_KEYS}
        return by_path if has_prompt or by_path in ("gemini", "bedrock") else None
    if "messages" not in request:
        return None
    if "anthropic_version" in request:
        return "anthropic"
    return "bedrock" if "inferenceConfig" in request or "schemaVersion" in request else "chat"


def protocol_of_body(body: bytes) -> Protocol | None:
    """The protocol of a response, from the first event that shows it."""
    for sample in (body[:_OPENING_BYTES], body):
        for name, data in split_events(sample):
            if name.decode(errors="replace") in _BEDROCK_EVENTS:
                return "bedrock"
            if found := protocol_of_event(loads(data)):
                return found
    return None


def protocol_of_event(event: Any) -> Protocol | None:
    """The protocol of one decoded event or whole response."""
    match event:
        case {"choices": list()}:
            return "chat"
        case {"object": "response"}:
            return "responses"
        case {"type": str(kind)} if kind.startswith("response."):
            return "responses"
        case {"object": "interaction"}:
            return "interactions"
        case {"event_type": str(kind)} if kind.startswith(("interaction.", "step.")):
            return "interactions"
        case {"type": "message", "stop_reason": _}:
            return "anthropic"
        case {"type": str(kind)} if _ANTHROPIC_EVENT.fullmatch(kind):
            return "anthropic"
        case {"response": dict(inner)} | dict(inner) if _GEMINI_KEYS & inner.keys():
            return None if event.keys() & {"embedding", "embeddings", "expireTime"} else "gemini"
        case {"done": bool(), "message": _} | {"done": bool(), "response": _}:
            return "ollama"
        case {"stopReason": _, "output": _}:
            return "bedrock"
        case dict() if _BEDROCK_EVENTS & event.keys():
            return "bedrock"
    return None


def _reply(call: Call, protocol: Protocol) -> Reply:
    """The reply to a generation call, with what the headers and the connection add to it."""
    if failed := _failure(call):
        return failed
    if call.body is None:
        return Reply()  # the recorder left the body out, so nothing is known
    reply, dropped = assemble(call.body, protocol), _CONNECTION_ERRORS.get(call.ended or "")
    reply.usage = reply.usage or _usage_in_headers(call)
    if reply.error:
        by_client = call.ended in ("client_disconnect", "timeout")
        if dropped and (by_client or reply.error.kind == "billed_decode"):
            reply.finish, reply.error = "incomplete", failure(*dropped)
        elif reply.error.kind == "truncated" and not reply.parts and _is_one_document(call):
            reply.finish, reply.streamed = "error", False
            reply.error = failure("billed_decode", "the body holds no reply")
        if (wait := retry_after(call.headers)) is not None:
            reply.error.retry_after = wait
        if forbids_retry(call.headers):
            reply.error.retryable = False
    return reply


def _is_one_document(call: Call) -> bool:
    """Whether the server finished sending a body that is no stream: one JSON object, or nothing."""
    is_json = call.headers.get("content-type", "").startswith("application/json")
    whole = not call.body or isinstance(loads(call.body), dict)
    return is_json and whole and call.ended == "complete"


def _polled_reply(call: Call) -> Reply:
    """The reply to a request for the result of a call that began earlier."""
    if (call.status or 0) >= 300:
        return Reply()
    if call.body and (protocol := protocol_of_body(call.body)):
        return assemble(call.body, protocol)
    return reply_in(_events(call), "assistant")


def _usage_in_headers(call: Call) -> Usage | None:
    """Bedrock counts the tokens of every model, whatever the model's own body holds."""
    stated = {key: call.headers.get(name) for key, name in API["bedrock_headers"].items()}
    return read_usage("bedrock", stated) if stated["inputTokens"] else None


def _failure(call: Call) -> Reply | None:
    """The reply to a call that was refused or never answered."""
    body = call.body or b""
    if call.status and call.status >= 300:
        decoded = loads(body.removeprefix(BOM_UTF8)) or next(iter(_events(call)), None)
        cause = decoded or body[:4000].decode(errors="replace")
        if call.status < 400 and not decoded:
            cause = f"the server redirected the request with status {call.status}; check the URL"
        return Reply(finish="error", error=classify(call.status, cause, call.headers))
    if not call.status and not body and (dropped := _CONNECTION_ERRORS.get(call.ended or "")):
        return Reply(finish="error", error=failure(*dropped))
    return None


def _events(call: Call) -> list[Json]:
    """The JSON objects of a response, streamed or whole."""
    return objects([loads(data) for name, data in split_events(call.body or b"") if name != STRAY])


def _caveats(call: Call, usage: Usage) -> Iterator[str]:
    """The reasons, from outside the usage object, why its counts may not give the true cost."""
    reply, headers = call.reply, call.headers
    if headers.get(REPLAYED) == FOR_ANOTHER:
        yield "replayed_for_another"
    if usage.usd_reported is not None:  # it includes any fee, and the bill is checked against it
        return
    if _has_unlisted_fee(call, usage):
        yield "unlisted_fee"
    size = len(reply.text) + sum(len(part.raw_arguments) for part in reply.tool_calls)
    if not reply.error and usage.output is not None and size > _LONGEST_TOKEN * (usage.output + 1):
        yield "placeholder_output"
    if (
        usage.cache_write
        and usage.cache_write_1h is None
        and ONE_HOUR_CACHE.search(call.request or b"")
    ):
        yield "maybe_1h"
    if any("HIT" in headers.get(name, "").upper() for name in _GATEWAY_CACHES):
        yield "gateway_hit"


def _has_unlisted_fee(call: Call, usage: Usage) -> bool:
    """Whether the request or the reply shows a feature whose fee the usage does not."""
    request = call.request_json or {}
    asked = any(request.get(key) not in (None, False) for key in _FEES["settings"])
    if (asked or re.search(_FEES["models"], call.model or "")) and not usage.web_searches:
        return True
    if "x-amzn-bedrock-guardrailidentifier" in call.request_headers:
        return True
    if any(dig(tool, "systemTool") for tool in objects(dig(request, "toolConfig", "tools"))):
        return True  # Nova's own search and code tools
    outputs = [part for part in call.reply.parts if isinstance(part, Opaque)]
    # Anthropic waives the container's fee for a request that also searches or fetches.
    waived = any(part.kind.startswith(("web_search_tool", "web_fetch_tool")) for part in outputs)
    return any(
        part.kind in _FEES["outputs"] or (_ran_in_container(part) and not waived)
        for part in outputs
    )


def _ran_in_container(part: Opaque) -> bool:
    hosted_shell = dig(part.value, "environment", "type") == "container_reference"
    return hosted_shell or part.kind.endswith("code_execution_tool_result")
