"""Threads that the caller can start, feed and wait for while Ctrl-C may strike.

``threading.Condition`` is written in Python. An exception inside it leaves its lock held for good,
or turns into a ``RuntimeError``. Events, futures, executors and ``Thread.start`` are built on it.
So here the caller touches only locks and queues that are written in C.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import os
import queue
import threading
import weakref
from typing import Any, Callable, Generic, TypeVar

from .errors import ClosedError

T = TypeVar("T")


class _Event:
    """Is set once."""

    def __init__(self) -> None:
        self._is_set = False
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        self._is_set = True
        self._lock.release()

    def wait(self) -> None:
        if not self._is_set:
            with self._lock:
                pass


class Job(Generic[T]):
    """A call that one thread runs, and another waits for."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._error: BaseException | None = None
        self._done = _Event()

    def run(self) -> None:
        try:
            self._result = self._function()
        except BaseException as error:
            self._error = error
        del self._function
        self._done.set()

    def wait(self) -> None:
        self._done.wait()

    def result(self) -> T:
        """Wait, and return or raise what the call did. Ask only once."""
        self._done.wait()
        if self._error:
            try:
                raise self._error
            finally:
                self._error = None  # or its traceback would keep its frames until the next GC
        return self._result


class Thread:
    """Runs one function. Python waits for it at exit, unless it is a ``daemon``."""

    def __init__(
        self, function: Callable[[], object], name: str = "tflite-gpu", daemon: bool = False
    ) -> None:
        self._thread = threading.Thread(None, self._run, name, (function,), daemon=daemon)
        self._process: int | None = None
        self._ended = _Event()
        self._joined = False

    def _run(self, function: Callable[[], object]) -> None:
        try:
            function()
        finally:
            self._ended.set()

    def start(self) -> None:
        """Signal handlers run on the main thread, so a bare one calls ``threading``'s start."""
        job = Job(self._thread.start)
        claim = threading.Lock()

        def start_unless_given_up() -> None:
            if claim.acquire(blocking=False):
                job.run()

        try:
            self._process = os.getpid()
            _thread.start_new_thread(start_unless_given_up, ())
            job.result()
        except BaseException:  # by the time this ends, the thread has started or never will
            if not claim.acquire(blocking=False):
                job.wait()
            raise

    def try_to_start(self) -> None:
        """For work that can be left out. From 3.12 on, Python starts no thread while it exits."""
        with contextlib.suppress(RuntimeError):
            self.start()

    @property
    def started(self) -> bool:
        """False in a forked child too, which has none of its parent's threads."""
        return self._thread.ident is not None and self._process == os.getpid()

    @property
    def is_current(self) -> bool:
        return self._thread.ident == threading.get_ident()

    def wait(self) -> None:
        """Until its function has ended. A finalizer or a callback may ask on this very thread."""
        if not self.started or self.is_current:
            return
        self._ended.wait()
        # Ctrl-C in a join can hang the next one, and at exit Python joins all but daemons.
        if self._thread.daemon and not self._joined:
            self._joined = True
            self._thread.join()


class Worker(Thread):
    """Runs calls in turn, until it is stopped or its ``owner`` is collected.

    It is a daemon, so that it still serves the clean-ups that run at exit.
    """

    def __init__(self, owner: object, name: str = "tflite-gpu") -> None:
        super().__init__(self._serve, name, daemon=True)
        self._jobs: queue.SimpleQueue[Job[Any] | None] = queue.SimpleQueue()
        self._posting = threading.RLock()
        self._stopped = False
        weakref.finalize(owner, self._end_after_its_jobs).atexit = False
        _finish_jobs_at_exit()

    def _serve(self) -> None:
        while job := self._jobs.get():
            job.run()
            del job
        _serving.discard(self)

    def post(self, function: Callable[[], T]) -> Job[T]:
        """Its error is dropped, unless someone asks for its result."""
        job = Job(function)
        with self._posting:
            if self._stopped:
                raise ClosedError("The model is closed, or Python is exiting.")
            _serving.add(self)
            self._jobs.put(job)
        return job

    def call(self, function: Callable[[], T]) -> T:
        if self.is_current:
            return function()
        try:
            job = self.post(function)
            job.wait()
        except BaseException:  # Ctrl-C: the job still uses the caller's memory, so let it end
            self.finish_jobs()
            raise
        return job.result()

    def finish_jobs(self) -> None:
        """Wait for those that are posted by now."""
        try:
            self.post(lambda: None).wait()
        except ClosedError:
            self.wait()

    def _end_after_its_jobs(self) -> None:
        with self._posting:
            self._stopped = True
            self._jobs.put(None)

    def stop(self) -> None:
        self._end_after_its_jobs()
        self.wait()


_serving: set[Worker] = set()  # those that have been given a job, and have not ended
os.register_at_fork(after_in_child=_serving.clear)


@functools.lru_cache(maxsize=None)
def _finish_jobs_at_exit() -> None:
    """Call after a ``weakref.finalize``, so that this runs before those free what the jobs use."""

    @atexit.register
    def finish_jobs() -> None:
        for worker in _serving.copy():
            worker.finish_jobs()


def is_exiting() -> bool:
    """Whether the main thread has ended. It must not ask itself: Ctrl-C there would mark it so."""
    main = threading.main_thread()
    return threading.get_ident() != main.ident and not main.is_alive()
