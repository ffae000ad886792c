"""Puts the terms of a convolution with few channels into one row, which kernels take in chunks.

That is the first layer of most nets: a wide window over a picture's three colours.
"""

from __future__ import annotations

import dataclasses
import math

from ..steps import Product, Step, StepGraph
from ..values import Value

_FEWEST_TERMS, _FEWEST_COLUMNS = 64, 16
_MULTIPLE = 32


def flatten_thin_products(graph: StepGraph) -> StepGraph:
    def rewrite(_: Step, step: Step) -> Step:
        if not isinstance(step, Product) or len(step.terms) == 1 or step.terms[-1] % 4 == 0:
            return step
        terms = math.prod(step.terms)
        if terms < _FEWEST_TERMS or step.columns < _FEWEST_COLUMNS or step.columns % 4:
            return step
        left = Value(step.sources[0], (step.batch * step.rows, terms))
        right = Value(step.sources[1], (step.batch, terms, step.columns))
        left, right = left.pad_to_multiple(1, _MULTIPLE), right.pad_to_multiple(1, _MULTIPLE)
        return dataclasses.replace(step, sources=(left.step, right.step), terms=left.shape[1:])

    return graph.rewritten(rewrite)
