from pathlib import Path
from typing import Any

import click

from labkit.cli._shared import columns_option, provider_option, sources_argument
from labkit.cli._terminal import echo_problems, say
from labkit.records.words import count
from labkit.traffic.files import PARTS
from labkit.traffic.ingestion import REPLACED, ingest


@click.command()
@sources_argument
@click.option("--out", type=Path, required=True, metavar="DIR", help="The folder for the table.")
@click.option("--scheduler", metavar="ADDRESS", help="Read the files on this Dask cluster.")
@click.option(
    "--keep/--no-keep",
    default=None,
    help="Keep the calls of deleted logs (the default), or set them aside. The table remembers.",
)
@click.option("--forget", is_flag=True, help="Drop the calls of deleted logs for good.")
@click.option("--force", is_flag=True, help="Take over a table that no ingest wrote.")
@provider_option
@columns_option
def command(sources: tuple[str, ...], **options: Any) -> None:
    """Store your calls in one table, which keeps them after their logs are deleted.

    Run it again to bring the table up to date. Any command takes the table's folder as a source.
    """
    done = ingest(*sources, progress=True, **options)
    import pandas as pd  # only now, so that the workers start without it

    echo_problems(done.problems)
    # A row may sum several calls, which a bill counts one by one.
    in_all = pd.read_parquet(done.path, columns=["requests"])["requests"].fillna(1).sum()
    calls, gone = count(in_all, "call"), count(done.gone, "call" if in_all == done.calls else "row")
    files = f"{count(done.files, 'file')} ({done.unchanged:,} unchanged)"
    say(f"Wrote {calls} from {files} to {done.path}")
    if done.gone and done.kept:
        say(f"Kept {gone} that the sources no longer hold.")
    elif done.gone:
        say(
            f"Left out {gone} that the sources no longer hold. They are set aside: "
            "--keep brings them back, and --forget drops them for good.",
            err=True,
        )
    if done.kept_apart:
        fate = "both are kept" if done.kept else "the old one is set aside"
        say(
            "A new export seems to be of another account than the one that it took the place of: "
            f"it lacks rows or has lower counts, or the two agree on no day. So {fate} "
            f"({count(done.kept_apart, 'earlier row')}).",
            err=True,
        )
    if done.replaced:
        say(
            f"Newer figures replaced {count(done.replaced, 'row')} of an earlier export. The old "
            f"rows are in {done.path.parent / PARTS / REPLACED}"
        )
