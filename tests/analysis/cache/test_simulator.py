"""The simulator against real recordings, with their cache counts hidden, and each what-if."""

import pytest
from analysis.cache.loops import RULES, loop
from msgspec.structs import replace

import labkit


def recorded(name):
    return list(labkit.load(labkit.bundled("data", "recordings", f"loop-{name}.jsonl")))


def hidden(calls):
    """The calls with only the size of each prompt."""
    for call in calls:
        usage = labkit.Usage(input_uncached=call.reply.usage.input, output=call.reply.usage.output)
        yield replace(call, reply=replace(call.reply, usage=usage))


def error(predicted, real):
    miss = (predicted["cache_read"] - real["cache_read"].fillna(0)).abs()
    share = miss.sum() / real["input"].sum()
    print(f"off by {share:.2%} of the input over {len(real)} turns")
    return share


@pytest.mark.parametrize("name", ["frozen", "rebuilt", "compacted", "thinking"])
def test_it_predicts_the_llama_cpp_loops(name):
    calls = recorded(name)
    real = labkit.thread_calls(calls).turns
    assert error(labkit.simulate_cache(hidden(calls)), real) < 0.05
    error(real.assign(cache_read=real["input"].shift(fill_value=0)), real)  # the docs' baseline


def test_the_rebuild_applied_to_the_frozen_loop_predicts_the_rebuilt_one():
    predicted = labkit.simulate_cache(hidden(recorded("frozen")), rebuild_at=7)
    assert error(predicted, labkit.thread_calls(recorded("rebuilt")).turns) < 0.05
    assert error(predicted, labkit.thread_calls(recorded("frozen")).turns) > 0.05


def test_it_predicts_the_public_anthropic_conversations_after_their_first_turn(shared):
    traffic = labkit.load(shared / "corpus" / "recordings", warn=False)
    calls = [c for c in traffic if c.protocol == "anthropic" and c.request and c.reply.usage]
    real = labkit.thread_calls(calls).turns
    later = real["turn"] > 1
    assert real.loc[later, "cache_read"].sum() > 5000
    assert error(labkit.simulate_cache(hidden(calls))[later], real[later]) < 0.05


@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.parametrize(
    ("what_if", "hits"),
    [
        ({}, "-+++"),
        ({"caching": False}, "----"),
        ({"timestamp": True}, "----"),
        ({"markers": False}, "----"),
        ({"switch_to": "claude-opus-5", "switch_at": 3}, "-+-+"),
        ({"idle": 6, "idle_at": 3}, "-+-+"),
        ({"idle": 4, "idle_at": 3}, "-+++"),
        ({"idle": 6, "idle_at": 3, "lifetime": "1h"}, "-+++"),
        ({"idle": 6, "idle_at": 3, "pings": 10}, "-+++"),
        ({"idle": 20, "idle_at": 3, "pings": 10}, "-+-+"),
        ({"model": "gpt-4.1", "markers": False}, "-+++"),
    ],
)
def test_which_turns_hit(what_if, hits, logged):
    reads = labkit.simulate_cache(loop(logged=logged), **what_if)["cache_read"].fillna(0)
    assert "".join("+" if read > 1500 else "-" for read in reads) == hits


def test_a_batch_halves_the_bill_and_an_hour_and_pings_cost_more():
    def usd(**what_if):
        return labkit.simulate_cache(loop(), **what_if)["usd"].sum()

    assert usd(batch=True) == pytest.approx(usd() / 2)
    assert min(usd(lifetime="1h"), usd(pings=10)) > usd()


def test_moving_to_a_vendor_that_needs_markers():
    moved = labkit.move_vendor(loop("chat"), "claude-sonnet-5").set_index("markers")
    assert moved.loc[False, "hit_rate"] == 0 < 0.5 < moved.loc[True, "hit_rate"]
    assert ((moved["usd_low"] < moved["usd"]) & (moved["usd"] < moved["usd_high"])).all()


def test_savings_name_one_remedy_for_each_loss_and_never_batch_a_conversation():
    def remedies(calls):
        return list(labkit.savings(calls).query("lever not in ('newer', 'smaller')")["change"])

    assert remedies(loop()) == []
    [change] = remedies(loop(read=0, pause=400))
    assert "1-hour" in change or "warm" in change
    [change] = remedies(loop(read=0, system=f"It is 12:00. {RULES}"))
    assert "end of the request" in change
    [change] = remedies(loop(read=0, logged=True))
    assert "keeps changing" in change
