"""Read untrusted YAML as plain data, after checking its size and depth."""

from collections.abc import Iterator
from typing import Any

import yaml

from labkit.readers.file import MAX_RECORD, MIB, MISSHAPEN, File, Refusal

MAX_DEPTH = 200  # the C loader recurses, and far deeper input would crash the interpreter
MAX_VALUES = 1_000_000  # in one document, counting an alias as all that it stands for


class _Loader(yaml.CSafeLoader):
    """Reads a value under a Python or Ruby tag as if it had none."""

    def untagged(self, tag: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            items = self.construct_sequence(node, deep=True)
            return items[0] if tag.endswith(".istr") else items  # aiohttp's name of a header
        return self.construct_yaml_binary(node) if tag.endswith("binary") else node.value


_Loader.add_multi_constructor("", _Loader.untagged)
for _tag in ("timestamp", "value"):  # a parsed JSON body has only strings there
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)  # type: ignore[type-var]


def documents(file: File) -> Iterator[Any]:
    text = file.read()
    try:
        _measure(text)
        yield from filter(None, yaml.load_all(text, _Loader))
    except (yaml.YAMLError, *MISSHAPEN) as error:
        raise Refusal(f"not valid YAML: {' '.join(str(error).split())[:300]}") from None


def _measure(text: bytes) -> None:
    """Walk the parser's events, which takes no recursion and expands no alias."""
    values = size = 0
    anchors: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(text, _Loader):
        match event:
            case yaml.ScalarEvent(anchor=anchor, value=value):
                anchors[anchor] = 1, len(value)
                values, size = values + 1, size + len(value)
            case yaml.AliasEvent(anchor=anchor):
                if anchor not in anchors:
                    raise Refusal(f"the YAML alias *{anchor} refers to itself or to nothing")
                values, size = values + anchors[anchor][0], size + anchors[anchor][1]
            case yaml.CollectionStartEvent(anchor=anchor):
                opened.append((anchor, values, size))
                values += 1
            case yaml.CollectionEndEvent():
                anchor, values_before, size_before = opened.pop()
                anchors[anchor] = values - values_before, size - size_before
            case _:
                values, anchors = 0, {}
        if len(opened) > MAX_DEPTH:
            raise Refusal(f"the YAML is nested deeper than the limit of {MAX_DEPTH} levels")
        if values > MAX_VALUES or size > MAX_RECORD:
            limit = f"{MAX_VALUES:,} values or {MAX_RECORD // MIB} MiB"
            raise Refusal(f"with its aliases expanded, the YAML is over the limit of {limit}")
