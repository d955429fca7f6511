"""The counts that labkit uses or ignores in each protocol, from data/usage-fields.toml."""

from labkit.assemblers.unknown_fields import KnownFields, expand
from labkit.records.resources import bundled, read_toml

METRICS = "amazon-bedrock-invocationMetrics"  # Bedrock adds this key to any model's last event

_TABLES = read_toml(bundled("data", "usage-fields.toml"))
for _section in (_TABLES["counts"], _TABLES["usage"]):
    _section["responses"] = _section["chat"]

# By protocol, the field of `Usage` that each path in a usage object fills.
COUNT_PATHS = {
    protocol: {path: name for name, patterns in table.items() for path in expand(patterns)}
    for protocol, table in _TABLES["counts"].items()
}
USAGE_KEYS = {
    protocol: KnownFields(" ".join([table["used"], *COUNT_PATHS[protocol]]), table["ignored"])
    for protocol, table in _TABLES["usage"].items()
}
EVENT_KEYS = {protocol: KnownFields(**table) for protocol, table in _TABLES["event"].items()}
