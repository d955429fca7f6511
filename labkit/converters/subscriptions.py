"""Which addresses belong to a subscription plan."""

import re
from functools import lru_cache

from labkit.records.resources import bundled, read_toml

RECORDING = read_toml(bundled("data", "recording.toml"))


@lru_cache(1024)
def plan_for(url: str) -> str | None:
    """The provider of the plan at `url`, "" if it has several, or None if `url` is no plan's."""
    address = re.sub(r"^\w+://([^/:]*)(:\d+)?", r".\1", url.lower()) + "/"
    for start, provider in RECORDING["plans"].items():
        if re.match(rf"[^/]*\.{re.escape(start)}/", address):
            return str(provider)
    return None


@lru_cache(256)
def is_plan(provider: str | None) -> bool:
    """Whether a log's name for a provider is that of a plan."""
    return bool(re.fullmatch(RECORDING["plan_names"], provider or ""))
