"""The items of a Codex rollout: what its tools ran, and what went into its prompts."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from labkit.readers.agents.transcript import SUBAGENT, Request, Transcript, request_in
from labkit.readers.blocks import as_injected, blocks_of_message, content_of, qualified
from labkit.readers.fields import objects_at, text_at, time_at, value_at
from labkit.readers.file import Json
from labkit.readers.logged import parts_of, tool_call
from labkit.readers.tools import SCRIPTS, describe, detail_of, outcome_of, runs_commands
from labkit.records import Call, Reply, ToolCall
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, dumps

_Timed = tuple[Block, datetime | None]
_COMPACT = "/compact"
_RECENT_SCRIPTS = 50
_RAN = {
    "CommandExecution": "exec_command",
    "McpToolCall": "mcp",
    "FileChange": "apply_patch",
    "ImageView": "view_image",
}
_OUTCOMES = {"failed": "failed", "declined": "denied"}
_FAILED = re.compile(
    r"Script (failed|error)|\w+ (verification )?failed|failed to |unsupported call"
    r"|execution error:|exec error:|error: |\w+ is unavailable|Error parsing|invalid "
)
# Early versions write a command's line only after it has run, but its result says how long it took.
_STATED_SECONDS = re.compile(r'"duration_seconds": ?(\d{1,6}\.\d+)\}\}$')
_STILL_RUNNING = re.compile(r"Script running with cell ID (\w+)")
_PRINTED_EXIT = re.compile(
    r'(?im)(?:[{,] ?"exit_code"|^exit(?:[ _]?code)?|^Process exited with code)[:= ] ?(-?\d{1,10})\b'
)
_SANDBOX = re.compile(
    r"Read-only file system|Operation not permitted|rejected by user|(?i:sandbox.denied|in sandbox)"
)


def _tool_call(item: Json) -> ToolCall:
    if item.get("type") == "custom_tool_call":
        name, text = text_at(item, "name") or "", text_at(item, "input") or ""
        part = ToolCall(name, text, {"input": text}, text_at(item, "call_id"), custom=True)
    else:
        part = tool_call({"name": "shell"} | item)  # a `local_shell_call` has no name
    part.namespace = text_at(item, "namespace")
    return part


def _item_of(event: Json) -> Json:
    """An older version's event at the end of a command or an MCP call, as a newer one logs it."""
    item = event | {"type": "CommandExecution", "id": event.get("call_id")}
    if invocation := event.get("invocation"):
        failed = value_at(event, "result.Err", "result.Ok.isError")
        item |= invocation | {"type": "McpToolCall", "status": failed and "failed"}
    return item


