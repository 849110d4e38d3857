"""The `edgefuse` command. Its modules import PyTorch only once a command runs, so that `--help` is quick."""

from edgefuse.cli.app import main

__all__ = ["main"]
