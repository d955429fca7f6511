"""What a tool call is about and how it ended, from a log or from a request alike."""

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec

from labkit.readers.fields import text_at, value_at
from labkit.readers.logged import HOME
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, loads, mend
from labkit.records.masking import mask_secrets

LONGEST_DETAIL = 200
MASKED_BEFORE_CUTTING = 4000  # characters, so that a key which the cut divides is still found
CLEARED = "[Old tool result content cleared]"
SCRIPTS = ("exec", "execute")  # tools whose argument is JavaScript that calls other tools
# These last as long as a person takes to answer.
_ASKS = re.compile(
    r"(?i)(?:.*__)?(?:ask_?(?:user|(?:user|followup)?_?questions?)|question|plan_(?:enter|exit)"
    r"|(?:enter|exit)_?plan_?mode|request_(?:user_input|permissions))"
)
_FILE_TOOLS = re.compile("Read|Write|(?:Multi|Notebook)?Edit|apply_patch|write_file|replace")
_ESCALATED = re.compile(r'require_escalated|with_escalated_permissions"?: *true')
_FOLDER = re.compile(r'workdir"?: *("(?:[^"\\]++|\\.)*+")')
_TIMEOUT = re.compile(r'\b(?:timeout|timeout_ms|yield_time_ms)"?: *"?(\d{1,12})')
# The arguments that say what a tool call is about, most telling first.
_SUBJECTS = (  # noqa: SIM905
    "file_path filePath absolute_path notebook_path url command cmd pattern query path dir_path "
    "subagent_type agent_name skill description"
).split()
_ARGUMENTS: Any = msgspec.json.Decoder(
    msgspec.defstruct("Arguments", [(name, Any, None) for name in _SUBJECTS], gc=False)
)
_SCRIPT_CALL = re.compile(r"\btools\.([\w.]+)\(")
# A key or a variable of JavaScript, with the string that it is given in any kind of quotes.
_NAMED_STRING = re.compile(
    r"""\b(\w++)["']?\s*+[:=]\s*+"""
    r"""("(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|`(?!\$\{)(?:[^`\\]++|\\.)*+`)"""
)
_COMMAND_VARIABLE = re.compile(r"""\bcmd["']?: *(\w+)""")
# In a script or in JSON a line ends in `\n`, and a backslash in a name is doubled.
_PATCHED = re.compile(r"\*\*\* (?:Add|Update|Delete) File: ((?:\\\\|[^\n\\\"]|\\(?![nr]))+)")
_is_absolute = re.compile(r"/|[\w+]+:/").match
_SERVER = re.compile(r"mcp__(.+?)(?:__|\.|$)|mcp_([^_]+)_|(.+?)__")
_OPENCODE_SERVER = re.compile(r"(?!apply_|plan_|experimental_|lsp_|\w+_mcp_)([^_]+)_")

runs_commands = re.compile(r"bash|shell|exec|command|stdin|patch", re.IGNORECASE).search
_EXIT_FIRST = re.compile(
    r"(?:Exit code:?|(?:(?:Chunk ID|Wall time).*\n)+Process exited with code"
    r"|Command executed in terminal (?:.*\n){0,2}?.*?Exit code:) (-?\d+)"
)
_EXIT_LAST = re.compile(
    r'(?:\nExit Code: |\n(?:Command e|E)xited with code |"metadata": ?\{"exit_code": ?)(-?\d+)'
    r"(?:\n(?:Signal|Process Group|Background|</).*|.*\}\})*\s*\Z"
)
_INTERRUPTED = re.compile(
    r"(?:Exit code \d+\n)?\[(?:Request interrupted|Tool execution was interrupted)"
    r"|(?:Wall time.*\n)?aborted\b(?: by user|$)|(?:Error: )?Interrupted by user"
    r"|(?:Tool execution|Operation|Command) (?:was )?(?:aborted|interrupted|cancelled)"
    r'|Tool "\w+" was canceled by the user'
    r"|\[Operation Cancelled\]|<tool_use_error>(?:Sibling tool call|Cancelled: parallel)"
)
_DENIED = re.compile(
    r"(?:Error: |<tool_use_error>)?(?:The user (?:doesn.t want to|rejected|has specified a rule)"
    r"|User rejected|Permission (?:to|for) .* denied|Tool execution (?:was )?blocked"
    r"|Claude requested permissions|This command requires approval|.{0,200} needs approval\."
    r"|PreToolUse:\S+ hook|.{0,100}(?:denied by (?:policy|permission)|rejected by user"
    r"|permission\.rejected|User (?:did not allow|denied)|permission was declined"
    r"|blocked by hook))"
)


def describe(run: ToolRun, arguments: str, *, opencode: bool = False) -> None:
    """Give a run its detail and its MCP server. A script is named for the first tool it calls."""
    run.limit = _limit(run.name, arguments)
    run.folder = _folder(run.name, arguments)
    if patch := files_of_patch(run.name, arguments):
        run.name, run.detail = "apply_patch", detail_of(patch[0][0])
        return
    if run.name in SCRIPTS and (script := _script_in(arguments)):
        if inner := _SCRIPT_CALL.search(script):
            run.name = f"mcp__{inner[1].replace('.', '__')}" if "." in inner[1] else inner[1]
        run.detail = detail_of(inner and _subject_of_script(script))
    else:
        run.detail = detail_of(_subject(arguments))
    run.server = run.server or server_of(run.name, opencode=opencode)


