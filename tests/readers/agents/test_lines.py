"""What all line-based agents share. The strict decoder's learning changes only the speed."""

import json
import re
from copy import deepcopy

import pytest
from readers import logs
from readers.logs import lines
from readers.test_unknown_counts import objects

import labkit
from labkit.assemblers.unknown_fields import hidden_usage
from labkit.readers.agents import claude_code, codex, gemini_cli, pi
from labkit.readers.agents.lines import Lines
from labkit.traffic.files import Job
from labkit.traffic.scan import scan

READERS = {"claude-code": claude_code, "codex": codex, "pi": pi, "gemini-cli": gemini_cli}
USAGE = json.dumps({"usage": {"input_tokens": 5, "output_tokens": 2}})


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("key", "harmless", "count"),
    [
        ("dream_tokens", 0, 7),
        ("dream_tokens", "none", "7"),
        ("extra", "words", USAGE),
        ("extra", {"words": "a"}, {"cost": 7}),
        ("extra", [{"cost": None}], [{"cost": 7}]),
    ],
)
def test_a_key_learnt_to_be_harmless_later_holds_a_count(
    name, key, harmless, count, tmp_path, monkeypatch
):
    reader, path = READERS[name], tmp_path / "log"
    records = list(map(json.loads, logs.FILES[f"{name}.jsonl"].splitlines()))

    def scanned(place, value, times=1):
        changed = deepcopy(records)
        list(objects(changed, ["content"]))[place][key] = value
        path.write_text(lines(*changed) * times)
        return scan(Job(str(path), named=False))

    for place in range(len(list(objects(records, ["content"])))):
        monkeypatch.setattr(reader, "_LINES", Lines(reader._LINES._kind, reader.KNOWN))
        monkeypatch.setattr(reader._LINES, "_patience", 1000)
        checked, clean = scanned(place, count), scanned(place, harmless)
        monkeypatch.setattr(reader._LINES, "_patience", 1)
        scanned(place, harmless, times=3)
        assert (scanned(place, count), scanned(place, harmless)) == (checked, clean)
        assert checked != clean


@pytest.mark.parametrize("name", READERS)
def test_ordinary_lines_are_soon_read_without_being_checked(name, tmp_path, monkeypatch):
    (path := tmp_path / "log").write_text(logs.FILES[f"{name}.jsonl"] * 20)
    reader = READERS[name]
    monkeypatch.setattr(reader, "_LINES", Lines(reader._LINES._kind, reader.KNOWN))
    first = scan(Job(str(path), named=True))
    monkeypatch.setattr(reader.KNOWN, "strays", None)
    assert scan(Job(str(path), named=True)) == first


@pytest.mark.parametrize("name", READERS)
def test_a_time_that_is_written_in_another_way(name, load):
    text = logs.FILES[f"{name}.jsonl"]
    times = load(text).turns()["time"]
    assert load(re.sub(r'T(\d\d:[\d:.]+)Z"', r' \1"', text), "other").turns()["time"].equals(times)


@pytest.mark.parametrize(
    "records",
    [
        [logs.claude(100, 0, 10), {"type": "system", "subtype": "compact_boundary"}],
        [logs.codex_meta("s"), *logs.CODEX, {"type": "compacted", "payload": {}}],
        [*logs.PI, {"type": "compaction", "id": "c", "summary": "So far"}],
    ],
)
def test_a_log_that_lacks_a_compactions_counts_says_so(records, load):
    assert "write a summary" not in labkit.bill_certainty(load(lines(*records[:-1])))
    for ending in ("", "not JSON\n"):
        said = labkit.bill_certainty(load(lines(*records) + ending))
        assert "Not included: the calls that write a summary" in said


HIDDEN = {"usage": {"input_tokens": 5, "output_tokens": 2}}
GEMINI_CALL = logs.gemini_answer("a", 1, input=9, output=1)
OPENING = {"type": "assistant", "message": {"id": "m", **HIDDEN}}
QWEN = {"uuid": "a", "parentUuid": None, "type": "tool_result", "message": {"parts": []}}
QWEN_CALL = QWEN | {"type": "assistant", "usageMetadata": {"promptTokenCount": 9}}


def tool(**fields):
    return GEMINI_CALL | {"toolCalls": [{"id": "t", "name": "ask", "status": "success", **fields}]}


@pytest.mark.parametrize(
    ("head", "line", "path"),
    [
        ([OPENING], {"type": "attachment", "attachment": HIDDEN}, "attachment.usage"),
        ([OPENING], {"type": "progress", "data": HIDDEN}, "data.usage"),
        ([OPENING], {"type": "progress", "data": {"message": {"message": HIDDEN}}}, ""),
        (logs.GEMINI, tool(resultDisplay=HIDDEN), "toolCalls[].resultDisplay.usage"),
        (logs.GEMINI, tool(args=HIDDEN), ""),
        ([QWEN_CALL], QWEN | {"toolCallResult": HIDDEN}, "toolCallResult.usage"),
        (
            [QWEN_CALL],
            QWEN | {"toolCallResult": {"resultDisplay": {"executionSummary": HIDDEN}}},
            "",
        ),
    ],
)
def test_usage_in_ignored_data_is_reported_unless_it_is_a_repeat_or_a_models_words(
    head, line, path, load
):
    reasons = "".join(load(lines(head[0], line)).problems["reason"])
    assert reasons.partition(": ")[2] == path


def test_usage_is_found_in_json_lines_inside_a_string():
    assert hidden_usage(f"{{}}\n{json.dumps(HIDDEN)}\n", "out") == ["out[].usage"]


@pytest.mark.parametrize("name", READERS)
def test_a_call_on_a_line_of_a_damaged_type_is_counted_or_reported(name, load):
    *head, last = map(json.loads, logs.FILES[f"{name}.jsonl"].splitlines())
    traffic = load(lines(*head, last | {"type": "mesage"}))
    assert len(traffic.problems) or traffic.turns()["output"].sum() == logs.TOTALS[-1]
