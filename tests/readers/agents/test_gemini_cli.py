"""Gemini CLI's chats."""

import json

import pytest
from readers import logs
from readers.logs import TIME, lines
from readers.test_meanings import billed, counts

import labkit


def test_an_answer_that_called_a_tool_is_a_call_before_its_counts_come(load):
    tools = {"toolCalls": [{"id": "t", "name": "read_file", "status": "scheduled"}]}
    early = logs.gemini_answer("a", 1) | tools
    traffic = load(lines(logs.GEMINI[0], early))
    assert list(billed(traffic)["price_basis"]) == ["no_usage"]
    assert list(labkit.tool_runs(traffic)["outcome"]) == ["unanswered"]
    late = logs.gemini_answer("a", 1, input=100, output=4) | tools
    assert counts(load(lines(logs.GEMINI[0], early, late))) == [[100, 0, 0, 4]]


def test_a_call_starts_at_the_message_before_it(load):
    asked = {"id": "u", "type": "user", "timestamp": TIME(1), "content": "Hi"}
    traffic = load(lines(logs.GEMINI[0], asked, logs.gemini_answer("a", 4, input=9, output=1)))
    assert list(traffic.turns()["duration"]) == [3] == [call.duration for call in traffic]


def with_tools(second, *ends, status="success"):
    tools = [
        {"id": f"t{n}", "name": "run_shell_command", "status": status, "timestamp": TIME(end)}
        for n, end in enumerate(ends)
    ]
    return logs.gemini_answer("a", second, input=9, output=1) | {"toolCalls": tools}


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (with_tools(40), 39),
        (with_tools(40, 39), 39),
        (with_tools(40, 39, status="cancelled"), None),  # it waited to be approved
    ],
)
def test_a_notice_before_an_answer_does_not_start_its_call(answer, seconds, load):
    asked = {"id": "u", "type": "user", "timestamp": TIME(1), "content": "Hi"}
    notice = {"id": "n", "type": "info", "timestamp": TIME(39), "content": "It was cut short."}
    traffic = load(lines(logs.GEMINI[0], asked, notice, answer))
    assert [call.duration for call in traffic] == [seconds]
    assert labkit.tool_runs(traffic)["seconds"].eq(0).all()


@pytest.mark.parametrize(("ends", "is_noted"), [((5, 5), False), ((5, 30), True)])
def test_tools_of_one_message_that_end_apart_show_calls_that_are_not_logged(ends, is_noted, load):
    traffic = load(lines(logs.GEMINI[0], with_tools(1, *ends)))
    assert ("was only a tool call" in labkit.bill_certainty(traffic)) == is_noted


@pytest.mark.parametrize(
    "save",
    [
        lambda messages: json.dumps(logs.GEMINI[0] | {"messages": messages}, indent=2),
        lambda messages: lines(logs.GEMINI[0], {"$set": {"messages": messages}}),
        lambda messages: lines(
            logs.GEMINI[0], messages[0] | {"toolCalls": []}, {"$patch": {"updates": messages}}
        ),
    ],
)
@pytest.mark.parametrize(
    ("key", "reported"), [("resultDisplay", ["toolCalls[].resultDisplay.usage"]), ("args", [])]
)
def test_usage_in_a_tools_data_is_reported_in_any_list_of_messages(save, key, reported, load):
    tool = {"id": "t", "name": "ask", key: {"usage": {"input_tokens": 5, "output_tokens": 2}}}
    traffic = load(save([logs.gemini_answer("a", 1, input=9, output=1) | {"toolCalls": [tool]}]))
    assert list(traffic.turns()["output"]) == [1]
    assert [reason.partition(": ")[2] for reason in traffic.problems["reason"]] == reported
