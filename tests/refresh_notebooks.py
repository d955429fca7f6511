"""Execute notebooks (by default, all) and store their outputs, for nbval to compare against."""

import sys
from pathlib import Path

import nbformat

from labkit.reporting import notebooks

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def refresh(paths):
    """Keeps no times or versions, so a notebook changes only when its outputs do."""
    runs = notebooks.run_all([(path, {}) for path in paths])
    for path, run in zip(paths, runs, strict=True):
        if run.error:
            continue
        run.notebook.metadata = nbformat.from_dict(METADATA)
        for number, cell in enumerate(run.notebook.cells):
            tags = cell.metadata.get("tags")
            cell.metadata = nbformat.from_dict({"tags": tags} if tags else {})
            cell.id = f"cell-{number}"
        nbformat.write(run.notebook, path)
    return runs


if __name__ == "__main__":
    paths = [Path(name) for name in sys.argv[1:]] or [
        *notebooks.find(["start-here"]),
        *notebooks.find(),
    ]
    sys.exit("\n".join(f"{run.name}: {run.error}" for run in refresh(paths) if run.error) or None)
