"""The limits of a client, and the checks that save sending a request which would fail."""

import warnings
from dataclasses import dataclass
from functools import cache

from labkit.assemblers.errors import failure
from labkit.converters.providers import Dialect, find_provider
from labkit.readers.tokens import estimate_prompt
from labkit.records import Error, LabkitError
from labkit.records.jsontext import Json, dig
from labkit.transport.requests import ENDPOINTS

_OUTPUT_LIMITS = " ".join(
    ["max_tokens max_completion_tokens", *(row.get("limit", "") for row in ENDPOINTS.values())]
)
_THINKING_BUDGETS = (
    "thinking.budget_tokens thinking_budget_tokens reasoning.max_tokens "
    "generationConfig.thinkingConfig.thinkingBudget "
    "additionalModelRequestFields.thinking.budget_tokens"
)
_THINKING_SWITCHES = (
    "thinking.type reasoning.enabled reasoning.effort reasoning_effort think "
    "chat_template_kwargs.enable_thinking generationConfig.thinkingConfig.thinkingLevel "
    f"additionalModelRequestFields.thinking.type {_THINKING_BUDGETS}"
)
_OFF = (False, "none", "disabled")  # a budget of 0 equals False
_ANSWER = 1024  # tokens left for the answer above a thinking budget
_SMALLEST_WINDOW = 4096  # a shorter prompt is not worth loading the price snapshot for


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How fast a `Client` may call one model, and what it checks before it sends a request.

    Args:
        concurrency: The most attempts in flight at once.
        interval: The least time between the starts of two attempts, in seconds.
        context_window: A prompt that is estimated at more tokens than this is not sent.
        output_floor: A reasoning model's output limit is raised to this many tokens, with a
            warning, so that reasoning cannot use all of it. 0 turns that off.
        tokens_per_second: A cautious speed of output, for the warning that a call which is not
            streamed may outlast its timeout.
    """

    concurrency: int | None = None
    interval: float = 0.0
    context_window: int | None = None
    output_floor: int = 4096
    tokens_per_second: float = 35.0

    def __post_init__(self) -> None:
        sizes = (self.concurrency, self.context_window, self.tokens_per_second)
        positive = all(size is None or size > 0 for size in sizes)
        if not (positive and self.interval >= 0 and self.output_floor >= 0):
            raise LabkitError(f"limits must be above 0, or 0 for an interval or floor: {self}")


def preflight(
    body: Json, provider: str | None, limits: Limits, timeout: float
) -> tuple[Json, Error | None]:
    """The body to send, or the reason not to. What may go wrong, but need not, is a warning."""
    if refusal := _check_window(body, provider, limits):
        return body, refusal
    path, limit = _number(body, _OUTPUT_LIMITS)
    budget = _number(body, _THINKING_BUDGETS)[1]
    too_low = 0 < limit < limits.output_floor or 0 < limit <= budget
    if too_low and limits.output_floor and _thinks(body, provider):
        raised = max(limits.output_floor, budget + _ANSWER)
        _warn(f"{path} was raised from {limit} to {raised}, or thinking could use all of it")
        body, limit = with_field(body, path, raised), raised
    seconds = limit / limits.tokens_per_second
    if seconds > timeout and not body.get("stream"):
        _warn(f"{limit} tokens may take {seconds:.0f} s, over the {timeout:g} s timeout; stream it")
    return body, None


def output_limit(body: Json) -> int:
    """The most tokens that a request allows its reply, or 0 if it does not say."""
    return _number(body, _OUTPUT_LIMITS)[1]


def dialect_of(provider: str | None, model: str) -> Dialect:
    """A provider that the catalogue lacks is taken to follow the protocol."""
    try:
        return find_provider(provider or "", model=model).dialect
    except LabkitError:
        return Dialect()


def _check_window(body: Json, provider: str | None, limits: Limits) -> Error | None:
    size = estimate_prompt(body) or 0
    stated = limits.context_window or _number(body, "options.num_ctx")[1]
    if stated and size > stated:
        problem = f"not sent: the prompt is about {size} tokens, and the window is {stated}"
        return failure("context_overflow", problem)
    if not stated and size > _SMALLEST_WINDOW:
        listed = _listed_window(provider, str(body.get("model")))
        if listed and size > listed:  # the catalogue does not know of an account's larger window
            _warn(f"the prompt is about {size} tokens, and the listed window is {listed}")
    return None


@cache
def _listed_window(provider: str | None, model: str) -> int | None:
    from labkit.billing import price_of  # it loads pandas, which most clients never need

    price = price_of(model, provider=provider)
    return price.context_window if price else None


def _thinks(body: Json, provider: str | None) -> bool:
    habit = dialect_of(provider, str(body.get("model"))).thinking
    values = (dig(body, *path.split(".")) for path in _THINKING_SWITCHES.split())
    asked = next((value not in _OFF for value in values if value is not None), habit == "default")
    return habit == "mandatory" or asked


def _number(body: Json, paths: str) -> tuple[str, int]:
    found = ((path, dig(body, *path.split("."))) for path in paths.split())
    return next(((path, n) for path, n in found if isinstance(n, int) and n > 0), ("", 0))


def with_field(body: Json, path: str, value: int) -> Json:
    """A copy in which the field with this dotted name is set."""
    name, _, rest = path.partition(".")
    return body | {name: with_field(body.get(name) or {}, rest, value) if rest else value}


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)
