import json
from datetime import UTC, datetime

import pytest

import labkit

NOON = datetime(2026, 11, 2, 12, tzinfo=UTC)


def span(id, parent=None, *, at=0, operation=None, usage=None, **more):
    facts = {"gen_ai.operation.name": operation} | more.pop("attributes", {})
    facts |= {f"gen_ai.usage.{name}": value for name, value in (usage or {}).items()}
    start = (int(NOON.timestamp()) + at) * 10**9
    return {
        "traceId": "t",
        "spanId": id,
        "parentSpanId": parent,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + 2 * 10**9),
        "attributes": [
            {"key": key, "value": {"intValue" if type(v) is int else "stringValue": str(v)}}
            for key, v in facts.items()
            if v is not None
        ],
        **more,
    }


def chat(id, parent=None, output=10, **more):
    usage = {"input_tokens": 100, "output_tokens": output}
    return span(id, parent, usage=usage, **{"operation": "chat"} | more)


@pytest.fixture
def load(tmp_path):
    def write(*lines, resource=None):
        batches = ({"resource": resource, "scopeSpans": [{"spans": spans}]} for spans in lines)
        path = tmp_path / "traces.jsonl"
        path.write_text("".join(json.dumps({"resourceSpans": [b]}) + "\n" for b in batches))
        return labkit.load(path, warn=False)

    return write


def outputs(traffic):
    return [call.reply.usage and call.reply.usage.output for call in traffic]


def test_a_real_tempo_export_counts_each_call_once_and_keeps_its_tool(shared):
    first, second = labkit.load(shared / "corpus/logs/otlp/tempo-export.json")
    assert [call.reply.usage.input for call in (first, second)] == [2256, 2392]
    assert (first.provider, first.reply.model) == ("openai", "gpt-4.1-mini-2025-04-14")
    assert (first.reply.finish, first.agent) == ("tool_calls", "helm_agent")
    assert [tool.name for tool in first.tool_runs] == ["helm_list_releases"]


def test_parents_written_on_later_lines_do_not_repeat_their_children(load):
    children = [chat("a", "http", 1), chat("b", "agent", 2, at=5)]
    parents = [span("http", "wrapper"), chat("wrapper", "agent", 1)]
    traffic = load(children, parents, [chat("agent", output=3, operation="invoke_agent")], children)
    assert outputs(traffic) == [1, 2]


def test_a_call_made_by_a_tool_does_not_hide_the_call_that_asked_for_the_tool(load):
    tool = span("tool", "outer", operation="execute_tool")
    assert outputs(load([chat("outer", output=1), tool, chat("inner", "tool", 2, at=1)])) == [1, 2]


def test_an_agents_sum_counts_when_nothing_inside_has_usage_but_not_as_one_prompt(load):
    [call] = load([chat("agent", operation="invoke_agent"), span("a", "agent", operation="chat")])
    assert (call.reply.usage.output, call.requests) == (10, None)


def test_two_instrumentations_side_by_side_report_one_response(load):
    same = {"attributes": {"gen_ai.response.id": "resp_1"}}
    assert outputs(load([chat("a", **same), chat("b", **same), chat("c")])) == [10, 10]


def test_embeddings_are_not_calls(load):
    assert outputs(load([chat("a"), chat("b", "a", operation="embeddings", output=0)])) == [10]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"input_tokens": 100, "cache_read.input_tokens": 70}, (30, 70, None)),
        ({"input_tokens": 100, "cache_creation.input_tokens": 60}, (40, None, 60)),
        ({"prompt_tokens": 5, "cache_read_input_tokens": 900}, (5, 900, None)),
        ({"input_tokens": 90, "cache_read_input_tokens": 10, "total_tokens": 100}, (90, 10, None)),
    ],
)
def test_cached_tokens_are_inside_the_input_unless_the_sizes_say_otherwise(load, usage, expected):
    [call] = load([span("a", usage=usage)])
    found = call.reply.usage
    assert (found.input_uncached, found.cache_read, found.cache_write) == expected


@pytest.mark.parametrize("word", ["429", "openai.RateLimitError", "rate_limit"])
def test_a_failed_call_has_its_error_and_no_usage(load, word):
    [call] = load([span("a", operation="chat", attributes={"error.type": word})])
    assert (call.reply.error.kind, call.reply.usage) == ("rate_limit", None)


