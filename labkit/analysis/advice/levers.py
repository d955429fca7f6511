"""The changes that are open to a program, and what each would do to its calls."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

from labkit.analysis.advice.case import AgentCalls, Proposal
from labkit.analysis.advice.catalogue import Setting, catalogue
from labkit.analysis.cache.counts import extra_calls, recount, replaced, rescaled
from labkit.analysis.cache.fit import misfit
from labkit.analysis.cache.rules import rules_for
from labkit.analysis.cache.traffic import parents_of
from labkit.analysis.context.whatif import Compaction, restarted, summary_size
from labkit.billing.bills import usd_of
from labkit.billing.prices import Entry
from labkit.billing.snapshots import Snapshot
from labkit.records.guard import named
from labkit.records.usage import whole_input
from labkit.records.words import count, dollars, duration, listing
from labkit.traffic.table import models_of

CAPS = (1000, 2000, 5000, 10_000)  # tokens
LEFT_WHOLE = 0.75  # of the results, so that a cap takes only from the large ones
MOST_TOOLS = 2  # with a cap each, where the builder can cap any
ENOUGH_CALLS = 5  # before a tool that nobody called is taken to be unused
SIZES = (100_000, 150_000, 200_000, 400_000)  # a smaller window would lose too much of a task
HABITS = ("tools", "settings", "messages", "unexplained")  # they save what their breaks lost
MOSTLY_CACHED = 0.7  # of the input, from which more cache breakpoints are not tried
WORTH_A_MOVE = 0.05  # the share of a model's cost that another must save
_VERSION, _DOTS = re.compile(r"(\d)-(\d)$"), (r"\1-\2", r"\1.\2")  # routers write 5-5 as 5.5


def candidates(case: AgentCalls) -> Iterator[Proposal]:
    """In the order of their edits: history first, then added calls, then prices."""
    history, cache = (_restarts, _caps, _unused), (_caching, _habits, _broken_days, _one_model)
    for find in (*history, *cache, _batch, _other_models):
        yield from find(case)


def _pieces(case: AgentCalls, *kinds: str) -> pd.DataFrame:
    pieces = case.profile.pieces
    return pieces[pieces["kind"].isin(kinds) & case.mine.to_numpy()[pieces["row"]]]


def _with_calls(run: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([run, calls], ignore_index=True)


def _restarts(case: AgentCalls) -> Iterator[Proposal]:
    def restart(style: Compaction, run: pd.DataFrame, **when: Any) -> pd.DataFrame:
        return _with_calls(*restarted(case.profile, run, style, **when))

    facts = case.cached.facts[case.mine & case.profile.counted]
    for setting in case.settings("compact"):
        for size in SIZES:
            models = facts.loc[facts["input"] > size, "model"].unique()
            words: dict[str, float] = {"size": size, "limit": size + setting.margin}
            for pattern, window in setting.windows.items():
                if window > size and all(re.search(pattern, model) for model in models):
                    words |= {"window": window, "reserve": window - size, "share": size / window}
            if len(models) and ("window" in words or not setting.windows):
                edit = partial(restart, setting.compaction, compact_at=size)
                words["summary"] = summary_size(case.profile)
                yield Proposal("compact", setting, words, edit=edit)
    # Only a person who comes back to a conversation can start a new one in its place.
    rows = _pauses(case).intersection(pd.Index(_pieces(case, "user")["row"]))
    for setting in case.settings("clear") if len(rows) else ():
        edit = partial(restart, Compaction(), clear=set(rows))
        pause = duration(case.cached.facts["idle"][rows].min())
        pauses = {"pause": pause, "pauses": count(len(rows), "pause")}
        yield Proposal("clear", setting, pauses, rows, edit=edit)


def _pauses(case: AgentCalls) -> pd.Index:
    """The calls that went on with a conversation after its cache had expired."""
    expired = case.breaks.index[case.breaks["cause"] == "expired"]
    return expired[case.cached.facts["continues"][expired]]


def _caps(case: AgentCalls) -> Iterator[Proposal]:
    results = _pieces(case, "tool_result")
    load = (results["tokens"] * results["turns_carried"]).groupby(results["name"]).sum()
    for setting in case.settings("cap"):
        covered = load[load.index.str.fullmatch(setting.tools)].sort_values(ascending=False).index
        for tools in [list(covered)] if case.agent else [[t] for t in covered[:MOST_TOOLS]]:
            sizes = results.loc[results["name"].isin(tools), "tokens"]
            usual = sizes.quantile(LEFT_WHOLE, interpolation="lower")
            cap = next((cap for cap in CAPS if cap >= usual), CAPS[-1])
            if len(over := sizes[sizes > cap]):
                largest = results["name"][over.sort_values(ascending=False).index].unique()
                words = _names(list(largest), "tool") | {"cap": cap, "chars": 4 * cap, "again": ""}
                if len(largest) > 2:
                    words["names"] = f"tools such as {named(largest[0], 'tool')}"
                words |= {"over": len(over), "all": count(len(sizes), "result")}
                change = Proposal("cap", setting, words, cut=1 - (setting.leaves or cap) / over)
                if setting.asks_again:
                    gross = case.saved(change).sum()
                    again = partial(_ask_again, case, results["row"][over.index])
                    change = replace(change, edit=again)
                    usd = gross - case.saved(change).sum()
                    words["again"] = (
                        f" The model must ask again after each cut, and the {dollars(usd)} for "
                        "those calls is already subtracted. If it then reads all the rest, the "
                        "limit costs more than it saves."
                    )
                yield change


def _ask_again(case: AgentCalls, rows: pd.Series, run: pd.DataFrame) -> pd.DataFrame:
    """After each of these calls, one that reads its prompt and says as much as the one before."""
    rows = rows[case.profile.parent[rows] >= 0].drop_duplicates()
    calls, output = run.loc[rows], run["output"].array[case.profile.parent[rows]]
    zone = "cache_read" if calls["cache_read"].any() else "input_uncached"
    counts = {zone: whole_input(calls), "output": pd.Series(output, calls.index)}
    return _with_calls(run, extra_calls(calls, **counts))


def _unused(case: AgentCalls) -> Iterator[Proposal]:
    defined, injected = _pieces(case, "tools").dropna(subset="name"), _pieces(case, "injected")
    sent = defined.groupby("name")["turns_carried"].transform("sum")
    called = _pieces(case, "assistant", "tool_result")["name"].unique()
    idle = ~defined["name"].isin(called) & (sent >= ENOUGH_CALLS)
    idle &= ~defined["name"].str.lower().str.fullmatch(f"(?:{'|'.join(catalogue().core_tools)})")
    whole = idle.groupby(defined["detail"]).transform("all").eq(True)
    whole &= bool(case.settings("server"))
    for lever, column, unused in (("server", "detail", whole), ("unused", "name", idle & ~whole)):
        for setting in case.settings(lever):
            covered = defined["name"].str.fullmatch(setting.tools)
            names = defined.loc[unused & covered, column]
            if len(names) and not (setting.all_or_none and (covered & ~unused).any()):
                listed = injected["name"].map(setting.listings).isin(names)
                cut = pd.Series(1.0, names.index.union(injected.index[listed]))
                words = _names(sorted(names.unique()), "item" if lever == "server" else "tool")
                yield Proposal(lever, setting, words, cut=cut)


def _names(names: list[str], kind: str) -> dict[str, Any]:
    """In prose, and in each form that a setting takes. They are recorded text, so are quoted."""
    names = [named(name, kind) for name in names]
    return {
        "names": listing(names),
        "flag": shlex.quote(",".join(names)),
        "array": json.dumps(names),
        "servers": json.dumps([f"mcp__{name}" for name in names]),
        "off": json.dumps(dict.fromkeys(names, False)),
    }


def _caching(case: AgentCalls) -> Iterator[Proposal]:
    if misfit(case.cached, case.snapshot, case.as_model, case.mine):
        return
    facts, causes = case.cached.facts[case.mine], case.breaks["cause"]
    marking = facts[facts["usable"] & ~facts["automatic"]]
    is_cached = marking["read"].sum() >= MOSTLY_CACHED * marking["input"].sum()
    is_unused = marking["measured"].all() and not (marking["read"] + marking["write"]).any()
    hourly = case.billed["cache_write_1h"][case.mine]
    # Whether five minutes would do is known only where the source shows the time between turns.
    gaps = facts.loc[facts["continues"], "idle"]
    hourly = hourly.index[hourly.gt(0).fillna(False) & gaps.notna().all() & gaps.any()]
    rows_of = {
        "system": causes.index[causes == "system"],
        "expired": causes.index[causes == "expired"],
        "paused": _pauses(case),
        "hourly": hourly,
        "uncached": [] if is_cached else marking.index,
        "never cached": marking.index if is_unused and len(marking) >= ENOUGH_CALLS else [],
    }
    for name, lever in catalogue().levers.items():
        for what_if, setting in product(lever.what_ifs, case.settings(name)):
            rows, pings = rows_of[lever.calls], "pings" in what_if
            if len(rows) and (not pings or all(_takes(case, setting, row) for row in rows)):
                yield Proposal(
                    name, setting, what_if, rows, what_if, edit=_pings if pings else None
                )


def _takes(case: AgentCalls, setting: Setting, row: int) -> bool:
    """Whether the vendor accepts this setting on that call's request."""
    if not (request := case.cached.requests.get(row)):
        return False
    shape = case.billed["protocol"][row], request.rules.name, request.prompt.settings
    return bool(re.match(setting.requests, json.dumps(shape)))


