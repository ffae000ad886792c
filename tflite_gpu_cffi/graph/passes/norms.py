"""Leaves a norm to the products that read it, which then need not wait for its launch.

The gains go into the weights, and the offsets become a bias. Weights whose columns add up to zero
take a row's mean away by themselves. What is left is to divide each sum by its row's deviation.
"""

from __future__ import annotations

import dataclasses
from typing import Callable

import numpy as np

from ..source import Array
from ..steps import (
    Apply,
    Constant,
    Gather,
    Join,
    Literal,
    Move,
    Product,
    Step,
    StepGraph,
    View,
    in_running_order,
)
from ..values import Value, constant, lazy_constant
from ..views import moved
from .norm_patterns import Normalized, as_norm

# All that it takes to unpack weights.
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "to_float": np.asarray,
    "sub": np.subtract,
    "mul": np.multiply,
}


def _is_weights(right: Step) -> bool:
    def is_known(step: Step) -> bool:
        if isinstance(step, Apply):
            return step.function in _FUNCTIONS
        return isinstance(step, (Constant, Literal, Move))

    return all(map(is_known, in_running_order([right], lambda step: not is_known(step))))


def _values_of(weights: Step) -> Array:
    """As a kernel reads them, in the right order and in any shape."""
    if isinstance(weights, Constant):
        stored = np.float16 if weights.storage == "float16" else np.float32
        with np.errstate(over="ignore"):  # the check finds what fp16 cannot hold
            return np.asarray(weights.load(), stored).astype(np.float32, copy=False)
    if isinstance(weights, Literal):
        return np.full(weights.size, weights.value, np.float32)
    operands = [_values_of(source) for source in weights.sources]
    if isinstance(weights, Move):
        return moved(weights, operands)
    assert isinstance(weights, Apply)
    return _FUNCTIONS[weights.function](*map(np.ravel, operands))


def _with_norm(product: Product, found: Normalized) -> Step:
    (length,), right = product.terms, product.sources[1]
    weights = Value(right, (length, right.size // length))

    def weighted_sums(factors: Array) -> Array:
        matrix = _values_of(right).reshape(weights.shape)
        return np.asarray(np.einsum("t,tc->c", factors, matrix, dtype=np.float64))

    def means() -> Array:
        return weighted_sums(found.gains) / length

    def folded() -> Array:
        matrix = _values_of(right).reshape(weights.shape) * found.gains[:, None]
        if found.norm.centred:
            matrix -= matrix.mean(0, np.float64).astype(np.float32)
        return matrix

    if isinstance(right, Constant) and right.storage == "float32":
        weights = lazy_constant(folded, weights.shape, "float32")
    else:  # they stay packed
        weights = weights if (found.gains == 1).all() else weights * constant(found.gains[:, None])
        if found.norm.centred:
            weights = weights - lazy_constant(means, weights.shape[1:], "float32")
    sums = dataclasses.replace(product, sources=(found.source, weights.step), norm=found.norm)
    if not found.offsets.any():
        return sums
    bias = lazy_constant(lambda: weighted_sums(found.offsets), weights.shape[1:], "float32")
    return (
        Value(sums, (product.rows, product.columns)) + bias.slice({0: range(product.columns)})
    ).step


def _moves_whole_rows(step: Step, length: int) -> bool:
    if isinstance(step, View):
        *others, last = step.strides
        starts = step.offset, step.shape[-1], *others
        return last == 1 and all(start % length == 0 for start in starts)
    if isinstance(step, Join):
        return all(source.size // step.outer % length == 0 for source in step.sources)
    return isinstance(step, Gather) and step.inner % length == 0


def _norm_of_rows(left: Step, length: int) -> Normalized | None:
    """Its rows may have been moved since, as into a vision transformer's windows."""

    def stays(step: Step) -> bool:
        return not _moves_whole_rows(step, length)

    steps = [left] if stays(left) else in_running_order([left], stays)
    ends = [step for step in steps if stays(step) and not step.integer]
    if len(ends) != 1 or ends[0].size % length:
        return None
    found = as_norm(ends[0], ends[0].size // length, length)
    if found is None:
        return None
    new = {ends[0]: found.source}
    for step in steps:
        if not stays(step):
            new[step] = step.rebuilt([new.get(x, x) for x in step.sources])
    return dataclasses.replace(found, source=new[left])


def fuse_norms(graph: StepGraph, pays: Callable[[Product], bool]) -> StepGraph:
    def rewrite(_: Step, step: Step) -> Step:
        if not isinstance(step, Product) or step.batch > 1 or len(step.terms) > 1:
            return step
        if not (pays(step) and _is_weights(step.sources[1])):
            return step
        found = _norm_of_rows(step.sources[0], step.terms[0])
        return _with_norm(step, found) if found else step

    return graph.rewritten(rewrite)
