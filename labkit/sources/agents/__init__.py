"""The logs that coding agents keep, a module an agent."""

from types import ModuleType

from labkit.sources.agents import (
    claude_code,
    cline,
    codex,
    codex_exec,
    gemini_cli,
    opencode,
    pi,
    qwen_code,
)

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
