"""The copies at a graph's ends. On a card, its inputs and outputs lie across a slow bus."""

from __future__ import annotations

import dataclasses
from typing import Dict, Mapping

from ..graph.source import Tensor
from ..graph.steps import Apply, Delivery, Gather, Input, Step, StepGraph, View

_FEW_VALUES = 1 << 10  # may as well be used across the bus
_MOST_LOADS = 100_000  # of those few
_SHARED_LOAD = 32  # neighbouring readings of one value that take a single load

Readings = Dict[object, float]  # how often each value is computed, by who asks and from where


def _copy(step: Step) -> Step:
    return Apply((step,), step.size, step.integer, "copy")


def copy_at_the_ends(graph: StepGraph, tensors: Mapping[int, Tensor], remote: bool) -> StepGraph:
    """An output needs a buffer of its own. One across a bus is touched only once."""
    if remote:
        graph = graph.rewritten(lambda _, step: _copy(step) if isinstance(step, Input) else step)
    users, outputs = graph.users(), dict(graph.outputs)
    for tensor, step in outputs.items():
        # Only a plain copy is sure to write neighbouring values at once, as a bus needs.
        if remote and step.size > _FEW_VALUES:
            dtype = str(tensors[tensor].dtype)
            outputs[tensor] = Delivery((step,), step.size, step.integer, "copy", dtype)
        elif not step.sources or (remote and users[step]):
            outputs[tensor] = _copy(step)
    return dataclasses.replace(graph, outputs=outputs)


def _repeats_along_rows(asker: object) -> bool:
    reader, place = asker if isinstance(asker, tuple) else (asker, 0)
    if isinstance(reader, Gather):
        return place == 1 and reader.inner > 1
    return isinstance(reader, View) and reader.strides[-1] == 0


def is_worth_copying(copy: Step, asked: Readings) -> bool:
    """For a copy that is read more than once. A small input, such as a mask, may do without."""
    if not isinstance(copy.sources[0], Input) or copy.size > _FEW_VALUES:
        return True
    loads = sum(n / _SHARED_LOAD if _repeats_along_rows(x) else n for x, n in asked.items())
    return loads * copy.size > _MOST_LOADS
