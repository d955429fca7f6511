"""What lies behind a difference between two sets of runs."""

import re
from collections.abc import Iterator
from itertools import chain, islice, starmap, zip_longest
from operator import attrgetter
from typing import NamedTuple

import pandas as pd

from labkit.analysis.cache.breaks import cache_breaks
from labkit.analysis.cache.differences import excerpts
from labkit.analysis.context.costs import context_costs
from labkit.analysis.experiments.runs import Side, cost_causes, run_of, sides_of
from labkit.analysis.quirks.findings import find_quirks, quirks_except
from labkit.billing.snapshots import SnapshotLike
from labkit.converters.requests.billing_line import BILLING_HEADER
from labkit.traffic.threads.prompts import Prompt
from labkit.traffic.threads.table import Calls, Threads

_MOST_LOGGED = 10_000  # calls without requests that are searched for quirks

# Two texts that are new in each run: the mark of `labkit bench`, and Claude Code's first line.
_IGNORED = re.compile(rf"\[[0-9a-f]{{12}}\] |{BILLING_HEADER}.*\n*")


class Causes(NamedTuple):
    """What `compare_causes` returns: five tables, whose figures are for one run on average.

    cost: the change in the cost, by cause.
    context: each kind of message and each tool whose size changed, the most grown first.
    text: the first text in which the two sides' requests differ.
    breaks: the causes of cache breaks that became more frequent, each with an example.
    quirks: the quirks that only the later side shows.
    """

    cost: pd.DataFrame
    context: pd.DataFrame
    text: pd.DataFrame
    breaks: pd.DataFrame
    quirks: pd.DataFrame

    def _repr_html_(self) -> str:
        return "".join(f"<h4>{name}</h4>{each.to_html()}" for name, each in self._asdict().items())


def compare_causes(
    before: Calls, after: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> Causes:
    """Explain what `compare` finds between two sets of runs.

    The arguments are those of `compare`. The result holds five tables, for one run on average:
    `cost` splits the change in cost by cause, `context` has the parts of the prompt that grew or
    shrank, `text` the first text that differs, `breaks` the kinds of cache break that became more
    frequent, and `quirks` the provider quirks that are new.
    """
    return causes_of(*sides_of(before, after, snapshot, as_model))


def causes_of(old: Side, new: Side) -> Causes:
    # Logs show few quirks, and reading them all again would take most of the time.
    is_long_log = not new.threads.prompts and len(new.billed) > _MOST_LOGGED
    return Causes(
        cost_causes(old, new),
        _grown(_pieces(old), _pieces(new)),
        _text(old.threads, new.threads),
        _new_breaks(old, new),
        _new_quirks([], []) if is_long_log else _new_quirks(old.calls, new.calls),
    )


def _fullest(side: Side) -> Calls:
    """Only a Traffic leads to a log's text, and only `threads` holds predicted counts."""
    return side.threads if side.threads.prompts else side.calls


def _pieces(side: Side) -> pd.DataFrame:
    """The tokens and cost of each kind of piece, in one run on average."""
    found = context_costs(_fullest(side), **side.prices).fillna({"name": ""})
    billed, run = side.billed, run_of(side.billed)
    uncounted = billed["input"].isna() & (billed["price_basis"] != "failed")
    whole = ~run.isin(run[uncounted])  # a run with such a call would seem to have shrunk
    if len(priced := side.runs["usd"].dropna()):  # the cost is that of these runs alone
        whole = run.isin(priced.index)
    found = found.merge(billed.loc[whole, ["source", "exchange"]].drop_duplicates())
    sums = found.groupby(["kind", "name"])[["tokens", "usd"]].sum(min_count=1)
    return sums / max(1, run[whole].nunique())


def _breaks(side: Side) -> pd.DataFrame:
    return cache_breaks(_fullest(side), **side.prices).assign(each=1 / max(1, len(side.runs)))


def _grown(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    both = old.index.union(new.index) if len(old) and len(new) else old.index[:0]
    old, new = (side.reindex(both, fill_value=0) for side in (old, new))
    table = pd.DataFrame({"tokens_before": old["tokens"], "tokens_after": new["tokens"]}).round()
    table["usd_change"] = new["usd"] - old["usd"]
    growth = table["tokens_after"] - table["tokens_before"]
    table = table.assign(growth=growth)[growth.abs() > 0.02 * table["tokens_before"] + 2]
    ordered = table.sort_values(["usd_change", "growth"], ascending=False)
    return ordered.drop(columns="growth").reset_index()


def _text(old: Threads, new: Threads) -> pd.DataFrame:
    """The first text that differs between the first requests of the two sides.

    Against a replay, any two requests that got the same reply are compared.
    """
    olds, news = ([side.prompts[row] for row in sorted(side.prompts)] for side in (old, new))
    by_reply = {prompt.reply_id: prompt for prompt in reversed(olds) if prompt.reply_id}
    pairs = [(by_reply[p.reply_id], p) for p in news if p.reply_id in by_reply]
    if not pairs or len(by_reply) < sum(bool(prompt.reply_id) for prompt in olds):
        pairs = list(zip(olds[:1], news[:1], strict=False))
    models = (("model", a.model, b.model) for a, b in pairs if a.model != b.model)
    rows = islice(chain(chain.from_iterable(starmap(_differences, pairs)), models), 1)
    return pd.DataFrame(list(rows), columns=["where", "before", "after"])


def _differences(old: Prompt, new: Prompt) -> Iterator[tuple[str, str, str]]:
    sections = attrgetter("tools", "system", "messages")
    for one, other in chain.from_iterable(map(zip_longest, sections(old), sections(new))):
        if one and other and one.key == other.key:
            continue
        before, after = (_IGNORED.sub("", b.block.text) if b else "" for b in (one, other))
        if before != after:
            yield (other or one).path, *excerpts(before, after)


def _new_breaks(before: Side, after: Side) -> pd.DataFrame:
    new = _breaks(after)
    old = _breaks(before) if len(new) else new  # with none, none can have become more frequent
    table = new.drop_duplicates("cause").set_index("cause")[["where", "before", "after"]]
    was, now = (side.groupby("cause")["each"].sum() for side in (old, new))
    counts = pd.DataFrame({"breaks_before": was, "breaks_after": now}).fillna(0)
    counts["usd_lost"] = (new["usd_lost"] * new["each"]).groupby(new["cause"]).sum(min_count=1)
    more = counts["breaks_after"] > counts["breaks_before"] + 1e-9
    return counts[more].join(table).rename_axis("cause").reset_index()


def _new_quirks(*sides: Calls) -> pd.DataFrame:
    old, new = (side.turns if isinstance(side, Threads) else side for side in sides)
    # A server's quirks mostly show in its first calls, which saves reading the others.
    usual = find_quirks(old if isinstance(old, pd.DataFrame) else islice(old, 20))
    fresh = quirks_except(set(usual["quirk"]), new)
    if len(fresh):
        fresh = fresh[~fresh["quirk"].isin(find_quirks(old)["quirk"])]
    fresh = fresh.assign(calls=fresh.groupby("quirk")["quirk"].transform("size"))
    columns = ["title", "severity", "calls", "evidence"]
    return fresh.drop_duplicates("quirk")[columns].reset_index(drop=True)
