"""The commands, and how a failure ends them."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from typing import Annotated

import typer

from edgefuse.cli import train
from edgefuse.cli.explain import explain
from edgefuse.cli.help import examples
from edgefuse.cli.inspect import inspect
from edgefuse.cli.parsing import SeveralValues
from edgefuse.cli.predict import predict
from edgefuse.cli.recommend import recommend
from edgefuse.common.cores import limit_threads

# What bad input raises. Anything else is a bug, and keeps its traceback.
REFUSALS = (ValueError, OSError, ModuleNotFoundError, FloatingPointError, MemoryError)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog=examples(
        train.EXAMPLES["molecules"],
        "predict run new.csv --out predictions.csv",
        "train --help",
    ),
)
app.add_typer(train.app, name="train")
app.command(cls=SeveralValues, epilog=examples("predict run new.csv --out predictions.csv"))(predict)
app.command(cls=SeveralValues, epilog=examples("explain run new.csv --lines 2 7 --out why.html"))(explain)
app.command(cls=SeveralValues, epilog=examples("recommend run --top 10 --out new_links.csv"))(recommend)
app.command(cls=SeveralValues, epilog=examples("inspect solubility.csv"))(inspect)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"edgefuse {version('edgefuse')}")
        raise typer.Exit


@app.callback()
def _edgefuse(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train models on molecules, texts and graphs, score them, and predict with them."""


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status: 1 for bad input, 2 for bad arguments, 130 after Ctrl-C."""
    limit_threads()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", str(not sys.stderr.isatty()))
    if isinstance(sys.stdout, TextIOWrapper):  # a class may have a name that its encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(argv, prog_name="edgefuse")
        finally:
            _flush_output()
    except SystemExit as end:
        return int(end.code or 0)
    except REFUSALS as error:
        print(f"Error: {_message(error)}", file=sys.stderr)
        return 1
    return 0


def _flush_output() -> None:
    """Here, so that a full disk is an error like any other, and Python doesn't try again as it exits."""
    try:
        print(end="", flush=True)
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()
        raise OSError(error.errno, error.strerror, "standard output") from None


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or "out of memory"
