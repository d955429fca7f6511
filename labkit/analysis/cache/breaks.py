"""Each lost cache hit, with its cause and its cost."""

import pandas as pd

from labkit.analysis.cache.counts import with_hits
from labkit.analysis.cache.rules import cache_rules
from labkit.analysis.cache.traffic import (
    CachedRequest,
    CacheTraffic,
    cache_traffic,
    earliest_in_reach,
    parents_of,
)
from labkit.analysis.context.profile import profile_of, what_came_before
from labkit.billing.bills import usd_of
from labkit.billing.snapshots import Snapshot, SnapshotLike, load_snapshot
from labkit.traffic import Traffic
from labkit.traffic.derived import remembered
from labkit.traffic.threads.prompts import tokens_in
from labkit.traffic.threads.table import Calls

NOISE = 0.1  # with nothing changed, a hit may fall short by this share before it is a break
SHRUNK = 0.9  # a prompt below this share of the last one has lost some of its history
ESTIMATE_ERROR = 0.25  # how far off a size inside a prompt can be
_PLACE = ["source", "exchange", "conversation", "turn", "time", "model"]
_TEXT = ["cause", "where", "before", "after"]


def cache_breaks(
    traffic: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """List the calls that read less from the prompt cache than an earlier call had left there.

    traffic: what `labkit.load` returns, a list of calls or a turns table.
    snapshot: the prices to use, as a date or a file. The default is the newest.
    as_model: price every call as this model.

    Each row names the call (`source`, `exchange`, `conversation`, `turn`, `time`, `model`), the
    `cause`, and the `tokens_lost` and `usd_lost`. With requests, `where` is the JSON path of the
    first change, and `before` and `after` are its text. `idle` is the seconds since the earlier
    call, `diagnosis` the vendor's own report, and `preceded_by` what a log shows just before a
    break that is unexplained, or that comes from a shorter history.
    """
    # With requests the table quotes prompts, which the cache on disk must not hold.
    is_logged = isinstance(traffic, Traffic) and not traffic.turns()["has_request"].any()
    keep = pd.DataFrame if is_logged else None
    return remembered(traffic, _priced, load_snapshot(snapshot), as_model, keep=keep).copy()


def _priced(traffic: Calls, snapshot: Snapshot, as_model: str | None) -> pd.DataFrame:
    cached = cache_traffic(traffic)
    found = cached.once(find_breaks)
    turns, lost = cached.turns.loc[found.index], found["tokens_lost"]
    hits = lost.fillna(0)
    paid, due = (usd_of(with_hits(turns, each), snapshot, as_model) for each in (0 * hits, hits))
    unlocated = found["cause"].isin(["unexplained", "messages"]) & found["where"].isna()
    seen = {}
    if isinstance(traffic, Traffic) and unlocated.any():
        seen = what_came_before(profile_of(traffic), found.index[unlocated])
    return turns[_PLACE].assign(
        **found[_TEXT].astype("str"),
        tokens_lost=lost.round().astype("Int64"),
        usd_lost=(paid - due).where(lost.notna()),
        idle=cached.facts["idle"].loc[found.index],
        diagnosis=found["diagnosis"].astype("str"),
        preceded_by=pd.Series(seen, found.index, "str"),
    )


def find_breaks(cached: CacheTraffic) -> pd.DataFrame:
    """The breaks without prices, indexed like the turns."""
    facts = cached.facts
    now = facts[facts["usable"] & (facts["parent"] >= 0)]
    then = parents_of(now, facts)
    found = _compare(cached, now, then)
    changed = found["cause"].notna()
    lost = _expected(now, then, found) - now["read"]

    # Where entries end at breakpoints the counts are exact. Elsewhere a hit stops a bit short.
    exact = changed & now["has_request"] & (then["breakpoints"] > 0)
    noise = (NOISE * (lost + now["read"])).where(~changed, 0).clip(lower=now["slack"])
    broke = lost > noise.where(~exact, 0)
    # The server's own tool loop is counted into a prompt, which can then exceed the next one.
    rough = ~now["continues"] | (~changed & (then["input"] > now["input"]))
    broke &= ~rough | (lost > now["read"])

    causes = [
        (found["short"], "below_minimum"),
        (changed, found["cause"]),
        (now["idle"] > then["lifetime"], "expired"),
        (found["layout"].notna(), found["layout"]),
        (now["continues"] & ~then["looped"], "unexplained"),  # a loop's counts show no prefix
    ]
    cause = found["cause"].case_when(causes)
    # An aside asks in a prompt of its own, so only a pause can cost it a hit that it was due.
    broke &= ~now["aside"] | (cause == "expired")
    # With no counts, a change still shows in the requests, but what it cost is unknown.
    unmeasured = changed & now["has_request"] & now["automatic"] & (now["name"] != "unknown")
    found = found.assign(cause=cause, tokens_lost=lost.where(now["measured"]))
    found.loc[found["short"] | (cause == "expired"), ["where", "before", "after"]] = None
    found = found[broke & cause.notna() & (now["measured"] | unmeasured)]
    return _with_diagnoses(found[[*_TEXT, "tokens_lost"]], facts)


def _compare(cached: CacheTraffic, now: pd.DataFrame, then: pd.DataFrame) -> pd.DataFrame:
    """What differs between each call and its parent, from the requests or else the counts."""
    compared = {row: _from_requests(r, r.parent) for row, r in cached.requests.items() if r.parent}
    columns = [*_TEXT, "layout", "share", "marked"]
    found = pd.DataFrame(compared.values(), list(compared), columns, object)
    found = found.reindex(now.index).astype({"share": float, "marked": float})
    switched = ~now["has_request"] & (now["model"] != then["model"]) & (now["model"] != "")
    shrunk = (now["input"] < SHRUNK * then["input"]) & ~then["looped"]
    found.loc[~now["has_request"] & shrunk, "cause"] = "messages"
    found.loc[switched, ["cause", "where"]] = "model"
    found["before"] = found["before"].mask(switched, then["model"])
    found["after"] = found["after"].mask(switched, now["model"])
    # A prompt far below the minimum, with no breakpoint, was never meant to be cached.
    size = then["input"] * found["marked"].where(found["marked"] > 0, 1)
    near = (
        now["continues"] & (then["automatic"] | ~now["has_request"]) & (size >= then["minimum"] / 2)
    )
    limit = then["minimum"] * (1 + ESTIMATE_ERROR * (size < then["input"]))
    idle_cache = (then["read"] + then["write"] == 0) & (now["read"] == 0)
    found["short"] = idle_cache & (size < limit) & (near | (found["marked"] > 0))
    return found


def _from_requests(request: CachedRequest, parent: CachedRequest) -> dict[str, object]:
    """The change, a fault in the breakpoints, and the parent's shared and cacheable shares."""
    change, blocks = request.change, parent.blocks
    common = len(blocks)
    if change and not request.continues and not request.volatile:
        earlier = request.rules.order[: request.rules.order.index(change.section)]
        common = sum(len(parent.sections[section]) for section in earlier) + change.block
        change = None
    elif not request.continues and request.volatile:
        common -= len(parent.sections["messages"])
    marked = max((n for n in parent.marks if n <= common and parent.rules.breakpoints), default=0)
    found: dict[str, object] = {"marked": tokens_in(blocks[:marked]) / tokens_in(blocks)}
    if marked and request.continues:
        found |= _breakpoint_fault(request, marked)
    if parent.rules.breakpoints and common < len(blocks):
        common = marked
    found["share"] = tokens_in(blocks[:common]) / tokens_in(blocks)
    return found | change._asdict() if change else found


def _breakpoint_fault(request: CachedRequest, entry: int) -> dict[str, str]:
    """Whether its breakpoints keep a request from finding the entry that ends at block `entry`."""
    marks, blocks, rules = request.marks, request.blocks, request.rules
    if rules.automatic or any(earliest_in_reach(blocks, n - 1, rules) < entry <= n for n in marks):
        return {}
    if marks and marks[-1] > entry:
        return {"layout": "messages", "where": "messages"}
    return {"layout": "settings", "where": "cache_control"}


def _expected(now: pd.DataFrame, then: pd.DataFrame, found: pd.DataFrame) -> pd.Series:
    """How many tokens each call would have read, had nothing come between it and its parent."""
    touched = then["read"] + then["write"]  # what the parent's own counts show to be stored
    marked = (then["input"] * found["marked"]).fillna(0)  # what its breakpoints asked to store
    unproven_cache = (then["name"] == "unknown") & (found["cause"].isna() | ~then["caches"])
    ends_at_markers = (then["breakpoints"] > 0) & (then["reports_writes"] | ~then["automatic"])
    cases = [
        (found["short"], marked.where(marked > 0, then["input"])),
        (unproven_cache, touched),
        (then["input"] < then["minimum"] / 2, 0),
        (ends_at_markers, touched.where(touched > 0, marked)),
        (then["input"] < then["minimum"], 0),
    ]
    stored = (then["input"] // then["granularity"] * then["granularity"]).case_when(cases)
    in_common = then["input"] * found["share"].fillna(1)
    # A call that wrote shows how much of itself it would have read at most.
    wrote = (now["breakpoints"] > 0) & (now["write"] > 0)
    cacheable = (now["read"] + now["write"]).where(wrote, now["input"])
    return stored.clip(upper=in_common).clip(upper=cacheable).round()


def _with_diagnoses(found: pd.DataFrame, facts: pd.DataFrame) -> pd.DataFrame:
    """A vendor's own report adds a break, or names its cause, unless we saw the change."""
    named = facts["diagnosis"].map(cache_rules().diagnoses)
    told = facts[facts["usable"] & named.notna() & (facts["missed"] != 0)]
    missed = told["missed"].astype(float).clip(upper=told["input"] - told["read"])
    found = found.join(told["diagnosis"], how="outer")
    unseen = found["diagnosis"].notna() & found["after"].isna()
    return found.assign(
        cause=found["cause"].mask(unseen, named), tokens_lost=found["tokens_lost"].fillna(missed)
    )
