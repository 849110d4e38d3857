"""An earlier run's cheap members, as one member of a run that goes on from it. They can't go on training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgefuse.runs.members.description import Description
from edgefuse.runs.members.member import Model

EARLIER = "earlier"  # its name among the members


@dataclass(frozen=True, eq=False)
class Inherited(Model):
    """outputs = Σ_m slopes[m] · members[m].outputs[:, columns] + offsets"""

    members: list[Model]
    columns: np.ndarray  # [width]: where the earlier run has each of this run's outputs
    slopes: np.ndarray  # [members, width]: each one's weight and calibration, and the change of the targets' scales
    offsets: np.ndarray  # [width]

    def outputs(self, description: Description) -> np.ndarray:
        each = np.stack([member.outputs(description)[:, self.columns] for member in self.members])
        return (self.slopes[:, None] * each).sum(0) + self.offsets
