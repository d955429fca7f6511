import random

import pytest

import labkit
from labkit import Call, Reply, Usage
from labkit.assemblers import interpret


@pytest.fixture
def ordinary(stream):
    dice = random.Random(0)
    return [
        stream(exchange=n, wait=dice.uniform(0.4, 0.8), words=dice.randrange(20, 120))
        for n in range(12)
    ]


def logged(exchange, duration, output=200, uncached=300, reasoning=None, **fields):
    usage = Usage(
        input_uncached=uncached, cache_read=50_000 - uncached, output=output, reasoning=reasoning
    )
    return Call(exchange=exchange, duration=duration, reply=Reply(model="m", usage=usage), **fields)


def noisy_log(size=300):
    dice = random.Random(1)
    outputs = [round(dice.lognormvariate(5, 1)) for _ in range(size)]
    return [logged(n, (2 + o / 50) * dice.uniform(0.6, 1.6), o) for n, o in enumerate(outputs)]


@pytest.mark.parametrize(
    ("planted", "cause", "span"),
    [
        ({"wait": 6, "uncached": 4000}, "cache miss", "wait"),
        ({"thoughts": 400}, "thinking", "generation"),
        ({"silence": 6}, "stall", "generation"),
        ({"silence": 6, "tool": 300}, "held-back tool call", "generation"),
        ({"words": 0, "wait": 6.5, "tool": 300}, "held-back tool call", "wait"),
        ({"words": 5, "silence": 6, "hidden": 300}, "undelivered output", "generation"),
        ({"wait": 6}, "unexplained", "wait"),
    ],
)
def test_a_planted_cause_is_named_and_no_other_turn_is_flagged(
    stream, ordinary, planted, cause, span
):
    [found] = labkit.slow_turns([*ordinary, stream(exchange=99, **planted)]).itertuples()
    assert (found.exchange, found.cause, found.span) == (99, cause, span)
    assert 5 < found.excess < 9


@pytest.mark.parametrize(
    ("planted", "cause"),
    [
        ({"wait": 60, "uncached": 600}, "unexplained"),
        ({"silence": 30, "tool": 5}, "stall"),
        ({"silence": 30, "thoughts": 10, "words": 0}, "stall"),
    ],
)
def test_a_few_tokens_are_not_blamed_for_a_long_delay(stream, ordinary, planted, cause):
    assert list(labkit.slow_turns([*ordinary, stream(**planted)])["cause"]) == [cause]


def test_a_long_answer_at_the_usual_pace_is_not_slow(stream, ordinary):
    assert labkit.slow_turns([*ordinary, stream(words=1500)]).empty


def test_thinking_is_not_slow_where_every_turn_thinks(stream):
    assert labkit.slow_turns([stream(thoughts=300 + 10 * n) for n in range(8)]).empty


def test_turns_are_not_compared_across_origins_or_hosts(stream, ordinary):
    made_up = [stream(wait=9, origin="constructed") for _ in range(4)]
    distant = [stream(wait=9, url="https://far.example/chat/completions") for _ in range(4)]
    assert labkit.slow_turns([*ordinary, *made_up, *distant]).empty


def test_a_turn_with_no_peers_is_slow_only_by_its_own_silence(stream):
    assert labkit.slow_turns([stream(wait=30)]).empty
    assert list(labkit.slow_turns([stream(silence=5, tool=200)])["cause"]) == [
        "held-back tool call"
    ]


def test_the_evidence_gives_the_figures(stream, ordinary):
    [why] = labkit.slow_turns([*ordinary, stream(wait=6, uncached=4000)])["why"]
    assert why == (
        "The cache missed: the model had to read 4,000 of the prompt's 4,000 tokens, "
        "where similar calls read 200."
    )


def test_a_cache_miss_is_not_the_cause_where_larger_ones_were_quick():
    misses = [logged(1000 + n, 7, uncached=45_000) for n in range(10)]
    calls = [*noisy_log(), *misses, logged(2000, 130, uncached=40_000)]
    assert list(labkit.slow_turns(labkit.turns_of(calls))["cause"]) == ["unexplained"]


