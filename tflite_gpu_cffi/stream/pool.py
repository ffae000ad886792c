"""Batched copies of a program, built in the background for the streams that earn them."""

from __future__ import annotations

import collections
import contextlib
import logging
import math
import threading
import time
from typing import Callable, Sequence

from ..cache import Cache, code_identity, digest
from ..delegate.program import NeedsCpu, Program
from ..devices.base import Device, free_memory
from ..errors import Error
from ..graph.source import Array
from ..timing import sample_times

MAX_BATCH = 32
_MEMORY_SHARE = 16  # of the device's memory, or of what the CPU has free, for all lanes
_LANES = 3  # on hardware: one is filled and one is emptied while the third runs
_LONGEST_BATCH = 0.03  # seconds of single runs, so that a batch takes about a third of that
_MIN_GAIN = 1.1
_PAUSE = 4  # before a further lane, in times that one takes to build, if batches gain little
_NEVER = 0.0  # in place of the cost of a batch that gives other answers

log = logging.getLogger("tflite_gpu_cffi")


class BatchPool:
    """A lane is a program that runs one batch at a time. All use the single program's kernels,
    so nothing is compiled. ``probe`` gives inputs for that program, other ones for each number."""

    def __init__(
        self, program: Program, device: Device, cache: Cache, probe: Callable[[int], list[Array]]
    ) -> None:
        self.size = 0  # frames in a batch; 0 until there is a lane
        self.cost = 1.0  # of a batch, in single runs
        self._program, self._device, self._cache, self._probe = program, device, cache, probe
        self._lanes: list[Program] = []
        self._lane_seconds = 0.0  # that the latest one took to build
        self._idle: collections.deque[Program] = collections.deque()
        self._builder: threading.Thread | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def request(self, size: int | None = None, seconds_for_a_frame: float = 0) -> None:
        """Start building, once. With a ``size``, wait, and use it even if it is not faster."""
        with self._lock:
            if self._builder is None and not self._closed.is_set():
                arguments = size, seconds_for_a_frame
                builder = threading.Thread(target=self._build, args=arguments, name="tflite-gpu")
                with contextlib.suppress(RuntimeError):  # Python is exiting
                    builder.start()
                    self._builder = builder
        if size:
            self.wait()

    def wait(self) -> None:
        if self._builder and self._builder is not threading.current_thread():
            self._builder.join()

    def _build(self, forced_size: int | None, seconds_for_a_frame: float) -> None:
        quick_enough = math.floor(_LONGEST_BATCH / max(seconds_for_a_frame, 1e-9))
        try:
            self._add_lanes(forced_size or min(quick_enough, MAX_BATCH), bool(forced_size))
        except (Error, MemoryError, RuntimeError) as error:
            log.info("The model gets no more batches: %s", error)
        while self._lanes and not self.size:
            self._lanes.pop().close()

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
        cost = self._cache.remembered(key, lambda: self._measure(self._new_lane(size), probes))
        if cost == _NEVER or (not forced and cost * _MIN_GAIN > size):
            return
        self._idle.append(self._lanes[0] if self._lanes else self._new_lane(size))
        self.cost, self.size = cost, size
        # While OpenGL builds a lane it runs nothing else, so the stream first gets to catch up.
        stalls = self._device.backend == "opengl" and not forced
        pause = _PAUSE * self._lane_seconds * cost / size if stalls else 0
        # Once the main thread has ended, more lanes would only delay the exit.
        while len(self._lanes) < wanted and threading.main_thread().is_alive():
            if self._closed.wait(pause):
                return
            self._idle.append(self._new_lane(size))

    def _new_lane(self, size: int) -> Program:
        start = time.perf_counter()
        self._lanes.append(self._program.batch(size))
        self._lane_seconds = time.perf_counter() - start
        return self._lanes[-1]

    def _measure(self, lane: Program, probes: list[list[Array]]) -> float:
        """How many single runs a batch costs, if it gives their very answers."""

        def run_batch() -> list[Sequence[Array]]:
            for frame in range(lane.frames):
                lane.put(frame, probes[frame % 3])
            lane.execute()
            return [lane.take(frame) for frame in range(lane.frames)]

        try:
            singly = [self._program.run(inputs) for inputs in probes]
            for frame, results in enumerate(run_batch()):
                if any(x.tobytes() != y.tobytes() for x, y in zip(results, singly[frame % 3])):
                    log.info("The model gives other answers in a batch, so it gets none.")
                    return _NEVER
        except NeedsCpu:
            return _NEVER
        # The lanes' copies overlap each other's runs, so only the run counts.
        batch = min(sample_times(lane.execute, 0, 2))
        return batch / min(sample_times(lambda: self._program.run(probes[0]), 0.003))

    def take(self) -> Program | None:
        """A lane that is idle, if there is one. Pass it to ``give_back``."""
        try:
            return self._idle.popleft()
        except IndexError:
            return None

    def give_back(self, lane: Program) -> None:
        self._idle.append(lane)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        self.wait()
        for lane in self._lanes:
            lane.close()
