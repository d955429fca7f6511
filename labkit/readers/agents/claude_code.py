"""Claude Code sessions. Each content block has its own line, which repeats the call's usage."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from operator import attrgetter
from typing import Any

from msgspec import Raw, Struct, field, to_builtins
from msgspec.structs import astuple

from labkit.assemblers.unknown_fields import KnownFields
from labkit.assemblers.usage import read_usage
from labkit.assemblers.usage_fields import USAGE_KEYS
from labkit.readers.agents.claude_history import (
    Content,
    History,
    InOrder,
    TextLine,
    block_of_reply,
    outcome_of_result,
)
from labkit.readers.agents.claude_totals import COMPACTED, Totals, maker_of
from labkit.readers.agents.lines import Count, Counts, Lines
from labkit.readers.agents.transcript import COMPACTION, SUBAGENT, Transcript
from labkit.readers.blocks import content_of
from labkit.readers.fields import finish_of, text_at
from labkit.readers.file import File, Json, strict_json
from labkit.readers.logged import parts_of, repo_of, set_times, unknown_message
from labkit.records import COUNTS, Call, Reply, Usage
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, loads, string

# Most that is ignored is the text of the conversation and of tools. A subagent's usage in a tool's
# result is a repeat.
KNOWN = KnownFields(
    used="usage.* message.usage.* modelUsage* model_usage_since_last_result* "
    "totalCostUSD total_cost_usd",
    ignored="{toolUseResult,tool_use_result,attachment,rendered,snapshot,shape,params,data}{,.*} "
    "{content,structured_output,permission_denials,cacheControl,toolUseResultMeta}{,.*} "
    "{hookInfos,origin,permissionDecision,userType,entrypoint}{,.*} "
    "message.{content,context_management,diagnostics}* event.* rate_limit_info* "
    "compactMetadata* compact_metadata* microcompactMetadata* thinkingMetadata* subagent_stats* "
    "estimated_tokens estimated_tokens_delta lastPrompt",
)
# The keys in results of the shell and file tools, which hold no usage and most of a log's bytes.
_TEXT_KEYS = (
    "stdout stderr interrupted isImage noOutputExpected type file filePath originalFile "
    "structuredPatch oldString newString replaceAll userModified oldTodos newTodos"
)
_is_text = frozenset(_TEXT_KEYS.split()).issuperset
_SYNTHETIC = "<synthetic>"  # the model of the client's own words, such as an error notice
_OWN_TYPES = [
    "file-history-snapshot",
    "queue-operation",
    "custom-title",
    "last-prompt",
    "cost-state",
    "api-request-route",
]
_TASK_NOTICES = ("task_progress", "task_notification")  # they repeat a subagent's usage
_GROWING = (*COUNTS, "cache_write_1h", "web_searches")
_CLOUDS = {"msg_bdrk_": "bedrock", "msg_vrtx_": "google"}
_LIMIT = re.compile(
    r"limit reached|(hit|reached) your .{0,30}limit|out of .{0,9}usage", re.IGNORECASE
)
_MOST_BYTES_A_TOKEN = 10  # prose has about four


class _Details(Struct, gc=False, omit_defaults=True):
    ephemeral_5m_input_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None
    web_search_requests: Count = None
    web_fetch_requests: Count = None
    thinking_tokens: Count = None


class _Pass(Counts, gc=False):
    known = USAGE_KEYS["anthropic"]
    input_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    output_tokens: Count = None
    cache_creation: _Details | None = None
    type: str | None = None
    model: str | None = None


class _Counts(_Pass, gc=False):
    server_tool_use: _Details | None = None
    output_tokens_details: _Details | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: list[_Pass] | None = None


class _Message(Struct, gc=False):
    id: str | None = None
    type: str | None = None
    role: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: _Counts | None = None
    content: str | list[Content] | None = None


class _Line(TextLine, gc=False):
    requestId: str | None = None
    sessionId: str | None = None
    session_id: str | None = None
    agentId: str | None = None
    isSidechain: Any = None
    cwd: str | None = None
    gitBranch: str | None = None
    message: _Message | str | None = None
    usage: Json | None = None
    modelUsage: Json | None = None


_LINES = Lines(_Line, KNOWN)
_NO_DETAILS = _Details()
_OF_A_PASS = attrgetter(*_Counts.__struct_fields__[:4])


def matches(record: Json) -> bool:
    kind = record.get("type")
    if kind == "assistant" and dig(record, "message", "usage"):
        return True
    if kind in ("result", "system") and {"session_id", "subtype"} <= record.keys():
        return True  # the output of `claude -p`
    if kind is None:
        return "agentType" in record and "message" not in record  # a subagent's description
    is_qwen = "systemPayload" in record or dig(record, "message", "parts") is not None
    return kind in _OWN_TYPES or bool(record.keys() & {"leafUuid", "parentUuid"} and not is_qwen)


def read(file: File, transcript: Transcript | None = None) -> Iterator[Call]:
    description = {}  # of a subagent: its type, and the tool call that started it
    if file.path.name.startswith("agent-"):
        description = file.beside(file.path.name.partition(".")[0] + ".meta.json")
    spawner = text_at(description, "toolUseId")
    session = _Session(file, History(transcript, spawner) if transcript else None)
    add = InOrder(session.add, session.is_early) if transcript else session.add
    _LINES.read(file, add, check=not transcript)
    unnamed = COMPACTION if file.path.name.startswith("agent-acompact-") else SUBAGENT
    yield from session.calls(text_at(description, "agentType") or unnamed)


class _Answer(Struct, gc=False):
    name: str
    call: Call
    asked: datetime | None
    answered: datetime | None
    counts: _Counts | None = None  # as its last line gave them
    size: int = 0  # of its text, in bytes
    replied_to: bool = False  # a line of the user or of a tool has come since


class _Session(Struct):
    file: File
    history: History | None
    project: str | None = None
    answers: list[_Answer] = []
    by_id: dict[str, _Answer] = {}
    by_line: dict[str | None, _Answer] = {}
    latest: dict[str | None, datetime | None] = {}  # each agent's last line
    speaking: dict[str | None, _Answer] = {}  # each agent's last answer
    tools: dict[str | None, ToolRun] = {}
    agent_types: dict[str | None, str | None] = {}  # by the tool call that started one
    has_subagents: bool = False
    has_side_calls: bool = False
    totals: Totals = field(default_factory=Totals)

    def add(self, line: _Line) -> None:
        message, kind, time = line.message, line.type, line.timestamp
        agent = line.agentId or line.parent_tool_use_id or (SUBAGENT if line.isSidechain else None)
        if self.history and not self.history.move_to(line, agent):
            return
        if line.usage and kind != "result" and line.subtype not in _TASK_NOTICES:
            self.file.audit({"line": {"usage": line.usage}})
        if not isinstance(message, _Message) or kind not in ("user", "assistant"):
            self._add_other(line)
            return
        self.project = self.project or line.cwd
        if kind == "user":
            self._add_user(line, message, agent)
        elif message.model != _SYNTHETIC:
            self._add_answer(line, message, agent)
            time = time or self.latest.get(agent)  # `claude -p` dates only the user's lines
        elif self.answers:
            _note_limit(self.answers[-1].call, line)
        self.latest[agent] = time

    def is_early(self, line: _Line) -> bool:
        """Whether a line has the result of a tool that no line so far has called."""
        if line.parentUuid in self.by_line or not isinstance(line.message, _Message):
            return False
        results = (block for block in _blocks(line.message) if block.type == "tool_result")
        return any(string(block.tool_use_id) not in self.tools for block in results)

    def _add_other(self, line: _Line) -> None:
        if self.history:
            self.history.add_other(line)
        elif line.type in ("cost-state", "result") or line.subtype == COMPACTED:
            model = self.answers[-1].call.model if self.answers else None
            time = max(filter(None, self.latest.values()), default=None)
            self.totals.add(line.whole(), model, time)
        elif line.message or line.modelUsage:
            self._report_misplaced(line)
            if line.uuid and line.whole("message", "role") == "user":
                raise ValueError(unknown_message(line.type))
        elif line.subtype == "away_summary":  # a recap, which a model wrote
            self.has_side_calls = True
        elif line.type == "attachment":
            self.file.report_unread(line.usage_in("attachment"))
        elif line.type == "progress":  # a subagent's messages repeat those of its own log
            self.file.report_unread(line.usage_in("data", "data.message", "data.normalized"))

    def _report_misplaced(self, line: _Line) -> None:
        """Counts are read only on the kinds of line that are known to hold them."""
        self.file.audit({"unknown_line": [line.whole("message", "usage"), line.modelUsage]})

    def _add_user(self, line: _Line, message: _Message, agent: str | None) -> None:
        if agent in self.speaking:
            self.speaking[agent].replied_to = True
        if message.usage or line.modelUsage:
            self._report_misplaced(line)
        facts = line.toolUseResult or line.tool_use_result
        if isinstance(facts, list) or (isinstance(facts, dict) and not _is_text(facts)):
            # Older versions give a subagent no id.
            if line.fact("agentId") or line.fact("totalTokens"):
                self.has_subagents = True
            else:
                key = "toolUseResult" if line.toolUseResult else "tool_use_result"
                self.file.report_unread(line.usage_in(key))
        if self.file.counts_only:
            return
        blocks = _blocks(message)
        for block in blocks:
            if run := self.tools.pop(string(block.tool_use_id), None):
                run.end(line.timestamp, outcome_of_result(run.name, line, block))
        if self.history:
            self.history.add_user(line, blocks)

    def _add_answer(self, line: _Line, message: _Message, agent: str | None) -> None:
        name, reason = message.id or line.requestId or line.uuid or "", message.stop_reason or None
        answer = self.by_line.get(line.uuid)
        if not (is_copy := answer and answer.name == name):  # a resumed session repeats lines
            answer = self.by_id.get(name)
        if not (answer and name) or (
            answer.replied_to and not is_copy and _is_another(answer, message)
        ):
            model = message.model or None
            call = Call(
                origin="logged",
                model=model,
                reply=Reply(model=model, id=message.id or None),
                provider=_CLOUDS.get(name[:9]) or maker_of(model),
                call_id=name or None,
                session=line.sessionId or line.session_id or None,
                agent=agent,
                branch=line.gitBranch or None,
            )
            answer = self.by_id[name] = _Answer(name, call, self.latest.get(agent), line.timestamp)
            self.answers.append(answer)
        call, counts = answer.call, message.usage
        reply = call.reply
        if counts and (counts != answer.counts or reason != reply.raw_finish or line.checked):
            answer.counts = counts
            if not self.history and (usage := _usage(counts, line)):
                reply.usage = _merged(reply, usage, is_final=bool(reason)) if reply.usage else usage
        reply.raw_finish = reason or reply.raw_finish
        if is_copy:
            return
        self.speaking[agent], answer.answered = answer, line.timestamp
        if line.uuid:
            self.by_line[line.uuid] = answer
        blocks = _blocks(message)
        for block in blocks:
            answer.size += len(block.text) + len(block.thinking) + len(block.input)
            if block.type == "tool_use":
                call.tool_call_count = (call.tool_call_count or 0) + 1
                if block.name in ("Task", "Agent"):
                    self.agent_types[block.id] = text_at(loads(bytes(block.input)), "subagent_type")
                if not self.file.counts_only:
                    self.tools[block.id] = run = ToolRun(block.name or "", block.id, line.timestamp)
                    call.tool_runs += (run,)
        if self.history:
            self.history.add_taken(None if agent else line.timestamp)
            self.history.transcript.reply(call, map(block_of_reply, blocks))
        elif not self.file.counts_only:
            reply.parts += tuple(parts_of(line.whole("message", "content")))

    def calls(self, agent_type: str) -> Iterator[Call]:
        repo, uses = repo_of(self.project), Counter(answer.name for answer in self.answers)
        lacks_subagents = self.has_subagents and not (self.totals.latest or any(self.speaking))
        for place, answer in enumerate(self.answers):
            call, reply = answer.call, answer.call.reply
            if call.call_id and uses[answer.name] > 1:  # a relay may give one id to many answers
                call.call_id += f":{answer.answered or (call.session, place)}"
            call.project, call.repo = self.project, repo
            call.agent_type = call.agent and (self.agent_types.get(call.agent) or agent_type)
            reply.finish, usage = finish_of(reply.raw_finish), reply.usage
            set_times(call, answer.asked, answer.answered)
            # A count that is not final, and too small for the text, is that of the first event.
            output = usage.output if usage and not reply.raw_finish else None
            if usage and output is not None and answer.size > _MOST_BYTES_A_TOKEN * (output + 1):
                usage.add_caveat("placeholder_output")
                call.output_chars = answer.size
            elif usage and self.totals.lacks_a_compaction:
                usage.add_caveat("compactions_unlogged")
            if usage and self.has_side_calls and not self.totals.latest:
                usage.add_caveat("side_calls_unlogged")
            if usage and lacks_subagents:
                usage.add_caveat("subagents_unlogged")
            yield call
        for call in self.totals.latest.values():
            call.project, call.repo = self.project, repo
            if call.reply.usage:
                yield call


def _blocks(message: _Message) -> list[Content]:
    if isinstance(message.content, str):
        return [Content(text=Raw(strict_json(message.content)))]
    return message.content or []


def _note_limit(call: Call, notice: _Line) -> None:
    """Keep the client's notice on the call before it, if it tells of a plan's limit."""
    text = content_of(notice.whole("message", "content"))[0]
    if _LIMIT.search(text):
        reading = {"at": notice.timestamp and notice.timestamp.isoformat(), "message": text[:200]}
        call.limits = json.dumps([*json.loads(call.limits or "[]")[-20:], reading])


def _is_another(answer: _Answer, message: _Message) -> bool:
    """Whether a line is of a new call, though it has the id of one that was replied to."""
    usages = (_usage(counts) for counts in (answer.counts, message.usage) if counts)
    prompts = {usage.input for usage in usages if usage} - {None}
    return len(prompts) > 1 or answer.call.reply.raw_finish not in (None, "tool_use")


def _usage(counts: _Counts, line: _Line | None = None) -> Usage | None:
    """Nearly every call has one pass and no key that is unknown, and needs no general reading."""
    written, lifetimes = counts.cache_creation_input_tokens, counts.cache_creation or _NO_DETAILS
    passes, output = counts.iterations, counts.output_tokens
    is_unsummed = written is None or (not written and any(astuple(lifetimes)))
    usage: Usage | None
    if line and line.checked:
        usage = read_usage("anthropic", line.whole("message", "usage"))
    elif (
        is_unsummed
        or not output
        or (passes and list(map(_OF_A_PASS, passes)) != [_OF_A_PASS(counts)])
    ):
        usage = read_usage("anthropic", to_builtins(counts))
    else:
        return Usage(
            input_uncached=counts.input_tokens,
            cache_read=counts.cache_read_input_tokens,
            cache_write=written,
            cache_write_1h=lifetimes.ephemeral_1h_input_tokens,
            output=output,
            reasoning=(counts.output_tokens_details or _NO_DETAILS).thinking_tokens,
            web_searches=(counts.server_tool_use or _NO_DETAILS).web_search_requests,
            tier=counts.service_tier or None,
            speed=counts.speed or None,
            region=counts.inference_geo or None,
        )
    if usage and len(usage.passes) == 1:
        usage.passes = ()  # it only repeats the counts
    return usage if usage and (usage.input or usage.output or usage.unread) else None


def _merged(reply: Reply, new: Usage, *, is_final: bool) -> Usage:
    """Early lines hold partial counts, and may overstate the input, which the final one settles."""
    old = reply.usage or new
    for name in ["output"] if is_final and (new.input_uncached or new.input) else _GROWING:
        if (getattr(old, name) or 0) > (getattr(new, name) or 0):
            setattr(new, name, getattr(old, name))
    kept, other = (new, old) if is_final or not reply.raw_finish else (old, new)
    if other.unread:
        kept.add_unread(*other.unread.split(", "))
    return kept
