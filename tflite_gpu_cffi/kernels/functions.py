"""The functions that a step can apply, as C.

GLSL promises little of its built-ins, so those that lose digits or overflow are written out.
"""

from __future__ import annotations

import math
import re
import struct

_ANY = {
    "copy": "{0}",
    "less": "({0} < {1} ? 1 : 0)",
    "less_equal": "({0} <= {1} ? 1 : 0)",
    "equal": "({0} == {1} ? 1 : 0)",
    "not_equal": "({0} != {1} ? 1 : 0)",
    "select": "({0} != 0 ? {1} : {2})",
}
_FLOAT = {
    **_ANY,
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "divided({0}, {1})",
    "reciprocal": "1.0f / {0}",
    "neg": "-{0}",
    "abs": "fabs({0})",
    "min": "fmin({0}, {1})",
    "max": "fmax({0}, {1})",
    "finite": "made_finite({0})",
    "floor": "floor({0})",
    "ceil": "ceil({0})",
    "nearest": "trunc({0} + AS_FLOAT((AS_INT({0}) & ~0x7fffffff) | 0x3f000000))",  # 0.5, signed
    "sign": "({0} > 0.0f ? 1.0f : {0} < 0.0f ? -1.0f : 0.0f)",
    "leaky": "({0} < 0.0f ? {0} * {1} : {0})",
    "sqrt": "sqrt({0})",
    "rsqrt": "rsqrt({0})",
    "exp": "exp({0})",
    "log": "logarithm({0})",
    "pow": "power({0}, {1})",
    "sin": "sine({0}, 0)",
    "cos": "sine({0}, 1)",
    "tanh": "tangent({0})",
    "logistic": "logistic({0})",
    "elu": "({0} < 0.0f ? exp_less_one({0}) : {0})",
    "gelu": "gelu({0})",
    "gelu_by_tanh": "{0} * logistic({0} * (1.59576912f + 0.0713548163f * {0} * {0}))",
    "to_int": "TO_INT({0})",
    "sort_key": "sort_key({0})",
}
# A signed overflow is undefined in OpenCL, and so is a negative operand of / and % in GLSL.
_INTEGER = {
    **_ANY,
    "add": "TO_INT(TO_UINT({0}) + TO_UINT({1}))",
    "sub": "TO_INT(TO_UINT({0}) - TO_UINT({1}))",
    "mul": "TO_INT(TO_UINT({0}) * TO_UINT({1}))",
    "div": "quotient({0}, {1})",
    "floor_div": "floor_quotient({0}, {1})",
    "floor_mod": "TO_INT(TO_UINT({0}) - TO_UINT(floor_quotient({0}, {1})) * TO_UINT({1}))",
    "neg": "TO_INT(0u - TO_UINT({0}))",
    "abs": "TO_INT(magnitude({0}))",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "sign": "max(min({0}, 1), -1)",
    "bit_and": "{0} & {1}",
    "to_float": "TO_FLOAT({0})",
}
SLOW = {"div", "floor_div", "floor_mod", "exp", "log", "pow", "sin", "cos", "tanh", "logistic"}
SLOW |= {"elu", "gelu", "gelu_by_tanh"}

