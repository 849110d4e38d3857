import gc
import weakref

import torch

import edgefuse as ef
from edgefuse.engine.compiler import ir
from edgefuse.engine.execution import programs
from edgefuse.engine.topology import SOURCE, TARGET


def test_a_formula_does_not_keep_a_program_that_the_cache_has_dropped():
    formula = programs.Formula([ir.reduce("sum", ir.gather(ir.input_((1237,), torch.float32, SOURCE)), TARGET)])
    topology = ef.graph(([0], [1])).topology
    program = weakref.ref(formula.program((True,), topology))
    assert formula.program((True,), topology) is program()
    programs._program.cache_clear()
    gc.collect()
    assert program() is None
