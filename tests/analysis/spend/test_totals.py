from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

import labkit
from labkit import Call, Reply, Usage

FIRST = datetime(2026, 10, 1, 23, 59, tzinfo=UTC)


def call(model="claude-sonnet-5", read=0, **fields):
    usage = Usage(input_uncached=1_000_000, cache_read=read, output=0)
    return Call(reply=Reply(model=model, usage=usage), **fields)


def days(count, step=timedelta(days=1)):
    return labkit.turns_of([call(started=FIRST + n * step) for n in range(count)] + [call()])


def ends(turns):
    return [f"{time:%m-%d}" for time in turns["time"].iloc[[0, -1]]]


def test_a_date_filter_includes_the_whole_of_both_days():
    assert ends(labkit.between(days(9), since="2026-10-02", until=date(2026, 10, 4))) == [
        "10-02",
        "10-04",
    ]
    assert len(labkit.between(days(9))) == 10


@pytest.mark.parametrize(
    "limits", [{"since": "03/04/2026"}, {"since": "2026-10-09", "until": "2026-10-01"}]
)
def test_an_ambiguous_or_backward_filter_is_refused(limits):
    with pytest.raises(labkit.LabkitError, match="2026"):
        labkit.between(days(3), **limits)


@pytest.mark.parametrize(
    ("count", "given", "expected"),
    [
        (5, {}, [["10-02", "10-03"], ["10-04", "10-05"]]),
        (31, {}, [["10-04", "10-17"], ["10-18", "10-31"]]),
        (92, {}, [["11-06", "12-03"], ["12-04", "12-31"]]),
        (31, {"after": ["2026-10-29", None]}, [["10-26", "10-28"], ["10-29", "10-31"]]),
        (31, {"before": ["2026-10-01", "2026-10-02"]}, [["10-01", "10-02"], ["10-03", "10-04"]]),
    ],
)
def test_periods_are_equally_long_and_adjacent(count, given, expected):
    assert [ends(turns) for turns in labkit.periods(days(count), **given)] == expected


def test_one_days_traffic_is_cut_at_its_middle():
    assert [len(turns) for turns in labkit.periods(days(6, timedelta(seconds=1)))] == [3, 3]


def test_a_period_must_be_two_days():
    with pytest.raises(labkit.LabkitError, match="two days"):
        labkit.periods(days(9), after="2026-10-05")


def test_totals_keep_unknown_apart_from_zero():
    calls = [call(session="a", read=3_000_000), call("unlisted", None, source="b.har")]
    billed = labkit.bill(labkit.turns_of(calls), snapshot="2026-12-25")
    totals = labkit.spend_by(billed, "session")
    assert list(totals.loc["a", ["usd", "hit_rate", "unpriced"]]) == pytest.approx([2.6, 0.75, 0])
    assert totals.loc["b.har", ["usd", "hit_rate"]].isna().all()
    assert totals.loc["b.har", "unpriced"] == 1
    assert labkit.spend_by(billed, "day").empty


def test_a_table_by_day_says_what_the_calls_with_no_time_cost():
    """gpt-4o costs $2.50 a million input tokens."""
    turns = pd.DataFrame({"model": "gpt-4o", "input_uncached": [10**6, 2 * 10**6], "output": 0})
    turns["time"] = pd.to_datetime(["2026-11-01", None], utc=True)
    days = labkit.spend_by(turns, "day")
    assert (days["usd"].tolist(), days.attrs["undated"].usd) == ([2.5], 5)
