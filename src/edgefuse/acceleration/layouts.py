"""e3nn keeps each irreducible representation as [channels, components]. Kernels want the channels last."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Runs = tuple[tuple[int, int], ...]  # the channels and components of neighbouring entries that have equal components


class Layout:
    """The entries of some irreps, as rows of `unit` channels. Neighbours of one size are transposed together."""

    def __init__(self, irreps: Any, unit: int) -> None:
        entries, runs = [(entry.mul, entry.ir.dim) for entry in irreps], []
        self._first: list[int] = []  # the row that holds each entry's first channels of its first component
        self._step: list[int] = []  # from one of its components to the next
        start = 0
        for components, group in itertools.groupby(entries, lambda entry: entry[1]):
            *offsets, channels = itertools.accumulate((channels for channels, _ in group), initial=0)
            self._first += [start + offset // unit for offset in offsets]
            self._step += [channels // unit] * len(offsets)
            start += components * channels // unit
            runs += [(channels, components)] if channels else []
        self.runs: Runs = tuple(runs)
        self.rows = start

    def row(self, entry: int, component: int, block: int) -> int:
        """That which holds the entry's channels from `block * unit` on."""
        return self._first[entry] + component * self._step[entry] + block


def split_runs(x: Tensor, runs: Runs) -> list[Tensor]:
    """From e3nn's [rows, features] to [rows, components, channels] for each run."""
    parts = x.split([channels * components for channels, components in runs], 1)
    return [part.unflatten(1, run).transpose(1, 2) for part, run in zip(parts, runs, strict=True)]


def join_runs(parts: Sequence[Tensor]) -> Tensor:
    """The way back."""
    return torch.cat([part.transpose(1, 2).contiguous().flatten(1) for part in parts], 1)


def channels_last(x: Tensor, runs: Runs, unit: int) -> Tensor:
    return torch.cat([part.contiguous().flatten(1) for part in split_runs(x, runs)], 1).unflatten(1, (-1, unit))


def channels_first(x: Tensor, runs: Runs) -> Tensor:
    parts = x.flatten(1).split([channels * components for channels, components in runs], 1)
    return join_runs([part.unflatten(1, run[::-1]) for part, run in zip(parts, runs, strict=True)])
