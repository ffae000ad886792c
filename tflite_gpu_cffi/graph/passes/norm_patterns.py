"""Recognizes a layer norm or an RMS norm, however a converter has spelled it.

Its steps are multiplied out into a polynomial, in which all the spellings look alike. A term is
a string of sorted letters, each of which is a factor:

- x: a value of the row
- m and q: the row's mean, and the mean of its squares
- d and r: its deviation, and the reciprocal of that
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, Callable, Dict

import numpy as np

from ..source import Array
from ..steps import (
    Apply,
    Constant,
    Literal,
    Norm,
    Reduce,
    Step,
    View,
    in_running_order,
    is_function,
    operands_of,
)
from ..values import is_broadcast

_PASSED = Apply, View, Reduce  # all that a norm is made of, beside constants
_MOST_TERMS = 8
_FARTHEST = 16  # steps from a norm's result to its root, and from there to its sum

Polynomial = Dict[str, Any]  # each term's coefficient: a number, or one for each column


@dataclass(frozen=True)
class Normalized:
    """``norm(source) * gains + offsets``, with a gain and an offset for each column."""

    source: Step
    norm: Norm
    gains: Array
    offsets: Array


class _NoNorm(Exception):
    pass


def _cancel(one: Any, other: Any) -> bool:
    return bool(np.allclose(one, -other, rtol=1e-6, atol=0))


def _sum(*terms: tuple[str, Any]) -> Polynomial:
    total: Polynomial = {}
    for letters, coefficient in terms:
        term = "".join(sorted(letters))
        total[term] = total.get(term, 0.0) + coefficient
    if len(total) > _MOST_TERMS:
        raise _NoNorm
    return {term: coefficient for term, coefficient in total.items() if np.any(coefficient)}


def _product(one: Polynomial, other: Polynomial) -> Polynomial:
    pairs = itertools.product(one.items(), other.items())
    return _sum(*((a + b, x * y) for (a, x), (b, y) in pairs))


def _reciprocal(divisor: Polynomial) -> Polynomial:
    if list(divisor) == [""]:
        return {"": 1 / divisor[""]}
    if list(divisor) == ["d"]:
        return {"r": 1 / divisor["d"]}
    raise _NoNorm


def _is_variance(terms: Polynomial) -> bool:
    """Whether it is a positive multiple of q or of q - mm, plus a number that is not negative."""
    if not set(terms) <= {"q", "mm", ""} or any(map(np.ndim, terms.values())):
        return False
    weight = terms.get("q", 0)
    return weight > 0 and terms.get("", 0) >= 0 and _cancel(weight, terms.get("mm", -weight))


class _Expansion:
    def __init__(self, source: Step, rows: int, length: int) -> None:
        self._rows, self._length = rows, length
        self.known: dict[Step, Polynomial] = {source: {"x": 1.0}}
        self.norm: Norm | None = None

    def _row_sum(self, terms: Polynomial) -> Polynomial:
        if any(term.count("x") > 2 or np.ndim(terms[term]) for term in terms):
            raise _NoNorm
        means = [term.replace("xx", "q").replace("x", "m") for term in terms]
        return _sum(*zip(means, (self._length * x for x in terms.values())))

    def _deviation(self, variance: Polynomial) -> Polynomial:
        if self.norm or not _is_variance(variance):
            raise _NoNorm
        self.norm = Norm(centred="mm" in variance, epsilon=variance.get("", 0) / variance["q"])
        return {"d": variance["q"] ** 0.5}

    def _function(self, name: str, x: Polynomial, y: Polynomial) -> Polynomial:
        if name == "finite" or (name == "max" and not y and _is_variance(x)):
            return x
        if name == "add":
            return _sum(*x.items(), *y.items())
        if name == "sub":
            return _sum(*x.items(), *_product(y, {"": -1.0}).items())
        if name == "neg":
            return _product(x, {"": -1.0})
        if name == "mul":
            return _product(x, y)
        if name == "div":
            return _product(x, _reciprocal(y))
        if name == "sqrt":
            return self._deviation(x)
        if name == "rsqrt":
            return _reciprocal(self._deviation(x))
        raise _NoNorm

    def _expanded(self, step: Step) -> Polynomial:
        if step.sources and not isinstance(step, _PASSED):
            raise _NoNorm
        operands = [self.known[source] for source in step.sources]
        if isinstance(step, Literal):
            return _sum(("", step.value))
        if isinstance(step, Constant) and step.size == self._length and step.storage == "float32":
            return {"": np.ravel(step.load()).astype(np.float64)}
        if isinstance(step, Apply) and not step.integer:
            return self._function(step.function, operands[0], operands[-1])
        if isinstance(step, Reduce) and _sums_rows(step, self._rows, self._length):
            return self._row_sum(operands[0])
        if isinstance(step, View):
            is_of_columns = isinstance(step.sources[0], Constant)
            source_shape = (1, self._length) if is_of_columns else (self._rows, 1)
            if is_broadcast(step, source_shape, (self._rows, self._length)):
                return operands[0]
        raise _NoNorm

    def add(self, step: Step) -> None:
        if step not in self.known:
            self.known[step] = self._expanded(step)


def _sums_rows(step: Reduce, rows: int, length: int) -> bool:
    return (step.function, step.size, step.length, step.inner) == ("add", rows, length, 1)


def _likely_source(squares: Step) -> Step:
    """The x in ``x * x`` or in ``(x - mean) * (x - mean)``."""
    factors = operands_of(squares, "mul")
    if not factors:
        raise _NoNorm
    pair = operands_of(factors[0], "sub")
    return pair[0] if pair and isinstance(pair[1], View) else factors[0]


def _nearest(root: Step, is_wanted: Callable[[Step], bool]) -> Step:
    """Among those that ``root`` reads through a little arithmetic."""
    steps = [root]
    for _ in range(_FARTHEST):
        wanted = next(filter(is_wanted, steps), None)
        if wanted:
            return wanted
        passed = [step for step in steps if isinstance(step, (Apply, View))]
        steps = list(dict.fromkeys(source for step in passed for source in step.sources))
    raise _NoNorm


def _normalized(result: Step, rows: int, length: int) -> Normalized:
    root = _nearest(result, lambda x: is_function(x, "rsqrt") or is_function(x, "sqrt"))
    source = _likely_source(_nearest(root, lambda x: isinstance(x, Reduce)).sources[0])
    if source.size != rows * length or source.integer:
        raise _NoNorm
    expansion = _Expansion(source, rows, length)

    def is_an_end(step: Step) -> bool:
        return step is source or not isinstance(step, _PASSED)

    for step in in_running_order([result], is_an_end):
        expansion.add(step)
    terms, norm = dict(expansion.known[result]), expansion.norm
    gains, offsets = (np.broadcast_to(terms.pop(term, 0.0), length) for term in ("rx", ""))
    if not norm or (norm.centred and not _cancel(gains, terms.pop("mr", 0.0))) or terms:
        raise _NoNorm
    return Normalized(source, norm, gains.astype(np.float32), offsets.astype(np.float32))


def as_norm(result: Step, rows: int, length: int) -> Normalized | None:
    """What a matrix is a norm of, along its rows."""
    try:
        return _normalized(result, rows, length)
    except _NoNorm:
        return None
