"""Tables as people save them."""

import csv
import io
from contextlib import suppress

import pandas as pd
import pytest
from readers.logs import (
    CSV_FILES,
    FILES,
    TOTALS,
)
from readers.test_logs import totals


@pytest.mark.parametrize("name", CSV_FILES)
def test_a_table_from_a_european_spreadsheet(name, load):
    def local(cell):
        with suppress(ValueError):
            return (
                f"{pd.Timestamp(cell):%d.%m.%Y %H:%M}"
                if cell[:5] == "2026-"
                else str(float(cell)).replace(".", ",")
            )
        return cell

    header, *rows = csv.reader(io.StringIO(FILES[name]))
    out = io.StringIO()
    title, spelt = (
        ["Usage for November"],
        [title.replace("_", " ").title() if title.islower() else title for title in header],
    )
    csv.writer(out, delimiter=";").writerows([title, [], spelt, *([*map(local, r)] for r in rows)])
    clean = load(FILES[name]).turns()
    traffic = load(out.getvalue())
    assert totals(traffic) == TOTALS
    assert list(traffic.turns().query("kind == 'generation'")["time"].dt.day) == [15, 17]
    assert traffic.turns()["usd_reported"].equals(clean["usd_reported"])


@pytest.mark.parametrize("name", CSV_FILES)
def test_a_table_in_capitals_and_another_order_with_a_total(name, load):
    frame = pd.read_csv(io.StringIO(FILES[name])).iloc[:, ::-1].rename(columns=str.upper)
    traffic = load(frame.to_csv(index=False) + "Total,300")
    assert totals(traffic) == TOTALS and traffic.problems.empty


def test_a_subtotal_is_no_call_but_a_project_called_total_is(load):
    rows = "project,model,input_uncached,output\nA,m,1,2\nA Total,,1,2\nB Total,m,3,4\n"
    assert list(load(rows).turns()["project"]) == ["A", "B Total"]


OWN = "project,model,input_uncached,output\n"


@pytest.mark.parametrize(
    ("rows", "inputs"),
    [
        ("a,m,100,1\nb,m,200,2\nTotal,m,300,3\n", [100, 200]),
        ("a,m,100,1\na,n,200,2\na,Total,300,3\n", [100, 200]),
        ("a,m,100,1\nb,m,200,2\nAll,Total,300,3\n", [100, 200]),
        ("a,m,100,1\na,Total,100,1\n\nb,m,5,2\nb,Total,5,2\n", [100, 5]),
        ("a,sum,100,1\na,sum,100,1\nb,sum,200,2\n", [100, 100, 200]),
        ("a,m,100,1\nb,sum,100,1\n", [100, 100]),
        ("a,m,100,1\nb,m,200,2\n,,300,3\n", [100, 200]),
        ("a,m,100,1\na,Total,100,1\nb,m,5,2\nb,Total,5,2\n,,105,3\n", [100, 5]),
        ("a,m,100,1\nb,m,200,2\nc,,300,3\n", [100, 200, 300]),
        ("a,m,100,1\n,,100,1\n", [100, 100]),
        ("a,m,100,1\na,sum,7,1\n", [100, 7]),
    ],
)
def test_a_row_that_sums_those_above_is_a_total_wherever_its_label_is(rows, inputs, load):
    traffic = load(OWN + rows)
    assert list(traffic.turns()["input_uncached"]) == inputs and traffic.problems.empty


@pytest.mark.parametrize(("other", "first"), [("95.250", 120_000), ("950", 120_000), ("9.0", 120)])
def test_a_column_of_counts_shows_its_grouping_whatever_the_other_columns_hold(other, first, load):
    rows = f"model;input_uncached;output;version\nm;120.000;1;2.1\nm;{other};1;2.1\n"
    assert load(rows).turns()["input_uncached"][0] == first


@pytest.mark.parametrize(
    "days",
    [
        ("Mon 02/11/2026", "Fri 13/11/2026"),
        ("Mon, 02.11.2026", "Fri, 13.11.2026"),
        ("10:30 02.11.2026", "10:30 13.11.2026"),
        ("9:30 PM 11/02/2026", "9:30 PM 11/13/2026"),
        ("Mon 11/02/2026 10:15:03", "2026-11-13"),
        ("02 11 2026", "13 11 2026"),
        ("11.02.2026", "11.13.2026"),
        ("202611021030", "202611131030"),
    ],
)
def test_a_date_follows_its_column_whatever_stands_before_it(days, load):
    rows = "".join(f"{day};m;1;1\n" for day in days)
    times = load("time;model;input_uncached;output\n" + rows).turns()["time"]
    assert list(times.dt.strftime("%Y-%m-%d")) == ["2026-11-02", "2026-11-13"]


def test_a_stray_quote_costs_only_its_own_row(load):
    traffic = load(OWN + 'a,m,1,1\n"a,m,2,1\na,m,3,1\na,m,4,1\n')
    assert list(traffic.turns()["input_uncached"]) == [1, 3, 4]
    [(line, reason)] = traffic.problems[["line", "reason"]].to_numpy()
    assert line == 3 and "a quote may be left open" in reason


@pytest.mark.parametrize("notes", [('"left open', "b", "c"), ('"left open', "b", '"c"')])
@pytest.mark.parametrize("end", ["\n", "\r\r\n"])
def test_a_stray_quote_in_the_last_column_hides_no_row(end, notes, load):
    rows = "".join(f"m,{n},1,{note}{end}" for n, note in enumerate(notes, 1))
    turns = load("model,input_uncached,output,note\n" + rows).turns()
    assert list(turns["input_uncached"]) == [1, 2, 3]


def test_a_quoted_cell_may_hold_lines_that_look_like_rows(load):
    traffic = load('model,input_uncached,output,note\nm,1,1,"see\nm,2,1,x\nabove"\nm,3,1,\n')
    assert list(traffic.turns()["input_uncached"]) == [1, 3] and traffic.problems.empty


@pytest.mark.parametrize(("grown", "inputs"), [("110", [100, 150]), ("100", [110, 150])])
def test_two_exports_in_one_file_give_a_shared_day_its_later_counts(grown, inputs, load):
    early = FILES["anthropic-export.csv"]
    later = early.replace(f",{grown},", ",150,")
    assert sorted(load(early + later).turns()["input_uncached"]) == inputs


def test_two_exports_in_one_file_that_share_no_row_both_count_and_may_be_copies(load):
    ours = FILES["anthropic-export.csv"]
    theirs = ours.replace("100,0,0,0", "7,0,0,0").replace("110,0,0,90", "150,0,0,90")
    turns = load(ours + theirs).turns()
    assert sorted(turns["input_uncached"]) == [7, 100, 110, 150]
    assert list(turns.loc[turns["caveats"].str.contains("maybe_a_copy"), "input_uncached"]) == [
        7,
        150,
    ]


@pytest.mark.parametrize("separator", ",;")
def test_a_plain_zero_does_not_make_thousands_of_a_counts_decimals(separator, load):
    rows = "model,input_uncached,output,cache_read\nm,1500.000,1,512.000\nm,1600.000,1,0\n"
    assert list(load(rows.replace(",", separator)).turns()["cache_read"]) == [512, 0]


@pytest.mark.parametrize("cell", ['"two\nlines" ', '"a\nsay \\"b\\" now"'])
def test_a_loosely_quoted_cell_of_several_lines_stays_one_cell(cell, load):
    traffic = load(f"model,note,input_uncached,output\nm,{cell},5,1\nm,x,6,1\n")
    assert list(traffic.turns()["input_uncached"]) == [5, 6] and traffic.problems.empty
