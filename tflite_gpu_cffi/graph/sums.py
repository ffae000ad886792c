"""Builds the steps that combine many values: reductions, running sums, products and sorting."""

from __future__ import annotations

import math
from typing import Callable, Collection

from .source import Shape
from .steps import Merge, Product, Reduce, Scan, Step
from .values import INT32, Value, apply, counter, is_broadcast, join

_LONGEST_ROW = 1 << 15  # a longer one goes in two stages, which keeps more threads busy
_STAGE = 1 << 11
_LONGEST_SCAN = 128
_FIRST_MERGE, _LATER_MERGES = 64, 40  # the most runs that one launch merges


def identity(function: str, integer: bool) -> float:
    """The value that leaves a reduction unchanged."""
    low, high = INT32 if integer else (-math.inf, math.inf)
    return {"add": 0, "mul": 1, "max": low, "min": high}[function]


def reduce(function: str, x: Value, axes: Collection[int]) -> Value:
    """The reduced axes stay, with a size of 1."""
    axes = {axis % len(x.shape) for axis in axes if x.shape}
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    long = [axis for axis in sorted(axes) if x.shape[axis] > 1] or [len(x.shape)]
    before = [axis for axis in range(long[-1]) if axis not in long]
    after = list(range(long[-1] + 1, len(x.shape)))
    outer, inner = (math.prod(x.shape[axis] for axis in some) for some in (before, after))
    if outer * inner == x.size and not function.startswith("arg"):
        return x
    order = [axis for axis in (*before, *long, *after) if axis < len(x.shape)]
    rows = x.transpose(*order).reshape(outer, -1, inner)
    if rows.shape[1] > _LONGEST_ROW and not function.startswith("arg"):
        rows = rows.pad_to_multiple(1, _STAGE, identity(function, x.integer))
        parts = reduce(function, rows.reshape(outer, -1, _STAGE, inner), [2])
        return reduce(function, parts, [1]).reshape(*shape)
    integer = x.integer or function.startswith("arg")
    return Value(
        Reduce((rows.step,), outer * inner, integer, function, rows.shape[1], inner), shape
    )


def mean(x: Value, axes: Collection[int]) -> Value:
    total = reduce("add", x, axes)
    return total * (total.size / x.size)


def is_spread(step: Step, like: Reduce) -> bool:
    """Whether a step repeats each result of such a reduction along its row."""
    outer = like.size // like.inner
    return is_broadcast(step, (outer, 1, like.inner), (outer, like.length, like.inner))


def shifted(x: Value) -> Value:
    """One place further along the middle of three axes, with a zero in front."""
    return x.pad({1: (1, 0)}).slice({1: range(x.shape[1])})


def running_sum(x: Value) -> Value:
    """Along the middle of three axes. A long one is summed in pieces."""
    outer, length, inner = x.shape
    if length <= _LONGEST_SCAN:
        return Value(Scan((x.step,), x.size, x.integer, length, inner), x.shape)
    pieces = running_sum(x.pad_to_multiple(1, _LONGEST_SCAN).reshape(-1, _LONGEST_SCAN, inner))
    totals = pieces.at(1, _LONGEST_SCAN - 1).reshape(outer, -1, inner)
    earlier = shifted(running_sum(totals)).reshape(-1, 1, inner)
    return (pieces + earlier).reshape(outer, -1, inner).slice({1: range(length)})


def _term_multiple(length: int) -> int:
    """What the last axis of a product's terms is padded to, so that kernels can deal it out."""
    if length > _LONGEST_ROW:
        return 1024
    if length % 4 == 0 or length < 8 or (length < 128 and math.gcd(length, 6) > 1):
        return 1
    return 64 if length > 256 else 4


Arrange = Callable[[Value], Value]


def product(left: Value, columns: int, right: Callable[[Arrange], Value]) -> Value:
    """``left`` is (batch, rows, *terms), and the result (batch, rows, columns).

    ``right`` gives the other matrix. It must pass it, as (batch, *terms, columns), through the
    function that it gets: packed weights are then padded before they are scaled.
    """
    batch, rows, *terms = left.shape
    multiple = _term_multiple(terms[-1])

    def arrange(matrix: Value) -> Value:
        matrix = matrix.reshape(batch, *terms, columns)
        return matrix.pad({-2: (0, -terms[-1] % multiple), -1: (0, -columns % 4)})

    left = left.pad_to_multiple(-1, multiple)
    sources = left.step, right(arrange).step
    shape: Shape = batch, rows, columns
    return Value(
        Product(sources, math.prod(shape), False, batch, rows, left.shape[2:], columns), shape
    )


def places_of_largest(x: Value, count: int) -> Value:
    """For each row of a matrix. Equal values come in their order."""
    rows, length = x.shape
    keys = x if x.integer else apply("sort_key", x)
    places = counter(length).broadcast_to(x.shape)
    pairs = join([keys.reshape(rows, length, 1, 1), places.reshape(rows, length, 1, 1)], 3)
    most = _FIRST_MERGE
    while pairs.shape[1] > 1:
        merges = -(-pairs.shape[1] // most)
        runs, run_length = -(-pairs.shape[1] // merges), pairs.shape[2]
        pairs = pairs.pad({1: (0, merges * runs - pairs.shape[1])}, INT32[0])
        shape = rows, merges, min(runs * run_length, count), 2
        pairs = Value(
            Merge((pairs.step,), math.prod(shape), True, runs, run_length, shape[2]), shape
        )
        most = _LATER_MERGES
    return pairs.at(3, 1).reshape(rows, count)