# Each may call those before it.
_HELPERS = {
    "made_finite": """float made_finite(float x) {
  int bits = AS_INT(x);
  return AS_FLOAT((bits & 0x7fffffff) == 0x7f800000 ? bits - 1 : bits);
}""",
    # A GPU multiplies by the reciprocal, so 6 / 3 can come out just below 2.
    "divided": """float divided(float x, float y) {
  float rough = x / y;
  float better = rough + (x - rough * y) / y;
  return (AS_INT(better) & 0x7f800000) == 0x7f800000 ? rough : better;
}""",
    "logistic": "float logistic(float x) { return 1.0f / (1.0f + exp(-x)); }",
    "exp_less_one": """float exp_less_one(float x) {
  float near = x * (1.0f + x * (0.5f + x * (0.166666667f + x * (0.0416666667f + x / 120.0f))));
  return fabs(x) < 0.125f ? near : exp(x) - 1.0f;
}""",
    "tangent": """float tangent(float x) {
  float e = exp_less_one(2.0f * fmin(fmax(x, -10.0f), 10.0f));
  return e / (e + 2.0f);
}""",
    "logarithm": """float logarithm(float x) {
  float t = (x - 1.0f) / (x + 1.0f);
  float near = t * (2.0f + t * t * (0.666666667f + t * t * 0.4f));
  float far = x > 0.0f ? log(x) : AS_FLOAT(x == 0.0f ? -0x00800000 : 0x7fc00000);
  return fabs(x - 1.0f) < 0.125f ? near : x > 3.4028235e38f ? x : far;
}""",
    "power": """float power(float x, float y) {
  float size = y == 0.0f ? 1.0f : exp(y * logarithm(fabs(x)));
  float negative = floor(y * 0.5f) != y * 0.5f ? -size : size;
  return x >= 0.0f ? size : floor(y) == y ? negative : AS_FLOAT(0x7fc00000);
}""",
    # Takes whole quarter turns off, with pi / 2 in three parts whose products are exact.
    "sine": """float sine(float x, int quarters) {
  float turns = floor(x * 0.636619772f + 0.5f);
  float r = fmax(fmax(x - turns * 1.5703125f, -1e9f) - turns * 4.83751297e-4f, -1e9f);
  r -= turns * 7.54978995e-8f;
  float s = r * r;
  float odd = r * (1.0f - s / 6.0f * (1.0f - s / 20.0f * (1.0f - s / 42.0f * (1.0f - s / 72.0f))));
  float even = 1.0f - s / 2.0f * (1.0f - s / 12.0f * (1.0f - s / 30.0f * (1.0f - s / 56.0f)));
  quarters += TO_INT(turns);
  float size = (quarters & 1) == 0 ? odd : even;
  return (quarters & 2) == 0 ? size : -size;
}""",
    # x * logistic(x * p(x * x)), where p is a least-squares fit for x * x up to 36.
    "gelu": """float gelu(float x) {
  float s = fmin(x * x, 36.0f);
  float p = -1.10547173e-04f + s * (7.94819927e-06f + s * (-2.67570110e-07f + s * 3.62794027e-09f));
  p = 1.59576854e+00f + s * (7.26682969e-02f + s * (-6.60521850e-05f + s * p));
  return x * logistic(x * p);
}""",
    # Integers in the order of the floats, with both zeros equal.
    "sort_key": """int sort_key(float x) {
  int size = AS_INT(x) & 0x7fffffff;
  return AS_INT(x) < 0 ? -size : size;
}""",
    "magnitude": "uint magnitude(int x) { return x < 0 ? 0u - TO_UINT(x) : TO_UINT(x); }",
    "quotient": """int quotient(int x, int y) {
  uint size = magnitude(x) / max(magnitude(y), 1u);
  return TO_INT((x ^ y) < 0 ? 0u - size : size);
}""",
    "floor_quotient": """int floor_quotient(int x, int y) {
  int towards_zero = quotient(x, y);
  bool whole = TO_UINT(towards_zero) * TO_UINT(y) == TO_UINT(x);
  return whole || (x ^ y) >= 0 ? towards_zero : towards_zero - 1;
}""",
}


def ctype(integer: bool) -> str:
    return "int" if integer else "float"


def expression(function: str, integer: bool, *operands: str) -> str:
    """``integer`` is about the operands, less a select's first."""
    return (_INTEGER if integer else _FLOAT)[function].format(*operands)


def blend(mask: str, x: str, y: str, integer: bool) -> str:
    """``x`` if all bits of the mask are set, or ``y`` if none are. Unlike ?:, it is no branch."""
    x_bits, y_bits = (value if integer else f"AS_INT({value})" for value in (x, y))
    bits = f"{x_bits} & {mask}"
    if y != number(0, integer):  # most padding is zero, which needs no second term
        bits = f"({bits}) | ({y_bits} & ~{mask})"
    return bits if integer else f"AS_FLOAT({bits})"


def number(value: float, integer: bool) -> str:
    if integer:
        return f"({int(value) + 1} - 1)" if value < 0 else str(int(value))
    if abs(value) < 1e38 and (abs(value) > 1e-37 or not value):
        text = f"{value:.8e}f"
        return f"({text})" if text.startswith("-") else text
    narrow = value if abs(value) <= 3.4028235e38 or math.isnan(value) else value * math.inf
    return f"AS_FLOAT({number(struct.unpack('i', struct.pack('f', narrow))[0], True)})"


def helpers_for(source: str) -> list[str]:
    """The definitions that ``source`` needs, in their order."""
    needed: list[str] = []
    called = set(re.findall(r"([a-z_]{4,})\(", source))
    for name, definition in reversed(list(_HELPERS.items())):
        if name in called:
            needed.append(definition)
            called.update(re.findall(r"([a-z_]{4,})\(", definition))
    return needed[::-1]
