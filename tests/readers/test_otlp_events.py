"""The OpenTelemetry log events of Claude Code and Codex."""

from readers.logs import lines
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
    other = events(**facts | {"event.name": "gemini_cli.api_error"})
    assert len(load(lines([events(**facts), other])).turns()) == 1


def test_claude_codes_writes_by_lifetime_and_its_repeated_counts(load):
    facts = {"event.name": "api_request", "model": "claude-sonnet-5", "output_tokens": 5}
    facts |= {"input_tokens": 3, "cache_read_tokens": 0, "cache_creation_tokens": 90}
    traffic = load(events(**facts, cache_creation_5m_tokens=20, cache_creation_1h_tokens=70))
    assert (traffic.turns()["cache_write_1h"].item(), doubts(traffic)) == (70, "")
    summary = events(**{"event.name": "subagent_completed", "total_tokens": 98})
    assert load(lines([events(**facts), summary])).problems.empty
