"""What notebook 04 says and plots."""

import pandas as pd
import pytest
from pages import REBUILT, bars, run, said, table

import labkit
from labkit import views

pytestmark = pytest.mark.usefixtures("blank_page")


def test_times_are_plotted_in_seconds_under_each_calls_own_number():
    names, shown = run("04", source=REBUILT)
    turns = names["turns"].set_index("exchange")
    phases = pd.DataFrame(bars(shown["Milestones in loop-rebuilt.jsonl"])).cumsum(axis=1)
    assert phases.loc["6", "Until the first token"] == pytest.approx(13.29, abs=0.01)
    assert list(phases["Until the end"]) == pytest.approx(list(turns["duration"]))
    dots = shown["Time to first token against uncached input"].collections[0].get_offsets()
    assert dots[6].tolist() == pytest.approx([1548, 13.29], abs=0.01)
    gaps = shown["Gaps between chunks of output"].patches
    assert sum(bar.get_height() for bar in gaps) == len(names["gaps"])
    last = [bar for bar in gaps if bar.get_height()][-1]
    assert last.get_x() <= 1000 * names["gaps"].max() <= last.get_x() + last.get_width()
    waits = bars(shown["Where the time went in loop-rebuilt"])["Wait for the first token"]
    assert waits["#6"] == pytest.approx(13.29, abs=0.01)


def test_three_timed_calls_get_no_all_clear():
    turns = table(*({"ttft": wait, "duration": wait + 1} for wait in (1.1, 1.8, 13.3)))
    text = said(views.explain.slow, labkit.slow_turns(turns), turns)
    assert "With under 4 timed calls to a model, its usual time is unknown" in text
    assert "took 14.3 s: call 2 of" in text and "It waited 13.3 s for the answer to begin" in text


def test_a_long_wait_for_headers_is_within_the_range_of_times():
    turns = table({"duration": 0.5}, {"duration": 16.0}, {}).assign(ttfb=[0.1, 0.1, 78.0])
    text = said(views.explain.slow, labkit.slow_turns(turns), turns)
    assert "took 1 min 18 s" in text and "waited 1 min 18 s for the answer to begin" in text


def test_a_few_timed_calls_among_many_are_counted():
    turns = table(*[{"duration": 2.0}] * 5, *[{}] * 246)
    assert "Only 5 of the 251 calls were timed" in said(
        views.explain.slow, labkit.slow_turns(turns), turns
    )
