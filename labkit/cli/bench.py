import itertools
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import click

from labkit.cli._shared import server_options, yes_option
from labkit.cli._terminal import say
from labkit.cli.scenario import sending
from labkit.records import Call, Error, LabkitError
from labkit.records.words import count
from labkit.transport import bench
from labkit.transport.probe import ceiling
from labkit.transport.recorder import Recorder
from labkit.transport.requests import checked_url
from labkit.transport.scenario import single_try_client

_TARGET = "[LABEL=]URL[,model=M][,provider=P][,protocol=P][,key-env=VARIABLE]"


@click.command(epilog=f"A target is {_TARGET}.")
@click.argument("workload")
@click.argument("targets", nargs=-1, required=True)
@click.option(
    "--out", type=Path, default="bench", show_default=True, help="The folder for the recordings."
)
@click.option("--model", help="Ask every target for this model in place of the workload's.")
@click.option(
    "--repeats",
    type=click.IntRange(1, 10_000),
    default=8,
    show_default=True,
    help="Runs for each target.",
)
@click.option(
    "--concurrency",
    "levels",
    type=click.IntRange(1, bench.MAX_CONCURRENCY),
    multiple=True,
    default=[1],
    help="How many runs go at once. Repeat the option to try several levels.",
)
@click.option(
    "--warmup", type=click.IntRange(0, 100), default=1, help="Runs to make first, and not record."
)
@click.option("--seed", default=0, help="The seed for the order in which targets are tried.")
@click.option("--share-cache", is_flag=True, help="Let a run read what earlier runs cached.")
@yes_option
@server_options
def command(
    workload: str,
    targets: tuple[str, ...],
    out: Path,
    levels: tuple[int, ...],
    repeats: int,
    warmup: int,
    seed: int,
    share_cache: bool,
    yes: bool,
    **shared: Any,
) -> None:
    """Send the same requests to several servers or models, to compare them.

    \b
      labkit bench run.jsonl old=http://127.0.0.1:8000/v1 new=http://127.0.0.1:8001/v1

    WORKLOAD is a recording or a scenario. labkit shows the most that the runs can cost, and asks.
    It writes a recording for each target and level of concurrency, for `labkit compare`.
    """
    scenario, levels = bench.workload(workload), tuple(dict.fromkeys(levels))
    chosen: dict[str, bench.Target] = {}
    for text in targets:
        label, options = _target(text, shared)
        if label in chosen:
            raise LabkitError("two targets have one label; name them as LABEL=URL")
        model = options.pop("model")
        client = single_try_client(http2=False, time_connecting=False, **options)
        click.get_current_context().with_resource(client)
        adapted, losses = bench.adapted(scenario, client, model)
        chosen[label] = bench.Target(label, client, adapted)
        say(f"{label}: {ceiling(adapted, runs=warmup + repeats * sum(levels))}", err=True)
        for loss in sorted(losses):
            say(loss, lead="  - ", err=True)
    if not yes:
        click.confirm("Send them?", abort=True, err=True)

    paths = {
        (label, level): out / (f"{label}-c{level}.jsonl" if len(levels) > 1 else f"{label}.jsonl")
        for label in chosen
        for level in levels
    }
    errors: dict[Path, list[Error | None]] = {path: [] for path in sorted(paths.values())}
    for each_path in errors:
        Recorder(each_path)  # this refuses another kind of file, before anything is paid for
    # Earlier recordings are moved only once there is something to put in their place.
    recorders = cache(lambda: {path: _new_recording(path) for path in errors})
    for step in sending(bench.plan(chosen.values(), levels, repeats, warmup, seed)):
        path, calls = paths.get((step.target.label, step.concurrency)), list[Call]()
        try:
            bench.run_round(step, calls, share_cache=share_cache)
        except (LabkitError, KeyboardInterrupt):
            _keep_unfinished(calls if step.repeat else [], out / "unfinished.jsonl")
            raise
        if path and step.repeat:
            for call in calls:  # written afterwards, so as to delay no token
                recorders()[path].write(call)
                errors[path].append(call.reply.error)
    for path, each in errors.items():
        failed = len(each) - each.count(None)
        say(f"Recorded {count(len(each), 'call')} in {path}; {failed or 'none'} failed.")
    for label in chosen:
        each = [error for level in levels for error in errors[paths[label, level]]]
        if all(each) and (first := each[0]):
            raise LabkitError(f"every request to {label} failed: {first.kind}: {first.message!r}")


def _new_recording(path: Path) -> Recorder:
    """An earlier recording is moved aside, since `compare` would take its runs for these."""
    if path.stat().st_size:
        names = (path.with_suffix(f".earlier-{n}.jsonl") for n in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        say(f"Moved the earlier {path} to {path.rename(aside)}.", err=True)
    return Recorder(path)


def _keep_unfinished(calls: list[Call], path: Path) -> None:
    """These were paid for, but would pass for short runs among the others."""
    if calls := list(calls):  # other threads may still add to it
        recorder = Recorder(path)
        for call in calls:
            recorder.write(call)
        say(f"Recorded the {count(len(calls), 'call')} of the unfinished runs in {path}.", err=True)


def _target(text: str, shared: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A target's label and options. The messages leave the text out, since a URL may hold a key."""
    place, *settings = text.split(",")
    label, _, url = place.partition("=") if "=" in place.partition("://")[0] else ("", "", place)
    own: dict[str, Any] = dict(setting.partition("=")[::2] for setting in settings)
    if own.keys() - {"model", "provider", "protocol", "key-env"}:
        raise LabkitError(f"a target is {_TARGET}")
    if "key-env" in own:
        own["key"] = os.environ.get(own.pop("key-env"))
        if not own["key"]:
            raise LabkitError("key-env takes the name of an environment variable that is set")
    label = label or checked_url(url).netloc.decode().replace(":", "-").strip("[]-")
    if not re.fullmatch(r"\w[\w.-]{0,60}", label):
        raise LabkitError("a target's label names a file: use letters, digits, `.` and `-`")
    return label, shared | own | {"url": url}
