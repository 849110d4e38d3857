"""A run's models, with all that they need to predict."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import edgefuse.models
from edgefuse.formats.files import DataError, PathLike
from edgefuse.runs.folder import UNFINISHED, is_finished
from edgefuse.runs.forecasts import NETWORK, Forecast
from edgefuse.runs.kind import Examples, Fitted, Kind, Maker
from edgefuse.runs.kinds import KINDS
from edgefuse.runs.members.committee import Committee
from edgefuse.runs.members.storing import put_together, take_apart
from edgefuse.runs.storage import FORMAT, RESULT, RUN, read_json, read_tensors, write_json, write_tensors
from edgefuse.training import Objective, Recipe, Target
from edgefuse.training.feeds import Device, in_batches


@dataclass(frozen=True, eq=False)
class Fold:
    """What was fitted on one split's training rows: the targets' scales, the features' and the models."""

    objective: Objective
    fitted: Fitted
    models: list[nn.Module]  # the networks
    batch_size: int | None
    committee: Committee | None  # a run of version 0.1.0 has none

    @property
    def weights(self) -> dict[str, list[float]]:
        """Each member's weight in each target's prediction."""
        if self.committee is None:
            return {NETWORK: [1.0] * len(self.objective.targets)}
        return {name: weights.tolist() for name, weights in self.committee.weights.items()}

    def forecast(self, kind: Kind, examples: Examples, device: Device = "cpu") -> Forecast:
        """What this fold predicts for `examples`. Its networks must be on `device`."""
        rows, predicted = torch.arange(len(examples.rows)), []
        if self.models:
            feed = kind.feed(examples, self.fitted, torch.device(device)).to(device)
            outputs = (in_batches(partial(feed.outputs, model), rows, self.batch_size) for model in self.models)
            predicted = list(map(self.objective.predict, outputs))
        networks = stacked(predicted, len(rows), self.objective)
        if self.committee is None:
            return Forecast(networks.mean(0), {NETWORK: networks.mean(0)}, networks)
        description = kind.describe(examples, self.fitted) if self.committee.needs_description else None
        return self.committee.forecast(self.objective, networks, description)


def stacked(predicted: list[Tensor], rows: int, objective: Objective) -> Tensor:
    """[models, rows, width], also of no models."""
    return torch.stack(predicted) if predicted else torch.empty(0, rows, objective.width, dtype=torch.float64)


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run, as `train` and `load` return it and `predict` takes it.

    `result` is the dict in its result.json, with the scores under "test". `folder` is where it is stored.
    """

    folder: Path
    result: dict[str, Any]
    kind: Kind
    folds: list[Fold]
    batch_size: int | None

    @property
    def models(self) -> list[nn.Module]:
        """The trained networks: each of the ensemble, fold after fold."""
        return [model for fold in self.folds for model in fold.models]

    def forecast(self, examples: Examples, device: Device = "cpu") -> Forecast:
        """The mean of what the folds predict for `examples`, as `kind.stream` gives them."""
        return Forecast.mean_of([fold.forecast(self.kind, examples, device) for fold in self.folds])

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, test={self.result['test']})"


def save(run: Run, plan: dict[str, Any], recipe: Recipe) -> None:
    for number, model in enumerate(run.models, 1):
        write_tensors(_model_file(run.folder, number), model.state_dict())
    folds = [_save_fold(fold, run.folder, number) for number, fold in enumerate(run.folds, 1)]
    write_json(run.folder / RESULT, run.result)
    fields = {"plan": plan, "model": model_fields(recipe.model), "batch_size": run.batch_size, "folds": folds}
    write_json(run.folder / RUN, fields, FORMAT)


def load(folder: PathLike, model: Maker | Recipe | None = None) -> Run:
    """Opens the run in `folder`, on the CPU. A run holds no code: if it trained a `model` of yours, pass that again."""
    folder = Path(folder).expanduser()
    if not folder.exists():
        raise DataError(folder, None, "expected the folder of a run, but there is no such folder")
    if not is_finished(folder):
        unfinished = (folder / UNFINISHED).exists()
        cause = "the run is unfinished; train again with --resume" if unfinished else "expected the folder of a run"
        raise DataError(folder, None, cause)
    stored = read_json(folder / RUN)
    try:
        maker = model.model if isinstance(model, Recipe) else model or maker_from(stored["model"])
        kind_class = KINDS[stored["plan"]["kind"]]
        options = dict.fromkeys(kind_class.paths, "") | stored["plan"]["options"]
        kind = kind_class(**options, missing=tuple(stored["plan"].get("missing") or ())).at(folder)
        folds = [_load_fold(folder, stored, index, kind, maker) for index in range(len(stored["folds"]))]
        return Run(folder, read_json(folder / RESULT), kind, folds, stored["batch_size"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise DataError(folder / RUN, None, f"it is damaged, or doesn't fit the model: {error}") from error


def model_fields(maker: Maker) -> dict[str, Any] | None:
    """Its class and all its arguments, so that later defaults change nothing. None for a user's own model."""
    made = getattr(maker, "func", maker)
    name = getattr(made, "__name__", "")
    is_ours = name in edgefuse.models.__all__ and made is getattr(edgefuse.models, name)
    if not is_ours or getattr(maker, "args", False):
        return None
    arguments = {key: p.default for key, p in signature(maker).parameters.items() if p.default is not p.empty}
    is_plain = all(isinstance(value, bool | int | float | str | None) for value in arguments.values())
    return {"class": name, "arguments": arguments} if is_plain else None


