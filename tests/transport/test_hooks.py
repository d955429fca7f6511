"""`with labkit.record(...)`, against servers of the test's own."""

import asyncio
import gzip
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import httpx2
import pytest
from assemblers.samples import TEXT
from transport.canned import (
    ASK,
    CHAT,
    KEY,
    anthropic_stream,
    chat_stream,
    chat_whole,
    openai_sdk,
    upstream,
)

import labkit
from labkit.transport import serving

HOOKED = [
    (getattr(library, owner), name)
    for library in (httpx, httpx2)
    for owner, name in [
        ("HTTPTransport", "handle_request"),
        ("AsyncHTTPTransport", "handle_async_request"),
    ]
]


@pytest.fixture
def out(tmp_path):
    before = [getattr(*method) for method in HOOKED]
    yield tmp_path / "run.jsonl"
    assert [getattr(*method) for method in HOOKED] == before


@pytest.fixture(scope="module")
def web():
    with httpx.Client() as client:
        yield client


def unfinished(request):
    request.start()
    request.piece(chat_stream("Hello")[:-60])
    request.rfile.read(1)


def test_clients_made_earlier_are_recorded_and_send_the_same(out):
    def behave(request):
        request.whole(anthropic_stream() if "messages" in request.path else chat_stream("Hi"))

    async def ask(client):
        async with client, client.messages.stream(**ASK, max_tokens=9) as stream:
            return await stream.get_final_text()

    with upstream(behave) as server:
        create = openai_sdk(server).chat.completions.create
        client = anthropic.AsyncAnthropic(base_url=server.url, api_key=KEY)
        unrecorded = list(create(**ASK, stream=True))
        with labkit.record(out, label="trial", session="one"):
            assert list(create(**ASK, stream=True)) == unrecorded
            assert asyncio.run(ask(client)) == TEXT
        list(create(**ASK, stream=True))
    assert server.seen[0].headers.items() == server.seen[1].headers.items()
    assert [(c.reply.text, c.ended, c.label, c.session) for c in labkit.load(out)] == [
        ("Hi", "complete", "trial", "one"),
        (TEXT, "complete", "trial", "one"),
    ]
    assert KEY not in out.read_text() and all(c.chunks for c in labkit.load(out))


def test_a_compressed_reply_is_stored_plain_and_other_requests_are_not_stored(out, web):
    packed = gzip.compress(chat_whole("Hi"))

    def behave(request):
        request.whole(
            *([packed, 200, ("content-encoding", "gzip")] if request.path == CHAT else [b"ok"])
        )

    with upstream(behave) as server, labkit.record(out):
        assert web.post(server.url + CHAT, json=ASK).content == chat_whole("Hi")
        web.post(f"{server.url}/login", json={"password": "x"})
        web.post(f"{server.url}/mail/messages", data={"to": "ana"})
        web.post(f"{server.url}/v1/files", files={"file": b"data"})
        web.get(f"{server.url}/v1/models")
    assert b"data" in server.seen[3].body and len(out.read_text().splitlines()) == 1
    assert [call.body for call in labkit.load(out)] == [chat_whole("Hi")]


def read_chunked(request):
    """Keep each chunk of the request's body, then answer."""
    request.pieces = []
    while size := int(request.rfile.readline(), 16):
        request.pieces.append(request.rfile.read(size + 2)[:-2])
    request.rfile.readline()
    request.whole(chat_whole("Hi"))


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_body_that_is_a_generator_is_recorded_and_sent_as_it_was(out, library, is_async):
    body = json.dumps(ASK | {"api_key": KEY}).encode()
    pieces = [body[:9], body[9:]]

    async def generator():
        for piece in pieces:
            yield piece

    async def post(url):
        async with library.AsyncClient() as client:
            await client.post(url, content=generator())

    with upstream(read_chunked) as server, labkit.record(out):
        if is_async:
            asyncio.run(post(server.url + CHAT))
        else:
            library.post(server.url + CHAT, content=iter(pieces))
    (stored,) = labkit.load(out)
    assert server.seen[0].pieces == pieces
    assert (stored.model, stored.reply.text) == ("m", "Hi")
    assert stored.request_json == ASK | {"api_key": "*" * len(KEY)}


@pytest.mark.filterwarnings("ignore:labkit recorded no call")
def test_a_generator_past_the_limit_is_sent_whole_and_not_held(out, web, monkeypatch):
    monkeypatch.setattr(serving, "MAX_REQUEST", 10)
    pieces = [json.dumps(ASK).encode(), b" "]
    with upstream(read_chunked) as server, labkit.record(out):
        web.post(server.url + CHAT, content=iter(pieces))
    assert server.seen[0].pieces == pieces and "Hello" not in out.read_text()


def test_a_form_that_names_a_model_is_recorded_and_the_program_keeps_its_request(out, web):
    with upstream(lambda request: request.whole(b'{"text": "Hi"}')) as server, labkit.record(out):
        url, form = f"{server.url}/v1/audio/transcriptions", {"model": "whisper-1"}
        request = web.build_request("POST", url, data=form, files={"file": b"sound"})
        stream = request.stream
        web.send(request)
    assert request.stream is stream
    assert list(labkit.load(out).turns()["model"]) == ["whisper-1"]


@pytest.mark.parametrize(
    "field", [(None, "gateway-0123456789"), (None, "gateway-0123456789", "a/b")]
)
def test_a_key_in_a_form_is_sent_and_not_stored(out, web, field):
    with upstream(lambda request: request.whole(b'{"text": "Hi"}')) as server, labkit.record(out):
        form = {"model": (None, "whisper-1"), "api_key": field, "file": b"sound"}
        web.post(f"{server.url}/v1/audio/transcriptions", files=form)
    sent, stored = server.seen[0].body.decode(), json.loads(out.read_text())["request"]
    assert stored == sent.replace("gateway-0123456789", "*" * 18) != sent


