"""Some nodes, compiled for a device: numpy arrays in, numpy arrays out."""

from __future__ import annotations

import contextlib
import itertools
import threading
from typing import Any, Callable, ContextManager, Iterator, Mapping, Sequence

import numpy as np

from ..devices import egl, opengl
from ..devices.base import Context, owned_by, process
from ..devices.opencl import OpenClContext
from ..errors import ClosedError, DelegateError
from ..graph.source import Array
from .gpu import Gpu
from .native import NativeDelegate, NativeGraph
from .options import Options, to_struct
from .ports import Port

Filler = Callable[[Array], object]  # writes an input into the array that it gets, and only writes

_WORD = 1 << 32
_MOST_RUN_NUMBER = 2039  # fp16 holds it


class NeedsCpu(Exception):
    """These inputs are of a kind for which only the CPU knows the answer, or the error."""


class DroppedError(DelegateError):
    """The driver reported no error, but did not do the work."""


class Program:
    """It owns one native delegate, and is the one place where such a delegate is freed.

    A subclass sets the attributes below in ``_build``.
    """

    precision = "fp32"
    digest = ""  # of all that was compiled and uploaded
    constant_bytes = frame_bytes = 0  # on the device: for the weights, and roughly for a frame
    most_frames = 1  # that a batch of it may have

    def __init__(self, gpu: Gpu, frames: int = 1) -> None:
        process.enter()
        self.frames = frames
        self.inputs: list[Any] = []  # their tensors, in the order in which they are passed
        self.outputs: list[Any] = []
        self.limits: Mapping[Any, tuple[int, int]] = {}  # of the integer inputs that have any
        self._gpu: Gpu | None = gpu
        self._dtypes: list[np.dtype[Any]] = []  # of the outputs
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []
        self._guard: Port | None = None
        # The ports whose stamps prove a run: those that get its number, and those that must
        # then hold ``factor * number + offset``.
        self._stamped_inputs: list[Array] = []
        self._stamped_outputs: list[tuple[Array, int, int]] = []
        self._run_numbers = itertools.count()
        self._has_run = False
        self._native = native = NativeDelegate(gpu.library.functions)
        self._fence = opengl.Fence()
        self._lock = lock = threading.RLock()
        clean_ups: list[Callable[[], None]] = [native.free, self._fence.delete]
        self._clean_ups = clean_ups
        mapped: list[int] = []
        self._mapped = mapped
        freed: list[bool] = []
        self._freed, context = freed, gpu.context

        def clean_up() -> None:
            for function in clean_ups:
                function()
            opengl.delete_buffers(mapped)

        def free() -> None:
            with lock:
                freed.append(True)
                context.dispose(clean_up)

        call = context.call if frames == 1 else context.call_for_a_batch
        call(context.retain)
        self._release = owned_by(self, "delegate", free)
        try:
            call(self._build, gpu)
        except BaseException:
            self.close()
            raise

    def _build(self, gpu: Gpu) -> None:
        raise NotImplementedError

    def _start(self, gpu: Gpu, graph: NativeGraph, options: Options) -> None:
        context = gpu.context
        if gpu.library.patched and isinstance(context, OpenClContext):
            gpu.library.functions.TfLiteGpuDelegateUseOpenCl(context.device.handle, context.open())
        backend = context.device.backend
        with egl.keeping_api() if backend == "opengl" else contextlib.nullcontext():
            self._native.build(graph, to_struct(options, backend))

    def _finish_compiling(self, context: Context) -> None:
        """Before the first run. Raises ``BuildError``."""

    def compiling(self) -> ContextManager[None]:
        """During this block, another thread may do the compiling that a first run would."""
        return contextlib.nullcontext()

    @property
    def has_guard(self) -> bool:
        """Whether ``take`` may raise ``NeedsCpu``."""
        return self._guard is not None

    def _open_gpu(self) -> Gpu:
        if self._freed or self._gpu is None:
            raise ClosedError("The model is closed.")
        return self._gpu

    # A small model's call is mostly host time, so ``run`` takes the lock once for all three steps.

    def _put(self, frame: int, arrays: Sequence[Array | Filler]) -> None:
        for tensor, (low, high) in self.limits.items():
            x = arrays[self.inputs.index(tensor)]
            # Several times as fast as min() and max().
            if callable(x) or x.item(x.argmin()) < low or x.item(x.argmax()) > high:
                raise NeedsCpu
        for port, array in zip(self._inputs, arrays):
            if callable(array):
                array(port.slots[frame])
            else:
                port.write(frame, array)

    def _invoke(self) -> None:
        self._native.invoke()
        if self._mapped:  # the delegate waits only for what it copies itself
            self._fence.wait()

    def _execute(self, context: Context, prove: bool) -> None:
        if not self._outputs:
            return
        number = next(self._run_numbers) % _MOST_RUN_NUMBER + 1
        if not self._has_run:
            self._finish_compiling(context)
            self._has_run = True
        for stamps in self._stamped_inputs:
            stamps[...] = number
        (context.call if self.frames == 1 else context.call_for_a_batch)(self._invoke)
        for stamps, factor, offset in self._stamped_outputs if prove else ():
            if (stamps != (factor * number + offset) % _WORD).any():
                raise DroppedError(
                    f"{context.device} dropped a job without an error, so there is no result. "
                    "A driver does that when it cannot compile a shader, or resets the GPU "
                    'after a timeout: see `dmesg`, or use backend="cpu".'
                )

    def _take(self, frame: int, arrays: Sequence[Array] | None) -> Sequence[Array]:
        if self._guard and self._guard.slots[frame].item():
            raise NeedsCpu
        if not arrays:
            return [port.read(frame, x) for port, x in zip(self._outputs, self._dtypes)]
        for port, array in zip(self._outputs, arrays):
            port.read_into(frame, array)
        return arrays

    def put(self, frame: int, arrays: Sequence[Array | Filler]) -> None:
        """Copy one frame's inputs in. They have the tensors' shapes."""
        with self._lock:
            self._open_gpu()
            self._put(frame, arrays)

    def execute(self, prove: bool = True) -> None:
        process.enter()
        with self._lock:
            self._execute(self._open_gpu().context, prove)

    def try_out(self) -> None:
        """Some limits of a device show only in a run. Raises ``BuildError``."""
        if not self._has_run:
            self.execute(prove=False)

    def take(self, frame: int) -> Sequence[Array]:
        """Copy one frame's outputs out."""
        with self._lock:
            self._open_gpu()
            return self._take(frame, None)

    def run(
        self, inputs: Sequence[Array | Filler], outputs: Sequence[Array] | None = None
    ) -> Sequence[Array]:
        """The results go into ``outputs``, or into new arrays."""
        process.enter()
        with self._lock:
            context = self._open_gpu().context
            self._put(0, inputs)
            self._execute(context, True)
            self._open_gpu()  # a signal handler may have closed it
            return self._take(0, outputs)

    def batch(self, frames: int) -> Program:
        """The same kernels, for up to ``most_frames`` frames at once."""
        raise NotImplementedError

    def twin(self) -> Program:
        """A further batch, to be filled while this one runs. It needs this one to stay open."""
        raise NotImplementedError

    def trace(self, inputs: Sequence[Array]) -> Trace:
        """The values that these very kernels give to the tensors inside."""
        return Trace(dict(zip(self.outputs, self.run(inputs))))

    def describe(self) -> Iterator[str]:
        raise NotImplementedError

    def close(self) -> None:
        self._release()
        self._gpu, self._guard = None, None
        self._inputs, self._outputs, self._stamped_inputs, self._stamped_outputs = [], [], [], []


class Trace:
    """Gives each tensor's values once, as it stores them."""

    def __init__(self, values: dict[int, Array]) -> None:
        self._values = values

    def pop(self, tensor: int) -> Array | None:
        """None for one that exists only inside a kernel."""
        return self._values.pop(tensor, None)
