"""Whether to try a failed request again, and when. The client and the simulation both ask here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from labkit.assemblers.errors import LASTING, TRANSIENT
from labkit.records import Call, Error, LabkitError

LARGEST_REPEAT = 16 * 2**20  # bytes; an undecodable reply larger than this is not bought again


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """Which failed requests are tried again, and how long to wait first.

    Give one to `Client`, or to `simulate_retries`. Times are in seconds.

    Args:
        attempts: The most attempts of one request, the first included.
        retries: The classes of error to try again, such as "server" and "rate_limit".
        never: HTTP statuses that are not tried again, whatever their class.
        budgets: Fewer attempts for some classes, as `{class: attempts}`.
        should_retry: Which values of the server's `x-should-retry` header are obeyed.
        restarts: Whether to repeat a request after the caller has seen some of its output.
        base: The first backoff. Each later one is twice as long.
        cap: The longest backoff, before jitter.
        jitter: The least and the most that is added to a backoff at random, as shares of it.
        added_jitter: Up to this many seconds are added to every wait.
        hint: What to do with the wait that the server asks for: "follow" it, take it as a "floor"
            under the backoff, or "ignore" it.
        hint_jitter: Up to this share is added to the server's wait.
        hint_cap: The longest wait that the server may ask for.
        over_cap: When it asks for more: "stop" trying, "shorten" the wait, or "ignore" it.
        inner: The policy of an SDK whose own retries run inside each attempt.
    """

    attempts: int = 3
    retries: frozenset[str] = TRANSIENT - {"rate_limit"}
    never: frozenset[int] = frozenset({429})
    budgets: tuple[tuple[str, int], ...] = (("billed_decode", 2),)
    should_retry: frozenset[bool] = frozenset({False})
    restarts: bool = False

    base: float = 0.5
    cap: float = 30.0
    jitter: tuple[float, float] = (-0.25, 0.0)
    added_jitter: float = 0.0

    hint: Literal["follow", "floor", "ignore"] = "follow"
    hint_jitter: float = 0.0
    hint_cap: float = 300.0
    over_cap: Literal["stop", "shorten", "ignore"] = "stop"

    inner: "RetryPolicy | None" = None

    def __post_init__(self) -> None:
        # Lists, sets and dicts are natural to pass, and would make the policy unhashable.
        try:
            least, most = self.jitter
            vars(self).update(
                retries=frozenset(self.retries),
                never=frozenset(self.never),
                should_retry=frozenset(self.should_retry),
                budgets=tuple(sorted(dict(self.budgets).items())),
                jitter=(least, most),
            )
        except (TypeError, ValueError):
            problem = "retries, never, should_retry and budgets are collections, and jitter a pair"
            raise LabkitError(f"retry policy: {problem}") from None
        unknown = self.retries.union(dict(self.budgets)) - TRANSIENT - LASTING
        sizes = (self.base, self.cap, self.added_jitter, self.hint_jitter, self.hint_cap)
        checks = {
            f"{sorted(map(str, unknown))} are not error classes": not unknown,
            "attempts must be at least 1": self.attempts >= 1,
            "times and shares cannot be negative": all(size >= 0 for size in sizes),
            "jitter is (least, most), from -1 up": -1 <= least <= most,
            "hint is follow, floor or ignore": self.hint in ("follow", "floor", "ignore"),
            "over_cap is stop, shorten or ignore": self.over_cap in ("stop", "shorten", "ignore"),
        }
        for rule, holds in checks.items():
            if not holds:
                raise LabkitError(f"retry policy: {rule}")


DEFAULT_RETRY = RetryPolicy()
RECOMMENDED_RETRY = RetryPolicy(retries=TRANSIENT, never=frozenset(), over_cap="shorten")
PRESETS = {"default": DEFAULT_RETRY, "recommended": RECOMMENDED_RETRY}


class Failure(NamedTuple):
    """What the decision needs to know about one failed attempt."""

    error: Error
    status: int | None = None
    delivered: bool = False  # the caller has already seen some of this attempt's output
    should_retry: bool | None = None  # the `x-should-retry` header
    size: int = 0  # of the response's body, in bytes

    @classmethod
    def of(cls, call: Call, *, delivered: bool = False) -> "Failure":
        assert call.reply.error, "the call did not fail"
        header = call.headers.get("x-should-retry", "").strip().lower()
        advice = {"true": True, "false": False}.get(header)
        return cls(call.reply.error, call.status, delivered, advice, len(call.body or b""))


def decide(policy: RetryPolicy, failures: Sequence[Failure], draw: float) -> float | None:
    """The seconds until the next attempt, or None to hand the error to the caller.

    `failures` are the attempts of one request so far, oldest first. `draw` is a uniform random
    number in [0, 1). It moves the wait, never whether there is one.
    """
    if policy.inner is None:
        return _wait(policy, failures, draw) if _may_retry(policy, failures) else None
    surfaced: list[Failure] = []  # the outer loop sees only what the inner one gives up on
    start = 0
    for end, failure in enumerate(failures, 1):
        wait = decide(policy.inner, failures[start:end], draw)
        if wait is None:
            surfaced.append(failure)
            start = end
    return decide(replace(policy, inner=None), surfaced, draw) if wait is None else wait


def _may_retry(policy: RetryPolicy, failures: Sequence[Failure]) -> bool:
    last = failures[-1]
    kind = last.error.kind
    # A cut stream is marked terminal once it holds output, but only `delivered` says who saw it.
    vetoed = kind in TRANSIENT - {"truncated"} and not last.error.retryable
    advice = False if vetoed else last.should_retry
    if advice in policy.should_retry:  # the server's word overrides the policy's own lists
        wanted = advice
    else:
        wanted = kind in policy.retries and last.status not in policy.never
    if not wanted or (last.delivered and not policy.restarts):
        return False
    if kind == "billed_decode" and last.size > LARGEST_REPEAT:
        return False
    alike = sum(failure.error.kind == kind for failure in failures)
    return len(failures) < policy.attempts and alike < dict(policy.budgets).get(kind, math.inf)


def _wait(policy: RetryPolicy, failures: Sequence[Failure], draw: float) -> float | None:
    least, most = policy.jitter
    doubled = policy.base * 2.0 ** min(len(failures) - 1, 100)  # a float holds only so many
    backoff = min(doubled, policy.cap) * (1 + least + (most - least) * draw)
    added = policy.added_jitter * draw
    asked = None if policy.hint == "ignore" else failures[-1].error.retry_after
    if asked is None or (asked > policy.hint_cap and policy.over_cap == "ignore"):
        return backoff + added
    if asked > policy.hint_cap and policy.over_cap == "stop":
        return None
    wait = min(asked, policy.hint_cap) * (1 + policy.hint_jitter * draw)
    if policy.hint == "floor":
        wait = max(wait, backoff)
    return wait + added
