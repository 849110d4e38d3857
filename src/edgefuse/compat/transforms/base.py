"""What all transforms are: functions from a graph to a graph, as objects that hold their options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgefuse.graphs.structure import Graph


class BaseTransform:
    def __call__(self, g: Graph) -> Graph:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(g)")


@dataclass(eq=False)
class Compose(BaseTransform):
    transforms: Sequence[Callable[[Graph], Graph]]

    def __call__(self, g: Graph) -> Graph:
        for transform in self.transforms:
            g = transform(g)
        return g
