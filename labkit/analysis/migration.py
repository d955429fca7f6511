"""What the requests of a source would meet at another provider."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from labkit.billing import price_of
from labkit.billing.quotes import nearest_models
from labkit.billing.snapshots import SnapshotLike
from labkit.converters.providers import Catalogue, Provider, find_provider, provider_name
from labkit.converters.requests import FORMATS, Converted, convert
from labkit.converters.requests.billing_line import BILLING_HEADER
from labkit.records import Call, LabkitError
from labkit.records.block import MESSAGE_KEYS
from labkit.records.guard import own, quoted
from labkit.records.jsontext import Json, dig, dumps
from labkit.records.labels import value_label
from labkit.traffic import turns_of
from labkit.traffic.loading import recorded_calls
from labkit.traffic.table import generations
from labkit.traffic.threads.table import prompt_sizes

Obstacle = tuple[str, str, str]  # its outcome, path and detail
_COLUMNS = ["outcome", "path", "detail", "calls", "source", "exchange"]
_OUTCOMES = ["too long", "cannot convert", "rejected", "lost", "not checked"]
_BILLING_LINE = re.compile(BILLING_HEADER + r'[^\\"]*')  # which differs in every request
_REMEMBERED = 16  # requests; enough for the conversations that run side by side
_REWRITTEN = 4  # messages at the end of a request that may change, as cache breakpoints move


def migration_check(
    calls: Iterable[Call],
    *,
    provider: str,
    model: str | None = None,
    protocol: str | None = None,
    snapshot: SnapshotLike = None,
    providers: Catalogue | str | Path | None = None,
) -> pd.DataFrame:
    """List what would break if these calls moved to another provider.

    `calls` is what `labkit.load` returns, or a list of calls. `provider` is a name such as
    "mistral" or "vllm", and `model` is the model there; None keeps each request's own. `protocol`
    picks one of the provider's APIs in place of its own. `snapshot` gives the prices, which list
    the models and their context windows, and `providers` is a TOML file of your own providers.

    There is a row for each obstacle, with the number of `calls` that meet it and the `source` and
    `exchange` of the first. Its `outcome` is one of:

    - "too long": the prompt is over the model's context window.
    - "cannot convert": the request cannot be read.
    - "rejected": the provider would refuse the request as it is, and `convert` fixes it.
    - "lost": even the converted request cannot say this.
    - "not checked": the source or the catalogue lacks what the check needs.

    It raises `LabkitError` for a model that its vendor does not have.
    """
    row = find_provider(provider, model=model, providers=providers)
    if (
        protocol not in (None, *row.protocols)
        or (protocol or row.protocol_for(None)) not in FORMATS
    ):
        raise LabkitError(f"{row.name} speaks {', '.join(row.protocols)}; choose one of those")
    calls = list(calls) if isinstance(calls, Iterator) else calls
    turns = generations(turns_of(calls))
    turns = turns[turns["requests"].isin([1])]
    readable = turns["has_request"] & turns["protocol"].isin(list(FORMATS))
    met = _of_the_model(turns, row, model, snapshot) if model else {}
    met["not checked", "", "the source does not hold these requests"] = turns[~turns["has_request"]]
    foreign = turns[turns["has_request"] & ~readable]
    met["not checked", "protocol", "labkit does not convert requests in this protocol"] = foreign
    found = [
        (outcome, path, own(detail), len(rows), *rows[["source", "exchange"]].iloc[0])
        for (outcome, path, detail), rows in met.items()
        if len(rows)
    ]
    if turns.empty:
        found = [("not checked", "", own("the source holds no single calls"), 0, None, None)]

    checker = _Checker(row, model, protocol)
    counts, examples = Counter[Obstacle](), dict[Obstacle, tuple[str, int]]()
    for call in recorded_calls(calls) if readable.any() else ():
        if call.request and call.kind == "generation" and call.protocol in FORMATS:
            for obstacle in sorted(checker.obstacles(call)):
                counts[obstacle] += 1
                examples.setdefault(obstacle, (call.source, call.exchange))
    found += [(*obstacle, n, *examples[obstacle]) for obstacle, n in counts.most_common()]
    found.sort(key=lambda each: _OUTCOMES.index(str(each[0])))
    return pd.DataFrame(found, columns=_COLUMNS)


def _of_the_model(
    turns: pd.DataFrame, row: Provider, model: str, snapshot: SnapshotLike
) -> dict[Obstacle, pd.DataFrame]:
    """The obstacles that need no request, each with the calls that meet it."""
    price = price_of(model, provider=row.name, snapshot=snapshot)
    is_listed = price and not price.loose and provider_name(price.provider) == row.name
    if row.usual_model and not is_listed:
        if (known := price or price_of(model, snapshot=snapshot)) and not known.loose:
            return {("cannot convert", "model", f"{row.name} does not serve this model"): turns}
        raise LabkitError(
            f"labkit knows no model named {model} at {row.name}. The nearest names are "
            f"{', '.join(nearest_models(model, snapshot))}. If it is new, run "
            "`labkit prices update`, or add a price of your own."
        )
    if not (price and price.context_window):
        detail = "labkit knows no model of this name there, or not its context window"
        if (longest := prompt_sizes(turns).max()) > 0:
            detail += f"; the longest prompt has {longest:,.0f} tokens"
        return {("not checked", "model", detail): turns}
    detail = f"the prompt is over the context window of {price.context_window:,} tokens"
    return {("too long", "", detail): turns[prompt_sizes(turns) > price.context_window]}


class _Checked(NamedTuple):
    settings: str  # all of a request but its messages
    messages: list[object]
    obstacles: set[Obstacle]


class _Checker:
    """Converts only what a request adds to an earlier one, whose obstacles it also meets."""

    def __init__(self, row: Provider, model: str | None, protocol: str | None) -> None:
        self._row, self._model, self._protocol = row, model, protocol
        self._recent: deque[_Checked] = deque(maxlen=_REMEMBERED)

    def obstacles(self, call: Call) -> set[Obstacle]:
        body = call.request_json or {}
        key = next((key for key in MESSAGE_KEYS if isinstance(body.get(key), list)), None)
        if key is None:
            return self._converting(call.request, call)
        messages, met = body[key], set[Obstacle]()
        settings = _BILLING_LINE.sub("", dumps(body | {key: None}))
        for earlier in (each for each in self._recent if each.settings == settings):
            kept = range(min(len(earlier.messages) - _REWRITTEN, len(messages) - 1), 0, -1)
            start = _first_reply(messages, kept)
            if start and earlier.messages[:start] == messages[:start]:
                met = {each for each in earlier.obstacles if each[1].startswith((key, "tools["))}
                opening = messages[: _first_reply(messages, range(1, len(messages)))]
                body = body | {key: opening + messages[start:]}
                if isinstance(body.get("tools"), list) and not dig(body, "tool_choice", "type"):
                    body["tools"] = body["tools"][:1]
                break
        met |= self._converting(body, call)
        self._recent.appendleft(_Checked(settings, messages, met))
        return met

    def _converting(self, body: Json | bytes | None, call: Call) -> set[Obstacle]:
        row, source = self._row, call.protocol or ""
        target = self._protocol or row.protocol_for(source)
        try:
            done = convert(
                body or b"",
                from_protocol=source,
                to_protocol=target,
                provider=row.name,
                model=self._model,
                providers={row.name: row},
            )
        except LabkitError as error:
            return {("cannot convert", "", str(error))}
        return {
            (outcome, re.sub(r"\[\d+\]", "[]", path), detail)
            for outcome, path, detail in outcomes_of(done, source, target)
            if outcome != "changed"
        }


def _first_reply(messages: list[object], places: range) -> int | None:
    """The first of these places where a reply starts, so that a cut there splits no tool run."""

    def is_reply(place: int) -> bool:
        role, kind = dig(messages[place], "role"), str(dig(messages[place], "type"))
        return role in ("assistant", "model") or kind.endswith(("reasoning", "_call"))

    return next((n for n in places if is_reply(n) and not is_reply(n - 1)), None)


def outcomes_of(done: Converted, source: str, target: str) -> list[Obstacle]:
    """What was rejected, lost or merely changed in a request that moved between these protocols."""
    changes = [("rejected" if c.rejected else "changed", c.path, c.reason) for c in done.changes]
    if source != target:  # then the changed fields are the conversion's own, and not the user's
        old, new = value_label("protocol", source), value_label("protocol", target)
        changes = [("rejected", "", f"the request has to be rewritten from {old} to {new}")]
    losses = [
        ("lost", loss.path, f"{loss.reason}: {quoted(loss.value)}" if loss.value else loss.reason)
        for loss in done.losses
        if ("rejected", loss.path, loss.reason) not in changes
    ]
    changes = [change for change in changes if ("lost", *change[1:]) not in losses]
    return [(outcome, path, own(detail)) for outcome, path, detail in changes + losses]
