"""Convert a request to another protocol or provider, in five steps.

1. `templates` reads the JSON into a neutral `Conversation`.
2. `normalise` and `ordering` give each value one form, and put each result after its call.
3. The target protocol's `arrange` changes what that protocol cannot hold.
4. `templates` writes the JSON.
5. `dialects` makes the changes that the provider needs.

Whatever a step has to drop or alter, it reports on the node concerned. All the nodes of a request
share one list of losses.
"""

import json
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from labkit.converters.conversation import Conversation, Foreign, Thought
from labkit.converters.dialects import Change, apply_dialect
from labkit.converters.losses import Loss
from labkit.converters.providers import ANY_SERVER, Catalogue, Dialect, Provider, find_provider
from labkit.converters.requests import anthropic, chat, gemini, ordering, responses
from labkit.converters.requests.billing_line import remove_billing_line
from labkit.converters.requests.normalise import normalise
from labkit.converters.requests.templates import FORMATS, load_format, read, write
from labkit.records import LabkitError
from labkit.records.card import card
from labkit.records.jsontext import Json, dig, dumps, string

__all__ = ["FORMATS", "Converted", "Loss", "convert", "read_request"]

_TARGETS = {"chat": chat, "responses": responses, "anthropic": anthropic, "gemini": gemini}
NO_MODEL = "MODEL"
FAULTS = ("invalid_arguments", "orphan_result", "unanswered_call")
_MAKERS = {"anthropic": "anthropic", "gemini": "google"}


class Converted(Struct):
    """The result of `convert`: the new request as `body`, with its `losses` and `changes`.

    Each loss has a `path` in the original request, a `reason` and a `kind`. `changes` are those
    that the provider needed; any that alter the request's meaning are among the losses too.
    """

    body: Json
    losses: list[Loss]
    changes: list[Change]

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        lost = ((f"lost {loss.path}", f"{loss.reason} {loss.value}") for loss in self.losses)
        changed = ((f"changed {c.path}", c.reason) for c in self.changes if not c.lossy)
        title = f"Converted request: {len(self.losses):,} lost, {len(self.changes):,} changed"
        return card(title, [("body", dumps(self.body)), *lost, *changed])


def convert(
    body: Json | str | bytes,
    *,
    from_protocol: str,
    to_protocol: str,
    provider: str | None = None,
    model: str | None = None,
    providers: Catalogue | str | Path | None = None,
) -> Converted:
    """Rewrite a request for another protocol or provider, and list what was lost on the way.

    `body` is the request, as a dict or as JSON text. `from_protocol` and `to_protocol` are each
    "chat", "responses", "anthropic" or "gemini". `provider`, such as "mistral", also makes the
    changes that this provider needs. `model` replaces the request's own. `providers` is a TOML file
    of your own providers, or what `load_providers` returned. The result is a `Converted`.
    """
    target, moves = load_format(to_protocol), from_protocol != to_protocol
    try:
        request = _checked_copy(body, from_protocol)
        model = model or string(request.get("model"))
        row = find_provider(provider, model=model, providers=providers) if provider else None
        if row and to_protocol not in row.protocols:
            raise LabkitError(f"{row.name} speaks {', '.join(row.protocols)}, not {to_protocol}")
        leaves_anthropic = from_protocol == "anthropic" and (
            moves or (row and row.name != "anthropic")
        )
        losses = remove_billing_line(request) if leaves_anthropic else []
        conversation = read_request(request, from_protocol)
        normalise(conversation)
        if moves:
            conversation.model = model
            row = row or _minimal_dialect(to_protocol, model)
            _prepare(conversation, to_protocol, row.dialect)
            request = write(conversation, target.request[0])
            losses += conversation.losses
        else:
            if losses and isinstance(request["system"], list):  # the billing line's block is empty
                request["system"] = [part for part in request["system"] if dig(part, "text") != ""]
            if model and (to_protocol != "gemini" or conversation.model is not None):
                request["model"] = model
            losses += _faults(conversation)
        changes = apply_dialect(request, to_protocol, row) if row else []
    except RecursionError:
        raise LabkitError("The request is nested too deeply to convert") from None
    losses += [Loss(change.path, change.reason, "dialect") for change in changes if change.lossy]
    return Converted(request, list(dict.fromkeys(losses)), changes)


def read_request(body: Any, protocol: str) -> Conversation:
    """A request in the neutral form. It shares nothing with `body`."""
    templates = load_format(protocol).request
    conversation: Conversation = read(_checked_copy(body, protocol), templates, "", [])
    return conversation


def _checked_copy(body: Any, protocol: str) -> Json:
    """A deep copy of a request, given as a dict or as text. Raises if it is not the protocol's."""
    keys = load_format(protocol).required_keys
    try:
        text = body if isinstance(body, str | bytes) else json.dumps(body)
        copy = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (TypeError, ValueError, RecursionError) as error:
        raise LabkitError(f"The request is not JSON: {error}") from None
    if not isinstance(copy, dict):
        raise LabkitError("The request is not a JSON object")
    if all(copy.get(key) is None for key in keys):
        raise LabkitError(f"The request has no `{keys[0]}`, so it is not a {protocol} one")
    return copy


def _minimal_dialect(protocol: str, model: str | None) -> Provider:
    """With no provider named, only what the protocol's maker needs to read the request at all."""
    row = find_provider(_MAKERS.get(protocol, ANY_SERVER), model=model)
    needed = ("signed_calls", "thinking_control", "late_system")
    least = Dialect(**{name: getattr(row.dialect, name) for name in needed})
    return structs.replace(row, dialect=least)


def _faults(conversation: Conversation) -> list[Loss]:
    """What is wrong with a request in its own protocol, such as a tool call with no result."""
    # A call or its result may be on the server, or in an item that has no neutral form.
    uses_server = any(loss.kind == "server_state" for loss in conversation.losses)
    if not (uses_server or conversation.nodes(Foreign)):
        ordering.pair_tool_results(conversation)
    return [loss for loss in conversation.losses if loss.kind in FAULTS]


def _prepare(conversation: Conversation, protocol: str, dialect: Dialect) -> None:
    """Change a conversation until the protocol has a place for all of it."""
    if dialect.reasoning_field in (None, "chunks"):  # the provider takes no reasoning as text
        for thought in conversation.nodes(Thought):
            thought.text = ""
    ordering.pair_tool_results(conversation)
    ordering.fit_to_target(conversation, load_format(protocol))
    _TARGETS[protocol].arrange(conversation, dialect)
    if conversation.model is None and protocol != "gemini":
        conversation.model = NO_MODEL
        reason = "the request does not name its model; give one to `labkit.convert` as `model=`"
        conversation.losses.append(Loss("model", reason, "added"))
