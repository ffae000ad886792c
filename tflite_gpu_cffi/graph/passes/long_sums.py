"""Gives two stages to a reduction with so few results that most of a large GPU would idle.

A variance then does not wait for its mean. Each part sums its squares around its own mean, and the
second stage adds what the parts' means differ by.
"""

from __future__ import annotations

import math

from ..steps import Literal, Reduce, Step, StepGraph, operands_of
from ..sums import identity, is_spread, mean, reduce
from ..values import Value

_MANY_VALUES = 400_000  # fewer do not pay for the second launch
_STAGE = 64


def _sum_for_the_mean(step: Reduce) -> Step | None:
    """The sum of x, if this is the sum of the squares of x less its mean."""
    factors = operands_of(step.sources[0], "mul") if step.function == "add" else ()
    pair = operands_of(factors[0], "sub") if len(set(factors)) == 1 else ()
    if not pair or not is_spread(pair[1], step):
        return None
    total, share = operands_of(pair[1].sources[0], "mul") or (step, step)
    is_a_mean = isinstance(share, Literal) and math.isclose(share.value * step.length, 1)
    return total if is_a_mean and repr(total) == repr(step) and total.sources == pair[:1] else None


def _squares_around_the_mean(parts: Value, sums: Value) -> Step:
    """``parts`` is (outer, count, _STAGE, inner), and ``sums`` has the sum of each."""
    deviations = parts - mean(parts, [2])
    means = sums * (1 / _STAGE)
    offsets = means - mean(means, [1])
    # In this order the addition goes to the second stage's kernel, and the first need not wait.
    squares = offsets * offsets * _STAGE + reduce("add", deviations * deviations, [2])
    return reduce("add", squares, [1]).step


def split_long_sums(graph: StepGraph, cores: int) -> StepGraph:
    unpadded: dict[Step | None, tuple[Value, Value]] = {}  # by reduction: its parts, and theirs

    def rewrite(old: Step, step: Step) -> Step:
        if not isinstance(step, Reduce) or step.function.startswith("arg"):
            return step
        if step.size > 2 * cores or step.sources[0].size < _MANY_VALUES:
            return step
        assert isinstance(old, Reduce)
        for_the_mean = unpadded.get(_sum_for_the_mean(old))
        if for_the_mean:
            return _squares_around_the_mean(*for_the_mean)
        outer = step.size // step.inner
        rows = Value(step.sources[0], (outer, step.length, step.inner))
        rows = rows.pad_to_multiple(1, _STAGE, identity(step.function, step.integer))
        parts = rows.reshape(outer, -1, _STAGE, step.inner)
        results = reduce(step.function, parts, [2])
        if step.length % _STAGE == 0:
            unpadded[old] = parts, results
        return reduce(step.function, results, [1]).step

    return graph.rewritten(rewrite)
