"""Reading the command line and running the command that it names."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version

from edgefuse.cli import train

INTERRUPTED = 130  # what shells report for Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="edgefuse", description="Graph neural networks on fused kernels.")
    parser.add_argument("--version", action="version", version=f"edgefuse {version('edgefuse')}")
    train.add_command(parser.add_subparsers(title="commands", metavar="command", required=True))
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
