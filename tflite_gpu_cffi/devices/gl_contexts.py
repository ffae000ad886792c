"""The EGL thread rule: three kinds of OpenGL context, by who owns them."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from typing import Any, Callable, ClassVar, ContextManager, Iterator, TypeVar

from ..abi import CData, address_of, ffi
from ..errors import NoDeviceError, ThreadAffinityError
from ..threads import Worker
from . import egl, opengl
from .base import Context, Device, HostMemory, Limits, counted, owned_by, process

T = TypeVar("T")

_COMPUTE_SHADER, _VIEWPORT, _CURRENT_PROGRAM = 0x91B9, 0x0BA2, 0x8B8D
_DRAW_FRAMEBUFFER, _READ_FRAMEBUFFER = (0x8CA9, 0x8CA6), (0x8CA8, 0x8CAA)  # target, its query
_TEXTURE, _STORAGE_BUFFER = (0x0DE1, 0x8069), (0x90D2, 0x90D3)

_thread = threading.local()


class _GlContext(Context):
    def limits(self) -> Limits:
        return self.call(opengl.limits)


class FreeContext(_GlContext):
    """Ours, and current only during a call, so that any thread can take its turn.

    With ``thread_bound``, every call is moved to one thread of its own.
    """

    _shared: ClassVar[weakref.WeakValueDictionary[object, FreeContext]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, device: Device, thread_bound: bool = False) -> None:
        process.enter()
        self.device, self._thread_bound, self._lock = device, thread_bound, threading.RLock()
        self._worker = worker = Worker(self)
        destroy = egl.loaders()[0].eglDestroyContext
        made: list[CData] = []

        def free(lock: threading.RLock = self._lock) -> None:
            worker.stop()
            with lock:  # at exit, a daemon thread may be in the middle of a call
                while made:
                    destroy(device.handle, made.pop())

        owned_by(self, "EGL context", free)
        made.append(egl.create_context(device.handle))
        self._handle = made[0]
        worker.start()

    @classmethod
    def shared(cls, device: Device, thread_bound: bool) -> FreeContext:
        """The one that models share: drivers switch between contexts slowly."""
        key = address_of(device.handle), thread_bound
        return cls._shared.get(key) or cls._shared.setdefault(key, cls(device, thread_bound))

    def host_memory(self, size: int, written: bool) -> HostMemory | None:
        return opengl.mapped_buffer(size, written)

    def _run(self, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        with self._lock:
            return egl.under(self.device.handle, self._handle, function, *args)

    def call(self, function: Callable[..., T], *args: Any) -> T:
        try:
            if not self._thread_bound:
                return self._run(function, args)
        except egl.BindError:  # a thread cannot use EGL while a GLX context is current on it
            pass
        return self._worker.call(lambda: self._run(function, args))

    def call_for_a_batch(self, function: Callable[..., T], *args: Any) -> T:
        """Always on one thread, as drivers are slow to move a context to another."""
        return self._worker.call(lambda: self._run(function, args))

    @contextlib.contextmanager
    def meanwhile(self, function: Callable[[], None]) -> Iterator[None]:
        try:
            self._worker.post(lambda: self._run(function, ()))
            yield
        finally:
            self._worker.call(lambda: None)  # which waits for its turn

    def dispose(self, function: Callable[[], None]) -> None:
        self.call(function)


class _ThreadToken:
    """Lives as long as its thread. Ids are reused, and Ctrl-C can make ``is_alive`` lie."""


class _Attached(_GlContext):
    """A context that may be used only by the thread that attached the delegate."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._owner_name = threading.current_thread().name
        self._owner = weakref.ref(vars(_thread).setdefault("token", _ThreadToken()))

    def _on_owner(self) -> bool:
        return getattr(_thread, "token", False) is self._owner()

    def _check_thread(self) -> None:
        if not self._on_owner():
            ended = "" if self._owner() else ", which has ended"
            raise ThreadAffinityError(
                f"This OpenGL delegate must run on the thread that attached it, "
                f"{self._owner_name!r}{ended}, not on {threading.current_thread().name!r}. "
                "A model from load() runs on any thread."
            )