def _pings(run: pd.DataFrame) -> pd.DataFrame:
    calls = run[(run["pings"] > 0) & (run["row"] == run.index)]
    pings = extra_calls(calls, cache_read=whole_input(calls))
    return _with_calls(run, pings.assign(times=calls["pings"]))


def _habits(case: AgentCalls) -> Iterator[Proposal]:
    breaks = case.breaks.dropna(subset="tokens_lost")
    facts = case.cached.facts.loc[breaks.index]
    then = parents_of(facts, case.cached.facts)
    # An expired entry was gone anyway, and a history that was cut is cheaper from then on.
    cut = (breaks["cause"] == "messages") & (facts["input"] < then["input"])
    for cause, lost in breaks[~(facts["idle"] > then["lifetime"]) & ~cut].groupby("cause"):
        for setting in case.settings(str(cause)) if cause in HABITS else ():
            yield Proposal(str(cause), setting, hits=lost["tokens_lost"].round())


def _broken_days(case: AgentCalls) -> Iterator[Proposal]:
    """Days on which most calls missed the cache for no visible reason, which is no chance."""
    lost = case.breaks.loc[case.breaks["cause"] == "unexplained", "tokens_lost"].dropna()
    days = case.billed["time"].dt.floor("D")
    due = days[case.mine & case.cached.facts["continues"]].value_counts()
    missed = days[lost.index].value_counts()
    broken = missed.index[(missed >= ENOUGH_CALLS) & (missed > due[missed.index] / 2)]
    for setting in case.settings("broken_cache") if len(broken) else ():
        first, last = (f"{day:%Y-%m-%d}" for day in (broken.min(), broken.max()))
        words = {"first": first, "due": due[broken].sum(), "kept": "has kept"}
        words["when"] = f"since {first}"
        worked = days[case.mine & (case.cached.facts["read"] > 0)].drop(lost.index, errors="ignore")
        words["fault"] = "stopped working" if (worked < broken.min()).any() else "was not working"
        if (worked > broken.max()).sum() >= ENOUGH_CALLS:  # it has recovered
            words["kept"] = "kept"
            words["when"] = f"on {first}" if first == last else f"between {first} and {last}"
        hits = lost[days[lost.index].isin(broken)].round()
        yield Proposal("broken_cache", setting, words, hits.index, hits=hits)


