"""A thread that runs calls for other threads, also while Python exits, when executors refuse."""

from __future__ import annotations

import queue
import threading
from typing import Any, Callable, TypeVar

from ..errors import ClosedError

T = TypeVar("T")


class _Job:
    __slots__ = ("done", "error", "function", "result")

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def run(self) -> None:
        try:
            self.result = self.function()
        except BaseException as error:
            self.error = error
        del self.function
        self.done.release()


class Worker:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._stopped = False
        # A daemon, so that it still serves the clean-ups that run at exit.
        self._thread = threading.Thread(target=self._serve, name="tflite-gpu", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _serve(self) -> None:
        while job := self._jobs.get():
            job.run()
            del job

    def post(self, function: Callable[[], object]) -> None:
        """Nothing waits for it, and its error is dropped."""
        self._jobs.put(_Job(function))

    def call(self, function: Callable[[], T]) -> T:
        if threading.get_ident() == self._thread.ident:
            return function()
        if self._stopped:
            raise ClosedError("The GPU was released, as Python is exiting.")
        job = _Job(function)
        try:
            self._jobs.put(job)
            job.done.acquire()
        except BaseException:  # Ctrl-C: the job still uses the caller's memory, so let it end
            fence = _Job(int)
            self._jobs.put(fence)
            fence.done.acquire()
            raise
        if job.error:
            try:
                raise job.error
            finally:
                job.error = None
        return job.result  # type: ignore[no-any-return]

    def stop(self) -> None:
        self._stopped = True
        self._jobs.put(None)
        if self._thread.ident and self._thread is not threading.current_thread():
            self._thread.join()
