"""Cline's sessions (`ID.messages.json`), and the tasks of Cline 3 and Roo (`ui_messages.json`)."""

from collections.abc import Iterator

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.agents.cline_history import REPLIES, History
from labkit.readers.agents.transcript import Transcript
from labkit.readers.blocks import blocks_of_message, content_of
from labkit.readers.fields import amount, disjoint, moment, tokens
from labkit.readers.file import File, Json, Refusal
from labkit.readers.logged import logged, parts_of, repo_of
from labkit.readers.tools import outcome_of
from labkit.records import Call, Usage
from labkit.records.call import UNLOGGED, ToolRun
from labkit.records.jsontext import dig, loads, objects, string

KNOWN = KnownFields(
    "text contextCondense.cost messages[].metrics.*",
    "contextCondense.*Tokens contextTruncation* messages[].content[]* messages[].metadata.*",
)
_TASK_COUNTS = ("tokensIn", "cacheReads", "cacheWrites", "tokensOut")
_SESSION_COUNTS = ("inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens")
_USAGE = KnownFields(" ".join([*_TASK_COUNTS, *_SESSION_COUNTS, "cost"]), "retryStatus*")
_SUMS = ("deleted_api_reqs", "subagent_usage")  # of calls that have no message of their own
# `openai` is any server that speaks OpenAI's protocol, so the model must tell who sold it.
_PROVIDERS = {"openai": None, "openai-compatible": None, "openai-native": "openai"}
# Cline 3's handlers that log `prompt_tokens` as it came, and those that log only new tokens.
_CACHED_INSIDE = {"openai", "openai-compatible", "xai"}
_CACHED_APART = {"anthropic", "bedrock", "vertex", "claude-code", "gemini", "openai-native"}


def matches(record: Json) -> bool:
    if {"version", "updated_at", "sessionId", "messages"} <= record.keys():
        return True
    return "ts" in record and record.get("type") in ("say", "ask") and record["type"] in record


def read(file: File, transcript: Transcript | None = None) -> Iterator[Call]:
    task, history = file.path.parent.name or None, transcript and History(transcript)
    uncounted: Call | None = None  # the last call, if it has no counts and no reply so far

    def calls(entry: Json) -> Iterator[Call]:
        nonlocal uncounted
        if "messages" in entry:
            yield from _session(file, entry, transcript)
            return
        kind, call = str(entry.get("say") or entry.get("ask")), _task_call(entry, task)
        if call and not call.reply.usage:
            uncounted, call = call if kind == "api_req_started" else None, None
        elif call or kind in REPLIES:
            call, uncounted = call or uncounted, None
        if history:
            history.add(entry, kind, call)
        if call:
            yield call

    return file.each(calls, file.records())


def _task_call(entry: Json, task: str | None) -> Call | None:
    provider, said = string(dig(entry, "modelInfo", "providerId")), entry.get("say")
    if said in ("api_req_started", "api_req_finished", *_SUMS):
        if not isinstance(counts := loads(string(entry.get("text")) or ""), dict):
            raise ValueError(f"the text of `{said}` is not a JSON object")
        usage = _task_usage(counts, provider)
    elif charge := amount(dig(entry, "contextCondense", "cost")):
        usage = Usage(usd_reported=charge, unread="contextCondense.cost")
    else:
        return None
    call = logged(
        dig(entry, "modelInfo", "modelId"),
        usage,
        provider=_PROVIDERS.get(provider or "", provider),
        call_id=f"cline:{entry['ts']}:{usage.input}",
        session=task,
        started=moment(entry["ts"]),
    )
    if said in _SUMS:
        call.kind, call.requests = UNLOGGED, None
    return call


def _session(file: File, session: Json, transcript: Transcript | None) -> Iterator[Call]:
    """Where a turn's earlier answers have no counts, its last one has their sum."""
    if str(session["version"]) != "1":
        raise Refusal(f"only version 1 of Cline's sessions is read, not {session['version']!r:.20}")
    name, is_lead = string(session["sessionId"]), session.get("agent") in (None, "lead")
    uncounted: list[Json] = []
    runs: dict[object, ToolRun] = {}
    # `ID/ID.json` names the folder of a session and of its subagents, and its first model.
    manifest = file.beside(f"{file.path.parent.name}.json")
    model = {"id": manifest.get("model"), "provider": manifest.get("provider")}
    folder = string(manifest.get("workspace_root") or manifest.get("cwd"))

    def calls(message: Json) -> Iterator[Call]:
        nonlocal model
        time = moment(message.get("ts"))
        for block in objects(message.get("content")):
            if block.get("type") == "tool_use":
                runs[block.get("id")] = ToolRun(
                    string(block.get("name")) or "", string(block.get("id")), time
                )
            elif run := runs.get(block.get("tool_use_id")):
                text = content_of(block.get("content"))[0]
                run.end(time, outcome_of(run.name, text, error=bool(block.get("is_error"))))
        if transcript:
            transcript.move_to(agent=None if is_lead else name)
            transcript.measure.time = time
        if message.get("role") == "assistant":
            model = message.get("modelInfo") or model
            uncounted.append(message)
            if message.get("metrics"):
                counts = {"cacheWriteTokens": 0} | message["metrics"]  # it leaves zeros out
                yield answered(disjoint(_usage(counts, _SESSION_COUNTS)))
        elif transcript:
            transcript.add_message(blocks_of_message(message), time)

    def answered(usage: Usage | None) -> Call:
        answers, uncounted[:] = list(uncounted), []
        last, provider = answers[-1], string(model.get("provider"))
        call = logged(
            model.get("id"),
            usage,
            provider=_PROVIDERS.get(provider or "", provider),
            call_id=f"cline:{last.get('id') or name}:{last.get('ts')}",
            session=name,
            project=folder,
            repo=repo_of(folder),
            agent=None if is_lead else name,
            requests=len(answers),
            started=moment(last.get("ts")),
        )
        call.reply.parts = tuple(part for each in answers for part in parts_of(each.get("content")))
        call.tool_runs = tuple(runs[tool.id] for tool in call.reply.tool_calls if tool.id in runs)
        if transcript:
            transcript.reply(call)
        return call

    yield from file.entries(calls, session["messages"])
    if uncounted:  # the turn was cut short
        yield answered(None)


def _usage(counts: Json, keys: tuple[str, ...]) -> Usage:
    prompt, read, write, output = (tokens(counts, key) for key in keys)
    usage = Usage(input_uncached=prompt, cache_read=read, cache_write=write, output=output)
    usage.usd_reported = amount(counts.get("cost")) or None
    usage.add_unread(*_USAGE.unread(counts))
    return usage


def _task_usage(counts: Json, provider: str | None) -> Usage:
    usage = _usage(counts, _TASK_COUNTS)
    # Roo, which names the protocol, counts cached tokens inside the input, but did not always.
    if "apiProtocol" in counts or provider in _CACHED_INSIDE:
        return disjoint(usage)
    could_hold = 0 < (usage.cache_read or 0) <= (usage.input_uncached or 0)
    if could_hold and provider not in _CACHED_APART and not usage.usd_reported:
        usage.add_caveat("maybe_cached")  # with a cost, the bill's check against it would tell
    return usage
