"""Repeat one workload against several targets, so that their runs can be compared."""

import random
import uuid
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from labkit.converters.requests import convert
from labkit.records import Call, LabkitError
from labkit.records.block import MESSAGE_KEYS, SYSTEM_KEYS
from labkit.records.jsontext import Json
from labkit.traffic import load
from labkit.transport.client import Client
from labkit.transport.limits import output_limit, with_field
from labkit.transport.requests import ENDPOINTS
from labkit.transport.scenario import Request, Scenario, bundled_scenarios, load_scenario

MAX_CONCURRENCY = 512
DEFAULT_LIMIT = 4096  # output tokens, for a request that sets no limit


class Target(NamedTuple):
    label: str
    client: Client
    scenario: Scenario  # the workload as this target takes it


class Round(NamedTuple):
    """Copies of the workload that start together against one target."""

    target: Target
    concurrency: int
    repeat: int  # from 1; 0 is a warm-up, which is not recorded


def workload(source: str) -> Scenario:
    """A scenario, or the first attempt of each request in a recording."""
    if source.endswith(".toml") or (source in bundled_scenarios() and not Path(source).exists()):
        return load_scenario(source)
    requests: dict[object, Request] = {}
    for number, call in enumerate(load(source)):
        if call.protocol and call.request_json:
            body = {"model": call.model, "stream": call.reply.streamed} | call.request_json
            request = Request(call.label or f"turn-{number + 1}", call.protocol, body)
            requests.setdefault(call.attempt_group or number, request)
    if not requests:
        raise LabkitError(f"{source} holds no request to send; logs keep only counts")
    return Scenario(Path(source).name.partition(".")[0], None, list(requests.values()))


def adapted(scenario: Scenario, client: Client, model: str | None) -> tuple[Scenario, set[str]]:
    """The workload as the client's server takes it, and what converting it lost."""
    protocol, provider, requests, losses = client.protocol, client.provider, [], set()
    usual = "max_completion_tokens" if provider in ("openai", "azure") else "max_tokens"
    limit_field = ENDPOINTS.get(protocol, {}).get("limit", usual)
    for label, own, body in scenario.requests:
        name, stream = model or body.get("model"), bool(body.get("stream"))
        if own != protocol:
            converted = convert(
                body,
                from_protocol=own,
                to_protocol=protocol,
                provider=provider,
                model=name,
            )
            body = converted.body
            losses |= {f"{loss.path}: {loss.reason}" for loss in converted.losses}
        if not output_limit(body):  # or the most that it can cost would be unknown
            body = with_field(body, limit_field, DEFAULT_LIMIT)
            losses.add(
                f"a request with no limit on its output gets one of {DEFAULT_LIMIT:,} tokens"
            )
        requests.append(Request(label, protocol, body | {"model": name, "stream": stream}))
    return Scenario(scenario.name, provider, requests), losses


def plan(
    targets: Collection[Target], levels: Collection[int], repeats: int, warmup: int, seed: int
) -> list[Round]:
    """Each repeat takes every target and level once, in an order of its own."""
    rounds = [Round(target, 1, 0) for target in targets for _ in range(warmup)]
    order = random.Random(seed)
    for repeat in range(1, repeats + 1):
        block = [Round(target, level, repeat) for target in targets for level in levels]
        rounds += order.sample(block, len(block))
    return rounds


def run_round(step: Round, calls: list[Call], *, share_cache: bool) -> None:
    """Send the copies of the workload, each as a session of its own.

    Each call is added to `calls` as it ends, so the caller has them even if the round is stopped.
    """
    (label, client, scenario), concurrency, repeat = step

    def run(copy: int) -> None:
        mark = uuid.uuid4().hex[:12]
        for _, protocol, body in scenario.requests:
            body = body if share_cache else marked(body, mark)
            call = client.send(body, protocol=protocol, label=label, check=False)
            error = call.reply.error
            if error and (call.ended == "connect_failed" or error.kind in ("auth", "quota")):
                raise LabkitError(f"{label}: {error.kind}: {error.message!r}")
            call.session = f"{label}-c{concurrency}-r{repeat}-{copy}-{mark}"
            calls.append(call)

    threads = ThreadPoolExecutor(concurrency)
    runs = threads.map(run, range(1, concurrency + 1))
    threads.shutdown(wait=False)  # after an error or Ctrl-C, closing the client stops the copies
    list(runs)


def marked(body: Json, mark: str) -> Json:
    """A copy of the request with a run's mark at the start of its tools and of its first text.

    Vendors lay a prompt out with either first, so no cache has this run's prefix.
    """
    body = msgspec.to_builtins(body)  # a deep copy, too quick to delay the other streams
    if tools := body.get("tools"):
        tool = tools[0].get("function") or (tools[0].get("functionDeclarations") or tools)[0]
        if tool.get("type", "function") in ("function", "custom") and "name" in tool:
            tool["description"] = f"[{mark}] {tool.get('description', '')}"
    _prefix_first_text(body, filter(body.get, (*SYSTEM_KEYS, *MESSAGE_KEYS)), f"[{mark}] ")
    return body


def _prefix_first_text(holder: Any, keys: Iterable[Any], prefix: str) -> bool:
    """Change the first text under these keys of an object or a list, and say if there was one."""
    for key in keys:
        value = holder[key]
        if isinstance(value, str):
            holder[key] = prefix + value
            return True
        if isinstance(value, list | dict) and _prefix_first_text(value, _places(value), prefix):
            return True
    return False


def _places(value: list[Any] | Json) -> Iterable[Any]:
    """Where a list or an object may hold text."""
    if isinstance(value, list):
        return range(len(value))
    return (key for key in ("text", "content", "parts") if key in value)
