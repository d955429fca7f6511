"""The probe: a bundled scenario adapted to a server, and which quirks its answers show."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from labkit.assemblers.exchange import ONE_HOUR_CACHE
from labkit.assemblers.usage import as_count
from labkit.billing import bill
from labkit.converters.providers import Dialect
from labkit.readers.fields import text_at, value_at
from labkit.readers.tokens import estimate_prompt
from labkit.records import Call, Reply, Usage
from labkit.records.jsontext import Json, dumps
from labkit.records.resources import bundled, read_toml
from labkit.records.words import count, dollars
from labkit.transport.limits import dialect_of, output_limit
from labkit.transport.scenario import Request, Scenario, bundled_scenarios, filler, load_scenario

_ADDED_BY_SERVER = 1000  # input tokens a request at most, such as its instructions for tools


def probe_scenario(model: str, provider: str | None, overflow: int | None = None) -> Scenario:
    """The probe's requests, with one of at least `overflow` tokens if that is given."""
    dialect, requests = dialect_of(provider, model), []
    for label, protocol, body in load_scenario(bundled_scenarios()["probe"], model).requests:
        if label == "overflow":
            if not overflow:
                continue
            body["messages"] = [{"role": "user", "content": filler(overflow)}]
        requests.append(Request(label, protocol, _fitted(body, dialect)))
    return Scenario("probe", provider, requests)


def _fitted(body: Json, dialect: Dialect) -> Json:
    """Without the common fields that a provider is known to refuse, which would fail every step."""
    names = {"max_tokens": dialect.token_limit or "max_tokens"}
    refused = {*dialect.rejects, *dialect.rejects_when_thinking} - {"max_tokens"}
    refused |= {"stream_options"} if dialect.stream_options == "strip" else set()
    return {names.get(name, name): value for name, value in body.items() if name not in refused}


def ceiling(scenario: Scenario, runs: int = 1) -> str:
    """The most that a scenario can use: no cache hit, and every answer runs to its limit."""
    calls = [_worst_case(body, scenario.provider) for _, _, body in scenario.requests]
    billed = bill(calls)
    sent, received = (runs * billed[name].sum() for name in ("cache_write", "output"))
    usd = runs * billed[["usd", "usd_no_cache"]].max(axis=1).sum(skipna=False)
    cost = "The model has no price." if math.isnan(usd) else f"They cost at most {dollars(usd)}."
    requests = count(runs * len(scenario.requests), "request")
    return f"{requests}, with at most {sent:,} input and {received:,} output tokens. {cost}"


def _worst_case(body: Json, provider: str | None) -> Call:
    """The call that writes its whole prompt to the cache, and whose answers reach their limit."""
    prompt = (estimate_prompt(body) or 0) + _ADDED_BY_SERVER
    answers = as_count(value_at(body, "n", "generationConfig.candidateCount")) or 1
    usage = Usage(input_uncached=0, cache_read=0, cache_write=prompt)
    usage.cache_write_1h = prompt if ONE_HOUR_CACHE.search(dumps(body).encode()) else 0
    usage.output = answers * output_limit(body)
    usage.speed, usage.region = text_at(body, "speed"), text_at(body, "inference_geo")
    usage.tier = "priority" if body.get("service_tier") == "priority" else None
    return Call(provider=provider, model=str(body["model"]), reply=Reply(usage=usage))


def verdicts(calls: Sequence[Call], findings: pd.DataFrame) -> pd.DataFrame:
    """Whether each quirk was observed, not observed or not tested, from the calls' `findings`."""
    steps = {call.label: call for call in calls}
    # A body that is no reply, such as a login page, shows nothing of the model's server.
    errors = [call.reply.error for call in calls]
    unread = [n for n, error in enumerate(errors) if error and error.kind == "billed_decode"]
    found = {
        (row.quirk, calls[row.exchange].label): _evidence(row)
        for row in findings.itertuples()
        if row.exchange not in unread
    }
    rows = []
    for quirk, test in read_toml(bundled("data", "probe.toml")).items():
        first = test["steps"][0]
        obstacle = _obstacle(steps.get(first), test.get("needs"))
        if obstacle and test.get("needs") == "cache hit":  # the probe itself changes that prompt
            rows.append((quirk, "not tested", first, obstacle))
        elif step := next((name for name in test["steps"] if (quirk, name) in found), None):
            rows.append((quirk, "observed", step, found[quirk, step]))
        elif obstacle:
            rows.append((quirk, "not tested", first, obstacle))
        else:
            rows.append((quirk, "not observed", first, ""))
    # A quirk that the probe does not look for is listed too, at the first step that showed it.
    rows += [(quirk, "observed", step, evidence) for (quirk, step), evidence in found.items()]
    table = pd.DataFrame(rows, columns=["quirk", "verdict", "step", "detail"])
    return table.drop_duplicates("quirk")


def _evidence(finding: Any) -> str:
    if finding.status == "contradicted":
        return f"{finding.evidence} (the reported cause of this quirk did not hold up)"
    return str(finding.evidence)


def _obstacle(call: Call | None, need: str | None) -> str | None:
    """Why a step could not test its quirk, or None if it could."""
    if call is None:
        return "the step was not sent"
    reply, usage = call.reply, call.reply.usage or Usage()
    if reply.error:
        if need == "overflow" and reply.error.kind == "context_overflow":
            return None
        return f"the step failed ({reply.error.kind}): {reply.error.message[:120]}"
    filled = (usage.output or 0) >= output_limit(call.request_json or {})
    met, otherwise = {
        None: (True, ""),
        "tool call": (reply.tool_calls, "no tool call came"),
        "two tool calls": (reply.tool_calls[1:], "fewer than two tool calls came"),
        "limit reached": (filled or reply.finish == "length", "the answer ended before the limit"),
        "reasoning": (reply.reasoning, "the model showed no reasoning"),
        "usage": (reply.usage, "no usage came"),
        "cache hit": (usage.cache_read, "no cache hit came"),
        "overflow": (reply.finish == "context_overflow", "the server gave no sign of overflow"),
    }[need]
    return None if met else otherwise
