"""The main job: traffic in; one HTML report and the executed notebooks out."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labkit.reporting import folder
from labkit.reporting.kernels import started

if TYPE_CHECKING:
    from labkit.reporting.notebooks import Run


def write_report(paths: Sequence[Path], parameters: Mapping[str, Any], out: Path) -> "list[Run]":
    """Write index.html, run.json and a notebook for each of `paths`, even when some fail.

    Any notebook but the first is left out if it finds that the source cannot feed it.
    """
    with started(len(paths)) as kernels, ThreadPoolExecutor(1) as pool:
        from labkit.reporting import inputs, notebooks, site  # late, while the kernels start

        notebooks.check_parameters(paths, parameters, redact=bool(parameters.get("redact")))
        parameters = inputs.with_fixed_dates(parameters)
        traffic = inputs.read(parameters)
        folder.check(out, ["index.html", "run.json", *(path.name for path in paths)])
        hashing = pool.submit(inputs.record, parameters, traffic)
        jobs = [(path, parameters) for path in paths]
        runs = notebooks.run_all(jobs, kernels, optional=paths[1:])
    record = hashing.result()
    record["notebooks"] = {run.name: {"error": run.error, **run.figures} for run in runs}
    for run in runs:
        if run.lacks:
            record["notebooks"][run.name]["lacks"] = run.lacks
    kept = [run for run in runs if not run.lacks]
    missing = [output.metadata["missing"] for run in runs for output in run.with_role("missing")]
    pages = [*site.pages_of(kept), site.about(record, missing)]
    files = {"index.html": site.render("labkit report", pages)}
    files |= {f"{run.name}.ipynb": run.text() for run in kept}
    files["run.json"] = json.dumps(record, indent=1, default=str)
    folder.write(out, files)
    return runs
