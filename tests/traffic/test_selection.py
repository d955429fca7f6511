"""Traffic cut by date, labelled by person, and mapped file by file."""

import json
import os
from datetime import UTC, datetime

import pandas as pd
import pytest
from agent_logs import save, session
from click.testing import CliRunner
from transport.canned import chat_stream

import labkit
from labkit.analysis.spend.totals import keys_of
from labkit.cli import main
from labkit.traffic import workers
from labkit.traffic.scan import Job, labelled


@pytest.fixture
def month(tmp_path):
    """Calls around midnight, and one with no time."""
    times = ["2026-10-31T22:59:59Z", "2026-10-31T23:00:00Z", "2026-11-01T23:30:00Z", ""]
    rows = "".join(f"{time},gpt-5,10,{n}\n" for n, time in enumerate(times, 1))
    (path := tmp_path / "usage.csv").write_text("when,name,in,out\n" + rows)
    return labkit.load(
        path, columns={"time": "when", "model": "name", "input": "in", "output": "out"}
    )


@pytest.mark.parametrize(("tz", "outputs"), [(None, [3]), ("Europe/Berlin", [2])])
def test_a_day_is_cut_in_its_zone_for_the_table_and_the_calls(month, tmp_path, tz, outputs):
    day = month.between(since="2026-11-01", until="2026-11-01", tz=tz)
    assert list(day.turns()["output"]) == [call.reply.usage.output for call in day] == outputs
    assert (day.undated, month.undated, len(month.turns())) == (1, 0, 4)
    day.to_parquet(tmp_path / "day.parquet")
    pd.testing.assert_frame_equal(labkit.load(tmp_path / "day.parquet").turns(), day.turns())


def test_a_second_cut_narrows_the_first(month):
    part = month.between(until="2026-10-31").between(since="2026-01-01", until="2027-01-01")
    assert list(part.turns()["output"]) == [1, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"since": "03/04/2026"}, "not a date"),
        ({"tz": "Mars/Olympus"}, "not a time zone"),
        ({"since": "2026-11-02", "until": "2026-11-01"}, "ends before it starts"),
    ],
)
def test_a_bad_period_is_refused(month, options, cause):
    with pytest.raises(labkit.LabkitError, match=cause):
        month.between(**options)


def test_a_source_is_labelled_with_its_person(tmp_path):
    mine = save(tmp_path / "a.jsonl", session(1, 2)[0])
    (theirs := tmp_path / "x=y.sse").write_bytes(chat_stream("Hi"))
    traffic = labkit.load(f"alice={mine}", theirs, user="bob")
    assert list(traffic.turns()["user"]) == [c.user for c in traffic] == ["alice", "alice", "bob"]


def test_other_kinds_do_not_shift_the_generation_calls():
    kinds = ["embedding", "generation", "unlogged", "generation"]
    calls = (labkit.Call(kind=kind, started=datetime.now(UTC)) for kind in kinds)
    turns = labkit.turns_of(labelled(calls, Job("a", named=True)))
    assert list(turns["exchange"]) == [-1, 0, -2, 1]
    assert [call.exchange for call in labkit.load(turns)] == [0, 1]


def count_lines(file, name):
    return name, len(list(file.lines()))


def test_a_function_is_mapped_over_the_files_of_one_format(tmp_path):
    records = session(1, 2)[0]
    log = save(tmp_path / "a.jsonl", records)
    (tmp_path / "b.sse").write_bytes(chat_stream("Hi"))
    traffic = labkit.load(tmp_path)
    assert traffic.formats == {log: "claude-code", tmp_path / "b.sse": "body"}
    found = traffic.map_files(count_lines, formats={"claude-code"})
    assert list(found) == [(str(log), ("claude-code", len(records)))]


@pytest.mark.parametrize("name", ["<lambda>", "typed_in_a_notebook"])
def test_a_function_that_no_worker_can_import_is_mapped_too(tmp_path, monkeypatch, name):
    def function(file, format):
        return os.getpid()

    function.__module__, function.__qualname__ = "__main__", name
    monkeypatch.setattr("__main__.typed_in_a_notebook", function, raising=False)
    for letter in "ab":
        (tmp_path / f"{letter}.sse").write_bytes(chat_stream(letter))
    traffic = labkit.load(tmp_path)
    traffic.turns()
    monkeypatch.setattr(workers, "_BYTES_A_WORKER", 1)
    assert [found for _, found in traffic.map_files(function)] == [os.getpid()] * 2


