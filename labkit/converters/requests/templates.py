"""Read a request's JSON into neutral nodes, and write it from them, by one set of templates.

The templates are in data/requests/, whose README explains the notation. A template's pattern looks
like the JSON that it stands for. It holds constants, slots that name a field of a node, and lists
of optional alternatives. Whatever no slot reads or writes is reported as a loss, so that no
protocol can lose anything by forgetting it.
"""

import json
from functools import cache
from typing import Any, get_type_hints

import msgspec
from msgspec import UNSET, Struct

from labkit.converters import conversation
from labkit.converters.conversation import Foreign, Node
from labkit.converters.identifiers import join, key_in
from labkit.converters.losses import Loss, left_out
from labkit.records import LabkitError
from labkit.records.jsontext import Json
from labkit.records.resources import bundled, read_toml

FORMATS = ("chat", "responses", "anthropic", "gemini")


class Template(Struct):
    """One way in which a protocol writes one class of node."""

    node: Any  # the class
    pattern: Any
    implies: Json = {}  # fields that the template itself stands for
    written: bool = True  # False for a form that is only read


class Slot(Struct):
    """The place in a pattern of one field of a node."""

    field: str
    values: dict[Any, Any]  # if any, the protocol's values and the neutral ones
    templates: list[Template]  # if any, the field is a list of nodes of these forms
    required: bool = False
    written: bool = True
    plain: bool = False  # a list of one piece of text is written as a bare string
    empty: str = ""  # the JSON to write for an empty list, if any


class Format(Struct):
    """One protocol's requests."""

    request: list[Template]
    roles: dict[str, list[Template]]  # what a message of each role can hold
    required_keys: list[str]  # a request holds at least one of these
    alternates: bool  # roles take turns, the user's first, and system text comes before them
    id_pattern: str
    name_pattern: str


@cache
def load_format(protocol: str) -> Format:
    if protocol not in FORMATS:
        raise LabkitError(f"Requests convert among {', '.join(FORMATS)}, not {protocol!r}")
    document = read_toml(bundled("data", "requests", f"{protocol}.toml"))
    tables = document.pop("templates")

    def templates(names: list[str]) -> list[Template]:
        return [template(**table) for name in names for table in tables[name]]

    def template(node: str, json: Json, **options: Any) -> Template:
        return Template(getattr(conversation, node), pattern(json), **options)

    def pattern(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(pattern, value))
        if not isinstance(value, dict):
            return value
        if "field" not in value:
            return {key: pattern(inner) for key, inner in value.items()}
        value = value | {"templates": templates(value.get("templates", ()))}
        return Slot(values=dict(value.pop("values", ())), **value)

    roles = {role: templates(names) for role, names in document.pop("roles").items()}
    return Format(templates(["request"]), roles, **document)


def read(value: Any, templates: list[Template], path: str, losses: list[Loss]) -> Any:
    """The node of the first template that matches a JSON value, or a `Foreign` if none does."""
    for template in templates:
        if _matches(template.pattern, value, template.node):
            node = template.node(source=path, losses=losses, **template.implies)
            _read_into(node, template.pattern, value, path)
            return node
    return Foreign(source=path, losses=losses)


def _is_required(pattern: Any) -> bool:
    if isinstance(pattern, dict):
        return any(map(_is_required, pattern.values()))
    return pattern.required if isinstance(pattern, Slot) else not isinstance(pattern, list)


_field_types = cache(get_type_hints)


def _matches(pattern: Any, value: Any, kind: Any) -> bool:
    """Whether a JSON value has the pattern's constants, and values that suit this kind of node."""
    if value is None:
        return False
    if isinstance(pattern, dict):
        return isinstance(value, dict) and all(
            _matches(inner, value.get(key_in(value, key)), kind)
            for key, inner in pattern.items()
            if _is_required(inner)
        )
    if isinstance(pattern, list):
        return any(_matches(option, value, kind) for option in pattern)
    if not isinstance(pattern, Slot):
        return bool(pattern == value)
    if pattern.values:
        return isinstance(value, str | bool) and value in pattern.values
    try:
        if not pattern.templates:
            msgspec.convert(value, _field_types(kind, include_extras=True)[pattern.field])
    except ValueError:
        return False
    return True


