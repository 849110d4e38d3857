"""Predictions as the columns of a table, in the user's own names and units."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from edgefuse.runs.forecasts import Forecast
from edgefuse.training import Objective, Target

Columns = dict[str, np.ndarray | list[str]]


def prediction_columns(objective: Objective, forecast: Forecast) -> Columns:
    """Each target's prediction, with its probabilities or its interval, and then the nearest training compound."""
    columns = dict(_columns(objective, forecast))
    if nearest := forecast.nearest:
        columns |= {"nearest_smiles": nearest.smiles, "nearest_id": nearest.ids}
        columns["nearest_similarity"] = nearest.similarity.round(3)
        columns["unfamiliar"] = ["yes" if is_unfamiliar else "no" for is_unfamiliar in nearest.is_unfamiliar]
    return columns


def spread_out(columns: Columns, rows: np.ndarray, count: int) -> Columns:
    """Columns of `count` cells, which are empty but for these `rows`."""
    spread: Columns = {}
    for name, cells in columns.items():
        full = np.full(count, "", object) if isinstance(cells, list) else np.full(count, np.nan, cells.dtype)
        full[rows] = cells
        spread[name] = full.tolist() if isinstance(cells, list) else full
    return spread


def _columns(objective: Objective, forecast: Forecast) -> Iterator[tuple[str, np.ndarray | list[str]]]:
    by_target = zip(objective.by_target(forecast.mean), objective.by_target(forecast.networks), strict=True)
    for index, ((target, mean), (_, networks)) in enumerate(by_target):
        chosen = target.choose(mean)
        if target.classes:
            yield f"predicted_{target.name}", [target.classes[index] for index in chosen.tolist()]
            for label, probabilities in zip(target.classes, mean.T.float().numpy(), strict=True):
                yield f"probability_{target.name}_{label}", probabilities
        else:
            yield f"predicted_{target.name}", _in_own_units(target, mean[:, 0])
            if forecast.lower is not None and forecast.upper is not None:
                yield f"lower_{target.name}", _in_own_units(target, forecast.lower[:, index])
                yield f"upper_{target.name}", _in_own_units(target, forecast.upper[:, index])
        if len(networks) > 1:
            by_model = target.in_own_units(networks).numpy()[:, np.arange(len(chosen)), chosen.numpy()]
            yield f"spread_{target.name}", by_model.std(0, ddof=1).astype(np.float32)


def _in_own_units(target: Target, numbers: Tensor) -> np.ndarray:
    """With the digits that are significant when a float32 output is multiplied by the target's scale."""
    if target.log:
        return target.in_own_units(numbers).float().numpy()
    return numbers.numpy().round(6 - int(np.floor(np.log10(target.scale))))
