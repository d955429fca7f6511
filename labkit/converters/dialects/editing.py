"""Find and edit the fields of a request's JSON, and keep a list of the changes."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from labkit.converters.identifiers import join, key_in
from labkit.converters.providers import Dialect


class Change(Struct, frozen=True):
    """One change that a provider needs in a request.

    `path` is the field, and `reason` says what was done and why, without quoting the request.
    `rule` is the setting in the provider's row that asked for it, and `quirk` the id of the
    catalogue's entry, if any. `rejected` says that the provider is expected to refuse the request
    without the change, and `lossy` that the request now says less or something else.
    """

    path: str
    reason: str
    rule: str
    quirk: str | None
    rejected: bool
    lossy: bool


class Field(Struct):
    """One place in a request, such as `request["thinking.type"]`.

    Any place can be looked up, however malformed the request is. A field is false if it is absent
    or null, and a loop over it gives the objects in its list. An edit with a `reason` is listed
    among the request's changes.
    """

    value: Any
    parent: Any = None  # the `Field` that holds it
    key: Any = None  # a name in an object, or an index in a list

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, dotted: str) -> "Field":
        if "." in dotted:
            first, _, rest = dotted.partition(".")
            return self[first][rest]
        if not isinstance(self.value, dict):
            return Field(None, self, dotted)
        key = key_in(self.value, dotted)
        return Field(self.value.get(key), self, key)

    def __iter__(self) -> Iterator["Field"]:
        if isinstance(self.value, list):
            for index, item in enumerate(self.value):
                if isinstance(item, dict):
                    yield Field(item, self, index)

    def get(self, dotted: str) -> Any:
        return self[dotted].value

    def set(self, value: Any, reason: str = "", **flags: bool) -> None:
        if not isinstance(self.parent.value, dict):
            self.parent.set({})
        self.parent.value[self.key] = value
        self.value = value
        self.note(reason, **flags)

    def remove(self, reason: str = "", **flags: bool) -> None:
        if self:
            del self.parent.value[self.key]
            self.note(reason, **flags)

    def remove_unused(self, reason: str, **flags: bool) -> None:
        """Remove a field that the provider does not use, whether it rejects or ignores it."""
        if self:
            request, _ = self.locate()
            dialect = request.dialect
            allowed = dialect.fields if self.parent is request else dialect.message_fields
            is_unlisted = allowed is not None and self.key not in allowed
            self.remove(reason, rejected=is_unlisted or self.key in dialect.rejects, **flags)

    def note(self, reason: str, *, rejected: bool = True, lossy: bool = True) -> None:
        if reason:
            request, path = self.locate()
            change = Change(path, reason, request.rule, request.quirk, rejected, lossy)
            request.changes.append(change)

    def locate(self) -> tuple["Request", str]:
        """The request that this field is in, and its path there."""
        if isinstance(self, Request):
            return self, ""
        request, path = self.parent.locate()
        return request, join(path, self.key)


class Request(Field, kw_only=True):
    """A whole request body, while a provider's rules edit it."""

    protocol: str
    dialect: Dialect
    rule: str = ""  # the name of the rule that is running
    quirk: str | None = None  # the catalogue's entry behind that rule
    changes: list[Change] = []
