"""A dialect is how one provider's API differs from the protocol that it claims to speak.

data/providers.toml sets the fields of `Dialect` for each provider. Each field has a rule, which is
the function of the same name in `settings`, `thinking` or `history`.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from labkit.converters.dialects import history, settings, thinking
from labkit.converters.dialects.editing import Change, Request
from labkit.converters.providers import Catalogue, Dialect, Provider, find_provider
from labkit.records import LabkitError
from labkit.records.jsontext import Json, string

__all__ = ["Change", "apply_dialect", "lint_request"]

_CHAT = ("chat",)
_OPENAI = ("chat", "responses")
_ALL = (*_OPENAI, "anthropic", "gemini")
# Each rule and the protocols it concerns, in order: keys are renamed before any is refused.
RULES: dict[Callable[[Request, Any], None], tuple[str, ...]] = {
    settings.token_limit: _CHAT,
    settings.seed: _CHAT,
    thinking.thinking_switch: _CHAT,
    thinking.thinking_control: ("anthropic", "gemini"),
    thinking.min_budget: ("gemini",),
    thinking.max_budget: ("gemini",),
    thinking.thinking: _ALL,
    thinking.efforts: _ALL,
    thinking.chat_tools_with_thinking: _CHAT,
    settings.rejects: _ALL,
    settings.rejects_when_thinking: _ALL,
    settings.max_temperature: _ALL,
    settings.advised_temperature: _ALL,
    settings.stream_options: _CHAT,
    settings.prompt_cache_key: _OPENAI,
    settings.cache_retentions: _OPENAI,
    settings.max_user_length: _OPENAI,
    settings.schema_root_unions: ("anthropic",),
    settings.answer_format: _CHAT,
    settings.tool_choices: _ALL,
    settings.tool_choices_when_thinking: _ALL,
    history.reasoning_field: _CHAT,
    history.reasoning_replay: _CHAT,
    history.tool_id: _CHAT,
    history.signed_calls: ("chat", "gemini"),
    history.developer_role: _CHAT,
    history.message_names: _CHAT,
    history.late_system: ("chat", "responses", "anthropic"),
    history.prefill: ("chat", "anthropic"),
    history.cache_markers: _ALL,
    settings.message_fields: _CHAT,
    settings.fields: _CHAT,
}


def apply_dialect(body: Json, protocol: str, provider: Provider) -> list[Change]:
    """Edit `body` in place to suit the provider, and list the changes."""
    request = Request(body, protocol=protocol, dialect=provider.dialect)
    filled = [key for key, value in body.items() if value]
    for rule, protocols in RULES.items():
        name = rule.__name__
        value = getattr(provider.dialect, name)
        if protocol in protocols and value != getattr(Dialect(), name):
            request.rule, request.quirk = name, provider.quirks.get(name)
            rule(request, value)
    for key in filled:
        if body.get(key) == {}:  # the rules removed all that it held
            del body[key]
    return request.changes


def lint_request(
    body: Any,
    *,
    protocol: str | None,
    provider: str | None,
    model: str | None = None,
    providers: Catalogue | None = None,
) -> list[Change]:
    """List what a provider would need changed in a request, without changing it.

    `body` is the request as a dict, and `protocol` is "chat", "responses", "anthropic" or "gemini".
    `provider` is a name from `load_providers`, or from `providers` if you give rows of your own.
    `model` picks that model's rules in place of those of the request's own. The result is a list of
    `Change`, which is empty where no rule is known.
    """
    if not (isinstance(body, dict) and provider and protocol):
        return []
    try:
        row = find_provider(provider, model=model or string(body.get("model")), providers=providers)
        copy = msgspec.to_builtins(body)  # a quick deep copy
        return apply_dialect(copy, protocol, row) if protocol in row.protocols else []
    except (LabkitError, RecursionError):
        return []
