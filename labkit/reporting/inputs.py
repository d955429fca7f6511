"""Read a run's traffic ahead of its notebooks, and record what the run was made from."""

import hashlib
import logging
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from labkit.billing import load_snapshot
from labkit.readers.file import printable_path
from labkit.reporting.notebooks import shown
from labkit.traffic import Traffic, load
from labkit.traffic.derived import remembered
from labkit.traffic.period import Period
from labkit.views.names import Names
from labkit.views.redaction import Redactor
from labkit.views.settings import DEMO

_PACKAGES = ("llm-labkit", "pandas", "numpy", "pyarrow", "matplotlib", "msgspec", "papermill")


def with_fixed_dates(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Words such as "today" become dates once, so that all pages agree across midnight."""
    period = Period.of(parameters.get("since"), parameters.get("until"), parameters.get("tz"))
    ends = {"since": period.since, "until": period.until}
    return {**parameters, **{name: str(day) for name, day in ends.items() if day}}


def read(parameters: Mapping[str, Any]) -> Traffic:
    """Parse the source, so that every notebook finds it in the cache."""
    options = {name: parameters.get(name) for name in ("provider", "columns")}
    traffic = load(parameters.get("source") or DEMO, warn=False, **options)
    if traffic.turns().empty:
        logging.getLogger("labkit").warning("Warning: no calls were found in this source.")
    return traffic


def record(parameters: Mapping[str, Any], traffic: Traffic) -> dict[str, Any]:
    """All that someone needs to tell whether a rerun had the same inputs."""
    snapshot, redact = load_snapshot(parameters.get("snapshot")), bool(parameters.get("redact"))
    names = Names(traffic.turns(), traffic.problems)
    shown_files = (Redactor().adopt(traffic) if redact else traffic).files
    fingerprints = remembered(traffic, _fingerprints, keep=list[dict[str, Any]])
    return {
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "parameters": shown(parameters, redact=redact),
        "snapshot": {"name": snapshot.name, **snapshot.hashes},
        "inputs": [
            {"source": names.short(printable_path(str(name)), "source"), **fingerprint}
            for name, fingerprint in zip(shown_files, fingerprints, strict=True)
        ],
    }


def _fingerprints(traffic: Traffic) -> list[dict[str, Any]]:
    return list(map(_fingerprint, traffic.files))


def _fingerprint(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return {"bytes": file.tell(), "sha256": digest}
    except OSError:  # the overview lists it among the files that were skipped
        return {"bytes": None, "sha256": None}
