"""What a task of Cline 3 or Roo shows of its prompts and replies.

`ui_messages.json` is the record of the screen. Each call's entry holds the text that was new in its
prompt, and the entries after it show the reply.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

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
    "updateTodoList": "update_todo_list",
    "browser_action_launch": "browser_action",
    "command": "execute_command",
    "use_mcp_server": "use_mcp_tool",
    "followup": "ask_followup_question",
}
_FINISHED = '{"tool":"finishTask"}'  # a button at the end of a subtask, and no tool call
_DELETED = "conversationHistoryDeletedRange"
CONDENSED = "condense_context"  # Roo has had a summary written
_WRITERS = ("replace_in_file", "apply_diff", "write_to_file")  # others' `content` is a result
_WORDS = ("text", "reasoning", "completion_result", "plan_mode_respond")
_BROWSING = ("browser_action_launch", "browser_action")
REPLIES = (*_WORDS, *_BROWSING, "tool", "command", "use_mcp_server", "followup")
# A result's heading quotes the call. For these tools that may take several lines.
_HEADING = (
    r"\[(?:\w+(?: .*)?"
    r"|(?:new_task|execute_command|ask_followup_question) (?s:.{0,20000}?))\] Result:"
)
_END_OF_SECTION = re.compile(  # it starts with a plain character, which is far faster to find
    rf"(?m)\n(?:(?={_HEADING}|<(?:task|feedback|user_message|environment_details)>$)"
    r"|</(?:task|feedback|user_message)>)"
)
_RESULT = re.compile(rf"(?={_HEADING})\[(\w+)((?s:.*?))\] Result:\s*")
_FAILED = re.compile(
    r"The tool execution failed|Command failed|Error |Error:\n|Unable to apply|<error_details>"
    r"|(?:<files>\s*)?<file><path>.*</path><error>"
)
_TYPED = re.compile(r"<(task|feedback|user_message)>(.*)</\1>", re.DOTALL)


def with_cuts_in_place(entries: Iterable[Json]) -> list[Json]:
    """Both agents shorten the history after they write a call's entry, but before that call."""
    ordered = list(entries)
    for place, (entry, following) in enumerate(pairwise(ordered.copy())):
        if entry.get("say") != "api_req_started":
            continue
        if following.get("say") == CONDENSED:
            ordered[place : place + 2] = following, entry
        elif _DELETED in following and following.get("say") != "api_req_started":
            entry[_DELETED] = following[_DELETED]
    return ordered


class History(Struct):
    transcript: Transcript
    call: Call | None = None
    open: list[ToolRun] = []
    typed: list[Block] = []  # a person's messages since the last prompt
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
            self.typed.append(Block("user", text))
        elif kind == "api_req_started":
            self._add_prompt(entry, text_at(loads(text), "request") or "")
        if kind == CONDENSED:
            self._condense(text_at(entry, "contextCondense.summary"), call)
        elif call and call.kind == "generation":
            self.call = call
            self._move_to(self.places[-1] + 1)
            transcript.reply(call, [])
        if kind in REPLIES and text and text != _FINISHED and self.call:
            transcript.reply(self.call, [self._reply_block(self.call, kind, text)])

    def _move_to(self, place: int) -> None:
        self.transcript.move_to(len(self.places), time=self.time)
        self.places.append(place)

    def _condense(self, summary: str | None, call: Call | None) -> None:
        """Roo keeps the first message, and the last prompt with its reply."""
        if call:
            self.transcript.aside(call, at_work=True)
        if summary:
            self._cut(2, self.places[-1] - 2, [Block("summary", summary)])

    def _cut(self, first: int, last: int, summary: list[Block]) -> None:
        """The history loses the places from `first` to `last`, and gains the summary."""
        kept = [line for line, place in enumerate(self.places) if not first <= place <= last]
        self.transcript.compact(summary, kept)

    def _add_prompt(self, entry: Json, text: str) -> None:
        if (deleted := entry.get(_DELETED)) and deleted != self.deleted:
            first, last = self.deleted = deleted
            self._cut(first, last, [])
        self._move_to(entry.get("conversationHistoryIndex", self.places[-1]) + 1)
        if text:
            self.transcript.enter(self._blocks(text))
        else:  # newer versions of Roo log no prompt
            self.transcript.enter(self.typed)
            for run in self.open:
                run.end(self.time, None)
        self.call, self.open, self.typed = None, [], []

    def _blocks(self, prompt: str) -> list[Block]:
        """A heading that follows a result and answers no run is part of that result."""
        blocks: list[Block] = []
        ends = [0, *(found.end() for found in _END_OF_SECTION.finditer(prompt)), len(prompt)]
        sections = (prompt[start:end].strip() for start, end in pairwise(ends))
        for block in map(self._block, filter(None, sections)):
            if blocks and block.kind == blocks[-1].kind == "tool_result" and not block.call_id:
                blocks[-1] = replace(blocks[-1], text=f"{blocks[-1].text}\n{block.text}")
            else:
                blocks.append(block)
        return blocks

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
        shown = loads(text)
        if kind == "command":
            text = dumps({"command": text.removesuffix("REQ_APP")})
        elif kind == "tool" and isinstance(shown, dict):
            kind = str(shown.pop("tool", kind))
            if kind == "editedExistingFile" and " SEARCH" not in text:  # it was written anew
                kind = "newFileCreated"
            if _TOOLS.get(kind) not in _WRITERS:
                shown.pop("content", None)
            text = dumps(shown)
        run = ToolRun(_TOOLS.get(kind, kind), f"{call.call_id}:{len(call.tool_runs)}")
        run.server = text_at(shown, "serverName")
        call.tool_runs += (run,)
        self.open.append(run)
        return Block("assistant", text, run.name, run.id)


def _outcome(tool: str, result: str) -> str | None:
    if result.startswith("The user denied"):
        return "denied"
    failed = bool(_FAILED.match(result)) or None
    return outcome_of(tool, result, error=failed) or (None if runs_commands(tool) else "ok")
