"""Programs that are made of our own kernels."""

from __future__ import annotations

import collections
import contextlib
import hashlib
from typing import Any, ContextManager, Iterator, Mapping, Sequence

import numpy as np

from ..devices.base import Context
from ..graph.source import Array, Graph, Shape, Tensor
from ..graph.steps import GUARD, Move, Step, in_running_order
from ..graph.views import moved
from ..kernels.buffers import Buffer
from ..kernels.launches import MOST_FRAMES
from ..kernels.pipeline import Listing
from .compiler import Compiled
from .gpu import Gpu
from .launching import Batch, Ends, Launches
from .program import Program, Trace

_TRACED_AT_ONCE = 1 << 18  # words


def _ends(graph: Graph, buffers: Mapping[int, Buffer]) -> Ends:
    ends: dict[int, tuple[Buffer, Shape, np.dtype[Any]]] = {}
    for index, buffer in buffers.items():
        tensor = Tensor((), np.dtype(np.int32)) if index == GUARD else graph.tensors[index]
        ends[index] = buffer, tensor.shape, np.dtype(tensor.dtype)
    return ends


class OwnProgram(Launches):
    def __init__(self, gpu: Gpu, graph: Graph, listing: Listing) -> None:
        self._graph, self._listing = graph, listing
        launches, hardware = listing.launches, listing.hardware
        content = hashlib.sha256()
        ends = _ends(graph, listing.inputs), _ends(graph, listing.outputs)
        super().__init__(gpu, Compiled.on(gpu), launches, *ends, content=content)
        self.limits = {t: limit for t, limit in listing.graph.limits.items() if t in self.inputs}
        self.precision = "fp16" if hardware.halves else "fp32"
        names = {buffer: place for place, buffer in enumerate(listing.buffers.values())}
        for launch in launches:
            wiring = [(names[b], b.words) for b in (*launch.inputs, *launch.outputs)]
            content.update(f"{launch.source}{launch.groups}{wiring}".encode())
        for tensor, (buffer, *form) in {**ends[0], **ends[1]}.items():
            content.update(f"{tensor, names[buffer], buffer.storage, form}".encode())
        self.digest = content.hexdigest()
        sizes = sorted(4 * buffer.words for buffer in names) or [1]
        at_the_ends = sum(4 * buffer.words for side in ends for buffer, *_ in side.values())
        self.frame_bytes = sum(sizes[-6:]) + 2 * at_the_ends
        self.constant_bytes = sum(launch.constant_bytes for launch in launches)
        longest = max((launch.statements for launch in launches), default=1)
        fitting = hardware.buffer_bytes // sizes[-1], hardware.most_work // longest, MOST_FRAMES
        self.most_frames = max(min(fitting), 1)

    def _finish_compiling(self, context: Context) -> None:
        context.call(self._compiled.finish)

    def compiling(self) -> ContextManager[None]:
        return self._open_gpu().context.meanwhile(self._compiled.finish)

    def batch(self, frames: int) -> Program:
        return Batch(self._open_gpu(), self, frames)

    def trace(self, inputs: Sequence[Array]) -> Trace:
        given = {buffer: np.ravel(x) for (buffer, *_), x in zip(self._ends[0].values(), inputs)}
        return _Trace(self._open_gpu(), self._compiled, self._graph, self._listing, given)

    def describe(self) -> Iterator[str]:
        return self._listing.describe()


class _Trace(Trace):
    """Runs the same kernels again, a few at a time and only as far as it is asked to."""

    def __init__(
        self,
        gpu: Gpu,
        compiled: Compiled,
        graph: Graph,
        listing: Listing,
        given: dict[Buffer, Array],
    ) -> None:
        self._gpu, self._compiled, self._graph, self._listing = gpu, compiled, graph, listing
        self._arrays, self._waiting = given, collections.deque(listing.launches)
        self._steps = {**listing.graph.tensors, **listing.graph.outputs}
        self._visible: dict[int, list[Step]] = {}  # each tensor's moves, and what they read
        self._readers = collections.Counter(b for launch in self._waiting for b in launch.inputs)
        made = {buffer for launch in listing.launches for buffer in launch.outputs}
        for tensor, step in self._steps.items():
            steps = [step]
            if not self._is_end(step):
                steps = in_running_order([step], self._is_end)
            buffers = [listing.buffers.get(x) for x in steps if self._is_end(x)]
            if tensor != GUARD and made.issuperset(buffers):
                self._visible[tensor] = steps
                self._readers.update(filter(None, buffers))

    def _is_end(self, step: Step) -> bool:
        return step in self._listing.buffers or not isinstance(step, Move)

    def _run_some(self) -> None:
        launches, words = [], 0
        while self._waiting and words < _TRACED_AT_ONCE:
            launches.append(self._waiting.popleft())
            words += sum(buffer.words for buffer in launches[-1].outputs)
        written = [buffer for launch in launches for buffer in launch.outputs]
        read = [buffer for launch in launches for buffer in launch.inputs]
        inputs = {b: (b, (b.size,), np.dtype(b.storage)) for b in read if b not in written}
        outputs = {b: (b, (b.size,), np.dtype(b.storage)) for b in written}
        with contextlib.closing(
            Launches(self._gpu, self._compiled, launches, inputs, outputs)
        ) as some:
            self._arrays.update(zip(written, some.run([self._arrays[b] for b in inputs])))
        for buffer in read:
            self._forget(buffer)

    def _forget(self, buffer: Buffer) -> None:
        self._readers[buffer] -= 1
        if not self._readers[buffer]:
            del self._arrays[buffer]

    def pop(self, tensor: int) -> Array | None:
        if tensor not in self._visible:
            return None
        arrays: dict[Step, Array] = {}
        for step in self._visible.pop(tensor):
            if step in self._listing.buffers:
                buffer = self._listing.buffers[step]
                while buffer not in self._arrays:
                    self._run_some()
                arrays[step] = self._arrays[buffer]
                self._forget(buffer)
            else:
                assert isinstance(step, Move)
                arrays[step] = moved(step, [arrays[source] for source in step.sources])
        known = self._graph.tensors[tensor]
        values = arrays[self._steps[tensor]].reshape(known.shape)
        if known.quantization and known.dtype and values.dtype.kind == "f":
            return known.quantization.encode(values, known.dtype)
        return values.astype(known.dtype)