def _one_model(case: AgentCalls) -> Iterator[Proposal]:
    """Every turn on its conversation's most expensive model, so that no answer gets worse."""
    switches = case.breaks[case.breaks["cause"] == "model"]

    def stay(run: pd.DataFrame) -> pd.DataFrame:
        rows = run[run["conversation"].isin(case.billed["conversation"][switches.index])]
        names = ["model", "requested_model", "provider", "priced_as"]
        calls = case.billed.assign(rate=case.billed["usd_output"] / case.billed["output"])
        best = calls.sort_values("rate", ascending=False).groupby("conversation")[names].first()
        return replaced(run, rows.drop(columns=names).join(best, on="conversation"))

    for setting in case.settings("one_model") if len(switches) else ():
        hits = switches["tokens_lost"].round().fillna(0)
        yield Proposal("one_model", setting, rows=switches.index, hits=hits, edit=stay)


def _batch(case: AgentCalls) -> Iterator[Proposal]:
    """Only calls whose requests show that they stand alone can wait for a batch."""
    facts, requests = case.cached.facts, case.cached.requests
    alone = {row for row, request in requests.items() if not request.prompt.has_history}
    rows = case.billed.loc[sorted(alone - set(facts.loc[facts["continues"], "parent"]))]
    waited_on = (rows["tool_calls"].fillna(0) > 0) | rows["streamed"].fillna(False)
    calls = rows.index[~waited_on & ~rows["tier"].isin(["batch", "flex"])]

    def batched(run: pd.DataFrame) -> pd.DataFrame:
        return replaced(run, run.loc[calls].assign(tier="batch", speed=None))

    for setting in case.settings("batch") if len(calls) > 1 else ():
        yield Proposal("batch", setting, edit=batched)