class Tools(Struct):
    """A rollout's tool runs. The model may call only `exec`, and events show what that ran."""

    open: dict[str | None, ToolRun] = {}
    scripts: dict[str | None, str] = {}  # of the `exec` calls
    shown: dict[str | None, list[ToolRun]] = {}  # by call: the runs that an event told of
    runs: dict[str | None, ToolRun] = {}
    cells: dict[str | None, ToolRun] = {}  # the scripts that are still running
    waiting: dict[str | None, str] = {}  # the cell that each `wait` is for

    def start(self, item: Json, time: datetime | None) -> tuple[ToolCall, ToolRun]:
        part = _tool_call(item)
        run = ToolRun(qualified(part.namespace, part.name) or "", part.id, time)
        self.open[part.id] = self.runs[part.id] = run
        if part.name in SCRIPTS:
            self.scripts[part.id] = part.raw_arguments
            describe(run, part.raw_arguments)
        elif part.name == "wait":
            self.waiting[part.id] = str(dig(part.arguments, "cell_id"))
        return part, run

    def finish(self, item: Json, time: datetime | None) -> None:
        """The result that the model reads. A slow script's comes later, as that of a `wait`."""
        if (run := self.open.pop(item.get("call_id"), None)) is None or run.id in self.shown:
            return
        text = content_of(item.get("output"))[0]
        if cell := _STILL_RUNNING.match(text):
            self.cells.setdefault(cell[1], run)
        run.end(time, self._outcome(run, text))
        if time and run.started and (took := _STATED_SECONDS.search(text[-40:])):
            run.started = min(run.started, time - timedelta(seconds=float(took[1])))
        slow = None if cell else self.cells.pop(self.waiting.get(run.id), None)
        if slow and slow.id not in self.shown:
            slow.end(slow.ended, self._outcome(slow, text))

    def _outcome(self, run: ToolRun, text: str) -> str | None:
        """A script says that it completed whatever it ran, but may print its exit codes."""
        outcome = outcome_of(run.name, text, error=bool(_FAILED.match(text)) or None)
        if outcome or (_STILL_RUNNING.match(text) and run.id in self.scripts):
            return outcome
        if run.id in self.scripts and _SANDBOX.search(text[-400:]):
            return "denied"  # a command that the sandbox refuses leaves no event
        if run.name.startswith("mcp__"):
            return None  # only an event shows that its server answered with an error
        if run.name == "apply_patch" or not runs_commands(run.name):
            return "ok"
        if text.startswith("Command: "):  # which may be long, and stands before the exit code
            text = text.partition("\nOutput:\n")[0]
        edges = f"{text[:400]}\n{text[-400:]}"
        codes = "exit" in edges.lower() and _PRINTED_EXIT.findall(edges)  # the pattern is slow
        return ("failed" if any(map(int, codes)) else "ok") if codes else None

    def abort(self, time: datetime | None) -> None:
        for run in self.open.values():
            run.end(run.ended or time, run.outcome or "interrupted")

    def show(self, event: Json, time: datetime | None) -> None:
        item = event.get("item") or _item_of(event)
        name = _RAN.get(str(item.get("type")))
        if name is None or item.get("source") in ("user_shell", "userShell"):  # typed after `!`
            return
        if server := text_at(item, "server"):
            name = f"mcp__{server}__{text_at(item, 'tool')}"
        subject = value_at(item, "command", "query", "path")
        detail = detail_of(subject or next(iter(item.get("changes") or ()), None))
        if (run := self.runs.get(item.get("id")) or self._script_of(name, detail)) is None:
            return
        if run.id in self.scripts:
            run = replace(run) if run.id in self.shown else run
            run.name, run.server, run.detail = name, server, detail
            if not detail:
                describe(run, dumps(item.get("arguments") or {}))
        self.shown.setdefault(run.id, []).append(run)
        run.started = time_at(event, "started_at_ms") or run.started
        outcome = _OUTCOMES.get(
            str(item.get("status")), "failed" if item.get("exit_code") else "ok"
        )
        run.end(time_at(event, "completed_at_ms") or time, outcome)
        run.size = len(str(value_at(item, "aggregated_output", "result") or ""))

    def _script_of(self, name: str, detail: str | None) -> ToolRun | None:
        """An event does not name its script: take the one that spells it, or else an open one."""
        spelt = dumps(detail or name)[1:-1]
        running = [id for id in self.open if id in self.scripts]
        recent = running or islice(reversed(self.scripts), _RECENT_SCRIPTS)
        ids = [id for id in recent if spelt in self.scripts[id]] or running
        ids.sort(key=self.shown.__contains__)
        return self.runs[ids[0]] if ids else None

    def of(self, call: Call) -> tuple[ToolRun, ...]:
        return tuple(each for run in call.tool_runs for each in self.shown.get(run.id, [run]))


