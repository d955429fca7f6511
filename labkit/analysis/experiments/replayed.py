"""What a run against a replay would have cost live. docs/experiments.md gives the method."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from labkit.analysis.cache.counts import recount, with_cache_counts
from labkit.analysis.cache.playback import baseline
from labkit.analysis.cache.rules import cache_rules
from labkit.analysis.cache.traffic import cache_traffic, rules_table
from labkit.readers.fields import value_at
from labkit.readers.tokens import estimate_tokens
from labkit.records.jsontext import dig, dumps
from labkit.records.usage import hit_rate
from labkit.traffic.table import models_of
from labkit.traffic.threads.prompts import Prompt, tokens_in
from labkit.traffic.threads.table import Threads

_LIKE_SIZE = 2  # times as large


def has_caveat(turns: pd.DataFrame, word: str) -> pd.Series:
    return turns["caveats"].str.contains(word, na=False).astype(bool)


def predicted(before: Threads, after: Threads) -> list[Threads]:
    """Both sides with the counts that their requests would get from an empty cache."""
    old, new = _with_prompts(before), _with_prompts(after)
    both = pd.concat([old, new])
    known = both[~both["borrowed"] & both["estimate"].notna()]
    # A count includes a fixed overhead, so the lower rates are nearest to that of added text.
    rates = (known if len(known) else both).groupby("model")["rate"].quantile(0.25)
    sides = [_as_requested(before, old, known, rates), _as_requested(after, new, known, rates)]
    counts = [_from_cold(side) for side in sides]
    # A server is taken to have no cache if it reports none, or missed every hit that was due.
    reported = both[["cache_read", "cache_write"]].astype(float).stack().dropna()
    caches = reported.any() or (len(reported) > 0 and not counts[0]["read"].any())
    return [_recounted(side, each * caches) for side, each in zip(sides, counts, strict=True)]


def _with_prompts(threads: Threads) -> pd.DataFrame:
    prompts = pd.Series(threads.prompts, dtype=object)
    turns = threads.turns.assign(prompt=prompts, estimate=prompts.map(_estimate).astype(float))
    # A request may be the recorded one, while the history that the server holds for it has changed.
    continues = [
        row
        for row, prompt in threads.prompts.items()
        if prompt.previous_reply or (prompt.stored_as and threads.table.at[row, "turn"] > 1)
    ]
    borrowed = has_caveat(turns, "replayed") & turns.index.isin(continues)
    borrowed |= has_caveat(turns, "replayed_for_another")
    # Such a history is estimated without its replies, and so shows no true rate.
    rate = (turns["input"].astype(float) / turns["estimate"]).drop(continues)
    return turns.assign(borrowed=borrowed, rate=rate)


def _estimate(prompt: Prompt) -> int:
    schema = value_at(prompt.settings, *cache_rules().schema_settings)
    of_schema = estimate_tokens(dumps(schema)) if schema else 0
    return of_schema + tokens_in(prompt.tools + prompt.system + prompt.messages)


def _as_requested(
    threads: Threads, turns: pd.DataFrame, known: pd.DataFrame, rates: pd.Series
) -> Threads:
    """Give a reply that was recorded for another request the model, tier and size of its new one.

    `turns` are from `_with_prompts`. A reply's original is the `known` call that it was recorded
    for. `rates` gives, for each model, the counted tokens for each token that we estimate.
    """
    keys = ["response_id", "input"]
    original = turns[keys].merge(known.drop_duplicates(keys), how="left")
    borrowed, asked = turns["borrowed"], turns["requested_model"]
    answering = known.groupby("requested_model")["model"].first()  # an alias has a dated name
    would_answer = asked.map(answering).astype("str").fillna(asked)
    model = models_of(turns).mask(borrowed & asked.notna(), would_answer)
    provider = turns["provider"].fillna(original["provider"])
    new, old = (rules_table(provider, each)["tokeniser"] for each in (model, models_of(turns)))
    rate = turns["model"].map(rates).astype(float).fillna(1).clip(upper=original["rate"])
    overhead = (turns["input"].astype(float) - rate * original["estimate"]).fillna(0)
    size = ((overhead + rate * turns["estimate"]) * new / old).where(borrowed, turns["input"])
    outputs = turns[["output", "reasoning"]].astype(float).mul(new / old, axis=0)
    for row in turns.index[borrowed & turns["prompt"].notna() & original["prompt"].notna()]:
        now, then = turns.at[row, "prompt"], original.at[row, "prompt"]
        for column, setting in (("tier", "service_tier"), ("speed", "speed")):
            if (value := now.settings.get(setting)) != then.settings.get(setting):
                turns.at[row, column] = value and str(value)
        if _needs_another_reply(now, then) or _has_other_attachments(now, then):
            size[row] = outputs.loc[row] = None
    host = turns["host"].mask(has_caveat(turns, "replayed"), original["host"])
    turns = recount(turns, input=size.where(turns["input"].notna()), **outputs)
    turns = turns.assign(model=model, provider=provider, host=host)[threads.turns.columns]
    prompts = {row: replace(each, model=model[row]) for row, each in _with_fresh_ids(threads)}
    return replace(threads, turns=turns, prompts=prompts)


def _with_fresh_ids(threads: Threads) -> Iterator[tuple[int, Prompt]]:
    """A replay that repeats a tool call repeats its id, which a model would have made anew."""
    served, repeats, sizes = set(), Counter[str | None](), threads.turns["input"].fillna(0).tolist()
    for row, prompt in sorted(threads.prompts.items()):
        messages = (b._replace(key=b.key + repeats[b.block.call_id]) for b in prompt.messages)
        yield row, replace(prompt, messages=tuple(messages)) if repeats else prompt
        if (reply := (prompt.reply_id, sizes[row])) in served:
            repeats.update(block.call_id for block in prompt.reply if block.call_id)
        served.add(reply)


def _needs_another_reply(now: Prompt, then: Prompt) -> bool:
    """Whether the reply calls a tool that is gone, or the request asks for another effort."""
    offered, had = ({each.block.name for each in prompt.tools} for prompt in (now, then))
    return any(block.name in had - offered for block in now.reply) or any(
        dig(now.settings, *path.split(".")) != dig(then.settings, *path.split("."))
        for path in cache_rules().reply_settings
    )


def _has_other_attachments(now: Prompt, then: Prompt) -> bool:
    """Only a vendor can count an image or a document, so the recorded ones must be of like size."""
    sizes = [sum(block.attached for block in prompt.messages) for prompt in (now, then)]
    return max(sizes) > _LIKE_SIZE * min(sizes)


def _from_cold(threads: Threads) -> pd.DataFrame:
    """A replay keeps the order of calls and not their pauses, so no entry expires."""
    cached = cache_traffic(replace(threads, turns=threads.turns.assign(ttfb=0.0)))
    size, order = threads.turns["input"].astype(float), cached.facts["at"].rank() / 1e6
    cached.facts = cached.facts.assign(at=order, input=size, read=0)
    cached.facts["usable"] &= size > 0
    return baseline(cached).round()


def _recounted(threads: Threads, counts: pd.DataFrame) -> Threads:
    turns = with_cache_counts(threads.turns.loc[counts.index], counts).assign(hit_rate=hit_rate)
    return replace(threads, turns=turns.combine_first(threads.turns)[turns.columns])