def test_times_provider_and_session_are_read(load):
    facts = {"gen_ai.provider.name": "gcp.gemini", "gen_ai.response.time_to_first_chunk": 0.25}
    root = span("root", attributes={"gen_ai.conversation.id": "talk"})
    [turn] = load([chat("a", "root", attributes=facts), root]).turns().itertuples()
    assert (turn.time, turn.ttft, turn.duration) == (NOON, 0.25, 2)
    assert (turn.provider, turn.session, turn.origin) == ("google", "talk", "logged")


def test_a_bad_span_is_reported_with_its_line_and_costs_no_other(load):
    traffic = load([chat("a", output=1)], [chat("b", output="many"), 7, chat("c", output=3)])
    assert outputs(traffic) == [1, 3]
    assert list(traffic.problems["line"]) == [2, 2]
    assert "not a count" in traffic.problems["reason"][0]


def test_a_span_that_is_its_own_ancestor_is_still_read(load):
    assert outputs(load([chat("a", "b"), span("b", "a")])) == [10]


def test_a_newer_export_is_refused(load):
    resource = {"attributes": [{"key": "labkit.version", "value": {"intValue": "2"}}]}
    with pytest.raises(labkit.LabkitError, match="newer"):
        load([chat("a")], resource=resource).turns()


def bill_of(traffic):
    return labkit.bill(traffic.turns(), snapshot="2026-12-26").iloc[0]


def test_the_conventions_counts_by_modality_are_shares(load):
    usage = {"input_tokens": 1000, "output_tokens": 100, "cache_read.input_tokens": 0}
    usage |= {"text.input_tokens": 600, "audio.input_tokens": 400, "text.output_tokens": 100}
    model = {"gen_ai.request.model": "gemini-2.5-flash"}
    row = bill_of(load([span("a", usage=usage, attributes=model)]))
    # 600 of text at $0.30 a million, 400 of audio at $1, and 100 of output at $2.50.
    assert (row.usd, row.price_basis) == (pytest.approx(830e-6), "measured")


def test_cache_writes_that_only_a_json_attribute_holds_are_billed(load):
    counts = {"input_tokens": 10, "cache_creation_input_tokens": 4000, "output_tokens": 100}
    attributes = {"gen_ai.request.model": "claude-sonnet-5"}
    attributes["ai.response.providerMetadata"] = json.dumps({"anthropic": {"usage": counts}})
    usage = {"input_tokens": 10, "output_tokens": 100}
    row = bill_of(load([span("a", usage=usage, attributes=attributes)]))
    # 10 at $2 a million, 4,000 at $2.50 and 100 at $10.
    assert (row.usd, row.price_basis) == (pytest.approx(11_020e-6), "measured")


