"""Has the delegate run a list of our launches, on one frame or on a batch."""

from __future__ import annotations

import functools
from typing import Any, Mapping, Sequence

import numpy as np

from ..abi import CData, ffi
from ..graph.source import Shape
from ..graph.steps import GUARD
from ..kernels.buffers import Buffer, pack_constants
from ..kernels.launches import Launch
from .compiler import Compiled
from .gpu import Gpu
from .native import NativeGraph
from .options import InferencePriority, Options
from .ports import Port
from .program import Program

# Memory before latency makes the delegate use buffers, and never textures.
_NATIVE_OPTIONS = Options(
    inference_priorities=(
        InferencePriority.MAX_PRECISION,
        InferencePriority.MIN_MEMORY_USAGE,
        InferencePriority.MIN_LATENCY,
    )
)

Ends = Mapping[Any, "tuple[Buffer, Shape, np.dtype[Any]]"]


class Launches(Program):
    """Runs some launches. ``inputs`` and ``outputs`` are keyed by anything."""

    def __init__(
        self,
        gpu: Gpu,
        compiled: Compiled,
        launches: Sequence[Launch],
        inputs: Ends,
        outputs: Ends,
        frames: int = 1,
        content: Any = None,
    ) -> None:
        self._compiled, self._launches, self._ends = compiled, launches, (inputs, outputs)
        self._content = content  # a hash, which gets the constants
        self._ports: dict[Buffer, Port] = {}  # the inputs' first
        self._end_tensors: list[CData] = []  # the delegate's, for each of those
        super().__init__(gpu, frames)

    def _write_constants(self, launch: Launch, destination: CData) -> None:
        memory = np.frombuffer(ffi.buffer(destination, launch.constant_bytes), np.uint8)
        pack_constants(launch.constants, memory)
        if self._content:
            self._content.update(memory)

    def _build(self, gpu: Gpu) -> None:
        inputs, outputs = self._ends
        self.inputs, self.outputs = list(inputs), [key for key in outputs if key != GUARD]
        self._dtypes = [outputs[key][2] for key in self.outputs]
        if not self._launches:
            return

        is_a_card = gpu.hardware.remote or gpu.context.device.memory is not None
        copies = gpu.library.functions if is_a_card else None

        def port_for(buffer: Buffer, shape: Shape, written: bool) -> Port:
            if buffer in self._ports:  # two outputs with the same values
                return Port(buffer, shape, self.frames, self._ports[buffer].memory)
            memory = gpu.context.host_memory(4 * buffer.words * self.frames, written)
            self._mapped.extend([memory.buffer] if memory and memory.buffer else [])
            self._ports[buffer] = Port(buffer, shape, self.frames, memory, copies)
            return self._ports[buffer]

        self._inputs = [port_for(buffer, shape, False) for buffer, shape, _ in inputs.values()]
        self._outputs = [port_for(*outputs[key][:2], True) for key in self.outputs]
        self._guard = port_for(*outputs[GUARD][:2], True) if GUARD in outputs else None
        self._build_native(gpu)
        if self._launches[0].outputs[0].stamped:
            self._expect_stamps(self._ports, len(inputs))

    def _build_native(self, gpu: Gpu) -> None:
        self._clean_ups.append(self._compiled.release)
        self._compiled.acquire(launch.source for launch in self._launches)
        buffers = dict.fromkeys(b for x in self._launches for b in (*x.inputs, *x.outputs))
        graph = NativeGraph(len(buffers), len(self._launches))
        tensors = {b: graph.add_tensor((1, 1, b.words * self.frames // 4, 4)) for b in buffers}
        for launch in self._launches:
            program, name = self._compiled.kernels[launch.source]
            fields = {
                "program": program,
                "name": name,
                "groups": (*launch.groups, self.frames),
                "threads": launch.threads,
                "constant_bytes": launch.constant_bytes,
            }
            reads, writes = ([tensors[b] for b in x] for x in (launch.inputs, launch.outputs))
            graph.add_kernel(
                fields, reads, writes, functools.partial(self._write_constants, launch)
            )
        ends = [tensors[buffer] for buffer in self._ports]
        graph.set_ends(ends[: len(self.inputs)], ends[len(self.inputs) :])
        self._end_tensors = [graph.tensors[index] for index in ends]
        self._attach_ports()
        self._start(gpu, graph, _NATIVE_OPTIONS)

    def _attach_ports(self) -> None:
        for port, tensor in zip(self._ports.values(), self._end_tensors):
            port.attach(tensor, raw=True)

    def _expect_stamps(self, ports: dict[Buffer, Port], inputs: int) -> None:
        stamps = dict.fromkeys(list(ports)[:inputs], (1, 0))
        self._stamped_inputs = [ports[buffer].stamps for buffer in stamps]
        for launch in self._launches:
            terms = [(w, *stamps[b]) for w, b in zip(launch.stamp_weights, launch.inputs)]
            factor = sum(weight * factor for weight, factor, _ in terms) % (1 << 32)
            offset = sum(weight * offset for weight, _, offset in terms) % (1 << 32) + launch.salt
            stamps.update(dict.fromkeys(launch.outputs, (factor, offset)))
        self._stamped_outputs = [(ports[b].stamps, *stamps[b]) for b in list(ports)[inputs:]]

    def close(self) -> None:
        super().close()
        self._ports = {}


class Batch(Launches):
    """OpenGL runs one batch at a time, so twins there share their weights and inner tensors."""

    def __init__(self, gpu: Gpu, like: Launches, frames: int, owner: Batch | None = None) -> None:
        self._owner = owner  # of the native delegate, if that is shared
        super().__init__(gpu, like._compiled, like._launches, *like._ends, frames)
        self.limits = like.limits

    def _build_native(self, gpu: Gpu) -> None:
        if self._owner:
            self._native = self._owner._native
            self._end_tensors = self._owner._end_tensors
            self._run_numbers = self._owner._run_numbers  # or a twin's stamps could prove our run
        else:
            super()._build_native(gpu)

    def _invoke(self) -> None:
        self._attach_ports()
        super()._invoke()

    def twin(self) -> Program:
        gpu = self._open_gpu()
        shares = gpu.context.device.backend == "opengl"
        return Batch(gpu, self, self.frames, self if shares else None)
