"""Scenarios, the probe, and the bundled data that they made."""

import importlib.util
import json

import pytest
from click.testing import CliRunner
from transport.canned import ASK, KEY, chat_whole, upstream

import labkit
from labkit.cli import main
from labkit.transport import bench
from labkit.transport.probe import ceiling, verdicts
from labkit.transport.scenario import Request, Scenario, bundled_scenarios, load_scenario

RECORDINGS = labkit.bundled("data", "recordings")


@pytest.mark.parametrize("name", sorted(set(bundled_scenarios()) - {"probe"}))
def test_a_recording_holds_the_requests_of_its_scenario(name):
    calls = list(labkit.load(RECORDINGS / f"{name}.jsonl"))
    assert [call.request_json for call in calls] == [r.body for r in load_scenario(name).requests]
    assert {call.origin for call in calls} == {"recorded"}


def test_the_streamed_parallel_calls_equal_the_unstreamed_ones():
    [twin] = labkit.stream_twins(labkit.load(RECORDINGS / "parallel-tools.jsonl")).itertuples()
    assert twin.identical and twin.tool_calls == 2


def test_the_bundled_data_is_small():
    assert sum(path.stat().st_size for path in labkit.bundled("data").rglob("*.*")) < 5e6


def generator(name):
    spec = importlib.util.spec_from_file_location(name, labkit.bundled("data", f"{name}.py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_the_constructed_data_is_what_its_scripts_write(tmp_path):
    generator("generate_constructed").write(tmp_path)
    for path in labkit.bundled("data", "constructed").iterdir():
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()
    month = labkit.load(labkit.bundled("data", "month")).turns()
    assert generator("generate_month").traffic().turns().equals(month)


@pytest.mark.parametrize(
    ("server", "overflow", "as_text"),
    [("llama", "not observed", "not observed"), ("ollama", "observed", "observed")],
)
def test_the_bundled_probes_tell_the_servers_apart(server, overflow, as_text):
    calls = list(labkit.load(labkit.bundled("data", "probes", f"{server}.jsonl")))
    found = verdicts(calls, labkit.find_quirks(calls)).set_index("quirk")["verdict"]
    assert (found["silent-truncation"], found["tool-call-as-text"]) == (overflow, as_text)
    assert found["deepseek-reasoning-replay"] == "not tested"


def test_the_probe_states_its_ceiling_and_sends_nothing_unless_told(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    out = tmp_path / "probe.jsonl"
    with upstream() as server:
        command = ["probe", server.url, "--model", "gpt-4o", "--out", out, "--key-env", "TEST_KEY"]
        declined = CliRunner().invoke(main, map(str, command), input="n\n")
        assert "11 requests" in declined.output and "at most $" in declined.output
        assert not server.seen
        assert CliRunner().invoke(main, [*map(str, command), "--yes"]).exit_code == 0
    assert len(server.seen) == len(list(labkit.load(out))) == 11
    assert KEY not in out.read_text()


def test_a_scenario_records_from_a_real_server(llama_url, tmp_path):
    out = tmp_path / "run.jsonl"
    run = CliRunner().invoke(main, ["scenario", "protocols-llama", llama_url, "--out", str(out)])
    assert run.exit_code == 0, run.output
    turns = labkit.load(out).turns()
    assert list(turns["protocol"]) == ["chat", "responses", "anthropic"]
    assert (turns["ttft"] < turns["duration"]).all() and (turns["output"] > 0).all()
    assert json.loads(out.read_text().splitlines()[0])["labkit_recording"] == 1


def test_a_bench_whose_every_request_timed_out_fails(tmp_path):
    workload = labkit.bundled("data", "recordings", "tool-results.jsonl")
    options = ["--repeats", "1", "--warmup", "0", "--timeout", "0.05", "--yes", "--out", tmp_path]
    with upstream(lambda request: request.rfile.read(1)) as server:
        result = CliRunner().invoke(main, ["bench", str(workload), f"slow={server.url}", *options])
    assert result.exit_code == 1 and "every request to slow failed" in result.output


@pytest.mark.parametrize(
    ("protocol", "limit"),
    [
        ("chat", {"max_tokens": 4096}),
        ("gemini", {"generationConfig": {"maxOutputTokens": 4096}}),
        ("ollama", {"options": {"num_predict": 4096}}),
        ("bedrock", {"inferenceConfig": {"maxTokens": 4096}}),
    ],
)
def test_a_bench_request_with_no_limit_gets_one_that_its_protocol_reads(protocol, limit):
    workload = Scenario("w", None, [Request("a", protocol, {"model": "m"})])
    with labkit.Client("http://127.0.0.1", protocol=protocol) as client:
        (request,) = bench.adapted(workload, client, None)[0].requests
    assert request.body == {"model": "m", "stream": False, **limit}


def test_a_scenario_prints_a_row_for_each_step_and_no_progress_bar(tmp_path):
    with labkit.Replay(
        labkit.bundled("data", "recordings", "loop-frozen.jsonl"), speed=1e9
    ) as server:
        command = ["scenario", "loop-frozen", server.url, "--out", str(tmp_path / "run.jsonl")]
        output = CliRunner().invoke(main, command).output
    assert output.startswith("Recorded 9 calls in") and "Sending" not in output
    assert output.count(" 200 ") == 9


def run_bench(server, out, *options):
    command = ["bench", "loop-frozen", f"a={server.url}", "--warmup", "0", "--yes", "--out", out]
    return CliRunner().invoke(main, [*map(str, command), *options])


def test_a_second_bench_does_not_add_to_the_first(tmp_path):
    with upstream() as server:
        for repeats in ("2", "1"):
            assert run_bench(server, tmp_path, "--repeats", repeats).exit_code == 0
    with upstream(lambda request: request.whole(b"{}", status=401)) as server:
        assert run_bench(server, tmp_path).exit_code == 1  # and it moves nothing
    sizes = {path.name: len(labkit.load(path).turns()) for path in tmp_path.iterdir()}
    assert sizes == {"a.jsonl": 9, "a.earlier-1.jsonl": 18}


def test_a_bench_that_is_stopped_keeps_the_calls_that_were_paid_for(tmp_path):
    def behave(request):
        if len(request.server.seen) > 12:
            request.whole(b"{}", status=402)
        else:
            request.whole(chat_whole("Hi"))

    with upstream(behave) as server:
        assert "a: quota" in run_bench(server, tmp_path).output
    sizes = {path.name: len(labkit.load(path).turns()) for path in tmp_path.iterdir()}
    assert sizes == {"a.jsonl": 9, "unfinished.jsonl": 3}


@pytest.mark.parametrize(
    ("more", "usd"), [({}, "$1.00"), ({"n": 4}, "$4.00"), ({"service_tier": "priority"}, "$1.70")]
)
def test_the_ceiling_counts_every_answer_and_the_tier(more, usd):
    body = ASK | {"model": "gpt-4o", "max_tokens": 100_000} | more
    assert f"at most {usd}." in ceiling(Scenario("w", "openai", [Request("a", "chat", body)]))


def test_a_server_with_no_cache_shows_no_quirk_of_the_cache(tmp_path):
    with upstream() as server:
        command = ["probe", server.url, "--model", "gpt-4o", "--yes", "--format", "csv"]
        output = CliRunner().invoke(main, [*command, "--out", str(tmp_path / "probe.jsonl")]).output
    assert "cache-prefix-volatile,not tested" in output


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        ("anthropic", {"system", "messages"}),
        ("responses", {"input"}),
        ("gemini", {"systemInstruction", "contents"}),
    ],
)
def test_a_scenarios_messages_go_where_the_protocol_has_them(protocol, fields, tmp_path):
    step = f'protocol = "{protocol}"\nappend = [{{ role = "user" }}]'
    (tmp_path / "s.toml").write_text(f'format = 1\nsystem = "Be brief."\n[steps.a]\n{step}')
    [request] = load_scenario(tmp_path / "s.toml").requests
    assert set(request.body) == fields and "Be brief." in str(request.body)


def test_a_scenario_says_why_its_steps_failed(tmp_path):
    with upstream(lambda request: request.whole(b"", status=307)) as server:
        command = ["scenario", "loop-frozen", server.url, "--out", str(tmp_path / "run.jsonl")]
        assert "the server redirected the request" in CliRunner().invoke(main, command).output


@pytest.mark.parametrize(
    ("protocol", "key", "kind"),
    [
        ("gemini", "parts", ""),
        ("bedrock", "content", ""),
        ("anthropic", "content", 'type = "text", '),
        ("responses", "content", 'type = "input_text", '),
    ],
)
def test_filler_is_one_more_block_of_a_message_that_has_blocks(protocol, key, kind, tmp_path):
    message = f'{{role = "user", {key} = [{{{kind}text = "Hi"}}]}}'
    (path := tmp_path / "long.toml").write_text(
        f'[steps.long]\nprotocol = "{protocol}"\nfiller = 30\nappend = [{message}]'
    )
    [[sent]] = load_scenario(path).requests[0].body.values()
    said, added = sent[key]
    assert added | {"text": "Hi"} == said and len(added["text"].split()) == 30
