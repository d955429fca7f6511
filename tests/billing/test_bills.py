import json
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from transport.canned import ASK, call, chat_stream

import labkit

DAY = "2026-12-25"
COUNTS = ["input_uncached", "cache_read", "cache_write", "output"]


def billed(model, provider=None, snapshot=DAY, **columns):
    row = {"provider": provider, "model": model, "input_uncached": 0, "output": 0} | columns
    return labkit.bill(pd.DataFrame([row]), snapshot=snapshot).iloc[0]


@given(st.lists(st.tuples(*[st.integers(0, 2_000_000)] * 5), min_size=1, max_size=20))
def test_it_agrees_with_decimal_arithmetic(rows):
    rates = [Decimal(text) for text in ("2", "0.2", "2.5", "10", "4")]
    turns = pd.DataFrame(rows, columns=[*COUNTS, "cache_write_1h"])
    turns["cache_write"] += turns["cache_write_1h"]
    found = labkit.bill(turns.assign(model="claude-sonnet-5"), snapshot=DAY)
    parts = found[["usd_input", "usd_cache_read", "usd_cache_write", "usd_output"]].sum(axis=1)
    for row, usd, itemised in zip(rows, found["usd"], parts, strict=True):
        exact = sum(count * rate for count, rate in zip(row, rates, strict=True)) / 10**6
        assert max(abs(Decimal(usd) - exact), abs(Decimal(itemised) - exact)) < Decimal("1e-9")


def test_a_published_nine_turn_run():
    sent, last, output = 15_921, 2_389, 529
    full = billed("claude-sonnet-5", snapshot="2026-09-26", input_uncached=sent, output=output).usd
    counts = {"cache_read": sent - last, "cache_write": last, "output": output}
    cached = billed("claude-sonnet-5", snapshot="2026-09-26", **counts).usd
    assert (round(full, 4), round(cached, 4), round(full / cached, 2)) == (0.0371, 0.0140, 2.66)


def test_an_unpriced_model_is_missing_and_counted():
    turns = labkit.load(labkit.bundled("data", "recordings", "loop-frozen.jsonl")).turns()
    total = labkit.bill_total(labkit.bill(turns, snapshot=DAY))
    assert pd.isna(total.usd) and (total.unpriced, total.unpriced_share) == (9, 1)


def test_a_loose_match_and_a_guessed_provider_are_marked():
    marks = ["priced_as", "price_loose", "provider_guessed"]
    entry = "anthropic/claude-sonnet-5"
    assert list(billed("claude-sonnet-5", "anthropic")[marks]) == [entry, False, False]
    assert list(billed("claude-sonnet-5")[marks]) == [entry, False, True]
    assert billed("claude-fable-5-turbo", "anthropic", "2026-07-23").price_loose


def test_a_model_newer_than_the_snapshot_is_estimated_from_its_family():
    row = billed("claude-opus-5-9", "anthropic")
    assert row.usd != row.usd and row.price_basis == "estimated"
    assert row.usd_estimated == billed("claude-opus-5-5", "anthropic").usd
    assert "anthropic/claude-opus-5-5" in row.price_gap


@pytest.mark.parametrize(
    ("model", "last_short"), [("gpt-5.6-terra", 272_000), ("grok-4.20", 199_999)]
)
def test_the_long_context_boundary_is_the_vendors(model, last_short):
    def rate(size, **more):
        return billed(model, input_uncached=size, **more).usd / size

    assert rate(last_short) == pytest.approx(rate(1000))
    assert rate(last_short + 1) == pytest.approx(2 * rate(1000))
    assert rate(10 * last_short, requests=50) == pytest.approx(rate(1000))


def test_a_paid_call_with_no_usage_gets_only_an_estimate():
    asked = ASK | {"model": "gpt-4o"}
    made = call(chat_stream(["世界" * 500]).replace(b'"m"', b'"gpt-4o"'), request=asked)
    row = labkit.bill(labkit.turns_of([made]), snapshot=DAY).iloc[0]
    assert pd.isna(row.usd) and pd.isna(row.output) and row.price_basis == "estimated"
    assert row.usd_estimated == pytest.approx(1200 * 10 / 1e6, rel=0.01)


def test_a_change_between_snapshots_adds_up():
    turns = pd.DataFrame(
        {"model": ["gpt-5.6-luna", "claude-sonnet-5"], **dict.fromkeys(COUNTS, 9000)}
    )
    before, after = (labkit.bill(turns, snapshot=day, on=day) for day in ("2026-07-23", DAY))
    change = labkit.compare_bills(before, after)
    assert change["usd_change"].sum() == pytest.approx(after["usd"].sum() - before["usd"].sum())
    assert set(change["model_after"]) == {"openai/gpt-5.6-luna"}


def test_the_public_calls_that_state_a_cost(shared):
    turns = labkit.load(shared / "corpus" / "recordings", warn=False).turns()
    stated = labkit.reconcile(labkit.bill(turns, snapshot=DAY))
    print(json.dumps(stated["why"].value_counts().to_dict()))
    assert stated["agrees"].mean() > 0.5 and (stated["why"] != "").equals(~stated["agrees"])


@pytest.mark.parametrize("prompt", [3000, 400_000])
def test_every_priced_model_agrees_with_genai_prices_unless_corrected(prompt):
    time = datetime(2026, 12, 23, 12, tzinfo=UTC)
    usage = genai_prices.Usage(input_tokens=prompt, cache_read_tokens=1000, output_tokens=500)
    rows = [
        (provider.id, model.id, float(model.get_prices(time).calc_price(usage)["total_price"]))
        for provider in genai_prices.data_snapshot.get_snapshot().providers
        for model in provider.models
        if provider.find_model(model.id) is model
    ]
    turns = pd.DataFrame(rows, columns=["provider", "model", "peer"]).query("peer > 0")
    turns = turns.assign(time=time, input_uncached=prompt - 1000, cache_read=1000, output=500)
    ours = labkit.bill(turns, snapshot=DAY)
    differing = ours[~((ours["usd"] - ours["peer"]).abs() < 1e-9)]
    print(f"{len(ours)} models, {len(differing)} corrected")
    assert len(ours) > 2000
    unexplained = differing[differing["price_rules"].isna()]
    assert unexplained[["provider", "model", "usd", "peer"]].to_numpy().tolist() == []


@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_a_large_table_is_priced_like_its_rows_alone(dtype):
    models = ["claude-sonnet-5", " GPT-5.4 ", None, "no-such-model"]
    few = pd.DataFrame({"model": models, "input_uncached": 10, "output": [1, 2, 3, 4]})
    many = few.astype({"model": dtype}).iloc[[0, 1, 2, 3] * 20_000]
    expected = labkit.bill(few).drop(columns="model").loc[many.index]
    assert expected["usd"].notna().sum() == 40_000
    pd.testing.assert_frame_equal(labkit.bill(many).drop(columns="model"), expected)
