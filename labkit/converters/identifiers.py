"""The keys, paths and generated ids in a request."""

import hashlib
import re
from collections.abc import Container
from functools import cache

from labkit.records.jsontext import Json


def key_in(holder: Json, key: str) -> str:
    """The spelling that `holder` uses, since protobuf takes a camelCase key in snake_case too."""
    return snake if key not in holder and (snake := _snake(key)) in holder else key


@cache
def _snake(key: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key)


def join(path: str, key: str | int) -> str:
    """The path of a key in an object, or of an index in a list."""
    if isinstance(key, int):
        return f"{path}[{key}]"
    return f"{path}.{key}" if path else key


def fresh_id(seed: str, taken: Container[str]) -> str:
    """Nine letters and digits that depend only on `seed`, unless those are taken."""
    while True:
        seed = hashlib.sha256(seed.encode(errors="surrogatepass")).hexdigest()[:9]
        if seed not in taken:
            return seed
