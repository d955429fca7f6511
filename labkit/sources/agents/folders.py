"""Where each agent keeps its logs on this computer, for `--local`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
_EDITOR_SERVERS = (".vscode-server", ".cursor-server")
_TASK_FILES = "tasks/*/ui_messages.json"


def local_logs(environment: Mapping[str, str] = os.environ) -> dict[str, list[Path]]:
    """The folders and files that hold each agent's logs, for the agents that have any.

    An agent's settings and keys lie beside its logs, and are left out.
    """
    found: dict[str, list[Path]] = {}
    for agent, folder, pattern in _places(environment):
        for path in sorted(folder.glob(pattern)):
            if path not in found.setdefault(agent, []):
                found[agent].append(path)
    return {agent: paths for agent, paths in found.items() if paths}


def _places(environment: Mapping[str, str]) -> Iterator[tuple[str, Path, str]]:
    """Each agent, a folder of its own, and the pattern of its logs in that folder."""
    home = Path(environment.get("HOME") or environment.get("USERPROFILE") or Path.home())

    def expanded(text: str) -> Path:
        return home / text[2:] if text.startswith("~/") else Path(text)

    def folder(variable: str, default: Path) -> Path:
        return expanded(environment[variable]) if environment.get(variable) else default

    config = folder("XDG_CONFIG_HOME", home / ".config")
    named = [name.strip() for name in environment.get("CLAUDE_CONFIG_DIR", "").split(",")]
    for claude in [*map(expanded, filter(None, named))] or [home / ".claude", config / "claude"]:
        yield "claude-code", claude, "projects"
    for sessions in ("sessions", "archived_sessions"):
        yield "codex", folder("CODEX_HOME", home / ".codex"), sessions
    yield "gemini-cli", folder("GEMINI_CLI_HOME", home) / ".gemini", "tmp/*/chats"
    qwen = folder("QWEN_RUNTIME_DIR", folder("QWEN_HOME", home / ".qwen"))
    yield "qwen-code", qwen, "projects/*/chats"
    pi = folder("PI_CODING_AGENT_DIR", home / ".pi/agent")
    pi = folder("PI_CODING_AGENT_SESSION_DIR", pi / "sessions")
    yield "pi", pi.parent, pi.name or "sessions"
    opencode = folder("XDG_DATA_HOME", home / ".local/share") / "opencode"
    store = opencode / folder("OPENCODE_DB", Path("opencode*.db"))
    yield "opencode", store.parent, store.name

    yield (
        "cline",
        folder("CLINE_DATA_DIR", folder("CLINE_DIR", home / ".cline") / "data"),
        _TASK_FILES,
    )
    systems = config, home / "Library/Application Support", folder("APPDATA", config)
    editors = [system / editor for system in systems for editor in _EDITORS]
    for editor in editors + [home / server / "data" for server in _EDITOR_SERVERS]:
        yield "cline", editor / "User/globalStorage/saoudrizwan.claude-dev", _TASK_FILES
        yield "roo", editor / "User/globalStorage/rooveterinaryinc.roo-cline", _TASK_FILES
