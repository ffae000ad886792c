"""What a delegate does with each subgraph that an interpreter offers it."""

from __future__ import annotations

import logging
import weakref
from dataclasses import dataclass, field
from typing import Callable, Sequence

from ..abi import CData, address_of
from ..abi.context import TfLiteContext
from ..abi.library import Library
from ..abi.structs import TfLiteDelegate, TfLiteDelegateParams
from ..check.checked import CheckedProgram, checked_program
from ..check.reference import Values
from ..check.verdict import Verdict, overall
from ..delegate.gpu import open_gpu
from ..delegate.options import Options
from ..devices.base import Device
from ..devices.choice import open_context
from ..errors import ClosedError
from ..graph.lowering import has_state
from ..graph.ops.table import work_of
from ..graph.rules import Refused, Rule
from ..graph.source import Graph, Sizing
from .float_weights import give_float_weights
from .partitions import Partition, Reasons, choose_partitions, refusals_without_shapes
from .report import CpuNode, Report
from .runner import PartitionRunner
from .subgraph import Subgraph

log = logging.getLogger("tflite_gpu_cffi")


@dataclass
class Placement:
    """Where the nodes of one subgraph went."""

    ops: dict[int, str]
    inputs: dict[int, Sequence[int]]  # each node's tensors
    work: dict[int, int]  # 0 for a node that only makes a constant
    reasons: Reasons
    device: Device | None
    has_state: bool
    variables: list[int]  # tensors
    placeholder: bool  # its shapes make no sense until its inputs are resized
    runners: list[weakref.ref[PartitionRunner]] = field(default_factory=list)
    partitions: list[TfLiteDelegateParams] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)  # as they were when it was attached
    halves: bool = False

    def live_runners(self) -> list[PartitionRunner]:
        runners = (reference() for reference in self.runners)
        return [runner for runner in runners if runner and not runner.closed]


def _has_placeholder(subgraph: Subgraph, graph: Graph) -> bool:
    nodes = [node for node in graph.nodes.values() if not node.precomputed]
    static = [node for node in nodes if node.sizing is Sizing.STATIC]
    empty = any(not graph.tensors[t].size for node in static for t in node.outputs if t >= 0)
    unfit = any(node.sizing is Sizing.UNFIT for node in nodes)
    return (empty or unfit) and any(map(subgraph.may_be_placeholder, graph.inputs_of(graph.nodes)))


