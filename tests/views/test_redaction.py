"""With `redact`, what a notebook holds has aliases and no recorded text, and the same figures."""

import pickle
from collections.abc import Mapping

import pandas as pd
import pytest
from agent_logs import save, session
from matplotlib.axes import Axes
from matplotlib.text import Text
from pages import run
from planted import planted

import labkit
from labkit import views
from labkit.views import page
from labkit.views.redaction import OWN

pytestmark = pytest.mark.usefixtures("blank_page")
NOTEBOOKS = sorted(labkit.bundled("notebooks").glob("*.ipynb"))
ANALYSES = """turns_of bill context_costs cache_breaks find_quirks savings spans slow_turns
    check_arguments compare_runs simulate_cache finish_reasons rate_limit_headers latency tasks
    tool_runs"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return planted(tmp_path_factory.mktemp("SECRET-traffic"), "SECRET")


def opened(source, **parameters):
    settings = views.read_settings({"source": source, **parameters})
    return labkit.load(settings.source, **settings.reading).between(**settings.period)


def everything_in(value):
    """All the text that an analyst could get from a value."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.to_csv()
    if isinstance(value, Axes):
        texts = [*value.get_xticklabels(), *value.get_yticklabels(), *value.figure.findobj(Text)]
        return " ".join([getattr(value.figure, "title", ""), *map(Text.get_text, texts)])
    if isinstance(value, labkit.Traffic):
        value = [value.turns(), value.problems, value.files, value.formats, repr(value), *value]
    elif isinstance(value, labkit.Call):
        return repr([value, value.request_json])
    elif isinstance(value, labkit.Threads):
        value = vars(value)
    if isinstance(value, Mapping):
        value = [(key, value[key]) for key in value]
    return " ".join(map(everything_in, value)) if isinstance(value, list | tuple) else repr(value)


def run_here(path, **parameters):
    """A notebook's variables, the values that end its cells, its charts and its other outputs."""
    names, charts = run(path, **parameters)
    names |= {"outputs": [each.html for each in names["outputs"]], "charts": charts}
    given = {"__builtins__", "settings", *parameters}
    return {name: value for name, value in names.items() if name not in given}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_no_variable_or_output_of_a_notebook_holds_a_planted_word(path, source):
    given = {"source": str(source), "baseline": str(source), "workers": 2, "server_cap": 1}
    held = run_here(path, redact=True, **given)
    assert any(isinstance(value, labkit.Traffic) for value in held.values()) and held["outputs"]
    assert [name for name, value in held.items() if "secret" in everything_in(value).lower()] == []


def test_a_comparison_with_no_baseline_says_only_that(source, monkeypatch):
    notebook = labkit.bundled("notebooks", "11-compare.ipynb")
    outputs = run_here(notebook, source=str(source))["outputs"]
    assert "holds no baseline" in outputs[-1]
    assert "<table" not in "".join(outputs)


def test_tasks_with_no_price_have_no_most_expensive_one():
    notebook = labkit.bundled("notebooks", "12-tasks.ipynb")
    source = labkit.bundled("data", "recordings", "loop-rebuilt.jsonl")
    outputs = run_here(notebook, source=str(source))["outputs"]
    [answer] = (each for each in outputs if 'class="answer"' in each)
    assert "9 calls with no price" in answer
    assert "most expensive" not in answer


def test_the_search_finds_the_word_without_redact(source, monkeypatch):
    held = run_here(NOTEBOOKS[0], source=str(source))
    assert all("SECRET" in everything_in(held[name]) for name in ("traffic", "billed", "outputs"))


def test_figures_and_our_own_words_are_the_same(source):
    def tables(**parameters):
        traffic = opened([source, labkit.bundled("data", "agent-log")], **parameters)
        found = {name: getattr(labkit, name)(traffic) for name in ANALYSES.split()}
        return found | {"compare": labkit.compare(traffic, traffic)}

    plain, redacted = tables(), tables(redact=True)
    for name, table in plain.items():
        same = [c for c in table if table[c].dtype.kind != "O" or c in {*OWN, "price_gap"}]
        same = [c for c in same if name != "savings" or c in ("usd_saved", "lever", "who")]
        assert len(table), name
        pd.testing.assert_frame_equal(
            *(t[same].reset_index(drop=True) for t in (table, redacted[name]))
        )
    assert "browser" in everything_in(plain["savings"])
    assert "browser" not in everything_in(redacted["savings"])


