"""Going on from an earlier run: its networks' weights, its other members, and which rows they have learned."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.formats.tables import Table
from edgefuse.runs.currencies import check_currency, currencies_of
from edgefuse.runs.kind import Kind
from edgefuse.runs.members.description import Description
from edgefuse.runs.members.inherited import EARLIER
from edgefuse.runs.members.member import Candidate, matching_targets
from edgefuse.runs.members.neighbours import Neighbours
from edgefuse.runs.notes import log
from edgefuse.runs.settings import COMBINED, Settings
from edgefuse.runs.storage import RUN, read_json
from edgefuse.runs.trained import Fold, load, maker_from
from edgefuse.training import Objective, Recipe

RATE = 0.3  # times the usual learning rates, so that less is forgotten


@dataclass(frozen=True, eq=False)
class Earlier:
    """The first fold of the run that `Settings.start_from` names, and the recipe to go on with."""

    fold: Fold
    recipe: Recipe

    @classmethod
    def open(cls, kind: Kind, settings: Settings) -> Earlier | None:
        if settings.start_from is None:
            return None
        if not kind.members or kind.is_one_graph:
            raise ValueError(f"only runs on molecules and texts can start from another, and this is on {kind.name}")
        name, recipe = settings.recipe(kind)
        run = load(settings.start_from, None if settings.names_model else recipe)
        if run.kind.name != kind.name:
            raise ValueError(f"can't go on from a run on {run.kind.name} with {kind.name}")
        if not run.models or name in kind.members:
            raise ValueError("only a network can go on training, and one of the two runs has none")
        if settings.width or settings.layers:
            raise ValueError("the network keeps the earlier run's width and layers; leave those options out")
        if settings.names_model:
            stored = read_json(run.folder / RUN)
            network = stored["plan"]["model"] if stored["plan"]["model"] in kind.recipes else next(iter(kind.recipes))
            if name not in (COMBINED, network):
                raise ValueError(f"the earlier run's network is {network}, so it can't go on as {name}")
            recipe = replace(replace(settings, model=network).recipe(kind)[1], model=maker_from(stored["model"]))
        return cls(run.folds[0], recipe.slowed(RATE))

    def has_seen(self, objective: Objective, keys: Iterable[Hashable]) -> np.ndarray:
        """For each key, whether the earlier run learned one of these targets for it, so that it would be no test."""
        hashes = hashed(keys)
        if "seen" not in self.fold.fitted:
            log.warning("The earlier run doesn't say which rows it learned from. Any of them flatter the scores here.")
            return np.zeros(len(hashes), bool)
        is_seen = torch.isin(hashes, self.fold.fitted["seen"]).numpy()
        learned = {name.casefold() for name in self.fold.fitted["learned"]}
        shares_target = any(target.name.casefold() in learned for target in objective.targets)
        if is_seen.any():
            effect = (
                "so they are only trained on" if shares_target else "under other targets' names; they are tested too"
            )
            log.warning(f"The earlier run learned from {is_seen.sum():,} of these rows, {effect}.")
        return is_seen & shares_target

    def start(self, model: nn.Module, wider: nn.Module, objective: Objective, number: int) -> None:
        """Gives `model` an earlier one's weights. A new target's part of the last layer stays as it is.

        `wider` is such a model with one more output, which shows the weights that have a row for each output.
        """
        old, new = self.fold.models[number % len(self.fold.models)].state_dict(), model.state_dict()
        last_layer = [name for name, weight in wider.state_dict().items() if weight.shape != new[name].shape]
        biases = [name for name in last_layer if new[name].dim() == 1]
        for before, old_rows, target, rows in matching_targets(self.fold.objective, objective):
            for name in last_layer:  # the new rows have another mean and scale
                shift = (before.mean - target.mean) * (name in biases[-1:])
                new[name][rows] = (old[name][old_rows] * before.scale + shift) / target.scale
        model.load_state_dict(old | {name: new[name] for name in last_layer})

    def members(self, objective: Objective, keys: Iterable[Hashable], description: Description) -> list[Candidate]:
        """Its cheap members as one, unless they know other targets, or only rows that this run will learn again."""
        inherited = self.fold.committee and self.fold.committee.handed_on(self.fold.objective, objective)
        hashes = hashed(keys)
        if not inherited or torch.isin(self.fold.fitted["seen"], hashes).all():
            return []
        outputs = inherited.outputs(description)
        outputs[torch.isin(hashes, self.fold.fitted["seen"]).numpy()] = np.nan
        return [Candidate(EARLIER, inherited, outputs)]

    @property
    def neighbours(self) -> Neighbours | None:
        return self.fold.committee.neighbours if self.fold.committee else None


def record_of_learning(keys: Iterable[Hashable], objective: Objective, earlier: Earlier | None) -> dict[str, object]:
    """What a later run needs in `Fitted` to keep these rows, and those of the runs before, out of its test."""
    before = earlier.fold.fitted if earlier else {}
    seen = torch.cat([hashed(keys), before.get("seen", hashed([]))]).unique()
    return {"seen": seen, "learned": sorted({*before.get("learned", ()), *(t.name for t in objective.targets)})}


def target_currencies(table: Table, objective: Objective, earlier: Earlier | None) -> dict[str, str]:
    """By the targets' names in lower case. One that the `earlier` run learned keeps the currency that it had there."""
    names = [target.name for target in objective.targets if not target.classes]
    before = earlier.fold.fitted.get("target_currencies", {}) if earlier else {}
    kept = {name: before[name.casefold()] for name in names if name.casefold() in before}
    for name, currency in kept.items():
        check_currency(table, name, currency)
    return {name.casefold(): currency for name, currency in (currencies_of(table, names) | kept).items()}


def hashed(keys: Iterable[Hashable]) -> Tensor:
    digests = b"".join(hashlib.blake2b(str(key).encode(), digest_size=8).digest() for key in keys)
    return torch.from_numpy(np.frombuffer(digests, "<i8").astype(np.int64))
