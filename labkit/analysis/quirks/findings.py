"""Run the detectors that apply to each call, in one pass."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pandas as pd

from labkit.analysis.quirks import counts, history, prompts, repeats, replies
from labkit.analysis.quirks.catalogue import SEVERITIES, Severity, catalogue
from labkit.analysis.quirks.detector import Detector, Evidence, Seen
from labkit.records import Call
from labkit.threads.table import with_conversations
from labkit.traffic import load
from labkit.wire.credentials import masked
from labkit.wire.dialects import lint_request
from labkit.wire.jsontext import mend

LONGEST_EVIDENCE = 400
# A log has no bytes, and what it leaves out says nothing about the server.
_WITHOUT_A_BODY = {"repetition-loop", "reasoning-eats-max-tokens", "x-should-retry"}
_WITHOUT_A_BODY |= {"retry-after-forms", "ratelimit-headers-vary"}
_PATH = re.compile(r"(?:(?:\w+:)?//[^/?#]*)?([^?#]*)")
_LONG_STRING = re.compile(r'("(?:[^"\\]|\\.){0,120}+)((?:[^"\\]|\\.)*+)("?)', re.DOTALL)


_Checks = list[tuple[str, Detector]]


class _Finding(NamedTuple):
    source: str
    exchange: int
    quirk: str
    title: str
    severity: Severity
    status: str
    provider: str | None
    evidence: str
    frame: int | None
    remedy: str


class _Scope(NamedTuple):
    provider: str | None
    protocol: str | None
    path: str
    model: str
    has_body: bool


def find_quirks(traffic: Iterable[Call] | pd.DataFrame) -> pd.DataFrame:
    """A row for each quirk that each call shows: in the calls' order, the most severe first."""
    memory = history.Memory()
    checks = lru_cache(maxsize=1024)(partial(_checks, memory=memory))
    rows = []
    calls = load(traffic) if isinstance(traffic, pd.DataFrame) else traffic
    for call, conversation in with_conversations(calls):
        memory.conversation = conversation
        rows += _findings(call, checks)
    types = dict.fromkeys(_Finding._fields, "str") | {"exchange": "int64", "frame": "Int64"}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def _checks(scope: _Scope, memory: history.Memory) -> _Checks:
    """The detectors for calls of one kind."""
    known = catalogue()
    bare = scope.provider is None and not scope.path
    vendor = known.vendor_of(scope.model.lower()) if bare else scope.provider
    of_responses = replies.DETECTORS | counts.DETECTORS | repeats.DETECTORS
    checks: _Checks = []
    for id, quirk in known.quirks.items():
        if not quirk.covers(scope.protocol, scope.path, scope.model):
            continue
        named = not quirk.providers or scope.provider in quirk.providers
        relayed = quirk.telltale and scope.provider not in known.vendors
        if named or relayed or vendor in quirk.providers:
            checks += [(id, partial(replies.shows, sign)) for sign in quirk.signs]
            if id in of_responses and (scope.has_body or id in _WITHOUT_A_BODY):
                checks.append((id, of_responses[id]))
            if id in history.DETECTORS:
                checks.append((id, partial(history.DETECTORS[id], memory)))
        if named and id in prompts.DETECTORS:
            checks.append((id, prompts.DETECTORS[id]))
    return checks


def _findings(call: Call, checks: Callable[[_Scope], _Checks]) -> list[_Finding]:
    reply = call.reply
    if not any((call.body, call.request, call.status, reply.parts, reply.error, reply.raw_finish)):
        return []  # a row of a usage log
    seen = Seen(call, reply, _PATH.findall(call.url or "")[0])
    model = call.model or reply.model or ""
    scope = _Scope(call.provider, call.protocol, seen.path, model, call.body is not None)
    found: dict[str, Evidence] = {}
    for id, detect in checks(scope):
        if id not in found and (evidence := detect(seen)):
            found[id] = evidence
    for id, evidence in _linted(seen, scope):
        shown = found.get(id)
        found[id] = Evidence(f"{evidence.text}; {shown.text}", shown.frame) if shown else evidence
    unexplained = [id for id in found if found.keys().isdisjoint(catalogue().quirks[id].yields_to)]
    findings = [_finding(seen, id, found[id]) for id in unexplained]
    return sorted(findings, key=lambda finding: (SEVERITIES.index(finding.severity), finding.quirk))


def _linted(seen: Seen, scope: _Scope) -> Iterator[tuple[str, Evidence]]:
    """What the provider's dialect rules would change in the request, by quirk."""
    changes = lint_request(
        seen.call.request_json, protocol=scope.protocol, provider=scope.provider, model=scope.model
    )
    for id in sorted({change.quirk for change in changes if change.quirk}):
        quirk = catalogue().quirks[id]
        own = [change for change in changes if change.quirk == id]
        if quirk.lint and quirk.covers(scope.protocol, scope.path, scope.model):
            more = f" and {len(own) - 1:,} more" if own[1:] else ""
            text = f"the request's {own[0].path}{more} would have to change ({own[0].reason})"
            yield id, Evidence(text, expects_refusal=own[0].rejected)


def _finding(seen: Seen, id: str, evidence: Evidence) -> _Finding:
    call, quirk = seen.call, catalogue().quirks[id]
    severity = quirk.severity
    text = masked(mend(evidence.text), call)
    text = text if len(text) <= LONGEST_EVIDENCE else text[: LONGEST_EVIDENCE - 1] + "…"
    if evidence.expects_refusal and call.status and seen.succeeded and not seen.reply.error:
        severity, text = "info", f"{text} (this request was accepted all the same)"
    about = (id, quirk.title, severity, quirk.status, call.provider)
    return _Finding(call.source, call.exchange, *about, text, evidence.frame, quirk.remedy)


def quirk_frame(call: Call, frame: Any) -> str:
    """The frame that a finding names, or the request when it names none, fit to be shown.

    Credentials are masked and long strings are shortened, so that the structure stays in view.
    """
    name, data = (
        (b"", call.request or b"") if pd.isna(frame) else Seen(call, call.reply, "").events[frame]
    )
    text = masked(((name + b": " if name else b"") + data).decode(errors="replace"), call)
    return _LONG_STRING.sub(lambda m: m[1] + ("…" if m[2] else "") + m[3], text)
