"""Holds each kernel of a program to the CPU's result from the GPU's own values.

An error can then neither hide nor spread, so this tells a fault from rounding that has grown.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Sequence

import numpy as np

from ..delegate.program import Trace
from ..graph.bounds import range_of_type
from ..graph.ops.table import OPS, Scales
from ..graph.source import Array, Node, Tensor
from .accuracy import TOLERANCE, difference
from .reference import Arithmetic, Reference, Values

_KERNEL_TOLERANCE = 2e-4
_NUDGE = 1e-5  # a few times what the rounding of a long sum does to a value
QUANTIZED_ROUNDING = "rounding to quantized steps"


@dataclass
class Findings:
    guilty: set[int] = field(default_factory=set)  # nodes
    # For a tensor that may be far from the CPU's own though no kernel is wrong: the reason.
    excuses: dict[int, str] = field(default_factory=dict)
    seen: dict[int, Array] = field(default_factory=dict)  # the GPU's values of the wanted tensors


def nudged_both_ways(values: Sequence[Array], tensor: Tensor, seed: int) -> list[Array]:
    """Two arrays, moved in opposite random directions by about what rounding does."""
    signs = np.random.default_rng(seed).integers(0, 2, tensor.shape, np.int8) * 2 - 1
    pairs = zip(values, (signs, -signs))
    if tensor.quantization and tensor.dtype:
        bottom, top = np.array(range_of_type(tensor.dtype.name), tensor.dtype)
        moved = [x + sign * (x != np.where(sign > 0, top, bottom)) for x, sign in pairs]
    elif tensor.dtype == np.float32:
        with np.errstate(over="ignore"):
            moved = [x * (1 + sign * np.float32(_NUDGE)) for x, sign in pairs]
    else:
        return list(values)
    return [np.asarray(x, tensor.dtype) for x in moved]


class Walk:
    """Goes through the nodes with four sets of values.

    ``followed`` takes over whatever the GPU shows, and the two ``nudged`` ones are rounded
    otherwise. ``free`` is the CPU alone, as far as the last op that can jump. Without ``nudge``
    there are no nudged ones, which is stricter and takes a third of the time.
    """

    def __init__(
        self, reference: Reference, inputs: Values, arithmetic: Arithmetic, nudge: bool
    ) -> None:
        self._reference, self._arithmetic = reference, arithmetic
        self._tensors = reference.graph.tensors
        self._followed, self._free = dict(inputs), dict(inputs)
        self._nudged: tuple[dict[int, Array], ...] = ({}, {}) if nudge else ()
        for tensor, values in inputs.items():
            self._nudge(tensor, [values, values], exact=True)
        self._unseen: dict[int, set[int]] = {}  # the nodes behind a tensor that were not judged yet
        self._findings = Findings()
        self._before_jumps: set[int] = set()

    def _nudge(self, tensor: int, values: Sequence[Array], exact: bool) -> None:
        known = self._tensors[tensor]
        if self._nudged and not (exact and known.quantization):
            values = nudged_both_ways(values, known, tensor)
        for walk, moved in zip(self._nudged, values):
            walk[tensor] = moved

    def _excuse(self, node: Node, jumps: bool, ties: bool) -> str | None:
        excuses = self._findings.excuses
        inherited = next((excuses[t] for t in node.inputs if t in excuses), None)
        if inherited is None and jumps and ties:
            fed = [t for t in node.inputs if t in self._free]
            tolerance = TOLERANCE["fp32"]
            if all(difference(self._followed[t], self._free[t], tolerance).within for t in fed):
                return f"a tie at {node.op} (node {node.index}), whose inputs agree,"
        rounds = any(self._tensors[t].quantization for t in node.outputs)
        return inherited or (QUANTIZED_ROUNDING if rounds else None)

    def _visit(self, node: Node, trace: Trace, wanted: Sequence[int]) -> None:
        def run(values: Values) -> list[Array]:
            return self._reference.run_node(node, values, self._arithmetic)

        traits = OPS.get(node.op)
        jumps = traits is not None and traits.jumps
        copies = traits is not None and traits.scales in (Scales.COPIES, Scales.COPIES_OR_RESCALES)
        results = run(self._followed)
        free = run(self._free) if node.index in self._before_jumps else results
        # What goes into a jump has been seen, so there is no doubt about what must come out.
        moved = [results if jumps else run(walk) for walk in self._nudged]
        ties = jumps and not all(map(np.array_equal, results, free))
        excuse = self._excuse(node, jumps, ties)
        suspects = {node.index}.union(*(self._unseen.get(t, ()) for t in node.inputs))
        for place, tensor in enumerate(node.outputs):
            others = [values[place] for values in moved]
            if node.index in self._before_jumps:
                self._free[tensor] = free[place]
            if excuse:
                self._findings.excuses[tensor] = excuse
            actual = trace.pop(tensor)
            if actual is None:
                self._followed[tensor], self._unseen[tensor] = results[place], suspects
                self._nudge(tensor, others, exact=copies)
                continue
            quantized = self._tensors[tensor].quantization is not None
            if not difference(actual, results[place], _KERNEL_TOLERANCE, quantized, others).within:
                self._findings.guilty |= suspects
            self._followed[tensor] = actual
            self._nudge(tensor, [actual, actual], exact=True)
            if tensor in wanted:
                self._findings.seen[tensor] = actual

    def through(self, nodes: Sequence[int], trace: Trace, wanted: Sequence[int]) -> Findings:
        graph = self._reference.graph
        jumps = [i for i in nodes if graph.nodes[i].op in OPS and OPS[graph.nodes[i].op].jumps]
        self._before_jumps = set(graph.with_ancestors(jumps, lambda node: node.index in nodes))
        for node, done in self._reference.in_turn(nodes):
            self._visit(node, trace, wanted)
            for tensor in done:
                for values in (self._followed, self._free, *self._nudged):
                    values.pop(tensor, None)
        return self._findings


def nudged_results(
    reference: Reference, nodes: Sequence[int], inputs: Values, wanted: Sequence[int]
) -> list[list[Array]]:
    """For each wanted tensor, the CPU's own results if every float is rounded otherwise."""
    tensors = reference.graph.tensors

    def both_ways(tensor: int, values: Sequence[Array]) -> list[Array]:
        is_float = tensors[tensor].dtype == np.float32
        return nudged_both_ways(values, tensors[tensor], tensor) if is_float else list(values)

    pairs = {tensor: both_ways(tensor, [x, x]) for tensor, x in inputs.items()}
    for node, done in reference.in_turn(nodes):
        walks = [{t: pairs[t][side] for t in node.inputs if t in pairs} for side in (0, 1)]
        results = [reference.run_node(node, walk, Arithmetic.EXACT) for walk in walks]
        pairs.update({t: both_ways(t, values) for t, *values in zip(node.outputs, *results)})
        for tensor in set(done).difference(wanted):
            pairs.pop(tensor, None)
    return [pairs[tensor] for tensor in wanted]
