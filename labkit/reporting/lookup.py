"""Find the notebooks that a command or a grid names."""

from collections.abc import Iterable
from pathlib import Path

from labkit.records import LabkitError
from labkit.records.resources import bundled


def find(names: Iterable[str] = ()) -> list[Path]:
    """Notebooks by number, name or path; with no names, the numbered ones that are bundled."""
    known = sorted(bundled("notebooks").glob("*.ipynb"))
    found = []
    for name in (part.strip() for text in names for part in text.split(",")):
        if name.endswith(".ipynb") and Path(name).is_file():
            found.append(Path(name))
            continue
        wanted = name.lower().removesuffix(".ipynb").zfill(2)
        matches = [path for path in known if wanted in (path.stem, *path.stem.split("-", 1))]
        if not matches:
            choices = ", ".join(path.stem for path in known)
            raise LabkitError(f"no notebook {name!r}; give a path or one of {choices}")
        found += matches
    numbered = [path for path in known if path.stem[0].isdigit()]
    return list({path.stem: path for path in found}.values()) or numbered
