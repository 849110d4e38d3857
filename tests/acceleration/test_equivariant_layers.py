"""e3nn's layers, and a symmetric contraction, give their own results in our forms."""

import copy

import pytest
import torch
from torch import nn

import edgefuse as ef
from tests.support.oracle import assert_agree, gradients

e3nn = pytest.importorskip("e3nn")
from e3nn import o3  # noqa: E402
from e3nn.nn import FullyConnectedNet  # noqa: E402

pytestmark = pytest.mark.backends("cpu", "gpu")


@pytest.fixture(autouse=True)
def in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


class Convolution(nn.Module):
    def __init__(self, irreps, **options):
        super().__init__()
        irreps, self.harmonics = o3.Irreps(irreps), o3.Irreps.spherical_harmonics(1)
        paths = [
            (i, j, (mul, out))
            for i, (mul, first) in enumerate(irreps)
            for j, (_, second) in enumerate(self.harmonics)
            for out in first * second
            if out.l < 2
        ]
        instructions = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
        self.product = o3.TensorProduct(irreps, self.harmonics, [out for *_, out in paths], instructions, **options)
        self.filter = FullyConnectedNet([3, 8, self.product.weight_numel], torch.tanh)
        self.linear = o3.Linear(self.product.irreps_out, "2x0e+3x1o+1x2e", biases=True)
        nn.init.normal_(self.linear.bias)

    def forward(self, x, vectors, pairs):
        weight = None if self.product.internal_weights else self.filter(vectors)
        messages = self.product(x[pairs[0]], o3.spherical_harmonics(self.harmonics, vectors, True), weight)
        energy = self.linear(messages.new_zeros(len(x), messages.shape[1]).index_add_(0, pairs[1], messages)).tanh()
        return energy, *torch.autograd.grad(energy.sum(), vectors, create_graph=True)


def compare(model, *inputs):
    def outcome(own):
        results = own(*inputs)
        results = list(results) if isinstance(results, tuple) else [results]
        return [*results, *gradients(results, [*inputs, *own.parameters()])]

    accelerated = ef.accelerate(copy.deepcopy(model))
    with ef.explain() as report:
        assert_agree(outcome(accelerated), outcome(model))
    return report


def inputs_for(model):
    x = torch.randn(6, model.product.irreps_in1.dim, requires_grad=True)
    return x, torch.randn(25, 3, requires_grad=True), torch.randint(5, (2, 25))


@pytest.mark.parametrize(
    ("irreps", "shared"), [("8x0e+4x1o", False), pytest.param("3x0e+2x0e+3x1o", True, marks=pytest.mark.full)]
)
def test_a_convolution_trained_on_forces(irreps, shared):
    model = Convolution(irreps, shared_weights=shared, internal_weights=shared)
    report = compare(model, *inputs_for(model))
    assert report.fused and "runs as it is" not in str(report), str(report)


@pytest.mark.full
def test_coefficients_that_are_loaded_later_count():
    model = Convolution("4x1o+4x2e", shared_weights=False)
    inputs, accelerated = inputs_for(model), ef.accelerate(copy.deepcopy(model))
    accelerated(*inputs)
    state = {name: -x if "w3j" in name else x for name, x in model.state_dict().items()}
    assert any("w3j" in name for name in state)
    for own in (model, accelerated):
        own.load_state_dict(state)
    assert_agree(accelerated(*inputs), model(*inputs))


def test_an_elementwise_product():
    product = o3.ElementwiseTensorProduct("4x1o+2x2e", "6x0e")
    inputs = torch.randn(5, 22, requires_grad=True), torch.randn(5, 6, requires_grad=True)
    assert compare(product, *inputs).fused


@pytest.mark.parametrize("is_one_hot", [True, False])
def test_a_product_with_the_elements(is_one_hot):
    product, x = o3.FullyConnectedTensorProduct("3x0e+2x1o", "7x0e", "2x0e+4x1o+1x2e"), torch.randn(5, 9)
    y = torch.eye(7)[[1, 5, 6, 1, 1]] if is_one_hot else torch.randn(5, 7, requires_grad=True)
    assert compare(product, x.requires_grad_(), y).fused


class Doubled(o3.Linear):
    def forward(self, features):
        return 2 * super().forward(features)


@pytest.mark.parametrize(
    ("layer", "shapes", "reason"),
    [
        (lambda: Doubled("2x1o", "2x1o"), [(5, 6)], "something other than its description"),
        (lambda: o3.Linear("2x1o", "2x1o"), [(5, 2, 6)], "one axis of rows"),
        (lambda: o3.FullyConnectedTensorProduct("2x1o", "2x1o", "2x0e"), [(5, 6), (5, 6)], "mixes channels"),
    ],
)
def test_other_layers_run_as_they_are(layer, shapes, reason):
    assert reason in str(compare(layer(), *(torch.randn(shape, requires_grad=True) for shape in shapes)))


class SymmetricContraction(nn.Module):
    correlation = 2

    def __init__(self):
        super().__init__()
        self.register_buffer("linear", torch.randn(3, 4, 2).relu())
        self.register_buffer("quadratic", torch.randn(3, 4, 4, 5).relu())
        self.weights_max, self.weights = nn.Parameter(torch.randn(2, 5, 8)), nn.ParameterList([torch.randn(2, 2, 8)])

    def U_tensors(self, order):
        return (self.linear, self.quadratic)[order - 1]

    def forward(self, x, elements):
        quadratic = torch.einsum("kijp,epc,nci,ncj,ne->nck", self.quadratic, self.weights_max, x, x, elements)
        return (quadratic + torch.einsum("kip,epc,nci,ne->nck", self.linear, self.weights[0], x, elements)).flatten(1)


def test_a_symmetric_contraction():
    assert compare(SymmetricContraction(), torch.randn(7, 8, 4, requires_grad=True), torch.rand(7, 2)).fused


@pytest.mark.filterwarnings("ignore")
@pytest.mark.full
def test_layers_that_list_their_coefficients(dgl):
    so3 = pytest.importorskip("matgl.layers._so3")
    torch.set_default_dtype(torch.float32)  # which matgl works out its coefficients in
    x, pairs = torch.randn(6, 4, 8, requires_grad=True), torch.randint(5, (2, 25))
    edges = [torch.randn(25, width, requires_grad=True) for width in (3, 4, 1)]
    for layer, inputs in (so3.SO3Convolution(1, 8, 3), [x, *edges, *pairs]), (so3.SO3TensorProduct(1), [x, x.sin()]):
        report = compare(layer, *(own.detach().requires_grad_(own.requires_grad) for own in inputs))
        assert report.fused and "runs as it is" not in str(report), str(report)