class Partitioner:
    """The ``prepare`` of our delegates. With no device it only readies the graph for the CPU.

    ``samples`` gives inputs for the check. ``inspect`` is shown each graph while it is valid.
    """

    def __init__(
        self,
        options: Options,
        library: Library | None = None,
        device: Device | None = None,
        *,
        any_thread: bool = False,
        subgraph: int | None = None,
        samples: Sequence[Values] = (),
        inspect: Callable[[Graph], None] | None = None,
    ) -> None:
        self.options, self.library, self.device = options, library, device
        self.placements: dict[int, Placement] = {}  # by subgraph, for the latest interpreter
        self.closed = False
        self._any_thread, self._subgraph = any_thread, subgraph
        self._samples, self._inspect = samples, inspect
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
            self.placements.clear()
        for node in graph.nodes.values():
            self._bodies.update(v for k, v in node.options.items() if k.endswith("subgraph_index"))
        placement = Placement(
            {index: node.op for index, node in graph.nodes.items()},
            {index: node.inputs for index, node in graph.nodes.items()},
            {
                index: max(work_of(graph, node), not node.precomputed)
                for index, node in graph.nodes.items()
            },
            dict.fromkeys(graph.nodes, Refused(Rule.CPU_CHOSEN)),
            self.device,
            has_state(graph),
            [index for index, tensor in graph.tensors.items() if tensor.variable],
            _has_placeholder(subgraph, graph),
        )
        # A body is run by the node that calls it, and is counted as that node.
        if subgraph.index not in self._bodies and self._subgraph in (None, subgraph.index):
            if self._inspect:
                self._inspect(graph)
            self._take_nodes(context, subgraph, graph, placement)
            self.placements[subgraph.index] = placement
            if self.device and subgraph.index == 0 and self._subgraph is None:
                warn_if_left_behind(self.report(0))
        self._float_weights += give_float_weights(subgraph, graph, placement.reasons)

    def _take_nodes(
        self, context: TfLiteContext, subgraph: Subgraph, graph: Graph, placement: Placement
    ) -> None:
        if self.library is None or self.device is None:
            return
        place = open_context(self.device, self._any_thread, not self.library.patched)
        gpu = open_gpu(self.library, place, self.options)
        placement.device = place.device

        def preview(nodes: list[int]) -> list[Partition]:
            return [tuple(p.nodes_to_replace or ()) for p in context.preview_partitions(nodes)]

        def build(nodes: Partition) -> CheckedProgram:
            return checked_program(gpu, graph, nodes, subgraph, self._samples)

        def make_runner(params: TfLiteDelegateParams) -> PartitionRunner:
            copy = params.copy()
            runner = PartitionRunner(
                gpu, subgraph, graph, copy, programs.get(tuple(copy.nodes_to_replace or ()))
            )
            placement.runners.append(weakref.ref(runner))
            placement.partitions.append(copy)
            return runner

        programs: dict[Partition, CheckedProgram] = {}
        if placement.placeholder:
            placement.reasons = refusals_without_shapes(gpu, graph)
        else:
            programs, placement.reasons = choose_partitions(gpu, graph, preview, build)
        placement.verdicts = [checked.verdict for checked in programs.values()]
        placement.halves = any(c.program.precision == "fp16" for c in programs.values())
        context.replace_nodes([i for i in graph.nodes if i not in placement.reasons], make_runner)

    def report(self, *subgraphs: int) -> Report:
        """For these subgraphs, or for all."""
        placements = [self.placements[index] for index in subgraphs or sorted(self.placements)]
        device = placements[0].device if placements else self.device
        left: list[CpuNode] = []
        verdicts: list[Verdict] = []
        gpu_nodes = gpu_work = work = 0
        halves = False
        for placement in placements:
            reasons, runners = dict(placement.reasons), placement.live_runners()
            for runner in runners:
                if runner.cpu_reason:
                    reasons.update(dict.fromkeys(runner.nodes, runner.cpu_reason))
            checked = [runner.checked for runner in runners if runner.checked]
            verdicts += [each.verdict for each in checked] if runners else placement.verdicts
            halves |= (
                any(c.program.precision == "fp16" for c in checked) if runners else placement.halves
            )
            for index, op in placement.ops.items():
                work += placement.work[index]
                if index not in reasons:
                    gpu_nodes, gpu_work = gpu_nodes + 1, gpu_work + placement.work[index]
                elif placement.work[index] or not device:
                    left.append(CpuNode(index, op, str(reasons[index]), reasons[index].rule.name))
        verdict = overall(verdicts) if device and self.options.is_verify_enabled() else Verdict()
        return Report(
            backend=device.backend if device else "cpu",
            device=device.name if device else "CPU",
            software=device is not None and not device.hardware,
            precision="fp16" if halves else "fp32",
            gpu_nodes=gpu_nodes,
            partitions=tuple(p.copy() for placement in placements for p in placement.partitions),
            reasons=tuple(left),
            verified=verdict.verified,
            verification=verdict.text,
            gpu_work=gpu_work / work if work else float(bool(gpu_nodes)),
        )


def warn_if_left_behind(report: Report) -> None:
    explanation = "; ".join(report.explanation())
    if not report.gpu_nodes:
        log.warning("No node of the model runs on the GPU. %s.", explanation)
    elif report.gpu_work < 0.5:
        share = f"{1 - report.gpu_work:.0%}"
        log.warning("Most of the model's work, %s, stays on the CPU. %s.", share, explanation)