class OwnContext(_Attached):
    """Ours, for one interpreter, which keeps to the thread rule."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._context = FreeContext(device)

    def call(self, function: Callable[..., T], *args: Any) -> T:
        self._check_thread()
        return self._context.call(function, *args)

    def meanwhile(self, function: Callable[[], None]) -> ContextManager[None]:
        return self._context.meanwhile(function)

    def dispose(self, function: Callable[[], None]) -> None:
        self._context.dispose(function)

    def host_memory(self, size: int, written: bool) -> HostMemory | None:
        return self._context.host_memory(size, written)


class CallersContext(_Attached):
    """The application's. It is never made current behind its back while its thread lives.

    It maps no memory, which would vanish under us if the application destroyed it.
    """

    _waiting: ClassVar[list[tuple[CallersContext, Callable[[], None]]]] = []

    def __init__(self) -> None:
        super().__init__(egl.describe_current())
        self._egl, self._gl = egl.loaders()
        self._handle = self._egl.eglGetCurrentContext()
        self._numbers = ffi.new("int[4]")
        # A new context can get a destroyed one's address; only the old one has this shader.
        self._mark, self._shader = os.urandom(8).hex().encode(), 0
        self._users = 0

    def _is_current(self) -> bool:
        if self._egl.eglGetCurrentContext() != self._handle:
            return False
        if not self._shader:
            return True
        source = ffi.new("char[32]")
        if self._gl.glIsShader(self._shader):
            self._gl.glGetShaderSource(self._shader, len(source), ffi.NULL, source)
        return bool(ffi.string(source) == self._mark)

    def retain(self) -> None:
        if not self._users:
            self._shader = self._gl.glCreateShader(_COMPUTE_SHADER)
            self._gl.glShaderSource(self._shader, 1, [ffi.new("char[]", self._mark)], ffi.NULL)
        self._users += 1

    def call(self, function: Callable[..., T], *args: Any) -> T:
        self._check_thread()
        if not self._is_current():
            current = self._egl.eglGetCurrentContext()
            found = f"another ({address_of(current):#x})" if current else "none"
            raise ThreadAffinityError(
                f"This OpenGL delegate must run under the EGL context that was current when it "
                f"was attached, {address_of(self._handle):#x}, but {found} is current."
            )
        if self._waiting:
            self.retry_waiting()
        return self._keeping_state(function, *args)

    def _keeping_state(self, function: Callable[..., T], *args: Any) -> T:
        gl, numbers = self._gl, self._numbers

        def read(name: int) -> int:
            gl.glGetIntegerv(name, numbers)
            return int(numbers[0])

        for _ in range(8):  # the delegate would take the application's old errors for its own
            if not gl.glGetError():
                break
        bindings = [
            (bind, target, read(query))
            for bind, (target, query) in (
                (gl.glBindFramebuffer, _DRAW_FRAMEBUFFER),
                (gl.glBindFramebuffer, _READ_FRAMEBUFFER),
                (gl.glBindTexture, _TEXTURE),
                (gl.glBindBuffer, _STORAGE_BUFFER),
            )
        ]
        program = read(_CURRENT_PROGRAM)
        read(_VIEWPORT)
        viewport = list(numbers)
        try:
            return function(*args)
        finally:
            for bind, target, name in bindings:
                bind(target, name)
            gl.glUseProgram(program)
            gl.glViewport(*viewport)

    def dispose(self, function: Callable[[], None]) -> None:
        forget = counted("delegate")

        def clean_up() -> None:
            function()
            forget()

        self._waiting.append((self, clean_up))
        self.retry_waiting()

    @classmethod
    def retry_waiting(cls) -> None:
        """Run the clean-ups that this thread may run."""
        for entry in list(cls._waiting):
            context, function = entry
            if context._on_owner() or not context._owner():
                try:
                    cls._waiting.remove(entry)
                except ValueError:
                    continue  # another thread took it
                if not context._clean_up(function):
                    cls._waiting.append(entry)

    def _clean_up(self, function: Callable[[], None]) -> bool:
        def if_still_ours() -> bool:
            if not self._is_current():
                return False
            self._keeping_state(function)
            self._users -= 1
            if not self._users:
                self._gl.glDeleteShader(self._shader)
                self._shader = 0
            return True

        try:
            if egl.under(self.device.handle, self._handle, if_still_ours):
                return True
        except egl.BindError as error:
            if error.busy:
                return False
        # The context is gone, and its objects with it. With none current, GL calls do nothing.
        egl.under(self.device.handle, ffi.NULL, function)
        return True


def callers_context() -> CallersContext | None:
    """The context that the application has current on this thread, if any."""
    process.enter()
    if not egl.loaders()[0].eglGetCurrentContext():
        return None
    context = CallersContext()
    if context.device.problem:
        raise NoDeviceError(f"The current EGL context cannot be used: {context.device.problem}.")
    return context
