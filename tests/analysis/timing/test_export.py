import json
from datetime import timedelta

import pandas as pd
import pytest
from click.testing import CliRunner

import labkit
from labkit.cli import main
from labkit.records.call import ToolRun
from labkit.traffic.rows import USAGE

BODY = b'{"model": "m", "messages": [{"role": "user", "content": "a private question"}]}'


def exported(calls, path):
    labkit.write_otlp(calls, path)
    [batch] = json.loads(path.read_text())["resourceSpans"]
    spans = batch["scopeSpans"][0]["spans"]
    for span in spans:
        span["attributes"] = {a["key"]: next(iter(a["value"].values())) for a in span["attributes"]}
    return spans


def bills(traffic):
    billed = labkit.bill(traffic.turns(), snapshot="2026-12-25")
    columns = ["time", "origin", "provider", "model", "priced_as", "usd", *USAGE, "passes"]
    return billed[columns].sort_values(columns, ignore_index=True)


@pytest.mark.parametrize("name", ["bills", "recordings", "logs", "errors"])
def test_reading_an_export_back_gives_the_same_tokens_and_bill(shared, tmp_path, name):
    traffic = labkit.load(shared / "corpus" / name, warn=False)
    labkit.write_otlp(traffic, tmp_path / "spans.json.gz")
    again = labkit.load(tmp_path / "spans.json.gz")
    assert again.problems.empty
    assert len(again.turns()) > 10
    pd.testing.assert_frame_equal(bills(again), bills(traffic), check_exact=True)


def test_the_standard_attributes_alone_give_the_same_tokens(shared, tmp_path):
    traffic, path = labkit.load(shared / "corpus" / "bills", warn=False), tmp_path / "spans.json"
    labkit.write_otlp(traffic, path)
    path.write_text(path.read_text().replace('"labkit.', '"stripped.'))
    counts = ["input_uncached", "cache_read", "cache_write", "output", "reasoning"]
    assert dict(labkit.load(path).turns()[counts].sum()) == dict(traffic.turns()[counts].sum())


def test_one_inference_span_covers_all_attempts(stream, refused, tmp_path):
    calls = [refused(at=0, request=BODY), stream(at=2, request=BODY, provider="xai")]
    spans = exported(calls, tmp_path / "spans.json")
    [span] = [span for span in spans if "gen_ai.usage.input_tokens" in span["attributes"]]
    assert (span["name"], span["kind"], span["status"]) == ("chat m", 3, {})
    assert span["attributes"].items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "x_ai"),
        ("gen_ai.usage.input_tokens", "4000"),
        ("gen_ai.usage.cache_read.input_tokens", "3800"),
        ("gen_ai.response.time_to_first_chunk", 2.5),
    }
    inside = [(s["name"], s["status"]) for s in spans if s["parentSpanId"] == span["spanId"]]
    assert inside == [("attempt", {"code": 2}), ("backoff", {}), ("attempt", {})]
    assert {(len(s["traceId"]), len(s["spanId"])) for s in spans} == {(32, 16)}


def test_spans_come_back_with_their_retries_and_tools(stream, refused, tmp_path):
    calls = [refused(at=0, request=BODY), stream(at=2, request=BODY, tool=3), stream(at=9)]
    ran = [calls[1].started + timedelta(seconds=n) for n in (2, 5)]
    calls[1].tool_runs = (ToolRun("pytest", "c", *ran),)
    labkit.write_otlp(calls, tmp_path / "spans.json")
    columns = ["turn", "kind", "start", "seconds", "error", "tool"]
    again = labkit.spans(labkit.load(tmp_path / "spans.json"))
    pd.testing.assert_frame_equal(again[columns], labkit.spans(calls)[columns])


def test_an_export_holds_no_text_and_is_the_same_every_time(stream, tmp_path):
    for name in ("a.json", "b.json"):
        call = stream(request=BODY, thoughts=2, tool=2)
        call.source = f"/home/someone/{name}"
        labkit.write_otlp([call], tmp_path / name)
    text = (tmp_path / "a.json").read_text()
    assert text == (tmp_path / "b.json").read_text()
    assert not [word for word in ("private", "word", "hmm", "someone") if word in text]


def test_identical_calls_and_runs_are_not_merged_across_lines(stream, tmp_path, monkeypatch):
    monkeypatch.setattr("labkit.analysis.timing.export.SPANS_A_LINE", 4)
    calls = [stream() for _ in range(4)]
    calls[0].source = calls[1].source = "copy"
    labkit.write_otlp(calls, tmp_path / "spans.jsonl")
    assert len((tmp_path / "spans.jsonl").read_text().splitlines()) == 6
    assert len(labkit.load(tmp_path / "spans.jsonl").turns()) == 4


def test_no_calls_make_a_file_with_no_calls(tmp_path):
    assert exported([], tmp_path / "spans.json") == []
    assert list(labkit.load(tmp_path / "spans.json")) == []


def test_the_command_exports_and_will_not_overwrite_its_source(stream, tmp_path):
    source, out = tmp_path / "reply.sse", tmp_path / "spans.json"
    source.write_bytes(body := stream().body)
    done = CliRunner().invoke(main, ["spans", str(source), "--out", str(out)])
    assert (done.exit_code, done.output) == (0, f"Wrote 4 spans to {out}\n")
    refused = CliRunner().invoke(main, ["spans", str(source), "--out", str(source)])
    assert "one of the sources" in refused.output
    assert source.read_bytes() == body


def test_the_command_exports_some_days_of_a_table_of_ones_own(tmp_path):
    source, out = tmp_path / "usage.csv", tmp_path / "spans.json"
    source.write_text("At,Engine,In\n2026-12-01 09:00,gpt-4o,10\n2026-12-02 09:00,gpt-4o,20\n")
    columns = ["--column", "time=At", "--column", "model=Engine", "--column", "input=In"]
    options = [*columns, "--since", "2026-12-02", "--out", str(out)]
    assert CliRunner().invoke(main, ["spans", str(source), *options]).exit_code == 0
    assert labkit.load(out).turns()["input_uncached"].tolist() == [20]
