"""A function of rows that stands in for a layer. It fuses into messages on the edges, and into one call on nodes."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from edgefuse.engine.core import on_edges
from edgefuse.engine.fusing import single_step
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.recording.scope import Recorded
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_internals import no_overrides

PROBE_ROWS = 3


class Form:
    """`function(*operands(module, *arguments))` is the layer's result. Its rows are `width` wide.

    `operands` raises `Unsupported` for arguments that `function` can't take. Arguments with `probe_shapes` it can.
    """

    def __init__(
        self,
        function: Callable[..., Tensor],
        operands: Callable[..., Sequence[Tensor]],
        probe_shapes: Sequence[tuple[int, ...]],
        width: int,
    ) -> None:
        self.function, self.operands, self.probe_shapes, self._width = function, operands, probe_shapes, width
        self._on_nodes = fused(function)

    def run(self, capture: Any, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        try:
            first, *others = self.operands(module, *args, **kwargs)
        except (TypeError, AttributeError) as error:
            raise Unsupported(f"these arguments are not supported ({error})") from error
        with no_overrides():
            if any(x.dtype != first.dtype or x.device != first.device for x in others):
                raise Unsupported("its operands differ in dtype or device")
            deferred = next((x for x in (first, *others) if isinstance(x, Recorded)), None)
            first = capture.on_edges(first, self._width) if capture and deferred is None else first
            deferred = first if isinstance(first, Recorded) else deferred
            has_rows = [x.dim() > 1 and len(x) == len(first) for x in others]
        if deferred is None:
            return self._on_nodes(first, *others)
        return _on_edges(deferred.topology, self.function, (True, *has_rows), first, *others)


@single_step
def _on_edges(g: Topology, function: Callable[..., Tensor], has_rows: Sequence[bool], *operands: Tensor) -> Tensor:
    return function(*[on_edges(g, x) if is_so else x for x, is_so in zip(operands, has_rows, strict=True)])


def check_rows(*pairs: tuple[Tensor, tuple[int, ...]]) -> None:
    """Each tensor must have rows of that shape, and all as many."""
    with no_overrides():
        if any(x.shape != (len(pairs[0][0]), *shape) or not x.numel() for x, shape in pairs):
            raise Unsupported("its operands don't have one axis of rows in common")
