"""Run the detectors that apply to each call, in one pass, and sum up what they find."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import cache, lru_cache, partial
from typing import Any

import pandas as pd
from msgspec.structs import asdict, replace

from labkit.analysis.cache.breaks import find_breaks
from labkit.analysis.cache.rules import rules_for
from labkit.analysis.cache.traffic import CachedRequest, cache_traffic, cached_request
from labkit.analysis.quirks import counts, replies, requests
from labkit.analysis.quirks.catalogue import SEVERITIES, catalogue
from labkit.analysis.quirks.detector import Detector, Evidence, Memory, Seen
from labkit.assemblers.exchange import path_of
from labkit.assemblers.framing import split_events
from labkit.billing.bills import Calls
from labkit.converters.dialects import lint_request
from labkit.converters.providers import Provider, load_providers
from labkit.records import Call, guard
from labkit.records.call import FOR_ANOTHER, REPLAYED
from labkit.records.credentials import masked
from labkit.records.jsontext import Json, mend
from labkit.traffic import calls_of, load, turns_of
from labkit.traffic.table import generations
from labkit.traffic.threads.by_requests import Linker
from labkit.traffic.threads.prompts import PromptReader, block_keys
from labkit.traffic.threads.table import thread_calls

UNNAMED = "unnamed"  # the provider of a call whose host names none
LONGEST_EVIDENCE = 400
# A log has no bytes, and what it leaves out says nothing about the server.
_WITHOUT_A_BODY = {"repetition-loop", "reasoning-eats-max-tokens", "x-should-retry"}
_WITHOUT_A_BODY |= {"retry-after-forms", "ratelimit-headers-vary"}
_LIMIT_HEADER = re.compile(r"rate-?limit|^retry-after").search
_LONG_STRING = re.compile(r'("(?:[^"\\]|\\.){0,120}+)((?:[^"\\]|\\.)*+)("?)', re.DOTALL)


_OF_RESPONSES = replies.DETECTORS | counts.DETECTORS
_TEXT = ["quirk", "title", "severity", "status", "provider", "evidence"]
_COLUMNS = {"source": "str", "exchange": "int64", **dict.fromkeys(_TEXT, "str")}
_COLUMNS |= {"frame": "Int64", "remedy": "str"}

# A call, its conversation, and its request if that missed the cache.
_Threaded = tuple[Call, Hashable, CachedRequest | None]


def find_quirks(traffic: Calls) -> pd.DataFrame:
    """Find the known oddities of providers that the traffic shows.

    `traffic` is what `labkit.load` returns, a list of calls or a turns table. Most quirks show only
    in a recording, which has the bytes. There is a row for each quirk in each call, with its
    `title`, `severity`, the `evidence`, the number of the `frame` that shows it, and a `remedy`.
    """
    return quirks_except((), traffic)


def quirks_except(known: Collection[str], traffic: Calls) -> pd.DataFrame:
    """`find_quirks`, without the work of masking the evidence of the `known` quirks."""
    calls = load(traffic) if isinstance(traffic, pd.DataFrame) else calls_of(traffic)
    memory, rows = Memory(), []
    threaded = _threaded_in_one_pass if isinstance(calls, Iterator) else _threaded
    for call, conversation, missed in threaded(calls):
        reply = call.reply
        # A row of a usage log has none of these.
        if any((call.body, call.request, call.status, reply.parts, reply.error, reply.raw_finish)):
            rows += _findings(Seen(call, reply, path_of(call), conversation, missed, memory), known)
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def _threaded(calls: Iterable[Call]) -> Iterator[_Threaded]:
    """Each call with its conversation, and with its request if that missed the cache."""
    threads, missed = thread_calls(calls), {}
    if len({block_keys(prompt.system) for prompt in threads.prompts.values()}) > 1:
        cached = cache_traffic(threads)
        broke = ~cached.facts["measured"] & ~cached.facts["aside"]  # no count can clear these
        broke[find_breaks(cached).index] = True
        missed = {row: sent for row, sent in cached.requests.items() if broke[row]}
    found = defaultdict(list)
    turns = threads.turns.dropna(subset="turn")[["source", "exchange", "conversation"]]
    for row, source, exchange, conversation in turns[::-1].itertuples():
        found[source, exchange].append((conversation, missed.get(row)))
    for call in calls:
        known = found.get((call.source, call.exchange))
        conversation, sent = known.pop() if known else (object(), None)
        yield call, conversation, sent


def _threaded_in_one_pass(calls: Iterable[Call]) -> Iterator[_Threaded]:
    """The same for calls that can be read only once. Here a miss is a call with no cache read."""
    reader, linkers = PromptReader(), defaultdict[str, Linker](Linker)
    first: dict[int, Hashable] = {}
    for row, call in enumerate(calls):
        first[row], sent = (call.source, call.session, call.agent, call.model), None
        if prompt := reader.read(call):
            reply, rules = call.reply, rules_for(call.provider or "", prompt.model)
            link = linkers[call.session or call.source].add(row, prompt, answered=not reply.error)
            first[row] = first[link.earlier.row] if link.earlier and link.continues else row
            if link.earlier and not link.aside and reply.usage and not reply.usage.cache_read:
                sent = cached_request(row, link.prompt, rules)
                parent = cached_request(link.earlier.row, link.earlier.prompt, rules)
                sent.follow(parent, continues=link.continues)
        yield call, first[row], sent


@lru_cache(maxsize=1024)
def _detectors(
    provider: str | None, protocol: str | None, path: str, model: str, has_body: bool
) -> list[tuple[str, Detector]]:
    """The detectors for calls of one kind, each with its quirk."""
    known = catalogue()
    vendor = known.vendor_of(model.lower()) if provider is None and not path else provider
    detectors: list[tuple[str, Detector]] = []
    for id, quirk in known.quirks.items():
        if not quirk.covers(protocol, path, model):
            continue
        named = not quirk.providers or provider in quirk.providers
        relayed = quirk.telltale and provider not in known.vendors
        if named or relayed or vendor in quirk.providers:
            detectors += [(id, partial(replies.shows, sign)) for sign in quirk.signs]
            if id in _OF_RESPONSES and (has_body or id in _WITHOUT_A_BODY):
                detectors.append((id, _OF_RESPONSES[id]))
            if id in requests.ACROSS_CALLS:
                detectors.append((id, requests.ACROSS_CALLS[id]))
        if named and id in requests.DETECTORS:
            detectors.append((id, requests.DETECTORS[id]))
    return detectors


def _findings(seen: Seen, known: Collection[str]) -> list[Json]:
    """One call's rows of `find_quirks`, the most severe first."""
    call, quirks = seen.call, catalogue().quirks
    model = call.model or seen.reply.model or ""
    # A reply that was replayed for another request says nothing about this one.
    answers_it = call.headers.get(REPLAYED) != FOR_ANOTHER
    found: dict[str, Evidence] = {}
    kind = call.provider, call.protocol, seen.path, model, call.body is not None
    for id, detect in _detectors(*kind):
        applies = answers_it or detect in requests.DETECTORS.values()
        if applies and id not in found and (evidence := detect(seen)):
            found[id] = evidence
    for id, evidence in _linted(seen, model):
        shown = found.get(id)
        found[id] = Evidence(f"{evidence.text}; {shown.text}", shown.frame) if shown else evidence

    accepted = answers_it and call.status and seen.succeeded and not seen.reply.error
    rows = []
    for id, (text, frame, expects_refusal) in sorted(found.items()):
        quirk = quirks[id]
        if id not in known and found.keys().isdisjoint(quirk.yields_to):
            severity, text = quirk.severity, masked(mend(text), call)
            if len(text) > LONGEST_EVIDENCE:
                text = text[: LONGEST_EVIDENCE - 1] + "…"
            if expects_refusal and accepted:
                severity, text = "info", f"{text} (this request was accepted all the same)"
            place = {"source": call.source, "exchange": call.exchange, "provider": call.provider}
            shows = {"quirk": id, "severity": severity, "evidence": guard.own(text), "frame": frame}
            rows.append(asdict(quirk) | place | shows)
    return sorted(rows, key=lambda row: SEVERITIES.index(row["severity"]))


