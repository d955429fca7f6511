"""The line that starts Claude Code's system prompt, which only Anthropic's server reads."""

from labkit.converters.losses import Loss
from labkit.records.jsontext import Json

BILLING_HEADER = "x-anthropic-billing-header:"


def remove_billing_line(body: Json) -> list[Loss]:
    """Remove the line, which varies by request and so would break another vendor's cache."""
    match body.get("system"):
        case [{"text": text} as holder, *_]:
            key, path = "text", "system[0]"
        case text:
            holder, key, path = body, "system", "system"
    if not (isinstance(text, str) and text.startswith(BILLING_HEADER)):
        return []
    holder[key] = text.partition("\n")[2]
    reason = "Claude Code's billing line is removed, since it would break the cache"
    return [Loss(path, reason, "cache")]
