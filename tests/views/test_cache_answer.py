"""The first sentences of the page on the prompt cache."""

import pytest
from agent_logs import save
from conversations import claude

import labkit
from labkit import views


def answer(second, read, written, fresh=5):
    line = claude("assistant", second, f"Answer {second}", fresh)
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    line["message"]["usage"] |= counts
    return line


@pytest.fixture
def words(tmp_path, capsys):
    def of(*log):
        traffic = labkit.load(save(tmp_path / "log.jsonl", [claude("user", 0, "Go"), *log]))
        found = labkit.cache_breaks(traffic)
        views.explain.breaks(found, labkit.savings(traffic), labkit.bill(traffic))
        return capsys.readouterr().out

    return of


def test_a_cache_that_was_never_used_is_not_said_to_have_held(words):
    assert "never used" in words(answer(1, 0, 0, 40_000), answer(2, 0, 0, 41_000))


def test_a_cache_that_held_did_not_break(words):
    assert "did not break" in words(answer(1, 0, 40_000), answer(2, 40_000, 900))


def test_a_break_after_a_compaction_says_so(words):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "cut"}
    summary = claude("user", 3, "Summary", isCompactSummary=True)
    said = words(answer(1, 0, 90_000), boundary, summary, answer(4, 0, 30_000))
    assert "Of all the breaks, 1 came just after a compaction." in said
