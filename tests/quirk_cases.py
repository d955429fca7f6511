"""For every quirk: constructed traffic whose last call shows it, and a near miss that does not."""

import json
from datetime import UTC, datetime, timedelta

from labkit.assemblers import interpret
from labkit.converters.providers import provider_for
from labkit.records import Call

OPENAI = "https://api.openai.com/v1/chat/completions"
RESPONSES = "https://api.openai.com/v1/responses"
ANTHROPIC = "https://api.anthropic.com/v1/messages"
MISTRAL = "https://api.mistral.ai/v1/chat/completions"
ZAI = "https://api.z.ai/api/paas/v4/chat/completions"
DEEPSEEK = "https://api.deepseek.com/chat/completions"
XAI = "https://api.x.ai/v1/chat/completions"
KIMI = "https://api.moonshot.ai/v1/chat/completions"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta"
COMPAT = f"{GOOGLE}/openai/chat/completions"
ROUTER = "https://openrouter.ai/api/v1/chat/completions"
LOCAL = "http://127.0.0.1:8080/v1/chat/completions"
OLLAMA = "http://127.0.0.1:11434/api/chat"

USER = {"role": "user", "content": "Hello"}
ANSWER = {"role": "assistant", "content": "Hi."}
TOOLS = [{"type": "function", "function": {"name": "ls", "parameters": {"type": "object"}}}]
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
USAGE = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def encoded(value):
    return value if isinstance(value, bytes | None) else json.dumps(value).encode()


def exchange(url, request, body, status=200, **fields):
    call = Call(
        source="traffic",
        url=url,
        provider=provider_for(url),
        request=encoded(request),
        body=encoded(body),
        status=status,
        **fields,
    )
    assert interpret(call)
    return call


def bare(body):
    return exchange(None, None, body, None)


def ask(model="m", messages=(USER,), **settings):
    return {"model": model, "messages": list(messages), **settings}


def chat(content="Hi.", finish="stop", usage=USAGE, model="m", **message):
    message = {"role": "assistant", "content": content, **message}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {"object": "chat.completion", "model": model, "choices": [choice], "usage": usage}


def chunk(finish=None, usage=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"object": "chat.completion.chunk", "model": "m", "choices": [choice], "usage": usage}


def sse(*events):
    return b"".join(
        (e if isinstance(e, bytes) else b"data: " + encoded(e)) + b"\n\n" for e in events
    )


HI, END = chunk(content="Hi."), chunk("stop", USAGE)


def sent(url, model="m", **request):
    """A request whose response was not kept, so that only the request can show anything."""
    return exchange(url, ask(model, **request), None, None)


def got(url, body=None, **reply):
    return exchange(url, ask(), body or chat(**reply))


def failed(url, status, message="No.", headers=None, request=None, **error):
    body = {"error": {"message": message, **error}}
    return exchange(url, request or ask(), body, status, headers=headers or {})


def counted(url, total=25, **more):
    return got(url, usage=USAGE | {"total_tokens": total} | more)


def tool_turn(id="abcdefghi", result="a.py", **more):
    called = {"role": "assistant", "content": None, "tool_calls": [CALL | {"id": id}], **more}
    return [called, {"role": "tool", "tool_call_id": id, "content": result}]


def gemini(model, config=None, parts=None, finish="STOP", history=(), **usage):
    contents = [{"role": "user", "parts": [{"text": "Hello"}]}, *history]
    candidate = {"content": {"parts": parts or [{"text": "Hi."}]}, "finishReason": finish}
    counts = {"promptTokenCount": 20, "candidatesTokenCount": 50, "totalTokenCount": 70} | usage
    return exchange(
        f"{GOOGLE}/models/{model}:generateContent",
        {"contents": contents, "generationConfig": config or {}},
        {"candidates": [candidate], "usageMetadata": counts},
    )


