"""Maths on each element, with broadcasting and PyTorch's type promotion."""

from typing import Protocol

from tombac._api import lib
from tombac._call import emit, named, operation, ref, view
from tombac._dtypes import code_of
from tombac._errors import choose
from tombac._ops.common import Operand, Out
from tombac._tensor import Tensor


class _Unary(Protocol):
    def __call__(self, input: Tensor, *, out: Out = None) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, input: Operand, other: Operand, *, out: Out = None) -> Tensor: ...


def _unary(name: str, op: int) -> _Unary:
    def function(input: Tensor, *, out: Out = None) -> Tensor:
        return emit(lib.tb_unary, op, ref(input))

    return named(function, name)


def _binary(name: str, op: int) -> _Binary:
    def function(input: Operand, other: Operand, *, out: Out = None) -> Tensor:
        return emit(lib.tb_binary, op, ref(input), ref(other))

    return named(function, name)


def _logical(name: str, bitwise: _Binary) -> _Binary:
    def function(input: Operand, other: Operand, *, out: Out = None) -> Tensor:
        return bitwise(cast(input, bool), cast(other, bool))

    return named(function, name)


neg = _unary("neg", 1)
abs = _unary("abs", 2)
sign = _unary("sign", 3)
bitwise_not = _unary("bitwise_not", 4)
floor = _unary("floor", 5)
ceil = _unary("ceil", 6)
round = _unary("round", 7)
trunc = _unary("trunc", 8)
reciprocal = _unary("reciprocal", 9)
sqrt = _unary("sqrt", 10)
rsqrt = _unary("rsqrt", 11)
exp = _unary("exp", 12)
expm1 = _unary("expm1", 13)
log = _unary("log", 14)
log1p = _unary("log1p", 15)
log2 = _unary("log2", 16)
log10 = _unary("log10", 17)
sin = _unary("sin", 18)
cos = _unary("cos", 19)
tan = _unary("tan", 20)
asin = _unary("asin", 21)
acos = _unary("acos", 22)
atan = _unary("atan", 23)
sinh = _unary("sinh", 24)
cosh = _unary("cosh", 25)
asinh = _unary("asinh", 27)
acosh = _unary("acosh", 28)
atanh = _unary("atanh", 29)
erf = _unary("erf", 30)
isnan = _unary("isnan", 31)
isinf = _unary("isinf", 32)

ACTIVATIONS = {
    "tanh": 26,
    "relu": 33,
    "sigmoid": 34,
    "silu": 35,
    "hardsigmoid": 38,
    "hardswish": 39,
    "gelu": 36,
    "gelu_tanh": 37,
}
tanh = _unary("tanh", ACTIVATIONS["tanh"])
relu = _unary("relu", ACTIVATIONS["relu"])
sigmoid = _unary("sigmoid", ACTIVATIONS["sigmoid"])
silu = _unary("silu", ACTIVATIONS["silu"])
hardsigmoid = _unary("hardsigmoid", ACTIVATIONS["hardsigmoid"])
hardswish = _unary("hardswish", ACTIVATIONS["hardswish"])
_GELU = {"none": ACTIVATIONS["gelu"], "tanh": ACTIVATIONS["gelu_tanh"]}

mul = _binary("mul", 103)
fmod = _binary("fmod", 107)
remainder = _binary("remainder", 108)
atan2 = _binary("atan2", 110)
minimum = _binary("minimum", 111)
maximum = _binary("maximum", 112)
eq = _binary("eq", 113)
ne = _binary("ne", 114)
lt = _binary("lt", 115)
le = _binary("le", 116)
gt = _binary("gt", 117)
ge = _binary("ge", 118)
bitwise_and = _binary("bitwise_and", 119)
bitwise_or = _binary("bitwise_or", 120)
bitwise_xor = _binary("bitwise_xor", 121)
bitwise_left_shift = _binary("bitwise_left_shift", 122)
bitwise_right_shift = _binary("bitwise_right_shift", 123)
_DIV = {None: 104, "trunc": 105, "floor": 106}
_POW = 109

logical_and = _logical("logical_and", bitwise_and)
logical_or = _logical("logical_or", bitwise_or)
logical_xor = _logical("logical_xor", bitwise_xor)


@operation
def logical_not(input: Tensor, *, out: Out = None) -> Tensor:
    return bitwise_not(cast(input, bool))


@operation
def gelu(input: Tensor, approximate: str = "none", *, out: Out = None) -> Tensor:
    return emit(lib.tb_unary, choose("approximate", approximate, _GELU), ref(input))


@operation
def add(input: Operand, other: Operand, *, alpha: float | None = None, out: Out = None) -> Tensor:
    return emit(lib.tb_add, ref(input), ref(other), ref(alpha))


@operation
def sub(input: Operand, other: Operand, *, alpha: float | None = None, out: Out = None) -> Tensor:
    return emit(lib.tb_sub, ref(input), ref(other), ref(alpha))


@operation
def div(
    input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Out = None
) -> Tensor:
    return emit(lib.tb_binary, choose("rounding_mode", rounding_mode, _DIV), ref(input), ref(other))


@operation
def pow(input: Operand, exponent: Operand, *, out: Out = None) -> Tensor:
    return emit(lib.tb_binary, _POW, ref(input), ref(exponent))


@operation
def where(condition: Tensor, input: Operand, other: Operand, *, out: Out = None) -> Tensor:
    return emit(lib.tb_where, ref(condition), ref(input), ref(other))


@operation
def clamp(
    input: Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Out = None
) -> Tensor:
    return emit(lib.tb_clamp, ref(input), ref(min), ref(max))


@operation
def cast(input: Operand, dtype: object) -> Tensor:
    return emit(lib.tb_cast, ref(input), code_of(dtype))


@view
def copy(input: Tensor, *, out: Out = None) -> Tensor:
    return input
