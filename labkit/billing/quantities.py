"""Split each call's usage into quantities that do not overlap, and that have one rate each."""

import numpy as np
import pandas as pd

from labkit.billing.columns import Array, contains, equals, is_used, numbers
from labkit.billing.matching import SELF_HOSTING
from labkit.billing.prices import TOOLS
from labkit.readers.genai_names import LEAST_CACHED
from labkit.readers.tokens import PER_OTHER_CHARACTER

# The four token counts of the turns table, and the rate of each.
TOKENS = {
    "input_uncached": "input",
    "cache_read": "cache_read",
    "cache_write": "cache_write",
    "output": "output",
}
# The parts of `usd` that tokens make, each with its count. `usd_tools` holds the fees.
PARTS = {f"usd_{rate}": count for count, rate in TOKENS.items()}
# Columns that hold a share of another count: the share's own rate, and the whole's.
SHARES = {
    "cache_write_1h": ("cache_write_1h", "cache_write"),
    "cache_write_12h": ("cache_write_12h", "cache_write"),
    "output_audio": ("output_audio", "output"),
    "output_image": ("output_image", "output"),
    "reasoning": ("output_reasoning", "output"),
}


class Quantities:
    """What the calls of a table used. Each array has a value for each row."""

    def __init__(self, turns: pd.DataFrame) -> None:
        tokens = {rate: numbers(turns, column) for column, rate in TOKENS.items()}
        self.unknown = {rate: np.isnan(values) for rate, values in tokens.items()}
        self.no_usage = np.logical_and.reduce(list(self.unknown.values()))
        # Of the calls with no usage: those whose text gives an estimate, and those never answered.
        self.from_text = self.failed = np.zeros(len(turns), bool)
        if self.no_usage.any():
            for rate in ("input", "output"):
                estimate = numbers(turns, f"{rate}_estimate")
                tokens[rate] = np.where(self.no_usage, estimate, tokens[rate])
            self.from_text = self.no_usage & ~np.isnan(np.fmax(tokens["input"], tokens["output"]))
            self.failed = self.no_usage & _was_rejected(turns)
        self.refused = equals(turns, "finish", "refusal") & (tokens["output"] == 0)

        tokens = {rate: np.fmax(values, 0) for rate, values in tokens.items()}
        requests = numbers(turns, "requests") if "requests" in turns else np.ones(len(turns))
        self.by_rate = _by_rate(turns, tokens, requests)  # zero where a count is unknown
        self.uncounted_output = _uncounted_output(turns, tokens["output"])
        # A single call that is large enough to write to the cache.
        self.cacheable = (tokens["input"] >= LEAST_CACHED) & (requests == 1)

        self.prompts = tokens["input"] + tokens["cache_read"] + tokens["cache_write"]
        self.mean_prompt = self.prompts / np.maximum(requests, 1)
        # For long-prompt rates. A row that sums calls has the least size that its source states.
        least = numbers(turns, "prompts_above") + 1
        self.prompt_size = np.fmax(self.prompts * (requests == 1), least)


def _was_rejected(turns: pd.DataFrame) -> Array:
    """Which calls got an error status, or ended in an error with no status and no output."""
    status = numbers(turns, "status")
    silent = np.isnan(status) & ~(numbers(turns, "output_estimate") > 0)
    return (status >= 300) | (silent & equals(turns, "finish", "error"))


def _uncounted_output(turns: pd.DataFrame, counted: Array) -> Array:
    """The tokens in a reply's text beyond its count, where that count is only a placeholder."""
    placeholder = contains(turns, "caveats", "placeholder_output")
    if not placeholder.any():
        return np.zeros(len(turns))
    visible = numbers(turns, "output_estimate")
    from_size = np.ceil(numbers(turns, "output_chars") * PER_OTHER_CHARACTER)
    visible = np.where(np.isnan(visible), from_size, visible)
    return np.where(placeholder, np.fmax(visible - counted, 0), 0)


def _by_rate(turns: pd.DataFrame, tokens: dict[str, Array], requests: Array) -> dict[str, Array]:
    """Take each share that has a rate of its own out of its whole, and add the uses with a fee."""
    lines = dict(tokens)

    def known(column: str) -> Array:
        return np.fmax(numbers(turns, column), 0)

    def split(rate: str, whole: str, share: Array) -> None:
        lines[rate] = np.minimum(share, lines[whole])
        lines[whole] = lines[whole] - lines[rate]

    for medium in ("audio", "image", "video"):
        if is_used(turns, f"input_{medium}"):
            share, cached = known(f"input_{medium}"), f"cache_read_{medium}"
            must_be_cached = share - lines["input"] - lines["cache_write"]
            split(cached, "cache_read", np.fmax(known(cached), must_be_cached))
            split(f"input_{medium}", "input", np.fmax(share - lines[cached], 0))
    for column, (rate, whole) in SHARES.items():
        if is_used(turns, column):
            split(rate, whole, known(column))
    lines |= {tool: known(tool) for tool in TOOLS if is_used(turns, tool)}
    if "web_searches" in lines:
        lines["grounded_prompts"] = np.fmin(lines["web_searches"], requests)
        if is_used(turns, "preview_searches"):
            split("preview_searches", "web_searches", known("preview_searches"))
    return lines | {"requests": np.fmax(requests, 1)}


def unreported_writes(turns: pd.DataFrame) -> Array:
    """The calls whose new prompt tokens `bill(assume_writes=True)` counts as writes."""
    stores_every_prompt = equals(turns, "provider", *SELF_HOSTING["store_every_prompt"])
    reports_hits = ~np.isnan(numbers(turns, "cache_read"))
    reports_writes = numbers(turns, "cache_write") > 0
    has_new_tokens = numbers(turns, "input_uncached") > 0
    return stores_every_prompt & reports_hits & has_new_tokens & ~reports_writes


def as_writes(turns: pd.DataFrame, rows: Array) -> pd.DataFrame:
    """The table with the uncached input of these `rows` counted as cache writes."""
    new, written = numbers(turns, "input_uncached"), numbers(turns, "cache_write")
    return turns.assign(
        input_uncached=pd.array(np.where(rows, 0, new), "Int64"),
        cache_write=pd.array(np.where(rows, new, written), "Int64"),
    )
