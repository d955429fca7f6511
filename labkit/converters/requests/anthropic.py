"""Adjust a conversation to what Anthropic Messages accepts."""

from labkit.converters.conversation import (
    Cacheable,
    Conversation,
    Message,
    Node,
    TextPart,
    Tool,
    ToolResult,
)
from labkit.converters.dialects.history import MAX_BREAKPOINTS
from labkit.converters.dialects.thinking import ANTHROPIC_MIN_BUDGET
from labkit.converters.losses import Loss
from labkit.converters.providers import Dialect
from labkit.converters.requests import common
from labkit.converters.requests.schemas import restrict_for_anthropic

DEFAULT_MAX_TOKENS = 4096


def arrange(conversation: Conversation, dialect: Dialect) -> None:
    common.arguments_as_objects(conversation)
    if conversation.max_tokens is None:
        conversation.max_tokens = DEFAULT_MAX_TOKENS + (conversation.budget or 0)
        reason = "the target needs an output limit, so one was chosen"
        conversation.losses.append(Loss("max_tokens", reason, "added"))
    if conversation.parallel is False and not (conversation.choice or conversation.forced):
        conversation.choice = "auto"
    if conversation.stop and not all(stop.strip() for stop in conversation.stop):
        conversation.stop = [stop for stop in conversation.stop if stop.strip()] or None
        conversation.report("setting", "the target takes no stop sequence of white space", "stop")
    last = conversation.nodes(Message)[-1]
    end = last.parts[-1]
    if last.role == "assistant" and isinstance(end, TextPart):
        end.text = end.text.rstrip()  # the prefill's loss covers this
    mid_turn = last.role == "assistant" or isinstance(last.parts[0], ToolResult)
    _thinking(conversation, conversation.max_tokens, mid_turn)
    _schemas(conversation)
    _cache_breakpoints(conversation)


def _thinking(conversation: Conversation, limit: int, mid_turn: bool) -> None:
    def report(reason: str) -> None:
        conversation.report("effort", reason, "budget", "effort", "thinking")

    if conversation.effort == "none":
        conversation.thinking, conversation.effort = "disabled", None
        return
    if conversation.effort == "minimal":
        conversation.effort = "low"
        report("the target's lowest effort is low")
    if not (conversation.thinking or conversation.effort):
        return
    budget = conversation.budget and min(max(conversation.budget, ANTHROPIC_MIN_BUDGET), limit - 1)
    if conversation.forced or conversation.choice == "required":
        obstacle = "the target cannot think when a tool call is forced"
    elif budget and mid_turn:
        obstacle = "the target cannot start to think inside a turn that it did not sign"
    elif budget is not None and budget < ANTHROPIC_MIN_BUDGET:
        obstacle = "the output limit leaves no room for the target's smallest budget"
    else:
        if budget != conversation.budget:
            report("the budget must be 1,024 or more, and below the limit")
        conversation.thinking, conversation.budget = "enabled" if budget else "adaptive", budget
        return
    conversation.thinking = conversation.budget = None
    report(obstacle)


def _schemas(conversation: Conversation) -> None:
    conversation.answer_strict = None  # the target always enforces an answer's schema
    _restrict(conversation, "answer_schema")
    for tool in conversation.nodes(Tool):
        tool.schema = {"type": "object"} | (tool.schema or {"properties": {}})
        if tool.strict:
            _restrict(tool, "schema")


def _restrict(node: Node, field: str) -> None:
    if changed := restrict_for_anthropic(getattr(node, field)):
        reason = "the target cannot enforce some of the schema's keywords"
        node.report("schema", reason, field, value=", ".join(changed))


def _cache_breakpoints(conversation: Conversation) -> None:
    for result in conversation.nodes(ToolResult):
        for part in result.parts:  # the breakpoint belongs on the result, not inside it
            if (part.cache or part.breakpoint) and not result.cache:
                result.cache, part.cache = part.cache or {"type": "ephemeral"}, None
                result.paths["cache"] = part.path("cache")
    for node in conversation.nodes(Cacheable):
        if node.breakpoint:
            node.cache = node.cache or {"type": "ephemeral"}
            node.drop("breakpoint", reason="it becomes a breakpoint that lasts five minutes")
    marked = [node for node in conversation.walk() if getattr(node, "cache", None)]
    for node in marked[:-MAX_BREAKPOINTS]:
        node.drop("cache", reason="a request has at most four cache breakpoints")
