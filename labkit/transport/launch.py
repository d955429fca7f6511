"""Run a program whose base URLs point at servers of ours."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from dotenv.main import DotEnv
from dotenv.parser import parse_stream

from labkit.converters.subscriptions import RECORDING
from labkit.records import LabkitError
from labkit.records.signals import stop_signals

VENDORS = RECORDING["base_urls"]
DEFAULTS = "labkit's defaults"


class Upstream(NamedTuple):
    url: str
    origin: str  # where the address came from, in words


def base_urls(*, defaults: bool) -> dict[str, Upstream]:
    """Each variable to take over, and where a program that reads it would have gone.

    Without `defaults`, only those that the user has set. Once one of a vendor's variables is set,
    the others are left alone: a program may prefer them, and would then leave its gateway.
    """
    values = {**_dotenv(Path(".env")), **os.environ}
    found: dict[str, Upstream] = {}
    for vendor in VENDORS:
        given = {
            name: Upstream(url, "the environment" if name in os.environ else ".env")
            for name in vendor
            if (url := values.get(name))
        }
        if defaults and not given:
            given = {name: Upstream(url, DEFAULTS) for name, url in vendor.items() if url}
        found |= given
    return found


def _dotenv(path: Path) -> dict[str, str | None]:
    """As `load_dotenv` reads it, but with names in any case, as pydantic's settings take them."""
    try:
        text = path.read_text("utf-8-sig") if path.exists() and not path.is_dir() else ""
    except (OSError, UnicodeError) as error:
        raise LabkitError(f".env may name a base URL, but it cannot be read: {error}") from None
    # Another loader may take what this one cannot, as Node's takes `NAME: value`.
    unread = "".join(line.original.string for line in parse_stream(StringIO(text)) if line.error)
    if missed := [name for vendor in VENDORS for name in vendor if name in unread.upper()]:
        raise LabkitError(
            f".env has {missed[0]} in a line that is not NAME=VALUE; correct that line"
        )
    values = DotEnv(None, StringIO(text), override=False).dict()
    return {name.upper(): value for name, value in values.items()} | values


def unproxied() -> list[str]:
    """The entries of the user's NO_PROXY."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    return listed.replace(",", " ").split()


def run(command: Sequence[str], variables: Mapping[str, str], stdout: int | None = None) -> int:
    """The command's exit status, as a shell gives it.

    Ctrl-C reaches it from the terminal, and SIGTERM and SIGHUP reach it as SIGTERM. It decides.
    """
    program = shutil.which(command[0]) or command[0]  # on Windows, `npm` is npm.cmd
    try:
        child = subprocess.Popen(
            [program, *command[1:]], env={**os.environ, **variables}, stdout=stdout
        )
    except OSError as error:
        raise LabkitError(f"cannot run {command[0]}: {error.strerror}") from None
    with stop_signals(lambda number: None if number == signal.SIGINT else child.terminate()):
        status = child.wait()
    return status if status >= 0 else 128 - status
