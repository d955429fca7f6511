"""Whole processes on agents' logs: a first read against ccusage, and the same question again.

    python tests/benchmarks/bench_logs.py [--megabytes 500] [LOG...]

Each agent's logs are copied until they reach the size. Name real logs of Claude Code, Codex and Pi
for figures that mean something; with none, the demo's constructed logs are used. It needs npm,
Linux, and free disk for seven times the size.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from copied_logs import write_copies

import labkit

TINY = labkit.bundled("data", "recordings", "loop-frozen.jsonl")
DAILY = ["--by", "day", "--format", "json"]
# For each agent: ccusage's name for it, and the folder in which it looks under a home folder.
PEERS = {
    "claude-code": ("claude", ".claude/projects"),
    "pi": ("pi", ".pi/agent/sessions"),
    "codex": ("codex", ".codex/sessions"),
}


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: bytes


def resident(pid):
    """Megabytes in a process and all its descendants."""
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        return own / 1e6 + sum(resident(kid) for task in tasks for kid in task.read_text().split())
    return 0


def run(home, *command):
    """The command sees only `home`, so it reads no logs and no cache of whoever runs this."""
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "LABKIT_CACHE": str(home / "cache")}
    with tempfile.TemporaryFile() as out:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL, env=env)
        while process.poll() is None:
            peak = max(peak, resident(process.pid))
            time.sleep(0.01)
        assert process.returncode == 0, command
        seconds = time.perf_counter() - start
        out.seek(0)
        return Run(seconds, peak, out.read())


def best(home, *arguments, times=3, first=False):
    """The fastest of several runs of Python. With `first`, each starts with an empty cache."""
    runs = []
    for _ in range(times):
        if first:
            shutil.rmtree(home / "cache", ignore_errors=True)
        runs.append(run(home, sys.executable, *arguments))
    return min(runs)


def after_a_change(home, folder):
    """As while an agent is at work, when the last bill's output cannot be repeated."""
    runs = []
    for log in sorted(folder.rglob("*.jsonl"))[:3]:
        log.touch()
        runs.append(run(home, sys.executable, "-m", "labkit", "bill", folder, *DAILY))
    return min(runs)


def show(title, ours, reference, name):
    ratio = f"{ours.seconds / reference.seconds:.2f}× {name} ({reference.seconds:.2f} s)"
    print(f"{title:<42}{ours.seconds:6.2f} s {ours.megabytes:6.0f} MB  {ratio}", flush=True)


def measure(agent, logs, megabytes, home, ccusage):
    name, folder = PEERS[agent][0], home / PEERS[agent][1]
    size = write_copies(logs, folder, megabytes)
    os.sync()  # or the disk's work would be timed too
    bill = ["-m", "labkit", "bill"]
    tiny = best(home, *bill, TINY, times=5)
    peer = min(run(home, ccusage, name, "daily", "--offline", "--json") for _ in range(5))
    first = best(home, *bill, folder, *DAILY, times=5, first=True)
    again = best(home, *bill, folder, *DAILY, times=5)
    assert json.loads(first.output) == json.loads(again.output)
    print(f"\n{agent}: {size:,.0f} MB, {json.loads(first.output)['total']['calls']:,} calls")
    show("first bill", first, peer, "ccusage")
    show("bill again", again, tiny, "tiny")
    show("the same, when one log has changed", after_a_change(home, folder), tiny, "tiny")
    questions = {
        "context again": ["context", folder],
        "one task again": ["show", folder, "--task", "1"],
        "one task, beside a recording": ["show", folder, TINY, "--task", "1"],
        "a search": ["show", folder, "--search", "error"],
        "report again": ["report", folder, "--out", home / "report"],
        "report on one log": ["report", min(logs, key=os.path.getsize), "--out", home / "small"],
    }
    for title, arguments in questions.items():
        show(title, best(home, "-m", "labkit", *arguments, times=2), tiny, "tiny")

    size = write_copies(logs, folder, 6 * megabytes)
    os.sync()
    peer = min(run(home, ccusage, name, "daily", "--offline", "--json") for _ in range(2))
    show(f"bill again, on {size:,.0f} MB", best(home, *bill, folder, *DAILY), peer, "ccusage")
    show("the same, when one log has changed", after_a_change(home, folder), peer, "ccusage")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=[labkit.bundled("data", "demo")])
    parser.add_argument("--megabytes", type=float, default=500)
    options = parser.parse_args()
    os.environ["LABKIT_CACHE"] = "off"
    formats = labkit.load(*options.logs, warn=False).formats
    compileall.compile_dir(Path(labkit.__file__).parent, quiet=1)  # as installing does
    with tempfile.TemporaryDirectory() as work:
        install = ["npm", "install", "--silent", "--prefix", work, "ccusage@20.0.24"]
        subprocess.run(install, check=True)
        ccusage, home = Path(work, "node_modules/.bin/ccusage"), Path(work, "home")
        for agent in PEERS:
            if logs := [path for path, format in formats.items() if format == agent]:
                measure(agent, logs, options.megabytes, home, ccusage)
                shutil.rmtree(home)


if __name__ == "__main__":
    main()
