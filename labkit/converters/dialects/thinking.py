"""Switching thinking on and off, and how much of it to ask for, as an effort or a budget."""

from collections.abc import Collection
from typing import get_args

from labkit.converters.conversation import Effort
from labkit.converters.dialects.editing import Request
from labkit.records.jsontext import Json

EFFORTS: tuple[Effort, ...] = get_args(Effort)
# No vendor publishes a rate between the two.
BUDGETS = {
    "none": 0,
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16384,
    "xhigh": 24576,
    "max": 24576,
}
ANTHROPIC_MIN_BUDGET = 1024


def effort_for(budget: float) -> Effort:
    """The lowest of the three efforts that every vendor knows whose budget covers this one."""
    if budget <= BUDGETS["low"]:
        return "low"
    return "medium" if budget <= BUDGETS["medium"] else "high"


def nearest_effort(effort: Effort, offered: Collection[Effort]) -> Effort:
    """Of two that are as near, the higher, so that thinking is never switched off by rounding."""
    wanted = EFFORTS.index(effort)
    return min(offered, key=lambda each: abs(EFFORTS.index(each) - wanted - 0.1))


_BUDGET = "generationConfig.thinkingConfig.thinkingBudget"
_LEVEL = "generationConfig.thinkingConfig.thinkingLevel"
_EFFORT_PATHS = ("reasoning_effort", "reasoning.effort", "output_config.effort", _LEVEL)
# Each place that can switch thinking, with the value that means off.
_SWITCHES = {
    "thinking.type": "disabled",
    "reasoning.enabled": False,
    "chat_template_kwargs.enable_thinking": False,
    "reasoning_effort": "none",
    "reasoning.effort": "none",
    "reasoning.max_tokens": 0,
    _BUDGET: 0,
}


def _asks_for_thinking(request: Request) -> bool | None:
    """Whether the request asks for thinking, or None if it does not say."""
    for path, off in _SWITCHES.items():
        if switch := request[path]:
            return bool(switch.value != off)
    return None


def _effort(request: Request) -> Effort | None:
    """The lowest effort that the request asks for in any field."""
    asked = [str(field.value).lower() for path in _EFFORT_PATHS if (field := request[path])]
    return next((effort for effort in EFFORTS if effort in asked), None)


def is_thinking(request: Request) -> bool:
    asked, mode = _asks_for_thinking(request), request.dialect.thinking
    return mode == "mandatory" or (mode == "default" if asked is None else asked)


def thinking_switch(request: Request, native: str) -> None:
    """Turn thinking on or off with the provider's `native` field, in place of any other's."""
    on, effort = _asks_for_thinking(request), _effort(request)
    present = request.get(native)
    foreign = {path.partition(".")[0] for path in _SWITCHES if request[path]} - {native}
    if on and (request.dialect.efforts or present):
        foreign.discard("reasoning_effort")  # this provider takes a level beside its switch
    switches: Json = {
        "reasoning_effort": (effort or "medium") if on else "none",
        "thinking": {"type": "enabled" if on else "disabled"},
        "reasoning": {"effort": effort} if on and effort else {"enabled": on},
        "chat_template_kwargs": {"enable_thinking": on},
    }
    for key in sorted(foreign):
        request[key].remove_unused(f"the provider turns thinking on and off with {native}")
    if foreign:
        value = switches[native]
        are_objects = isinstance(present, dict) and isinstance(value, dict)
        request[native].set(value | present if are_objects else present or value)


def thinking(request: Request, mode: str) -> None:
    """A model that always thinks gets the lowest effort in place of a request not to."""
    offered = [effort for effort in request.dialect.efforts or () if effort != "none"]
    lowest = nearest_effort("none", offered or ["low"])
    for path, off in _SWITCHES.items():
        if mode == "mandatory" and request.get(path) == off:
            request[path].remove("the model cannot stop thinking, so it gets the least it allows")
            if path == _BUDGET:
                request[_LEVEL].set(lowest.upper())
            elif path.startswith("reasoning."):
                request["reasoning.effort"].set(lowest)
            elif offered and request.protocol == "chat":
                request["reasoning_effort"].set(lowest)
            if path == "thinking.type":
                request["thinking"].remove()


def efforts(request: Request, offered: Collection[Effort]) -> None:
    for path in _EFFORT_PATHS:
        if not offered:
            request[path].remove("the model takes no reasoning effort")
        elif request[path] and (asked := _effort(request)) and asked not in offered:
            nearest = nearest_effort(asked, offered)
            request[path].set(nearest, f"the nearest effort that the model takes is {nearest}")


def min_budget(request: Request, least: int) -> None:
    lowest_refused = 0 if request.dialect.thinking == "mandatory" else 1
    budget = request[_BUDGET]
    if isinstance(budget.value, int) and lowest_refused <= budget.value < least:
        budget.set(least, f"raised to the model's smallest budget, {least}")


def max_budget(request: Request, most: int) -> None:
    budget = request[_BUDGET]
    if isinstance(budget.value, int) and budget.value > most:
        budget.set(most, f"lowered to the model's largest budget, {most}")


def chat_tools_with_thinking(request: Request, _: bool) -> None:
    effort = request["reasoning_effort"]
    if request.get("tools") and effort.value not in (None, "none"):
        effort.set("none", "on Chat the model takes tools or reasoning; Responses takes both")


def thinking_control(request: Request, control: str) -> None:
    """Turn a token budget into an effort, or the reverse, as the model needs."""
    budget, level = request[_BUDGET], request[_LEVEL]
    if request.protocol == "anthropic":
        _anthropic_control(request, control)
    elif budget and level:
        unwanted = level if control == "budget" else budget
        unwanted.remove("give a budget or a level, not both")
    elif level and control == "budget":
        budget.set(_budget_for_effort(request))
        level.remove("the model takes a budget, so the level became one")


def _budget_for_effort(request: Request) -> int:
    return BUDGETS[_effort(request) or "medium"]


def _anthropic_control(request: Request, control: str) -> None:
    field, effort = request["thinking"], request["output_config.effort"]
    budget = field.get("budget_tokens")
    if control == "effort" and isinstance(budget, int):
        field.set({"type": "adaptive"}, "the model takes an effort, so the budget became one")
        effort.set(effort.value or effort_for(budget))
    elif control == "budget" and field.get("type") == "adaptive":
        limit = request.get("max_tokens")
        limit = limit if type(limit) is int else 0  # it covers the answer too, which gets half
        budget = max(ANTHROPIC_MIN_BUDGET, min(_budget_for_effort(request), limit // 2))
        last_turn = list(request["messages"])[-2:]
        kinds = [block.get("type") for message in last_turn for block in message["content"]]
        # Thinking cannot start after a tool call that came with no thinking block.
        if budget >= limit or ("tool_use" in kinds and "thinking" not in kinds):
            field.remove("the model takes only a budget, and this request cannot have one")
        else:
            enabled = {"type": "enabled", "budget_tokens": budget}
            field.set(enabled, "the model takes a budget, so the effort became one")
