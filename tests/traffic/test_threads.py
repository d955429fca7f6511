"""Threading a part of the traffic."""

import labkit


def test_only_the_given_turns_are_threaded():
    traffic = labkit.load(labkit.bundled("data", "recordings", "loop-frozen.jsonl"))
    threads = labkit.thread_calls(traffic, turns=traffic.turns().iloc[1:3])
    assert threads.turns["exchange"].tolist() == [1, 2]
    assert threads.table["conversation"].nunique() == 1 and sorted(threads.prompts) == [0, 1]
