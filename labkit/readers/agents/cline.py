"""Cline's sessions (`ID.messages.json`), and the tasks of Cline 3 and Roo (`ui_messages.json`)."""

import re
from collections.abc import Iterator

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.agents.cline_history import CONDENSED, REPLIES, History, with_cuts_in_place
from labkit.readers.agents.transcript import Transcript
from labkit.readers.blocks import blocks_of_message, content_of
from labkit.readers.fields import (
    UsageFields,
    amount,
    moment,
    objects_at,
    separate_cached,
    text_at,
    time_at,
    value_at,
)
from labkit.readers.file import File, Json, Refusal
from labkit.readers.logged import logged, parts_of, repo_of
from labkit.readers.tools import outcome_of
from labkit.records import Call, Usage
from labkit.records.call import UNLOGGED, ToolRun
from labkit.records.jsontext import dig, loads, string

KNOWN = KnownFields(
    "text contextCondense.cost messages[].metrics.*",
    "contextCondense.*Tokens contextTruncation* messages[].content[]* messages[].metadata.*",
)
_TASK_USAGE = UsageFields(
    used="cost",
    ignored="retryStatus*",
    input_uncached="tokensIn",
    cache_read="cacheReads",
    cache_write="cacheWrites",
    output="tokensOut",
)
_SESSION_USAGE = UsageFields(
    used="cost",
    input_uncached="inputTokens",
    cache_read="cacheReadTokens",
    cache_write="cacheWriteTokens",
    output="outputTokens",
)
_ROOS_MODEL = re.compile(r"</name>\n<model>([^<\n]+)</model>")  # it tells the model its own name
_SUMS = ("deleted_api_reqs", "api_req_deleted", "subagent_usage")  # of calls with no message
# `openai` is any server that speaks OpenAI's protocol, so the model must tell who sold it.
_PROVIDERS = {"openai": None, "openai-compatible": None, "openai-native": "openai"}
# Cline 3's handlers that log `prompt_tokens` as it came, and those that log only new tokens.
_CACHED_INSIDE = {"openai", "openai-compatible", "xai"}
_CACHED_APART = {"anthropic", "bedrock", "vertex", "claude-code", "gemini", "openai-native"}
_is_task_id = re.compile(r"\d{13}|[0-9a-f-]{36}").fullmatch  # a time in milliseconds, or a UUID


def matches(record: Json) -> bool:
    if {"version", "updated_at", "sessionId", "messages"} <= record.keys():
        return True
    return "ts" in record and record.get("type") in ("say", "ask") and record["type"] in record


def read(file: File, transcript: Transcript | None = None) -> Iterator[Call]:
    task, history = file.path.parent.name or None, transcript and History(transcript)
    if not (file.path.name.startswith("ui_messages.json") or _is_task_id(task or "")):
        task = f"{task}/{file.path.name}"  # a copy, whose folder may hold other tasks
    uncounted: Call | None = None  # the last call, if it has no counts and no reply so far

    def calls(entry: Json) -> Iterator[Call]:
        nonlocal uncounted
        if "messages" in entry:
            yield from _session(file, entry, transcript)
            return
        kind, call = str(value_at(entry, "say", "ask")), _task_call(entry, task)
        if call and not call.reply.usage:
            uncounted, call = call if kind == "api_req_started" else None, None
        elif kind in REPLIES or (call and kind != CONDENSED):
            call, uncounted = call or uncounted, None
        if history:
            history.add(entry, kind, call)
        if call:
            yield call

    return file.each(calls, with_cuts_in_place(file.records()) if history else file.records())


