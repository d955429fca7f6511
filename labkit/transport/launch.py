"""Run a program with a recording proxy in front of each of the main vendors."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from labkit.records import LabkitError
from labkit.transport.proxy import Proxy

# The variable that each vendor's SDK reads, and where that SDK goes without it.
BASE_URLS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    "OPENROUTER_BASE_URL": "https://openrouter.ai/api/v1",
    "GROQ_BASE_URL": "https://api.groq.com",
}
# Older names and LiteLLM's. These, and Azure's, are taken over only where they are set.
_IF_SET = ["OPENAI_API_BASE", "ANTHROPIC_API_BASE", "GEMINI_API_BASE", "AZURE_OPENAI_ENDPOINT"]


def run_recorded(
    command: Sequence[str],
    out: str,
    environment: Mapping[str, str] = os.environ,
    **options: Any,
) -> tuple[int, list[Proxy]]:
    """The command's exit status, as a shell gives it, and the proxies, which have stopped."""
    given = {name: url for name in [*BASE_URLS, *_IF_SET] if (url := environment.get(name))}
    if "OPENAI_API_BASE" in given:
        given.setdefault("OPENAI_BASE_URL", given["OPENAI_API_BASE"])
    with ExitStack() as stack:
        proxies = {}
        for name, url in (BASE_URLS | given).items():
            try:
                proxies[name] = stack.enter_context(Proxy(url, out, **options))
            except LabkitError as error:
                raise LabkitError(
                    f"{name}: {error}" if "upstream" in str(error) else error
                ) from None
        changed = {name: proxy.url for name, proxy in proxies.items()}
        direct = environment.get("no_proxy") or environment.get("NO_PROXY")
        changed["NO_PROXY"] = changed["no_proxy"] = ",".join(filter(None, [direct, "127.0.0.1"]))
        return _run(command, {**environment, **changed}), list(proxies.values())


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    """Ctrl-C reaches the command from the terminal, and SIGTERM is passed on. It decides."""
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise LabkitError(f"cannot run {command[0]}: {error.strerror}") from None
    before = {
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: child.terminate()),
    }
    try:
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status