@pytest.mark.parametrize("command", ["show", "spans", "compare"])
def test_a_command_says_that_the_dates_left_out_calls_with_no_time(tmp_path, command):
    source = tmp_path / "usage.csv"
    source.write_text("time,model,input,output\n2026-12-01 09:00,gpt-4o,10,1\n,gpt-4o,20,2\n")
    rest = {"show": [], "spans": ["--out", str(tmp_path / "out.json")], "compare": [str(source)]}
    columns = [f"--column={name}={name}" for name in ("time", "model", "input", "output")]
    arguments = [command, str(source), *rest[command], *columns, "--since", "2026-12"]
    assert "Not included: 1 call with no date." in CliRunner().invoke(main, arguments).stderr


def test_dates_keep_the_prompts_of_a_cassette_whose_first_call_has_no_time(tmp_path):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Why?"}]})
    request = {"method": "POST", "uri": "https://api.openai.com/v1/chat/completions", "body": body}
    response = {"status": {"code": 200}, "body": {"string": chat_stream("So.").decode()}}
    undated = {"request": request, "response": {**response, "status": {"code": 500}}}
    dated = {"request": request, "response": response, "recorded_at": "2026-12-01T09:00:00Z"}
    (path := tmp_path / "calls.json").write_text(json.dumps({"interactions": [undated, dated]}))
    traffic = labkit.load(path).between(since="2026-12")
    assert list(labkit.messages(traffic)["text"]) == ["Why?", "So."]


def test_a_worker_hands_back_results_in_order_and_then_its_error():
    with workers.mapping(int, ["1", "2", "three"], [2**26] * 3) as results:
        assert [next(results), next(results)] == [1, 2]
        with pytest.raises(ValueError, match="three"):
            next(results)


@pytest.mark.parametrize("tz", ["America/New_York", "Pacific/Kiritimati"])
def test_a_row_for_a_utc_day_keeps_its_date_in_any_zone(tz, tmp_path):
    midnight = "2026-11-0{}T00:00:00Z".format
    days = "".join(f"{midnight(n)},{midnight(n + 1)},gpt-4o,1000,{n},1\n" for n in (1, 2, 3))
    header = "start_time_iso,end_time_iso,model,input_tokens,output_tokens,num_model_requests\n"
    (path := tmp_path / "usage.csv").write_text(header + days)
    traffic, period = labkit.load(path), {"since": "2026-11-02", "until": "2026-11-02", "tz": tz}
    day = traffic.between(**period)
    day.to_parquet(tmp_path / "day.parquet")
    cut = [day.turns(), labkit.between(traffic, **period), labkit.turns_of(list(day))]
    cut.append(labkit.load(tmp_path / "day.parquet").between(**period).turns())
    assert [list(turns["output"]) for turns in cut] == [[2]] * 4
    assert list(labkit.spend_by(traffic, "day", tz=tz).index.day) == [1, 2, 3]
    assert list(labkit.spend_by(traffic, "month", tz=tz).index) == ["2026-11"]


@pytest.mark.parametrize(("second", "kept"), [("02T00", [1, 2]), ("01T01", [])])
def test_days_in_a_table_that_an_earlier_release_stored(second, kept, tmp_path):
    """It had no mark for them. In New York, an export's first two hours are still in October."""
    times = ["2026-11-01T00:00Z", f"2026-11-{second}:00Z"]
    rows = pd.DataFrame({"time": times, "model": "gpt-4o", "input_uncached": 9, "output": [1, 2]})
    labkit.load(rows).turns().assign(caveats=None).to_parquet(path := tmp_path / "old.parquet")
    november = labkit.load(path).between(since="2026-11-01", tz="America/New_York")
    assert list(november.turns()["output"]) == kept


def test_a_requests_user_field_names_the_user_where_nothing_else_does(tmp_path):
    def line(label, user):
        request = {"model": "gpt-4o", "messages": [], "user": user}
        body = {"choices": [], "usage": {"prompt_tokens": 1_000_000, "completion_tokens": 0}}
        fields = {"labkit_recording": 1, "origin": "recorded", "label": label, "status": 200}
        fields |= {"url": "https://api.openai.com/v1/chat/completions", "method": "POST"}
        return fields | {"request": json.dumps(request), "body": json.dumps(body)}

    path = save(tmp_path / "calls.jsonl", [line("search", "u1"), line(None, "u2"), line("chat", 7)])
    turns = labkit.load(path).turns()
    assert turns["user"].fillna("").tolist() == ["u1", "u2", ""]
    assert keys_of(turns, "label").tolist() == ["search", "u2", "chat"]
    assert set(labkit.load(f"ana={path}").turns()["user"]) == {"ana"}
