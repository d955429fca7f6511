"""The counts that labkit uses or ignores in each protocol, from data/usage-fields.toml."""

from labkit.assemblers.unknown_fields import KnownFields, expand
from labkit.records.resources import bundled, read_toml

METRICS = "amazon-bedrock-invocationMetrics"  # Bedrock adds this key to any model's last event


def _known(table: dict[str, list[str]]) -> KnownFields:
    return KnownFields(" ".join(table.get("used", [])), " ".join(table.get("ignored", [])))


_FIELDS = read_toml(bundled("data", "usage-fields.toml"))
# Each path in an OpenAI usage object, with labkit's name for the count that it holds.
OPENAI_COUNTS = {
    path: name
    for name, patterns in _FIELDS["openai_counts"].items()
    for path in expand(" ".join(patterns))
}
_FIELDS["usage"]["chat"]["used"] += OPENAI_COUNTS
USAGE_KEYS = {name: _known(table) for name, table in _FIELDS["usage"].items()}
USAGE_KEYS["responses"] = USAGE_KEYS["chat"]
EVENT_KEYS = {name: _known(table) for name, table in _FIELDS["event"].items()}
