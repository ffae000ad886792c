"""Moves each transpose past the arithmetic after it.

The arithmetic can then be the tail of the kernel before it, and the transpose is folded into
the reads of the kernel after it, or meets its inverse.
"""

from __future__ import annotations

import dataclasses
from typing import Dict

from ..steps import Apply, Constant, Input, Product, Reduce, Step, StepGraph, View
from ..views import dense_strides, is_transpose, split_at, undo, view

Ranks = Dict[Step, int]  # a later product has a higher one


def _transposed_result(step: Step) -> View | None:
    if isinstance(step, View) and is_transpose(step):
        return None if isinstance(step.sources[0], (Input, Constant)) else step
    return None


def _last_product(step: Step, known: Ranks) -> int:
    """The rank of the latest product whose tail a step could be, or 0."""
    if step not in known:
        sources = step.sources if isinstance(step, Apply) or _transposed_result(step) else ()
        known[step] = max((_last_product(x, known) for x in sources), default=0)
    return known[step]


def _past_function(step: Apply, ranks: Ranks) -> Step:
    """The latest product's order prevails, so that a residual sum stays in that kernel."""
    candidates = sorted(step.sources, key=lambda x: _transposed_result(x) is None)
    transpose = _transposed_result(max(candidates, key=lambda x: _last_product(x, ranks)))
    if transpose is None:
        return step
    sources = [x.sources[0] if x is transpose else undo(transpose, x) for x in step.sources]
    moved = dataclasses.replace(step, sources=tuple(sources))
    # A chain of transposes that could not be joined goes one at a time.
    inner = _past_function(moved, ranks) if _transposed_result(transpose.sources[0]) else moved
    return view(inner, transpose.shape, transpose.strides)


def _past_reduction(step: Reduce) -> Step:
    """It can pass if the reduced values are one axis of the transpose.

    A transpose that only changes their order is dropped.
    """
    transpose = _transposed_result(step.sources[0])
    if transpose is None:
        return step
    # Split where the reduced values start and end, as rows that move whole share their axis.
    span = step.inner * step.length
    walk = list(zip(transpose.shape, dense_strides(transpose.shape)))
    axes = split_at(walk, [step.inner, span])
    sources = {}  # each axis's stride in the transpose's source, by its stride in the result
    for _, own in axes:
        whole = next(place for place, (_, stride) in enumerate(walk) if stride <= own)
        sources[own] = transpose.strides[whole] * own // walk[whole][1]
    moved = [(size, own) for size, own in axes if sources[own] != own]
    within_rows = all(own % step.inner == 0 and span % (own * size) == 0 for size, own in moved)
    if within_rows and not step.function.startswith("arg"):
        return step.rebuilt(transpose.sources)
    if (step.length, step.inner) not in axes:
        return step
    inner = sources.pop(step.inner)
    reduced = dataclasses.replace(step, sources=transpose.sources, inner=inner)
    shape = [size for size, own in axes if own in sources]
    strides = [s // step.length if s > inner else s for s in sources.values()]
    return view(reduced, shape, strides)


def sink_transposes(graph: StepGraph) -> StepGraph:
    ranks: Ranks = {}

    def rewrite(_: Step, step: Step) -> Step:
        if isinstance(step, Product):
            ranks[step] = len(ranks) + 1
        if isinstance(step, View):
            return view(step.sources[0], step.shape, step.strides, step.offset)
        if isinstance(step, Apply):
            return _past_function(step, ranks)
        return _past_reduction(step) if isinstance(step, Reduce) else step

    return graph.rewritten(rewrite)
