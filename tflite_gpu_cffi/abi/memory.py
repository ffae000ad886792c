"""Who owns a stretch of native memory, and how long it may be touched."""

from __future__ import annotations

import threading
from typing import Any, Callable, ClassVar

from ..errors import ClosedError
from . import CData, address_of, ffi


class Scope:
    """The time in which borrowed memory is valid: one callback, on its own thread."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def __enter__(self) -> Scope:
        return self

    def __exit__(self, *_: object) -> None:
        self.thread = None

    def check(self) -> None:
        if self.thread != threading.get_ident():
            raise ClosedError(
                "This struct was borrowed in a callback, and is valid only inside it. "
                "Take a copy() there to keep it."
            )


class Allocation:
    """Native bytes. Owned ones are freed when the last reference to this object goes."""

    live: ClassVar[dict[int, int]] = {}  # the size of each owned one

    def __init__(self, start: CData, size: int | None, scope: Scope | None = None) -> None:
        self.start = start
        self.address = address_of(start)
        self.size = size  # None: unknown, as the address came from C
        self.scope = scope
        self.trusted = True  # whether pointers that Python did not store here may be followed
        self.deallocator: Callable[[], object] | None = None
        self.targets: dict[int, Any] = {}  # what the pointer stored at each address keeps alive

    @classmethod
    def new(cls, size: int) -> Allocation:
        allocation = cls(ffi.new("char[]", max(size, 1)), size)
        allocation.trusted = False
        allocation.own(_leave_to_cffi)
        return allocation

    def own(self, deallocator: Callable[[], object]) -> None:
        self.deallocator = deallocator
        self.live[id(self)] = self.size or 0

    def __del__(self) -> None:
        if self.live.pop(id(self), None) is not None and self.deallocator:
            self.deallocator()

    def view(self, address: int, size: int) -> memoryview:
        """The bytes at ``address``. The view keeps them alive; a callback's bytes are copied."""
        start = ffi.cast("char*", address)
        if self.scope:
            return memoryview(ffi.buffer(start, size)[:])
        return memoryview(ffi.buffer(ffi.gc(start, lambda _, keep=self: None), size))


def _leave_to_cffi() -> None:
    """The deallocator of memory from ``ffi.new``, which frees it with its last reference."""


class Claim:
    """A hold on an allocation, shared by a pointer and all that are derived from it."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation: Allocation | None = allocation
        self.references = 1

    def get(self) -> Allocation:
        allocation = self.allocation
        if allocation is None:
            raise ClosedError("This memory was closed or deallocated.")
        if allocation.scope:
            allocation.scope.check()
        return allocation
