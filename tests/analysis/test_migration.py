import json

import pytest
from agent_logs import write_logs

import labkit
from labkit.analysis import migration

LOOP = labkit.bundled("data", "recordings", "loop-frozen.jsonl")


def counted(calls, **target):
    return labkit.migration_check(calls, **target).groupby(["outcome", "path"])["calls"].max()


def test_the_check_counts_calls_not_places():
    calls = list(labkit.load(LOOP))
    calls[0].reply.usage.input_uncached = 300_000
    counts = counted(calls, provider="mistral", model="mistral-large-2512")
    assert (counts["rejected", "stream_options"], counts["too long", ""]) == (9, 1)
    assert counts["rejected", "messages[].tool_call_id"] == 9


def test_a_log_with_no_requests_gets_no_all_clear(tmp_path):
    write_logs(tmp_path, 1, turns=5)
    assert dict(counted(labkit.load(tmp_path), provider="mistral")) == {("not checked", ""): 5}
    assert list(labkit.migration_check([], provider="mistral")["outcome"]) == ["not checked"]


def test_a_model_that_does_not_exist_is_refused_with_the_nearest_names():
    with pytest.raises(labkit.LabkitError, match=r"no model named mistral-lage .* mistral-large"):
        labkit.migration_check([], provider="mistral", model="mistral-lage")
    with pytest.raises(labkit.LabkitError, match="no model named"):  # it only starts like one
        labkit.migration_check([], provider="anthropic", model="claude-sonnet-4-5-turbo")


def test_another_vendors_model_and_a_local_one_are_flagged():
    traffic = labkit.load(LOOP)
    assert counted(traffic, provider="mistral", model="gpt-4.1")["cannot convert", "model"] == 9
    assert counted(traffic, provider="vllm", model="my-own")["not checked", "model"] == 9


def test_a_vendors_own_protocol_is_used_unless_another_is_chosen():
    def details(**options):
        return set(
            labkit.migration_check(labkit.load(LOOP), provider="anthropic", **options).detail
        )

    rewritten = "the request has to be rewritten from Chat Completions to Anthropic Messages"
    assert rewritten in details() and rewritten not in details(protocol="chat")


@pytest.mark.parametrize("provider", ["mistral", "anthropic", "openai"])
def test_converting_only_what_is_new_finds_the_same(monkeypatch, provider):
    """The fifth of twelve turns has an id that Mistral rejects, so 8 requests hold it."""
    messages, calls = [{"role": "user", "content": "Go."}], []
    for turn in range(12):
        id = "bad id" if turn == 4 else f"call{turn:05}"
        use = {"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
        messages += [{"role": "assistant", "tool_calls": [use]}]
        messages += [{"role": "tool", "tool_call_id": id, "content": "Done."}]
        request = json.dumps({"model": "m", "messages": messages}).encode()
        calls.append(labkit.Call(exchange=turn, protocol="chat", request=request))
    quick = labkit.migration_check(calls, provider=provider)
    monkeypatch.setattr(migration, "_REMEMBERED", 0)
    assert quick.equals(labkit.migration_check(calls, provider=provider))
    assert provider != "mistral" or set(quick["calls"]) == {8}


def test_a_request_in_a_protocol_that_is_not_converted_is_not_said_to_be_missing():
    calls = list(labkit.load(LOOP))
    calls[0].protocol = "bedrock"
    counts = counted(calls, provider="mistral")
    assert dict(counts["not checked"]) == {"protocol": 1}
