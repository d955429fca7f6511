"""Scripted requests, kept as TOML so that anyone can rerun them. docs/client.md has the format."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from labkit.records import Call, LabkitError, Protocol
from labkit.records.jsontext import Json
from labkit.records.private import StrPath
from labkit.records.resources import bundled, read_toml
from labkit.transport.client import Client, Timeouts
from labkit.transport.retry import RetryPolicy

FORMAT = 1
MOST_FILLER = 10_000_000  # words
_OWN_KEYS = {"responses": "input", "gemini": "contents"}  # where others have `messages`
_WORDS = "red stone river north seven glass winter horse paper light garden bridge".split()  # noqa: SIM905


class _Step(Struct, forbid_unknown_fields=True):
    protocol: Protocol = "chat"
    system: str | None = None  # replaces the system prompt from this step on
    history: list[Json] | None = None  # replaces the messages so far
    append: list[Json] = []
    filler: Annotated[int, Meta(ge=0, le=MOST_FILLER)] = 0  # words put into the last message
    request: Json = {}  # fields for this step alone


class _Script(Struct, forbid_unknown_fields=True):
    steps: dict[str, _Step]
    provider: str | None = None
    system: str | None = None
    omit: list[str] = []  # fields to leave out of every message
    request: Json = {}


class Request(NamedTuple):
    label: str
    protocol: Protocol
    body: Json


class Scenario(NamedTuple):
    name: str
    provider: str | None
    requests: list[Request]


def bundled_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("data", "scenarios").glob("*.toml"))}


def load_scenario(
    source: StrPath, model: str | None = None, provider: str | None = None
) -> Scenario:
    """A bundled scenario by its name, or a file. `model` and `provider` replace its own."""
    path = _locate(source, Path())
    try:
        script = msgspec.convert(_read(path, ()), _Script)
    except msgspec.ValidationError as error:
        raise LabkitError(f"{path}: {error}") from None
    if not script.steps:
        raise LabkitError(f"{path}: it has no steps")
    return Scenario(path.stem, provider or script.provider, list(_requests(script, model)))


def single_try_client(url: str, timeout: float = 300.0, **options: Any) -> Client:
    return Client(
        url,
        # llama.cpp drops a connection that is reused after a stream.
        headers={"connection": "close"} if url.startswith("http:") else None,
        policy=RetryPolicy(attempts=1),
        timeouts=Timeouts(idle=timeout, total=timeout),
        **options,
    )


def run_scenario(scenario: Scenario, url: str, out: StrPath, **options: Any) -> Iterator[Call]:
    """Send each request once and as written, appending to `out`. A refused key ends the run."""
    with single_try_client(
        url, provider=scenario.provider, record=out, session=scenario.name, **options
    ) as client:
        for number, (label, protocol, body) in enumerate(scenario.requests):
            call = client.send(body, protocol=protocol, label=label, check=False)
            call.exchange, error = number, call.reply.error
            if error and call.ended == "connect_failed":
                raise LabkitError(f"{call.url}: {error.message}")
            if error and error.kind in ("auth", "quota") and number == 0:
                raise LabkitError(f"{call.url} refused the key ({error.kind}): {error.message!r}")
            yield call


def filler(words: int) -> str:
    """Fixed nonsense, one token a word in most vocabularies."""
    return " ".join(random.Random(0).choices(_WORDS, k=words))


def _locate(source: StrPath, folder: Path) -> Path:
    if (folder / source).is_file():
        return folder / source
    known = bundled_scenarios()
    if str(source) not in known:
        raise LabkitError(f"{source}: no such file, and not one of {', '.join(known)}")
    return known[str(source)]


def _read(path: Path, children: tuple[Path, ...]) -> Json:
    """A file's tables, laid over those of the scenario that it extends."""
    tables = read_toml(path, version=FORMAT)
    if "extends" not in tables:
        return tables
    if path.resolve() in children:
        raise LabkitError(f"{path}: it extends itself")
    parent = _locate(str(tables.pop("extends")), path.parent)
    return _overlay(_read(parent, (*children, path.resolve())), tables)


def _overlay(base: Json, changes: Json) -> Json:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _overlay(base[key], value) if nested else value
    return merged


def _requests(script: _Script, model: str | None) -> Iterator[Request]:
    system, history = script.system, list[Json]()
    for label, step in script.steps.items():
        system = system if step.system is None else step.system
        history = (history if step.history is None else step.history) + step.append
        if step.filler and history:
            history[-1] = _padded(history[-1], filler(step.filler), step.protocol)
        body, messages = _overlay(script.request, step.request), history
        if system and (field := _system_field(system, step.protocol)):
            body = field | body
        elif system:
            messages = [{"role": "system", "content": system}, *history]
        messages = [{k: v for k, v in m.items() if k not in script.omit} for m in messages]
        if model:
            body["model"] = model
        if messages and step.protocol in _OWN_KEYS:
            body.setdefault(_OWN_KEYS[step.protocol], messages)
        elif messages:
            body["messages"] = messages
        yield Request(label, step.protocol, body)


def _padded(message: Json, words: str, protocol: Protocol) -> Json:
    """The words go before a message's text, or after its blocks, where tool results come first."""
    key = "parts" if protocol == "gemini" else "content"
    if not isinstance(content := message.get(key, ""), list):
        return message | {key: f"{words}\n\n{content}"}
    typed = {"type": "input_text" if protocol == "responses" else "text"}
    block = {"text": words} | ({} if protocol in ("gemini", "bedrock") else typed)
    return message | {key: [*content, block]}


def _system_field(text: str, protocol: Protocol) -> Json | None:
    """The system prompt, in the protocols that do not take it as a message."""
    fields: dict[str, Json] = {
        "anthropic": {"system": text},
        "bedrock": {"system": [{"text": text}]},
        "gemini": {"systemInstruction": {"parts": [{"text": text}]}},
    }
    return fields.get(protocol)