@cache
def _rows_to_lint() -> dict[str, Provider]:
    """The rule on cache breakpoints reads a whole history, so it runs only where it is a quirk."""
    rows = {name: row for name, row in load_providers().items() if row.quirks}
    for name, row in rows.items():
        if "cache_markers" not in row.quirks:
            rows[name] = replace(row, dialect=replace(row.dialect, cache_markers=None))
    return rows


def _linted(seen: Seen, model: str) -> Iterator[tuple[str, Evidence]]:
    """What the provider's dialect rules would change in the request, by quirk."""
    call, by_quirk = seen.call, defaultdict(list)
    for change in lint_request(
        call.request_json,
        protocol=call.protocol,
        provider=call.provider,
        model=model,
        providers=_rows_to_lint(),
    ):
        by_quirk[change.quirk or ""].append(change)
    for id, (first, *others) in by_quirk.items():
        quirk = catalogue().quirks.get(id)
        if quirk and quirk.lint and quirk.covers(call.protocol, seen.path, model):
            more = f" and {len(others):,} more" if others else ""
            text = f"the request's {guard.quoted(first.path)}{more} would have to change"
            yield id, Evidence(f"{text} ({first.reason})", expects_refusal=first.rejected)


def quirk_frame(call: Call, frame: Any) -> str:
    """Return the text that shows a finding, with keys masked and long strings shortened.

    `call` is the finding's call, and `frame` is its `frame` column. If that is missing, the text is
    the request.
    """
    name, data = b"", call.request or b""
    if pd.notna(frame):
        name, data = split_events(call.body or b"")[frame]
    text = masked(((name + b": " if name else b"") + data).decode(errors="replace"), call)
    return _LONG_STRING.sub(lambda m: m[1] + ("…" if m[2] else "") + m[3], text)


