"""What the interpreter runs in place of a partition."""

from __future__ import annotations

import dataclasses
import logging
from dataclasses import dataclass
from typing import Sequence

from ..abi import CData
from ..abi.context import ReportedFailure, TfLiteContext, array_of
from ..abi.sandbox import KernelFailure
from ..abi.structs import TfLiteDelegateParams
from ..check.checked import CheckedProgram, Mismatch, checked_program
from ..check.reference import Arithmetic, Reference
from ..delegate.gpu import Gpu
from ..delegate.native import BuildError
from ..delegate.program import NeedsCpu, Program
from ..errors import ModelError
from ..graph.rules import Refused, Rule
from ..graph.source import Array, Graph, Shape, Sizing
from .subgraph import Subgraph

_KEPT_SHAPES = 4

log = logging.getLogger("tflite_gpu_cffi")


@dataclass(frozen=True)
class _Sized:
    """The partition at one set of input shapes. Without a program it runs on the CPU."""

    graph: Graph
    checked: CheckedProgram | None
    reason: Refused | None = None


class PartitionRunner:
    """It follows resizes. What the GPU cannot take, it runs by the nodes' own kernels."""

    def __init__(
        self,
        gpu: Gpu,
        subgraph: Subgraph,
        graph: Graph,
        params: TfLiteDelegateParams,
        checked: CheckedProgram | None,
    ) -> None:
        self.params, self.nodes = params, tuple(params.nodes_to_replace or ())
        self.closed = False
        self.ready: Sequence[Array] | None = None  # the next run's outputs, if a batch made them
        self._gpu: Gpu | None = gpu
        self._subgraph = subgraph
        # A shape that was worked out elsewhere must be worked out again after a resize.
        self._needed = graph.with_ancestors(self.nodes, lambda node: node.precomputed)
        self._fed = graph.inputs_of(self._needed)
        self._outputs = tuple(params.output_tensors or ())
        self._current = _Sized(graph, checked)
        self._by_shapes = {self._input_shapes(): self._current} if checked else {}  # latest last
        self._prepared_for: tuple[Shape, ...] | None = None
        self._places: list[CData] = []
        self._views: tuple[list[Array], list[Array]] = [], []

    @property
    def graph(self) -> Graph:
        return self._current.graph

    @property
    def checked(self) -> CheckedProgram | None:
        return self._current.checked

    @property
    def program(self) -> Program | None:
        return self._current.checked.program if self._current.checked else None

    @property
    def cpu_reason(self) -> Refused | None:
        return self._current.reason

    def _input_shapes(self) -> tuple[Shape, ...]:
        return tuple(map(self._subgraph.shape_of, self._fed))

    def _compile(self, gpu: Gpu) -> _Sized:
        graph = dataclasses.replace(self._subgraph.read(self._needed), outputs=self._outputs)
        for node in graph.nodes.values():
            if node.sizing is not Sizing.STATIC:
                shapes = [list(shape) for shape in self._input_shapes()]
                raise ModelError(
                    f"Node {node.index} ({node.op}) does not accept the shapes {shapes}. If they "
                    "are the file's placeholders, resize the inputs, or give load() input_shapes."
                )
        try:
            return _Sized(graph, checked_program(gpu, graph, self.nodes, self._subgraph))
        except (Refused, BuildError, Mismatch) as error:
            cause = Rule.MISMATCH.value if isinstance(error, Mismatch) else error
            log.warning(
                "%d nodes run on the CPU: %s.", len(self.nodes), Refused(Rule.RESIZED, cause)
            )
            return _Sized(graph, None, Refused(Rule.RESIZED, cause))

    def prepare(self, context: TfLiteContext) -> None:
        assert self._gpu
        shapes, kept = self._input_shapes(), self._by_shapes
        self._places = []
        if shapes == self._prepared_for:
            return
        self._prepared_for = None  # a compile that fails still leaves its sizes in the tensors
        sized = kept.get(shapes) or self._compile(self._gpu)
        made = [t for index in self.nodes for t in sized.graph.nodes[index].outputs]
        self._subgraph.set_shapes({t: sized.graph.tensors[t] for t in made})
        self._current, self._prepared_for = sized, shapes
        kept.pop(shapes, None)
        kept[shapes] = sized
        if len(kept) > _KEPT_SHAPES:
            _close(kept.pop(next(iter(kept))))

    def invoke(self, context: TfLiteContext) -> None:
        program, tensors = self.program, context.raw.tensors
        if program is None:
            self._invoke_on_cpu(context.raw)
            return
        places = [tensors[t].data for t in program.inputs + program.outputs]
        if places != self._places:  # the runtime may move its tensors between runs
            self._views = (
                [array_of(tensors[t]) for t in program.inputs],
                [array_of(tensors[t]) for t in program.outputs],
            )
            self._places = places
        ready, self.ready = self.ready, None
        for view, values in zip(self._views[1], ready or ()):
            view[...] = values
        try:
            if not ready:
                program.run(*self._views)
        except NeedsCpu:
            self._invoke_on_cpu(context.raw)

    def _invoke_on_cpu(self, context: CData) -> None:
        graph = self.graph
        computed = [index for index in self.nodes if not graph.nodes[index].precomputed]
        inputs = {t: array_of(context.tensors[t]) for t in graph.inputs_of(computed)}
        outputs, reference = (
            graph.outputs_of(self.nodes),
            Reference(graph, self._subgraph, quiet=False),
        )
        try:
            results = reference.run(computed, inputs, outputs, Arithmetic.STOCK)
        except KernelFailure:
            raise ReportedFailure from None
        for tensor, values in zip(outputs, results):
            if values.size:
                array_of(context.tensors[tensor])[...] = values

    def close(self) -> None:
        self.closed, self._gpu, self._views = True, None, ([], [])
        self._current = _Sized(Graph({}, {}, ()), None)
        while self._by_shapes:
            _close(self._by_shapes.popitem()[1])


def _close(sized: _Sized) -> None:
    if sized.checked:
        sized.checked.program.close()
