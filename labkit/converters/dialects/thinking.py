"""Switching thinking on and off, and how much of it to ask for, as an effort or a budget."""

from collections.abc import Iterable
from typing import Any, get_args

from labkit.converters.conversation import Effort
from labkit.converters.dialects.draft import RequestDraft
from labkit.records.jsontext import Json, dig, objects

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


def nearest_effort(effort: Effort, offered: Iterable[Effort]) -> Effort:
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


def _asks_for_thinking(draft: RequestDraft) -> bool | None:
    """Whether the request asks for thinking, or None if it does not say."""
    return next(
        (field.value != off for at, off in _SWITCHES.items() if (field := draft.find(at))), None
    )


def _effort(draft: RequestDraft) -> Effort | None:
    asked = [str(field.value).lower() for field in map(draft.find, _EFFORT_PATHS) if field]
    return next((effort for effort in EFFORTS if effort in asked), None)


def is_thinking(draft: RequestDraft) -> bool:
    asked, mode = _asks_for_thinking(draft), draft.dialect.thinking
    return mode == "mandatory" or (mode == "default" if asked is None else asked)


def thinking_switch(draft: RequestDraft, native: str) -> None:
    """Turn thinking on or off with the provider's `native` field, in place of any other's."""
    on, effort = _asks_for_thinking(draft), _effort(draft)
    foreign = {path.partition(".")[0] for path in _SWITCHES if draft.find(path)} - {native}
    if on and (draft.dialect.efforts or draft.get(native)):
        foreign.discard("reasoning_effort")  # this provider takes a level beside its switch
    spellings: Json = {
        "reasoning_effort": (effort or "medium") if on else "none",
        "thinking": {"type": "enabled" if on else "disabled"},
        "reasoning": {"effort": effort} if on and effort else {"enabled": on},
        "chat_template_kwargs": {"enable_thinking": on},
    }
    for key in sorted(foreign):
        draft.strip(draft.find(key), f"the provider turns thinking on and off with {native}")
    if foreign:
        present, value = draft.get(native), spellings[native]
        both = isinstance(present, dict) and isinstance(value, dict)
        draft.body[native] = value | present if both else present or value


def thinking(draft: RequestDraft, mode: str) -> None:
    """A model that always thinks gets the lowest effort in place of a request not to."""
    if mode != "mandatory":
        return
    for path, off in _SWITCHES.items():
        if (field := draft.find(path)) and field.value == off:
            offered = [effort for effort in draft.dialect.efforts or () if effort != "none"]
            lowest = nearest_effort("none", offered or ["low"])
            draft.remove(field, "the model cannot stop thinking, so it gets the least it allows")
            if path == _BUDGET:
                field.holder["thinkingLevel"] = lowest.upper()
            elif path.startswith("reasoning."):
                field.holder["effort"] = lowest
            elif offered and draft.protocol == "chat":
                draft.body["reasoning_effort"] = lowest
            if path == "thinking.type":
                del draft.body["thinking"]


def efforts(draft: RequestDraft, offered: tuple[Effort, ...]) -> None:
    for field in filter(None, map(draft.find, _EFFORT_PATHS)):
        asked = _effort(draft)
        if not offered:
            draft.remove(field, "the model takes no reasoning effort")
        elif asked and asked not in offered:
            nearest = nearest_effort(asked, offered)
            draft.put(field, nearest, f"the nearest effort that the model takes is {nearest}")


def min_budget(draft: RequestDraft, least: int) -> None:
    lowest_refused = 0 if draft.dialect.thinking == "mandatory" else 1
    field = draft.find(_BUDGET)
    if field and isinstance(field.value, int) and lowest_refused <= field.value < least:
        draft.put(field, least, f"raised to the model's smallest budget, {least}")


def max_budget(draft: RequestDraft, most: int) -> None:
    if (field := draft.find(_BUDGET)) and isinstance(field.value, int) and field.value > most:
        draft.put(field, most, f"lowered to the model's largest budget, {most}")


def chat_tools_with_thinking(draft: RequestDraft, _: bool) -> None:
    if draft.get("tools") and (field := draft.find("reasoning_effort")) and field.value != "none":
        draft.put(field, "none", "on Chat the model takes tools or reasoning; Responses takes both")


def thinking_control(draft: RequestDraft, control: str) -> None:
    """Turn a token budget into an effort, or the reverse, as the model needs."""
    if draft.protocol == "anthropic":
        _anthropic_control(draft, control)
        return
    budget, level = draft.find(_BUDGET), draft.find(_LEVEL)
    if budget and level:
        draft.remove(level if control == "budget" else budget, "give a budget or a level, not both")
    elif level and control == "budget":
        level.holder["thinkingBudget"] = BUDGETS[_effort(draft) or "medium"]
        draft.remove(level, "the model takes a budget, so the level became one")


def _anthropic_control(draft: RequestDraft, control: str) -> None:
    field, budget = draft.find("thinking"), draft.get("thinking.budget_tokens")
    if field and control == "effort" and isinstance(budget, int):
        draft.put(
            field, {"type": "adaptive"}, "the model takes an effort, so the budget became one"
        )
        if isinstance(config := draft.body.setdefault("output_config", {}), dict):
            config.setdefault("effort", effort_for(budget))
    elif field and control == "budget" and dig(field.value, "type") == "adaptive":
        limit = draft.get("max_tokens")
        limit = limit if type(limit) is int else 0  # it covers the answer too, which gets half
        budget = max(ANTHROPIC_MIN_BUDGET, min(BUDGETS[_effort(draft) or "medium"], limit // 2))
        if budget >= limit or _in_unsigned_turn(draft.get("messages")):
            draft.remove(field, "the model takes only a budget, and this request cannot have one")
        else:
            enabled = {"type": "enabled", "budget_tokens": budget}
            draft.put(field, enabled, "the model takes a budget, so the effort became one")


def _in_unsigned_turn(messages: Any) -> bool:
    """Whether the request goes on from a tool call that came with no thinking block."""
    kinds = [b.get("type") for m in objects(messages)[-2:] for b in objects(m.get("content"))]
    return "tool_use" in kinds and "thinking" not in kinds
