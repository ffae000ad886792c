"""Makes a sum of a short product with one column, so that a softmax before it keeps the launch.

That is how detectors such as YOLO turn a box's bins into a distance.
"""

from __future__ import annotations

from ..steps import Product, Step, StepGraph
from ..sums import reduce
from ..values import Value

_MOST_TERMS = 32


def sum_single_columns(graph: StepGraph) -> StepGraph:
    def rewrite(_: Step, step: Step) -> Step:
        if not isinstance(step, Product) or step.columns > 1 or len(step.terms) > 1:
            return step
        if step.terms[0] > _MOST_TERMS:
            return step
        left = Value(step.sources[0], (step.batch, step.rows, *step.terms))
        right = Value(step.sources[1], (step.batch, 1, *step.terms, 4)).at(3, 0)
        return reduce("add", left * right.reshape(step.batch, 1, -1), [2]).step

    return graph.rewritten(rewrite)
