"""What a task of Cline 3 or Roo shows of its prompts and replies.

`ui_messages.json` is the record of the screen. Each call's entry holds the text that was new in its
prompt, and the entries after it show the reply.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, pairwise

from msgspec import Struct

from labkit.readers.agents.transcript import Transcript, asking
from labkit.readers.fields import moment, text_at
from labkit.readers.file import Json
from labkit.readers.tools import outcome_of, runs_commands
from labkit.records import Call
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import dumps, loads

# The screen's names for tools, and the model's.
_TOOLS = {
    "readFile": "read_file",
    "editedExistingFile": "replace_in_file",
    "appliedDiff": "apply_diff",
    "newFileCreated": "write_to_file",
    "searchFiles": "search_files",
    "listFilesTopLevel": "list_files",
    "listFilesRecursive": "list_files",
    "codebaseSearch": "codebase_search",
    "searchAndReplace": "search_and_replace",
    "insertContent": "insert_content",
    "newTask": "new_task",
    "switchMode": "switch_mode",
    "command": "execute_command",
    "use_mcp_server": "use_mcp_tool",
    "followup": "ask_followup_question",
}
_FINISHED = '{"tool":"finishTask"}'  # a button at the end of a subtask, and no tool call
_DELETED = "conversationHistoryDeletedRange"
_WRITERS = ("replace_in_file", "apply_diff", "write_to_file")  # others' `content` is a result
_WORDS = ("text", "reasoning", "completion_result", "plan_mode_respond")
REPLIES = (*_WORDS, "tool", "command", "use_mcp_server", "followup")
# A result's heading quotes the call. For these tools that may take several lines.
_HEADING = (
    r"\[(?:\w+(?: .*)?"
    r"|(?:new_task|execute_command|ask_followup_question) (?s:.{0,20000}?))\] Result:"
)
_SECTION = re.compile(
    rf"(?m)^(?={_HEADING}|<(?:task|feedback|user_message|environment_details)>$)"
    r"|(?<=^</task>)|(?<=^</feedback>)|(?<=^</user_message>)"
)
_RESULT = re.compile(rf"(?={_HEADING})\[(\w+)((?s:.*?))\] Result:\s*")
_TYPED = re.compile(r"<(task|feedback|user_message)>(.*)</\1>", re.DOTALL)


def with_cuts_in_place(entries: Iterable[Json]) -> Iterator[Json]:
    """Cline cuts the history after it writes a call's entry, so the cut shows on the next entry."""
    for entry, following in pairwise(chain(entries, [{}])):
        is_cut = _DELETED in following and following.get("say") != "api_req_started"
        yield entry | {_DELETED: following[_DELETED]} if is_cut else entry


class History(Struct):
    transcript: Transcript
    call: Call | None = None
    open: list[ToolRun] = []
    time: datetime | None = None  # of the entry being read
    places: list[int] = []  # of each line, in the history that Cline sends
    deleted: object = None  # the range of places that Cline has cut from that history

    def add(self, entry: Json, kind: str, call: Call | None) -> None:
        """`call` is the one that this entry shows to have been made, if any."""
        transcript, text = self.transcript, text_at(entry, "text") or ""
        self.time = moment(entry["ts"])
        self._move_to(self.places[-1] if self.places else 0)
        is_answer = any(run.name == _TOOLS["followup"] for run in self.open[-1:])
        is_request = kind == "task" or (kind == "user_feedback" and not is_answer)
        if is_request or (kind == "text" and len(self.places) == 1):
            transcript.start(asking(text or "(an attachment)"))
        elif kind == "api_req_started":
            self._add_prompt(entry, text_at(loads(text), "request") or "")
        if call and call.kind == "generation":
            self.call = call
            self._move_to(self.places[-1] + 1)
            transcript.reply(call, [])
        if kind in REPLIES and text and text != _FINISHED and self.call:
            transcript.reply(self.call, [self._reply_block(self.call, kind, text)])

    def _move_to(self, place: int) -> None:
        self.transcript.move_to(len(self.places), time=self.time)
        self.places.append(place)

    def _add_prompt(self, entry: Json, text: str) -> None:
        if (deleted := entry.get(_DELETED)) and deleted != self.deleted:
            first, last = self.deleted = deleted
            kept = [line for line, place in enumerate(self.places) if not first <= place <= last]
            self.transcript.compact([], kept)
        self._move_to(entry.get("conversationHistoryIndex", self.places[-1]) + 1)
        sections = filter(None, map(str.strip, _SECTION.split(text)))
        self.transcript.enter(map(self._block, sections))
        self.call, self.open = None, []

    def _block(self, text: str) -> Block:
        if typed := _TYPED.fullmatch(text):
            return Block("user", typed[2].strip())
        if not (result := _RESULT.match(text)):
            return Block("injected", text)
        named = [run for run in self.open if run.detail and run.detail in result[2]]
        run = next(iter(named or [run for run in self.open if run.name == result[1]]), None)
        if run:
            self.open.remove(run)
            run.end(self.time, _outcome(run.name, text[result.end() :]))
        return Block("tool_result", text, result[1], run.id if run else None)

    def _reply_block(self, call: Call, kind: str, text: str) -> Block:
        if kind in _WORDS:
            return Block("reasoning" if kind == "reasoning" else "assistant", text)
        if kind == "command":
            text = dumps({"command": text.removesuffix("REQ_APP")})
        elif kind == "tool" and isinstance(shown := loads(text), dict):
            kind = str(shown.pop("tool", kind))
            if _TOOLS.get(kind) not in _WRITERS:
                shown.pop("content", None)
            text = dumps(shown)
        run = ToolRun(_TOOLS.get(kind, kind), f"{call.call_id}:{len(call.tool_runs)}")
        call.tool_runs += (run,)
        self.open.append(run)
        return Block("assistant", text, run.name, run.id)


def _outcome(tool: str, result: str) -> str | None:
    if result.startswith("The user denied"):
        return "denied"
    failed = result.startswith(("The tool execution failed", "Command failed", "Error ")) or None
    return outcome_of(tool, result, error=failed) or (None if runs_commands(tool) else "ok")