def maker_from(fields: dict[str, Any] | None) -> Maker:
    if fields is None:
        raise ValueError("the run's model is not one of edgefuse's; from Python, pass the `model` that trained it")
    if fields["class"] not in edgefuse.models.__all__:
        raise ValueError(f"edgefuse has no model {fields['class']!r}")
    return partial(getattr(edgefuse.models, fields["class"]), **fields["arguments"])


def _save_fold(fold: Fold, folder: Path, number: int) -> dict[str, Any]:
    if tensors := {name: value for name, value in fold.fitted.items() if isinstance(value, Tensor)}:
        write_tensors(folder / f"fitted-{number}.safetensors", tensors)
    checksum = None
    if fold.committee is not None:
        layout, arrays = take_apart(fold.committee)
        write_tensors(folder / f"members-{number}.safetensors", arrays)
        write_json(folder / f"members-{number}.json", {"committee": layout}, FORMAT)
        checksum = _checksum(layout)
    fitted = {name: value for name, value in fold.fitted.items() if name not in tensors}
    targets = [asdict(target) for target in fold.objective.targets]
    return {
        "targets": targets,
        "fitted": fitted,
        "tensors": [*tensors],
        "networks": len(fold.models),
        "members": checksum,
    }


def _load_fold(folder: Path, run: dict[str, Any], index: int, kind: Kind, maker: Maker) -> Fold:
    stored, committee = run["folds"][index], None
    fitted = stored["fitted"] | (read_tensors(folder / f"fitted-{index + 1}.safetensors") if stored["tensors"] else {})
    objective = Objective([Target(**target) for target in stored["targets"]])
    size = stored.get("networks", run["plan"]["ensemble"])
    maker = maker_from(fitted["network"]) if "network" in fitted else maker  # the one that this fold chose
    with torch.random.fork_rng([]):
        models = [kind.build(maker, fitted, objective.width).eval() for _ in range(size)]
    for number, model in enumerate(models, index * size + 1):
        model.load_state_dict(read_tensors(_model_file(folder, number)))
    if stored.get("members"):
        layout = read_json(file := folder / f"members-{index + 1}.json")["committee"]
        if _checksum(layout) != stored["members"]:  # LightGBM may crash on a damaged model
            raise DataError(file, None, "the file is damaged, or from another run")
        committee = put_together(layout, read_tensors(folder / f"members-{index + 1}.safetensors"))
    return Fold(objective, fitted, models, run["batch_size"], committee)


def _checksum(layout: Any) -> str:
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()


def _model_file(folder: Path, number: int) -> Path:
    return folder / f"model-{number}.safetensors"
