import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import httpx
import openai
import pytest
from assemblers.samples import TEXT
from transport.canned import (
    ASK,
    CHAT,
    anthropic_sdk,
    anthropic_stream,
    call,
    chat_stream,
    chat_whole,
    eventually,
    openai_sdk,
    sample,
)

import labkit
from labkit import LabkitError, Replay
from labkit.assemblers import interpret
from labkit.records import Call, Reply, Text, Usage

STREAMED = ASK | {"stream": True}
KINDS = {
    "chat": (CHAT, sample("chat")),
    "chat with CRLF": (CHAT, sample("chat", 1)),
    "responses": ("/v1/responses", sample("responses")),
    "anthropic": ("/v1/messages", anthropic_stream()),
    "gemini": ("/v1beta/models/m:streamGenerateContent?alt=sse", sample("gemini")),
    "gemini array": ("/v1beta/models/m:streamGenerateContent", sample("gemini", 1)),
    "ollama": ("/api/chat", sample("ollama")),
    "bedrock": ("/model/m/converse-stream", sample("bedrock")),
}


@pytest.fixture(scope="module")
def web():
    with httpx.Client(timeout=30) as client:
        yield client


def fetch(web, server, path=CHAT, ask=STREAMED):
    """What came back, read as any recording would be."""
    got = Call(method="POST", url=path, body=b"", ended="server_disconnect")
    with suppress(httpx.TransportError), web.stream("POST", server.url + path, json=ask) as answer:
        got.status, got.headers = answer.status_code, dict(answer.headers)
        for piece in answer.iter_raw():
            got.body += piece
        got.ended = "complete"
    interpret(got)
    return got


def asking(text):
    return ASK | {"messages": [{"role": "user", "content": text}]}


def test_the_same_request_first_and_otherwise_the_next_in_order(web):
    calls = [call(chat_whole(letter), request=asking(letter)) for letter in "abcd"]
    with Replay([call(chat_stream("streamed")), *calls]) as server:
        reordered = dict(reversed(asking("c").items()))
        asks = [asking("?"), reordered, asking("?"), asking("?"), STREAMED]
        texts = [fetch(web, server, ask=ask).reply.text for ask in asks]
    assert texts == ["a", "c", "d", "a", "streamed"]


def test_recorded_failures_recur_in_their_order(web):
    dates = {
        "date": "Mon, 01 Jun 2026 10:00:00 GMT",
        "retry-after": "Mon, 01 Jun 2026 10:00:07 GMT",
    }
    half = chat_stream("Hello")[:200]
    calls = [
        call(b'{"error": {}}', request=STREAMED, status=429, headers=dates),
        call(None, request=STREAMED, status=None, ended="connect_failed"),
        call(half, request=STREAMED, ended="server_disconnect"),
        call(chat_stream("Hello"), request=STREAMED),
    ]
    with Replay(calls) as server:
        got = [fetch(web, server) for _ in calls]
    assert [(c.status, c.ended == "complete") for c in got] == [
        (429, True),
        (None, False),
        (200, False),
        (200, True),
    ]
    assert got[0].headers["retry-after"] == "7" and got[2].body == half


def test_a_request_with_no_match_is_told_what_there_is(web):
    with Replay([call(chat_whole("Hi"))]) as server:
        with pytest.raises(anthropic.NotFoundError, match=r"no anthropic \(whole\).*1 chat"):
            anthropic_sdk(server).messages.create(**ASK, max_tokens=9)
        assert "only generation calls" in web.get(f"{server.url}/v1/models").text
        assert web.head(server.url).status_code == 404
    with pytest.raises(LabkitError, match="no calls"):
        Replay([])


def test_no_chunk_comes_before_its_time(web):
    body = chat_stream("Hi")
    timed = call(body, first_byte=1.0, chunks=((9, 2.0), (len(body) - 9, 4.0)))
    with Replay([timed], speed=20) as server:
        began = time.monotonic()
        with web.stream("POST", server.url + CHAT, json=STREAMED) as response:
            times = [time.monotonic() - began]
            times += [time.monotonic() - began for _ in response.iter_raw()]
    assert all(seen >= due for seen, due in zip(times, [0.05, 0.1, 0.2], strict=True))