def quirk_summary(findings: pd.DataFrame) -> pd.DataFrame:
    """Sum up the `findings` of `find_quirks`, with a row for each quirk and severity.

    The most severe and most common come first. A row has the number of `calls` that show the quirk,
    and the first of their findings.
    """
    keys = ["quirk", "severity"]
    calls = findings.groupby(keys)["exchange"].transform("size")
    rank = findings["severity"].map(SEVERITIES.index)
    first = findings.assign(calls=calls, rank=rank).drop_duplicates(keys)
    ordered = first.sort_values(["rank", "calls", "quirk"], ascending=[True, False, True])
    front = ["severity", "quirk", "title", "status", "calls"]
    return ordered[front + [c for c in findings if c not in front]].reset_index(drop=True)


def quirk_matrix(findings: pd.DataFrame, turns: Calls) -> pd.DataFrame:
    """Count how many calls of each provider (the columns) show each quirk (the rows).

    `findings` comes from `find_quirks`. `turns` is the traffic or its turns table, so that a
    provider with no finding has a column too. The busiest provider comes first.
    """
    calls = Counter(turns_of(turns)["provider"].astype("str").fillna(UNNAMED))
    providers = sorted(calls, key=lambda name: (-calls[name], name))
    table = pd.crosstab(findings["quirk"], findings["provider"].fillna(UNNAMED))
    quirks = pd.Index(quirk_summary(findings)["quirk"].unique(), name="quirk")
    return table.reindex(index=quirks, columns=providers, fill_value=0).astype("int64")


def finish_reasons(turns: Calls) -> pd.DataFrame:
    """Count the finish reasons that providers sent, beside what labkit took each to mean.

    `turns` is the traffic or its turns table. `raw_finish` is the provider's word and `finish` is
    labkit's, which is the same for every provider.
    """
    keys = ["protocol", "raw_finish", "finish"]
    counted = generations(turns_of(turns))[keys].astype("str").groupby(keys, dropna=False).size()
    return counted.sort_values(ascending=False, kind="stable").reset_index(name="calls")


def rate_limit_headers(traffic: Iterable[Call]) -> pd.DataFrame:
    """List the rate-limit headers that each provider sent in the recorded `traffic`.

    A row has the number of `responses` whose headers were kept, how many came `with_headers` about
    a rate limit, and the names of those `headers`.
    """
    sent = defaultdict(list)  # by provider: the names in each response
    for call in calls_of(traffic):
        if call.headers:
            sent[call.provider or UNNAMED].append(set(filter(_LIMIT_HEADER, call.headers)))
    rows = [
        (provider, len(names), sum(map(bool, names)), ", ".join(sorted(set().union(*names))))
        for provider, names in sorted(sent.items())
    ]
    return pd.DataFrame(rows, columns=["provider", "responses", "with_headers", "headers"])
