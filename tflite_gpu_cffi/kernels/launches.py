"""Writes the launches for a graph of steps: their sources, their grids and their buffers."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass
from typing import Container, Mapping, Sequence

import numpy as np

from ..graph.rules import Refused, Rule
from ..graph.steps import Constant, Delivery, Input, Step, StepGraph
from .buffers import Buffer, Memory
from .code import Code
from .grid import Kernel, pieces
from .hardware import Hardware
from .index import ZERO, variable
from .languages import kernel_source
from .pairs import Pair, find_pairs
from .prefetch import prefetch_constants
from .reads import Reader
from .schedule import Schedule
from .sharing import kernels_for, side_by_side

MOST_FRAMES = 64
_MOST_GROUPS = 65_535  # along one axis of a grid
_LANES = 16
_SALT = 0x9E3779B1


@dataclass(frozen=True, eq=False)
class Launch:
    name: str
    source: str
    groups: tuple[int, int]
    threads: int
    shared_bytes: int
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    constants: Sequence[Constant]
    constant_bytes: int
    work: int  # multiply-adds
    statements: int  # that all its threads run
    # Its outputs' stamp is the sum of its inputs' stamps, each times its weight, and its salt.
    stamp_weights: Sequence[int]
    salt: int


class LaunchWriter:
    """Of the pairs' first steps, only those in ``wanted`` get a buffer."""

    def __init__(
        self,
        graph: StepGraph,
        schedule: Schedule,
        hardware: Hardware,
        pairs: Mapping[Step, Pair],
        wanted: Container[Step],
    ) -> None:
        self._schedule, self._hardware = schedule, hardware
        self._pairs, self._wanted = pairs, wanted
        self._outputs = set(graph.outputs.values())
        self.buffers: dict[Step, Buffer] = {
            step: self._buffer(step.size, step.storage)
            for step in graph.steps()
            if isinstance(step, Input)
        }
        self._changing = set(self.buffers.values())  # their stamps differ from run to run
        self._salts = itertools.count(1)

    def _check_size(self, size: int) -> None:
        if size > self._hardware.buffer_bytes:
            raise Refused(Rule.TOO_LARGE, pieces(size, 1 << 20), self._hardware.buffer_bytes >> 20)

    def _buffer(self, size: int, storage: str) -> Buffer:
        buffer = Buffer(size, storage, self._hardware.stamps)
        self._check_size(4 * buffer.words)
        return buffer

    def _result_buffer(self, root: Step, kernel: Kernel) -> Buffer:
        if not root.integer:
            half = self._hardware.halves and kernel.stores_quads and root not in self._outputs
            return self._buffer(root.size, "float16" if half else "float32")
        dtype = root.dtype if isinstance(root, Delivery) else "int32"
        # A thread's values must go in one store. Four narrow ones make whole words.
        fits = not kernel.stores_quads if dtype == "int64" else kernel.stores_quads
        return self._buffer(root.size, dtype if fits else "int32")

    def _results(self, root: Step) -> list[Step]:
        pair = self._pairs.get(root)
        return [pair.first, root] if pair and pair.first in self._wanted else [root]

    def launches(self, roots: list[Step]) -> list[Launch]:
        """One for all, unless their arrays in shared memory do not fit together."""
        launch = self.launch(roots)
        if launch.shared_bytes <= self._hardware.shared_bytes or len(roots) == 1:
            return [launch]
        return [*self.launches(roots[:-1]), self.launch(roots[-1:])]

    def launch(self, roots: list[Step]) -> Launch:
        hardware, code = self._hardware, Code()
        kernels = kernels_for(roots, self._schedule, self._pairs, hardware)
        groups, threads = sum(k.groups for k in kernels), max(k.threads for k in kernels)
        if len(roots) > 1:
            # A Pi's driver packs groups of other sizes together, and then they meet at barriers.
            threads = min(pieces(threads, _LANES) * _LANES, hardware.most_threads)
        height = pieces(groups, _MOST_GROUPS)
        width = pieces(groups, height)
        rows = f" + TO_INT(GROUP_Y) * {width}" * (height > 1)
        code.line(f"int group = min(TO_INT(GROUP_X){rows}, {groups - 1});")
        code.line("int thread = TO_INT(THREAD), frame = TO_INT(FRAME);")
        memory = Memory(code, variable("frame", 0, MOST_FRAMES - 1, 0), self.buffers)
        first, start = 0, len(code.lines)
        for root, kernel in zip(roots, kernels):
            for step in self._results(root):
                self.buffers[step] = self._result_buffer(step, kernel)
                memory.outputs.append(self.buffers[step])
            header = f"if (group >= {first} && group < {first + kernel.groups})"
            with code.block(header) if len(roots) > 1 else contextlib.nullcontext():
                group = code.integer(f"group - {first}", 0, kernel.groups - 1)
                own = (
                    "thread" if kernel.threads == threads else f"min(thread, {kernel.threads - 1})"
                )
                reader = Reader(code, memory, self._schedule.stored, root, hardware)
                kernel.write(reader, group, code.integer(own, 0, kernel.threads - 1))
            first += kernel.groups
        if hardware.cooperative:
            prefetch_constants(code, memory, start, groups, threads, hardware)
        weights, salt = self._write_stamp(code, memory, groups) if hardware.stamps else ([], 0)
        self._check_size(4 * memory.constant_words)
        bindings, lines = memory.bindings(hardware.most_buffers)
        shared = code.shared_quads, code.shared_words
        return Launch(
            " | ".join(kernel.name for kernel in kernels),
            kernel_source(hardware.language, lines, bindings, threads, shared),
            (width, height),
            threads,
            16 * code.shared_quads + 4 * code.shared_words,
            memory.inputs,
            memory.outputs,
            list(memory.constants),
            4 * memory.constant_words,
            sum(kernel.work for kernel in kernels),
            code.statements * threads * groups,
            weights,
            salt,
        )

    def _write_stamp(self, code: Code, memory: Memory, groups: int) -> tuple[list[int], int]:
        """The last group passes the inputs' stamps on, so an output's depends on every launch.

        One weight is odd and the others even, so that the run's number never cancels out.
        """
        odd = next((buffer for buffer in memory.inputs if buffer in self._changing), None)
        weights = [
            1 if buffer is odd else 2 * place for place, buffer in enumerate(memory.inputs, 1)
        ]
        self._changing.update(memory.outputs if odd else ())
        salt = next(self._salts) ** 2 * _SALT % (1 << 31)
        # As a constant, so that equal layers still have equal sources.
        stored_salt = Constant((), 4, True, "int32", lambda: np.full(4, salt))
        with code.when([f"group == {groups - 1}", "thread == 0"]):
            terms = [f"TO_UINT({memory.load(stored_salt, ZERO, 4)[0]})"]
            for buffer, weight in zip(memory.inputs, weights):
                terms.append(f"TO_UINT({memory.load_word(buffer, buffer.stamp_word)}) * {weight}u")
            stamp = code.declare("int", f"TO_INT({' + '.join(terms)})")
            for buffer in memory.outputs:
                memory.store_word(buffer, buffer.stamp_word, stamp)
        return weights, salt


