"""What notebook 08 says and plots."""

import pandas as pd
import pytest
from pages import approx, lines, run, said
from readers import logs

import labkit
from labkit import views
from labkit.views import page

pytestmark = pytest.mark.usefixtures("blank_page")


def test_simulated_failures_are_percentages():
    names, shown = run("08", "## What each", workers=6, server_cap=2)
    runs = names["sweep"]("recommended", 6, 2).query("policy == 'Backoff alone'")
    found = lines(shown["With and without a cap of 2 in the client"])
    assert found["Backoff alone"] == approx(100 * runs.set_index("workers")["failure_rate"])
    assert set(found["With a client-side cap"].values()) == {0}


def test_the_best_policy_is_named_and_so_is_each_of_a_tie():
    sweep = pd.DataFrame({"workers": 4, "client_cap": [None, 2], "failure_rate": [0.5, 0]})

    def answer(*rates):
        ranking = pd.DataFrame(
            {"policy": [*"abc"], "failure_rate": rates, "wall_seconds": [9, 8, 7]}
        )
        chosen = {"policy": "a", "workers": 4, "server_cap": 2, "ranking": ranking}
        return said(views.explain.retries, sweep, pd.DataFrame(), **chosen)

    assert "b did best, with 10% failing" in answer(0.5, 0.1, 0.2)
    assert "c and b did best, with 0%" in answer(0.5, 0, 0)


def test_the_answer_on_retries_follows_the_rate():
    def answer(rate):
        load = labkit.Workload(workers=4, rate=rate)
        bucket = labkit.simulate_retries(load, "recommended", workers=[4], client_cap=[None, 8])
        chosen = {"policy": "recommended", "workers": 4, "server_cap": 8, "rate": rate}
        with page.captured() as pieces:
            views.explain.retries(bucket, pd.DataFrame(), bucket=bucket, **chosen)
        return pieces[1].text.partition("a second")[2]

    assert answer(0.1) != answer(50.0)


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini-cli", "pi"])
def test_a_log_that_has_no_rows_for_failures_does_not_vouch_for_them(agent, tmp_path):
    (path := tmp_path / "log.jsonl").write_text(logs.FILES[f"{agent}.jsonl"])
    billed = labkit.bill(labkit.load(path))
    overview = " ".join(piece.text for piece in run("00", source=str(path))[0]["outputs"])
    for text in (overview, said(views.explain.retried, labkit.retried_requests(billed), billed)):
        assert "No failed call was found." in text
        assert ("cannot count failed calls" in text) == (agent != "pi")
