"""Mixed turns priced per second: labkit's `bill` against genai-prices' `calc_price`."""

import sys
import time

import genai_prices
import numpy as np
import pandas as pd

import labkit

MODELS = [
    ("anthropic", "claude-sonnet-5"),
    ("anthropic", "claude-opus-5-5"),
    ("anthropic", "claude-haiku-5-5"),
    ("anthropic", "claude-sonnet-4-5-20250929"),
    ("openai", "gpt-5.6-sol"),
    ("openai", "gpt-5.6-terra"),
    ("openai", "gpt-5.4-mini"),
    ("google", "gemini-3.1-pro-preview"),
    ("google", "gemini-3.8-flash"),
    ("deepseek", "deepseek-v4-pro"),
    ("xai", "grok-4.20"),
    ("mistral", "mistral-large-4"),
    ("bedrock", "us.anthropic.claude-sonnet-4-6"),
    ("openrouter", "anthropic/claude-sonnet-5"),
]
PEER_CALLS = 5000


def mixed_turns(length):
    """Every column of a real turns table, with two months of calls, some long and some batched."""
    random = np.random.default_rng(0)
    provider, model = np.array(MODELS)[random.integers(len(MODELS), size=length)].T
    direct = np.isin(provider, ["anthropic", "openai"])
    written = random.integers(8000, size=length) * direct
    seconds = pd.to_timedelta(random.integers(60 * 86400, size=length), "s")
    filled = {
        "provider": provider,
        "model": model,
        "requested_model": model,
        "finish": "stop",
        "requests": 1,
        "time": pd.Timestamp("2026-10-20", tz="UTC") + seconds,
        "tier": np.where(direct & (random.random(length) < 0.1), "batch", "standard"),
        "input_uncached": random.integers(20_000, size=length),
        "cache_read": random.integers(300_000, size=length),
        "cache_write": written,
        "cache_write_1h": written // 2 * (provider == "anthropic"),
        "output": random.integers(4000, size=length),
        "web_searches": direct * (random.random(length) < 0.05) * 2,
    }
    empty = labkit.turns_of([]).drop(columns=["exchange", "has_request", "has_body"])
    return empty.reindex(range(length)).assign(**filled).astype(empty.dtypes)


def peer_arguments(turn):
    usage = genai_prices.Usage(
        input_tokens=int(turn.input_uncached + turn.cache_read + turn.cache_write),
        cache_read_tokens=int(turn.cache_read),
        cache_write_tokens=int(turn.cache_write),
        cache_write_1h_tokens=int(turn.cache_write_1h),
        output_tokens=int(turn.output),
        web_searches=int(turn.web_searches),
    )
    return {
        "usage": usage,
        "model_ref": turn.model,
        "provider_id": turn.provider,
        "genai_request_timestamp": turn.time.to_pydatetime(),
        "price_context": {"processing": "batch"} if turn.tier == "batch" else None,
    }


def timed(job):
    started = time.process_time()
    result = job()
    return time.process_time() - started, result


def main(length):
    turns = mixed_turns(length)
    calls = [peer_arguments(turn) for turn in turns.head(PEER_CALLS).itertuples()]
    ours = theirs = alike = float("inf")
    same = turns.head(PEER_CALLS)
    for _ in range(9):  # in turn, so that a busy moment of the machine slows both
        seconds, billed = timed(lambda: labkit.bill(turns, snapshot="2026-12-25"))
        ours = min(ours, seconds)
        seconds, prices = timed(lambda: [genai_prices.calc_price(**call) for call in calls])
        theirs = min(theirs, seconds)
        alike = min(alike, timed(lambda: labkit.bill(same, snapshot="2026-12-25"))[0])

    sample = billed.head(PEER_CALLS).assign(peer=[float(price.total_price) for price in prices])
    uncorrected = sample[~sample["price_rules"].str.contains("deepseek", na=False)]
    assert np.allclose(uncorrected["usd"], uncorrected["peer"], rtol=0, atol=1e-9)
    print(f"labkit: {length:,} turns in {ours:.3f} s of CPU, {1e6 * ours / length:.2f} µs a turn")
    print(f"genai-prices: {1e6 * theirs / len(calls):.0f} µs a call")
    print(f"ratio on the same {len(calls):,} calls: {theirs / alike:.0f}×")
    print(
        f"ratio of rates, with labkit on {length:,}: {theirs / len(calls) / (ours / length):.0f}×"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
