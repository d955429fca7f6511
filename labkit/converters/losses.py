"""What a conversion could not carry over: the fixed list of kinds, and the record of one."""

from typing import Any, Literal

from msgspec import Struct

from labkit.records.resources import bundled, read_toml

# docs/converting.md describes each kind.
Kind = Literal[
    "field",
    "setting",
    "content",
    "server_tool",
    "server_state",
    "reasoning",
    "signature",
    "cache",
    "citation",
    "effort",
    "schema",
    "error_flag",
    "id",
    "argument_spacing",
    "order",
    "system_position",
    "prefill",
    "empty",
    "added",
    "invalid_arguments",
    "orphan_result",
    "unanswered_call",
    "dialect",
]

_TABLES = read_toml(bundled("data", "requests", "losses.toml"))
KIND_OF = {key: kind for kind, keys in _TABLES["kinds"].items() for key in keys}


class Loss(Struct, frozen=True):
    path: str
    reason: str  # never quotes the request
    kind: Kind
    value: str = ""  # what the request held, where the reason is about that


def left_out(path: str, key: str, value: Any) -> list[Loss]:
    """The loss of a value that the target has no place for, or none if the value says nothing."""
    if value in (None, [], *_TABLES["defaults"].get(key, ())):
        return []
    kind = KIND_OF.get(key, "field")
    return [Loss(path, _TABLES["reasons"].get(kind, "it has no counterpart in the target"), kind)]
