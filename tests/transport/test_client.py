import gzip
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from transport.canned import ASK, KEY, call, chat_stream, chat_whole, eventually, upstream

import labkit
from labkit import Client, Limits, Replay, Timeouts

QUICK = replace(labkit.RECOMMENDED_RETRY, base=0.001)
CALLS = [call(chat_stream("Hello there")), call(chat_whole("Hello there"))]
both = pytest.mark.parametrize("stream", [False, True])


def ask(faults, stream=False, **options):
    with (
        Replay(CALLS, faults=faults, retry_after=0.02) as server,
        Client(server.url, **options) as client,
    ):
        return client.send(ASK | {"stream": stream}).reply, server.requests


@both
def test_by_default_a_429_goes_to_the_caller_with_its_wait(stream):
    reply, requests = ask("429-ms", stream)
    assert (reply.error.kind, reply.error.retry_after, requests) == ("rate_limit", 0.02, 1)


@both
@pytest.mark.parametrize(
    ("faults", "kind", "requests"),
    [
        ("429-ms,429-fraction", None, 3),
        ("429-body,503", None, 3),
        ("429-date", None, 2),
        ("reset", None, 2),
        ("429-bare:9", "rate_limit", 3),
        ("quota:9", "quota", 1),
        ("no-retry:9", "server", 1),
        ("401:9", "auth", 1),
        ("garbage:9", "billed_decode", 2),
    ],
)
def test_the_recommended_policy(faults, kind, requests, stream):
    reply, made = ask(faults, stream, policy=QUICK)
    assert (reply.error and reply.error.kind, made) == (kind, requests)
    assert kind or reply.text == "Hello there"


def test_a_stream_is_not_repeated_once_its_output_was_seen():
    with Replay(CALLS, faults="cut") as server, Client(server.url, policy=QUICK) as client:
        live = client.stream(ASK)
        seen = "".join(delta.text for frame in live for delta in frame.deltas)
    assert seen and live.wait().reply.text == seen
    assert (live.wait().reply.finish, server.requests) == ("incomplete", 1)


@pytest.mark.parametrize("fault", ["stall", "keepalive"])
def test_keep_alive_comments_are_not_progress(fault):
    options = {"timeouts": Timeouts(idle=0.4, total=30), "policy": labkit.RetryPolicy(attempts=1)}
    assert "idle for 0.4 s" in ask(fault, True, **options)[0].error.message


def test_the_total_timeout_ends_an_unstreamed_call():
    options = {"timeouts": Timeouts(total=0.2), "policy": labkit.RetryPolicy(attempts=1)}
    assert "0.2 s in all" in ask("hang", **options)[0].error.message


def test_a_retry_can_take_a_fresh_http1_connection():
    def behave(request):
        request.close_connection = False
        request.whole(chat_whole("Hi"), 503)

    for fresh, connections in ((False, 1), (True, 3)):
        with (
            upstream(behave) as server,
            Client(server.url, policy=QUICK, retry_on_http1=fresh) as client,
        ):
            client.send(ASK)
        assert len({request.client_address for request in server.seen}) == connections


def test_the_cap_and_the_interval_hold_for_each_model():
    lock, flying, most = threading.Lock(), [], []

    def behave(request):
        with lock:
            flying.append(request)
            most.append(len(flying))
        time.sleep(0.1)
        flying.remove(request)
        request.whole(chat_whole("Hi"))

    limits = {"m": Limits(concurrency=2, interval=0.02)}
    with upstream(behave) as server, Client(server.url, limits=limits) as client:
        starts = sorted(c.started for c in ThreadPoolExecutor(6).map(client.send, [ASK] * 6))
    assert max(most) <= 2
    assert (starts[-1] - starts[0]).total_seconds() >= 0.2


def test_checks_before_sending():
    with upstream() as server, Client(server.url, limits=Limits(context_window=100)) as client:
        long = ASK | {"messages": [{"role": "user", "content": "word " * 200}]}
        assert client.send(long).reply.error.kind == "context_overflow" and not server.seen
        with pytest.warns(UserWarning, match="raised from 50 to 4096"):
            client.send(ASK | {"max_tokens": 50, "reasoning_effort": "high"})
        with pytest.warns(UserWarning, match="stream it"):
            client.send(ASK | {"max_tokens": 60_000})
    assert json.loads(server.seen[0].body)["max_tokens"] == 4096


@pytest.mark.parametrize("name", ["run.jsonl", "run.jsonl.gz"])
def test_every_attempt_is_recorded_with_times_and_without_the_key(name, tmp_path):
    path = tmp_path / name
    ask("503", True, policy=QUICK, record=path, key=KEY, provider="openai")
    failed, answered = labkit.load(path)
    assert (failed.status, answered.body) == (503, CALLS[0].body)
    assert failed.attempt_group == answered.attempt_group and answered.provider_hash
    assert sum(length for length, _ in answered.chunks) == len(answered.body)
    stored = gzip.decompress(path.read_bytes()) if "gz" in name else path.read_bytes()
    assert KEY.encode() not in stored and b"labkit_recording" in stored


def test_a_number_as_a_label_leaves_the_recording_readable(tmp_path):
    with upstream() as server, Client(server.url, record=tmp_path / "run.jsonl") as client:
        client.send(ASK, label=7)
    assert [made.label for made in labkit.load(tmp_path / "run.jsonl")] == ["7"]


def test_closing_ends_the_threads_that_are_still_sending():
    def send_for_ever(client):
        with pytest.raises(labkit.LabkitError, match=r"closed|cancelled"):
            while True:
                client.send(ASK)

    with Replay(CALLS, faults="hang", repeat=True) as server, Client(server.url) as client:
        threads = [
            threading.Thread(target=send_for_ever, args=[client], daemon=True) for _ in "abcd"
        ]
        for thread in threads:
            thread.start()
        eventually(lambda: server.requests == 4)
    eventually(lambda: not any(thread.is_alive() for thread in threads))


def test_a_loopback_server_is_never_reached_through_a_proxy(monkeypatch):
    with upstream() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert ask("ok")[0].text == "Hello there" and not proxy.seen


@pytest.mark.parametrize("client_cap", [None, 2])
def test_the_simulation_agrees_with_the_real_client_under_a_concurrency_cap(client_cap):
    """Calls outlast every backoff, so whoever is refused once is refused three times."""
    load = labkit.Workload(calls=6, workers=6, seconds=1, spread=0, server_cap=2, latency=0.001)
    [simulated] = labkit.simulate_retries(
        replace(load, client_cap=client_cap), {"q": QUICK}
    ).itertuples()
    slow = [call(chat_whole("Hi"), duration=1.0)]
    with (
        Replay(slow, max_concurrent=2, retry_after=0) as server,
        Client(server.url, policy=QUICK, limits=Limits(concurrency=client_cap)) as client,
    ):
        failed = [bool(c.reply.error) for c in ThreadPoolExecutor(6).map(client.send, [ASK] * 6)]
    assert (sum(failed) / 6, server.requests) == pytest.approx(
        (simulated.failure_rate, simulated.requests)
    )
    assert sum(failed) == (0 if client_cap else 4)
