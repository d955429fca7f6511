"""Execute notebooks (by default, all) and store their outputs, for nbval to compare against.

With --no-run, only put their cells in order, and keep whatever outputs they have.
"""

import sys
from pathlib import Path

import nbformat

from labkit.reporting import kernels, lookup, notebooks

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def store(notebook, path):
    """Keeps no times or versions, so a notebook changes only when its outputs do.

    The code above the first section is collapsed, so that the first screen is the answer.
    """
    notebook.metadata = nbformat.from_dict(METADATA)
    in_opening = True
    for number, cell in enumerate(notebook.cells):
        if cell.cell_type == "markdown" and cell.source.startswith("## "):
            in_opening = False
        metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
        if in_opening and cell.cell_type == "code":
            metadata["jupyter"] = {"source_hidden": True}
        cell.metadata = nbformat.from_dict(metadata)
        cell.id = f"cell-{number}"
    nbformat.write(notebook, path)


def refresh(paths):
    """Returns a line for each notebook that failed, and which is left as it was."""
    with kernels.started(len(paths)) as started:
        runs = notebooks.run_all([(path, {}) for path in paths], started)
    for path, run in zip(paths, runs, strict=True):
        if not run.error:
            store(nbformat.reads(run.text(), 4), path)
    return [f"{run.name}: {run.error}" for run in runs if run.error]


if __name__ == "__main__":
    paths = [Path(name) for name in sys.argv[1:] if name != "--no-run"]
    paths = paths or [*lookup.find(["start-here"]), *lookup.find()]
    if "--no-run" in sys.argv:
        for path in paths:
            store(nbformat.read(path, 4), path)
    else:
        sys.exit("\n".join(refresh(paths)) or None)
