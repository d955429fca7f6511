"""What a Claude Code session holds besides counts: prompts, replies, tool runs and compactions."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct

from labkit.readers.agents.claude_totals import COMPACTED
from labkit.readers.agents.lines import Line
from labkit.readers.agents.transcript import (
    INTERRUPTIONS,
    LOCAL_OUTPUT,
    Request,
    Transcript,
    asking,
    request_in,
)
from labkit.readers.blocks import PROMPT_PARTS, as_injected, content_of, kind_of_user_text
from labkit.readers.fields import objects_at, text_at, value_at
from labkit.readers.tools import CLEARED, outcome_of
from labkit.records.block import Block
from labkit.records.jsontext import Json, dig, loads, objects, string

_NOT_TYPED = (*LOCAL_OUTPUT, *INTERRUPTIONS, "<bash-std")  # of what a person did, and did not type
_MEDIA = ("image", "document")
_ATTACHMENTS = PROMPT_PARTS["claude_attachments"]
_HOOKS_THAT_SPEAK = ("SessionStart", "UserPromptSubmit")  # others' output is only for the person
_ToolData = dict[str, Raw] | str | list[Any] | float | bool | None


class Content(Struct, gc=False):
    """One block of a message. What a model wrote stays `Raw`, since a bill needs its size."""

    type: str = "text"
    text: Raw = Raw()
    thinking: Raw = Raw()
    input: Raw = Raw()
    id: str | None = None
    name: str | None = None
    tool_use_id: Any = None
    content: Any = None
    is_error: Any = None


class TextLine(Line, gc=False):
    """The fields of a line that a transcript reads."""

    subtype: str | None = None
    uuid: str | None = None
    parentUuid: str | None = None
    logicalParentUuid: str | None = None
    parent_tool_use_id: str | None = None
    isMeta: Any = None
    isCompactSummary: Any = None
    origin: Any = None
    toolUseResult: _ToolData = None
    tool_use_result: _ToolData = None  # the same, as `claude -p` names it
    toolDenialKind: Any = None
    permissionDecision: Any = None
    compactMetadata: Any = None
    microcompactMetadata: Any = None
    attachment: Any = None
    shape: Any = None
    rendered: Any = None

    def fact(self, key: str) -> Any:
        """One value from a tool's own data, the rest of which is never decoded."""
        facts = self.toolUseResult or self.tool_use_result
        return loads(bytes(facts[key])) if isinstance(facts, dict) and key in facts else None


class History(Struct):
    """Tells a transcript what the lines hold besides the model's answers."""

    transcript: Transcript
    spawner: str | None  # the tool call that started this subagent
    interrupted: list[Request | None] = []  # by a command, which may prove to be local
    is_linked: bool = False  # its lines name their parents, so one that names none is a first
    logs_attachments: bool = False  # among them the messages that were typed during its work
    queued: list[Block] = []  # older versions show those messages only as they wait
    taken: list[tuple[datetime, Block]] = []  # from that queue, for the next prompt

    def move_to(self, line: TextLine, agent: str | None) -> bool:
        """False for a second copy. A line with no id belongs to the agent that is speaking."""
        if line.type == "api-request-blob":
            return False
        self.transcript.measure.time = line.timestamp
        parent = line.parentUuid or line.logicalParentUuid
        if parent:
            self.is_linked = True
        elif self.is_linked and _may_open(line) and line.uuid not in self.transcript.lines:
            self.transcript.begin(agent)
        return not (line.uuid or line.type in ("user", "assistant")) or self.transcript.move_to(
            line.uuid, parent, agent, line.timestamp
        )

    def add_user(self, line: TextLine, content: list[Content]) -> None:
        transcript, blocks = self.transcript, [_user_block(line, block) for block in content]
        transcript.enter(blocks)
        if not blocks or blocks[0].kind == "tool_result":
            return
        interrupted, self.interrupted = self.interrupted, []
        request, text = request_in(blocks), blocks[-1].text
        if interrupted and text.startswith(LOCAL_OUTPUT):
            transcript.line.request = interrupted[0]
        is_human = dig(line.origin, "kind") == "human" and not line.isMeta
        if is_human and not (request and request.asked) and not text.startswith(_NOT_TYPED):
            request = asking(text)  # it only looks like the agent's own
        if request and not (request.asked and _is_added_by_agent(line.isMeta, line.origin)):
            request.cause = request.cause or self.spawner or line.parent_tool_use_id
            self.interrupted, self.spawner = [transcript.line.request], None
            transcript.start(request)

    def add_taken(self, time: datetime | None) -> None:
        """Enter what was taken from the queue before an answer of this time."""
        while self.taken and time and self.taken[0][0] < time and not self.logs_attachments:
            self.transcript.enter([self.taken.pop(0)[1]])

    def _change_queue(self, change: Json, time: datetime | None) -> None:
        match change.get("operation"):
            case "enqueue":
                text, media = content_of(change.get("content"))
                self.queued.append(Block(kind_of_user_text(text), text, media=media))
            case "dequeue":  # it starts a turn, and gets a line of its own
                del self.queued[:1]
            case "remove" if time and self.queued:  # a typed message goes before a job's notice
                self.queued.remove(block := min(self.queued, key=lambda each: each.kind != "user"))
                if block.text:
                    self.taken.append((time, block))
            case _:
                self.queued = []

    def add_other(self, line: TextLine) -> None:
        transcript, head = self.transcript, line.shape or line.attachment
        self.logs_attachments |= line.type == "attachment"
        if line.type == "queue-operation":
            self._change_queue(line.whole(), line.timestamp)
        elif line.subtype == COMPACTED:
            ends = dig(line.compactMetadata, "preservedSegment") or {}
            listed = dig(line.compactMetadata, "preservedMessages", "uuids")
            between = transcript.lines_from(ends.get("headUuid"), ends.get("tailUuid"))
            transcript.compact([], listed or between)
        elif line.subtype == "microcompact_boundary":
            for id in dig(line.microcompactMetadata, "compactedToolIds") or ():
                transcript.rewrite(Block("tool_result", CLEARED, None, id))
        elif head and (line.shape or head.get("type") == "prompt_snapshot"):
            text = content_of(value_at(head, "system", "systemPrompt"))[0]
            tools = [tool.get("schema", tool) for tool in objects_at(head, "tools")]
            transcript.define(text, objects(tools))
        elif head and (block := _attached(head, line.rendered)):
            transcript.enter([block], text_at(head, "filename", "path"))


