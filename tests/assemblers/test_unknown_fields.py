"""The mechanism that reports counts which no reader knows."""

import pytest

from labkit.assemblers import unknown_fields
from labkit.assemblers.unknown_fields import KnownFields
from labkit.records import Usage

COUNTS = """
planning_tokens cache_created images_created real_time_tokens index_tokens one_time_fee
audio_duration audioDurationMs compute_time gpu_time_sec seconds over_limit_tokens widgets
budget_tokens_used context_window_tokens timeTokens cost_per_request
"""
NOT_COUNTS = """
queue_time total_time_sec time_to_first_token_ms time_per_output_token_ms created
avg_tok_per_sec tokens_per_second expires_at timestamp requestId token_ids seed index max_tokens
maxOutputTokens budget_tokens thinkingBudget token_limit context_window temperature top_p
remaining_tokens used_percent total_duration latencyMs status_code version
"""


@pytest.mark.parametrize("key", COUNTS.split())
def test_an_unknown_count_is_reported_whatever_its_name_resembles(key):
    assert KnownFields("input").unread({"input": 3, "details": {key: 7}}) == [f"details.{key}"]


@pytest.mark.parametrize("key", NOT_COUNTS.split())
def test_ids_times_rates_and_settings_raise_no_alarm(key):
    assert KnownFields("").unread({key: 7}) == KnownFields("").strays({"usage": {key: 7}}) == []


def test_only_nonzero_numbers_count_also_as_text():
    record = {"a": 0, "b": "0.0", "c": True, "d": "5m", "e": None, "f": "1,200", "g": -0.5}
    assert KnownFields("").unread(record) == ["f", "g"]


def test_a_listed_key_does_not_cover_what_lies_under_it_unless_it_ends_in_a_star():
    record = {"cost": {"fee": 1}, "rows": [{"n": 1, "m": 2}, {"m": 3}], "text": [{"cost": 5}]}
    assert KnownFields("cost rows[].n", "text*").unread(record) == ["cost.fee", "rows[].m"]


def test_in_a_whole_record_only_names_of_counts_and_charges_are_reported():
    record = {"lines": 40, "tokens": [5, 6], "meta": {"costUSD": 0.1}, "tool_usage": {"maps": 2}}
    assert KnownFields("").strays(record) == ["meta.costUSD", "tool_usage.maps"]


def test_deep_nesting_and_endless_keys_are_reported_within_the_limits(monkeypatch):
    monkeypatch.setattr(unknown_fields, "MAX_PLACES", 10)
    deep = {"tokens": 1}
    for _ in range(3000):
        deep = {"a": deep}
    known = KnownFields("")
    assert [len(path) for path in known.unread(deep)] == [unknown_fields.MAX_PATH]
    assert len(known.unread({f"key{n}": 1 for n in range(50)})) == 50


def test_a_key_cannot_bring_control_characters_or_the_separator_into_a_bill():
    usage = Usage()
    usage.add_unread(*KnownFields("").unread({"a, b\x1b": 1, "c": 1}))
    usage.add_unread("c")
    assert usage.unread == "a; b\ufffd, c"