def gemini_replay(**signature):
    called = {"role": "model", "parts": [{"functionCall": {"name": "ls", "args": {}}, **signature}]}
    result = {"role": "user", "parts": [{"functionResponse": {"name": "ls", "response": {}}}]}
    return gemini("gemini-3-flash", history=[called, result])


def budget(model, tokens):
    return gemini(model, {"thinkingConfig": {"thinkingBudget": tokens}})


def claude(**usage):
    usage = {"input_tokens": 3, "output_tokens": 5} | usage
    content = [{"type": "text", "text": "Hi."}]
    body = {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}
    return got(ANTHROPIC, body)


def responses(streamed="Hi.", output_tokens=5):
    item = {"type": "message", "content": [{"type": "output_text", "text": "Hi."}]}
    usage = {"input_tokens": 9, "output_tokens": output_tokens}
    final = {"status": "completed", "output": [item], "usage": usage}
    body = sse(
        {"type": "response.output_text.delta", "output_index": 0, "delta": streamed},
        {"type": "response.completed", "response": final},
    )
    return exchange(RESPONSES, {"model": "m", "input": "Hello", "max_output_tokens": 16}, body)


def ollama(prompt="Hello", tokens=20, **options):
    body = {"message": ANSWER, "done": True, "done_reason": "stop"}
    body |= {"prompt_eval_count": tokens, "eval_count": 5}
    return exchange(OLLAMA, ask(messages=[USER | {"content": prompt}], options=options), body)


def fragment(arguments, id=None, **index):
    function = {"name": "ls" if id else None, "arguments": arguments}
    return chunk(tool_calls=[{"id": id, "function": function, **index}])


def tool_stream(*fragments):
    return got(LOCAL, sse(*fragments, chunk("tool_calls", USAGE)))


def timed(*arrivals):
    pieces = [(sse(event), at) for event, at in [*arrivals, (chunk("tool_calls", USAGE), 9.0)]]
    chunks = tuple((len(piece), at) for piece, at in pieces)
    return exchange(LOCAL, ask(), b"".join(p for p, _ in pieces), chunks=chunks, first_byte=0.1)


def conversation(url, systems, **settings):
    usage = {"prompt_tokens": 2000, "completion_tokens": 5}
    return [
        exchange(
            url,
            ask(
                messages=[{"role": "system", "content": text}, *[USER, ANSWER] * n, USER],
                **settings,
            ),
            chat(usage=usage),
            exchange=n,
        )
        for n, text in enumerate(systems)
    ]


def agent(results, names=("ls",)):
    """A call for each result so far, answered with the next tool of `names`."""
    calls, history = [], [USER]
    for n in range(len(results) + 1):
        wanted = CALL | {"function": {"name": names[n % len(names)], "arguments": "{}"}}
        reply = chat(None, "tool_calls", tool_calls=[wanted])
        calls.append(exchange(LOCAL, ask(messages=history), reply, exchange=n))
        history = history + (tool_turn(f"call_{n}", results[n]) if n < len(results) else [])
    return calls


def dropped_after(seconds):
    first = exchange(LOCAL, ask(), sse(HI, END), started=NOON, duration=2.0, ended="complete")
    then = NOON + timedelta(seconds=2 + seconds)
    return [first, exchange(LOCAL, ask(), None, None, started=then, ended="server_disconnect")]


def forbidden(url, field):
    detail = [{"type": "extra_forbidden", "loc": ["body", field], "msg": "Extra inputs"}]
    return exchange(url, None, {"detail": detail}, 422)


OFF = {"type": "disabled"}
PART = {"type": "text", "text": "Hello"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
MARKED = [USER | {"content": [PART | {"cache_control": {"type": "ephemeral"}}]}]
PREFIX = [USER, ANSWER | {"prefix": True}]
THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 4}}
HITS = {"prompt_cache_hit_tokens": 16, "prompt_cache_miss_tokens": 4}
WRITTEN_CALL = '<tool_call>[{"name": "ls", "arguments": {}}]</tool_call>'
PROSE = " ".join(f"Crate {n} is on shelf {n * n}." for n in range(150))
ERROR = {"error": {"code": 502, "message": "upstream went away"}}
LINE = b'{"message":{"content":"Hi"},"done":false}\n'
WHOLE_CALL = fragment('{"path": "."}', "a", index=0)