def _attached(attachment: Json, rendered: Any) -> Block | None:
    """What the model is sent of an attachment, if anything."""
    kind = text_at(attachment, "type")
    path = _ATTACHMENTS.get(kind)
    if kind == "hook_success" and attachment.get("hookEvent") in _HOOKS_THAT_SPEAK:
        path = "content"
    text, media = content_of(rendered or (path and value_at(attachment, path)))
    if not rendered and dig(attachment, "content", "type") in ("image", "pdf"):
        media = 1
    if not (text or media):
        return None
    if kind == "queued_command" and _is_typed(attachment):
        return Block("user", text, media=media)
    return Block("injected", text, kind, media=media)


def _is_typed(queued: Json) -> bool:
    """Whether a message that came while the agent worked is a person's, and no job's notice."""
    is_own = _is_added_by_agent(queued.get("isMeta"), queued.get("origin"))
    return not is_own and kind_of_user_text(content_of(queued.get("prompt"))[0]) == "user"


class InOrder(Struct):
    """Passes lines on to `add`, but a tool's result only after the line that called the tool.

    Some versions write the result of a quick tool first.
    """

    add: Callable[[Any], None]
    is_early: Callable[[Any], bool]
    _by_id: dict[str | None, TextLine] = {}
    _by_parent: dict[str | None, TextLine] = {}

    def __call__(self, line: TextLine) -> None:
        self._release(self._by_id.get(line.parentUuid))  # its tool call is not in the log
        if line.uuid and line.parentUuid and self.is_early(line):
            self._by_id[line.uuid] = self._by_parent[line.parentUuid] = line
            return
        self.add(line)
        self._release(self._by_parent.get(line.uuid))

    def _release(self, line: TextLine | None) -> None:
        if line and self._by_id.pop(line.uuid, None):
            self.add(line)


def _user_block(line: TextLine, block: Content) -> Block:
    if block.type == "tool_result":
        text, media = content_of(block.content)
        return Block("tool_result", text, None, block.tool_use_id, media)
    text = _text(block.text)
    kind = "summary" if line.isCompactSummary else kind_of_user_text(text)
    said = Block(kind, text, media=int(block.type in _MEDIA))
    return as_injected(said) if _is_added_by_agent(line.isMeta, line.origin) else said


def _text(raw: Raw) -> str:
    return (raw and string(loads(bytes(raw)))) or ""


def _is_added_by_agent(is_meta: Any, origin: Any) -> bool:
    return bool(is_meta) or dig(origin, "kind") not in (None, "human")


def _may_open(line: TextLine) -> bool:
    """Whether a history can start with this line."""
    return line.type == "user" and not (line.isCompactSummary or line.toolUseResult or line.isMeta)


def block_of_reply(block: Content) -> Block:
    if block.type.endswith("thinking"):
        return Block("reasoning", _text(block.thinking))
    if block.name:
        return Block(
            "assistant", str(block.input, "utf-8", "replace") or "{}", block.name, block.id
        )
    return Block("assistant", _text(block.text))


def outcome_of_result(tool: str, line: TextLine, result: Content) -> str | None:
    """A refusal is an error too. Some commands' nonzero exits are not, and are "interpreted"."""
    if line.fact("interrupted") or line.toolDenialKind in ("interrupted", "cancelled"):
        return "interrupted"
    if not result.is_error:
        return "failed" if line.fact("returnCodeInterpretation") else "ok"
    if (outcome := outcome_of(tool, content_of(result.content)[0], error=True)) != "failed":
        return outcome
    refused = line.toolDenialKind or dig(line.permissionDecision, "decision") == "reject"
    return "denied" if refused else outcome_of(tool, string(line.toolUseResult) or "", error=True)
