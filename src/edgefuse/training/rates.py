"""Learning-rate schedules. Each maps the share of the run that is done, from 0 to 1, to a factor on the rate.

So a schedule keeps its shape when the number of epochs changes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

Rate = Callable[[float], float]


@dataclass(frozen=True)
class Halving:
    """The run has `stages` of equal length, each at half the rate of the one before."""

    stages: int

    def __call__(self, done: float) -> float:
        return 0.5 ** math.floor(done * self.stages)


@dataclass(frozen=True)
class WarmCosine:
    """A straight rise from a tenth of the rate over the first `warmup` of the run, then half a cosine down to 0."""

    warmup: float = 0.05

    def __call__(self, done: float) -> float:
        if done < self.warmup:
            return 0.1 + 0.9 * done / self.warmup
        return (1 + math.cos(math.pi * (done - self.warmup) / (1 - self.warmup))) / 2
