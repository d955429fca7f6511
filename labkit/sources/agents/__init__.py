"""The logs that coding agents keep, a module an agent."""

from types import ModuleType

from labkit.sources.agents import claude_code, codex, gemini_cli, opencode, pi

# Each has `matches(record)` and `read(file)`. The first that matches a record reads the file.
READERS: dict[str, ModuleType] = {
    "claude-code": claude_code,
    "codex": codex,
    "pi": pi,
    "opencode": opencode,
    "gemini-cli": gemini_cli,
}
