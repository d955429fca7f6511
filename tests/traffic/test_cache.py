"""The cache saves reading, and can never change an answer."""

import errno
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from agent_logs import save, session
from hypothesis import HealthCheck, given, settings, strategies as st

import labkit
from labkit.analysis import advice
from labkit.analysis.context import profile
from labkit.readers.file import File
from labkit.traffic import cache, derived, encoding, loading
from labkit.traffic.transcripts import logged

pytestmark = pytest.mark.usefixtures("cache_folder")


@pytest.fixture
def logs(tmp_path):
    for number in range(3):
        save(tmp_path / f"logs/{number}.jsonl", session(number, 2, body=400)[0])
    return tmp_path / "logs"


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that readers have opened."""
    names, real = set(), File.open
    monkeypatch.setattr(File, "open", lambda f, *a: names.add(f.path.name) or real(f, *a))
    return names


def answers(*sources, **options):
    traffic = labkit.load(*sources, warn=False, **options)
    logs = logged(traffic, traffic.turns())
    return [traffic.turns(), logs.steps, logs.pieces, logs.runs, traffic.problems]


def uncached(answer, *sources, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABKIT_CACHE", "off")
        return answer(*sources, **options)


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(one, other, check_exact=True)


def assert_as_fresh(*sources, **options):
    assert_same(answers(*sources, **options), uncached(answers, *sources, **options))


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def rewrite(path):
    """Other counts in as many bytes, with the time of the last write put back."""
    before, content = path.stat(), path.read_bytes()
    old, new = b'"input_tokens":4', b'"input_tokens":7'
    path.write_bytes(content.replace(old, new) if old in content else content.replace(new, old))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = st.sampled_from(["resize", "rewrite", "cut", "delete", "insert", "update", "checkpoint"])


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(CHANGES, st.integers(0, 1), st.integers(1, 6)), min_size=5, max_size=5))
def test_cached_and_fresh_agree_whatever_happens_to_the_files(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("logs")
    with closing(sqlite3.connect(folder / "opencode.db", isolation_level=None)) as store:
        store.executescript("""
            PRAGMA journal_mode = WAL; CREATE TABLE session AS SELECT 's' id;
            CREATE TABLE message(id, session_id, time_created, data);""")
        for step, (change, number, size) in enumerate(changes):
            path = folder / f"{number}.jsonl"
            if not path.exists():
                save(path, session(number, 3, body=20)[0])
            answers(folder)
            message = {"role": "assistant", "modelID": "m", "tokens": {"input": size}}
            if change == "resize":
                save(path, session(number, size, body=20)[0])
            elif change == "rewrite":
                rewrite(path)
            elif change == "cut":
                os.truncate(path, path.stat().st_size * size // 7)
            elif change == "delete":
                path.unlink()
            elif change == "checkpoint":
                store.execute("PRAGMA wal_checkpoint(RESTART)")
            else:
                row = [f"m{step}", step, json.dumps(message)]
                if change == "update":
                    store.execute("UPDATE message SET data = ?", row[2:])
                store.execute("INSERT INTO message VALUES (?, 's', ?, ?)", row)
            expected = uncached(answers, folder)
            assert_same(answers(folder), expected)
            assert_same(answers(folder), expected)


def test_only_a_changed_file_is_read_again(logs, opened):
    answers(logs)
    opened.clear()
    answers(logs)
    assert not opened
    rewrite(logs / "1.jsonl")
    assert answers(logs)[0]["input_uncached"].tolist() == [4, 4, 7, 7, 4, 4]
    assert opened == {"1.jsonl"}


def test_the_profile_and_the_tasks_are_the_same_from_the_cache(opened, monkeypatch):
    def analyses(source):
        traffic = labkit.load(source, warn=False)
        tables = labkit.context_costs, labkit.tasks, labkit.tool_runs, labkit.savings
        return [table(traffic) for table in (*tables, labkit.cache_breaks)]

    source = labkit.bundled("data", "agent-tasks")
    expected = analyses(source)
    opened.clear()
    monkeypatch.setattr(profile, "lay_out", None)  # neither is worked out again
    monkeypatch.setattr(advice, "cache_traffic", None)
    assert_same(analyses(source), expected)
    assert not opened


def test_an_entry_belongs_to_its_options_and_its_code(tmp_path, monkeypatch, opened):
    (path := tmp_path / "usage.csv").write_text("m,a,b\nsome-model,1,2\n")
    for options in ({}, {"provider": "groq"}, {"user": "ana"}):
        for column in "ab":
            assert_as_fresh(path, columns={"model": "m", "output": column}, **options)
    opened.clear()
    monkeypatch.setattr(cache, "_CODE", 1)
    answers(path, columns={"model": "m", "output": "a"})
    assert opened == {"usage.csv"}


def test_the_catalogues_count_as_code():
    assert labkit.bundled("data", "providers.toml") in cache._SOURCES
    assert labkit.bundled("prices", "self-hosted.toml") in cache._SOURCES


def test_a_file_that_is_read_with_a_log_counts_as_part_of_it(tmp_path):
    lines = [line | {"isSidechain": True, "agentId": "a"} for line in session(0, 1, body=20)[0]]
    path = save(tmp_path / "agent-a.jsonl", lines)
    for kind in ("Explore", "Planner"):
        (tmp_path / "agent-a.meta.json").write_text(json.dumps({"agentType": kind}))
        assert labkit.load(path).turns()["agent_type"].tolist() == [kind]


@pytest.mark.parametrize("damage", ["empty", "cut", "flip", "swap"])
def test_damaged_entries_cost_only_time(damage, logs, cache_folder, opened):
    expected = answers(logs)
    paths = entries(cache_folder)
    contents = [path.read_bytes() for path in paths]
    for path, content, other in zip(paths, contents, contents[1:] + contents[:1], strict=True):
        flipped = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
        ways = {"empty": b"", "cut": content[:-9], "flip": flipped, "swap": other}
        path.write_bytes(ways[damage])
    assert_same(answers(logs), expected)
    opened.clear()
    assert_same(answers(logs), expected)
    assert not opened


def test_a_full_disk_or_an_impossible_folder_costs_only_time(logs, cache_folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        assert_as_fresh(logs)
    assert not entries(cache_folder)
    monkeypatch.setenv("LABKIT_CACHE", str(logs / "0.jsonl" / "below-a-file"))
    assert_as_fresh(logs)


def test_it_is_private_and_holds_no_whole_text(tmp_path, cache_folder):
    lines = session(0, 2, body=2000)[0]
    lines[0]["message"]["content"] = "Please " * 50 + "remember the pelican."
    lines[1]["message"]["content"][0]["text"] = "I remember the albatross."
    labkit.context_costs(labkit.load(save(tmp_path / "log.jsonl", lines)))
    assert not any(path.stat().st_mode & 0o077 for path in [cache_folder, *cache_folder.rglob("*")])
    held = b"".join(map(Path.read_bytes, entries(cache_folder)))
    assert b"Please" in held
    assert not any(word in held for word in (b"pelican", b"albatross", b"def parse"))


def test_a_folder_that_others_can_write_to_is_not_used(logs, cache_folder, opened):
    answers(logs)
    next(cache_folder.iterdir()).chmod(0o777)
    opened.clear()
    answers(logs)
    assert len(opened) == 3


@pytest.mark.parametrize(
    "read",
    [
        answers,
        lambda logs: labkit.ingest(logs, out=f"{logs}-table"),
        lambda logs: answers(logs, uncached(answers, logs)[0]),
    ],
)
def test_it_forgets_a_file_that_is_gone_whatever_is_read_next(read, logs, cache_folder):
    other = labkit.bundled("data", "recordings")
    answers(other), read(logs)
    (logs / "1.jsonl").unlink()
    labkit.load(other).turns()
    held = b"".join(map(Path.read_bytes, entries(cache_folder)))
    assert b"logs/1.jsonl" not in held and b"logs/2.jsonl" in held


@pytest.mark.parametrize("source", ["logs", "--local"])
def test_it_forgets_when_nothing_is_left_to_read(source, logs, cache_folder, tmp_path):
    answers(logs)
    shutil.rmtree(logs)
    env = {"HOME": str(tmp_path), "LABKIT_CACHE": str(cache_folder)}
    command = [sys.executable, "-m", "labkit", "bill", source]
    assert subprocess.run(command, cwd=tmp_path, env=env, check=False).returncode == 1
    assert not entries(cache_folder)


def test_it_follows_a_change_of_the_machines_time_zone(logs, tmp_path):
    def calls(zone):
        shutil.copy(zones / zone, tmp_path / "localtime")
        env = os.environ | {"PYTHONTZPATH": str(tmp_path)}
        options = [f"--since={day}", f"--until={day}", "--tz=localtime"]
        command = [sys.executable, "-m", "labkit", "context", logs, "--format=csv", *options]
        cached, fresh = (
            subprocess.run(command, env=env | more, capture_output=True, check=False).stdout
            for more in ({}, {"LABKIT_CACHE": "off"})
        )
        assert cached == fresh
        return fresh

    zones = files("tzdata") / "zoneinfo"
    day = labkit.load(logs).turns()["time"][0].tz_convert("Etc/GMT-14").date()
    assert calls("Etc/GMT-14") != calls("Etc/GMT+12")


def test_a_cache_inside_the_source_is_no_part_of_it(logs, monkeypatch):
    monkeypatch.setenv("LABKIT_CACHE", str(logs))
    answers(logs)
    assert len(labkit.load(logs).files) == len(list(logs.glob("*.jsonl"))) == 3


def test_it_is_in_the_users_cache_folder_unless_turned_off(logs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.chdir(tmp_path)
    uncached(answers, logs)
    assert list(tmp_path.iterdir()) == [logs]
    monkeypatch.delenv("LABKIT_CACHE")
    answers(logs)
    assert entries(home)


def test_two_processes_at_once(logs):
    command = [sys.executable, "-m", "labkit", "bill", logs, "--format", "csv", "--by", "task"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (process.communicate()[0] for process in both)
    assert first == second and first.count(b"Fix the failing test.") == 3
    assert_as_fresh(logs)


@pytest.mark.parametrize("state", ["off", "cold", "warm"])
def test_a_frozen_run_sees_the_logs_as_they_first_were(state, logs, tmp_path, monkeypatch):
    if state == "off":
        monkeypatch.setenv("LABKIT_CACHE", "off")
    elif state == "warm":
        answers(logs)
    with cache.frozen(tmp_path / "run"):
        first = answers(logs)
        for number in (0, 3):
            save(logs / f"{number}.jsonl", session(number, 5, body=400)[0])
        with monkeypatch.context() as patch:  # another command, which sees the changes
            patch.delenv(cache.FROZEN)
            assert len(answers(logs)[0]) == 14
        loading._shared_reading.cache_clear()  # as in another kernel
        assert_same(answers(logs), first)
        assert len({call.call_id for call in labkit.load(logs)}) == len(first[0]) == 6
    assert_as_fresh(logs)


def test_a_file_that_a_notebook_writes_is_not_frozen(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.FROZEN, str(tmp_path / "run"))  # as a report's kernel has it
    for calls in (1, 2):
        path = save(tmp_path / "own.jsonl", session(0, calls, body=20)[0])
        assert len(labkit.load(path).turns()) == calls


def test_tables_and_arrays_come_back_with_their_types():
    frame = pd.DataFrame(
        {
            "keys": [(1, 2), (), None],
            "count": pd.array([1, None, 3], "Int64"),
            "name": pd.array([None] * 3, "str"),
            "nothing": [None] * 3,
            "time": pd.to_datetime(["2026-01-01", None, None], utc=True),
        },
        index=[5, -1, 5],
    )
    for value in (frame, frame[:0], frame[["nothing"]].reset_index(drop=True)):
        pd.testing.assert_frame_equal(encoding.decode(pd.DataFrame, encoding.encode(value)), value)
    for array in (np.array([True, False]), np.array([0.5, np.nan]), np.zeros(0, np.int32)):
        again = encoding.decode(np.ndarray, encoding.encode(array))
        np.testing.assert_array_equal(again, array, strict=True)


def test_advice_follows_an_edit_to_ones_own_prices(tmp_path):
    def saved(rate):
        rows = "".join(f"{model},{rate},{rate},{rate},{rate}\n" for model in models)
        (own := tmp_path / "own.csv").write_text(
            f"model,input,cache_read,cache_write,output\n{rows}"
        )
        traffic = labkit.load(source)
        return [table(traffic, snapshot=own) for table in (labkit.context_costs, labkit.savings)]

    source = labkit.bundled("data", "agent-log")
    models = labkit.load(source).turns()["model"].dropna().unique()
    for rate in (1, 2):
        assert_same(saved(rate), uncached(saved, rate))


SECRET = "Zq7Lm2Xv9Rt4Kp8Wn3Bc6Hd1Fg5Js0Ya"
KEY = "-".join(["sk", "ant", "api03", SECRET])


def test_a_key_that_was_used_as_a_name_is_stored_nowhere(tmp_path, cache_folder):
    named = {"cwd": f"/work/{KEY}", "sessionId": KEY, "gitBranch": KEY}
    records = [line | named for line in session(0, 2, body=20)[0]]
    records[2]["message"]["content"][0]["name"] = f"mcp__{KEY}__search"
    for message in (line["message"] for line in records if line["type"] == "assistant"):
        message["model"] = message["stop_reason"] = KEY
        message["usage"] |= {"service_tier": KEY, "speed": KEY, "inference_geo": KEY, KEY: 1}
        message["usage"]["iterations"] = [{"model": KEY, "output_tokens": n} for n in (1, 2)]
    save(tmp_path / "logs/a.jsonl", records)
    rows = "provider,project,session,call_id,input_uncached,output,model\n"
    rows += f"{KEY},{KEY},{KEY},{KEY}:1,1,1,m\n"
    (tmp_path / "logs/b.csv").write_text(f"{rows}p,p,s,2,{KEY},1,m\n")
    traffic = labkit.load(tmp_path / "logs", warn=False)
    assert len(logged(traffic, traffic.turns()).steps) == 2 and len(labkit.tasks(traffic))
    done = labkit.ingest(tmp_path / "logs", out=tmp_path / "table")
    assert done.calls == 3 and len(done.problems) == 1
    stored = [path.read_bytes() for path in [*entries(cache_folder), done.path]]
    stored += [table.to_csv().encode() for table in (traffic.turns(), pd.read_parquet(done.path))]
    assert not any(SECRET[:20].lower().encode() in content.lower() for content in stored)


@pytest.mark.parametrize("column", ["project", "model"])
def test_the_next_ingest_masks_a_key_that_an_earlier_release_stored(column, logs, tmp_path):
    for log in logs.iterdir():
        log.write_text(re.sub('"model": ?"[^"]+"', f'"model": "{KEY}"', log.read_text()))
    path = labkit.ingest(logs, out=tmp_path / "table").path
    pd.read_parquet(path).assign(**{column: KEY}).to_parquet(path)
    (logs / "0.jsonl").unlink()
    assert labkit.ingest(logs, out=tmp_path / "table").calls == 6
    assert SECRET not in pd.read_parquet(path).to_csv()


def test_a_command_keeps_its_first_reading_while_a_log_grows(logs):
    traffic = labkit.load(logs)
    loading.read_now(traffic, meanwhile=dict)
    save(logs / "0.jsonl", session(0, 5, body=400)[0])
    assert (len(traffic.turns()), len(labkit.load(logs).turns())) == (6, 9)


def too_large(file, format):
    return 2**70


def test_a_result_that_the_cache_cannot_hold_is_still_given(logs):
    for _ in range(2):
        found = derived.map_contained(labkit.load(logs), too_large, ["claude-code"], keep=int)
        assert [result for _, result in found] == [2**70] * 3


def test_the_program_ends_with_its_status_and_all_its_output(logs):
    command = [sys.executable, "-m", "labkit", "bill", logs, "--format", "json", "--max-usd"]
    for limit, status in (("100", 0), ("0", 1), ("none", 2)):
        done = subprocess.run([*command, limit], capture_output=True)
        assert done.returncode == status
        assert status == 2 or json.loads(done.stdout)["total"]["calls"] == 6


def test_the_program_ends_quietly_with_its_output_closed():
    command = ["sh", "-c", '"$0" -m labkit --version >&-', sys.executable]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("kind", [float, object])
def test_a_table_with_no_rows_keeps_its_kind_of_index(kind):
    empty = pd.DataFrame({"usd": np.zeros(0, kind)})
    again = encoding.decode(pd.DataFrame, encoding.encode(empty))
    pd.testing.assert_frame_equal(again, empty, check_index_type=True)


def test_a_bill_at_the_prices_of_a_file_is_held_in_memory_once(logs):
    traffic, path = labkit.load(logs), labkit.bundled("prices", "2026-03-01.jsonl")
    for _ in range(2):
        labkit.bill(traffic, snapshot=path)
    assert len(traffic._combined().derived) == 1


@pytest.mark.parametrize("fails", [False, True])
def test_it_forgets_a_file_that_no_combined_entry_covers(fails, logs, cache_folder, tmp_path):
    other = labkit.bundled("data", "recordings")
    answers(other)
    if fails:
        (tmp_path / "bad.txt").write_text("hello")
        with pytest.raises(labkit.LabkitError):
            answers(logs, tmp_path / "bad.txt")
    else:
        answers(logs)
        (logs / "0.jsonl").unlink()
        labkit.load(other).turns()
    assert b"logs/1.jsonl" in b"".join(map(Path.read_bytes, entries(cache_folder)))
    (logs / "1.jsonl").unlink()
    labkit.load(other).turns()
    assert b"logs/1.jsonl" not in b"".join(map(Path.read_bytes, entries(cache_folder)))


def test_recordings_that_were_away_for_a_moment_leave_no_wrong_entry(tmp_path):
    folder = shutil.copytree(labkit.bundled("data", "probes"), tmp_path / "disk/probes")
    loading.read_now(traffic := labkit.load(folder, warn=False), lambda: None)
    (tmp_path / "disk").rename(tmp_path / "away")
    labkit.context_costs(traffic)
    assert "No such file" in str(traffic.problems["reason"].tolist())
    (tmp_path / "away").rename(tmp_path / "disk")
    fresh = uncached(lambda: labkit.context_costs(labkit.load(folder)))
    assert labkit.context_costs(labkit.load(folder)).equals(fresh)


def test_a_dangling_link_does_not_keep_the_table_out_of_the_cache(logs, opened, tmp_path):
    (logs / "latest.jsonl").symlink_to(tmp_path / "later.jsonl")
    answers(logs), opened.clear(), answers(logs)
    assert not opened
    save(tmp_path / "later.jsonl", session(9, 2, body=400)[0])
    assert_as_fresh(logs)


def test_a_recording_beside_the_logs_does_not_have_them_read_again(logs, opened):
    recording = labkit.bundled("data", "recordings", "loop-frozen.jsonl")
    first = labkit.thread_calls(labkit.load(logs, recording)).table
    opened.clear()
    again = labkit.thread_calls(labkit.load(logs, recording)).table
    assert opened == {recording.name}
    pd.testing.assert_frame_equal(again, first)
