"""Turn a genai-prices or LiteLLM catalogue into a snapshot."""

import gzip
import io
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path
from typing import Any

import msgspec

from labkit.billing.matching import Index, provider_id
from labkit.billing.prices import MAX_BYTES, RATES, Entry
from labkit.billing.snapshots import write_snapshot
from labkit.records import LabkitError
from labkit.records.jsontext import Json

_CREDITS = {
    "genai-prices": "github.com/pydantic/genai-prices, MIT, (c) Pydantic Services Inc.",
    "litellm": "github.com/BerriAI/litellm, MIT, (c) Berri AI",
}
_GENAI_RATES = {
    "cache_audio_read": "cache_read_audio",
    "cache_image_read": "cache_read_image",
    "cache_video_read": "cache_read_video",
    "storage_searches": "file_searches",
}
_GENAI_TIERS = {"processing", "service_tier", "speed"}
_WILDCARDS = {"equals": "{}", "starts_with": "{}*", "ends_with": "*{}", "contains": "*{}*"}
_ANCHORS = {"equals": "{}$", "starts_with": "{}", "ends_with": ".*{}$", "contains": ".*{}"}
_LITELLM_RATES = {
    "input_cost_per_token": "input",
    "input_cost_per_audio_token": "input_audio",
    "input_cost_per_image_token": "input_image",
    "cache_read_input_token_cost": "cache_read",
    "cache_read_input_audio_token_cost": "cache_read_audio",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h",
    "cache_creation_input_token_cost_above_12hr": "cache_write_12h",
    "output_cost_per_token": "output",
    "output_cost_per_audio_token": "output_audio",
    "output_cost_per_image_token": "output_image",
    "output_cost_per_reasoning_token": "output_reasoning",
}
_LITELLM_KEY = re.compile(
    r"(.+?)(?:_above_(\d+)k_tokens)?(?:_(batch|flex|priority|ultrafast)(?:es)?)?"
)


def import_catalogue(content: bytes, *, source: str, day: date, folder: Path) -> Path:
    """Write a catalogue (JSON, perhaps gzipped) as the snapshot of `day`, and return its path."""
    catalogue, entries = _entries(content, source)
    return write_snapshot(
        folder, entries, date=day, catalogue=catalogue, source=source, credit=_CREDITS[catalogue]
    )


def import_both(
    genai: tuple[bytes, str],
    litellm: tuple[bytes, str],
    *,
    day: date,
    folder: Path,
) -> Path:
    """Write genai-prices as a snapshot, with LiteLLM's entries for the models that it lacks.

    Each catalogue is its content and the name of its source.
    """
    (first, own), (second, offered) = _entries(*genai), _entries(*litellm)
    if (first, second) != tuple(_CREDITS):
        raise LabkitError("the catalogues must be genai-prices' and LiteLLM's, in that order")
    index = Index(own)
    fills = {(e.provider, e.id): e for e in offered if e.prices and _lacks(index, e)}
    entries = [*fills.values(), *(e for e in own if (e.provider, e.id) not in fills)]
    source, credit = f"{genai[1]}, filled from {litellm[1]}", "; ".join(_CREDITS.values())
    return write_snapshot(folder, entries, date=day, catalogue=first, source=source, credit=credit)


def _lacks(index: Index, entry: Entry) -> bool:
    """Whether `index` has no price for the entry's model, or only that of an older model."""
    match = index.find(entry.provider, entry.id.lower())
    return not match.prices or bool(index.older_sibling(match))


def _entries(content: bytes, source: str) -> tuple[str, list[Entry]]:
    document = _decoded(content, source)
    if isinstance(document, dict) and isinstance(document.get("providers"), list):
        document = document["providers"]
    catalogue = "genai-prices" if isinstance(document, list) else "litellm"
    try:
        entries = list(_genai(document) if isinstance(document, list) else _litellm(document))
    except LabkitError as error:
        raise LabkitError(f"{source}, {error}") from None
    except (AttributeError, KeyError, TypeError):
        entries = []
    if not any(entry.prices for entry in entries):
        raise LabkitError(f"{source}: not a genai-prices or LiteLLM catalogue with token prices")
    return catalogue, entries


