"""A figure is `measured` only when nothing is left over, and a limit never passes on doubt."""

import pandas as pd
import pytest

import labkit
from labkit.analysis.spend.limits import cost_failure
from labkit.billing.basis import CAVEATS

# At $2 and $10 a million, $0.30.
CALL = {"model": "claude-sonnet-5", "input_uncached": 100_000, "output": 10_000}
PARTS = ["usd_input", "usd_cache_read", "usd_cache_write", "usd_output", "usd_tools"]


def bill(*changes, **options):
    turns = pd.DataFrame([CALL | change for change in changes])
    return labkit.bill(turns, **{"snapshot": "2026-12-25"} | options)


def test_an_unread_count_makes_the_row_partial_and_is_named():
    billed = bill({"unread": "usage.dreamTokens, usage.x"}, {})
    assert list(billed["price_basis"]) == ["partial", "measured"]
    assert "usage.dreamTokens, usage.x" in billed["price_gap"][0]
    assert list(billed["usd"]) == pytest.approx([0.3, 0.3]) and pd.isna(billed["price_gap"][1])


@pytest.mark.parametrize("key", CAVEATS)
def test_a_caveat_bends_the_basis_as_its_effect_says(key):
    bases = {"more": "partial", "less": "upper_bound", "either": "doubtful"}
    billed, (effect, text) = bill({"caveats": key, "provider": "anthropic"}), CAVEATS[key]
    assert effect in (*bases, "floor", "note", "none")
    assert billed["price_basis"][0] == bases.get(effect, "measured")
    assert billed["price_gap"].eq(text)[0] == (effect in bases)
    assert (labkit.bill_certainty(billed) == "$0.30 at list prices of 2026-12-25.") == (
        effect == "none"
    )
    assert (cost_failure(billed, 100) is None) == (effect not in ("more", "either"))


def test_a_caveat_from_a_later_version_is_not_taken_as_harmless():
    assert bill({"caveats": "from_next_year"})["price_basis"][0] == "doubtful"


def test_unlogged_side_calls_fail_a_limit_that_is_close():
    assert "does not log" in cost_failure(bill({"caveats": "side_calls_unlogged"}), 0.35)


@pytest.mark.parametrize("visible", [{"output_estimate": 1001}, {"output_chars": 2565}])
def test_placeholder_output_gets_an_estimate_beside_its_usd(visible):
    row = bill({"output": 1, "caveats": "placeholder_output"} | visible).iloc[0]
    assert (row.usd, row.usd_estimated) == pytest.approx((0.20001, 0.01))
    assert row.price_basis == "partial" and row[PARTS].sum() == pytest.approx(row.usd)


@pytest.mark.parametrize(
    ("charge", "basis"), [(0.3, "measured"), (0.3029, "measured"), (0.3041, "doubtful")]
)
def test_a_row_that_misses_its_stated_charge_keeps_its_usd(charge, basis):
    row = bill({"usd_reported": charge}).iloc[0]
    assert (row.price_basis, row.usd, row.usd_charged) == (basis, pytest.approx(0.3), charge)


def test_a_source_that_rounds_to_cents_raises_no_alarm():
    small = {"input_uncached": 1000, "output": 100, "usd_reported": 0.0}
    assert set(bill(small, {"usd_reported": 0.3})["price_basis"]) == {"measured"}
    assert bill(small, {"usd_reported": 0.30001})["price_basis"][0] == "doubtful"


def test_a_discount_or_another_model_is_no_miss(tmp_path):
    (ours := tmp_path / "ours.csv").write_text("model,discount\nclaude-sonnet-5,50%\n")
    charges = [{"usd_reported": usd} for usd in (0.3, 0.15, 0.9)]
    assert list(bill(*charges, snapshot=ours)["price_basis"]) == ["measured"] * 2 + ["doubtful"]
    assert set(bill(*charges, as_model="claude-opus-5")["price_basis"]) == {"measured"}


def test_the_stated_charge_stands_beside_the_total_and_counts_against_a_limit():
    billed = bill({"usd_reported": 2.0}, {})
    total = labkit.bill_total(billed)
    assert (total.usd_charged, total.usd_where_charged) == pytest.approx((2, 0.3))
    assert "which may have cost more or less: the source says that $2.00 was charged." in (
        labkit.bill_certainty(billed)
    )
    assert "stated charges" in cost_failure(billed, 1) and cost_failure(billed, 2.5) is None


