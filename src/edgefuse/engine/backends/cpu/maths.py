"""Transcendental functions on vectors.

The common ones are polynomials, good to a few units in the last place. The rest go to the C library lane by lane.
"""

import functools
import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir as ll

from edgefuse.engine.backends.cpu.vectors import F32, F64, I1, I8, I16, I32, I64, Lane, Value, Vectors, splat

FUNCTIONS = ("exp", "exp2", "exp2_plus_1", "expm1", "log", "sin", "cos", "erf", "pow", "asin", "acos", "atan", "atan2")


class _Format(NamedTuple):
    """A floating-point type, and the series that are long enough for it."""

    integer: ll.Type
    fraction_bits: int
    bias: int
    ln2: tuple[float, float]  # the first part has so few bits that its multiples are exact
    exp_tail: Sequence[float]  # (eʳ − 1 − r) / r² for |r| ≤ ln 2 / 2
    atanh_terms: int

    @property
    def rounder(self) -> float:
        """Adding this leaves the nearest integer in a float's low bits."""
        return 1.5 * 2**self.fraction_bits

    @property
    def exponents(self) -> tuple[int, int]:
        """Powers of two that underflow to zero, and overflow."""
        return -self.bias - self.fraction_bits - 1, self.bias + 2


def transcendental(b: Vectors, name: str, *args: Value) -> Value:
    own = _ANY_FORMAT.get(name) or (_FLOAT32.get(name) if args[0].type.element == F32 else None)
    return own(b, *args) if own else _c_library(b, name, *args)


def _exp(b: Vectors, x: Value) -> Value:
    rounded, rest = _split_powers_of_two(b, x)
    return _scale(b, _polynomial(b, rest, (1, 1, *_format(x).exp_tail)), rounded)


def _exp2(b: Vectors, x: Value) -> Value:
    if _has_scaling_instructions(b, x):
        # These two take x apart at its floor, and deal with infinities themselves.
        fraction = _avx512(b, "reduce", x, I32(0b1001))
        return _avx512(b, "scalef", _polynomial(b, fraction, (1, *_EXP2_TAIL)), x)
    form = _format(x)
    x = _clamp(b, x, *form.exponents)
    rounded = b.fadd(x, splat(x, form.rounder))
    rest = b.fmul(b.fsub(x, b.fsub(rounded, splat(x, form.rounder))), splat(x, math.log(2)))
    return _scale(b, _polynomial(b, rest, (1, 1, *form.exp_tail)), rounded)


def _exp2_plus_1(b: Vectors, x: Value) -> Value:
    if x.type.element != F32 or _has_scaling_instructions(b, x):
        return b.fadd(_exp2(b, x), splat(x, 1))
    # At the limits, the exponent's bits spell 0 and infinity.
    x = _clamp(b, x, -_SINGLE.bias, _SINGLE.bias + 1)
    whole = b.intrinsic("floor", x)
    exponent = _bits(b, b.fadd(whole, splat(x, _SINGLE.rounder + _SINGLE.bias)))
    power = b.bitcast(b.shl(exponent, splat(exponent, _SINGLE.fraction_bits)), x.type)
    return _fma(b, _polynomial(b, b.fsub(x, whole), (1, *_EXP2_TAIL)), power, splat(x, 1))


def _expm1(b: Vectors, x: Value) -> Value:
    rounded, rest = _split_powers_of_two(b, x)
    small = b.fmul(rest, _polynomial(b, rest, (1, *_format(x).exp_tail)))
    large = b.fsub(_scale(b, b.fadd(small, splat(x, 1)), rounded), splat(x, 1))
    return b.select(b.fcmp_ordered("==", rounded, splat(x, _format(x).rounder)), small, large)


def _split_powers_of_two(b: Vectors, x: Value) -> tuple[Value, Value]:
    """x = n ln 2 + rest, with n left in the low bits of a float."""
    form = _format(x)
    rest = _clamp(b, x, *(exponent * math.log(2) for exponent in form.exponents))
    rounded = _fma(b, rest, splat(x, 1 / math.log(2)), splat(x, form.rounder))
    n = b.fsub(rounded, splat(x, form.rounder))
    for part in form.ln2:
        rest = _fma(b, n, splat(x, -part), rest)
    return rounded, rest


def _scale(b: Vectors, x: Value, rounded: Value) -> Value:
    """x times 2ⁿ, overflowing and underflowing gradually."""
    form = _format(x)
    if _has_scaling_instructions(b, x):
        return _avx512(b, "scalef", x, b.fsub(rounded, splat(x, form.rounder)))
    n = b.sub(_bits(b, rounded), _bits(b, splat(x, form.rounder)))
    half = b.ashr(n, splat(n, 1))
    for part in (half, b.sub(n, half)):  # 2ⁿ itself may not be a float
        x = b.fmul(x, b.bitcast(b.shl(b.add(part, splat(n, form.bias)), splat(n, form.fraction_bits)), x.type))
    return x