def test_nested_blocks_each_get_a_call_once(out, web):
    inner = out.with_name("inner.jsonl")
    with upstream() as server, labkit.record(out, label="outer"):
        with labkit.record(inner), labkit.record(out, label="inner"):
            web.post(server.url + CHAT, json=ASK)
        web.post(server.url + CHAT, json=ASK)
    assert [call.label for call in labkit.load(out)] == ["inner", "outer"]
    assert len(list(labkit.load(inner))) == 1


@pytest.mark.filterwarnings("error:labkit recorded no call")
def test_nested_blocks_that_spell_one_file_differently_store_a_call_once(out, web):
    (link := out.with_name("link.jsonl")).symlink_to(out)
    with upstream() as server, labkit.record(out), labkit.record(link):
        web.post(server.url + CHAT, json=ASK)
    assert len(out.read_text().splitlines()) == 1


def test_a_number_as_a_label_leaves_the_recording_readable(out, web):
    with upstream() as server, labkit.record(out, label=0, session=7):
        web.post(server.url + CHAT, json=ASK)
    assert [(call.label, call.session) for call in labkit.load(out)] == [("0", "7")]


def test_threads_share_the_block_around_them_and_keep_their_own(out, web):
    together = threading.Barrier(3, timeout=30)

    def work(name):
        with labkit.record(out.with_name(name)):
            together.wait()
            web.post(server.url + CHAT, json=ASK | {"model": name})
            together.wait()

    with upstream() as server, labkit.record(out), ThreadPoolExecutor(3) as pool:
        list(pool.map(work, "abc"))
        pool.submit(web.post, server.url + CHAT, json=ASK).result()
    assert sorted(call.model for call in labkit.load(out)) == list("abcm")
    assert [call.model for name in "abc" for call in labkit.load(out.with_name(name))] == list(
        "abc"
    )


@pytest.mark.parametrize("closed", [True, False])
def test_an_abandoned_stream_keeps_what_had_arrived(out, web, closed):
    with upstream(unfinished) as server:
        with labkit.record(out):
            response = web.send(web.build_request("POST", server.url + CHAT, json=ASK), stream=True)
            next(pieces := response.iter_raw())
            if closed:
                response.close()
        pieces.close()
        response.close()
    assert [(c.ended, c.reply.text) for c in labkit.load(out)] == [("client_disconnect", "Hello")]


def test_errors_reach_the_program_and_the_file(out, web):
    with upstream(unfinished) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(httpx.ConnectError), labkit.record(out):
            with pytest.raises(httpx.ReadTimeout):
                web.post(server.url + CHAT, json=ASK, timeout=0.3)
            web.post(f"http://127.0.0.1:{deaf.getsockname()[1]}{CHAT}", json=ASK)
    assert [call.ended for call in labkit.load(out)] == ["timeout", "connect_failed"]
    assert list(labkit.load(out).turns()["error"]) == ["network", "network"]


def test_a_proxy_inside_the_block_does_not_double_its_calls(out, web):
    with upstream() as server, labkit.record(out), labkit.Proxy(server.url, f"{out}.2") as proxy:
        web.post(proxy.url + CHAT, json=ASK)
    assert len(out.read_text().splitlines()) == 1


def test_a_block_with_no_call_warns_at_the_users_line(out):
    with pytest.warns(UserWarning, match="recorded no call") as caught, labkit.record(out):
        pass
    assert caught[0].filename == __file__


def test_a_call_through_aiohttp_works_and_is_said_to_be_missing(out, caplog):
    aiohttp = pytest.importorskip("aiohttp")

    async def ask(url):
        async with aiohttp.ClientSession() as session, session.post(url, json=ASK) as response:
            return await response.read()

    with upstream() as server, pytest.warns(UserWarning, match="no call"), labkit.record(out):
        assert asyncio.run(ask(server.url + CHAT)) == chat_whole("Hi")
    assert "a call through aiohttp was not recorded" in caplog.text


def test_a_block_has_the_session_of_the_one_around_it(out, web):
    with upstream() as server:
        for session in ("first", None):
            with labkit.record(out, session=session), labkit.record(out, label="inner"):
                web.post(server.url + CHAT, json=ASK)
    first, second = (call.session for call in labkit.load(out))
    assert first == "first" != second


WORKERS = """
import multiprocessing, sys
import httpx, labkit

def ask(path):
    with labkit.record(path):
        httpx.post(sys.argv[1], json={"model": "m", "messages": []}, trust_env=False)

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(ask, ["run.jsonl"])
    ask("run.jsonl")
    ask("other.jsonl")
"""


def test_each_run_of_a_program_is_one_session_of_each_file(tmp_path):
    (tmp_path / "program.py").write_text(WORKERS)
    with upstream() as server:
        for _ in range(2):
            command = [sys.executable, "program.py", server.url + CHAT]
            subprocess.run(command, cwd=tmp_path, check=True)
    run, other = (
        [call.session for call in labkit.load(tmp_path / name)]
        for name in ("run.jsonl", "other.jsonl")
    )
    assert run[0] == run[1] != run[2] == run[3]
    assert len({*run, *other}) == 4


def test_a_call_in_two_recordings_is_billed_once(out, web):
    reply = json.dumps(json.loads(chat_whole("Hi")) | {"id": "chatcmpl-0123456789abcdef"}).encode()
    with upstream(lambda request: request.whole(reply)) as server, labkit.record(out):
        web.post(server.url + CHAT, json=ASK)
        with labkit.record(out.with_name("inner.jsonl")):
            web.post(server.url + CHAT, json=ASK)
    assert len(labkit.load(out.parent).turns()) == 2