def test_a_stream_that_is_served_whole_takes_its_recorded_time(web):
    body = chat_stream("Hi")
    with Replay([call(body, chunks=((9, 1.0), (len(body) - 9, 2.0)))], speed=20) as server:
        began = time.monotonic()
        assert fetch(web, server, ask=ASK).reply.text == "Hi"
    assert time.monotonic() - began >= 0.1


def test_a_recorded_day_takes_no_waiting_at_infinite_speed(web):
    with Replay([call(chat_stream("Hi"), duration=86_400)], speed=math.inf) as server:
        assert fetch(web, server).reply.text == "Hi"


def test_recorded_headers_are_not_trusted(web):
    hostile = {
        "set-cookie": "a=1",
        "location": "/elsewhere",
        "content-type": "text/html",
        "content-length": "1",
        "content-encoding": "gzip",
        "access-control-allow-origin": "*",
        "x-request-id": "1\r\nset-cookie: b=2",
        "x-ratelimit-remaining-tokens": "12",
    }
    with Replay([call(chat_stream("Hi"), headers=hostile, status=101)]) as server:
        got = fetch(web, server)
    assert got.status == 502 and got.body == chat_stream("Hi")
    assert got.headers.items() & hostile.items() == {("x-ratelimit-remaining-tokens", "12")}
    assert not got.headers.keys() & {"set-cookie", "x-request-id"}


@pytest.mark.parametrize("kind", KINDS)
def test_every_fault_is_read_as_what_it_stands_for(web, kind):
    path, body = KINDS[kind]
    expected = {
        "429": ("rate_limit", True, 2),
        "429-ms": ("rate_limit", True, 1.5),
        "429-fraction": ("rate_limit", True, 1.5),
        "429-date": ("rate_limit", True, 2),
        "429-body": ("rate_limit", True, 1.5),
        "429-bare": ("rate_limit", True, None),
        "quota": ("invalid_request" if kind == "bedrock" else "quota", False, None),
        "401": ("auth", False, None),
        "500": ("server", True, None),
        "502": ("server", True, None),
        "529": ("overloaded", True, None),
        "no-retry": ("server", False, None),
        "reset": ("network", True, None),
        "garbage": ("billed_decode", True, None),
        "cut@0": ("truncated", True, None),
        "cut@1": ("truncated", False, None),
        "truncate@1": ("truncated", False, None),
        "error@1": ("overloaded" if kind == "anthropic" else "server", True, None),
        "error@0": ("overloaded" if kind == "anthropic" else "server", True, None),
    }
    with Replay([call(body, path)], faults=expected, retry_after=1.5) as server:
        got = {fault: fetch(web, server, path) for fault in [*expected, "ok"]}
    assert got.pop("ok").body == body
    errors = {fault: made.reply.error for fault, made in got.items()}
    assert {fault: (e.kind, e.retryable, e.retry_after) for fault, e in errors.items()} == expected
    assert (got["cut@1"].ended, got["truncate@1"].ended) == ("server_disconnect", "complete")
    assert got["error@1"].reply.parts and not got["error@0"].reply.parts


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["hang", "stall", "keepalive"])
def test_a_pause_of_limited_length_leaves_the_reply_whole(web, kind, fault):
    path, body = KINDS[kind]
    original = call(body, path)
    with Replay([original], faults=fault, stall=0.01) as server:
        reply = fetch(web, server, path).reply
    assert (reply.parts, reply.finish) == (original.reply.parts, original.reply.finish)


def test_resume_ends_a_stall_and_every_later_one(web):
    with (
        Replay([call(chat_stream("Hi"))], faults="hang stall") as server,
        ThreadPoolExecutor() as pool,
    ):
        hung = pool.submit(fetch, web, server)
        eventually(lambda: server.requests == 1)
        assert not hung.done()
        server.resume()
        assert hung.result().reply.text == fetch(web, server).reply.text == "Hi"


def test_faults_in_an_unstreamed_answer(web):
    with Replay(
        [call(chat_whole("Hi"))], faults="error cut truncate keepalive", stall=0.01
    ) as server:
        replies = [fetch(web, server, ask=ASK).reply for _ in range(4)]
    assert [r.error.kind for r in replies[:3]] == ["server", "network", "billed_decode"]
    assert replies[3].text == "Hi"


