"""Put a conversation's turns in an order that the target accepts, each result after its call."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from labkit.converters.conversation import (
    Conversation,
    Foreign,
    Media,
    Message,
    Node,
    Source,
    TextPart,
    Thought,
    Tool,
    ToolResult,
    ToolUse,
)
from labkit.converters.identifiers import fresh_id
from labkit.converters.requests.losses import Losses
from labkit.converters.requests.templates import Format, shape_for

NO_RESULT = "No result was recorded for this call."
OPENING = "(The conversation starts here.)"


def _turns(conversation: Conversation) -> Iterator[Message]:
    """Every item as a message. The assistant's consecutive items are one."""
    turn = None
    for item in conversation.messages:
        if not isinstance(item, Message):
            role: Any = "assistant" if isinstance(item, ToolUse | Thought | Foreign) else "user"
            item = Message(role=role, parts=[item], source=Source(item.source.path))
        if turn and turn.role == item.role == "assistant":
            turn.parts += item.parts
        else:
            turn = item
            yield turn


def pair_tool_results(conversation: Conversation, losses: Losses) -> None:
    """Give each tool call one result, in a user message that directly follows the call."""
    turns = list(_turns(conversation))
    answers = _results_by_call(turns, losses)
    conversation.messages = []
    for turn in turns:
        conversation.messages.append(turn)
        uses = turn.nodes(ToolUse) if turn.role == "assistant" else []
        for use in uses:
            if use not in answers:
                losses.add(use.source.path, "unanswered_call", "no result answers this call")
                answers[use] = ToolResult(parts=[TextPart(text=NO_RESULT)])
            if answers[use].name != use.name:
                losses.drop(answers[use], "name", reason="it is not the name of the call")
            answers[use].name = use.name
        if uses:
            conversation.messages.append(Message(parts=[answers[use] for use in uses]))


def _results_by_call(turns: list[Message], losses: Losses) -> dict[Node, ToolResult]:
    """Take the results out of the turns, and match each to a call by id or else by name."""
    answers: dict[Node, ToolResult] = {}
    waiting: dict[tuple[str, str], deque[ToolUse]] = {}
    just_made: set[Node] = set()  # calls that only results have followed so far
    for turn in turns:
        uses = turn.nodes(ToolUse) if turn.role == "assistant" else []
        parts, turn.parts = turn.parts, []
        for part in parts:
            if not isinstance(part, ToolResult):
                turn.parts.append(part)
                just_made = set()
            elif use := _match_to_call(part, waiting, answers):
                if use not in just_made:
                    losses.add(part.source.path, "order", "moved up to follow its call")
            else:
                losses.add(part.source.path, "orphan_result", "no earlier call has this result")
                turn.parts += part.parts  # what it says stays, as the user's words
        latest = defaultdict[tuple[str, str], deque[ToolUse]](deque)
        for use in uses:
            latest["id", use.id or ""].append(use)
            latest["name", use.name].append(use)
        waiting |= latest
        just_made |= set(uses)
        if turn.parts != parts and not turn.parts:
            turn.source = Source()  # it held only results, so leaving it out is no loss
    return answers


def _match_to_call(
    result: ToolResult,
    waiting: dict[tuple[str, str], deque[ToolUse]],
    answers: dict[Node, ToolResult],
) -> ToolUse | None:
    """Give a result to the first unanswered call with its id or name, and return that call."""
    by_id, by_name = ("id", result.id or ""), ("name", result.name or "")
    for key in (by_id, by_name) if result.id or not result.name else (by_name,):
        queue = waiting.get(key, deque())
        while queue and queue[0] in answers:
            queue.popleft()
        if queue and (key == by_id or not (result.id and queue[0].id)):
            answers[queue[0]] = result
            return queue[0]
    return None