def _task_call(entry: Json, task: str | None) -> Call | None:
    provider, kind = text_at(entry, "modelInfo.providerId"), entry.get("say")
    model, is_old_gemini = text_at(entry, "modelInfo.modelId"), False
    if kind in ("api_req_started", "api_req_finished", *_SUMS):
        if not isinstance(counts := loads(text_at(entry, "text") or ""), dict):
            raise ValueError(f"the text of `{kind}` is not a JSON object")
        if not model and (in_prompt := _ROOS_MODEL.findall(text_at(counts, "request") or "")):
            model = in_prompt[-1]
            is_old_gemini = "gemini" in model and "apiProtocol" not in counts
        usage = _task_usage(counts, provider)
    elif charge := amount(dig(entry, "contextCondense", "cost")):
        usage = Usage(usd_reported=charge, unread="contextCondense.cost")
    else:
        return None
    call = logged(
        model,
        usage,
        provider=_PROVIDERS.get(provider or "", provider),
        call_id=f"cline:{entry['ts']}:{usage.input}",
        session=task,
        started=moment(entry["ts"]),
    )
    # Roo had these cached tokens inside the input. The id stays the one that stored tables hold.
    if is_old_gemini:
        separate_cached(usage)
    if kind in _SUMS:
        call.kind, call.requests = UNLOGGED, None
    return call


def _session(file: File, session: Json, transcript: Transcript | None) -> Iterator[Call]:
    """Where a turn's earlier answers have no counts, its last one has their sum."""
    if str(session["version"]) != "1":
        raise Refusal(f"only version 1 of Cline's sessions is read, not {session['version']!r:.20}")
    name = string(session["sessionId"])
    agent = None if session.get("agent") in (None, "lead") else name
    uncounted: list[Json] = []
    runs: dict[object, ToolRun] = {}
    # `ID/ID.json` names the folder of a session and of its subagents, and its first model.
    manifest = file.beside(f"{file.path.parent.name}.json")
    model = {"id": manifest.get("model"), "provider": manifest.get("provider")}
    folder = text_at(manifest, "workspace_root", "cwd")

    def calls(message: Json) -> Iterator[Call]:
        nonlocal model
        time = time_at(message, "ts")
        for block in objects_at(message, "content"):
            if block.get("type") == "tool_use":
                runs[block.get("id")] = ToolRun(
                    text_at(block, "name") or "", text_at(block, "id"), time
                )
            elif run := runs.get(block.get("tool_use_id")):
                text = content_of(block.get("content"))[0]
                run.end(time, outcome_of(run.name, text, error=bool(block.get("is_error"))))
        if transcript:
            transcript.move_to(agent=agent, time=time)
        if message.get("role") == "assistant":
            model = message.get("modelInfo") or model
            uncounted.append(message)
            if message.get("metrics"):
                counts = {"cacheWriteTokens": 0} | message["metrics"]  # it leaves zeros out
                yield answered(separate_cached(_usage(counts, _SESSION_USAGE)))
        elif transcript:
            transcript.add_message(blocks_of_message(message))

    def answered(usage: Usage | None) -> Call:
        answers, uncounted[:] = list(uncounted), []
        last, provider = answers[-1], text_at(model, "provider")
        call = logged(
            model.get("id"),
            usage,
            provider=_PROVIDERS.get(provider or "", provider),
            call_id=f"cline:{last.get('id') or name}:{last.get('ts')}",
            session=name,
            project=folder,
            repo=repo_of(folder),
            agent=agent,
            requests=len(answers),
            started=time_at(last, "ts"),
        )
        call.reply.parts = tuple(part for each in answers for part in parts_of(each.get("content")))
        call.tool_runs = tuple(runs[tool.id] for tool in call.reply.tool_calls if tool.id in runs)
        if transcript:
            transcript.reply(call)
        return call

    yield from file.entries(calls, session["messages"])
    if uncounted:  # the turn was cut short
        yield answered(None)


def _usage(counts: Json, fields: UsageFields) -> Usage:
    usage = fields.usage(counts)
    usage.usd_reported = amount(counts.get("cost")) or None
    return usage


def _task_usage(counts: Json, provider: str | None) -> Usage:
    usage = _usage(counts, _TASK_USAGE)
    # Roo, which names the protocol, counts cached tokens inside the input, but did not always.
    if "apiProtocol" in counts or provider in _CACHED_INSIDE:
        return separate_cached(usage)
    could_hold = 0 < (usage.cache_read or 0) <= (usage.input_uncached or 0)
    if could_hold and provider not in _CACHED_APART and not usage.usd_reported:
        usage.add_caveat("maybe_cached")  # with a cost, the bill's check against it would tell
    return usage
