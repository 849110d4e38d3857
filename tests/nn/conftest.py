import copy
import inspect

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import edgefuse as ef


@pytest.fixture
def compare(dgl, with_gradients):
    """Check a layer against DGL's with the same arguments and weights."""

    def check(name, arguments, graphs, *inputs, **options):
        classes = [getattr(library.nn, name) for library in (ef, dgl)]
        if "allow_zero_in_degree" in inspect.signature(classes[1]).parameters:
            arguments = {**arguments, "allow_zero_in_degree": True}
        ours, theirs = (layer_class(**copy.deepcopy(arguments)).double() for layer_class in classes)
        for parameter in theirs.parameters():
            nn.init.normal_(parameter)
        ours.load_state_dict(theirs.state_dict())
        given = torch.utils._pytree.tree_leaves([inputs, options])
        given = [tensor for tensor in given if getattr(tensor, "requires_grad", False)]
        results = []
        for layer, graph in zip((ours, theirs), graphs, strict=True):
            out = layer(*([] if graph is None else [graph]), *inputs, **options)
            out, *attention = out if isinstance(out, tuple) else [out]
            parameters = [parameter for _, parameter in sorted(layer.named_parameters())]
            results.append((with_gradients(out, given + parameters), attention))
        assert_close(*results)

    return check
