"""Corners of the arithmetic, each with an answer worked on paper. Rates are per million tokens."""

import json

import pandas as pd
import pytest

import labkit
from labkit.analysis.spend.limits import cost_failure

# At $2 and $10, $0.30.
CALL = {"model": "claude-sonnet-5", "input_uncached": 100_000, "output": 10_000}


def bill(*rows, snapshot="2026-12-25"):
    return labkit.bill(pd.DataFrame(rows), snapshot=snapshot, on="2026-10-01")


def test_sound_that_the_new_tokens_cannot_hold_was_read_from_the_cache():
    counts = {"input_uncached": 100, "cache_write": 200, "cache_read": 1000, "input_audio": 500}
    billed = bill({"model": "gemini-2.5-flash", "output": 0} | counts)
    assert billed["usd_cache_read"][0] == pytest.approx((200 * 0.10 + 800 * 0.03) / 1e6)


def test_a_call_of_several_passes_pays_for_its_search_with_or_without_a_cache():
    half = {"input_uncached": 0, "cache_read": 50_000, "output": 5000}
    passes = json.dumps(
        [{"kind": k, "model": None, "usage": half} for k in ("compaction", "message")]
    )
    whole = {"input_uncached": 0, "cache_read": 100_000, "passes": passes, "web_searches": 1}
    row = bill(CALL | whole).iloc[0]
    assert (row.usd, row.usd_no_cache) == pytest.approx((0.02 + 0.10 + 0.01, 0.20 + 0.10 + 0.01))


def test_a_batch_halves_the_one_hour_writes_that_its_tier_does_not_list():
    writes = {"cache_write": 100_000, "cache_write_1h": 100_000, "tier": "batch"}
    billed = bill({"model": "claude-mythos-5"} | writes, snapshot="2026-12-26")
    assert billed["usd_cache_write"][0] == pytest.approx(0.1 * 20 / 2)


def test_with_your_own_key_the_charge_is_the_routers_fee_and_the_providers_part():
    row = bill(CALL | {"usd_reported": 0.015, "usd_upstream": 0.30}).iloc[0]
    assert row.usd_charged == pytest.approx(0.315)


def test_unlogged_side_calls_are_allowed_as_much_again():
    billed = bill(CALL | {"caveats": "side_calls_unlogged"})
    assert "does not log" in cost_failure(billed, 0.59)
    assert cost_failure(billed, 0.61) is None


def test_a_failed_call_is_no_part_of_the_unpriced_share():
    billed = bill(CALL, CALL | {"model": "unheard-of"}, {"model": CALL["model"], "status": 429})
    assert labkit.bill_total(billed).unpriced_share == 0.5


def test_a_grounded_prompt_is_charged_once_however_many_searches_it_made():
    billed = bill(CALL | {"model": "gemini-2.5-flash", "web_searches": 3})
    assert billed["usd_tools"][0] == pytest.approx(35 / 1000)


def test_sound_has_its_own_rates_on_openais_first_audio_models():
    counts = {"input_uncached": 49, "input_audio": 25, "output": 30, "output_audio": 20}
    billed = bill({"model": "gpt-4o-audio-preview-2025-06-03"} | counts)
    assert billed["usd"][0] == pytest.approx((24 * 2.5 + 25 * 40 + 10 * 10 + 20 * 80) / 1e6)


def test_mistrals_alias_has_the_price_of_the_model_behind_it_on_each_day():
    days = ["2025-11-01", "2025-12-14", "2026-11-01"]
    prices = [labkit.price_of("mistral-large-latest", on=day) for day in days]
    assert [price.rates["input"] for price in prices] == [2, 0.5, 0.7]
