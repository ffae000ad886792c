"""Batched copies of a program, built for the streams that earn them."""

from __future__ import annotations

import functools
import logging
import math
import threading
from typing import Callable

from ..cache import Cache, code_identity, digest
from ..delegate.program import NeedsCpu, Program
from ..devices.base import Device, free_memory, process
from ..errors import Error
from ..graph.source import Array
from ..threads import Thread, is_exiting
from ..timing import sample_times
from .lane import Lane

MAX_BATCH = 32
_MEMORY_SHARE = 16  # of the device's memory, or of what the CPU has free, for all lanes
_LANES = 3  # on hardware: one is filled and one is emptied while the third runs
_LONGEST_BATCH = 0.03  # seconds of single runs, so that a batch takes about a third of that
_MIN_GAIN = 1.1
_NEVER = 0.0  # in place of the cost of a batch that gives other answers

log = logging.getLogger("tflite_gpu_cffi")


class BatchPool:
    """The lanes. All use the single program's kernels, so nothing is compiled.

    ``probe`` gives inputs for that program, other ones for each number.
    """

    def __init__(
        self, program: Program, device: Device, cache: Cache, probe: Callable[[int], list[Array]]
    ) -> None:
        self.size = 0  # frames in a batch; 0 until there is a lane
        self.cost = 1.0  # of a batch, in single runs
        self._program, self._device, self._cache, self._probe = program, device, cache, probe
        self._lanes: list[Lane] = []
        self._builder: Thread | None = None
        self._building = threading.RLock()
        self._settled = False  # whether it is known what batches the model gets
        self._closed = False

    def request(self, size: int | None = None, seconds_for_a_frame: float = 0) -> None:
        """Have the lanes built, once. With a ``size``, wait, and use it even if it is not faster.

        OpenGL runs nothing while it builds, and loses time whenever another thread takes a turn.
        """
        if size or self._device.backend == "opengl":
            self._build(size, seconds_for_a_frame)
        elif not (self._builder and self._builder.started):
            self._builder = Thread(functools.partial(self._build, size, seconds_for_a_frame))
            self._builder.try_to_start()

    def wait(self) -> None:
        if self._builder:
            self._builder.wait()

    def _build(self, forced_size: int | None, seconds_for_a_frame: float) -> None:
        quick_enough = math.floor(_LONGEST_BATCH / max(seconds_for_a_frame, 1e-9))
        with self._building:
            if self._settled or self.size or self._closed:
                return
            try:
                self._add_lanes(forced_size or min(quick_enough, MAX_BATCH), bool(forced_size))
            except (Error, MemoryError, RuntimeError) as error:
                log.info("The model gets no more batches: %s", error)
            finally:  # after Ctrl-C, a later stream starts afresh
                if not self.size:
                    self._close_lanes()
            self._settled = True

    def _add_lanes(self, most: int, forced: bool) -> None:
        program, free = self._program, free_memory()
        wanted = _LANES if self._device.hardware else 1
        budget = min(self._device.memory or free, free) // _MEMORY_SHARE // wanted
        fitting = (budget - program.constant_bytes) // max(program.frame_bytes, 1)
        size = min(most, fitting, program.most_frames)
        if size < 2:
            return
        key = digest("batch", code_identity(), self._device, program.digest, size)
        probes = [self._probe(turn) for turn in range(3)]
        cost = self._cache.remembered(key, lambda: self._measure(size, probes))
        if cost == _NEVER or (not forced and cost * _MIN_GAIN > size):
            return
        if not self._lanes:  # else there is the one that was measured
            self._add_lane(size)
        self.cost, self.size = cost, size
        while len(self._lanes) < wanted and not self._closed and not is_exiting():
            self._add_lane(size)

    def _add_lane(self, size: int) -> Lane:
        if self._lanes:
            self._lanes.append(Lane(self._lanes[0].program.twin))
        else:
            self._lanes.append(Lane(lambda: self._program.batch(size)))
        return self._lanes[-1]

    def _measure(self, size: int, probes: list[list[Array]]) -> float:
        """How many single runs a batch costs, if it gives their very answers."""
        try:
            singly = [self._program.run(inputs) for inputs in probes]
            single = min(sample_times(lambda: self._program.run(probes[0]), 0.003))
            lane = self._add_lane(size).program
            for frame in range(size):
                lane.put(frame, probes[frame % 3])
            # The lanes' copies overlap each other's runs, so only the run counts.
            batch = min(sample_times(lane.execute, 0, 2))
            for frame in range(size):
                pairs = zip(lane.take(frame), singly[frame % 3])
                if any(x.tobytes() != y.tobytes() for x, y in pairs):
                    log.info("The model gives other answers in a batch, so it gets none.")
                    return _NEVER
        except NeedsCpu:
            return _NEVER
        return batch / single

    def take(self, ticket: object) -> Lane | None:
        """A lane that is idle, if there is one."""
        process.enter()  # a forked child has none of the lanes' threads
        for lane in self._lanes:
            if lane.take(ticket):
                return lane
        return None

    def give_up(self, ticket: object) -> None:
        for lane in self._lanes:
            lane.give_up(ticket)

    def _close_lanes(self) -> None:
        while self._lanes:  # twins go before the first
            self._lanes.pop().close()

    def close(self) -> None:
        self._closed = True
        self.wait()
        with self._building:
            self._close_lanes()
