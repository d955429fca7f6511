"""Put a conversation's turns in an order that the target accepts, each result after its call."""

import re
from collections.abc import Iterator
from typing import Any

from labkit.converters.conversation import (
    Conversation,
    Foreign,
    Media,
    Message,
    Node,
    TextPart,
    Thought,
    Tool,
    ToolResult,
    ToolUse,
)
from labkit.converters.identifiers import fresh_id
from labkit.converters.losses import Loss
from labkit.converters.requests.templates import Format, template_for

NO_RESULT = "No result was recorded for this call."
OPENING = "(The conversation starts here.)"


def _turns(conversation: Conversation) -> Iterator[Message]:
    """Every item as a message. The assistant's consecutive items are one."""
    turn = None
    for item in conversation.messages:
        if not isinstance(item, Message):
            role: Any = "assistant" if isinstance(item, ToolUse | Thought | Foreign) else "user"
            item = Message(role=role, parts=[item], source=item.source, losses=item.losses)
        if turn and turn.role == item.role == "assistant":
            turn.parts += item.parts
        else:
            turn = item
            yield turn


def pair_tool_results(conversation: Conversation) -> None:
    """Give each tool call one result, in a user message that directly follows the call."""
    turns = list(_turns(conversation))
    answers = _results_by_call(turns)
    conversation.messages = []
    for turn in turns:
        conversation.messages.append(turn)
        results: list[Node] = []
        for use in _tool_calls(turn):
            if use not in answers:
                use.report("unanswered_call", "no result answers this call")
            result = answers.get(use) or ToolResult(parts=[TextPart(NO_RESULT)])
            if result.name != use.name:
                result.drop("name", reason="it is not the name of the call")
            result.name = use.name
            results.append(result)
        if results:
            conversation.messages.append(Message(parts=results))


def _tool_calls(turn: Message) -> list[ToolUse]:
    return turn.nodes(ToolUse) if turn.role == "assistant" else []


def _results_by_call(turns: list[Message]) -> dict[ToolUse, ToolResult]:
    """Take the results out of the turns, and match each to an earlier call."""
    answers = {}
    waiting: list[ToolUse] = []  # the calls with no result yet, those of the latest turn first
    just_made: list[ToolUse] = []  # the calls that only results have followed so far
    for turn in turns:
        uses = _tool_calls(turn)
        parts, turn.parts = turn.parts, []
        for part in parts:
            if not isinstance(part, ToolResult):
                turn.parts.append(part)
                just_made = []
            elif use := _call_answered_by(part, waiting):
                waiting.remove(use)
                answers[use] = part
                if use not in just_made:
                    part.report("order", "moved up to follow its call")
            else:
                part.report("orphan_result", "no earlier call has this result")
                turn.parts += part.parts  # what it says stays, as the user's words
        waiting[:0] = uses
        just_made += uses
        if parts and not turn.parts:
            turn.source = ""  # it held only results, so leaving it out is no loss
    return answers


def _call_answered_by(result: ToolResult, waiting: list[ToolUse]) -> ToolUse | None:
    """The first call with the result's id or, where either of them has no id, with its name."""
    if result.id or not result.name:
        for use in waiting:
            if (use.id or "") == (result.id or ""):
                return use
    for use in waiting:
        if use.name == result.name and not (use.id and result.id):
            return use
    return None


def fit_to_target(conversation: Conversation, target: Format) -> None:
    """Drop what the target cannot hold, and order and name the rest as it demands."""

    def accepted(parts: list[Node], role: str) -> list[Node]:
        return [part for part in parts if _target_accepts(part, role, target)]

    for result in conversation.nodes(ToolResult):
        result.parts = accepted(result.parts, "user")
    conversation.system = accepted(conversation.system, "system")
    messages: list[Any] = []
    for message in conversation.nodes(Message):
        role = "system" if message.role == "developer" else message.role
        had_only_text = all(isinstance(part, TextPart) for part in message.parts)
        message.parts = accepted(message.parts, role)
        opens = message.role == "system" and not (messages or conversation.system)
        if all(isinstance(part, Thought) for part in message.parts):
            if message.source and (message.parts or had_only_text):
                message.report("empty", "the message is empty, so it is left out")
        elif opens or (role == "system" and target.alternates):
            if messages:
                message.report("system_position", "moved to the system prompt")
            conversation.system += message.parts
        elif messages and messages[-1].role == role and (target.alternates or role == "assistant"):
            messages[-1].parts += message.parts
        else:
            messages.append(message)
    if messages and messages[-1].role == "assistant":
        reason = "vendors differ on whether a last assistant message is continued or answered"
        messages[-1].report("prefill", reason)
    if not messages or (target.alternates and messages[0].role != "user"):
        path = messages[0].source if messages else target.required_keys[0]
        reason = "the target needs a user message first, so one was added"
        conversation.losses.append(Loss(path, reason, "added"))
        messages.insert(0, Message(parts=[TextPart(OPENING)]))
    conversation.messages = messages
    _rename_tools(conversation, target.name_pattern)
    _assign_call_ids(conversation, target.id_pattern)


def _target_accepts(part: Node, role: str, target: Format) -> bool:
    """Whether the target takes this part from this role. If not, the loss is reported."""
    template = template_for(part, target.roles[role])
    if isinstance(part, Thought):
        if template and part.text and not part.nodes(Foreign):
            return True
        part.report("reasoning", "reasoning can be replayed only to the vendor that wrote it")
    elif isinstance(part, TextPart) and not (part.text.strip() if target.alternates else part.text):
        if part.text or part.cache or part.breakpoint:
            part.report("empty", "the target rejects blank text")
    elif template:
        return True
    elif isinstance(part, Media):
        part.report("content", "the target cannot take this file, or not in this place")
    else:
        part.report("content", "it has no counterpart in the target, or not in this place")
    return False


def _rename_tools(conversation: Conversation, pattern: str) -> None:
    """Rename the tools whose names the target does not allow, in their calls too."""
    named = [*conversation.nodes(Tool), *conversation.nodes(ToolUse)]
    taken = {node.name for node in named}
    renamed: dict[str | None, str] = {}
    for node in named:
        if not re.fullmatch(pattern, node.name, re.ASCII):
            legal = re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", node.name, flags=re.ASCII)
            if legal in taken or not re.fullmatch(pattern, legal):
                legal = f"{legal[:54]}_{fresh_id(node.name, ())}"
            node.name = renamed.setdefault(node.name, legal)
            taken.add(node.name)
            node.report("id", "the target does not allow this name", "name")
    conversation.forced = renamed.get(conversation.forced, conversation.forced)


def _assign_call_ids(conversation: Conversation, pattern: str) -> None:
    """Give each call an id that is legal and unique. The results are in the same order."""
    uses = conversation.nodes(ToolUse)
    taken, used = {use.id for use in uses}, set[str]()
    for place, (use, result) in enumerate(zip(uses, conversation.nodes(ToolResult), strict=True)):
        if not re.fullmatch(pattern, use.id or "", re.ASCII) or use.id in used:
            why = "repeated, or not allowed by the target" if use.id else "missing"
            use.report("id", f"the call's id is {why}, so it gets a new one", "id")
            use.id = fresh_id(f"{place}:{use.id}", taken)
            taken.add(use.id)
        if result.id and result.id != use.id:
            result.report("id", "changed to match its call's id", "id")
        used.add(use.id)
        result.id, result.name = use.id, use.name
        result.paths.pop("name", None)  # the link is kept, by whichever means
