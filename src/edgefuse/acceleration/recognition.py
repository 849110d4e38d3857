"""Running a layer of another library in a form of our own, which is built from the layer's description.

The form is tried against the layer itself on a few random rows, so one that means something else in another release, or
in a subclass, simply runs as it is. None of those libraries is imported here.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from edgefuse.acceleration import linear, so3, symmetric_contraction, tensor_product
from edgefuse.acceleration.forms import Form
from edgefuse.engine import report
from edgefuse.engine.modes import Unsupported, eager, setting, state, why_nothing_is_recorded
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.engine.torch_internals import is_any_autocast_enabled, no_overrides, version_of

# The attributes that make up each description, and what builds a form from it.
_BUILDERS: dict[tuple[str, ...], Callable[[Any, Tensor], Form]] = {
    ("irreps_in1", "irreps_in2", "irreps_out", "instructions", "shared_weights"): tensor_product.form_of,
    ("irreps_in", "irreps_out", "instructions", "shared_weights", "bias_numel"): linear.form_of,
    ("U_tensors", "correlation", "weights_max", "weights"): symmetric_contraction.form_of,
    (*so3.DESCRIPTION, "Widx", "filternet", "n_radial", "n_atom_basis"): so3.form_of_convolution,
    so3.DESCRIPTION: so3.form_of_product,
}

# For each layer: the state of its constants, and the form or why there is none.
_forms: weakref.WeakKeyDictionary[nn.Module, tuple[Any, Form | str]] = weakref.WeakKeyDictionary()


def is_recognised(module: nn.Module) -> bool:
    return _builder_for(module) is not None


def run_recognised(module: nn.Module, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """In place of its `forward`."""
    if args and not (why_nothing_is_recorded() or state.tracer or state.recording or is_any_autocast_enabled()):
        try:
            return _run(state.capture, module, args, kwargs)
        except Unsupported as why:
            report.note("python", f"{type(module).__name__} runs as it is, as {why}")
    return type(module).forward(module, *args, **kwargs)


@outside_compiler
def _run(capture: Any, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    like = args[0]
    if not isinstance(like, Tensor) or like.dtype not in (torch.float32, torch.float64):
        raise Unsupported("its input is not in full precision")
    buffers = [*module.buffers()]
    if any(buffer.is_inference() for buffer in buffers):
        raise Unsupported("changes to its constants can't be noticed")
    constants = like.dtype, like.device, [(buffer.data_ptr(), version_of(buffer)) for buffer in buffers]
    if (known := _forms.get(module)) is None or known[0] != constants:
        known = _forms[module] = constants, _checked_form(module, like)
    if isinstance(form := known[1], str):
        raise Unsupported(form)
    return form.run(capture, module, args, kwargs)


def _builder_for(module: nn.Module) -> Callable[[Any, Tensor], Form] | None:
    return next((build for names, build in _BUILDERS.items() if all(hasattr(module, name) for name in names)), None)


def _checked_form(module: nn.Module, like: Tensor) -> Form | str:
    build = _builder_for(module)
    assert build is not None
    with no_overrides():
        like = torch.empty(0, dtype=like.dtype, device=like.device)
    try:
        with torch.inference_mode(False), torch.no_grad(), eager(), setting("reports", ()):
            form = build(module, like)
            generator = torch.Generator().manual_seed(0)
            probes = [
                shape if isinstance(shape, Tensor) else torch.randn(shape, generator=generator, device="cpu").to(like)
                for shape in form.probe_shapes
            ]
            ours, theirs = form.function(*form.operands(module, *probes)), type(module).forward(module, *probes)
    except Unsupported as why:
        return str(why)
    except (RuntimeError, TypeError, ValueError, AttributeError, AssertionError) as error:
        return f"its description can't be read ({error!r})"
    tolerance = 1000 * torch.finfo(like.dtype).eps * theirs.abs().max()
    agrees = ours.shape == theirs.shape and bool(((ours - theirs).abs() <= tolerance).all())
    return form if agrees else "it computes something other than its description says"