def files_of_patch(tool: str, arguments: str) -> list[tuple[str, str]]:
    """Each file and its part of the text, where a tool, a command or a script applies a patch."""
    if not (runs_commands(tool) and "*** Begin Patch" in arguments):
        return []
    if "patch" not in tool and "apply_patch" not in arguments:
        return []
    heads = list(_PATCHED.finditer(arguments))
    edges = pairwise([0, *(head.start() for head in heads[1:]), None])
    names = (re.sub(r"\\+", r"\\", head[1]).strip() for head in heads)
    return [(name, arguments[start:end]) for name, (start, end) in zip(names, edges, strict=False)]


def resolved(path: str, folder: str | None) -> str:
    """One spelling of a file, given the working folder of the agent that named it."""
    path, folder = (_with_slashes(text) for text in (path, folder or ""))
    if path.startswith("~/") and (home := HOME.match(f"{folder}/")):
        path = home[0] + path[1:]
    if _is_absolute(folder) and not (_is_absolute(path) or path.startswith("~")):
        path = f"{folder}/{path}"
    return path if "://" in path else posixpath.normpath(path)


def _with_slashes(path: str) -> str:
    """Windows takes either slash, and a drive's letter in either case."""
    path = path.replace("\\", "/")
    return path[0].upper() + path[1:] if path[1:3] == ":/" else path


def _limit(tool: str, arguments: str) -> float | None:
    """The seconds after which a run can only have been waiting for a person, where that is known.

    Claude Code stops a command after two minutes unless it asks for longer. Codex asks for approval
    of a command that leaves its sandbox, and hears back from one within half a minute.
    """
    if _ASKS.fullmatch(tool):
        return 0
    if _FILE_TOOLS.fullmatch(tool):
        return 30
    if tool != "Bash" and not (runs_commands(tool) and _ESCALATED.search(arguments)):
        return None
    stated = [int(milliseconds) / 1000 for milliseconds in _TIMEOUT.findall(arguments)]
    return 10 + max([120 if tool == "Bash" else 30, *stated])  # stopping a command takes a moment


def _folder(tool: str, arguments: str) -> str | None:
    """Where a command runs. In a script, the first folder is its own only if every call has one."""
    if "patch" in tool or not (runs_commands(tool) and (folders := _FOLDER.findall(arguments))):
        return None
    calls = len(_SCRIPT_CALL.findall(arguments)) if tool in SCRIPTS else 1
    return detail_of(loads(folders[0])) if len(folders) >= calls else None


def _subject(arguments: str) -> Any:
    try:
        return next(filter(None, msgspec.structs.astuple(_ARGUMENTS.decode(arguments))), arguments)
    except (ValueError, RecursionError):
        return arguments


def _script_in(arguments: str) -> str | None:
    """A script comes bare or in JSON. Some agents' `exec` takes a command in JSON instead."""
    given = loads(arguments)
    return text_at(given, "code", "script", "input") if isinstance(given, dict) else arguments


def _subject_of_script(script: str) -> Any:
    """The first command that a script spells out, or else a file, a URL or the like."""
    strings = dict(reversed(_NAMED_STRING.findall(script)))
    quoted = value_at(strings, "cmd", *_COMMAND_VARIABLE.findall(script), *_SUBJECTS)
    return quoted and (loads(quoted) or re.sub(r"""\\(["'`$\\])""", r"\1", quoted[1:-1]))


def detail_of(subject: Any) -> str | None:
    """The start of a file's name, a URL or a command, without the shell that runs it."""
    if isinstance(subject, list):
        is_wrapped = len(subject) == 3 and subject[1] in ("-c", "-lc", "-Command")
        subject = subject[2] if is_wrapped else " ".join(map(str, subject))
    return None if subject in (None, "", "{}") else opening_of(str(subject))


@lru_cache(maxsize=1024)  # an agent names the same files again and again
def _masked(text: str) -> str:
    return mask_secrets(mend(text))[:LONGEST_DETAIL]


def opening_of(text: str) -> str:
    """As much of a text as a table keeps, with no part of a key in it."""
    return _masked(text[:MASKED_BEFORE_CUTTING])


@lru_cache(maxsize=1024)
def server_of(tool: str, *, opencode: bool = False) -> str | None:
    """The MCP server in mcp__tracker__search, mcp_tracker_search or OpenCode's tracker_search."""
    found = _SERVER.match(tool) or (opencode and _OPENCODE_SERVER.match(tool))
    return found[found.lastindex or 0] if found else None


def is_opencode(tools: Iterable[str | None]) -> bool:
    """Whether these are the names of the tools that OpenCode offers."""
    return not {"todowrite", "webfetch"}.isdisjoint(tools)


def outcome_of_response(tool: str, status: object, response: Any) -> str | None:
    """For Gemini CLI and Qwen Code, whose `status` may call a nonzero exit a success."""
    text = text_at(response, "error", "output") or ""
    if not dig(response, "error") and status not in ("error", "cancelled"):
        return "failed" if outcome_of(tool, text, error=None) == "failed" else "ok"
    outcome = outcome_of(tool, text, error=True)
    return "interrupted" if status == "cancelled" and outcome != "denied" else outcome


def outcome_of(tool: str, result: str, *, error: bool | None) -> str | None:
    """`error` is the source's own flag, where it has one. None if nothing shows the outcome."""
    if error is False:
        return "ok"
    first, last = result[:400], result[-200:]
    code = runs_commands(tool) and (_EXIT_FIRST.match(first) or _EXIT_LAST.search(last))
    if code and not _INTERRUPTED.match(code.string, code.start()):
        return "failed" if error or int(code[1]) else "ok"
    if _DENIED.match(first):
        return "denied"
    if _INTERRUPTED.match(first) or (error and last.endswith("Command aborted")):
        return "interrupted"
    timed_out = runs_commands(tool) and first.startswith("Command timed out")
    return "failed" if error or timed_out else None
