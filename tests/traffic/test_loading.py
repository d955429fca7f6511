import json

import pandas as pd
import pyarrow.parquet as pq
import pytest
from agent_logs import save, session
from transport.canned import chat_stream

import labkit

LOOP = labkit.bundled("data", "recordings", "loop-frozen.jsonl")


def test_a_named_file_is_an_error_but_in_a_folder_it_is_listed(tmp_path):
    (tmp_path / "reply.sse").write_bytes(chat_stream("Hi"))
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n")
    with pytest.raises(labkit.LabkitError, match=r"photo\.png: not a format"):
        labkit.load(tmp_path / "photo.png").turns()
    with pytest.raises(labkit.LabkitError, match="no such file"):
        labkit.load(tmp_path / "*.har")
    with pytest.warns(UserWarning, match=r"Skipped 1 .*photo\.png"):
        assert [call.reply.text for call in labkit.load(tmp_path)] == ["Hi"]
    assert len(labkit.load(tmp_path / "*.sse", tmp_path / "reply.sse").turns()) == 1


def test_the_merge_keeps_the_fullest_copy_in_any_order(tmp_path):
    records, totals = session(1, 2)
    early, whole = save(tmp_path / "a.jsonl", records[:2]), save(tmp_path / "b.jsonl", records)
    for sources in ([early, whole], [whole, early]):
        traffic = labkit.load(sources)
        turns = traffic.turns().sort_values("time")
        assert list(turns["source"]) == [str(whole), str(whole)]
        assert list(turns["finish"]) == ["tool_calls"] * 2
        assert (
            turns["output"].sum() == sum(c.reply.usage.output for c in traffic) == totals["output"]
        )


def test_recordings_are_never_merged(tmp_path):
    (tmp_path / "twice.jsonl").write_bytes(LOOP.read_bytes() * 2)
    assert len(labkit.load(tmp_path).turns()) == 18


def test_a_recording_ignores_unknown_keys_and_refuses_a_newer_version(tmp_path):
    line, path = json.loads(LOOP.read_bytes().splitlines()[0]), tmp_path / "run.jsonl"
    assert len(labkit.load(save(path, [line | {"later": 1}])).turns()) == 1
    with pytest.raises(labkit.LabkitError, match="line 1: recording format 2 is newer"):
        labkit.load(save(path, [line | {"labkit_recording": 2}])).turns()


def test_a_stored_table_ignores_unknown_columns_and_refuses_a_newer_version(tmp_path):
    labkit.load(LOOP).to_parquet(path := tmp_path / "turns.parquet")
    table = pq.read_table(path)
    pq.write_table(table.append_column("later", table["model"]), path)
    pd.testing.assert_frame_equal(labkit.load(path).turns(), labkit.load(LOOP).turns())
    pq.write_table(table.replace_schema_metadata({"labkit": '{"version": 2}'}), path)
    with pytest.raises(labkit.LabkitError, match="newer"):
        labkit.load(path).turns()


def test_every_column_can_be_edited_in_place():
    for table in (labkit.turns_of(list(labkit.load(LOOP))), labkit.bill(labkit.load(LOOP).turns())):
        for name in table:
            table.loc[0, name] = table.loc[1, name]
        pd.testing.assert_series_equal(table.loc[0], table.loc[1], check_names=False)