def _decoded(content: bytes, source: str) -> Any:
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it holds more than {MAX_BYTES >> 20} MiB")
        return json.loads(content)
    except (ValueError, OSError, EOFError, RecursionError, zlib.error) as error:
        raise LabkitError(f"{source}: cannot be read as JSON: {error}") from None


def _entry(name: str, build: Callable[..., Json], *arguments: Any) -> Entry:
    try:
        entry = msgspec.convert(build(*arguments), Entry)
        entry.check()
    except KeyError as error:
        raise LabkitError(f"entry {name}: {error} is missing or unknown") from None
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise LabkitError(f"entry {name}: {error}") from None
    return entry


def _amount(value: Any, name: str, scale: float = 1) -> float:
    if type(value) not in (int, float) or not 0 <= value < 1e7:
        raise ValueError(f"{name} is {value!r:.40}, not an amount of money")
    return float(f"{value * scale:.12g}")


def _genai(providers: list[Json]) -> Iterator[Entry]:
    for provider in providers:
        for model in provider["models"]:
            yield _entry(f"{provider['id']}/{model.get('id')}", _genai_entry, provider["id"], model)


def _genai_entry(provider: str, model: Json) -> Json:
    listed = model["prices"] if isinstance(model["prices"], list) else [{"prices": model["prices"]}]
    # The catalogue's first price also serves when no constraint holds.
    listed = [
        {"prices": first["prices"]} for first in listed[:1] if first.get("constraint")
    ] + listed
    prices = [price for item in listed for price in _genai_prices(item)]
    # Among its variants the first wins, and here the last.
    for variant in reversed(model.get("price_variants") or []):
        if len(variant["when"]) == 1 and variant["when"].keys() <= _GENAI_TIERS:
            tier = list(variant["when"].values())
            prices += [p | {"tier": tier} for p in _genai_prices(variant) if p["rates"]]
    match = list(dict.fromkeys(_patterns(model["match"])))
    return {
        "provider": provider,
        "id": model["id"],
        "match": [] if match == [model["id"].lower()] else match,
        "context_window": model.get("context_window"),
        "prices": prices if any(price["rates"] for price in prices) else [],
    }


def _genai_prices(item: Json) -> Iterator[Json]:
    """One price for short prompts, and one for each threshold at which a rate steps up."""
    constraint = dict(item.get("constraint") or {})
    when = {"since": constraint.pop("start_date", None)}
    if "start_time" in constraint:
        ends = [constraint.pop("start_time"), constraint.pop("end_time")]
        when["hours"] = ["-".join(re.sub(r":00(Z|\+00:00)?$", "", end) for end in ends)]
    if constraint.keys() - {"type"}:
        raise ValueError(f"unknown constraint {sorted(constraint)}")
    steps: dict[int, Json] = defaultdict(dict, {0: {}})
    for key, rate in item["prices"].items():
        name = re.sub("_(mtok|kcount)$", "", key)
        name = _GENAI_RATES.get(name, name)
        if name in RATES and rate is not None:  # the rest price pages, hours and characters
            tiered = rate if isinstance(rate, dict) else {"base": rate, "tiers": []}
            steps[0][name] = _amount(tiered["base"], key)
            for tier in tiered["tiers"]:
                steps[tier["start"]][name] = _amount(tier["price"], key)
    return _stepped(steps, when)


def _stepped(steps: dict[int, Json], when: Json) -> Iterator[Json]:
    """A price for each prompt size in `steps`. A rate that a step omits stays as it was."""
    rates: Json = {}
    for above in sorted(steps):
        rates = rates | steps[above]
        yield when | {"above": above or None, "rates": {k: rates[k] for k in RATES if k in rates}}


