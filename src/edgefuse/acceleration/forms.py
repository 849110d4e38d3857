"""A function of rows that stands in for a layer. It fuses into messages on the edges, and into one call on nodes."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from edgefuse.engine.compiler.ir import power_of_two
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

    The first `with_rows` operands have a row for each node or edge, and the others are weights. If
    that is 0, `function` gathers and scatters by itself.
    `operands` raises `Unsupported` for arguments that `function` can't take. Random ones with `probe_shapes` it can;
    a tensor in place of a shape is passed as it is.
    """

    def __init__(
        self,
        function: Callable[..., Tensor],
        operands: Callable[..., Sequence[Tensor]],
        probe_shapes: Sequence[tuple[int, ...] | Tensor],
        width: int,
        with_rows: int,
    ) -> None:
        self.function, self.operands, self.probe_shapes, self._width = function, operands, probe_shapes, width
        self._with_rows, self._on_nodes = with_rows, fused(function)

    def run(self, capture: Any, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        try:
            first, *others = self.operands(module, *args, **kwargs)
        except (TypeError, AttributeError) as error:
            raise Unsupported(f"these arguments are not supported ({error})") from error
        with no_overrides():
            if any((x.is_floating_point() and x.dtype != first.dtype) or x.device != first.device for x in others):
                raise Unsupported("its operands differ in dtype or device")
            deferred = next((x for x in (first, *others) if isinstance(x, Recorded)), None)
            first = capture.on_edges(first, self._width) if capture and deferred is None and self._with_rows else first
            deferred = first if isinstance(first, Recorded) else deferred
        if deferred is None or not self._with_rows:
            return self._on_nodes(first, *others)
        return _on_edges(deferred.topology, self.function, self._with_rows, first, *others)


@single_step
def _on_edges(g: Topology, function: Callable[..., Tensor], with_rows: int, *operands: Tensor) -> Tensor:
    return function(*[on_edges(g, x) for x in operands[:with_rows]], *operands[with_rows:])


def occurring(elements: Tensor) -> Tensor | None:
    """The columns of [atoms, elements] that aren't all zero, or None to take all. There are a power of two of them."""
    if type(elements) is not Tensor or not elements.is_cpu or elements.requires_grad:
        return None
    occurs = elements.any(0)
    return occurs.argsort(descending=True, stable=True)[: power_of_two(int(occurs.sum()))]


def check_rows(*pairs: tuple[Tensor, tuple[int, ...]]) -> None:
    """Each tensor must have rows of that shape, and all as many."""
    with no_overrides():
        if any(x.shape != (len(pairs[0][0]), *shape) or not x.numel() for x, shape in pairs):
            raise Unsupported("its operands don't have one axis of rows in common")
