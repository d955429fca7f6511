"""The logs that coding agents keep, a module an agent."""

from contextlib import suppress
from types import ModuleType

from labkit.readers.agents import (
    claude_code,
    cline,
    codex,
    codex_exec,
    gemini_cli,
    opencode,
    pi,
    qwen_code,
)
from labkit.readers.agents.transcript import Columns, Transcript
from labkit.readers.file import File, Refusal
from labkit.readers.pieces import Measurer

# Each has `matches(record)`, `read(file)` and `KNOWN`. The first that matches reads the file.
READERS: dict[str, ModuleType] = {
    "qwen-code": qwen_code,
    "claude-code": claude_code,
    "codex": codex,
    "codex-exec": codex_exec,
    "cline": cline,
    "pi": pi,
    "opencode": opencode,
    "gemini-cli": gemini_cli,
}
TRANSCRIBED = tuple(name for name in READERS if name != "codex-exec")


def transcribe(file: File, format: str, *, text: bool = False) -> tuple[Columns, Columns, Columns]:
    """A log's steps, pieces and tool runs. A refusal was reported when its calls were read.

    With `text` the same pieces have their words, unmasked, and their times, and are not measured.
    """
    transcript = Transcript(Measurer(text=text))
    with suppress(Refusal):
        for _ in READERS[format].read(file, transcript):
            pass
    return transcript.tables(format)
