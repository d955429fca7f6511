"""Where the bundled files are, inside a wheel or beside a checkout, and how tables are read."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from labkit.records import LabkitError

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def bundled(*parts: str) -> Path:
    """The path of a bundled file or folder, such as `bundled("data", "recordings")`."""
    return _ROOT.joinpath(*parts)


def own_prices_folder() -> Path:
    """Where `labkit prices update` keeps the user's snapshots."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return Path(os.environ.get("LABKIT_PRICES") or data / "labkit/prices")


def price_lists() -> list[Path]:
    """The file of each snapshot: the user's own, and then the bundled ones."""
    return [*price_lists_in(own_prices_folder()), *price_lists_in(bundled("prices"))]


def price_lists_in(folder: Path) -> list[Path]:
    """There are none in a folder that is missing, or under a home that this user cannot enter."""
    with suppress(PermissionError):
        return sorted(folder.glob("????-??-??.jsonl"))
    return []


def read_toml(path: Path, *, version: int | None = None) -> dict[str, Any]:
    """A file's tables. With `version`, its key `format` is taken out, and must agree if given."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise LabkitError(f"{path}: cannot be read as UTF-8 TOML: {error}") from None
    if version and (stated := tables.pop("format", version)) != version:
        raise LabkitError(f"{path}: format {stated!r}, but this labkit reads {version}")
    return tables
