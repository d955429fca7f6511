"""An agent's log, loaded with the telemetry or the vendor's export that tells of the same calls."""

import json
from datetime import datetime

import pandas as pd
import pytest
from agent_logs import save, session
from readers import logs
from readers.test_otlp import span
from readers.test_otlp_events import events

import labkit
from labkit.records import Call

COUNTS = ["input_uncached", "cache_read", "cache_write", "output"]


def telemetry(turns, kind, **more):
    """Claude Code's spans or events for these calls. An "end" is an event with no duration."""
    for n, call in enumerate(turns.itertuples()):
        facts = {"model": call.model, "session.id": call.session, "output_tokens": int(call.output)}
        facts |= {"input_tokens": 4, "cache_read_tokens": int(call.cache_read)}
        facts |= {"cache_creation_tokens": int(call.cache_write)} | more
        ended = call.time + pd.Timedelta(seconds=call.duration)
        if kind == "span":
            facts["gen_ai.response.id"] = f"req_{n:024}"
            times = {"startTimeUnixNano": call.time.value, "endTimeUnixNano": ended.value}
            each = span(str(n), attributes=facts, name="claude_code.llm_request", **times)
            yield {"resourceSpans": [{"scopeSpans": [{"spans": [each]}]}]}
        else:
            facts |= {"event.name": "api_request", "event.timestamp": ended.isoformat()}
            yield events(
                **facts, duration_ms=int(call.duration * 1000) if kind == "event" else None
            )


@pytest.mark.parametrize("kind", ["span", "event", "end"])
def test_the_log_stays_and_each_call_counts_once(kind, tmp_path):
    lines = session(0, 3, body=20)[0]
    late = datetime.fromisoformat(lines[-2]["timestamp"]) + pd.Timedelta(minutes=5)
    lines[-2]["timestamp"] = late.isoformat()  # the last call took five minutes
    lines.append({"type": "system", "subtype": "away_summary"})  # which gives the calls a caveat
    alone = labkit.load(save(tmp_path / "log.jsonl", lines)).turns()
    save(tmp_path / "telemetry.jsonl", telemetry(alone, kind))
    assert labkit.load(tmp_path).turns()[["format", *COUNTS]].equals(alone[["format", *COUNTS]])


def test_an_event_gives_the_output_for_which_the_log_has_a_placeholder(tmp_path):
    lines, totals = session(0, 3, body=2000)
    whole = labkit.load(save(tmp_path / "log.jsonl", lines)).turns()
    save(tmp_path / "telemetry.jsonl", telemetry(whole, "event"))
    first = [line for line in lines if line["message"].get("stop_reason") != "tool_use"]
    for line in first[1::2]:
        line["message"]["content"][0]["text"] = "Some words. " * 10
    save(tmp_path / "log.jsonl", first)
    assert labkit.load(tmp_path).turns()[COUNTS].sum().to_dict() == totals


def test_openrouters_export_and_a_reply_share_the_id_but_not_the_models_name(tmp_path):
    name = "gen-1797760800-abcdefghij"
    reply = logs.chat(100, 0, 5) | {"id": name, "model": "anthropic/claude-sonnet-4.5"}
    (tmp_path / "reply.json").write_text(json.dumps(reply))
    (tmp_path / "activity.csv").write_text(
        "generation_id,created_at,model_permaslug,tokens_prompt,tokens_completion\n"
        f"{name},2026-12-20 10:00:00,anthropic/claude-4.5-sonnet-20250929,100,5\n"
    )
    assert len(labkit.load(tmp_path).turns()) == 1


def export(path, *rows):
    header = "start_time_iso,model,project_id,input_tokens,output_tokens,num_model_requests"
    path.write_text("\n".join([header, *(f"2026-12-20,gpt-4o,{row},10,5" for row in rows)]))


def doubted(folder):
    turns = labkit.load(folder).turns()
    return turns.loc[turns["caveats"].str.contains("maybe_a_copy"), "input_uncached"].tolist()


@pytest.mark.parametrize(
    ("day", "provider", "tokens", "expected"),
    [
        (20, "openai", 300, [300]),
        (21, "openai", 300, []),
        (20, "azure", 300, []),
        (20, "", 900, []),
    ],
)
def test_calls_that_an_export_may_sum_are_doubted(day, provider, tokens, expected, tmp_path):
    export(tmp_path / "export.csv", "a,800")
    (tmp_path / "calls.csv").write_text(
        "time,provider,model,input_uncached,output\n"
        f"2026-12-{day}T10:30:05,{provider},gpt-4o-2024-08-06,{tokens},1\n"
    )
    assert doubted(tmp_path) == expected


@pytest.mark.parametrize(("whole", "expected"), [(800, 800), (801, 0)])
def test_exports_that_group_one_sum_in_two_ways_are_doubted(whole, expected, tmp_path):
    export(tmp_path / "by-project.csv", "a,300", "b,500")
    export(tmp_path / "whole.csv", f",{whole}")
    assert sum(doubted(tmp_path)) == expected


def test_the_log_takes_the_speed_that_only_its_events_state(tmp_path):
    alone = labkit.load(save(tmp_path / "log.jsonl", session(0, 2, body=20)[0])).turns()
    save(tmp_path / "telemetry.jsonl", telemetry(alone, "event", speed="fast"))
    turns = labkit.load(tmp_path).turns()
    assert turns[["format", "speed"]].to_numpy().tolist() == [["claude-code", "fast"]] * 2


@pytest.mark.parametrize("kind", ["span", "event"])
def test_a_call_that_the_log_lacks_is_taken_off_the_sessions_total(kind, tmp_path):
    lines, totals = session(0, 3, body=20)
    whole = labkit.load(save(tmp_path / "log.jsonl", lines)).turns()
    save(tmp_path / "telemetry.jsonl", telemetry(whole, kind))
    names = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens"]
    stated = {name: totals[ours] for name, ours in zip(names, COUNTS, strict=True)}
    total = {"type": "cost-state", "sessionId": lines[0]["sessionId"]}
    total["modelUsage"] = {lines[1]["message"]["model"]: stated}
    save(tmp_path / "log.jsonl", [*lines[:4], *lines[7:], total])
    turns = labkit.load(tmp_path).turns()
    assert (len(turns), turns[COUNTS].sum().to_dict()) == (3, totals)


def test_a_span_with_its_finish_reason_is_kept_before_an_event(tmp_path):
    turns = labkit.load(save(tmp_path / "log.jsonl", session(0, 2, body=20)[0])).turns()
    spans = save(tmp_path / "spans.jsonl", telemetry(turns, "span", stop_reason="tool_use"))
    both = labkit.load(spans, save(tmp_path / "events.jsonl", telemetry(turns, "event"))).turns()
    assert both["finish"].tolist() == ["tool_calls"] * 2


@pytest.mark.parametrize(
    ("body", "error"), [(b"{}", "rate_limit"), (b'{"code": "insufficient_quota"}', "quota")]
)
def test_a_failure_that_two_sources_time_a_little_apart_counts_once(body, error, tmp_path):
    started = datetime.fromisoformat("2026-12-20T10:00:00Z")
    url = "https://api.anthropic.com/v1/messages"
    call = Call(url=url, request=b'{"model": "m"}', status=429, body=body, started=started)
    labkit.Recorder(tmp_path / "recording.jsonl").write(call)
    facts = {"event.name": "api_error", "event.timestamp": "2026-12-20T10:00:00.020Z"}
    save(tmp_path / "events.jsonl", [events(**facts, model="m", status_code=429)])
    assert labkit.load(tmp_path).turns()["error"].tolist() == [error]
