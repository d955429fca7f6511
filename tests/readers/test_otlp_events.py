"""The OpenTelemetry log events of Claude Code and Codex."""

from readers.test_meanings import counts, doubts
from readers.test_otlp import span


def events(**facts):
    record = {"attributes": span("a", attributes=facts)["attributes"]}
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


def test_claude_codes_input_leaves_out_the_cache_and_codexs_includes_it(load):
    claude = {"event.name": "api_request", "input_tokens": 100, "cache_read_tokens": 40}
    codex = {"event.name": "codex.sse_event", "input_token_count": 100, "cached_token_count": 40}
    assert counts(load(events(**claude, output_tokens=5))) == [[100, 40, 0, 5]]
    assert counts(load(events(**codex, output_token_count=5))) == [[60, 40, 0, 5]]


def test_codex_with_no_count_of_writes_may_have_cost_more(load):
    facts = {"event.name": "codex.sse_event", "model": "gpt-5.6-sol", "output_token_count": 5}
    facts |= {"input_token_count": 5000, "cached_token_count": 0}
    assert doubts(load(events(**facts))) == "no cache write count"
    assert doubts(load(events(**facts, cache_write_token_count=0))) == ""


def test_a_failed_call_of_claude_code_is_a_row(load):
    facts = {"event.name": "api_error", "model": "m", "error": "Try later", "status_code": 529}
    assert load(events(**facts)).turns()["error"].tolist() == ["overloaded"]