def fit_to_target(
    conversation: Conversation, target: Format, keeps_reasoning: bool, losses: Losses
) -> None:
    """Drop what the target cannot hold, and order and name the rest as it demands."""

    def accepted(parts: list[Node], role: str) -> list[Node]:
        return [
            part for part in parts if _target_accepts(part, role, target, keeps_reasoning, losses)
        ]

    for result in conversation.nodes(ToolResult):
        result.parts = accepted(result.parts, "user")
    conversation.system = accepted(conversation.system, "system")
    messages: list[Message] = []
    for message in conversation.nodes(Message):
        is_system = message.role in ("system", "developer")
        had_parts = any(not isinstance(part, TextPart) for part in message.parts)
        message.parts = accepted(message.parts, "system" if is_system else message.role)
        if all(isinstance(part, Thought) for part in message.parts):
            if message.source.path and (message.parts or not had_parts):
                losses.add(message.source.path, "empty", "the message is empty, so it is left out")
        elif is_system and (
            target.alternates
            or (not (messages or conversation.system) and message.role == "system")
        ):
            if messages:
                losses.add(message.source.path, "system_position", "moved to the system prompt")
            conversation.system += message.parts
        elif (
            messages
            and messages[-1].role == message.role
            and (target.alternates or message.role == "assistant")
        ):
            messages[-1].parts += message.parts
        else:
            messages.append(message)
    if messages and messages[-1].role == "assistant":
        reason = "vendors differ on whether a last assistant message is continued or answered"
        losses.add(messages[-1].source.path, "prefill", reason)
    if not messages or (target.alternates and messages[0].role != "user"):
        path = messages[0].source.path if messages else target.required_keys[0]
        losses.add(path, "added", "the target needs a user message first, so one was added")
        messages.insert(0, Message(parts=[TextPart(text=OPENING)]))
    conversation.messages = list(messages)
    _rename_tools(conversation, target.name_pattern, losses)
    _assign_call_ids(conversation, target.id_pattern, losses)


def _target_accepts(
    part: Node, role: str, target: Format, keeps_reasoning: bool, losses: Losses
) -> bool:
    """Whether the target takes this part from this role. If not, the loss is reported."""
    path, shaped = part.source.path, shape_for(part, target.roles[role])
    if isinstance(part, Thought):
        if (
            shaped
            and keeps_reasoning
            and part.text
            and all(isinstance(p, TextPart) for p in part.parts)
        ):
            return True
        losses.add(path, "reasoning", "reasoning can be replayed only to the vendor that wrote it")
    elif isinstance(part, TextPart) and not (part.text.strip() if target.alternates else part.text):
        if part.text or part.cache or part.breakpoint:
            losses.add(path, "empty", "the target rejects blank text")
    elif shaped:
        return True
    elif isinstance(part, Media):
        losses.add(path, "content", "the target cannot take this file, or not in this place")
    else:
        losses.add(path, "content", "it has no counterpart in the target, or not in this place")
    return False


def _rename_tools(conversation: Conversation, pattern: str, losses: Losses) -> None:
    """Rename the tools whose names the target does not allow, in their calls too."""
    named = [*conversation.nodes(Tool), *conversation.nodes(ToolUse)]
    taken, renamed = {node.name for node in named}, dict[str, str]()
    for node in named:
        if not re.fullmatch(pattern, node.name, re.ASCII):
            if node.name not in renamed:
                legal = re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", node.name, flags=re.ASCII)
                if legal in taken or not re.fullmatch(pattern, legal):
                    legal = f"{legal[:54]}_{fresh_id(node.name, ())}"
                taken.add(renamed.setdefault(node.name, legal))
            node.name = renamed[node.name]
            losses.add(node.path("name"), "id", "the target does not allow this name")
    conversation.forced = conversation.forced and renamed.get(
        conversation.forced, conversation.forced
    )


def _assign_call_ids(conversation: Conversation, pattern: str, losses: Losses) -> None:
    """Give each call an id that is legal and unique. The results are in the same order."""
    uses = conversation.nodes(ToolUse)
    taken, used = {use.id for use in uses}, set[str]()
    for place, (use, result) in enumerate(zip(uses, conversation.nodes(ToolResult), strict=True)):
        if not re.fullmatch(pattern, use.id or "", re.ASCII) or use.id in used:
            why = "repeated, or not allowed by the target" if use.id else "missing"
            losses.add(use.path("id"), "id", f"the call's id is {why}, so it gets a new one")
            use.id = fresh_id(f"{place}:{use.id}", taken)
            taken.add(use.id)
        if result.id and result.id != use.id:
            losses.add(result.path("id"), "id", "changed to match its call's id")
        used.add(use.id)
        result.id, result.name = use.id, use.name
        result.source.paths.pop("name", None)  # the link is kept, by whichever means
