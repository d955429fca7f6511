"""The output of `codex exec --json`. It gives a thread's running total, and names no model."""

from collections.abc import Iterator

from msgspec import convert

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.agents.codex import TokenUsage
from labkit.readers.fields import text_at
from labkit.readers.file import File, Json
from labkit.readers.logged import logged
from labkit.records import COUNTS, Call, Usage
from labkit.records.call import STATED_TOTAL

KNOWN = KnownFields("usage.*", "item.*")


def matches(record: Json) -> bool:
    return record.get("type") in ("thread.started", "turn.started", "turn.completed")


def read(file: File) -> Iterator[Call]:
    """Beside the thread's rollout, which has each call, a total adds only what that lacks."""
    thread: str | None = None
    totals: dict[str | None, list[Usage]] = {}

    def add(line: Json) -> None:
        nonlocal thread
        if line.get("type") == "thread.started":
            thread = text_at(line, "thread_id")
        elif line.get("usage"):
            usage = convert(line["usage"], TokenUsage, strict=False).usage(line["usage"])
            held = totals.setdefault(thread, [])
            if usage.input_uncached is None or usage.output is None:
                raise ValueError("`input_tokens` or `output_tokens` is missing")
            if held and all(
                (getattr(usage, n) or 0) >= (getattr(held[-1], n) or 0) for n in COUNTS
            ):
                held.pop()
            elif held:
                usage.add_caveat("total_went_back")
            held.append(usage)

    yield from file.each(add, file.records())
    for session, usages in totals.items():
        for run, usage in enumerate(usages):
            yield logged(
                None,
                usage,
                kind=STATED_TOTAL,
                label="codex",  # the format of the calls that it sums
                requests=None,
                provider="openai",
                session=session,
                call_id=session and f"total:{session}:{run}",
            )
