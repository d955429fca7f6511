"""The error in time to first token: `labkit bench` and AIPerf, against planted delays.

    python tests/benchmarks/bench_aiperf.py [PATH-OF-AIPERF]

Without a path, it installs AIPerf. The server notes how long it really held each first token,
from the end of the request. A client's error is its mean figure less the server's.
"""

import asyncio
import json
import multiprocessing
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import labkit

WAIT, GAP, TOKENS, ROUNDS = 0.2, 0.02, 20, 20
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
SCENARIO = """format = 1
request = { model = "m", stream = true, max_tokens = 20 }
steps.only.append = [{ role = "user", content = "Count." }]
"""


def framed(data):
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def chunk(delta, finish=None, **rest):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    head = {"object": "chat.completion.chunk", "model": "m"}
    return framed(json.dumps(head | {"choices": [choice], **rest}))


def serve(listener, held):
    word = chunk({"content": " one"})
    usage = {"prompt_tokens": 9, "completion_tokens": TOKENS, "total_tokens": 9 + TOKENS}
    end = chunk({}, "stop", usage=usage) + framed("[DONE]") + b"0\r\n\r\n"

    async def answer(reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while await reader.readline():
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            asked = time.perf_counter()
            writer.write(HEAD)
            await asyncio.sleep(WAIT)
            waited = time.perf_counter() - asked
            writer.write(word)
            for _ in range(TOKENS - 1):
                await asyncio.sleep(GAP)
                writer.write(word)
            held.put(waited)
            writer.write(end)
        writer.close()

    async def forever():
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(forever())


def ours(url, streams, work):
    (scenario := work / "one.toml").write_text(SCENARIO)
    command = [sys.executable, "-m", "labkit", "bench", scenario, f"{url}/v1", "--yes"]
    command += ["--repeats", ROUNDS, "--concurrency", streams, "--out", work / f"ours{streams}"]
    subprocess.run(map(str, command), check=True, capture_output=True)
    return labkit.load(work / f"ours{streams}").turns()["ttft"].mean()


def theirs(aiperf, url, streams, work):
    out = work / f"theirs{streams}"
    command = [aiperf, "profile", "--model", "m", "--url", url, "--endpoint-type", "chat"]
    command += ["--streaming", "--tokenizer", "openai-community/gpt2", "--isl", 9, "--ui", "none"]
    command += ["--no-server-metrics", "--no-gpu-telemetry", "--use-server-token-count"]
    command += ["--concurrency", streams, "--request-count", streams * ROUNDS]
    command += ["--warmup-request-count", 1, "--artifact-dir", out]
    subprocess.run(map(str, command), check=True, capture_output=True)
    export = out / "profile_export_aiperf.json"
    return json.loads(export.read_text())["time_to_first_token"]["avg"] / 1e3


def main(work):
    aiperf = sys.argv[1] if sys.argv[1:] else work / "venv/bin/aiperf"
    if not sys.argv[1:]:
        subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
        subprocess.run([work / "venv/bin/pip", "install", "-q", "aiperf==0.13.0"], check=True)
    listener, held = socket.create_server(("127.0.0.1", 0)), multiprocessing.SimpleQueue()
    multiprocessing.Process(target=serve, args=(listener, held), daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def error(measured, streams):
        _warm_up, *truth = (held.get() for _ in range(1 + streams * ROUNDS))
        assert held.empty()
        return 1e3 * (measured - statistics.mean(truth))

    for streams in (1, 32):
        mine = error(ours(url, streams, work), streams)
        peer = error(theirs(aiperf, url, streams, work), streams)
        print(f"{streams:2} at once: labkit errs by {mine:.2f} ms, AIPerf by {peer:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