@pytest.mark.parametrize(
    ("held", "unread"),
    [
        ({"usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}}, None),
        ({"max_tokens": 500, "text": '{"input_tokens": 7}', "cpu_usage": 3}, None),
        ({"usage": {"prompt_tokens": 100, "written_tokens": 900}}, "reply.usage.written_tokens"),
    ],
)
def test_a_count_in_other_json_is_reported_unless_it_repeats_a_call(load, held, unread):
    [call] = load([chat("a", attributes={"reply": json.dumps(held)})])
    assert call.reply.usage.unread == unread


def test_usage_in_json_on_a_span_that_is_no_call_is_a_problem(load):
    hidden = {"result": json.dumps({"usage": {"input": 5000, "output": 70}})}
    traffic = load([chat("a"), span("b", operation="execute_tool", attributes=hidden)])
    assert "result.usage.input" in traffic.problems["reason"].item()


@pytest.mark.parametrize(
    ("prompt", "output", "expected", "doubt"),
    [(200, 30, [10, 20], False), (100, 20, [10, 20], False), (900, 90, [10, 20, 90], True)],
)
def test_a_parent_in_another_file_does_not_repeat_its_calls(
    prompt, output, expected, doubt, load, tmp_path
):
    load([chat("a", "agent"), chat("b", "agent", 20)]).files[0].rename(tmp_path / "first.jsonl")
    usage = {"input_tokens": prompt, "output_tokens": output}
    parent = span("agent", at=-1, operation="invoke_agent", usage=usage)
    parent["endTimeUnixNano"] = span("", at=1)["endTimeUnixNano"]
    load([parent, chat("later", output=10, at=9)])
    turns = labkit.load(tmp_path).turns()
    assert sorted(turns["output"]) == [10, *expected]
    assert turns["caveats"].eq("maybe_a_parent").any() == doubt


def test_two_spans_with_one_response_id_are_one_call_though_their_outputs_differ(load):
    named = {"gen_ai.response.id": "msg_1"}
    other = chat("b", output=11, attributes=named | {"llm.token_count.prompt": 100}, traceId="u")
    assert outputs(load([chat("a", attributes=named), other])) == [11]


@pytest.mark.parametrize(
    ("key", "value", "column", "expected"),
    [
        ("gen_ai.usage.details.web_search_requests", 3, "web_searches", 3),
        ("gen_ai.usage.raw", '{"server_tool_use": {"web_search_requests": 3}}', "web_searches", 3),
        ("gen_ai.usage.details.lookups_tokens", 7, "unread", "gen_ai.usage.details.lookups_tokens"),
        ("output.value", '{"service_tier": "flex"}', "tier", "flex"),
        ("ai.response.providerMetadata", '{"openai": {"serviceTier": "flex"}}', "tier", "flex"),
        ("metadata.usage_object", "{'a': None, 'cache_read_input_tokens': 60}", "cache_read", 60),
    ],
)
def test_a_call_takes_what_only_the_span_around_it_states(key, value, column, expected, load):
    turns = load([chat("a", "outer"), chat("outer", attributes={key: value})]).turns()
    assert list(turns[column]) == [expected]


def test_a_failed_call_of_the_ai_sdk_is_classed_by_its_message(load):
    status = {"code": 2, "message": "RateLimitError: Error code: 429 - Slow down"}
    failed = span("a", attributes={"ai.operationId": "ai.generateText.doGenerate"}, status=status)
    assert list(load([failed]).turns()["error"]) == ["rate_limit"]


def test_logfires_span_for_the_opening_of_a_stream_is_no_second_call(load):
    asked = {"request_data": '{"model": "gpt-5"}'}
    opening = span("a", operation="chat", attributes=asked)
    assert outputs(load([opening, chat("b", at=3, attributes=asked)])) == [10]


@pytest.mark.parametrize(("response_id", "calls"), [(None, 2), ("msg_1", 1)])
def test_equal_spans_in_two_files_are_two_calls_unless_one_wraps_the_other(
    response_id, calls, load, tmp_path
):
    first = chat("a", attributes={"gen_ai.response.id": response_id})
    first["endTimeUnixNano"] = span("", at=-1)["endTimeUnixNano"]
    load([first]).files[0].rename(tmp_path / "first.jsonl")
    load([chat("b")])
    assert len(labkit.load(tmp_path).turns()) == calls


def test_a_stream_of_logfires_that_has_no_counts_is_still_a_call(load):
    asked = {"operation": "chat", "attributes": {"request_data": '{"model": "gpt-5"}'}}
    record = span("b", at=3, **asked)
    record["endTimeUnixNano"] = record["startTimeUnixNano"]
    assert outputs(load([span("a", **asked), record])) == [None]


def test_equal_agents_that_ran_side_by_side_in_two_files_both_count(load, tmp_path):
    load([chat("a", operation="invoke_agent")]).files[0].rename(tmp_path / "first.jsonl")
    load([chat("b", operation="invoke_agent")])
    assert len(labkit.load(tmp_path).turns()) == 2


def test_an_agent_around_an_equal_one_in_another_file_is_doubted(load, tmp_path):
    outer = chat("a", operation="invoke_workflow")
    outer["endTimeUnixNano"] = span("", at=1)["endTimeUnixNano"]
    load([outer]).files[0].rename(tmp_path / "first.jsonl")
    load([chat("b", "a", operation="invoke_agent")])
    caveats = labkit.load(tmp_path).turns()["caveats"]
    assert caveats.str.contains("maybe_a_parent").tolist() == [True, False]


def test_codexs_counts_take_the_model_of_the_span_around_them(load):
    outer = span("a", attributes={"model": "gpt-5.4", "conversation.id": "talk"})
    counts = {"codex.usage.reasoning_output_tokens": 4, "codex.usage.total_tokens": 110}
    inner = chat("b", "a", operation=None, attributes=counts)
    call, other = load([inner, chat("c", "a", output=7, at=5), outer])
    assert (other.model, other.duration) == (None, 2)
    found = call.model, call.session, call.reply.usage.reasoning, call.duration
    assert found == ("gpt-5.4", "talk", 4, None)


def test_a_subagent_of_claude_code_stays_in_its_session(load):
    facts = {"session.id": "main", "gen_ai.conversation.id": "a1", "input_tokens": 5}
    [call] = load([span("a", attributes=facts, name="claude_code.llm_request")])
    assert call.session == "main"
