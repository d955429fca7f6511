"""What notebooks 01, 07 and 14 say about other providers."""

import pandas as pd
import pytest
from analysis.cache.loops import loop
from pages import REBUILT, run

import labkit
from labkit import views
from labkit.readers import recording

pytestmark = pytest.mark.usefixtures("blank_page")


def answer(notebook, **parameters):
    outputs = run(notebook, **parameters)[0]["outputs"]
    return next(piece.text for piece in outputs if piece.metadata.get("labkit") == "answer")


@pytest.fixture
def counts_only(tmp_path):
    """On gpt-4.1, 100,000 tokens in and 10,000 out cost $0.20 + $0.08. Its mini costs a fifth."""
    (tmp_path / "usage.csv").write_text("model,in,out\ngpt-4.1,100000,10000\n")
    columns = {"model": "model", "input": "in", "output": "out"}
    return {"source": str(tmp_path / "usage.csv"), "columns": columns}


def test_a_source_with_no_requests_gets_its_bill_and_no_all_clear(counts_only):
    text = answer("14", target_model="gpt-4.1-mini", **counts_only)
    assert "gpt-4.1-mini at OpenAI" in text and "$0.056 instead of $0.28, which is 80% less" in text
    assert "cannot check that OpenAI would accept them" in text


@pytest.mark.parametrize("target", ["vllm", "sglang"])
def test_a_server_of_ones_own_does_not_get_the_makers_price(counts_only, target):
    text = answer("14", target=target, target_model="deepseek-v4-pro", **counts_only)
    assert "has no price for" in text and "context window is not known" in text


def test_a_trial_gives_the_first_token_on_both_sides():
    trial = labkit.bundled("data", "bench", "ollama.jsonl")
    there, today = (labkit.load(each).turns()["ttft"].median() for each in (trial, REBUILT))
    text = answer("14", source=REBUILT, target="ollama", trial=str(trial))
    assert f"took {there:.1f} s at the median, against {today:.1f} s today" in text


def test_the_answer_for_anthropic_counts_the_losses_of_its_own_protocol():
    source = str(labkit.bundled("data", "recordings", "tool-results.jsonl"))
    assert "lose or alter 3 things" in answer("01", source=source, target="anthropic")
    assert "lose or" not in answer("01", source=source, target="anthropic", protocol="chat")


def test_the_chart_of_quirks_has_every_provider():
    matrix = pd.DataFrame(1, ["stream-cut"], [f"provider {n}" for n in range(20)])
    assert len(views.matrix_chart(matrix).get_xticks()) == 20


def test_a_row_that_sums_calls_counts_as_all_of_them(tmp_path):
    (tmp_path / "usage.csv").write_text("model,in,out,n\ngpt-4.1,100000,10000,7\n")
    columns = {"model": "model", "input": "in", "output": "out", "requests": "n"}
    source = str(tmp_path / "usage.csv")
    outputs = run("14", target_model="gpt-4.1-mini", source=source, columns=columns)[0]["outputs"]
    assert any("gpt-4.1 | 7 | $0.28 | $0.06" in piece.text for piece in outputs)


@pytest.mark.filterwarnings("error")
def test_a_simulation_that_does_not_fit_is_not_called_a_missing_price(tmp_path):
    calls = loop(read=0)
    for call in calls:
        call.body = labkit.write_reply(call.reply, protocol="anthropic")
    (source := tmp_path / "run.jsonl").write_bytes(b"".join(map(recording.encode, calls)))
    text = answer("14", source=str(source), target_model="claude-sonnet-4-5")
    assert "does not fit these calls" in text and "no price" not in text
