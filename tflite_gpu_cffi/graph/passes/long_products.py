"""Cuts up a product that would keep a board's GPU busy until its driver resets it."""

from __future__ import annotations

import dataclasses
import math

from ..steps import Product, Step, StepGraph
from ..values import Value, join


def split_long_products(graph: StepGraph, most_work: int) -> StepGraph:
    def rewrite(_: Step, step: Step) -> Step:
        if not isinstance(step, Product):
            return step
        pieces = min(-(-step.work // most_work), step.rows)
        if pieces < 2:
            return step
        left, right = step.sources
        matrix = Value(left, (step.batch, step.rows, math.prod(step.terms)))
        each, parts = -(-step.rows // pieces), []
        for first in range(0, step.rows, each):
            rows = range(step.rows)[first : first + each]
            shape = step.batch, len(rows), step.columns
            sources = matrix.slice({1: rows}).step, right
            part = dataclasses.replace(step, sources=sources, size=math.prod(shape), rows=len(rows))
            parts.append(Value(part, shape))
        return join(parts, 1).step

    return graph.rewritten(rewrite)