def _has_scaling_instructions(b: Vectors, x: Value) -> bool:
    return x.type.element == F32 and b.target.has("avx512vl") and b.target.has("avx512dq")


def _avx512(b: Vectors, name: str, x: Value, second: Value) -> Value:
    """These exist for 4 to 16 lanes. Other vectors use them too, so that a value rounds alike in any."""
    if x.type.count > 16:
        parts = []
        for start in range(0, x.type.count, 16):
            part, other = (
                b.assemble([Lane(arg, start + i) for i in range(16)]) if arg.type == x.type else arg
                for arg in (x, second)
            )
            parts.append(_avx512(b, name, part, other))
        return b.assemble([Lane(part, i) for part in parts for i in range(16)])
    count = max(x.type.count, 4)
    args = [b.resized(arg, count) if isinstance(arg.type, ll.VectorType) else arg for arg in (x, second)]
    every_lane = [I16(-1), I32(4)] if count == 16 else [I8(-1)]
    result = b.external(f"llvm.x86.avx512.mask.{name}.ps.{32 * count}", args[0].type, *args, args[0], *every_lane)
    return b.resized(result, x.type.count)


def _log(b: Vectors, x: Value) -> Value:
    # x = 2ⁿ m with m near 1, and ln m = 2 atanh((m − 1) / (m + 1)).
    form = _format(x)
    subnormal, lift = b.fcmp_ordered("<", x, splat(x, 2.0 ** (1 - form.bias))), form.fraction_bits + 1
    bits = _bits(b, b.select(subnormal, b.fmul(x, splat(x, 2.0**lift)), x))
    exponent = b.ashr(b.sub(bits, _bits(b, splat(x, math.sqrt(0.5)))), splat(bits, form.fraction_bits))
    m = b.bitcast(b.sub(bits, b.shl(exponent, splat(bits, form.fraction_bits))), x.type)
    n = b.fsub(b.sitofp(exponent, x.type), b.select(subnormal, splat(x, lift), splat(x, 0)))
    s = b.fdiv(b.fsub(m, splat(x, 1)), b.fadd(m, splat(x, 1)))
    series = _polynomial(b, b.fmul(s, s), [2 / (2 * k + 1) for k in range(form.atanh_terms)])
    high, low = form.ln2
    y = _fma(b, n, splat(x, high), _fma(b, s, series, b.fmul(n, splat(x, low))))
    y = b.select(b.fcmp_unordered("<", x, splat(x, 0)), splat(x, math.nan), y)
    y = b.select(b.fcmp_ordered("==", x, splat(x, math.inf)), x, y)
    return b.select(b.fcmp_ordered("==", x, splat(x, 0)), splat(x, -math.inf), y)


def _sine(b: Vectors, x: Value, name: str) -> Value:
    # x = nπ + rest, with n a half-integer for the cosine. Doubles keep the rest exact for any moderate x.
    phase = 0.5 if name == "cos" else 0.0
    wide = b.fpext(x, ll.VectorType(F64, x.type.count))
    n = b.intrinsic("rint", _fma(b, wide, splat(wide, 1 / math.pi), splat(wide, phase)))
    turns = b.fsub(n, splat(wide, phase))
    for part in (math.pi, math.sin(math.pi)):  # the second is what a double leaves out of π
        wide = _fma(b, turns, splat(wide, -part), wide)
    rest = b.fptrunc(wide, x.type)
    taylor = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
    y = b.fmul(rest, _polynomial(b, b.fmul(rest, rest), taylor))
    odd = _bits(b, b.fadd(b.fptrunc(n, x.type), splat(x, _format(x).rounder)))
    y = b.bitcast(b.xor(_bits(b, y), b.shl(odd, splat(odd, 31))), x.type)
    return _unless_rare(b, y, b.fcmp_ordered(">", b.intrinsic("fabs", x), splat(x, 1e5)), name, x)


def _power(b: Vectors, x: Value, exponent: Value) -> Value:
    # In doubles, as the exponent magnifies the logarithm's error. Negative bases and 0⁰ have special rules.
    wide, times = (b.fpext(arg, ll.VectorType(F64, x.type.count)) for arg in (x, exponent))
    y = b.fptrunc(_exp(b, b.fmul(_log(b, wide), times)), x.type)
    special = b.or_(b.fcmp_unordered("uno", y, y), b.icmp_signed("<", _bits(b, x), _bits(b, splat(x, 0))))
    return _unless_rare(b, y, special, "pow", x, exponent)


