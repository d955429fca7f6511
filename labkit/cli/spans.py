from pathlib import Path
from typing import Any

import click

from labkit.analysis.timing.export import write_otlp
from labkit.cli._shared import open_traffic, sources_argument, traffic_options
from labkit.cli._terminal import echo_left_out


@click.command()
@sources_argument
@click.option("--out", type=Path, required=True, help="The file to write; .gz compresses it.")
@click.option("--force", is_flag=True, help="Replace a file that is not a span export.")
@traffic_options
def command(sources: tuple[str, ...], out: Path, force: bool, **options: Any) -> None:
    """Export runs, turns, attempts and tools as OpenTelemetry spans in OTLP JSON."""
    traffic = open_traffic(sources, options)
    if out.exists() and any(out.samefile(name) for name in sources if Path(name).exists()):
        raise click.UsageError(f"--out {out} is one of the sources")
    count = write_otlp(traffic, out, force=force)
    echo_left_out(traffic)
    click.echo(f"Wrote {count:,} spans to {out}")