# id -> (ways to show it, near misses). Each is a call, or a list of calls whose last is judged.
CASES = {
    "mistral-extra-forbidden": (
        [sent(MISTRAL, store=False), forbidden(MISTRAL, "store"), forbidden(LOCAL, "store")],
        [sent(MISTRAL, max_tokens=5), sent(ROUTER, "mistralai/mistral-large", store=False)],
    ),
    "mistral-max-tokens": (
        [sent(MISTRAL, max_completion_tokens=5), forbidden(MISTRAL, "max_completion_tokens")],
        [sent(MISTRAL, max_tokens=5), sent(OPENAI, max_completion_tokens=5)],
    ),
    "mistral-random-seed": (
        [sent(MISTRAL, seed=1), forbidden(MISTRAL, "seed")],
        [sent(MISTRAL, random_seed=1), sent(LOCAL, "mistral-small", seed=1)],
    ),
    "mistral-prompt-cache-key": (
        [conversation(MISTRAL, ["Be brief."] * 2)],
        [
            conversation(MISTRAL, ["Be brief."] * 2, prompt_cache_key="k"),
            conversation(MISTRAL, "ab"),
        ],
    ),
    "mistral-empty-content": (
        [got(MISTRAL, content="", tool_calls=[CALL]), bare(chat("", model="mistral-small"))],
        [
            got(MISTRAL, content=None, tool_calls=[CALL]),
            got(LOCAL, content="", model="mistral-small"),
        ],
    ),
    "mistral-tool-id": (
        [
            sent(MISTRAL, messages=[USER, *tool_turn("call_1")]),
            failed(
                MISTRAL, 400, "Tool call id was x but must be a-z, with a length of 9.", code="3280"
            ),
        ],
        [sent(MISTRAL, messages=[USER, *tool_turn()])],
    ),
    "mistral-content-chunks": ([got(MISTRAL, content=[PART])], [got(MISTRAL)]),
    "glm-finish-reasons": (
        [got(ZAI, finish="sensitive"), bare(sse(HI, chunk("network_error")))],
        [got(ZAI), got(OPENAI, finish="network_error")],
    ),
    "glm-silent-overflow": (
        [failed(ZAI, 400, code="1261"), got(ZAI, finish="model_context_window_exceeded")],
        [failed(ZAI, 400, code="1210"), got(ZAI, finish="length")],
    ),
    "glm-cache-control": ([sent(ZAI, messages=MARKED)], [sent(ZAI), sent(ROUTER, messages=MARKED)]),
    "glm-thinking-toggle": (
        [
            sent(ZAI, "glm-5", reasoning={"enabled": False}),
            sent(ROUTER, "z-ai/glm-5", thinking=OFF),
            exchange(ZAI, ask("glm-5", thinking=OFF), chat(reasoning_content="Hm.")),
        ],
        [
            exchange(ZAI, ask("glm-5", thinking=OFF), chat()),
            sent(ROUTER, "qwen/qwen3", thinking=OFF),
        ],
    ),
    "glm-base-urls": (
        [
            sent(ZAI, system="Be brief."),
            sent("https://api.z.ai/api/anthropic/v1/messages", tools=TOOLS),
        ],
        [sent(ZAI, tools=TOOLS), sent("https://api.z.ai/api/anthropic/v1/messages", system="Hi")],
    ),
    "glm-health-probe": (
        [failed(ZAI, 400, request=ask(max_tokens=1))],
        [failed(ZAI, 401, request=ask(max_tokens=1)), failed(ZAI, 400)],
    ),
    "deepseek-reasoning-replay": (
        [
            sent(DEEPSEEK, "deepseek-v4-pro", messages=[USER, ANSWER, USER], tools=TOOLS),
            failed(
                DEEPSEEK, 400, "The `reasoning_content` in the thinking mode must be passed back"
            ),
        ],
        [
            sent(DEEPSEEK, "deepseek-v4-pro", messages=[USER, ANSWER, USER]),
            sent(DEEPSEEK, messages=[USER, *tool_turn()], tools=TOOLS, thinking=OFF),
            sent(DEEPSEEK, messages=[USER, *tool_turn(reasoning_content="")], tools=TOOLS),
            sent(LOCAL, "deepseek-v4-pro", messages=[USER, *tool_turn()], tools=TOOLS),
        ],
    ),
    "reasoning-field-name": (
        [got(LOCAL, reasoning="Hm.")],
        [got(DEEPSEEK, reasoning_content="Hm."), got(LOCAL, reasoning=None)],
    ),
    "deepseek-base-url": (
        [sent(DEEPSEEK, messages=PREFIX)],
        [sent("https://api.deepseek.com/beta/chat/completions", messages=PREFIX), sent(DEEPSEEK)],
    ),
    "deepseek-string-content": (
        [sent(DEEPSEEK, "deepseek-chat", messages=[USER | {"content": [IMAGE]}])],
        [
            sent(DEEPSEEK, "deepseek-chat", messages=[USER | {"content": [PART]}]),
            sent(DEEPSEEK, "deepseek-v4-vision", messages=[USER | {"content": [IMAGE]}]),
        ],
    ),
    "deepseek-cache-fields": (
        [
            counted(DEEPSEEK, prompt_tokens_details={"cached_tokens": 16}, **HITS),
            counted(DEEPSEEK, **HITS | {"prompt_cache_miss_tokens": 9}),
        ],
        [counted(DEEPSEEK, prompt_cache_hit_tokens=0, prompt_cache_miss_tokens=20)],
    ),
    "xai-additive-reasoning": (
        [counted(XAI, 29, **THOUGHT), counted(LOCAL, 29, **THOUGHT)],
        [counted(XAI, 25, **THOUGHT), counted(XAI, 40, **THOUGHT), counted(OPENAI, 29, **THOUGHT)],
    ),
    "xai-sampling-params": (
        [
            sent(XAI, "grok-4", presence_penalty=1),
            failed(XAI, 400, "Argument not supported on this model: stop"),
        ],
        [sent(XAI, "grok-4-fast-non-reasoning", stop=["x"]), sent(XAI, "grok-4", temperature=1)],
    ),
    "xai-reasoning-effort": (
        [sent(XAI, "grok-4.20", reasoning_effort="low")],
        [sent(XAI, "grok-3-mini", reasoning_effort="low")],
    ),
    "xai-message-name": (
        [sent(XAI, messages=[USER, ANSWER | {"name": "a"}, USER])],
        [sent(XAI, messages=[USER | {"name": "a"}])],
    ),
    "xai-empty-finish": (
        [got(XAI, finish="", tool_calls=[CALL])],
        [got(XAI, sse(chunk("", content="Hi."), END))],
    ),
    "xai-live-search-cost": (
        [
            sent(XAI, search_parameters={}),
            counted(XAI, num_sources_used=2, cost_in_usd_ticks=10**8),
        ],
        [counted(XAI, num_sources_used=0, cost_in_usd_ticks=10**8)],
    ),
    "gemini-thoughts-tokens": (
        [gemini("gemini-2.5-flash", thoughtsTokenCount=30)],
        [gemini("gemini-2.5-flash", thoughtsTokenCount=30, totalTokenCount=100)],
    ),
    "gemini-compat-hidden-thoughts": (
        [counted(COMPAT, 109)],
        [counted(COMPAT), counted(LOCAL, 29, **THOUGHT), counted(LOCAL, 35, cached_tokens=10)],
    ),
    "gemini-composite-finish": (
        [got(COMPAT, finish="content_filter: PROHIBITED_CONTENT")],
        [got(COMPAT, finish="content_filter")],
    ),
    "gemini-malformed-call": (
        [gemini("gemini-2.5-flash", finish="MALFORMED_FUNCTION_CALL")],
        [gemini("gemini-2.5-flash", finish="SAFETY")],
    ),
    "gemini-thinking-floor": (
        [budget("gemini-2.5-pro", 0), budget("gemini-2.5-flash-lite", 100)],
        [budget("gemini-2.5-flash", 0), budget("gemini-2.5-flash-lite", 0)],
    ),
    "gemini3-temperature": (
        [gemini("gemini-3-flash", {"temperature": 0})],
        [gemini("gemini-2.5-flash", {"temperature": 0}), gemini("gemini-3-flash")],
    ),
    "gemini-limit-zero": (
        [failed(COMPAT, 429, "Quota exceeded, limit: 0. Retry later.")],
        [failed(COMPAT, 429, "Quota exceeded, limit: 0.5"), failed(COMPAT, 429, "limit: 10")],
    ),
    "gemini-thought-signature": (
        [gemini_replay(), failed(COMPAT, 400, "Function call is missing a thought_signature")],
        [gemini_replay(thoughtSignature="c2ln")],
    ),
    "kimi-fixed-temperature": (
        [
            sent(KIMI, "kimi-k2.5", temperature=0.2),
            failed(KIMI, 400, "invalid temperature: only 1"),
        ],
        [sent(KIMI, "moonshot-v1-8k", temperature=0.2), failed(OPENAI, 400, "invalid temperature")],
    ),
    "kimi-reasoning-replay": (
        [
            sent(KIMI, "kimi-k2.5", messages=[USER, *tool_turn()]),
            failed(KIMI, 400, "thinking is enabled but reasoning_content is missing in message 2"),
        ],
        [sent(KIMI, "kimi-k2.5", messages=[USER, *tool_turn(reasoning_content="Hm.")])],
    ),
    "kimi-thinking-toggle": (
        [sent(KIMI, "kimi-k2.5", reasoning={"enabled": False})],
        [sent(KIMI, "kimi-k2.5", thinking=OFF)],
    ),
    "kimi-hosts": ([failed(KIMI, 401)], [failed(KIMI, 400), failed(OPENAI, 401)]),
    "quota-429": (
        [failed(OPENAI, 429, code="insufficient_quota"), failed(ZAI, 429, code="1113")],
        [failed(COMPAT, 429, "You exceeded your current quota"), failed(DEEPSEEK, 402)],
    ),
    "anthropic-spend-limit": (
        [
            failed(ANTHROPIC, 429, details={"error_code": "enforced_spend_limit_reached"}),
            failed(ANTHROPIC, 400, "You have reached your specified API usage limits."),
        ],
        [failed(ANTHROPIC, 429, type="rate_limit_error")],
    ),
    "x-should-retry": (
        [failed(OPENAI, 500, headers={"x-should-retry": "false"})],
        [failed(ANTHROPIC, 400, headers={"x-should-retry": "false"}), failed(OPENAI, 500)],
    ),
    "retry-after-forms": (
        [
            failed(OPENAI, 429, headers={"retry-after-ms": "250"}),
            failed(OPENAI, 429, headers={"retry-after": "1.5"}),
            failed(OPENAI, 429, headers={"retry-after": "Thu, 01 Jan 2026 12:00:00 GMT"}),
        ],
        [failed(OPENAI, 429, headers={"retry-after": "7"})],
    ),
    "ratelimit-headers-vary": (
        [exchange(MISTRAL, ask(), chat(), headers={"x-ratelimit-limit-req-minute": "60"})],
        [got(MISTRAL), exchange(OPENAI, ask(), chat(), headers={"x-ratelimit-limit-tokens": "9"})],
    ),
    "error-in-200": (
        [got(ROUTER, ERROR), bare(sse(HI, ERROR))],
        [failed(ROUTER, 502), got(ROUTER, content='{"error": "in the answer"}')],
    ),
    "ollama-error-in-200": (
        [got(OLLAMA, LINE + b'{"error":"the runner died"}\n')],
        [exchange(OLLAMA, ask(), {"error": "no such model"}, 404), got(ROUTER, ERROR)],
    ),
    "thinking-mandatory": (
        [sent(ZAI, "glm-5.3", thinking=OFF), failed(ROUTER, 400, "Reasoning is mandatory here")],
        [sent(ZAI, "glm-5", thinking=OFF), sent(ZAI, "glm-5.3")],
    ),
    "prefill-support": (
        [
            sent(MISTRAL, messages=[USER, ANSWER]),
            sent(ANTHROPIC, "claude-opus-5", messages=[USER, ANSWER]),
        ],
        [
            sent(MISTRAL, messages=PREFIX),
            sent(ANTHROPIC, "claude-haiku-4-5", messages=[USER, ANSWER]),
        ],
    ),
    "forced-tool-choice": (
        [sent(ZAI, tools=TOOLS, tool_choice="required")],
        [
            sent(ZAI, tools=TOOLS, tool_choice="auto"),
            sent(DEEPSEEK, tool_choice="required", thinking=OFF),
        ],
    ),
    "cache-prefix-volatile": (
        [
            conversation(OPENAI, ["It is 10:01.", "It is 10:02."]),
            conversation(OPENAI, ["Mon", "Tue"]),
        ],
        [
            conversation(OPENAI, ["It is 10:01."] * 2),
            conversation(OPENAI, ["Write poems."]) + conversation(OPENAI, ["Write code."]),
        ],
    ),
    "input-tokens-meaning": (
        [claude(cache_read_input_tokens=900)],
        [claude(cache_read_input_tokens=0), counted(OPENAI, cached_tokens=10)],
    ),
    "usage-missing": (
        [
            got(LOCAL, usage=None),
            got(LOCAL, usage=dict.fromkeys(USAGE, 0)),
            got(LOCAL, b'{"choices": [{"mess'),
        ],
        [
            got(LOCAL),
            failed(LOCAL, 500),
            sent(LOCAL),
            got(LOCAL, content=None, finish="content_filter", usage=None),
        ],
    ),
    "stream-usage-opt-in": (
        [
            got(OPENAI, sse(HI, chunk("stop"))),
            bare(sse(HI, chunk("stop"))),
        ],
        [
            exchange(OPENAI, ask(stream=True), sse(HI, END)),
            exchange(LOCAL, ask(stream_options={"include_usage": True}), sse(HI, chunk("stop"))),
        ],
    ),
    "reasoning-eats-max-tokens": (
        [
            got(DEEPSEEK, content="", finish="length", reasoning_content="Let me think."),
            got(OPENAI, content="", finish="length", usage=USAGE | THOUGHT),
        ],
        [
            got(OPENAI, content=PROSE, finish="length", usage=USAGE | THOUGHT),
            got(OPENAI, finish="length"),
        ],
    ),
    "dropped-tool-call": (
        [got(LOCAL, content="", finish="tool_calls"), got(OPENAI, content="", finish="tool_calls")],
        [got(LOCAL, finish="tool_calls", tool_calls=[CALL])],
    ),
    "buffered-tool-call": (
        [timed((HI, 0.2), (WHOLE_CALL, 5.0))],
        [
            timed((HI, 0.2), (WHOLE_CALL, 0.3)),
            timed((fragment('{"path"', "a", index=0), 5.0), (fragment(': "."}', index=0), 5.1)),
            tool_stream(WHOLE_CALL),
        ],
    ),
    "tool-delta-index": (
        [tool_stream(fragment("{}", "a")), tool_stream(WHOLE_CALL, fragment("{}", "b", index=0))],
        [tool_stream(WHOLE_CALL, fragment("{}", "b", index=1)), got(LOCAL, tool_calls=[CALL])],
    ),
    "stop-with-tool-calls": (
        [
            gemini("gemini-3-flash", parts=[{"functionCall": {"name": "ls"}}]),
            got(COMPAT, tool_calls=[CALL]),
        ],
        [gemini("gemini-3-flash"), got(COMPAT, finish="tool_calls", tool_calls=[CALL])],
    ),
    "sse-comments": (
        [got(ROUTER, sse(b": PROCESSING", HI, END)), got(DEEPSEEK, b"\n" + encoded(chat()))],
        [got(ROUTER, sse(HI, END)), bare(b"\n" + encoded(chat()))],
    ),
    "silent-truncation": (
        [ollama(PROSE, 256, num_ctx=256), ollama(PROSE, 300), ollama("海" * 5000, 512)],
        [
            ollama(PROSE, 1500),
            ollama(PROSE, 2048),
            ollama(" " * 9000 + "Hello", 20),
            ollama(f"<think>{PROSE}</think>Hello", 20),
        ],
    ),
    "llama-context-overflow": (
        [
            failed(
                LOCAL,
                400,
                code=400,
                type="exceed_context_size_error",
                message="the request exceeds the available context size",
            )
        ],
        [failed(LOCAL, 400, code="context_length_exceeded")],
    ),
    "tool-call-as-text": (
        [exchange(LOCAL, ask(tools=TOOLS), chat(WRITTEN_CALL))],
        [
            exchange(LOCAL, ask(tools=TOOLS), chat(f"Like this:\n```\n{WRITTEN_CALL}\n```")),
            exchange(LOCAL, ask(tools=TOOLS), chat(WRITTEN_CALL.replace("ls", "other"))),
        ],
    ),
    "completed-at-limit": (
        [responses(output_tokens=16)],
        [responses(output_tokens=15), exchange(LOCAL, ask(max_tokens=5), chat(finish="length"))],
    ),
    "connection-reuse-drop": ([dropped_after(0.01)], [dropped_after(30)]),
    "repetition-loop": (
        [
            got(LOCAL, content="Well. " + "I will fix the test. " * 30),
            got(LOCAL, reasoning="Wait, no. " * 99),
        ],
        [got(LOCAL, content=PROSE), got(LOCAL, content="|" + "-" * 400 + "|" + " 0," * 200)],
    ),
    "turn-loop": (
        [agent(["same"] * 3), agent("abcd"), agent("ababab", names=("read", "test"))],
        [agent("abc"), agent(["same"] * 3, names="abcd"), agent([]) * 9],
    ),
    "stream-cut": ([bare(sse(HI)), bare(sse(HI, b"data: [DONE]"))], [bare(sse(HI, END))]),
    "failed-finish": ([got(DEEPSEEK, finish="aborted")], [got(ZAI, finish="network_error")]),
    "unknown-finish": ([got(LOCAL, finish="recycled")], [got(LOCAL, finish="eos"), sent(LOCAL)]),
    "usage-mismatch": (
        [counted(XAI, 40, **THOUGHT), counted(OPENAI, 22)],
        [counted(XAI, 29, **THOUGHT)],
    ),
    "unknown-event": (
        [bare(sse(HI, chunk(novelty="x"), END))],
        [bare(sse(HI, chunk(role="assistant"), END))],
    ),
    "malformed-frame": ([bare(sse(HI, b"data: {oops", END))], [bare(sse(HI, b"data: {cut"))]),
    "output-resent": ([tool_stream(WHOLE_CALL, WHOLE_CALL)], [tool_stream(WHOLE_CALL)]),
    "deltas-differ": ([responses("Bye.")], [responses("Hi.")]),
}
