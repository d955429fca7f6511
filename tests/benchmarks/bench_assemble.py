"""Bytes to final message: labkit against each vendor's SDK, and against a bare msgspec loop."""

import json
import time

import anthropic
import httpx2
import msgspec
import openai

import labkit

FRAMES = 700
WORDS = [f" word{n}" if n % 10 else ' "語"\n' for n in range(FRAMES)]
ARGUMENTS = json.dumps({"path": "dateparse.py", "content": "return parse(text) " * 20})
FRAGMENTS = [ARGUMENTS[n : n + 5] for n in range(0, len(ARGUMENTS), 5)]
ASK = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


def compact(event):
    return json.dumps(event, separators=(",", ":"))


def chat_stream():
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        head = {"id": "chatcmpl-" + "x" * 29, "object": "chat.completion.chunk", "created": 1}
        return head | {"model": "gpt-5.4", "system_fingerprint": "fp_0123456", "choices": [choice]}

    calls = []
    for index in range(2):
        function = {"name": "write_file", "arguments": ""}
        opening = {"index": index, "id": f"call_{index}", "type": "function", "function": function}
        calls.append(chunk({"tool_calls": [opening]}))
        pieces = [{"index": index, "function": {"arguments": text}} for text in FRAGMENTS]
        calls += [chunk({"tool_calls": [piece]}) for piece in pieces]
    usage = {"prompt_tokens": 9, "completion_tokens": 700, "total_tokens": 709}
    events = [chunk({"role": "assistant", "content": ""})]
    events += [chunk({"content": word}) for word in WORDS[: FRAMES - len(calls) - 4]]
    events += [*calls, chunk({}, "tool_calls"), chunk({}) | {"choices": [], "usage": usage}]
    return "".join(f"data: {data}\n\n" for data in [*map(compact, events), "[DONE]"]).encode()


def anthropic_stream():
    def block(index, opening, deltas):
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}

    calls = []
    for index in (1, 2):
        opening = {"type": "tool_use", "id": f"toolu_{index}", "name": "write_file", "input": {}}
        pieces = [{"type": "input_json_delta", "partial_json": text} for text in FRAGMENTS]
        calls += block(index, opening, pieces)
    words = [{"type": "text_delta", "text": word} for word in WORDS[: FRAMES - len(calls) - 5]]
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    usage = {"input_tokens": 9, "output_tokens": 700}
    events = [
        {"type": "message_start", "message": message | {"usage": usage}},
        *block(0, {"type": "text", "text": ""}, words),
        *calls,
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {e['type']}\ndata: {compact(e)}\n\n" for e in events).encode()


def reads_of(body):
    return [frame + b"\n\n" for frame in body.split(b"\n\n")[:-1]]


def over_mock(sdk, body):
    headers = {"content-type": "text/event-stream"}
    reads = reads_of(body)
    mock = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=iter(reads), headers=headers)
    )
    return sdk(api_key="none", http_client=httpx2.Client(transport=mock, trust_env=False))


def openai_sdk(client):
    with client.chat.completions.stream(**ASK) as stream:
        message = stream.get_final_completion().choices[0].message
    return message.content, [json.loads(call.function.arguments) for call in message.tool_calls]


def anthropic_sdk(client):
    with client.messages.stream(**ASK, max_tokens=1000) as stream:
        text, *calls = stream.get_final_message().content
    return text.text, [call.input for call in calls]


def ours(body, protocol):
    reply = labkit.assemble(body, protocol)
    return reply.text, [call.arguments for call in reply.tool_calls]


def ours_by_chunk(reads, protocol):
    stream = labkit.Stream(protocol)
    for read in reads:
        stream.feed(read)
    stream.close()
    reply = stream.reply()
    return reply.text, [call.arguments for call in reply.tool_calls]


def struct(**fields):
    return msgspec.defstruct("S", [(name, kind | None, None) for name, kind in fields.items()])


CALL = struct(index=int, function=struct(arguments=str))
CHOICE = struct(delta=struct(content=str, tool_calls=list[CALL]))
decode_chat = msgspec.json.Decoder(struct(choices=list[CHOICE])).decode
decode_event = msgspec.json.Decoder(
    struct(index=int, delta=struct(text=str, partial_json=str))
).decode


def chat_floor(body):
    """No checks, no dialects, no usage: the least that gives this one message."""
    text, calls = [], {}
    for line in body.split(b"\n"):
        if line.startswith(b"data: {"):
            for choice in decode_chat(line[6:]).choices:
                if choice.delta.content:
                    text.append(choice.delta.content)
                for call in choice.delta.tool_calls or ():
                    calls.setdefault(call.index, []).append(call.function.arguments)
    return "".join(text), [json.loads("".join(pieces)) for pieces in calls.values()]


def anthropic_floor(body):
    text, calls = [], {}
    for line in body.split(b"\n"):
        if line.startswith(b"data: {") and (event := decode_event(line[6:])).delta:
            if event.delta.text:
                text.append(event.delta.text)
            elif event.delta.partial_json:
                calls.setdefault(event.index, []).append(event.delta.partial_json)
    return "".join(text), [json.loads("".join(pieces)) for pieces in calls.values()]


def compare(protocol, body, sdk, run_sdk, floor):
    client = over_mock(sdk, body)
    runs = [lambda: run_sdk(client), lambda: ours(body, protocol), lambda: floor(body)]
    reads = reads_of(body)
    runs.append(lambda: ours_by_chunk(reads, protocol))
    assert runs[0]() == runs[1]() == runs[2]() == runs[3]()
    best = [float("inf")] * 4
    for _ in range(30):  # interleaved, so that a busy moment slows all alike
        for n, run in enumerate(runs):
            for _ in range(5 if n else 1):
                start = time.perf_counter()
                run()
                best[n] = min(best[n], time.perf_counter() - start)
    peer, mine, bare, chunked = best
    print(
        f"{protocol}: SDK {peer * 1e3:.1f} ms, chunk by chunk {peer / chunked:.0f}x; "
        f"on whole bytes {peer / mine:.0f}x; "
        f"bare loop {peer / bare:.0f}x; labkit reaches {bare / mine:.0%} of that"
    )


if __name__ == "__main__":
    compare("chat", chat_stream(), openai.OpenAI, openai_sdk, chat_floor)
    compare("anthropic", anthropic_stream(), anthropic.Anthropic, anthropic_sdk, anthropic_floor)