@pytest.mark.parametrize(
    "model",
    ["/scratch/alice/checkpoint-500", r"C:\Users\alice\m", "~/alice/gpt-4o", "ft:gpt-4o:alice::1"],
)
def test_only_a_catalogued_model_or_provider_keeps_its_name(model):
    rows = {"model": [model, "claude-sonnet-4-5-20250929"], "provider": ["alice-gw", "anthropic"]}
    views.read_settings({"redact": True})
    billed = labkit.bill(labkit.load(pd.DataFrame(rows | {"input_uncached": 9, "output": 1})))
    with page.captured() as pieces:
        views.explain.prices(billed)
    assert "alice" not in billed.to_csv() + "".join(piece.text for piece in pieces)
    assert billed["model"].tolist() == ["model 1", "claude-sonnet-4-5-20250929"]
    assert billed["provider"].tolist() == ["provider 1", "anthropic"]


def test_a_redacted_table_is_priced_by_its_true_model_and_keeps_an_added_column(tmp_path):
    (overlay := tmp_path / "ours.csv").write_text("model,input,output\nalice-7b,2.5,1\n")
    views.read_settings({"redact": True})
    row = {"model": "alice-7b", "input_uncached": 1_000_000, "output": 0}
    turns = labkit.load(pd.DataFrame([row, row])).turns().head(1).assign(team="blue")
    billed = labkit.bill(turns, snapshot=overlay)
    assert "alice" not in billed.to_csv()
    assert billed[["model", "team", "usd"]].to_numpy().tolist() == [["model 1", "blue", 2.5]]


def test_a_name_that_looks_like_an_alias_keeps_its_own_figures():
    views.read_settings({"redact": True})
    rows = {"session": ["x", "session 1"], "model": "gpt-4o", "input_uncached": [1, 2], "output": 0}
    groups = labkit.spend_by(labkit.bill(labkit.load(pd.DataFrame(rows)).turns()), "session")
    assert groups["prompt"].to_dict() == {"session 1": 1, "session 2": 2}
    assert views.name("session 2", "session") == "session 2"


def test_a_file_that_is_no_traffic_leaves_a_redacted_bill_as_certain(tmp_path):
    save(tmp_path / "log.jsonl", session(1, 2)[0])
    (tmp_path / "notes.json").write_text('{"shopping": ["eggs"]}')
    traffic = opened(tmp_path, redact=True)
    assert len(traffic.problems) == 1
    assert "may hide" not in labkit.bill_certainty(traffic, problems=traffic.problems)


def test_our_words_stay_around_what_they_quote(source, tmp_path):
    (tmp_path / "notes.json").write_text('{"SECRET": ')
    traffic = opened([source, tmp_path, labkit.bundled("data", "constructed")], redact=True)
    evidence = set(labkit.find_quirks(traffic)["evidence"])
    assert 'finish reason "tool_calls" with no tool call' in evidence
    assert any(
        text.startswith("the system prompt changed at messages[0].content: [") for text in evidence
    )
    details = set(labkit.check_arguments(traffic)["detail"])
    assert "the reply ends as a tool call, but holds none" in details
    losses = set(labkit.migration_check(traffic, provider="anthropic")["detail"])
    assert "a signature is valid only at the vendor that made it" in losses
    reasons = set(traffic.problems["reason"])
    assert not all(reason.endswith("redacted]") for reason in reasons)
    assert "SECRET" not in str([evidence, details, losses, reasons])


def test_a_tool_has_one_alias_whatever_a_page_asks_first():
    def tools_after(first):
        traffic = opened(labkit.bundled("data", "agent-log"), redact=True)
        first(traffic)
        return labkit.spans(traffic)["tool"].dropna().tolist()

    assert tools_after(labkit.savings) == tools_after(repr)


def test_the_true_traffic_cannot_be_stored_from_a_redacted_page(source, tmp_path):
    with pytest.raises(labkit.LabkitError, match="turn `redact` off"):
        opened(source, redact=True).to_parquet(tmp_path / "turns.parquet")


def test_a_redacted_request_can_be_replayed():
    traffic = opened(labkit.bundled("data", "recordings", "tool-results.jsonl"), redact=True)
    call = next(iter(traffic))
    with labkit.Replay(traffic, speed=1e6) as server, labkit.Client(server.url) as client:
        assert client.send(call.request_json).reply.usage.output == call.reply.usage.output


def test_a_public_function_can_still_go_to_a_worker():
    assert pickle.loads(pickle.dumps(labkit.bill)) is labkit.bill


def test_the_name_of_an_unknown_count_gets_an_alias():
    views.read_settings({"redact": True})
    row = {"model": "gpt-4o", "input_uncached": 9, "output": 1, "merger_tokens": 5}
    billed = labkit.bill(labkit.load(pd.DataFrame([row])))
    said = labkit.bill_certainty(billed)
    assert "named unread 1" in said and "merger" not in said + billed.to_csv()
