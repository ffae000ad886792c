"""The CPU's answer: a graph's nodes run one at a time, by the runtime's own kernels.

Those read the model's own bytes, so they share none of our reading of the file.
"""

from __future__ import annotations

import collections
import enum
from typing import Collection, Iterator, Mapping, Protocol, Sequence

import numpy as np

from ..abi.sandbox import KernelFailure
from ..errors import ModelError
from ..graph.ops.table import OPS, is_dynamic_range, weights_beside_floats
from ..graph.source import Array, Graph, Node
from .accuracy import difference

Values = Mapping[int, Array]  # by tensor

_DEEPEST = 4832  # channels; with more, the plain depthwise kernel for floats never returns
_EXACT_SUMS = {"SUM": np.sum, "MEAN": np.mean}


class CpuKernels(Protocol):
    def can_run(self, node: Node) -> bool:
        """Whether the node can run outside its interpreter."""

    def run(
        self, graph: Graph, node: Node, values: Values, as_floats: Collection[int], quiet: bool
    ) -> list[Array]:
        """Raises ``KernelFailure``. ``values`` may also stand in for constants."""


class Arithmetic(enum.Enum):
    STOCK = "as the interpreter runs the nodes"
    FLOAT_WEIGHTS = "dynamic-range nodes multiply in floats, as they do on the GPU"
    EXACT = "also, long sums and integer kernels give way to more exact arithmetic"


def rounds_activations(graph: Graph, node: Node) -> bool:
    return is_dynamic_range(graph, node) and not OPS[node.op].copies_weights


