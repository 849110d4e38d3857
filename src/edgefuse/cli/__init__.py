"""The `edgefuse` command."""

from edgefuse.cli.arguments import main

__all__ = ["main"]