def _unless_rare(b: Vectors, usual: Value, rare: Value, name: str, *args: Value) -> Value:
    """`usual`, but in the `rare` lanes what the C library gives."""
    result = b.variable(usual)
    with b.if_then(b.external(f"llvm.vector.reduce.or.v{rare.type.count}i1", I1, rare), likely=False):
        b.store(b.select(rare, _c_library(b, name, *args), usual), result)
    return b.load(result)


def _erf(b: Vectors, x: Value) -> Value:
    size = _clamp(b, b.intrinsic("fabs", x), 0, 4)
    square = b.fmul(size, size)
    near = b.fmul(size, _polynomial(b, square, _ERF_NEAR))
    scaled_tail = _polynomial(b, b.fdiv(splat(x, 1), size), _ERF_FAR)
    far = b.fsub(splat(x, 1), b.fmul(scaled_tail, _exp(b, b.fneg(square))))
    return b.intrinsic("copysign", b.select(b.fcmp_ordered("<", size, splat(x, 1)), near, far), x)


def _c_library(b: Vectors, name: str, *args: Value) -> Value:
    """Loop over the lanes in a function of its own, so that each use costs one call's worth of code."""
    kind = args[0].type
    label = f"lanewise.{name}.{kind.count}.{kind.element}"
    if label not in b.module.globals:
        function = ll.Function(b.module, ll.FunctionType(kind, [kind] * len(args)), label)
        function.linkage = "internal"
        inner = Vectors(function, b.target)
        result = inner.variable(function.args[0])
        with inner.loop(I64(0), I64(kind.count)) as lane:
            scalars = [inner.fpext(inner.extract_element(arg, lane), F64) for arg in function.args]
            scalar = inner.fptrunc(inner.external(name, F64, *scalars), kind.element)
            inner.store(inner.insert_element(inner.load(result), scalar, lane), result)
        inner.ret(inner.load(result))
    return b.call(b.module.globals[label], args)


def _fit(function: Callable[[float], Any], low: float, high: float, degree: int) -> Sequence[float]:
    """Interpolating at Chebyshev's points comes within a hair of the best polynomial."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, domain=[low, high])
    return list(map(float, series.convert(kind=np.polynomial.Polynomial).coef))


def _polynomial(b: Vectors, x: Value, coefficients: Sequence[float]) -> Value:
    total = splat(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = _fma(b, total, x, splat(x, coefficient))
    return total


def _clamp(b: Vectors, x: Value, low: float, high: float) -> Value:
    """A NaN passes through."""
    x = b.select(b.fcmp_ordered("<", x, splat(x, low)), splat(x, low), x)
    return b.select(b.fcmp_ordered(">", x, splat(x, high)), splat(x, high), x)


def _fma(b: Vectors, x: Value, y: Value, z: Value) -> Value:
    return b.intrinsic("fmuladd", x, y, z)


def _bits(b: Vectors, x: Value) -> Value:
    return b.bitcast(x, ll.VectorType(_format(x).integer, x.type.count))


def _format(x: Value) -> _Format:
    return _SINGLE if x.type.element == F32 else _DOUBLE


def _ln2(bits: int) -> tuple[float, float]:
    high = round(math.log(2) * 2**bits) / 2**bits
    return high, float(Decimal(2).ln(Context(40)) - Decimal(high))


_EXP_SERIES = [1 / math.factorial(k + 2) for k in range(12)]
_SINGLE = _Format(I32, 23, 127, _ln2(9), _fit(np.polynomial.Polynomial(_EXP_SERIES), -0.35, 0.35, 4), 5)
_DOUBLE = _Format(I64, 52, 1023, _ln2(32), _EXP_SERIES, 11)
_EXP2_TAIL = _fit(lambda f: math.expm1(f * math.log(2)) / f, 0, 1, 4)  # (2ᶠ − 1) / f
_ERF_NEAR = _fit(lambda t: math.erf(math.sqrt(t)) / math.sqrt(t), 0, 1, 6)
_ERF_FAR = _fit(lambda t: math.erfc(1 / t) * math.exp(t**-2), 0.25, 1, 7)

_ANY_FORMAT: dict[str, Callable[..., Value]] = {
    "exp": _exp,
    "exp2": _exp2,
    "exp2_plus_1": _exp2_plus_1,
    "expm1": _expm1,
    "log": _log,
}
_FLOAT32: dict[str, Callable[..., Value]] = {
    "pow": _power,
    "erf": _erf,
    "sin": functools.partial(_sine, name="sin"),
    "cos": functools.partial(_sine, name="cos"),
}
