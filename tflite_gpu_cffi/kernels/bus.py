"""The copies at a graph's ends. On a card, its inputs and outputs lie across a slow bus."""

from __future__ import annotations

import dataclasses
from typing import Mapping

from ..graph.source import Tensor
from ..graph.steps import Apply, Delivery, Input, Step, StepGraph, is_function

_FEW_VALUES = 1 << 10  # may as well be used across the bus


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


def is_a_small_inputs_copy(step: Step) -> bool:
    """It is often done without, as the first launch can read a few values across the bus."""
    is_small = step.size <= _FEW_VALUES
    return is_small and is_function(step, "copy") and isinstance(step.sources[0], Input)
