"""The provider catalogue: who serves a URL, and how their requests differ from the protocol's."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from labkit.converters.conversation import Effort
from labkit.records import LabkitError, Protocol
from labkit.records.card import card
from labkit.records.jsontext import Json
from labkit.records.resources import bundled, read_toml

FORMAT = 1
ANY_SERVER = "openai-compatible"
_NOT_WRITTEN = ("ollama", "bedrock", "interactions")  # protocols that labkit can only read
Switch = Literal["reasoning_effort", "thinking", "reasoning", "chat_template_kwargs"]
Choice = Literal["auto", "none", "required", "named"]


class Dialect(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How a provider differs from a protocol. Each field sets one rule in converters/dialects.

    Every default leaves a request alone. docs/providers.md describes the fields.
    """

    token_limit: Literal["max_tokens", "max_completion_tokens"] | None = None
    seed: Literal["random_seed"] | None = None
    rejects: tuple[str, ...] = ()
    rejects_when_thinking: tuple[str, ...] = ()
    max_temperature: float | None = None
    advised_temperature: float | None = None
    stream_options: Literal["ask", "strip"] | None = None
    prompt_cache_key: Literal["strip"] | None = None
    cache_markers: Literal["keep", "place", "strip", "breakpoints"] | None = None
    answer_format: Literal["json_object"] | None = None
    fields: tuple[str, ...] | None = None
    message_fields: tuple[str, ...] | None = None
    max_user_length: int | None = None
    cache_retentions: tuple[str, ...] | None = None

    thinking: Literal["optional", "default", "mandatory"] = "optional"
    thinking_switch: Switch | None = None
    thinking_control: Literal["budget", "effort"] | None = None
    efforts: tuple[Effort, ...] | None = None
    min_budget: int | None = None
    max_budget: int | None = None
    chat_tools_with_thinking: bool = True
    reasoning_field: Literal["reasoning_content", "reasoning", "chunks"] | None = None
    reasoning_replay: Literal["strip", "with_tools", "with_calls"] | None = None

    tool_id: Literal["nine_alphanumeric"] | None = None
    tool_choices: tuple[Choice, ...] | None = None
    tool_choices_when_thinking: tuple[Choice, ...] | None = None
    schema_root_unions: bool = True
    signed_calls: bool = False
    developer_role: Literal["system"] | None = None
    late_system: tuple[Protocol, ...] = ()  # the protocols in which such a message is rejected
    message_names: Literal["user_only", "tool_only"] | None = None
    prefill: Literal["prefix", "partial", "rejected"] | None = None