def _other_models(case: AgentCalls) -> Iterator[Proposal]:
    """For each model, its current successor if that is cheaper, or else the next size down."""
    calls = case.billed[case.mine & (case.billed["kind"] == "generation")]
    for priced_as, rows in () if case.as_model else calls.groupby("priced_as"):
        for change in _moves(case, str(priced_as), rows):
            if case.saved(change).sum() > WORTH_A_MOVE * rows["usd"].sum():
                yield change
                break


def _moves(case: AgentCalls, priced_as: str, rows: pd.DataFrame) -> Iterator[Proposal]:
    models, (provider, _, old) = catalogue().models, priced_as.partition("/")
    line = next((n for n in models if re.match(models[n].replaces, _routed(old)[1])), None)
    # An agent's user can choose the model of a conversation, but not that of a side call.
    talks = rows.loc[rows["turn"].fillna(0) != 1, "agent"]
    if not line or (case.agent and talks.empty):
        return
    as_billed, seller = models_of(rows).iloc[0], rows["provider"].fillna(provider).iloc[0]
    route = _routed(as_billed)[0]
    for lever, new in (("newer", line), ("smaller", models[line].smaller)):
        listed = filter(None, [new, new and models[new].fallback])
        for name in (route + _VERSION.sub(spelling, each) for each in listed for spelling in _DOTS):
            if (found := case.snapshot.index.find(provider, name)).entry and not found.loose:
                break
        else:
            continue
        words = {"old": named(as_billed, "model"), "new": name, "provider": seller}
        if words["old"] != as_billed:  # it was redacted, and its route may be the private part
            words["new"] = name.removeprefix(route)
        move = partial(_move, case.snapshot, priced_as, found.entry)
        for setting in case.settings(lever) if name != old else ():
            if not case.agent or setting.subagents == talks.notna().all():
                yield Proposal(lever, setting, words, rows.index, edit=move)


def _routed(model: str) -> list[str]:
    """A route, such as `us.anthropic.` or `openai/`, and the name after it."""
    return re.split(r"^(.*/|(?:[a-z]+\.)*)", model.lower())[1:]


def _move(snapshot: Snapshot, old: str, new: Entry, run: pd.DataFrame) -> pd.DataFrame:
    """Both sides are at today's rates, so that an old price cut is not taken for a saving."""
    rows = run[run["priced_as"] == old]
    was, now = rules_for(*old.split("/", 1)), rules_for(new.provider, new.id)
    moved = rescaled(rows, now.tokeniser / was.tokeniser)
    prompt = whole_input(moved) / rows["requests"].astype(float)
    if now.breakpoints and not was.breakpoints:  # only the new model charges for what it caches
        written = moved["input_uncached"].mask(prompt < now.minimum, 0)
        uncached = moved["input_uncached"] - written
        written += moved["cache_write"].fillna(0)
        moved = recount(moved, input_uncached=uncached, cache_write=written)
    today = partial(usd_of, snapshot=snapshot, on=snapshot.date)
    usd = today(moved, as_model=f"{new.provider}/{new.id}")
    too_long = prompt > (new.context_window or float("inf"))
    ratio = (usd / today(rows)).mask(too_long)
    return run.assign(times=run["times"] * ratio.reindex(run.index).fillna(1))
