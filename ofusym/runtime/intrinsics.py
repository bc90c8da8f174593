"""Single instructions that Numba does not expose, and branch-free building blocks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_F, _I = types.float64, types.int64


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    prototype = ir.FunctionType(a.type, [a.type] * 3)
    return builder.call(builder.module.declare_intrinsic("llvm.fmuladd", [a.type], prototype), [a, b, c])


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a*b + c, fused where the processor can, and in the same way in scalar and vector code."""
    return _F(_F, _F, _F), lambda context, builder, signature, values: _fused(builder, *values)


@intrinsic
def select(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    return _F(types.boolean, _F, _F), lambda context, builder, signature, values: builder.select(*values)


@intrinsic
def to_bits(typing: Any, value: Any) -> Any:
    return _I(_F), lambda context, builder, signature, values: builder.bitcast(values[0], ir.IntType(64))


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    return _F(_I), lambda context, builder, signature, values: builder.bitcast(values[0], ir.DoubleType())


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Lowest power first. Estrin's scheme, because one run's speed is set by latency."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        power = values[0]
        terms = [builder.extract_value(values[1], position) for position in range(len(coefficients))]
        while len(terms) > 1:
            paired = [
                _fused(builder, high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)
            ]
            terms, power = paired + terms[2 * len(paired) :], builder.fmul(power, power)
        return terms[0]

    return _F(_F, coefficients), lower
