"""Formats, arguments, streams, runs and retries, on the bundled traffic."""

import gc
import json
import time

import pytest
from assemblers.samples import chunk, sse, tool
from transport.canned import ASK, call, upstream

import labkit
from labkit.analysis import schemas
from labkit.assemblers import interpret

FAULTS = labkit.bundled("data", "constructed", "faults.jsonl")


def recorded(name):
    return list(labkit.load(labkit.bundled("data", "recordings", f"{name}.jsonl")))


def test_chat_to_anthropic_moves_all_nine_positions():
    table = labkit.tool_positions(recorded("tool-results")[0])
    assert table.notna().all(axis=None) and (table["chat"] != table["anthropic"]).sum() == 9
    assert table.loc["arguments", "anthropic"] == "messages[1].content[0].input (object)"
    assert table.loc["result link", "responses"] == "input[3].call_id (string)"


def test_only_anthropic_leaves_the_cache_out_of_its_input():
    counts = labkit.input_counts(recorded("loop-frozen")[3])
    assert list(counts.index[counts["input"] != counts["whole_prompt"]]) == ["anthropic"]


def test_each_planted_argument_fault_gets_its_verdict():
    traffic = labkit.load(FAULTS)
    checks = labkit.check_arguments(traffic).merge(traffic.turns()[["exchange", "label"]])
    assert dict(checks.loc[checks["verdict"] != "valid", ["label", "verdict"]].to_numpy()) == {
        "dropped": "dropped",
        "cut-by-limit": "token limit",
        "enum-case": "enum case",
        "missing-field": "breaks schema",
        "refusal": "refusal",
    }


def test_a_stored_table_has_no_arguments_to_fault():
    assert labkit.check_arguments(labkit.load(labkit.load(FAULTS).turns())).empty


def test_a_schema_in_the_traffic_cannot_make_us_fetch_anything():
    with upstream() as server:
        function = {"name": "f", "parameters": {"$ref": f"{server.url}/schema.json"}}
        request = ASK | {"tools": [{"type": "function", "function": function}]}
        made = call(sse(tool('{"a":1}', "f", index=0), chunk("tool_calls")), request=request)
        assert list(labkit.check_arguments([made])["verdict"]) == ["no schema"]
    assert not server.seen


def test_five_clients_and_one_cut_text():
    schema = {"required": ["path"]}
    table = labkit.client_behaviours('{"path": "src/ma', schema=schema).set_index("client")
    assert list(table["tool_runs"]) == [False, True, False, True, False]
    assert json.loads(table.loc["repair partial JSON", "arguments"]) == {"path": "src/ma"}
    assert list(table["verdict"].dropna()) == ["breaks schema", "valid"]
    assert labkit.client_behaviours('{"path": "a"}')["tool_runs"].all()


def test_only_a_buffer_per_call_reads_parallel_calls():
    streamed = recorded("parallel-tools")[0]
    assert list(labkit.argument_strategies(streamed)["calls_parsed"]) == [0, 0, 2]
    first, second = labkit.tool_head_starts([streamed])["seconds_sooner"]
    assert first > second > 0


def test_a_run_under_other_prices():
    turns = labkit.turns_of(recorded("loop-frozen"))
    turns = turns.assign(cache_write=turns["input_uncached"], input_uncached=0)
    [run] = labkit.compare_runs(labkit.bill(turns, as_model="claude-sonnet-5")).itertuples()
    assert (run.resent, run.overestimate) == pytest.approx((12_703 / 2059, 2.67), abs=0.01)
    grid = labkit.price_grid(turns, ["gpt-5.6-luna", "claude-fable-5-2"])
    usd = grid.set_index(["model", "snapshot"])["usd"]
    assert usd["gpt-5.6-luna", "2026-07-23"] == pytest.approx(5 * usd["gpt-5.6-luna", "2026-09-26"])
    assert list(usd["claude-fable-5-2"].dropna().index) == [
        "2026-12-25",
        "2026-12-26",
        "2027-01-02",
    ]


def test_retries_in_the_traffic():
    retried = labkit.retried_requests(labkit.load(FAULTS))
    assert list(retried["attempts"]) == [3, 2] and list(retried["waited"]) == pytest.approx([4, 2])


def test_a_prefill_saves_the_output_that_came_less_its_input_price():
    [cut] = labkit.rerun_or_prefill(labkit.load(FAULTS), as_model="claude-sonnet-5").itertuples()
    assert cut.usd_saved == pytest.approx(cut.output * (10 - 2) / 1e6)


