"""What real agents send survives conversion, and what a model rejects does not."""

import json

import pytest

import labkit

USER = {"role": "user", "content": "Hi"}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}


@pytest.mark.parametrize("protocol", ["chat", "anthropic", "gemini"])
def test_codexs_tools_travel_with_their_calls_and_results(protocol):
    inner = {"type": "function", "name": "spawn", "parameters": {"type": "object"}}
    tools = [
        {"type": "custom", "name": "exec"},
        {"type": "namespace", "name": "team", "tools": [inner]},
    ]
    items = [
        {"type": "additional_tools", "role": "developer", "tools": tools},
        USER,
        {"type": "custom_tool_call", "call_id": "c1", "name": "exec", "input": "ls -la"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "total 8"},
    ]
    body = labkit.convert(
        {"model": "m", "input": items}, from_protocol="responses", to_protocol=protocol
    ).body
    assert "exec" in json.dumps(body["tools"]) and "spawn" in json.dumps(body["tools"])
    assert "ls -la" in json.dumps(body) and "total 8" in json.dumps(body)


def test_claude_codes_billing_line_does_not_reach_another_vendors_cache():
    system = [
        {"type": "text", "text": t} for t in ("x-anthropic-billing-header: cch=1a2b", "Be brief.")
    ]
    request = {"model": "m", "max_tokens": 9, "system": system, "messages": [USER]}
    done = labkit.convert(request, from_protocol="anthropic", to_protocol="chat")
    assert "cch=" not in json.dumps(done.body) and "Be brief." in json.dumps(done.body)
    assert any(loss.path.startswith("system[0]") for loss in done.losses)


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        ("gpt-5.5", {"reasoning_effort": "minimal"}),
        ("gpt-5.5", {"prompt_cache_retention": "in_memory"}),
        ("gpt-5.6-sol", {"reasoning_effort": "high", "tools": [TOOL]}),
        ("gpt-6-astra", {"reasoning_effort": "none"}),
        ("gpt-6-astra", {"temperature": 0.2}),
        ("gpt-6-luna", {"stop": ["x"]}),
        ("gpt-4o", {"user": "u" * 176}),
    ],
)
def test_a_setting_that_the_model_rejects_is_linted(model, setting):
    request, options = (
        {"model": model, "messages": [USER]},
        {"protocol": "chat", "provider": "openai"},
    )
    assert not labkit.lint_request(request, **options)
    assert any(change.rejected for change in labkit.lint_request(request | setting, **options))


def test_a_loss_in_a_namespace_names_its_own_place_and_the_tools_keep_their_order():
    inner = [{"type": "function", "name": name} for name in "ab"]
    inner[1]["defer_loading"] = True
    tools = [{"type": "namespace", "name": "n", "tools": inner}, {"type": "function", "name": "c"}]
    items = [{"type": "additional_tools", "role": "developer", "tools": [{"type": "mcp"}]}, USER]
    request = {"model": "m", "tools": tools, "input": items}
    done = labkit.convert(request, from_protocol="responses", to_protocol="chat")
    assert [tool["function"]["name"] for tool in done.body["tools"]] == ["n__a", "n__b", "c"]
    assert {(loss.path, loss.kind) for loss in done.losses} == {
        ("tools[0]", "field"),
        ("tools[0].tools[1].defer_loading", "field"),
        ("input[0].tools[0]", "server_tool"),
    }


def test_a_stray_system_field_in_chat_does_not_join_the_system_prompt():
    first, late = ({"role": "system", "content": text} for text in "AB")
    request = {"model": "qwen3", "system": "stray", "messages": [first, USER, late, USER]}
    done = labkit.convert(request, from_protocol="chat", to_protocol="chat", provider="vllm")
    assert done.body["messages"] == [{"role": "system", "content": "A\n\nB"}, USER, USER]
