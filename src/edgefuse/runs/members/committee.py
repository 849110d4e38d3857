"""A fold's members together: fitting them, and from their outputs to one forecast with its interval."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edgefuse.runs.forecasts import NETWORK, Forecast, Nearest
from edgefuse.runs.members.boosting import Boosting
from edgefuse.runs.members.calibration import Calibration
from edgefuse.runs.members.censoring import with_bounds_imputed
from edgefuse.runs.members.description import Description
from edgefuse.runs.members.inherited import EARLIER, Inherited
from edgefuse.runs.members.intervals import NORMAL_QUANTILE, Interval
from edgefuse.runs.members.kernel import Kernel
from edgefuse.runs.members.linear import Linear
from edgefuse.runs.members.member import Candidate, Labels, Member, Model, matching_targets, output_columns
from edgefuse.runs.members.neighbours import Neighbours
from edgefuse.runs.members.trees import Trees
from edgefuse.runs.members.weights import member_weights
from edgefuse.training import Objective

MEMBERS: Mapping[str, type[Member]] = {"kernel": Kernel, "trees": Trees, "linear": Linear, "boosting": Boosting}

# Of an unfamiliar row, no more is known than how the training rows' values spread.
UNFAMILIAR_HALF_WIDTH = NORMAL_QUANTILE
LEAST_WEIGHT = 1e-9  # so that the cheap members have a mix of their own even where the network took all the weight

Outputs = dict[str, np.ndarray]  # by member, [rows, width]


def fit_members(names: Sequence[str], description: Description, labels: Labels) -> Iterator[Candidate]:
    """Fits the cheap members with these names, one after another."""
    exact = with_bounds_imputed(labels, MEMBERS[names[0]], description)
    for name in names:
        member, held_out = MEMBERS[name].fit(description, exact)
        # A row has no held-out output for a target that it lacks, but the validation rows' forecast must be whole.
        if (gaps := np.isnan(held_out) & (labels.fold_of_row == 0)[:, None]).any():
            rows = gaps.any(1)
            held_out[gaps] = member.outputs(description[rows])[gaps[rows]]
        yield Candidate(name, member, held_out)


@dataclass(frozen=True, eq=False)
class Committee:
    """All that a fold predicts with, but for its networks. Members are mixed as logits and standardised numbers."""

    members: dict[str, Model]  # the cheap ones
    calibrations: dict[str, Calibration]  # for those and the network
    weights: dict[str, np.ndarray]  # [targets] for each
    mix_calibration: Calibration
    intervals: list[Interval | None]  # for each target that is a number
    cross_validated: list[str]  # the members whose errors and disagreement shaped the intervals
    neighbours: Neighbours | None

    @classmethod
    def fit(
        cls,
        cheap: Sequence[Candidate],
        networks: Tensor,
        labels: Labels,
        search: tuple[Neighbours, Nearest] | None,
        *,
        calibrates: bool,
    ) -> tuple[Committee, Forecast]:
        """The committee, and its held-out forecast of the validation rows.

        `networks` has their predictions of the validation rows, [models, rows, width], and `search` is what
        `Neighbours.fit` gives.
        """
        members, held_out = {each.name: each.model for each in cheap}, {each.name: each.held_out for each in cheap}
        (neighbours, nearest), is_validation = search or (None, None), labels.fold_of_row == 0
        if len(networks):
            held_out[NETWORK] = np.full((len(is_validation), labels.objective.width), np.nan)
            held_out[NETWORK][is_validation] = _as_outputs(labels.objective, networks.mean(0))

        none = Calibration.none(labels.objective.width)
        calibrations = {
            name: Calibration.fit(outputs, labels, are_logits=name in (NETWORK, EARLIER)) if calibrates else none
            for name, outputs in held_out.items()
        }
        calibrated = {name: calibrations[name](outputs) for name, outputs in held_out.items()}
        weights = _weights(calibrated, labels)
        mixed = _mixed(labels.objective, calibrated, weights)
        last = Calibration.fit(mixed, labels, are_logits=True) if len(weights) > 1 else none
        cross_validated = list(members if len(labels.folds) > 1 else held_out)
        committee = cls(members, calibrations, weights, last, [], cross_validated, neighbours)
        committee = replace(committee, intervals=committee._fit_intervals(calibrated, labels, nearest))

        outputs = {name: rows[is_validation] for name, rows in held_out.items()}
        nearest = nearest and nearest[np.flatnonzero(is_validation)]
        return committee, committee._forecast(labels.objective, outputs, networks, nearest)

    @property
    def needs_description(self) -> bool:
        return bool(self.members or self.neighbours)

    def forecast(self, objective: Objective, networks: Tensor, description: Description | None) -> Forecast:
        """For new rows, given the networks' predictions of them."""
        outputs, nearest = {}, None
        if description is not None:
            outputs = {name: member.outputs(description) for name, member in self.members.items()}
            nearest = self.neighbours.nearest(description) if self.neighbours else None
        if len(networks):
            outputs[NETWORK] = _as_outputs(objective, networks.mean(0))
        return self._forecast(objective, outputs, networks, nearest)

    def handed_on(self, own: Objective, new: Objective) -> Inherited | None:
        """The cheap members as one model for the `new` targets, if they have learned them all."""
        matches = matching_targets(own, new)
        if not self.members or len(matches) < len(new.targets):
            return None
        columns, slopes, offsets = list[int](), list[float](), list[float]()
        for before, own_columns, target, _ in matches:
            columns += range(own_columns.start, own_columns.stop)
            slopes += [before.scale / target.scale] * target.width
            offsets += [(before.mean - target.mean) / target.scale] * target.width
        shares = _shares(own, {name: self.weights[name] + LEAST_WEIGHT for name in self.members})
        own_slopes = shares * [self.calibrations[name].slopes for name in self.members]
        own_offsets = (shares * [self.calibrations[name].offsets for name in self.members]).sum(0)
        in_new_scales = own_slopes[:, columns] * slopes, own_offsets[columns] * slopes + offsets
        return Inherited(list(self.members.values()), np.array(columns), *in_new_scales)

    def _forecast(self, objective: Objective, outputs: Outputs, networks: Tensor, nearest: Nearest | None) -> Forecast:
        calibrated = {name: self.calibrations[name](rows) for name, rows in outputs.items()}
        mixed = self.mix_calibration(_mixed(objective, calibrated, self.weights))
        mean = objective.predict(torch.from_numpy(mixed))
        lower, upper = torch.full((2, len(mixed), len(objective.targets)), torch.nan, dtype=torch.float64)
        least = 0 if nearest is None else UNFAMILIAR_HALF_WIDTH * nearest.is_unfamiliar
        for index, (target, columns) in enumerate(zip(objective.targets, output_columns(objective), strict=True)):
            if interval := self.intervals[index]:
                standardised = np.maximum(interval.half_widths(self._cues(calibrated, columns.start, nearest)), least)
                middle, half_width = mean[:, columns.start], torch.from_numpy(standardised) * target.scale
                lower[:, index], upper[:, index] = middle - half_width, middle + half_width
        members = {name: objective.predict(torch.from_numpy(rows)) for name, rows in calibrated.items()}
        return Forecast(mean, members, networks, lower, upper, nearest)

    def _fit_intervals(self, calibrated: Outputs, labels: Labels, nearest: Nearest | None) -> list[Interval | None]:
        """The network has held-out errors only on the validation rows, which may be fifty. So the cross-validated
        members' errors shape an interval, and the validation rows tell only how much the network shrinks them.
        """
        own_weights = {name: self.weights[name] + LEAST_WEIGHT for name in self.cross_validated}
        without, with_all = (_mixed(labels.objective, calibrated, weights) for weights in (own_weights, self.weights))
        intervals: list[Interval | None] = []
        for (target, columns, values), bounds in zip(labels.by_target(), labels.bounds.T, strict=True):
            if target.classes:
                intervals.append(None)
                continue
            errors, final_errors = (np.abs(mixed[:, columns.start] - values) for mixed in (without, with_all))
            rows, validation = (np.isfinite(some) & (bounds == 0) for some in (errors, final_errors))
            ratio = (final_errors[validation].sum() + 1e-12) / (errors[validation].sum() + 1e-12)
            cues = self._cues(calibrated, columns.start, nearest)
            interval = Interval.fit(cues[rows], ratio * errors[rows])
            if labels.is_by_date:
                latest = validation & (labels.fold_of_row == 0)
                interval = interval.widened_for(cues[latest], final_errors[latest])
            intervals.append(interval)
        return intervals

    def _cues(self, calibrated: Outputs, column: int, nearest: Nearest | None) -> np.ndarray:
        """What tells how large a row's error may be; see `Interval`."""
        each = np.stack([calibrated[name][:, column] for name in self.cross_validated])
        cues = [each.mean(0), *([np.sqrt(each.std(0))] if len(each) > 1 else [])]
        return np.column_stack(cues if nearest is None else [*cues, 1 - nearest.similarity])


def _weights(calibrated: Outputs, labels: Labels) -> dict[str, np.ndarray]:
    by_target = [
        member_weights([outputs[:, columns] for outputs in calibrated.values()], values, bounds)
        for (_, columns, values), bounds in zip(labels.by_target(), labels.bounds.T, strict=True)
    ]
    return dict(zip(calibrated, np.transpose(by_target), strict=True))


def _mixed(objective: Objective, calibrated: Outputs, weights: dict[str, np.ndarray]) -> np.ndarray:
    """The weighted mean of the members that `weights` names."""
    return (_shares(objective, weights)[:, None] * [calibrated[name] for name in weights]).sum(0)


def _shares(objective: Objective, weights: dict[str, np.ndarray]) -> np.ndarray:
    """[members, width], adding up to 1 for each output."""
    by_column = np.repeat(list(weights.values()), [target.width for target in objective.targets], axis=1)
    return by_column / by_column.sum(0)


def _as_outputs(objective: Objective, predicted: Tensor) -> np.ndarray:
    """Undoes `Objective.predict`."""
    parts = objective.by_target(predicted)
    return torch.cat([p.clamp(min=1e-300).log() if t.classes else (p - t.mean) / t.scale for t, p in parts], 1).numpy()
