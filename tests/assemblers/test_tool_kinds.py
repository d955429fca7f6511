"""Calls to tools that are not plain functions, and arguments that arrive in odd ways."""

import json

from labkit.assemblers import Stream, assemble
from labkit.records import ToolCall

CUSTOM = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "namespace": "functions"}


def sse(*events):
    return b"".join(b"data: " + json.dumps(event).encode() + b"\n\n" for event in events)


def test_a_custom_tool_in_a_namespace_is_a_tool_call_that_ends_only_with_its_item():
    item = CUSTOM | {"input": "if (x) {}; go()"}
    delta = {"type": "response.custom_tool_call_input.delta", "output_index": 0}
    body = sse(
        {"type": "response.output_item.added", "output_index": 0, "item": CUSTOM},
        delta | {"delta": "if (x) {}"},
        delta | {"delta": "; go()"},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"status": "completed", "output": [item]}},
    )
    reply = assemble(body, "responses")
    call = ToolCall("exec", item["input"], None, "c", custom=True, namespace="functions")
    assert (reply.parts, reply.finish, reply.notes) == ((call,), "tool_calls", ())
    frames = Stream("responses").feed(body)
    assert [f.index for f in frames for delta in f.deltas if delta.completes] == [3]


def test_a_custom_tool_on_chat_is_a_tool_call():
    call = {"id": "c", "type": "custom", "custom": {"name": "exec", "input": "ls"}}
    body = {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    reply = assemble(json.dumps(body).encode(), "chat")
    assert reply.tool_calls == [ToolCall("exec", "ls", None, "c", custom=True)]


def test_fields_that_a_server_fills_with_empty_strings_are_no_tool_calls():
    function, unused = {"name": "ls", "arguments": "{}"}, {"name": "", "input": ""}
    call = {"id": "c", "type": "function", "function": function, "custom": unused}
    message = {"tool_calls": [call], "function_call": {"name": "", "arguments": ""}}
    reply = assemble(json.dumps({"choices": [{"message": message}]}).encode(), "chat")
    assert reply.tool_calls == [ToolCall("ls", "{}", {}, "c")]


def test_a_tool_call_that_the_limit_cut_off_behind_a_router_ends_as_length():
    call = {"id": "c", "function": {"name": "ls", "arguments": '{"path": "sr'}}
    choice = {"finish_reason": "tool_calls", "native_finish_reason": "max_output_tokens"}
    body = {"choices": [choice | {"message": {"tool_calls": [call]}}]}
    assert assemble(json.dumps(body).encode(), "chat").finish == "length"