def test_the_simulation_is_seeded_and_keeps_to_a_bucket_when_paced():
    load = labkit.Workload(rate=1, lost=0.1)
    assert labkit.simulate_retries(load).equals(labkit.simulate_retries(load))
    hasty, paced = labkit.simulate_retries(load, interval=[0, 1]).itertuples()
    assert paced.failure_rate < 0.01 < 0.5 < hasty.failure_rate
    assert paced.wall_seconds > 200 and paced.usd_billed_twice > 0
    assert len(labkit.retry_policies()) == 16


def responses_call(request, *items):
    body = {"id": "r1", "object": "response", "status": "completed", "output": list(items)}
    made = labkit.Call(protocol="responses", status=200, body=json.dumps(body).encode())
    made.request = json.dumps({"model": "m"} | request).encode()
    interpret(made)
    return made


def test_tools_that_an_agent_adds_in_its_input_have_their_schemas():
    wait = {"type": "function", "name": "wait", "parameters": {"required": ["id"]}}
    tools = [
        {"type": "namespace", "name": "clock", "tools": [wait]},
        {"type": "custom", "name": "x"},
    ]
    waits = {"type": "function_call", "name": "wait", "namespace": "clock", "arguments": "{}"}
    runs = {"type": "custom_tool_call", "name": "x", "input": "text(1)"}
    first = responses_call({"input": [{"type": "additional_tools", "tools": tools}]}, waits, runs)
    later = responses_call({"previous_response_id": "r1", "input": []}, waits)
    verdicts = labkit.check_arguments([first, later])["verdict"]
    assert list(verdicts) == ["breaks schema", "free text", "breaks schema"]


def test_a_tool_that_was_loaded_by_itself_is_called_in_a_namespace_of_its_own_name():
    tool = {"type": "function", "name": "read", "parameters": {"required": ["path"]}}
    use = {"type": "function_call", "name": "read", "namespace": "read", "arguments": "{}"}
    made = responses_call({"input": [], "tools": [tool | {"defer_loading": True}]}, use)
    assert list(labkit.check_arguments([made])["verdict"]) == ["breaks schema"]


def test_the_text_of_a_custom_tool_need_not_be_json():
    whole = responses_call({}, {"type": "custom_tool_call", "name": "x", "input": "text(1); " * 9})
    body = labkit.write_reply(whole.reply, protocol="responses", stream=True)
    streamed = labkit.Call(protocol="responses", body=body, reply=whole.reply)
    assert list(labkit.argument_strategies(streamed)["calls_parsed"]) == [1, 0, 1]


NEEDS_PATH = {"type": "object", "required": ["path"]}


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": {"name": "read", "parameters": NEEDS_PATH}},
        {"type": "function", "name": "read", "parameters": NEEDS_PATH},
        {"name": "read", "input_schema": NEEDS_PATH},
        {"name": "read", "parameters": NEEDS_PATH | {"type": "OBJECT"}},
        {"toolSpec": {"name": "read", "inputSchema": {"json": NEEDS_PATH}}},
        {"functionDeclarations": [{"name": "read", "parameters": NEEDS_PATH}]},
        {"tools": [{"function_declarations": [{"name": "read", "parameters": NEEDS_PATH}]}]},
        {"model": "m", "tools": [{"name": "now"}, {"name": "read", "input_schema": NEEDS_PATH}]},
        [{"type": "function", "function": {"name": "read", "parameters": NEEDS_PATH}}],
    ],
)
def test_a_whole_tool_definition_serves_as_the_schema(definition):
    for text, verdict in [('{"path": "a"}', "valid"), ('{"file": "a"}', "breaks schema")]:
        assert set(labkit.client_behaviours(text, schema=definition)["verdict"]) == {verdict}


def test_a_pause_of_the_process_does_not_use_up_a_schemas_time(monkeypatch):
    class Paused(dict):
        def __contains__(self, key):
            time.sleep(0.3)
            assert not gc.isenabled()
            return True

    monkeypatch.setattr(schemas, "TIME_LIMIT", 0.2)
    assert schemas.worst_fault(Paused(), {"required": ["path"], "type": "object"}) is None
    assert gc.isenabled()


def test_what_holds_no_schema_makes_nothing_valid():
    assert set(labkit.client_behaviours("{}", schema={"wrapped": {}})["verdict"]) == {"no schema"}