def _patterns(clause: Json) -> list[str]:
    """A genai-prices `match` clause as our patterns: names, wildcards or /regexes/."""
    [(kind, value)] = clause.items()
    if kind == "or":
        return [pattern for inner in value for pattern in _patterns(inner)]
    if kind in _WILDCARDS:
        return [_WILDCARDS[kind].format(value.lower())]
    return [f"/{value}/" if kind == "regex" else f"/^{_lookahead(clause)}/"]


def _lookahead(clause: Json) -> str:
    """A clause as a regex that consumes no text, so that clauses can be joined by "and"."""
    [(kind, value)] = clause.items()
    if kind in ("and", "or"):
        return f"(?:{('|' if kind == 'or' else '').join(map(_lookahead, value))})"
    inner = (
        f".*?(?:{value})" if kind == "regex" else _ANCHORS[kind].format(re.escape(value.lower()))
    )
    return f"(?={inner})"


def _litellm(models: Json) -> Iterator[Entry]:
    found: dict[tuple[str, str], Entry] = {}
    # Vertex and the Gemini API share a provider here, so the maker's own list must win.
    for key, model in sorted(models.items(), key=lambda item: "vertex" in str(item[1])):
        if key != "sample_spec" and isinstance(model, dict) and "litellm_provider" in model:
            entry = _entry(key, _litellm_entry, key, model)
            found.setdefault((entry.provider, entry.id), entry)
    return (found[key] for key in sorted(found))


def _litellm_entry(key: str, model: Json) -> Json:
    provider = provider_id(model["litellm_provider"])
    prefix, _, rest = key.partition("/")
    tiers: dict[str, dict[int, Json]] = defaultdict(lambda: defaultdict(dict))
    tiers[""][0] = {}
    for (name, above, tier), rate in _litellm_rates(model):
        tiers[tier][above][name] = rate
    for row in model.get("tiered_pricing") or []:
        for (name, _, tier), rate in _litellm_rates(row if "range" in row else {}):
            tiers[tier][int(row["range"][0])][name] = rate
    if search := (model.get("search_context_cost_per_query") or {}).get(
        "search_context_size_medium"
    ):
        tiers[""][0]["web_searches"] = _amount(search, "search_context_cost_per_query", 1e3)
    prices = list(_stepped(tiers.pop(""), {}))
    off_peak = model.get("off_peak_pricing") or {}
    for window in off_peak.get("windows") or ([off_peak] if "hours_utc" in off_peak else []):
        hours = window["hours_utc"]
        rates = prices[0]["rates"] | {name: rate for (name, _, _), rate in _litellm_rates(off_peak)}
        hours = [hours] if isinstance(hours, str) else hours
        prices.append({"hours": hours, "weekdays": window.get("weekdays", []), "rates": rates})
    for tier, steps in sorted(tiers.items()):
        prices += _stepped(steps, {"tier": [tier, "fast"] if tier == "priority" else [tier]})
    return {
        "provider": provider,
        "id": rest if rest and provider_id(prefix) == provider else key,
        "context_window": int(model.get("max_input_tokens") or 0) or None,
        "prices": prices if any(prices[0]["rates"].values()) else [],
    }


def _litellm_rates(model: Json) -> Iterator[tuple[tuple[str, int, str], float]]:
    """Each rate of a LiteLLM entry, keyed by our name for it, its prompt size and its tier."""
    for key, value in model.items():
        parts = _LITELLM_KEY.fullmatch(key)
        if parts and (name := _LITELLM_RATES.get(parts[1])) and value is not None:
            rate = _amount(value, key, 1e6)
            # A write at 0 means no premium, and reasoning at the output rate must follow its tiers.
            same = name == "output_reasoning" and value == model.get("output_cost_per_token")
            if not same and (rate or name != "cache_write"):
                yield (name, int(parts[2] or 0) * 1000, parts[3] or ""), rate
