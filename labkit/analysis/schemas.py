"""Validate against a recorded JSON schema, whose patterns may take exponential time."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jsonschema
import regex
from jsonschema.exceptions import ValidationError, best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

TIME_LIMIT = 1.0  # seconds of CPU for one value, so that a busy machine changes no verdict
# What jsonschema raises for a schema that is not one.
BAD_SCHEMA = (Unresolvable, jsonschema.exceptions.UnknownType, regex.error, RecursionError)
_CHECKED_HERE = {"pattern", "patternProperties", "additionalProperties", "unevaluatedProperties"}


@contextmanager
def _without_collecting() -> Iterator[None]:
    """In a large process, one search for garbage can outlast the limit."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def worst_fault(value: Any, schema: dict[str, Any]) -> ValidationError | None:
    """Raises TimeoutError past the limit. A `$ref` in recorded text is never fetched."""
    base = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    deadline = time.thread_time() + TIME_LIMIT

    def left() -> float:
        if (seconds := deadline - time.thread_time()) <= 0:
            raise TimeoutError
        return seconds

    def fits(pattern: str, text: str) -> bool:
        return bool(regex.search(pattern, text, timeout=left()))

    def timed(name: str, check: Any) -> Any:
        def keyword(validator: Any, rule: Any, instance: Any, node: Any) -> Iterator[Any]:
            left()  # references can multiply the work too
            if name not in _CHECKED_HERE:
                yield from check(validator, rule, instance, node) or ()
            elif name == "pattern":
                if isinstance(instance, str) and not fits(rule, instance):
                    yield ValidationError(f"{instance!r} does not match {rule!r}")
            elif isinstance(instance, dict):
                yield from of_properties(name, check, validator, instance, node)

        return keyword

    def of_properties(name: str, check: Any, validator: Any, instance: Any, node: Any) -> Any:
        """The library gets the names that each pattern fits, in place of the pattern."""
        if name == "unevaluatedProperties" and "'patternProperties'" in repr(schema):
            raise ValueError("patterns in other branches cannot be matched within a limit")
        patterns = node.get("patternProperties", {})
        named = [(key, sub) for p, sub in patterns.items() for key in instance if fits(p, key)]
        if name == "patternProperties":
            for key, sub in named:
                yield from validator.descend(instance[key], sub, path=key)
        else:
            plain = node | {"properties": dict(named) | node.get("properties", {})}
            plain.pop("patternProperties", None)
            yield from check(validator, node[name], instance, plain)

    kind = jsonschema.validators.extend(base, {n: timed(n, c) for n, c in base.VALIDATORS.items()})
    return best_match(kind(_without_dialects(schema), registry=Registry()).iter_errors(value))


def _without_dialects(node: Any) -> Any:
    """At a `$schema` the library would go back to its own validator, which has no limit."""
    if isinstance(node, dict):
        kept = {k: v for k, v in node.items() if k != "$schema" or not isinstance(v, str)}
        return {key: _without_dialects(value) for key, value in kept.items()}
    return list(map(_without_dialects, node)) if isinstance(node, list) else node
