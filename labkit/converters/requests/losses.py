"""What a conversion could not carry over: the fixed list of kinds, and the record of one."""

from typing import Any, Literal

from msgspec import Struct

from labkit.converters.conversation import Node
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
_KIND_OF = {key: kind for kind, keys in _TABLES["kinds"].items() for key in keys}


class Loss(Struct, frozen=True):
    path: str
    reason: str  # never quotes the request
    kind: Kind
    value: str = ""  # what the request held, where the reason is about that


class Losses(list[Loss]):
    def add(self, path: str, kind: Kind, reason: str, value: str = "") -> None:
        self.append(Loss(path, reason, kind, value))

    def left_out(self, path: str, key: str, value: Any) -> None:
        """Report a value that the target has no place for, unless it says nothing."""
        if value is not None and value != [] and value not in _TABLES["defaults"].get(key, ()):
            kind = _KIND_OF.get(key, "field")
            self.add(
                path, kind, _TABLES["reasons"].get(kind, "it has no counterpart in the target")
            )

    def drop(self, node: Node, *names: str, reason: str = "") -> None:
        """Clear fields of a node, reporting those that were set."""
        for name in names:
            value = getattr(node, name, None)
            if value is not None:
                setattr(node, name, None)
                if reason:
                    self.add(node.path(name), _KIND_OF.get(name, "setting"), reason)
                else:
                    self.left_out(node.path(name), name, value)