def _read_into(node: Node, pattern: Any, value: Any, path: str) -> None:
    """Put what the pattern's slots match into the node's fields, and the rest in its leftovers."""
    if isinstance(pattern, list):
        pattern = next(option for option in pattern if _matches(option, value, type(node)))
    if isinstance(pattern, dict):
        unread = dict(value)
        for name, inner in pattern.items():
            key = key_in(value, name)
            is_filled = isinstance(inner, Slot) and inner.field in node.paths
            if not is_filled and _matches(inner, value.get(key), type(node)):
                _read_into(node, inner, unread.pop(key), join(path, key))
        node.leftovers += [(join(path, key), key, item) for key, item in unread.items()]
    elif not isinstance(pattern, Slot):
        return
    elif not pattern.templates:
        setattr(node, pattern.field, pattern.values[value] if pattern.values else value)
        node.paths[pattern.field] = path
    else:
        items = {path: value}  # a single child may stand without its list
        if isinstance(value, list):
            items = {join(path, index): item for index, item in enumerate(value)}
        children = getattr(node, pattern.field)
        children += [read(item, pattern.templates, at, node.losses) for at, item in items.items()]


def template_for(node: Node, templates: list[Template]) -> Template | None:
    """The first of the templates that can hold this node."""
    for template in templates:
        if (
            template.written
            and isinstance(node, template.node)
            and _can_fill(template.pattern, node)
            and all(getattr(node, name) == value for name, value in template.implies.items())
        ):
            return template
    return None


def _can_fill(pattern: Any, node: Node) -> bool:
    """Whether the node has a value for every required slot of the pattern."""
    if isinstance(pattern, dict):
        return all(_can_fill(inner, node) for inner in pattern.values() if _is_required(inner))
    return not isinstance(pattern, Slot) or _protocol_value(pattern, node) is not None


def _protocol_value(slot: Slot, node: Node) -> Any:
    """The value of a node's field in the protocol's own terms, or None if it has none."""
    value = getattr(node, slot.field)
    if not slot.values:
        return value
    return next((word for word, meaning in slot.values.items() if meaning == value), None)


def write(node: Node, template: Template) -> Any:
    """A node in another protocol. Each field that was read and finds no slot is a loss."""
    written = _fill(template.pattern, node)
    for name, path in node.paths.items():
        if name not in template.implies:
            node.losses += left_out(path, name, getattr(node, name))
    return written


def _fill(pattern: Any, node: Node) -> Any:
    """The JSON for a pattern, or UNSET for none. A field that is written leaves `node.paths`."""
    if isinstance(pattern, list):
        return next((_fill(option, node) for option in pattern if _can_fill(option, node)), UNSET)
    if isinstance(pattern, dict):
        filled = {key: _fill(inner, node) for key, inner in pattern.items()}
        return {key: value for key, value in filled.items() if value is not UNSET} or UNSET
    if not isinstance(pattern, Slot):
        return pattern
    value = _protocol_value(pattern, node)
    if value is None or not pattern.written:
        return UNSET
    node.paths.pop(pattern.field, None)
    return _write_children(value, pattern) if pattern.templates else value


def _write_children(children: list[Node], slot: Slot) -> Any:
    """Children that this slot has no template for belong to another slot of the same node."""
    items = [
        write(child, template)
        for child in children
        if (template := template_for(child, slot.templates))
    ]
    match items:
        case []:
            return json.loads(slot.empty) if slot.empty else UNSET
        case [str(text)] if slot.plain:
            return text
        case [only] if slot.plain and only.keys() == {"type", "text"}:
            return only["text"]
    return items
