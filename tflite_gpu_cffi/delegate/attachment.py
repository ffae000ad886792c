"""What a delegate does with each subgraph that an interpreter offers it."""

from __future__ import annotations

import logging
import weakref
from dataclasses import dataclass, field
from typing import Mapping

import numpy as np

from ..abi import CData, address_of, ffi
from ..abi.context import FLOAT32, TfLiteContext
from ..abi.library import Library
from ..abi.structs import TfLiteDelegate, TfLiteDelegateParams
from ..devices.base import Device
from ..devices.choice import open_context
from ..errors import ClosedError
from ..graph.rules import Rule
from ..graph.source import Graph, Node
from .kernel import Kernel
from .options import Options
from .planner import Partition, plan
from .program import Backend
from .report import CpuNode, Report
from .subgraph import Subgraph

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "TRANSPOSE_CONV")

log = logging.getLogger("tflite_gpu_cffi")


@dataclass
class Placement:
    """Where the nodes of one subgraph went."""

    ops: dict[int, str]
    reasons: dict[int, str]
    device: Device | None
    kernels: list[weakref.ref[Kernel]] = field(default_factory=list)
    partitions: list[TfLiteDelegateParams] = field(default_factory=list)

    def live_kernels(self) -> list[Kernel]:
        return [kernel for kernel in (ref() for ref in self.kernels) if kernel and vars(kernel)]


def _dynamic_range_weights(graph: Graph, node: Node) -> int | None:
    """The index of the node's weights, if they are quantized while its input is not."""
    if node.op not in _WEIGHTED:
        return None
    weights, result = graph.tensors[node.inputs[1]], graph.tensors[node.outputs[0]]
    quantized = weights.quantization and weights.data is not None
    return node.inputs[1] if quantized and result.dtype == np.float32 else None


def _cpu_gets_wrong(graph: Graph, node: Node) -> bool:
    """Some runtimes take these weights' scales to be of the other kind."""
    quantization = graph.tensors[node.inputs[1]].quantization
    per_channel = quantization is not None and quantization.scale.size > 1
    return node.op == ("FULLY_CONNECTED" if per_channel else "DEPTHWISE_CONV_2D")


class Attacher:
    """The ``prepare`` of our delegates. With no device it only readies the graph for the CPU."""

    def __init__(
        self,
        options: Options,
        library: Library | None = None,
        device: Device | None = None,
        *,
        any_thread: bool = False,
        exact_weights: bool = False,
        subgraph: int | None = None,
        excluded: Mapping[int, str] | None = None,
    ) -> None:
        self.options, self.library, self.device = options, library, device
        self.placements: dict[int, Placement] = {}  # by subgraph, for the latest interpreter
        self.closed = False
        self._any_thread, self._exact_weights = any_thread, exact_weights
        self._subgraph, self._excluded = subgraph, excluded or {}
        self._bodies: set[int] = set()
        self._seen: set[int] = set()
        self._float_weights: list[CData] = []

    def new_struct(self) -> TfLiteDelegate:
        struct = TfLiteDelegate()
        struct.flags = TfLiteDelegate.FLAGS_ALLOW_DYNAMIC_TENSORS
        struct.prepare = self.prepare
        return struct

    def prepare(self, context: TfLiteContext, _: TfLiteDelegate) -> None:
        if self.closed and address_of(context.raw) not in self._seen:
            raise ClosedError("The delegate is closed.")
        self._seen.add(address_of(context.raw))
        subgraph = Subgraph(context)
        graph = subgraph.read()
        if subgraph.index == 0:
            self._bodies.clear()
        for node in graph.nodes.values():
            self._bodies.update(v for k, v in node.options.items() if k.endswith("subgraph_index"))
        in_body = subgraph.index in self._bodies
        reason = Rule.CONTROL_FLOW if in_body else Rule.CPU_CHOSEN
        ops = {index: node.op for index, node in graph.nodes.items()}
        placement = Placement(ops, dict.fromkeys(ops, reason.value), self.device)
        if not in_body and self._subgraph in (None, subgraph.index):
            self._take_nodes(context, subgraph, graph, placement)
        self._give_cpu_float_weights(context.raw, graph, placement)
        self.placements[subgraph.index] = placement
        if self.device and subgraph.index == 0 and self._subgraph is None and not placement.kernels:
            explanation = "; ".join(self.report(0).explanation())
            log.warning("No node of the model runs on the GPU. %s.", explanation)

    def _take_nodes(
        self, context: TfLiteContext, subgraph: Subgraph, graph: Graph, placement: Placement
    ) -> None:
        if self.library is None or self.device is None:
            return
        backend = Backend(self.library, open_context(self.device, self._any_thread), self.options)

        def preview(nodes: list[int]) -> list[Partition]:
            return [tuple(p.nodes_to_replace or ()) for p in context.preview_partitions(nodes)]

        def make_kernel(params: TfLiteDelegateParams) -> Kernel:
            copy = params.copy()
            program = programs[tuple(copy.nodes_to_replace or ())]
            kernel = Kernel(backend, subgraph, graph, copy, program)
            placement.kernels.append(weakref.ref(kernel))
            placement.partitions.append(copy)
            return kernel

        programs, placement.reasons = plan(backend, graph, self._excluded, preview)
        placement.device = backend.context.device
        context.replace_nodes([index for nodes in programs for index in nodes], make_kernel)

    def _give_cpu_float_weights(self, raw: CData, graph: Graph, placement: Placement) -> None:
        """Make dynamic-range nodes on the CPU compute in floats, as they would on the GPU."""
        wanted, barred = set(), set()
        for index in placement.reasons:
            node = graph.nodes[index]
            weights = _dynamic_range_weights(graph, node)
            barred.update(t for t in node.inputs if t != weights)
            if weights is not None and (self._exact_weights or _cpu_gets_wrong(graph, node)):
                wanted.add(weights)
        for index in wanted - barred:
            tensor, source = raw.tensors[index], graph.tensors[index]
            if source.data is not None and not tensor.sparsity and tensor.type != FLOAT32:
                values = np.append(source.real(source.data), np.zeros(16, "f4"))  # room to read ahead
                self._float_weights.append(ffi.from_buffer(values))
                tensor.type, tensor.bytes = FLOAT32, source.size * 4
                tensor.data = self._float_weights[-1]

    def report(self, *subgraphs: int) -> Report:
        """For these subgraphs, or for all."""
        placements = [self.placements[index] for index in subgraphs or sorted(self.placements)]
        device = placements[0].device if placements else self.device
        left: list[CpuNode] = []
        for placement in placements:
            reasons = dict(placement.reasons)
            for kernel in placement.live_kernels():
                if kernel.cpu_reason:
                    reasons.update(dict.fromkeys(kernel.nodes, kernel.cpu_reason))
            left += [CpuNode(i, op, reasons[i]) for i, op in placement.ops.items() if i in reasons]
        half = device is not None and device.fp16 and self.options.is_precision_loss_allowed()
        return Report(
            backend=device.backend if device else "cpu",
            device=device.name if device else "CPU",
            software=device is not None and not device.hardware,
            precision="fp16" if half else "fp32",
            gpu_nodes=sum(len(placement.ops) for placement in placements) - len(left),
            partitions=tuple(p.copy() for placement in placements for p in placement.partitions),
            reasons=tuple(left),
        )
