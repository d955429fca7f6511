"""The running totals that Claude Code states for a session, which hold what its calls lack."""

from datetime import datetime

from msgspec import Struct

from labkit.assemblers.usage import read_usage
from labkit.readers.fields import UsageFields, amount, text_at
from labkit.readers.file import Json
from labkit.readers.logged import logged
from labkit.records import INPUTS, Call, Usage
from labkit.records.call import STATED_TOTAL

COMPACTED = "compact_boundary"
_MODEL_USAGE = UsageFields(
    used="costUSD",
    ignored="cacheCreationEphemeral5mInputTokens",
    input_uncached="inputTokens",
    cache_read="cacheReadInputTokens",
    cache_write="cacheCreationInputTokens",
    cache_write_1h="cacheCreationEphemeral1hInputTokens",
    output="outputTokens",
    reasoning="thinkingTokens",
    web_searches="webSearchRequests",
)


def maker_of(model: str | None) -> str | None:
    """None for another vendor's model, which came through a gateway."""
    return "anthropic" if model and model.startswith("claude") else None


class Totals(Struct):
    """A session's running totals by model. They include its subagents and its compactions."""

    latest: dict[str, Call] = {}
    lacks_a_compaction: bool = False  # which has no line with counts, and no total after it
    _restarts: dict[str, int] = {}

    def add(self, line: Json, model: str | None, time: datetime | None) -> None:
        """`model` answered last, and stands in where the line names none."""
        self.lacks_a_compaction = line.get("subtype") == COMPACTED
        by_model = line.get("modelUsage") or {}
        for name, counts in by_model.items():
            usage = _MODEL_USAGE.usage(counts)
            usage.usd_reported = amount(counts.get("costUSD"))
            name = text_at(counts, "canonicalModel") or name.removesuffix("[1m]")
            self._keep(line, name, usage, time)
        whole = read_usage("anthropic", line.get("usage"))
        if whole and not by_model:
            whole.usd_reported = amount(line.get("total_cost_usd"))
            self._keep(line, model, whole, time)
        elif whole and whole.unread:
            self._keep(line, None, Usage(unread=whole.unread), time)

    def _keep(self, line: Json, model: str | None, usage: Usage, time: datetime | None) -> None:
        """A total replaces the one before, unless it has fallen or stands on the same line."""
        session = text_at(line, "sessionId", "session_id")
        name = f"total:{session}:{model}"
        restarts = self._restarts.setdefault(name, 0)
        if (before := self.latest.get(f"{name}:{restarts}")) and (old := before.reply.usage):
            same_line = old.raw is line
            fell = any((getattr(usage, n) or 0) < (getattr(old, n) or 0) for n in INPUTS)
            restarts = self._restarts[name] = restarts + (fell or same_line)
            if not same_line and (fell or old.caveats):
                usage.add_caveat("total_went_back")
        usage.raw, usage.passes = line, ()
        call = logged(model, usage, kind=STATED_TOTAL, session=session, started=time, requests=None)
        call.call_id, call.provider = f"{name}:{restarts}", maker_of(model)
        self.latest[call.call_id] = call
