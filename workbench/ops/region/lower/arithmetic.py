"""Operators that work element by element. Floats are computed in float32, and integers in 64 bits."""

import functools
import operator
from collections.abc import Callable
from typing import LiteralString

import onnx_ir as ir

from workbench.graph.facts import exact_quotient
from workbench.ops.region.expressions import Element, Expression, Level, Unsupported, ValueKind
from workbench.ops.region.indices import Index
from workbench.ops.region.lower.call import CONTRIB, RULES, Call, rule
from workbench.ops.region.tensors import Lowering, Tensor, kind_of

T = ir.DataType

# The template for floats, and that for integers. Attributes follow the inputs, with their defaults.
_FUNCTIONS: dict[str, tuple[LiteralString, LiteralString | None, dict[str, float]]] = {
    "Abs": ("fabsf({0})", "{0} < 0 ? -{0} : {0}", {}),
    "Celu": ("{0} > 0 ? {0} : {1} * expm1f({0} / {1})", None, {"alpha": 1}),
    "Cos": ("cosf({0})", None, {}),
    "Elu": ("{0} < 0 ? {1} * expm1f({0}) : {0}", None, {"alpha": 1}),
    "Erf": ("erff({0})", None, {}),
    "Exp": ("expf({0})", None, {}),
    "HardSigmoid": ("smaller(larger({1} * {0} + {2}, 0.f), 1.f)", None, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("{0} * smaller(larger({0} * (1.f / 6) + .5f, 0.f), 1.f)", None, {}),
    "LeakyRelu": ("{0} < 0 ? {1} * {0} : {0}", None, {"alpha": 0.01}),
    "Log": ("logf({0})", None, {}),
    "Mish": ("{0} * tanhf(softplus({0}))", None, {}),
    "Neg": ("-{0}", "-{0}", {}),
    "PRelu": ("{0} < 0 ? {1} * {0} : {0}", None, {}),
    "Reciprocal": ("1 / {0}", None, {}),
    "Relu": ("larger({0}, 0.f)", "larger({0}, 0ll)", {}),
    "Selu": ("{2} * ({0} > 0 ? {0} : {1} * expm1f({0}))", None, {"alpha": 1.67326319, "gamma": 1.05070102}),
    "Sigmoid": ("sigmoid({0})", None, {}),
    "Sin": ("sinf({0})", None, {}),
    "Softplus": ("softplus({0})", None, {}),
    "Softsign": ("{0} / (1 + fabsf({0}))", None, {}),
    "Sqrt": ("sqrtf({0})", None, {}),
    "Swish": ("{0} * sigmoid({1} * {0})", None, {"alpha": 1}),
    "Tanh": ("tanhf({0})", None, {}),
}
# These jump, so they must see a value as its tensor would have held it.
_STEPS: dict[str, tuple[LiteralString, LiteralString | None]] = {
    "Ceil": ("ceilf({0})", None),
    "Floor": ("floorf({0})", None),
    "Round": ("rintf({0})", None),
    "Sign": ("{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", "({0} > 0) - ({0} < 0)"),
}
_TESTS: dict[str, LiteralString] = {
    "And": "{0} && {1}",
    "Equal": "{0} == {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "IsNaN": "{0} != {0}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Not": "!{0}",
    "Or": "{0} || {1}",
    "Xor": "{0} != {1}",
}
_FOLDS: dict[str, tuple[LiteralString, LiteralString]] = {
    "Add": ("{0} + {1}", "{0} + {1}"),
    "Div": ("{0} / {1}", "truncated_quotient({0}, {1})"),
    "Max": ("larger({0}, {1})", "larger({0}, {1})"),
    "Min": ("smaller({0}, {1})", "smaller({0}, {1})"),
    "Mul": ("{0} * {1}", "{0} * {1}"),
    "Sub": ("{0} - {1}", "{0} - {1}"),
    "Sum": ("{0} + {1}", "{0} + {1}"),
}
_OF_POLYNOMIALS = {"Add": operator.add, "Div": exact_quotient, "Mul": operator.mul, "Sub": operator.sub}
_POWERS: dict[float, LiteralString] = {1: "{0}", 2: "{0} * {0}", 3: "{0} * {0} * {0}"}


def each(low: Lowering, dtype: T, function: Callable[..., Element], *operands: Tensor) -> Tensor:
    """`function` of the operands' elements, which broadcast."""
    shape = low.common_shape(x.shape for x in operands)
    full = [low.expanded(x, shape) for x in operands]

    def compute(index: Index) -> Element:
        return function(*(low.read(x, index) for x in full))

    return low.computed(dtype, shape, full, compute)


def formula(
    low: Lowering, template: LiteralString, *operands: Tensor | float, dtype: T | None = None
) -> Tensor:
    """The result has the type of the first operand, unless another is given."""
    tensors = [x if isinstance(x, Tensor) else number(low, x) for x in operands]
    result = dtype or tensors[0].dtype

    def function(*elements: Element) -> Element:
        typed = (low.as_kind(e, kind_of(x.dtype)) for e, x in zip(elements, tensors, strict=True))
        made = low.make(template, kind_of(result), *typed)
        return made if result.is_floating_point() else low.rounded(made, result)

    return each(low, result, function, *tensors)


def number(low: Lowering, value: float) -> Tensor:
    return low.computed(T.FLOAT, (), (), lambda _: low.number(float(value)))


def _as_held(low: Lowering, x: Tensor) -> Tensor:
    if not (x.dtype.is_floating_point() and x.source.compute):
        return x
    return low.computed(x.dtype, x.shape, [x], lambda index: low.rounded(low.value(x, index), x.dtype))


def _for_type(call: Call, of_floats: LiteralString, of_integers: LiteralString | None) -> LiteralString:
    template = {ValueKind.FLOAT: of_floats, ValueKind.INTEGER: of_integers}.get(kind_of(call[0].dtype))
    if template is None:
        raise Unsupported(f"Generated kernels do not take it in {call[0].dtype.name.lower()}.")
    return template


@rule(" ".join(_FUNCTIONS))
def _function(call: Call) -> Tensor:
    of_floats, of_integers, defaults = _FUNCTIONS[call.node.op_type]
    settings = [call.attribute(name, default) for name, default in defaults.items()]
    return formula(call.low, _for_type(call, of_floats, of_integers), *call.given, *settings)


@rule(" ".join(_STEPS))
def _step(call: Call) -> Tensor:
    return formula(call.low, _for_type(call, *_STEPS[call.node.op_type]), _as_held(call.low, call[0]))


@rule(" ".join(_TESTS))
def _test(call: Call) -> Tensor:
    return formula(
        call.low, _TESTS[call.node.op_type], *(_as_held(call.low, x) for x in call.given), dtype=T.BOOL
    )


@rule(" ".join(_FOLDS))
def _fold(call: Call) -> Tensor:
    low, dtype, template = call.low, call[0].dtype, _for_type(call, *_FOLDS[call.node.op_type])
    exactly = _OF_POLYNOMIALS.get(call.node.op_type) if dtype == T.INT64 else None

    def pair(a: Element, b: Element) -> Element:
        if exactly and not isinstance(a, Expression) and not isinstance(b, Expression):
            result: Element | None = exactly(a, b)
            if result is not None and _is_moderate(result):
                return result
        made = low.make(template, kind_of(dtype), *(low.as_kind(x, kind_of(dtype)) for x in (a, b)))
        return made if dtype.is_floating_point() else low.rounded(made, dtype)

    return each(low, dtype, lambda *elements: functools.reduce(pair, elements), *call.given)


def _is_moderate(polynomial: Element) -> bool:
    """Python's integers do not wrap round, as those of the model do."""
    assert not isinstance(polynomial, Expression)
    factors = [polynomial] if isinstance(polynomial, int) else polynomial.terms.values()
    return len(factors) <= 8 and all(abs(factor) < 2**31 for factor in factors)


@rule("Mod")
def _mod(call: Call) -> Tensor:
    truncates = call.only("fmod", 0, 1)
    if call[0].dtype.is_floating_point() and not truncates:
        raise Unsupported("Generated kernels take floats only with fmod=1.")
    template = _for_type(
        call, "fmodf({0}, {1})", "truncated_modulo({0}, {1})" if truncates else "floor_modulo({0}, {1})"
    )
    return formula(call.low, template, *(_as_held(call.low, x) for x in call.given))


@rule("Pow")
def _pow(call: Call) -> Tensor:
    low, general = call.low, _for_type(call, "powf({0}, {1})", None)

    def function(base: Element, exponent: Element) -> Element:
        exponent = low.as_kind(exponent, ValueKind.FLOAT)
        known = (template for power, template in _POWERS.items() if exponent is low.number(power))
        return low.make(next(known, general), ValueKind.FLOAT, low.as_kind(base, ValueKind.FLOAT), exponent)

    return each(low, call[0].dtype, function, call[0], call[1])


@rule("Clip")
def _clip(call: Call) -> Tensor:
    x = call[0]
    if lowest := call.optional(1):
        x = formula(call.low, "larger({0}, {1})", x, lowest)
    return formula(call.low, "smaller({0}, {1})", x, call[2]) if call.optional(2) else x


@rule("Where")
def _where(call: Call) -> Tensor:
    return formula(call.low, "{0} ? {1} : {2}", *call.given, dtype=call[1].dtype)


@rule("Cast CastLike")
def _cast(call: Call) -> Tensor:
    low, x = call.low, call[0]
    dtype = call[1].dtype if call.optional(1) else T(call.attribute("to"))
    call.attribute("saturate"), call.attribute("round_mode")  # they concern only the 8-bit floats
    if dtype == x.dtype:
        return x

    def function(element: Element) -> Element:
        if not isinstance(element, Expression):
            is_size = low.level(element) is Level.SIZE and _is_moderate(element)
            if dtype == T.INT64 or (dtype == T.INT32 and is_size):
                return element
        return low.rounded(low.as_kind(element, kind_of(dtype)), dtype)

    return each(low, dtype, function, x if dtype.is_floating_point() else _as_held(low, x))


@rule("Gelu")
def _gelu(call: Call) -> Tensor:
    is_exact = call.only("approximate", "none", "tanh") == "none"
    return formula(call.low, "gelu({0})" if is_exact else "tanh_gelu({0})", call[0])


@rule("Gelu BiasGelu FastGelu", CONTRIB)
def _biased_gelu(call: Call) -> Tensor:
    x = formula(call.low, "{0} + {1}", call[0], call[1]) if call.optional(1) else call[0]
    return formula(call.low, "tanh_gelu({0})" if call.node.op_type == "FastGelu" else "gelu({0})", x)


@rule("QuickGelu", CONTRIB)
def _quick_gelu(call: Call) -> Tensor:
    return formula(call.low, _FUNCTIONS["Swish"][0], call[0], call.attribute("alpha", 1.702))


POINTWISE = frozenset(key for key, found in RULES.items() if found.__module__ == __name__)