def test_other_kinds_are_priced_or_visibly_unpriced():
    billed = bill(
        {"kind": "embedding", "model": "text-embedding-3-small", "output": None},
        {"kind": "image", "model": "gpt-image-1", "input_uncached": 0, "output": 0},
        {"kind": "audio", "model": "whisper-1", "unread": "seconds"},
    )
    assert list(billed["price_basis"]) == ["measured", "partial", "no_price"]
    assert billed["usd"][0] == pytest.approx(0.002) and "seconds" in billed["price_gap"][2]


def test_no_calls_have_a_total_and_a_sentence():
    empty = labkit.bill(labkit.turns_of([]))
    assert labkit.bill_total(empty).calls == 0
    assert labkit.bill_certainty(empty) == "No call was charged for."


def test_a_loose_name_is_in_doubt_until_a_charge_or_an_overlay_settles_it(tmp_path):
    fast = {"model": "claude-opus-4-8-thinking-high-fast"}  # at twice $5 and $25, $1.50
    billed = bill(fast, fast | {"usd_reported": 1.5})
    assert list(billed["usd"]) == pytest.approx([1.5, 1.5])
    assert list(billed["price_basis"]) == ["doubtful", "measured"]
    assert "similar name" in labkit.bill_certainty(billed) and cost_failure(billed, 100)
    (ours := tmp_path / "ours.csv").write_text(f"model,input,output\n{fast['model']},10,50\n")
    row = bill(fast, snapshot=ours).iloc[0]
    assert (row.usd, row.price_basis) == (pytest.approx(1.5), "measured")


@pytest.mark.parametrize(
    ("change", "basis"),
    [
        ({}, "doubtful"),
        ({"requests": 2}, "measured"),
        ({"requests": None}, "measured"),
        ({"web_searches": 1}, "measured"),  # the server read the prompt again after its search
        ({"model": "claude-sonnet-4-5"}, "measured"),  # its window is sold extended
        ({"model": "gemini-2.5-pro", "input_uncached": 3_000_000}, "doubtful"),
        ({"model": "gpt-4.1", "input_uncached": 1_040_000}, "measured"),
        ({"model": "deepseek-chat", "input_uncached": 120_000}, "measured"),
        ({"model": "gpt-5.4", "input_uncached": 600_000, "requests": 2}, "partial"),  # one is long
    ],
)
def test_a_prompt_that_is_larger_than_the_window(change, basis):
    large = {"model": "claude-haiku-4-5", "input_uncached": 300_000}
    assert bill(large | change)["price_basis"][0] == basis


def test_a_share_that_exceeds_its_whole_is_in_doubt():
    billed = bill({"reasoning": 10_001}, {"cache_write": 5, "cache_write_1h": 6}, {"reasoning": 1})
    assert list(billed["price_basis"]) == ["doubtful", "doubtful", "measured"]


def test_an_agents_own_estimate_is_no_charge():
    billed = bill({"format": "cline", "usd_reported": 2.0})
    total = labkit.bill_total(billed)
    assert pd.isna(total.usd_charged) and total.usd_own_estimate == 2
    assert "own price list makes it $2.00" in labkit.bill_certainty(billed)
    assert "own estimate" in labkit.reconcile(billed)["why"][0]


def test_unpriced_is_every_call_that_the_total_leaves_out():
    billed = bill({}, {"model": "claude-opus-5-9"}, {"model": "nobodys", "requests": 3})
    assert labkit.bill_total(billed).unpriced == 4
    assert labkit.spend_by(billed, "model")["unpriced"].sum() == 4


@pytest.mark.parametrize(
    ("host", "day", "usd"),
    [
        ("eu-aiplatform", "07-01", 0.264),
        ("eu-aiplatform", "06-30", 0.24),
        ("aiplatform", "07-01", 0.24),
    ],
)
def test_vertex_charges_a_tenth_more_away_from_the_global_endpoint(host, day, usd):
    call = {"provider": "google", "model": "gemini-3.5-flash", "time": f"2026-{day}"}
    assert bill(call | {"host": f"{host}.googleapis.com"})["usd"][0] == pytest.approx(usd)


@pytest.mark.parametrize(
    ("change", "basis"),
    [
        ({}, "partial"),
        ({"cache_write": 0}, "measured"),
        ({"model": "gpt-5.4"}, "measured"),  # its writes cost what other input does
        ({"input_uncached": 1000}, "measured"),  # too few to be stored
    ],
)
def test_a_source_with_no_count_of_writes_may_have_cost_more(change, basis):
    assert bill({"model": "gpt-5.6-sol", "cache_read": 0} | change)["price_basis"][0] == basis
