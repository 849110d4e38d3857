"""What a deferred value will compute."""

import weakref
from collections.abc import Iterable

from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.execution import macros, planner
from edgefuse.engine.execution.endpoints import Endpoints, Table, are_open
from edgefuse.engine.execution.programs import Formula
from edgefuse.engine.modes import state
from edgefuse.engine.recording.scope import Scope
from edgefuse.engine.topology import EDGE, Topology
from edgefuse.engine.torch_internals import saved_tensor_hooks

DELIBERATE = "it is quicker to store"  # which is no failure to fuse


class Expression:
    """A node that no other value has, with the contents of its scope, to which nothing may be added afterwards."""

    def __init__(self, node: Node, scope: Scope) -> None:
        self.node = node
        self.bindings, self.ancestors, self.history = scope.bindings, scope.ancestors, scope.history
        self.saved_tensor_hooks = saved_tensor_hooks()
        self._computed_in: object = None  # the library call, or True for none

    def note_computed(self) -> None:
        self._computed_in = self._computed_in or (state.borrowed and weakref.ref(state.borrowed)) or True

    def why_not_inlined(self, scope: Scope) -> str | None:
        for watch in self.ancestors:
            if watch.proxy is not None:
                return "the gradient of one of its operands is watched"
        if self.saved_tensor_hooks != saved_tensor_hooks():
            return "it crosses the border of a checkpoint"
        if scope.builds_value and self._is_carried_on(scope.topology):
            return DELIBERATE
        return None

    def is_cheaper_stored(self, topology: Topology) -> bool:
        """Whether storing it saves time, and takes no more memory than the edge tensors that it keeps anyway."""
        if not any(leaf.place is EDGE for leaf in self.bindings):
            return False
        formula = formula_on(topology, self.node, self.bindings)
        return planner.takes_no_more_memory(formula) and planner.is_quicker_stored(formula)

    def is_state_or_costly(self, topology: Topology) -> bool:
        formula = formula_on(topology, self.node, self.bindings)
        return planner.takes_no_more_memory(formula) or planner.is_quicker_stored(formula, planner.CHANCE_OF_REUSE)

    def is_edge_state(self, topology: Topology) -> bool:
        """Whether it is made from edge tensors no smaller than itself, by so much work that storing adds little.

        Such a value tends to be used again, and by then its first use has been computed and differentiated through it.
        """
        kept = (leaf for leaf in self.bindings if leaf.place is EDGE or _has_rows_for(leaf, topology))
        if len(self.history) == 0 or sum(leaf.size for leaf in kept) < self.node.size:
            return False
        return planner.is_quicker_stored(formula_on(topology, self.node, self.bindings), planner.CHANCE_OF_REUSE)

    def _is_carried_on(self, topology: Topology) -> bool:
        """Whether building on this would make the cost of a deep stack of layers quadratic."""
        if len(self.history) >= planner.LONGEST_INLINED:
            return True
        # Several aggregations of one call's messages are no stack.
        is_carried = self._computed_in and not (state.borrowed and self._computed_in == weakref.ref(state.borrowed))
        return bool(is_carried) and planner.is_quicker_stored(formula_on(topology, self.node, self.bindings))


def _has_rows_for(leaf: Node, topology: Topology) -> bool:
    return isinstance(leaf, Table) and leaf.index.count == topology.num_edges


def formula_on(topology: Topology, node: Node, leaves: Iterable[Node]) -> Formula:
    return macros.formula_of(Endpoints([node], topology).roots if are_open(leaves, topology) else [node])[0]
