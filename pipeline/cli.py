"""The `augreg` command. Exit status: 0 success, 1 a cell or the run failed, 2 invalid input."""

import errno
import io
import signal
import sys
from importlib.metadata import distribution, version
from typing import Annotated, NoReturn

import typer

from augreg.pipeline.commands import (
    clean,
    evaluate,
    export,
    init,
    lineage,
    mistakes,
    plan,
    predict,
    preview,
    push,
    recipe,
    results,
    run,
    studies,
    verdict,
    view,
)
from augreg.pipeline.environment import silence_metadata_logging
from augreg.pipeline.warnings import warn
from augreg.schemas.errors import InputError, RunError

app = typer.Typer(
    help="On your images, do weight decay and dropout add anything once you augment?\n\n"
    "Start with: augreg run demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# In the order of `--help`. Each command is named after its module.
for module in (
    run,
    plan,
    verdict,
    results,
    view,
    mistakes,
    lineage,
    studies,
    predict,
    push,
    evaluate,
    export,
    recipe,
    preview,
    init,
    clean,
):
    app.command(module.__name__.rpartition(".")[2])(module.main)
# Packages in higher layers register their commands as entry points.
for entry_point in distribution("augreg").entry_points.select(group="augreg.commands"):
    app.add_typer(entry_point.load(), name=entry_point.name)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"augreg {version('augreg')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Declare the options that precede a command. Their callbacks handle them."""


def _exit_with_error(message: object, status: int) -> NoReturn:
    warn(str(message))
    sys.exit(status)


def main() -> None:
    """Run the command in `sys.argv`, and convert expected errors to a message and exit status."""
    silence_metadata_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        app()
    except InputError as error:
        _exit_with_error(error, 2)
    except RunError as error:
        _exit_with_error(error, 1)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = "the disk is full. Finished work is safe: free some space and run again."
            _exit_with_error(message, 1)
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else error, 2)
    except Exception as error:
        from ml_metadata.errors import StatusError

        if not isinstance(error, StatusError):
            raise
        _exit_with_error(f"the metadata database failed: {' '.join(str(error).split())}", 1)
