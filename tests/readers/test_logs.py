import gzip
import io
import json
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from itertools import product
from operator import getitem

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from readers.logs import COUNTS, CSV_FILES, FILES, JSON_FILES, TOTALS, lines

import labkit
from labkit.traffic.table import generations

reusing_the_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def load(tmp_path):
    def write_and_load(*contents, **options):
        paths = [tmp_path / f"log-{n}" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return labkit.load(paths, warn=False, **options)

    return write_and_load


def totals(traffic):
    """The same from the table and from the calls."""
    turns, calls = generations(traffic.turns()), labkit.turns_of(list(traffic))
    assert turns[COUNTS].equals(calls[COUNTS])
    return list(turns[COUNTS].sum())


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_priced_calls(name, load):
    traffic = load(FILES[name])
    billed = labkit.bill(generations(traffic.turns()))
    assert totals(traffic) == TOTALS and traffic.problems.empty
    assert list(billed["format"]) == [name.partition(".")[0]] * 2
    assert set(billed["origin"]) == {"logged"} and (billed["usd"] > 0).all()


@pytest.mark.parametrize("name", FILES)
def test_a_copy_that_was_saved_otherwise_is_counted_once(name, load):
    resaved = "\ufeff" + FILES[name].replace("\n", "\r\n\r\n")
    assert totals(load(resaved)) == TOTALS
    assert totals(load(FILES[name], gzip.compress(resaved.encode()))) == TOTALS


@pytest.mark.parametrize("name", [name for name in JSON_FILES if name.endswith("jsonl")])
def test_a_bad_line_and_an_unfinished_one_cost_nothing_else(name, load):
    first, *rest = FILES[name].splitlines(keepends=True)
    traffic = load("".join([first, '{"broken\n', *rest, rest[-1][:40]]))
    assert totals(traffic) == TOTALS
    assert list(traffic.problems["line"]) == [2, len(rest) + 3]


@pytest.mark.parametrize("name", CSV_FILES)
def test_a_dataframe_reads_as_its_file_does(name):
    assert totals(labkit.load(pd.read_csv(io.StringIO(FILES[name])))) == TOTALS


ODD = [None, True, -1, 1.5, 1e30, "", "x", "\ud800", [], [None], [[]], {}, {"a": {}}]


def places(value, path=()):
    yield path
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, inner in items:
        yield from places(inner, (*path, key))


def read_all(traffic):
    with suppress(labkit.LabkitError):
        labkit.bill(traffic.turns())
        assert len(list(traffic)) == (traffic.turns()["kind"] == "generation").sum()


@pytest.mark.parametrize("name", JSON_FILES)
def test_a_value_of_any_type_anywhere_gives_calls_or_our_error(name, tmp_path):
    text = FILES[name][FILES[name].index("{") :]
    records = [*map(json.loads, text.splitlines())] if name.endswith("l") else [json.loads(text)]
    for number, ((*path, last), odd) in enumerate(product(filter(None, places(records)), ODD)):
        holder = reduce(getitem, path, changed := deepcopy(records))
        holder[last] = odd
        (tmp_path / f"{number}.json").write_text(lines(*changed))
    traffic = labkit.load(tmp_path, warn=False)
    assert len(list(traffic)) == len(generations(labkit.bill(traffic.turns()))) > 1


@settings(reusing_the_folder, max_examples=200)
@given(st.sampled_from(sorted(FILES)), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_mutated_or_truncated_bytes_give_calls_or_our_error(load, name, share, junk, cut):
    content = FILES[name].encode()
    at = int(share * len(content))
    read_all(load(content[:at] + junk + (b"" if cut else content[at + 1 :])))


AGENTS = ["claude-code.jsonl", "codex.jsonl", "pi.jsonl", "gemini-cli.jsonl"]


@pytest.mark.parametrize(("one", "other"), list(product(AGENTS, [*AGENTS, "claude-tap.jsonl"])))
def test_two_logs_are_joined_in_one_file(one, other, load):
    traffic = load(FILES[one] + FILES[other])
    assert totals(traffic) == TOTALS
    assert list(traffic.problems["line"]) == [FILES[one].count("\n") + 1] * (one != other)


def test_exports_that_differ_on_one_day_are_merged_aloud(load):
    day = "start_time,model,num_model_requests,input_tokens,output_tokens\n2026-11-02,m,2,9,{}\n"
    traffic = load(day.format(5), day.format(7))
    assert list(traffic.turns()["output"]) == [7]
    [problem] = traffic.problems.itertuples()
    assert problem.source.endswith("log-0") and "separate accounts" in problem.reason


def test_a_count_or_a_model_that_is_missing_is_not_passed_over(tmp_path):
    usage = '{"input_tokens": null, "cached_input_tokens": 5, "output_tokens": 9}'
    (tmp_path / "exec.jsonl").write_text(f'{{"type": "turn.completed", "usage": {usage}}}\n')
    (tmp_path / "usage.csv").write_text("Date,Output Tokens,Total Tokens\n2026-12-01,4,9\n")
    count, model = labkit.load(tmp_path, warn=False).problems["reason"]
    assert "`input_tokens`" in count and "no column for the model" in model


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".jsonl")])
@pytest.mark.parametrize("head", [0, 1])
def test_records_that_lack_a_line_end_between_them_are_all_read(name, head, load):
    whole = FILES[name] * head
    traffic = load(whole + FILES[name].replace("\n", "") + "\n")
    assert traffic.problems.empty
    assert traffic.turns()[COUNTS].equals(load(whole + FILES[name]).turns()[COUNTS])


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".jsonl")])
@pytest.mark.parametrize("left", ['{"text":"if (a) {\\"b', '{"a":{"b":1}', '{"a":1', "\0\0"])
def test_a_record_is_read_after_the_half_that_a_killed_writer_left(name, left, load):
    first, *rest = FILES[name].splitlines(keepends=True)
    traffic = load("".join([first, *(left + line for line in rest)]))
    assert totals(traffic) == TOTALS
    assert list(traffic.problems["line"]) == list(range(2, len(rest) + 2))


def test_an_object_inside_a_cut_record_is_not_taken_for_a_record(load):
    first, *rest = FILES["claude-code.jsonl"].splitlines(keepends=True)
    inner = rest[-1].replace("msg_", "msg_inner_")
    traffic = load("".join([first, '{"quoted": ' + inner, *rest]))
    assert totals(traffic) == TOTALS and list(traffic.problems["line"]) == [2]


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".jsonl")])
def test_a_bad_first_line_is_reported(name, load):
    traffic = load("{broken\n" + FILES[name])
    assert totals(traffic) == TOTALS and list(traffic.problems["line"]) == [1]