def test_a_retry_gets_the_call_that_the_fault_spoiled(web):
    with Replay([call(chat_stream(t)) for t in ("one", "two")], faults="cut 500 error") as server:
        assert [fetch(web, server).reply.text for _ in range(5)][3:] == ["one", "two"]


def test_the_cap_refuses_until_a_client_leaves(web):
    with Replay([call(chat_stream("Hello"))], faults="keepalive@0", max_concurrent=1) as server:
        with web.stream("POST", server.url + CHAT, json=STREAMED) as held:
            pieces = held.iter_raw()
            assert next(pieces) == b": keep-alive\n\n"
            assert fetch(web, server).reply.error.kind == "rate_limit"
        eventually(lambda: fetch(web, server).reply.text == "Hello")


def test_the_openai_sdk_meets_the_faults():
    calls = [call(chat_whole("Hi")), call(chat_stream("Hello")), call(*KINDS["responses"][::-1])]
    faults = "429-ms 429-fraction ok quota error error hang"
    with Replay(calls, faults=faults, retry_after=0.001) as server:
        assert openai_sdk(server).chat.completions.create(**ASK).choices[0].message.content == "Hi"
        assert server.requests == 3
        once = openai_sdk(server, max_retries=0)
        with pytest.raises(openai.RateLimitError) as caught:
            once.chat.completions.create(**ASK)
        assert caught.value.code == "insufficient_quota"
        with pytest.raises(openai.APIError, match="Internal Server Error"):
            list(once.chat.completions.create(**STREAMED))
        with pytest.raises(openai.APIError, match="Internal Server Error"):
            list(once.responses.create(model="m", input="Hello", stream=True))
        with pytest.raises(openai.APITimeoutError):
            once.chat.completions.create(**ASK, timeout=0.05)


def test_the_anthropic_sdk_meets_the_faults():
    def ask(**options):
        with anthropic_sdk(server, **options).messages.stream(**ASK, max_tokens=9) as stream:
            return stream.get_final_message()

    calls = [call(anthropic_stream(), "/v1/messages")]
    with Replay(calls, faults="429-ms ok no-retry error 529", retry_after=0.001) as server:
        assert ask().content[0].text == TEXT
        with pytest.raises(anthropic.InternalServerError):
            ask()
        assert server.requests == 3
        for _ in range(2):
            with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
                ask(max_retries=0)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", [CHAT, "/v1/responses", "/v1/messages"])
def test_a_logged_call_is_written_in_the_protocol_that_asks(web, path, stream):
    usage = Usage(input_uncached=7, output=3)
    logged = Call(origin="logged", reply=Reply(model="m", parts=(Text("Hi"),), usage=usage))
    with Replay([logged]) as server:
        reply = fetch(web, server, path, ASK | {"stream": stream}).reply
    assert (reply.text, reply.streamed, reply.error) == ("Hi", stream, None)
    assert (reply.usage.input, reply.usage.output) == (7, 3)


def test_every_real_request_gets_its_own_recorded_answer(web, shared):
    checked = 0
    for path in sorted((shared / "corpus" / "recordings").rglob("*.y*ml")):
        calls = [c for c in labkit.load(path) if c.request and c.body and c.url]
        if not calls:
            continue
        with Replay(calls, speed=math.inf) as server:
            for made in calls:
                target = httpx.URL(made.url).raw_path.decode()
                ask = json.dumps(made.request_json, indent=1)
                answer = web.post(server.url + target, content=ask)
                assert (answer.status_code, answer.content) == (made.status, made.body), path.name
                checked += 1
    assert checked > 100


@pytest.mark.parametrize("word", ["teapot", "200", "cut@2", "cut:0", "429-", "500:99999999"])
def test_a_misspelt_fault_is_refused(word):
    with pytest.raises(LabkitError, match="unknown fault"):
        Replay([call(chat_whole("Hi"))], faults=word)


def test_a_recorded_stream_is_asked_for_whole_and_the_reverse():
    with Replay([call(chat_stream("Hi"))], speed=math.inf) as server:
        assert openai_sdk(server).chat.completions.create(**ASK).choices[0].message.content == "Hi"
    with Replay([call(chat_whole("Ho"), request=STREAMED | {"n": 1})], speed=math.inf) as server:
        chunks = openai_sdk(server).chat.completions.create(**STREAMED)
        assert "".join(c.delta.content or "" for chunk in chunks for c in chunk.choices) == "Ho"
