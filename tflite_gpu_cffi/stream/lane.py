"""A program that runs one batch at a time, on a thread of its own."""

from __future__ import annotations

from typing import Callable

from ..delegate.program import Program
from ..threads import Worker


class Lane:
    """A batch holds it by a ticket, which is any new object.

    After Ctrl-C a caller may not know whether it still has the lane. Its ticket does, so the
    lane is neither lost nor handed out twice.
    """

    def __init__(self, build: Callable[[], Program]) -> None:
        self.worker = Worker(self, "tflite-gpu-lane")
        self.worker.start()
        self.program = build()
        self._held: dict[str, object] = {}  # for ``setdefault``, which tests and sets in one step

    def take(self, ticket: object) -> bool:
        return self._held.setdefault("ticket", ticket) is ticket

    def give_back(self) -> None:
        self._held.clear()

    def give_up(self, ticket: object) -> None:
        """Give it back if the ticket holds it, and no batch is on its way to do that."""
        if self._held.get("ticket") is ticket:
            self.worker.finish_jobs()
        if self._held.get("ticket") is ticket:
            self.give_back()

    def close(self) -> None:
        self.worker.stop()
        self.program.close()