def test_a_log_with_only_durations_still_gives_causes():
    planted = [
        logged(1000, 40, uncached=50_000),
        logged(1001, 66, output=3200, reasoning=3000),
        logged(1002, 30),
        logged(1003, 82, output=4000),
    ]
    found = labkit.slow_turns(labkit.turns_of([*noisy_log(), *planted]))
    assert dict(zip(found["exchange"], found["cause"], strict=True)) == {
        1000: "cache miss",
        1001: "thinking",
        1002: "unexplained",
    }
    assert set(found["span"]) == {"attempt"}


def test_a_row_that_sums_many_calls_is_not_a_slow_turn():
    assert labkit.slow_turns([*noisy_log(), logged(1000, 900, requests=40)]).empty


@pytest.mark.parametrize("calls", [[], [Call()], [Call(duration=0.0)] * 30])
def test_traffic_without_times_has_no_slow_turn(calls):
    assert list(labkit.slow_turns(calls)["cause"]) == []
    assert labkit.prefill(calls).empty


def test_the_prefill_line_ignores_one_wild_turn(stream):
    calls = [stream(uncached=n, wait=0.2 + n / 500) for n in (100, 150, 400, 900, 2000, 3000)]
    [line] = labkit.prefill([*calls, stream(uncached=120, wait=50)]).itertuples()
    assert (line.base, line.per_1000) == pytest.approx((0.2, 2.0))


def test_gaps_and_percentiles_count_only_output(stream):
    calls = [stream(words=3), stream(words=2, wait=1.5)]
    assert list(labkit.chunk_gaps(calls)) == pytest.approx([0.02] * 3)
    table = labkit.latency(calls)
    assert list(table.loc["ttft", ["calls", "median", "max"]]) == [2, 1.0, 1.5]
    assert table.loc["first_tool_call", "calls"] == 0


def test_an_excess_is_no_longer_than_the_wait_or_the_silence_that_it_names(stream, ordinary):
    late = stream(exchange=98, wait=6, uncached=4000, silence=4)
    silent = stream(exchange=99, wait=2, silence=6)
    found = labkit.slow_turns([*ordinary, late, silent]).set_index("exchange")
    assert found.loc[98, "span"] == "wait" and 5 < found.loc[98, "excess"] < 6
    assert found.loc[99, "cause"] == "stall" and found.loc[99, "excess"] == pytest.approx(6)


def test_the_pace_is_that_of_the_tokens_after_the_first(stream):
    """Ten more tokens come in a fifth of a second."""
    medians = labkit.latency([stream(words=11)])["median"]
    assert list(medians[["itl", "output_rate"]]) == pytest.approx([0.02, 50])


def test_where_ordinary_turns_spread_widely_a_slow_one_is_past_the_outer_fence():
    """The median is 4 s and the quartiles 2 s and 6 s, so the fence is at 6 + 3 * 4 = 18 s."""
    calls = [logged(n, seconds) for n, seconds in enumerate([2, 4, 6] * 7 + [17, 19])]
    assert labkit.slow_turns(calls)[["duration", "excess"]].to_numpy().tolist() == [[19, 15]]


def test_a_call_that_was_98_percent_cached_is_no_cache_miss():
    """1,000 of 50,000 tokens is over twice the usual 300, and still only 2% of the prompt."""
    found = labkit.slow_turns([*noisy_log(), logged(1000, 20, uncached=1000)])
    assert list(found["cause"]) == ["unexplained"]


def test_the_tokens_of_a_first_chunk_that_counts_them_are_left_out_of_the_pace():
    """The first chunk holds 20 of the 30 tokens, so 10 came in the second after it."""
    reads = [
        b'data: {"choices":[{"delta":{"content":"a"}}],"usage":{"completion_tokens":%d}}\n\n' % n
        for n in (20, 30)
    ]
    reads[1] += b'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
    chunks = (len(reads[0]), 1.0), (len(reads[1]), 2.0)
    call = Call(protocol="chat", status=200, body=b"".join(reads), chunks=chunks)
    assert interpret(call)
    assert labkit.latency([call]).loc["output_rate", "median"] == pytest.approx(10)


def test_a_lone_call_that_stalls_is_no_cache_miss(stream):
    assert list(labkit.slow_turns([stream(silence=3, uncached=4000)])["cause"]) == ["stall"]


def test_a_long_prompt_is_no_cache_miss_where_no_call_counts_the_cache():
    calls = [*(logged(n, 2) for n in range(5)), logged(9, 20, uncached=5000)]
    for call in calls:
        call.reply.usage.cache_read = None
    assert list(labkit.slow_turns(calls)["cause"]) == ["unexplained"]