class Provider(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """A provider's row in the catalogue: where it is, and how it differs from the protocols.

    `protocols` are the APIs that it serves, its own first. `hosts` name it in recorded traffic.
    `dialect` holds the changes that its requests need, `models` the exceptions by model, and
    `quirks` the catalogue's entry behind each change.
    """

    name: str
    protocols: tuple[Protocol, ...]  # the native one first
    compatible: tuple[Protocol, ...] = ()  # those that it serves only for other vendors' clients
    usual_model: str | None = None  # of a vendor that serves only its own models
    aliases: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    dialect: Dialect = Dialect()
    quirks: dict[str, str] = {}  # dialect field -> quirk id
    models: dict[str, Json] = {}  # pattern -> dialect fields

    def protocol_for(self, protocol: str | None) -> str:
        """The protocol that a request moves to: the one it has, if that is the provider's own."""
        own = [name for name in self.protocols if name not in (*self.compatible, *_NOT_WRITTEN)]
        return protocol if protocol in own else (own or self.protocols)[0]

    @property
    def hash(self) -> str:
        """A digest of the dialect. Defaults are left out, so adding a field changes no hash."""
        text = json.dumps(msgspec.to_builtins(self.dialect), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        rows = {
            "APIs": ", ".join(self.protocols),
            "Hosts": ", ".join(self.hosts),
            "Other names": ", ".join(self.aliases),
            "Exceptions by model": len(self.models) or None,
        }
        for name, rule in msgspec.to_builtins(self.dialect).items():
            rows[f"Dialect: {name}"] = ", ".join(rule) if isinstance(rule, tuple) else rule
        return card(f"Provider: {self.name}", rows.items())


Catalogue = Mapping[str, Provider]


def load_providers(path: str | Path | None = None) -> dict[str, Provider]:
    """Return the catalogue of providers, as a dict from each name to its `Provider`.

    `path` is a TOML file of your own rows, which are added. Yours replaces one of the same name.
    """
    return _bundled_rows() | (_read_rows(Path(path)) if path else {})


def find_provider(
    name: str, *, model: str | None = None, providers: Catalogue | str | Path | None = None
) -> Provider:
    """The row with this name or alias, with the exceptions for `model` applied."""
    rows = providers if isinstance(providers, Mapping) else load_providers(providers)
    row = _named(name, rows)
    if row is None:
        raise LabkitError(f"Unknown provider {name!r}; the catalogue has {', '.join(rows)}")
    for pattern, changes in row.models.items():
        if model and re.search(pattern, model, re.IGNORECASE):
            row = _changed(row, changes)
    return row


def provider_name(name: str) -> str:
    """The catalogue's spelling of a name or alias; a name that it lacks is returned as it is."""
    row = _named(name, _bundled_rows())
    return row.name if row else name


def provider_hash(name: str | None, model: str | None = None) -> str | None:
    """The hash that a recording stores, or None for a provider that has no bundled row."""
    return find_provider(name, model=model).hash if name and _named(name, _bundled_rows()) else None


def provider_for(url: str | None) -> str | None:
    """The provider that serves this URL, or None for a gateway, localhost or no URL."""
    try:
        host = "." + (urlsplit(url or "").hostname or "")
    except ValueError:
        return None
    return next((name for end, name in _host_endings() if host.endswith(end)), None)


def _named(name: str, rows: Catalogue) -> Provider | None:
    wanted = name.strip().lower()
    exact = (row for row in rows.values() if row.name.lower() == wanted)
    aliased = (row for row in rows.values() if wanted in map(str.lower, row.aliases))
    return next(exact, None) or next(aliased, None)


def _changed(row: Provider, changes: Json) -> Provider:
    dialect = msgspec.convert(msgspec.to_builtins(row.dialect) | changes, Dialect)
    return msgspec.structs.replace(row, dialect=dialect)


@cache
def _bundled_rows() -> dict[str, Provider]:
    rows = _read_rows(bundled("data", "providers.toml"))
    for name, models in read_toml(bundled("data", "model-flags.toml")).items():
        rows[name].models.update(models)
    # An open model brings its chat template along, whoever serves it.
    for row in rows.values():
        row.models.update(rows[ANY_SERVER].models)
    return rows


@cache
def _host_endings() -> list[tuple[str, str]]:
    return [("." + host, row.name) for row in _bundled_rows().values() for host in row.hosts]


def _read_rows(path: Path) -> dict[str, Provider]:
    rows = {}
    for name, table in read_toml(path, version=FORMAT).items():
        try:
            rows[name] = _row(name, table)
        except (ValueError, re.error) as error:
            raise LabkitError(f"{path.name}: provider {name!r}: {error}") from None
    return rows


def _row(name: str, table: Any) -> Provider:
    row = msgspec.convert({**table, "name": name} if isinstance(table, dict) else table, Provider)
    if not row.protocols:
        raise ValueError("`protocols` is empty")
    if strangers := set(row.quirks) - set(Dialect.__struct_fields__):
        raise ValueError(f"`quirks` names `{min(strangers)}`, which is not a dialect field")
    for pattern, changes in row.models.items():
        re.compile(pattern)
        _changed(row, changes)
    return row
