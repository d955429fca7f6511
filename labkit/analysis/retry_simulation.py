"""What known retry policies do, and how they fare against a simulated limit."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Generator, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pandas as pd

from labkit.assemblers.errors import failure
from labkit.records import Error, LabkitError
from labkit.records.jsontext import Json
from labkit.records.resources import bundled, read_toml
from labkit.transport.retry import DEFAULT_RETRY, PRESETS, Failure, RetryPolicy, decide

_ALWAYS = {  # failures that a request meets at every attempt
    "rate_limit": Failure(failure("rate_limit", ""), 429),
    "server_error": Failure(failure("server", ""), 500),
    "lost_connection": Failure(failure("network", "")),
    "dead_key": Failure(failure("quota", ""), 429),
    "cut_stream": Failure(failure("truncated", ""), 200, delivered=True),
    "should_retry": Failure(Error("server", False), 500, should_retry=False),
}
_LONG_HINT = Failure(Error("rate_limit", True, retry_after=180.0), 429)


@cache
def _rows() -> Json:
    return read_toml(bundled("data", "retry-policies.toml"))["policies"]


def retry_policies() -> dict[str, RetryPolicy]:
    """Return labkit's two retry presets and fourteen other projects' policies, by name."""
    policies: dict[str, RetryPolicy] = {}
    for name, row in _rows().items():
        parent = policies[row["like"]] if "like" in row else DEFAULT_RETRY
        inner = policies[row["inner"]] if "inner" in row else None
        changed = replace(parent, inner=inner, **row.get("policy", {}))
        policies[name] = PRESETS[row["preset"]] if "preset" in row else changed
    return policies


def compare_policies() -> pd.DataFrame:
    """Tabulate the bundled retry policies, with a row for each.

    The first columns count the requests that a policy makes when a failure of that kind does not go
    away. The others give its waits, timeouts and source. `assumed` names each column that the
    source leaves open, with the assumption behind its value.
    """
    rows = {}
    for name, policy in retry_policies().items():
        row = _rows()[name]
        rows[name] = {
            **{column: len(_waits(policy, failed)) + 1 for column, failed in _ALWAYS.items()},
            "patience": sum(_waits(policy, _ALWAYS["rate_limit"])),
            "long_hint": next(iter(_waits(policy, _LONG_HINT)), math.nan),
            "backoff": _backoff(policy),
            "timeouts": row.get("timeouts", "unknown"),
            "assumed": row.get("assumed", {}),
            "note": row.get("note", ""),
            "read_in": row["source"],
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("policy")


def _waits(policy: RetryPolicy, failed: Failure) -> list[float]:
    """The waits, at the middle of their jitter, when every attempt fails in the same way."""
    waits: list[float] = []
    while (wait := decide(policy, [failed] * (len(waits) + 1), 0.5)) is not None:
        waits.append(wait)
    return waits


def _backoff(policy: RetryPolicy) -> str:
    least, most = policy.jitter
    text = f"from {policy.base:g} s"
    if policy.cap < math.inf:
        text += f" to {policy.cap:g} s"
    if least or most:
        text += f", jitter of {least:+.0%} to {most:+.0%}"
    return text + (f", jitter of 0 to {policy.added_jitter:g} s" if policy.added_jitter else "")


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The calls and the server that `simulate_retries` simulates. Times are in seconds.

    The client has `workers` that draw `calls` from one queue. A call lasts `seconds` at the median,
    varies by `spread`, and costs `usd`. The client may limit itself to `client_cap` calls at once,
    or start them `interval` apart.

    The server may take only `server_cap` calls at once, or `rate` calls a second after a `burst`,
    and says how long to wait if `retry_after` is set. With `dead_key` it refuses every call. The
    share `lost` of calls lose their connection after they were billed.
    """

    calls: int = 200
    workers: int = 16
    seconds: float = 4.0  # the median call
    spread: float = 0.5  # the standard deviation of a call's log duration
    usd: float = 0.01  # for each attempt that the server accepts
    streamed: bool = False
    client_cap: int | None = None  # attempts in flight
    interval: float = 0.0  # the least time between the starts of two attempts

    server_cap: int | None = None  # calls in flight
    rate: float | None = None  # calls a second that the token bucket gains
    burst: int = 10  # its size
    retry_after: bool = True  # the bucket's 429 gives the whole seconds until the next token
    dead_key: bool = False  # every request gets a quota error
    lost: float = 0.0  # the share of accepted attempts whose connection breaks, billed in full
    latency: float = 0.1  # of a refusal

    def __post_init__(self) -> None:
        for name in ("calls", "workers", "seconds", "client_cap", "server_cap", "rate", "burst"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise LabkitError(f"workload: {name} must be above 0, not {value}")
        if not (0 <= self.lost <= 1 and self.latency >= 0 and self.interval >= 0):
            raise LabkitError("workload: lost is a share; latency and interval cannot be negative")

    def like(self, billed: pd.DataFrame) -> "Workload":
        """This workload with the median duration and the mean cost of a bill's successful calls."""
        good = billed[billed["error"].isna() & billed["requests"].isin([1])]
        measured = {"seconds": good["duration"].median(), "usd": good["usd"].mean()}
        return replace(self, **{name: value for name, value in measured.items() if value > 0})


def simulate_retries(
    workload: Workload,
    policies: str | Iterable[str] | Mapping[str, RetryPolicy] = "recommended",
    *,
    seeds: Iterable[int] = (0, 1, 2),
    **sweep: Iterable[Any],
) -> pd.DataFrame:
    """Simulate a `Workload` under retry policies, and count the calls that fail.

    `policies` is a name from `retry_policies`, a list of names, or a dict of your own `RetryPolicy`
    objects. Any other keyword tries several values of a field of the workload, as in `workers=[4,
    8]`. There is a row for each policy and combination, with means over the `seeds`: `failure_rate`
    (from `failure_low` to `failure_high`), `wall_seconds`, `requests`, `usd` and
    `usd_billed_twice`.
    """
    if not isinstance(policies, Mapping):
        known, names = retry_policies(), [policies] if isinstance(policies, str) else policies
        try:
            policies = {name: known[name] for name in names}
        except KeyError as unknown:
            raise LabkitError(f"unknown policy {unknown}; use one of {', '.join(known)}") from None
    if not (seeds := list(seeds)):
        raise LabkitError("the simulation needs at least one seed")
    rows = []
    for name, *values in itertools.product(policies, *sweep.values()):
        changes = dict(zip(sweep, values, strict=True))
        runs = [_simulate(replace(workload, **changes), policies[name], seed) for seed in seeds]
        means = {key: sum(run[key] for run in runs) / len(runs) for key in runs[0]}
        rates = [run["failure_rate"] for run in runs]
        extremes = {"failure_low": min(rates), "failure_high": max(rates)}
        rows.append({"policy": name, **changes, **means, **extremes})
    return pd.DataFrame(rows)


@dataclass
class _Server:
    load: Workload
    tokens: float  # in its bucket, at the time `refilled`
    refilled: float = 0.0
    in_flight: int = 0

    def refusal(self, now: float) -> Failure | None:
        load = self.load
        if load.dead_key:
            return _ALWAYS["dead_key"]
        if load.server_cap and self.in_flight >= load.server_cap:
            return _ALWAYS["rate_limit"]
        if load.rate:
            self.tokens = min(load.burst, self.tokens + (now - self.refilled) * load.rate)
            self.refilled = now
            if self.tokens < 1 - 1e-9:  # rounding must not refuse a client that keeps the rate
                hint = math.ceil((1 - self.tokens) / load.rate) if load.retry_after else None
                return Failure(Error("rate_limit", True, retry_after=hint), 429)
            self.tokens -= 1
        return None


def _simulate(load: Workload, policy: RetryPolicy, seed: int) -> dict[str, float]:
    import simpy

    clock, dice, count = simpy.Environment(), random.Random(seed), Counter[str]()
    slots = simpy.Resource(clock, load.client_cap or load.workers)
    server, next_start = _Server(load, tokens=load.burst), 0.0
    # Drawn first, so that under one seed every policy meets the same calls.
    queue = iter([load.seconds * dice.lognormvariate(0, load.spread) for _ in range(load.calls)])

    def worker() -> Generator[Any, Any, None]:
        for seconds in queue:
            failures: list[Failure] = []
            while failed := (yield from attempt(seconds)):
                failures.append(failed)
                if (wait := decide(policy, failures, dice.random())) is None:
                    count["failed"] += 1
                    break
                yield clock.timeout(wait)
            billed = sum(each.status != 429 for each in failures) + (not failed)
            count["billed"] += billed
            count["billed_again"] += max(billed - 1, 0)

    def attempt(seconds: float) -> Generator[Any, Any, Failure | None]:
        """As in the client, an attempt holds a slot and a backoff does not."""
        nonlocal next_start
        # With no cap a slot is always free, and asking for it would take half of the time.
        with slots.request() if load.client_cap else nullcontext(clock.timeout(0)) as slot:
            yield slot
            start = max(clock.now, next_start)
            next_start = start + load.interval
            if start > clock.now:
                yield clock.timeout(start - clock.now)
            count["requests"] += 1
            if refused := server.refusal(clock.now):
                yield clock.timeout(load.latency)
                return refused
            server.in_flight += 1
            yield clock.timeout(seconds)
            server.in_flight -= 1
        if dice.random() >= load.lost:
            return None
        return _ALWAYS["cut_stream" if load.streamed else "lost_connection"]

    for _ in range(min(load.workers, load.calls)):
        clock.process(worker())
    clock.run()
    return {
        "failure_rate": count["failed"] / load.calls,
        "wall_seconds": clock.now,
        "requests": count["requests"],
        "usd": count["billed"] * load.usd,
        "usd_billed_twice": count["billed_again"] * load.usd,
    }
