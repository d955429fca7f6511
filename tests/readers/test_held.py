"""Holding a recording in memory changes no answer."""

import gzip
import json
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal
from transport.canned import call, chat_whole

import labkit
from labkit.readers import held, recording

DATA = Path(__file__).parents[2] / "data"


def record(path, *histories):
    for history in histories:
        request = {"model": "gpt-4.1", "messages": history}
        labkit.Recorder(path).write(call(chat_whole("Yes."), request=request))
    return path


def said(text):
    return {"role": "user", "content": text}


@pytest.fixture
def decoded(monkeypatch):
    """The lines that were decoded, while recordings are held."""
    lines, decode = [], recording.decode
    monkeypatch.setattr(recording, "decode", lambda line: lines.append(line) or decode(line))
    with held.holding_recordings():
        yield lines


def test_a_recording_is_decoded_once_until_it_changes(tmp_path, decoded):
    path = record(tmp_path / "run.jsonl", [said("a")], [said("a"), said("b")])
    traffic = labkit.load(path)
    traffic.turns()
    first, second = traffic
    assert len(decoded) == 2
    assert first.request_json["messages"][0] is second.request_json["messages"][0]
    record(path, [said("c")])
    assert len(list(traffic)) == 3


def test_each_reading_has_its_own_options_and_the_same_problems(tmp_path, decoded):
    path = record(tmp_path / "run.jsonl", [said("a")])
    path.write_bytes(path.read_bytes() + b'{"labkit_recording": 1}\n')
    named, plain = labkit.load(path, user="ann", warn=False), labkit.load(path, warn=False)
    assert [each.user for each in (*named, *plain)] == ["ann", None]
    assert named.problems["line"].tolist() == plain.problems["line"].tolist() == [2]


def test_messages_that_only_look_equal_are_not_shared(tmp_path, decoded):
    inputs = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": True, "b": 2}, {"a": "\ud83d"}]
    path = record(tmp_path / "run.jsonl", *([said(each)] for each in inputs))
    for _ in range(2):
        read = [each.request_json["messages"][0]["content"] for each in labkit.load(path)]
        assert json.dumps(read) == json.dumps(inputs)


def test_a_recording_that_unpacks_past_the_limit_is_not_held(tmp_path, decoded, monkeypatch):
    plain = record(tmp_path / "run.jsonl", *([said(letter * 4000)] for letter in "abcd"))
    (packed := tmp_path / "run.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    monkeypatch.setattr(held, "MAX_BYTES", 6000)
    assert [len(list(labkit.load(packed))) for _ in range(2)] == [4, 4]
    assert len(decoded) == 8


def test_no_analysis_changes_the_shared_messages(decoded):
    traffic = labkit.load(DATA / "recordings", DATA / "constructed", warn=False)
    turns = traffic.turns()
    labkit.find_quirks(traffic), labkit.check_arguments(traffic), labkit.savings(traffic)
    for provider in ("mistral", "anthropic", "google"):
        labkit.migration_check(traffic, provider=provider)
    for each in (each for each in traffic if each.request):
        assert json.dumps(each.request_json) == json.dumps(json.loads(each.request))
    assert_frame_equal(labkit.load(traffic.files, warn=False).turns(), turns)


def test_a_har_file_is_assembled_once_too(tmp_path, decoded):
    request = {"method": "POST", "url": "https://api.openai.com/v1/chat/completions"}
    response = {"status": 200, "content": {"text": chat_whole("Yes.").decode()}}
    path = tmp_path / "run.har"
    path.write_text(json.dumps({"log": {"entries": [{"request": request, "response": response}]}}))
    [first], [again] = labkit.load(path), labkit.load(path)
    assert first.reply.text == "Yes."
    assert again.reply is first.reply
