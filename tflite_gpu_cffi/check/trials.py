"""The inputs on which a program is tried, with the CPU's answers to them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Mapping, Sequence

import numpy as np

from ..abi.sandbox import KernelFailure
from ..graph.ops.table import work_of
from ..graph.source import Array, Sizing
from .probes import probe
from .reference import Arithmetic, Reference, Values

_PROBES = 2
_MOST_WORK_TWICE = 3_000_000_000  # multiply-adds; with more, one probe is enough

Limits = Mapping[int, "tuple[int, int]"]


@dataclass(frozen=True)
class Trial:
    inputs: Values
    expected: Values


class Trials:
    """``samples`` hold values for the model's inputs, and take the place of noise.

    ``find_limits`` gives the values that the GPU can take in integer inputs.
    """

    def __init__(
        self,
        reference: Reference,
        nodes: Sequence[int],
        samples: Sequence[Values],
        find_limits: Callable[[], Limits],
    ) -> None:
        self.reference, self.nodes, self.samples = reference, nodes, samples
        graph = reference.graph
        self.computed = [i for i in nodes if not graph.nodes[i].precomputed]
        self.count = len(samples) or _PROBES
        work = sum(work_of(graph, graph.nodes[index]) for index in self.computed)
        self.one_is_enough = not samples and work > _MOST_WORK_TWICE
        self._find_limits = find_limits
        self._made: dict[int, Trial | None] = {}

    def _inputs(self, turn: int) -> dict[int, Array]:
        """The nodes before the partition run too, so that it gets the values it is used to."""
        graph, cpu = self.reference.graph, self.reference.cpu
        earlier = graph.with_ancestors(
            self.computed, lambda node: node.sizing is Sizing.STATIC and cpu.can_run(node)
        )
        earlier = [i for i in earlier if not graph.nodes[i].precomputed]
        values = dict(self.samples[turn]) if self.samples else {}
        fed = {index: graph.tensors[index] for index in graph.inputs_of(earlier)}
        only_floats = all(tensor.dtype == np.float32 for tensor in fed.values())
        limits = {} if only_floats else self._find_limits()
        for place, (index, tensor) in enumerate(fed.items()):
            if index not in values:
                quantized = tensor.quantization is not None
                values[index] = probe(
                    tensor.shape, np.dtype(tensor.dtype), turn, place, quantized, limits.get(index)
                )
        needed = graph.inputs_of(self.computed)
        before = sorted(set(earlier) - set(self.nodes), key=earlier.index)
        return dict(zip(needed, self.reference.run(before, values, needed, Arithmetic.STOCK)))

    def _make(self, turn: int) -> Trial | None:
        outputs = self.reference.graph.outputs_of(self.nodes)
        try:
            inputs = self._inputs(turn)
            results = self.reference.run(self.nodes, inputs, outputs, Arithmetic.FLOAT_WEIGHTS)
        except KernelFailure:
            return None
        return Trial(inputs, dict(zip(outputs, results)))

    def get(self, turn: int) -> Trial | None:
        """None if the CPU has no answer."""
        if turn not in self._made:
            self._made[turn] = self._make(turn)
        return self._made[turn]

    def forget(self) -> None:
        self._made.clear()
