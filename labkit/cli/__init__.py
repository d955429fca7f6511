"""The `labkit` command. Each command is the `command` of the module with its name."""

import ast
import atexit
import gc
import io
import os
import pkgutil
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from labkit.cli._terminal import redacting
from labkit.records import LabkitError
from labkit.records.signals import ending_signals

# For --help: each job's commands, and an example.
_JOBS = {
    "Understand a bill": ("bill context show prices", "labkit bill --local --since 7d"),
    "Explore and share": ("report lab sweep", "labkit report --local --redact"),
    "Record a program": ("record replay", "labkit record --out run.jsonl -- python agent.py"),
    "Test a change": ("compare gate", "labkit gate run.jsonl -- python agent.py"),
    "Try a server": (
        "bench probe scenario",
        "labkit probe http://127.0.0.1:8080/v1 --model NAME",
    ),
    "Keep and export": ("ingest spans", "labkit ingest --local --out history"),
}


class _Commands(click.Group):
    """Imports a command only when it is called, so that none pays for another's libraries."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Called bare, as the `labkit` program, it exits without freeing its tables one by one.

        That would take a tenth of a short command's time. Threads and exit handlers finish first.
        """
        if arguments or options:
            return self.main(*arguments, **options)
        status = 1

        @atexit.register  # the first handler is the last to run
        def leave() -> None:
            if sys.stdout:  # a caller may have closed it
                sys.stdout.flush()
            os._exit(status)

        for number in ending_signals():  # as with Ctrl-C, temporary files are then removed
            signal.signal(number, signal.default_int_handler)
        try:
            self.main(prog_name="labkit")
        except SystemExit as end:
            status = int(end.code or 0)
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(m.name for m in pkgutil.iter_modules(__path__) if m.name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        gc.set_threshold(100_000)  # by default, half of decoding a request is looking for garbage
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, (names, example) in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(f"{name:8}", _summary(name)) for name in names.split()])
                formatter.write(f"  Example:  {example}\n")

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, click.ClickException, click.Abort, click.exceptions.Exit):
            raise  # click ends quietly when the output is piped into `head`
        except Exception as error:
            if redacting():
                cause = "its message may name or quote a file, so run without --redact to see it"
                raise click.ClickException(f"{type(error).__name__}: {cause}") from None
            if isinstance(error, LabkitError | OSError):
                raise click.ClickException(str(error)) from error
            raise


def _summary(name: str) -> str:
    """The first sentence of a command's help, read without running its imports."""
    module = ast.parse(Path(__file__).with_name(f"{name}.py").read_bytes())
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    text = ast.get_docstring(functions["command"])
    return click.Command(name, help=text).get_short_help_str(limit=200)


@click.group(cls=_Commands)
@click.version_option(package_name="llm-labkit")
def main() -> None:
    """Learn what LLM traffic cost, where the time went and what went wrong."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape what it cannot encode, as stderr does
        sys.stdout.reconfigure(errors="backslashreplace")
