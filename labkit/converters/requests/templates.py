"""Read a request's JSON into neutral nodes, and write it from them, by one description of it.

The descriptions are in data/requests/, whose README explains the notation. A template looks like
the JSON that it stands for. It holds constants, slots that name a field of a node, and tuples of
optional alternatives. Whatever no slot reads or writes is reported here, so that no protocol can
lose anything by forgetting it.
"""

import json
from functools import cache
from typing import Any, get_type_hints

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from labkit.converters import conversation
from labkit.converters.conversation import Foreign, Node, Source
from labkit.converters.identifiers import join, key_in
from labkit.converters.requests.losses import Losses
from labkit.records.jsontext import Json
from labkit.records.resources import bundled, read_toml


class Slot(Struct):
    """The place in a template of one field of a node."""

    field: str
    values: Any = ()  # the protocol's values and the neutral ones, as a table or as pairs
    required: bool = False
    written: bool = True  # False for a spelling that is only read

    def __post_init__(self) -> None:
        self.values = dict(self.values)


class Shape(Struct):
    """One way in which a protocol writes one class of node."""

    node: type[Node]
    template: Any
    implies: Json  # fields that the shape itself stands for
    written: bool


class ListSlot(Struct):
    """The place in a template of a list of child nodes."""

    field: str
    shapes: list[Shape]
    plain: bool = False  # one piece of text is written as a bare string
    empty: str = ""  # the JSON to write for no children, if any


class Format(Struct):
    """One protocol's requests."""

    required_keys: list[str]  # a request holds at least one of these
    alternates: bool  # roles take turns, the user's first, and system text comes before them
    id_pattern: str
    name_pattern: str
    roles: dict[str, list[Shape]]  # what a message of each role can hold
    request: Shape


@cache
def load_format(protocol: str) -> Format:
    document = read_toml(bundled("data", "requests", f"{protocol}.toml"))
    tables = document.pop("shapes")

    def shapes(names: list[str]) -> list[Shape]:
        return [shape(table) for name in names for table in tables[name]]

    def shape(table: Json) -> Shape:
        node = getattr(conversation, table["node"])
        return Shape(
            node, template(table["json"]), table.get("implies", {}), table.get("written", True)
        )

    def template(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(template, value))
        if not isinstance(value, dict):
            return value
        if "shapes" in value:
            return replace(ListSlot(**value), shapes=shapes(value["shapes"]))
        if "field" in value:
            return Slot(**value)
        return {key: template(inner) for key, inner in value.items()}

    roles = {role: shapes(names) for role, names in document.pop("roles").items()}
    return Format(roles=roles, request=shape(tables["request"][0]), **document)


def read(value: Any, shapes: list[Shape], path: str = "") -> Node:
    """The node of the first shape that matches a JSON value, or a `Foreign` if none does."""
    for shape in shapes:
        if _matches(shape.template, value, shape.node):
            source, fields = Source(path), dict(shape.implies)
            _take(shape.template, value, path, shape.node, fields, source)
            return shape.node(source=source, **fields)
    return Foreign(source=Source(path))


def _required(template: Any) -> bool:
    if isinstance(template, dict):
        return any(map(_required, template.values()))
    return template.required if isinstance(template, Slot) else isinstance(template, str | bool)


@cache
def _types(node: Any) -> Json:
    return get_type_hints(node, include_extras=True)


def _matches(template: Any, value: Any, node: Any) -> bool:
    if value is None:
        return False
    if isinstance(template, dict):
        return isinstance(value, dict) and all(
            _matches(inner, value.get(key_in(value, key)), node)
            for key, inner in template.items()
            if _required(inner)
        )
    if isinstance(template, tuple):
        return any(_matches(option, value, node) for option in template)
    if not isinstance(template, Slot):
        return isinstance(template, ListSlot) or template == value
    if template.values:
        return any(type(word) is type(value) and word == value for word in template.values)
    try:
        msgspec.convert(value, _types(node)[template.field])
    except ValueError:
        return False
    return True


def _take(template: Any, value: Any, path: str, node: Any, fields: Json, source: Source) -> None:
    """Put what the template's slots match into `fields`, and the rest into `source.leftovers`."""
    if isinstance(template, tuple):
        template = next(option for option in template if _matches(option, value, node))
    if isinstance(template, Slot):
        fields[template.field] = template.values[value] if template.values else value
        source.paths[template.field] = path
    elif isinstance(template, ListSlot):
        if isinstance(value, list):
            children = [read(item, template.shapes, f"{path}[{i}]") for i, item in enumerate(value)]
        else:
            children = [read(value, template.shapes, path)]
        fields[template.field] = fields.get(template.field, []) + children
    elif isinstance(template, dict):
        unread = dict(value)
        for name, inner in template.items():
            key = key_in(value, name)
            filled = isinstance(inner, Slot) and inner.field in fields
            if not filled and _matches(inner, value.get(key), node):
                _take(inner, unread.pop(key), join(path, key), node, fields, source)
        source.leftovers += [(join(path, key), key, item) for key, item in unread.items()]


def _protocol_value(slot: Slot, value: Any) -> Any:
    """The protocol's spelling of a neutral value, or None if it has none."""
    if not slot.values:
        return value
    return next((word for word, meaning in slot.values.items() if meaning == value), None)


def shape_for(node: Node, shapes: list[Shape]) -> Shape | None:
    """The first of the shapes that can hold this node."""
    for shape in shapes:
        fits = shape.written and isinstance(node, shape.node) and _fillable(shape.template, node)
        if fits and all(getattr(node, name) == value for name, value in shape.implies.items()):
            return shape
    return None


def _fillable(template: Any, node: Node) -> bool:
    """Whether the node has a value for every required slot of the template."""
    if isinstance(template, dict):
        return all(_fillable(inner, node) for inner in template.values() if _required(inner))
    if isinstance(template, Slot):
        return _protocol_value(template, getattr(node, template.field)) is not None
    return True


def write(node: Node, shape: Shape, losses: Losses) -> Any:
    """A node in another protocol. Each field that was read and finds no slot is a loss."""
    unwritten = {name: at for name, at in node.source.paths.items() if name not in shape.implies}

    def fill(template: Any) -> Any:
        if isinstance(template, tuple):
            return next((fill(each) for each in template if _fillable(each, node)), UNSET)
        if isinstance(template, ListSlot):
            return _write_children(getattr(node, template.field), template, losses)
        if isinstance(template, Slot):
            if not (template.written and _fillable(template, node)):
                return UNSET
            unwritten.pop(template.field, None)
            return _protocol_value(template, getattr(node, template.field))
        if not isinstance(template, dict):
            return template
        filled = {key: fill(inner) for key, inner in template.items()}
        return {key: value for key, value in filled.items() if value is not UNSET} or UNSET

    written = fill(shape.template)
    for name, path in unwritten.items():
        losses.left_out(path, name, getattr(node, name))
    return written


def _write_children(children: list[Node], slot: ListSlot, losses: Losses) -> Any:
    """Children that this slot has no shape for belong to another slot of the same node."""
    shaped = ((child, shape_for(child, slot.shapes)) for child in children)
    items = [write(child, shape, losses) for child, shape in shaped if shape]
    if slot.plain and len(items) == 1:
        only = items[0]
        if isinstance(only, str):
            return only
        if only.keys() == {"type", "text"}:
            return only["text"]
    if items:
        return items
    return json.loads(slot.empty) if slot.empty else UNSET
