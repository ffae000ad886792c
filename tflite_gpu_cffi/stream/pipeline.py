"""Feeds a stream of frames through batches, in order. Its source is read on the caller's thread."""

from __future__ import annotations

import collections
import contextlib
import time
from typing import Callable, Generic, Iterator, List, Optional, Protocol, Sequence, TypeVar

from ..delegate.program import NeedsCpu, Program
from ..graph.source import Array
from ..threads import Job
from .lane import Lane
from .pace import Pace
from .pool import BatchPool

R = TypeVar("R", covariant=True)
Frame = List[Array]
Outputs = Optional[Sequence[Array]]  # the GPU's for one frame; None if it must run by itself

_MANY_FRAMES, _MANY_SECONDS = 128, 0.1  # of streaming, done or in sight, that earn batches
clock = time.perf_counter


class Target(Protocol[R]):
    """A model, as a stream sees it."""

    pool: BatchPool | None
    streamed: int  # frames so far, over all streams, for which the caller had to wait
    needs_frames: bool  # whether ``finish`` may read the frame

    def gpu_inputs(self, frame: Frame) -> Frame | None:
        """None for a frame that no batch can take."""

    def finish(self, frame: Frame, outputs: Sequence[Array]) -> R:
        """Run what is left of the model after the GPU's part."""


def _run_batch(lane: Lane, inputs: Sequence[Frame | bool]) -> list[Outputs]:
    """For each frame: its inputs, True if the lane has them already, or False to skip it."""
    program = lane.program
    try:
        placed = [
            _put(program, slot, x) if isinstance(x, list) else x for slot, x in enumerate(inputs)
        ]
        program.execute()
        results: list[Outputs] = [None] * len(inputs)
        for slot in (slot for slot, is_there in enumerate(placed) if is_there):
            with contextlib.suppress(NeedsCpu):
                results[slot] = program.take(slot)
        return results
    finally:
        lane.give_back()


def _put(program: Program, slot: int, inputs: Frame) -> bool:
    try:
        program.put(slot, inputs)
    except NeedsCpu:
        return False
    return True


class Stream(Generic[R]):
    """``run`` takes one frame by itself. With ``in_memory``, frames stay as they are, and there is
    no harm in reading them early.

    ``batch`` is None to move to batches when that pays, 1 never to, and more always to.
    """

    def __init__(
        self,
        target: Target[R],
        run: Callable[[Frame], R],
        frames: Iterator[Frame],
        in_memory: bool,
        batch: int | None,
        in_sight: int,
    ) -> None:
        self._target, self._frames, self._in_memory = target, frames, in_memory
        self._run = run
        self._pool = target.pool if batch != 1 else None
        self._forced, self._in_sight = bool(batch), in_sight
        self._pace = Pace()
        self._running: collections.deque[tuple[list[Frame], Job[list[Outputs]]]] = (
            collections.deque()
        )
        self._ended = False
        self._error: Exception | None = None

    def _read(self) -> Frame | None:
        """The source's failure waits until the results before it are out."""
        start = clock()
        try:
            frame = next(self._frames)
        except Exception as error:
            self._ended = True
            self._error = None if isinstance(error, StopIteration) else error
            return None
        self._pace.was_read(clock() - start)
        return frame

    def _may_start_batch(self, pool: BatchPool) -> bool:
        if self._ended or not pool.size:
            return False
        if self._in_memory:
            return True
        if self._forced:
            return not self._pace.stalled
        ahead = sum(len(frames) for frames, _ in self._running)
        return ahead + pool.size <= self._pace.window(pool.size, pool.cost)

    def _fill(self, program: Program) -> tuple[list[Frame], list[Frame | bool]]:
        """A source may write its next frame into the same array, so each is copied as it comes."""
        frames: list[Frame] = []
        inputs: list[Frame | bool] = []
        while len(frames) < program.frames and (frame := self._read()) is not None:
            own = self._target.gpu_inputs(frame)
            if self._in_memory:
                inputs.append(own is not None and own)
            else:
                inputs.append(own is not None and _put(program, len(frames), own))
                if self._target.needs_frames or not inputs[-1]:
                    frame = [x.copy() for x in frame]
            frames.append(frame)
            if self._pace.stalled and not self._in_memory:
                break
        return frames, inputs

    def _start_batch(self, pool: BatchPool) -> bool:
        ticket = object()
        try:
            lane = pool.take(ticket)
            if lane is None:
                return False
            frames, inputs = self._fill(lane.program)
            if not frames:
                lane.give_back()
                return False
            self._running.append((frames, lane.worker.post(lambda: _run_batch(lane, inputs))))
            return True
        except BaseException:
            pool.give_up(ticket)
            raise

    def _start_batches(self) -> None:
        pool = self._pool
        while (
            pool
            and len(self._running) < 4
            and self._may_start_batch(pool)
            and self._start_batch(pool)
        ):
            pass

    def _run_alone(self, frame: Frame) -> R:
        target, pace, start = self._target, self._pace, clock()
        result = self._run(frame)
        pace.ran_alone(clock() - start)
        self._in_sight -= 1
        if self._pool and not self._pool.size and pace.waits_for_model:
            target.streamed += 1
            frames = target.streamed + max(self._in_sight, 0)
            if frames >= max(_MANY_FRAMES, _MANY_SECONDS / pace.single):
                self._pool.request(seconds_for_a_frame=pace.single)
        return result

    def _results(self) -> Iterator[R]:
        while True:
            self._start_batches()
            if self._running:
                frames, job = self._running[0]
                results = job.result()
                self._start_batches()  # its lane is idle again
                for frame, outputs in zip(frames, results):
                    yield (
                        self._run(frame) if outputs is None else self._target.finish(frame, outputs)
                    )
                self._running.popleft()
            elif self._ended:
                return
            elif (single := self._read()) is not None:
                yield self._run_alone(single)

    def __iter__(self) -> Iterator[R]:
        for result in self._results():
            start = clock()
            yield result
            self._pace.was_used(clock() - start)
        if self._error:
            raise self._error
