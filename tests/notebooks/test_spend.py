"""What notebook 09 says and plots."""

import json

import pandas as pd
import pytest
from matplotlib.axes import Axes
from pages import bars, lines, run, said, two_days

import labkit
from labkit import views

pytestmark = pytest.mark.usefixtures("blank_page")


def test_spend_by_day_keeps_an_idle_day(tmp_path):
    found = bars(run("09", "## What changed", **two_days(tmp_path))[1]["Cost by day"])
    assert found["gpt-4.1"] == pytest.approx({"2026-11-02": 2, "2026-11-03": 0, "2026-11-04": 8})
    assert list(found["gpt-4.1-mini"].values()) == pytest.approx([0.4, 0, 0])


def test_the_answer_names_the_periods_and_the_cause(tmp_path):
    periods = {"before": ["2026-11-02"] * 2, "after": ["2026-11-04"] * 2}
    names, _ = run("09", "## Over time", **two_days(tmp_path), **periods)
    assert (
        "The cost rose 233%, mainly because the replies were longer. "
        "It was $2.40 for 2 Nov 2026, and $8.00 for 4 Nov 2026."
    ) in names["outputs"][1].text


def test_the_demos_broken_cache_is_found_and_other_periods_can_be_picked():
    names, shown = run("09", "## By month")
    answer = names["outputs"][1].text
    assert "mainly because less of the prompt came from the cache" in answer
    assert "Since 14 Dec 2026, the cache has served" in answer and "of Pi's input" in answer
    [rates] = lines(shown["Input that came from the cache"]).values()
    assert list(rates.values()) == pytest.approx(list(100 * names["days"]["hit_rate"].dropna()))
    days = pd.to_datetime(["2026-12-02", "2026-12-02", "2026-12-22", "2026-12-22"], utc=True)
    calendars = ["before_from", "before_to", "after_from", "after_to"]
    periods = names["picked"](dict(zip(calendars, days.date, strict=True)))
    before, *steps, after = (
        views.bridge_chart(labkit.spend_change(*periods)).containers[0].datavalues
    )
    assert [before, after] == pytest.approx(list(names["days"].loc[days[1:3], "usd"]))
    assert before + sum(steps) == pytest.approx(after)


def test_a_plan_and_its_limit_readings(tmp_path):
    from readers.logs import FILES

    (tmp_path / "codex.jsonl").write_text(FILES["codex.jsonl"])
    billed = labkit.bill(labkit.load(tmp_path))
    assert "2026-11 | 2 | 0 | $0.00 | 1 | $20.00" in said(views.explain.plan, billed, 20)
    assert "Codex had used 1% of its subscription's limit." in said(views.limit_chart, billed)
    assert isinstance(views.limit_chart(billed), Axes)


def test_a_new_project_has_no_other_cause_and_unpriced_calls_are_no_cause(tmp_path):
    rows = ["2026-11-02,gpt-4.1,1000000,0,/shop", "2026-11-03,gpt-4.1,2000000,0,/blog"]
    rows += ["2026-11-03,nobody-knows,5,5,/blog"]
    (tmp_path / "usage.csv").write_text("\n".join(["time,model,input,output,project", *rows]))
    columns = {name: name for name in ["time", "model", "input", "output", "project"]}
    names, _ = run("09", "## Where the", source=str(tmp_path / "usage.csv"), columns=columns)
    text = "\n".join(piece.text for piece in names["outputs"])
    assert "They cover different projects" in text and "The cost rose" not in text
    assert "blog | $0.00 | $4.00 | $4.00 | Only in the later period" in text
    assert "Calls with no price" not in text


def test_readings_that_would_cover_each_other_are_drawn_once():
    """Two bursts of 1,500 readings, a month apart. Each has one reading that stands out."""
    readings = [
        {"at": f"2026-{month}-01T00:00:{n // 100:02}Z", "used_percent": 90 if n == 700 else 10}
        for month in (11, 12)
        for n in range(1500)
    ]
    turns = labkit.load(labkit.bundled("data", "agent-log")).turns().head(1)
    (line,) = views.limit_chart(turns.assign(limits=json.dumps(readings))).lines
    assert list(line.get_ydata()) == [10, 90, 10, 90]


@pytest.mark.parametrize(
    ("after", "sentence"),
    [
        (["2026-11-02", "2026-11-04"], "Those periods overlap"),
        (["2026-11-03", "2026-11-04"], "Those periods differ in length"),
    ],
)
def test_periods_that_overlap_or_differ_in_length_show_no_rise(after, sentence, tmp_path):
    periods = {"before": ["2026-11-02"] * 2, "after": after}
    answer = run("09", "## Over time", **two_days(tmp_path), **periods)[0]["outputs"][1].text
    assert sentence in answer and "rose" not in answer
