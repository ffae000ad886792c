"""Programs that are made of upstream's kernels, for a library that is not our build."""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np

from ..cache import digest
from ..graph.ops.operands import Target
from ..graph.source import Array, Graph
from ..graph.upstream import image_shape, plain_nodes
from ..kernels.buffers import Buffer
from .gpu import Gpu
from .native import NativeGraph
from .options import InferencePreference
from .ports import Port
from .program import Program, Trace

_ONE = np.ones((1, 1, 1, 1), np.float32)


class UpstreamProgram(Program):
    """Without ``fuse``, every tensor is read back, which keeps upstream's fusions off."""

    def __init__(
        self, gpu: Gpu, graph: Graph, nodes: Sequence[int], halves: bool, fuse: bool
    ) -> None:
        target = Target(gpu.options.are_quantized_models_allowed())
        self._graph, self._wanted = graph, graph.outputs_of(nodes)
        # The delegate would take the result of a node that nothing reads for an output.
        last = [index for index in nodes if set(graph.nodes[index].outputs) & set(self._wanted)]
        needed = graph.with_ancestors(
            last, lambda node: node.index in nodes and not node.precomputed
        )
        self._nodes = plain_nodes(graph, needed, target)
        made = [node.output for node in self._nodes]
        self._seen = self._wanted if fuse else list(dict.fromkeys([*self._wanted, *made]))
        # OpenGL stores halves whenever it may, and OpenCL if the device has them.
        device = gpu.context.device
        self.precision = (
            "fp16" if halves and (device.fp16 or device.backend == "opengl") else "fp32"
        )
        super().__init__(gpu)
        self.digest = digest(self.precision, self._seen, *self._content())
        self._listed, self._nodes = [f"{n.op} -> {n.output}" for n in self._nodes], []

    def _content(self) -> Iterator[object]:
        for node in self._nodes:
            yield node.op, node.options, node.output, self._graph.tensors[node.output].shape
            for x in node.inputs:
                yield (x, self._graph.tensors[x].shape) if isinstance(x, int) else x.tobytes()

    def _build(self, gpu: Gpu) -> None:
        tensors, nodes = self._graph.tensors, self._nodes
        made = {node.output for node in nodes}
        read = [x for node in nodes for x in node.inputs if isinstance(x, int)]
        self.inputs, self.outputs = [t for t in dict.fromkeys(read) if t not in made], self._wanted
        self._dtypes = [np.dtype(np.float32)] * len(self.outputs)
        if not self.outputs:
            return
        graph = NativeGraph(len(read) + 6 * len(nodes) + 3, 2 * len(nodes) + 1)
        own = {t: graph.add_tensor(image_shape(tensors[t].shape)) for t in (*self.inputs, *made)}
        for node in nodes:
            inputs = [own[x] if isinstance(x, int) else graph.add_constant(x) for x in node.inputs]
            graph.add_node(node.op, inputs, [own[node.output]], node.options)

        def copy(source: int, shape: tuple[int, ...]) -> int:
            result = graph.add_tensor(image_shape(shape))
            graph.add_node("MUL", [source, graph.add_constant(_ONE)], [result], {})
            return result

        def port(index: int, shape: tuple[int, ...]) -> Port:
            made = Port(Buffer(int(np.prod(shape)), "float32", False), shape, 1, None)
            made.attach(graph.tensors[index], raw=False)
            return made

        inputs = [own[t] for t in self.inputs]
        # Fusion drops an output that is also read, so each such output gets a tensor of its own.
        outputs = [copy(own[t], tensors[t].shape) if t in read else own[t] for t in self._seen]
        self._inputs = [port(index, tensors[t].shape) for index, t in zip(inputs, self.inputs)]
        self._outputs = [port(index, tensors[t].shape) for index, t in zip(outputs, self._seen)]
        if gpu.hardware.stamps:  # one more launch, which only echoes the number of the run
            inputs.append(graph.add_tensor((1, 1, 1, 1)))
            outputs.append(copy(inputs[-1], (1,)))
            self._stamped_inputs = port(inputs[-1], (1,)).slots
            self._stamped_outputs = [(port(outputs[-1], (1,)).slots[0], 1, 0)]
        graph.set_ends(inputs, outputs)
        options = gpu.options.copy().set_serialization_params(None, None)
        if self.precision == "fp32":
            options.set_precision_loss_allowed(False)
        if gpu.context.device.backend == "opencl" and options.get_inference_preference():
            # It tunes as SUSTAINED_SPEED does, without the fused kernels that give wrong numbers.
            options.set_inference_preference(InferencePreference.BALANCED)
        self._start(gpu, graph, options)

    def trace(self, inputs: Sequence[Array]) -> Trace:
        with self._lock:
            self.run(inputs)
            return Trace({t: port.slots[0].copy() for t, port in zip(self._seen, self._outputs)})

    def describe(self) -> Iterator[str]:
        return iter(self._listed)
