"""What notebook 05 says and plots."""

import pandas as pd
import pytest
from pages import REBUILT, bars, run, said, table

import labkit
from labkit import views

pytestmark = pytest.mark.usefixtures("blank_page")


def test_each_calls_parts_and_other_prices():
    names, shown = run("05", source=REBUILT, as_model="claude-sonnet-5", snapshot="2026-12-26")
    parts = pd.DataFrame(bars(shown["What calls cost over the session"]))
    assert list(parts.sum(axis=1)) == pytest.approx(list(names["billed"]["usd"]))
    assert parts.loc["6", "usd_input"] == pytest.approx(1548 * 2 / 1e6)
    prices = names["usd"]["Prices of 2026-12-26"]
    assert prices["claude-sonnet-5"] == pytest.approx(names["billed"]["usd"].sum())


def test_the_answer_comes_first_and_a_price_list_that_lacks_a_model_has_no_figure(tmp_path):
    rows = ["gpt-4o,1000000,0", "claude-opus-5-5,100000,0", "our-own,2000,10"]
    (path := tmp_path / "usage.csv").write_text("\n".join(["model,input_uncached,output", *rows]))
    names, _ = run("05", "## Which rates", source=str(path), snapshot="2026-12-26")
    _, answer, notes, *_ = (output.text for output in names["outputs"])
    assert answer.startswith("$2.90 at list prices of 2026-12-26.")  # $2.50, and a tenth of $4
    assert notes.startswith("Not included: 1 call to our-own, which has no price.")
    as_it_ran = names["usd"].loc["as it ran"]
    assert as_it_ran.dropna().to_dict() == {"Prices of 2026-12-26": pytest.approx(2.9)}
    assert names["unpriced"]["as it ran"] == 1


def test_two_bills_are_compared_over_the_same_calls():
    turns = table({}, {"model": "mystery"})
    before, after = (labkit.bill(turns, as_model=name) for name in (None, "claude-haiku-4-5"))
    assert said(views.explain.repriced, before, after) == (
        "The same calls would cost $0.10 instead of $0.20. The token counts are not rescaled, "
        "though models count text differently. That leaves out 1 call that could not be priced."
    )


@pytest.mark.parametrize("notebook", ["05", "09"])
@pytest.mark.parametrize("row", ["our-own,10,1", "gpt-4o,,", "gpt-4o,0,0", ",10,1"])
def test_the_pages_run_when_nothing_has_a_cost(notebook, row, tmp_path):
    (path := tmp_path / "usage.csv").write_text(f"model,input_uncached,output\n{row}\n")
    names, _ = run(notebook, source=str(path))
    said = " ".join(output.text for output in names["outputs"])
    assert "The cost is unknown" in said or "$0.00 at list prices" in said
