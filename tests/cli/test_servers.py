import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from click.testing import CliRunner
from transport.canned import ASK, CHAT, KEY, call, chat_stream, chat_whole, eventually

import labkit
from labkit.cli import main


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", "labkit", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_the_proxy_is_stopped_with_a_call_in_flight(tmp_path, how):
    out, ask = tmp_path / "run.jsonl", ASK | {"stream": True}
    with (
        labkit.Replay([call(chat_stream("Hello"))], faults="stall") as server,
        running("record", "--upstream", server.url, "--out", out, "--port", 0) as (process, url),
        httpx.Client(base_url=url, params={"key": KEY}, timeout=30) as client,
        client.stream("POST", CHAT, json=ask) as stalled,
    ):
        pieces = stalled.iter_raw()
        next(pieces)
        for _ in range(5):
            client.post(CHAT, json=ask)
        process.send_signal(how)
        printed, _ = process.communicate(timeout=30)
        with pytest.raises(httpx.TransportError):
            list(pieces)
    traffic = labkit.load(out)
    in_flight = [] if how == signal.SIGKILL else ["incomplete"]
    assert [made.reply.finish for made in traffic] == ["stop"] * 5 + in_flight
    assert traffic.problems.empty and process.returncode == (0 if in_flight else -how)
    assert KEY not in printed and "Traceback" not in printed


def test_replay_serves_a_file_with_faults_and_ends_on_a_signal(tmp_path):
    source = tmp_path / "run.jsonl"
    labkit.Recorder(source).write(call(chat_whole("Hi"), request=ASK))
    options = ["--speed", "inf", "--fault", "429,503", "--fault", "ok", "--repeat"]
    with running("replay", source, *options) as (process, url):
        statuses = [httpx.post(url + CHAT, json=ASK).status_code for _ in range(4)]
        process.terminate()
        assert process.wait(30) == 0
    assert statuses == [429, 503, 200, 429]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("replay absent.jsonl", "absent.jsonl"),
        ("replay absent.jsonl --fault teapot", "unknown fault 'teapot'"),
        ("replay absent.jsonl --speed 0", "speed must be above 0"),
        ("record --upstream 127.0.0.1 --out run.jsonl", "http or https URL"),
    ],
)
def test_unusable_arguments_are_named(arguments, message):
    result = CliRunner().invoke(main, arguments.split())
    assert result.exit_code == 1 and message in result.output


def test_ctrl_c_stops_every_copy_of_a_bench(tmp_path):
    with labkit.Replay([call(chat_stream("Hi"))], faults="hang", repeat=True) as server:
        options = ["--concurrency", "3", "--warmup", "0", "--yes", "--out", tmp_path]
        with running("bench", "loop-frozen", server.url, *options) as (process, _):
            eventually(lambda: server.requests == 3, seconds=120)
            process.send_signal(signal.SIGINT)
            printed, _ = process.communicate(timeout=60)
    assert process.returncode == 1 and "Traceback" not in printed
