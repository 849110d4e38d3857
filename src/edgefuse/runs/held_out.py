"""Fitting a fold's members, and which rows are held out in turn to weigh them. No test row takes part."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from edgefuse.runs.earlier import Earlier
from edgefuse.runs.forecasts import Forecast
from edgefuse.runs.kind import Fitted
from edgefuse.runs.members.committee import MEMBERS, Committee, fit_members
from edgefuse.runs.members.description import Description
from edgefuse.runs.members.member import Labels
from edgefuse.runs.members.neighbours import Neighbours
from edgefuse.runs.notes import log
from edgefuse.runs.problem import Problem
from edgefuse.runs.progress import progress_bar
from edgefuse.runs.splits import Split
from edgefuse.training import Objective

INNER_FOLDS = 9  # of the training rows, so that each is about as large as the validation rows are
MOST_ROWS_OF_A_GRAPH = 200_000  # that its cheap members train on, which bounds their memory
ENOUGH_ROWS = 2000  # more held-out rows than this would cost time and change little


def fit_committee(
    problem: Problem,
    split: Split,
    fitted: Fitted,
    objective: Objective,
    networks: Tensor,
    *,
    members: Sequence[str],
    earlier: Earlier | None,
    seed: int,
    shows_progress: bool,
) -> tuple[Committee, Forecast, Description | None]:
    """The fold's committee, its held-out forecast of the validation rows, and the description of all examples.

    `networks` has their predictions of the validation rows, and `objective` is fitted.
    """
    kind, examples = problem.kind, problem.examples
    members, smiles = _affordable(members, objective, has_network=len(networks) > 0), kind.compounds(examples)
    description = kind.describe(examples, fitted) if members or smiles else None
    train = split["train"] if description is not None else split["train"][:0]
    if kind.is_one_graph and len(train) > MOST_ROWS_OF_A_GRAPH:
        train = np.sort(np.random.default_rng(seed).choice(train, MOST_ROWS_OF_A_GRAPH, replace=False))
    rows, fold_of_row = np.concatenate([split["validation"], train]), np.zeros(len(split["validation"]), np.int64)
    wanted = ENOUGH_ROWS - len(fold_of_row) if members and not kind.is_one_graph else 0
    inner = _inner_folds(problem, train, wanted, seed)
    values = objective.standardise(problem.values[rows]).double().numpy()
    bounds, fold_of_row = problem.bounds[rows].numpy(), np.append(fold_of_row, inner)
    labels = Labels(objective, values, bounds, fold_of_row, seed, problem.is_by_date)
    cheap, search = [], None
    if description is not None and members:
        if earlier:
            keys = kind.groups(examples, "random")
            cheap += earlier.members(objective, (keys[row] for row in rows), description[rows])
        title = " and ".join(members).capitalize() if shows_progress else None
        with progress_bar(title, len(members), "models") as bar:
            for member in fit_members(members, description[rows], labels):
                cheap.append(member)
                bar.update()
    if description is not None and smiles:
        ids = kind.ids(examples, rows.tolist())
        own, before = [smiles[row] for row in rows], earlier.neighbours if earlier else None
        search = Neighbours.fit(description[rows], own, ids, labels.fold_of_row, before)
    calibrates = bool(members if kind.is_one_graph else kind.members)
    return *Committee.fit(cheap, networks, labels, search, calibrates=calibrates), description


def _affordable(members: Sequence[str], objective: Objective, has_network: bool) -> list[str]:
    for name in members:
        if objective.width > (most := MEMBERS[name].most_outputs):
            cause = (
                f"the model {name!r} takes up to {most} classes and numbers in all, and these are {objective.width:,}"
            )
            if not has_network:
                raise ValueError(cause)
            log.warning(f"As {cause}, it is left out.")
    return [name for name in members if objective.width <= MEMBERS[name].most_outputs]


def _inner_folds(problem: Problem, train: np.ndarray, rows_wanted: int, seed: int) -> np.ndarray:
    """Each training row's fold from 1, or -1 if it isn't held out.

    Groups stay together as they do in the split, so that the folds are as hard as the test.
    """
    if rows_wanted <= 0 or problem.splitter is None:
        return np.full(len(train), -1)
    groups, group_of_row = np.unique(problem.splitter.groups[train], return_inverse=True)
    folds = 1 + np.random.default_rng(seed).permutation(len(groups))[group_of_row] % INNER_FOLDS
    if problem.inputs is not None:  # a row whose copy is in another group would be too easy
        folds_of_input = defaultdict(set)
        for row, fold in zip(train.tolist(), folds.tolist(), strict=True):
            folds_of_input[problem.inputs[row]].add(fold)
        folds[[len(folds_of_input[problem.inputs[row]]) > 1 for row in train.tolist()]] = -1
    held_out = np.bincount(folds[folds > 0], minlength=1).cumsum()
    return np.where(folds <= np.searchsorted(held_out, rows_wanted), folds, -1)