class Reference:
    def __init__(self, graph: Graph, cpu: CpuKernels, quiet: bool = True) -> None:
        self.graph, self.cpu, self._quiet = graph, cpu, quiet

    def _run(self, node: Node, values: Values, as_floats: Collection[int] = ()) -> list[Array]:
        if node.op == "DEPTHWISE_CONV_2D" and self._is_too_deep(node, as_floats):
            return [self._depthwise_in_parts(node, values, as_floats)]
        if node.op == "DIV":
            self._check_divisor(node, values)
        return self.cpu.run(self.graph, node, values, as_floats, self._quiet)

    def _check_divisor(self, node: Node, values: Values) -> None:
        """tflite-runtime's kernel for integers would end the process."""
        index = node.inputs[1]
        divisor = values[index] if index in values else self.graph.tensors[index].stored()
        if divisor.dtype == np.int32 and not divisor.all():
            message = f"Node {node.index} (DIV) cannot run: Division by 0."
            raise KernelFailure if self._quiet else ModelError(message)

    def _floats(self, constant: int) -> Array:
        tensor = self.graph.tensors[constant]
        return tensor.real(tensor.stored())

    def _is_too_deep(self, node: Node, as_floats: Collection[int]) -> bool:
        weights = self.graph.tensors[node.inputs[1]]
        floats = weights.dtype == np.float32 or weights.widened or node.inputs[1] in as_floats
        return floats and weights.shape[-1] > _DEEPEST

    def _depthwise_in_parts(self, node: Node, values: Values, as_floats: Collection[int]) -> Array:
        tensors = {t: self.graph.tensors[t] for t in node.inputs if t >= 0}
        whole = {t: values[t] if t in values else self._floats(t) for t in tensors}
        channels, results = tensors[node.inputs[0]].shape[-1], []
        each = max(channels * _DEEPEST // tensors[node.inputs[1]].shape[-1], 1)
        for first in range(0, channels, each):
            part = {}
            for tensor, x in whole.items():
                by_channel = x.reshape(*x.shape[:-1], channels, -1)[..., first : first + each, :]
                part[tensor] = by_channel.reshape(*x.shape[:-1], -1)
            results += self.cpu.run(self.graph, node, part, as_floats, self._quiet)
        return np.concatenate(results, -1)

    def _with_float_weights(self, node: Node, values: Values) -> list[Array]:
        index = node.inputs[1]
        weights = weights_beside_floats(self.graph.tensors[index])
        return self._run(node, {**values, index: weights.real(weights.stored())}, [index])

    def _plain_inputs(self, node: Node) -> dict[int, Array]:
        """Ones of either sign, which lose nothing when a kernel rounds them to 8 bits."""
        random, tensors = np.random.default_rng(0), self.graph.tensors
        fed = [t for t in node.inputs if t >= 0 and tensors[t].data is None]
        return {t: random.choice([-1, 1], tensors[t].shape).astype(tensors[t].dtype) for t in fed}

    def mistakes_scales(self, node: Node) -> bool:
        """Whether this runtime's kernel takes one scale for many, or many for one."""
        if not is_dynamic_range(self.graph, node):
            return False
        quantization = self.graph.tensors[node.inputs[1]].quantization
        assert quantization
        if node.op == "DEPTHWISE_CONV_2D":  # trying it would read past the end of the one scale
            return quantization.scale.size == 1
        if node.op not in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP") or quantization.scale.size == 1:
            return False
        try:
            return not self._applies_each_scale(node, quantization.scale)
        except KernelFailure:
            return True

    def _applies_each_scale(self, node: Node, scales: Array) -> bool:
        x, weights = (self.graph.tensors[t] for t in node.inputs[:2])
        plain: dict[int, Array] = {node.inputs[0]: np.full(x.shape, x.dtype == np.float32, x.dtype)}
        plain.update({t: np.zeros(weights.shape[0], np.float32) for t in node.inputs[2:] if t >= 0})
        if node.op == "EMBEDDING_LOOKUP":  # the padding token's row may be all zeros
            assert weights.data is not None
            first = np.argmax(weights.data.ravel()[: 1 << 16] != 0) * (1 + weights.nibbles)
            plain[node.inputs[0]][...] = first // (weights.size // weights.shape[0])
        if weights.nibbles or node.op == "EMBEDDING_LOOKUP":  # old kernels take a scale of 0
            return bool(self._run(node, plain)[0].any())
        (sums,) = self._run(node, {**plain, node.inputs[1]: np.ones(weights.shape, weights.dtype)})
        sums, expected = sums.ravel()[: len(scales)], scales * weights.shape[1]
        saturated = node.options["activation"] > 1 and (expected >= 1) & (sums >= 1)
        return bool((np.isclose(sums, expected, 1e-2, 0) | saturated).all())

    def misreads_weights(self, node: Node) -> bool:
        """Whether our floats are not what the runtime's own kernel takes the weights for."""
        if not rounds_activations(self.graph, node) or self.mistakes_scales(node):
            return False
        values = self._plain_inputs(node)
        try:
            (stock,) = self._run(node, values)
        except KernelFailure:
            return False
        return not difference(self._with_float_weights(node, values)[0], stock, 0.03).within

    def _more_exactly(self, node: Node, values: Values, results: list[Array]) -> list[Array]:
        tensors = self.graph.tensors
        output = tensors[node.outputs[0]]
        if node.op in _EXACT_SUMS and output.dtype == np.float32 and node.inputs[0] in values:
            x, axes = values[node.inputs[0]], tensors[node.inputs[1]].stored().ravel()
            exact = _EXACT_SUMS[node.op](x, tuple({a % x.ndim for a in axes}), np.float64)  # type: ignore[operator]
            return [np.asarray(exact, np.float32).reshape(output.shape)]
        if node.op == "BATCH_MATMUL" and node.options["adj_x"] and output.dtype == np.float32:
            # With a batch that is broadcast, tflite-runtime reads past the transposed matrix.
            x, y = (values[t] if t in values else self._floats(t) for t in node.inputs)
            y = y.swapaxes(-1, -2) if node.options["adj_y"] else y
            return [x.swapaxes(-1, -2) @ y]
        if not (output.quantization and output.dtype and len(results) == 1):
            return results
        scaled = {t: tensors[t] for t in node.inputs if t >= 0 and tensors[t].quantization}
        real = {t: x.real(values[t] if t in values else x.stored()) for t, x in scaled.items()}
        try:
            (exact,) = self._run(node, {**values, **real}, [*real, node.outputs[0]])
        except KernelFailure:
            return results
        # The floats rest on our reading of the scales. If that were wrong, little would agree.
        rounded = output.quantization.encode(exact, output.dtype)
        agreeing = np.abs(rounded.astype(np.int32) - results[0]) <= 2
        return [rounded] if agreeing.mean() >= 0.5 else results

    def run_node(self, node: Node, values: Values, arithmetic: Arithmetic) -> list[Array]:
        in_floats = arithmetic is not Arithmetic.STOCK and rounds_activations(self.graph, node)
        if in_floats or self.mistakes_scales(node):
            return self._with_float_weights(node, values)
        results = self._run(node, values)
        return (
            self._more_exactly(node, values, results) if arithmetic is Arithmetic.EXACT else results
        )

    def in_turn(self, indices: Sequence[int]) -> Iterator[tuple[Node, list[int]]]:
        """Each node that computes something, with the tensors that no later one reads."""
        nodes = [self.graph.nodes[i] for i in indices if not self.graph.nodes[i].precomputed]
        readers = collections.Counter(t for node in nodes for t in set(node.inputs))
        for node in nodes:
            readers.subtract(set(node.inputs))
            yield node, [t for t in {*node.inputs, *node.outputs} if not readers[t]]

    def meets_nan(self, indices: Sequence[int], inputs: Values) -> bool:
        values = dict(inputs)
        for node, done in self.in_turn(indices):
            values.update(zip(node.outputs, self.run_node(node, values, Arithmetic.STOCK)))
            if any(np.isnan(values[tensor]).any() for tensor in node.outputs):
                return True
            for tensor in done:
                values.pop(tensor, None)
        return False

    def run(
        self, indices: Sequence[int], inputs: Values, wanted: Sequence[int], arithmetic: Arithmetic
    ) -> list[Array]:
        values = dict(inputs)
        for node, done in self.in_turn(indices):
            values.update(zip(node.outputs, self.run_node(node, values, arithmetic)))
            for tensor in set(done).difference(wanted):
                values.pop(tensor, None)
        return [values[tensor] for tensor in wanted]