class History(Struct):
    """Tells a transcript of a rollout. A call's count may stand before or after its results."""

    transcript: Transcript
    for_next_prompt: list[_Timed] = []
    uncounted: list[_Timed] = []  # a reply, and any results, that wait for their count
    typed: str | None = None  # the last message that an event shows to be a person's
    unconfirmed: tuple[list[Block], datetime | None] | None = None  # before any event
    turn: Request | None = None  # the running one, in a log that marks them
    last: Call | None = None
    system: str | None = None  # which an item may repeat
    unanswered: str | None = None  # the last message, until a call answers it
    is_review: bool = False  # all of it is one request, which a command made
    turn_starts: list[int | None] = []  # the step before each of a person's messages

    def add(self, kind: object, payload: Json, time: datetime | None) -> None:
        event, transcript = payload.get("type"), self.transcript
        transcript.measure.time = time
        if kind == "response_item":
            self._add_blocks(self._blocks(payload), time)
        elif kind == "session_meta":
            spawned = dig(payload, "source", "subagent")
            if spawned == "review":
                self.is_review = True
                transcript.start(Request(asked="/review"))
            elif spawned:
                transcript.agent = payload.get("id") or SUBAGENT
            self.system = text_at(payload, "base_instructions.text", "instructions")
            transcript.define(self.system)
        elif kind == "compacted":
            self._compact(payload, time)
        elif event == "user_message" or dig(payload, "item", "type") == "UserMessage":
            content = value_at(payload, "message", "item.content")
            self.typed = Reply(parts=tuple(parts_of(content))).text  # without its images' paths
            self._add_request([Block("user", self.typed)], time)
        elif event == "task_started" and not self.is_review and (self.turn or not self.unanswered):
            key, root = text_at(payload, "turn_id"), text_at(payload, "root_turn_id")
            self.turn, self.unanswered = Request(key, cause=None if root == key else root), None
            transcript.start(self.turn)
        elif event in ("task_complete", "turn_aborted"):
            self.turn = self.unanswered = None
            transcript.rest()
        elif event == "thread_rolled_back" and (turns := payload["num_turns"]) and self.turn_starts:
            self.for_next_prompt, self.uncounted, self.unanswered = [], [], None
            transcript.rewind(self.turn_starts[-turns:][0])
            del self.turn_starts[-turns:]

    def counted(self, call: Call) -> None:
        self._flush()
        self.last, self.unanswered = call, None
        self.for_next_prompt = [each for each in self.uncounted if each[0].kind == "tool_result"]
        blocks = self._with_clock(self.uncounted)
        self.transcript.reply(call, (block for block in blocks if block.kind != "tool_result"))
        self.uncounted = []

    def _with_clock(self, timed: list[_Timed]) -> Iterator[Block]:
        """Each block, with the transcript's clock set to the time of its line."""
        for block, self.transcript.measure.time in timed:
            yield block

    def _blocks(self, item: Json) -> list[Block]:
        """The general reading would do for all, but the commonest items are worth a short cut."""
        kind, id = item.get("type"), text_at(item, "call_id")
        if kind == "reasoning":
            return [Block("reasoning", content_of(value_at(item, "content", "summary"))[0])]
        if kind in ("function_call_output", "custom_tool_call_output"):
            text, media = content_of(item.get("output"))
            return [Block("tool_result", text, None, id, media)]
        if id and (arguments := text_at(item, "arguments", "input")):
            name = qualified(text_at(item, "namespace"), text_at(item, "name"))
            return [Block("assistant", arguments, name or str(kind), id)]
        blocks = [] if kind == "ghost_snapshot" else blocks_of_message(item)
        return [block for block in blocks if block.text != self.system]

    def _add_blocks(self, blocks: list[Block], time: datetime | None) -> None:
        for block in blocks:
            is_reply = block.kind in ("assistant", "reasoning", "summary")
            if is_reply or (self.uncounted and block.kind == "tool_result"):
                self.uncounted.append((block, time))
            else:
                # A reply that has no count before the next message was copied from another log.
                self.for_next_prompt += [*self.uncounted, (block, time)]
                self.uncounted = []
        if self.typed is None and any(block.kind == "user" for block in blocks):
            self.unconfirmed = blocks, time

    def _add_request(self, blocks: list[Block], time: datetime | None) -> None:
        """A turn's first message is its request, and later ones steer it."""
        self.unconfirmed = None
        self._flush()
        request = request_in(blocks)
        if not request or self.is_review or request.asked == self.unanswered:
            return  # two kinds of event may tell of one message
        self.turn_starts.append(self.transcript.line.step)
        self.unanswered = request.asked
        if self.turn and self.turn.asked in (None, _COMPACT) and not self.transcript.agent:
            self.turn.asked = request.asked
        elif not self.turn and not self.transcript.is_working(time):
            self.transcript.measure.time = time
            self.transcript.start(request)

    def _flush(self) -> None:
        """Where events mark a person's messages, the others in the user's role are Codex's own."""
        if self.unconfirmed:
            self._add_request(*self.unconfirmed)
        for block in self._with_clock(self.for_next_prompt):
            is_typed = self.typed is None or block.text in self.typed or self.typed in block.text
            self.transcript.enter([block if is_typed else as_injected(block)])
        self.for_next_prompt = []

    def _compact(self, payload: Json, time: datetime | None) -> None:
        self._flush()
        self.transcript.measure.time = time
        self.uncounted, summary = [], text_at(payload, "message") or ""
        items = objects_at(payload, "replacement_history")
        blocks = [block for item in items for block in self._blocks(item)]
        blocks = [b for b in blocks if b.kind not in ("system", "tools") and b.text != summary]
        if not any(block.kind == "summary" for block in blocks):
            blocks.append(Block("summary", summary))
        call = self.last or Call()  # a summary that the server seals has only a record's id
        if (call.reply.text or call.reply.id) and call.reply.text in summary and not call.tool_runs:
            self.transcript.set_aside(call)
        self.transcript.compact(blocks)
        if self.turn and not (self.turn.asked or self.turn.cause or self.transcript.agent):
            self.turn.asked = _COMPACT  # unless a message follows in this turn
