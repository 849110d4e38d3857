"""The primitives in Triton's words. NaN and infinity behave as in PyTorch, and halves are held as float32."""

import math

import torch

from edgefuse.engine.backends.gpu.terms import Axis, Term, Terms
from edgefuse.engine.backends.plain import COMBINERS, identity
from edgefuse.engine.compiler.ir import HALVES

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "bitwise_right_shift": ">>"}
_SYMBOLS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_SYMBOLS |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_TEMPLATES = {name: f"{{}} {symbol} {{}}" for name, symbol in _SYMBOLS.items()} | {
    "neg": "{} * -1",  # Triton's own minus gives +0 for 0
    "abs": "tl.abs({})",
    "exp2_plus_1": "libdevice.exp2({}) + 1",
    "where": "tl.where({}, {}, {})",
    "maximum": "tl.maximum({}, {}, tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({}, {}, tl.PropagateNan.ALL)",
}
_ROUNDED_EXACTLY = {"div": "tl.div_rn({}, {})", "sqrt": "tl.sqrt_rn({})"}  # the usual ones are not, in float32
_ON_BOOLEANS = {"add": "bitwise_or", "mul": "bitwise_and", "maximum": "bitwise_or", "minimum": "bitwise_and"}

PRELUDE = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n" + "".join(
    f"\n\n@triton.jit\ndef {kind}_of(a, b):\n    return {_TEMPLATES[op].format('a', 'b')}\n"
    for kind, op in COMBINERS.items()
)


def stored_type(dtype: torch.dtype) -> str:
    """Triton's short name for the elements of a buffer."""
    if dtype.is_floating_point:
        return f"{'bf' if dtype == torch.bfloat16 else 'fp'}{8 * dtype.itemsize}"
    return f"i{8 * dtype.itemsize}"


def held_type(dtype: torch.dtype) -> str:
    return "tl.int1" if dtype == torch.bool else _type(torch.float32 if dtype in HALVES else dtype)


def cost(term: Term) -> int:
    """Roughly the instructions for one element."""
    return 16 if term.template.startswith(("libdevice", "tl.div_rn", "tl.sqrt_rn")) else 1


def _type(dtype: torch.dtype) -> str:
    return str(dtype).replace("torch", "tl")


class Primitives(Terms):
    def constant(self, value: float, dtype: torch.dtype) -> Term:
        number = float(value) if dtype.is_floating_point else int(value)
        literal = repr(number) if math.isfinite(number) else f'float("{number}")'
        return self(f"tl.full([], {literal}, {held_type(dtype)})")

    def identity(self, kind: str, dtype: torch.dtype) -> Term:
        return self.constant(identity(kind, dtype), dtype)

    def apply(self, op: str, dtype: torch.dtype, *args: Term) -> Term:
        """`dtype` is that of the last argument."""
        if dtype == torch.bool:
            op = _ON_BOOLEANS.get(op, op)
        if dtype in (torch.float32, *HALVES) and op in _ROUNDED_EXACTLY:
            return self(_ROUNDED_EXACTLY[op], *args)
        if op in _TEMPLATES:
            return self(_TEMPLATES[op], *args)
        if not dtype.is_floating_point:
            return args[0]  # rounding an integer
        return self(f"libdevice.{'rint' if op == 'round' else op}({', '.join(['{}'] * len(args))})", *args)

    def where(self, masks: tuple[Term, ...], chosen: Term, otherwise: Term) -> Term:
        return self(_TEMPLATES["where"], self.all_of(*masks), chosen, otherwise) if masks else chosen

    def cast(self, x: Term, dtype: torch.dtype) -> Term:
        if dtype == torch.bool:
            return self("{} != 0", x)
        held = self(f"{{}}.to({held_type(dtype)})", x)
        return self(f"{{}}.to({_type(dtype)}).to(tl.float32)", held) if dtype in HALVES else held

    def load(self, address: Term, dtype: torch.dtype, masks: tuple[Term, ...]) -> Term:
        """The lanes that are masked out hold anything."""
        if masks:
            mask = self.all_of(*masks)
            loaded = self("tl.load({}, {})", self.broadcast(address, mask.axes), mask)
        else:
            loaded = self("tl.load({})", address)
        if dtype in HALVES:
            return self("{}.to(tl.float32)", loaded)
        return self.cast(loaded, dtype) if dtype == torch.bool else loaded

    def store(self, address: Term, x: Term, masks: tuple[Term, ...]) -> Term:
        mask = self.all_of(*masks)
        shape = self.shape(address.axes | mask.axes | x.axes)
        return self(f"tl.store(tl.broadcast_to({{}}, {shape}), {{}}, {{}})", address, x, mask)

    def combine(self, kind: str, dtype: torch.dtype, first: Term, second: Term) -> Term:
        return self.apply(COMBINERS[kind], dtype, first, second)

    def accumulate(self, kind: str, dtype: torch.dtype, total: Term, x: Term) -> Term:
        """One step of a reduction over edges. Only here do products fuse with sums."""
        if kind == "sum" and dtype.is_floating_point and x.template == _TEMPLATES["mul"]:
            return self("tl.fma({}, {}, {})", *(self.broadcast(arg, total.axes) for arg in x.args), total)
        return self.combine(kind, dtype, total, x)

    def reduce(self, kind: str, dtype: torch.dtype, x: Term, axis: Axis) -> Term:
        """In an order that Triton chooses, and that is the same on every run of one kernel."""
        if dtype == torch.bool:
            return self.cast(self.reduce(kind, torch.int32, self.cast(x, torch.int32), axis), dtype)
        x = self.broadcast(x, [axis])
        return self(f"tl.reduce({{}}, {axis.position}, {kind}_of, True)", x, axes=x.axes - {axis})

    def reduce_in_pairs(self, kind: str, x: Term, axis: Axis) -> Term:
        """Neighbours first, however Triton lays the block out, so that it rounds alike in every kernel."""
        x = self.broadcast(x, [axis])
        shape, at = self.shape(x.axes), axis.position
        while shape[at] > 1:
            shape[at] //= 2
            paired = [*shape[: at + 1], 2, *shape[at + 1 :]]
            x = self(f"tl.reduce(tl.reshape({{}}, {paired}), {at + 1}, {kind}_of)", x, axes=x.axes - {axis})
        # The last sum is in every thread. Triton would pass that layout on to whole rows, but not through a gather.
        return self(f"tl.gather({{}}, tl.zeros({shape}, tl.int32), {at})", x)