def write_launches(
    graph: StepGraph, hardware: Hardware, fuse: bool
) -> tuple[list[Launch], dict[Step, Buffer]]:
    """The launches in running order, and the buffer of each input and each stored step."""
    schedule = Schedule(graph, hardware, fuse)
    pairs: dict[Step, Pair] = {}
    together = [[root] for root in schedule.roots()]
    if hardware.cooperative and fuse:
        pairs = find_pairs(schedule, hardware)
        together = side_by_side(schedule, pairs, hardware)
    wanted = set(graph.outputs.values())
    for root in schedule.roots():
        handed_on = [pairs[root].first] if root in pairs else []
        wanted.update(step for step in schedule.buffers_of(root) if step not in handed_on)
    while True:
        writer = LaunchWriter(graph, schedule, hardware, pairs, wanted)
        launches = [launch for roots in together if roots for launch in writer.launches(roots)]
        # A reader may turn out to touch only the padding around a step, which then must go.
        needed = {buffer for launch in launches for buffer in launch.inputs}
        needed.update(writer.buffers[step] for step in graph.outputs.values())
        unread = {step for step, buffer in writer.buffers.items() if buffer not in needed}
        if all(isinstance(step, Input) for step in unread):
            return launches, writer.buffers
        wanted -= unread
        firsts = {root: pairs.pop(root).first for root in unread.intersection(pairs)}
        together = [[firsts.get(root, root) for root in roots] for roots in together]
        together = [[root for root in roots if root not in unread] for roots in together]
