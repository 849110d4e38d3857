"""The option `--dataset` of DGL's example programs."""

from argparse import ArgumentParser, Namespace

from edgefuse.common.errors import InvalidValueError
from edgefuse.compat.datasets.archives import RedditDataset
from edgefuse.compat.datasets.citations import CitationGraphDataset
from edgefuse.compat.dgl_dataset import DGLDataset
from edgefuse.data.sets.planetoid import PLANETOID

NAMES = (*PLANETOID, "reddit", "reddit-self-loop")


def register_data_args(parser: ArgumentParser) -> None:
    parser.add_argument("--dataset", help=f"one of {', '.join(NAMES)}")


def load_data(args: Namespace) -> DGLDataset:
    """The data set that `args.dataset` names."""
    if args.dataset in PLANETOID:
        return CitationGraphDataset(args.dataset)
    if str(args.dataset).startswith("reddit"):
        return RedditDataset(self_loop="self-loop" in args.dataset)
    raise InvalidValueError(f"--dataset must be one of {NAMES}, got {args.dataset!r}")
