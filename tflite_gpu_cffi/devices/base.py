"""What the two back ends have in common."""

from __future__ import annotations

import collections
import contextlib
import os
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable, ContextManager, TypeVar

from ..abi import CData, ffi, libc
from ..errors import ForkError

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T")

SOFTWARE_NAMES = ("llvmpipe", "softpipe", "swrast", "swiftshader")


@dataclass(frozen=True)
class Device:
    """A GPU, or a software driver that acts as one, as one back end sees it."""

    backend: str  # "opencl" or "opengl"
    name: str
    version: str  # of the API and the driver
    hardware: bool
    fp16: bool
    problem: str | None = None  # why the delegate cannot use it
    memory: int | None = None  # bytes of its own; None if it shares the CPU's or does not say
    handle: CData = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.name if self.hardware else f"{self.name}, a software driver"


@dataclass(frozen=True)
class Limits:
    """What a device says of itself."""

    cores: int  # 0 if it does not say
    threads: int  # in a group
    shared_bytes: int
    buffers: int  # in a kernel
    buffer_bytes: int


@dataclass(frozen=True)
class HostMemory:
    """Bytes for an input or an output. With a ``buffer``, OpenGL's kernels reach them in place."""

    array: NDArray[Any]
    buffer: int = 0


class Context:
    """Where a device's native objects live. It decides the thread on which they are touched."""

    device: Device

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Run ``function`` in this context, or raise if that would break the thread rule."""
        return function(*args)

    def call_for_a_batch(self, function: Callable[..., T], *args: Any) -> T:
        """As ``call``, from one of a stream's many threads."""
        return self.call(function, *args)

    def meanwhile(self, function: Callable[[], None]) -> ContextManager[None]:
        """Run ``function`` on another thread during the block, if this context allows that.

        Its error is dropped. So it must be something that a later call would make up for.
        """
        return contextlib.nullcontext()

    def retain(self) -> None:
        """Note, from inside ``call``, an object that will be passed to ``dispose``."""

    def dispose(self, function: Callable[[], None]) -> None:
        """Run a clean-up in this context, from any thread: now, or as soon as that is safe."""
        function()

    def limits(self) -> Limits:
        raise NotImplementedError

    def host_memory(self, size: int, written: bool) -> HostMemory | None:
        """From inside ``call``: the kind that the device reads, or writes, fastest, if any."""
        return None


def free_memory() -> int:
    """Bytes, of the host's."""
    with open("/proc/meminfo") as rows:
        return next(int(row.split()[1]) << 10 for row in rows if row.startswith("MemAvailable"))


class _Process:
    used_gpu = False
    inherited_gpu = False

    def forked(self) -> None:
        self.inherited_gpu = self.used_gpu
        if self.inherited_gpu:
            # The drivers' exit handlers would tear down the parent's state, and Mesa's crash on
            # it. This one runs before them, once Python has shut down, and ends the process.
            libc.on_exit(libc._exit, ffi.NULL)

    def enter(self) -> None:
        """Call before touching a driver."""
        if self.inherited_gpu:
            raise ForkError(
                "The GPU cannot be used in a process forked from one that has used it. "
                'Use multiprocessing.get_context("spawn"); models can be pickled.'
            )
        self.used_gpu = True


process = _Process()
os.register_at_fork(after_in_child=process.forked)

_live: dict[object, str] = {}


def counted(kind: str) -> Callable[[], object]:
    """Count a native object as alive until the result is called."""
    token = object()
    _live[token] = kind
    return lambda: _live.pop(token)


def owned_by(owner: object, kind: str, free: Callable[[], object]) -> weakref.finalize[[], Any]:
    """Run ``free`` once: when the result is called, ``owner`` is collected, or Python exits.

    A forked child frees nothing, as the objects are its parent's. At exit the newest goes
    first, so kernels go before their contexts, and both before the drivers unload.
    """
    forget = counted(kind)

    def release() -> None:
        if not process.inherited_gpu:
            try:
                free()
            finally:
                forget()

    return weakref.finalize(owner, release)


def live_objects() -> dict[str, int]:
    """How many native objects of each kind are alive. It is empty when all is closed."""
    return dict(collections.Counter(list(_live.values())))
