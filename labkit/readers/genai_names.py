"""The names of span attributes, which the OTLP reader and the export share.

data/span-attributes.toml lists them, since OpenTelemetry's GenAI conventions still change.
"""

from labkit.assemblers.unknown_fields import KnownFields
from labkit.records.jsontext import Json
from labkit.records.resources import bundled, read_toml
from labkit.records.usage import COUNT_FIELDS, MONEY_FIELDS, WORD_FIELDS

VERSION = 1  # of the `labkit.*` attributes, which docs/timing.md specifies
LEAST_CACHED = 1024  # tokens; vendors cache no shorter prompt

_LISTED = read_toml(bundled("data", "span-attributes.toml"))
NAMES, ROLES, PROVIDERS = _LISTED["attributes"], _LISTED["roles"], _LISTED["providers"]
# Each of Claude Code's own attributes, with a listed one that means the same.
CLAUDE_CODE = {key: NAMES[ours][0] for key, ours in _LISTED["claude-code"].items()}
COUNTS = [name for name in COUNT_FIELDS if name in NAMES]

# The conventions cannot say all that a bill needs, so an attempt span also holds these columns
# of its turns row, each as `labkit.<column>`.
_CALL = "origin provider host model requested_model call_id status finish error streamed requests"
EXACT = [*_CALL.split(), "subscription", "ttfb", "ttft", "passes", "kind", "response_id"]
EXACT += [*COUNT_FIELDS, *WORD_FIELDS, *MONEY_FIELDS]

# An attribute's rank among its synonyms, and our name for it.
MEANINGS = {key: (rank, ours) for ours, keys in NAMES.items() for rank, key in enumerate(keys)}
MEANINGS |= {f"labkit.{column}": (0, f"labkit.{column}") for column in EXACT}

KNOWN = KnownFields(" ".join(MEANINGS), " ".join(_LISTED["ignored"]))


def facts_in(attributes: Json) -> Json:
    """The attributes that are listed, under our names. Of two synonyms the earlier counts."""
    known = sorted(attributes.keys() & MEANINGS.keys(), key=MEANINGS.__getitem__, reverse=True)
    return {MEANINGS[key][1]: attributes[key] for key in known}
