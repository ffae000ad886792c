"""Callbacks from C that can neither swallow an exception nor be freed too early."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from types import TracebackType
from typing import Any, Callable, TypeVar

from ..errors import DelegateError, Error
from . import FAILED, CData, ffi

T = TypeVar("T")

_thread = threading.local()


def immortal(value: T) -> T:
    """Keep ``value`` through the interpreter's shutdown, during which C may still call it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def report(context: CData, error: BaseException) -> None:
    """Give a failure's text to the runtime, and keep the exception for ``call_native``."""
    if getattr(_thread, "failures", None) is not None:
        _thread.failures.append(error)
    message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    if context:
        encoded = message.encode(errors="replace")[:900]  # the runtime's buffer holds 1024 bytes
        context.ReportError(context, b"%s", ffi.new("char[]", encoded))


def guarded(
    signature: str, failure: Any = FAILED, retry: bool = False
) -> Callable[[Callable[..., Any]], CData]:
    """Make a callback that returns ``failure`` if it raises. Its first parameter is the context.

    A try statement could not do this: Ctrl-C can strike before the statement is entered.
    With ``retry`` the function runs once more instead, for callers that cannot take a failure.
    """

    def wrap(function: Callable[..., Any]) -> CData:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]

        def on_error(_: type, error: BaseException, traceback: TracebackType | None) -> Any:
            with contextlib.suppress(BaseException):
                arguments = [traceback.tb_frame.f_locals[n] for n in names] if traceback else [None]
                report(None if retry else arguments[0], error)
                return function(*arguments) if retry else None
            return None

        return immortal(ffi.callback(signature, function, error=failure, onerror=on_error))

    return wrap


def call_native(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call into C, and raise what a callback raised meanwhile in place of the runtime's error."""
    outer = getattr(_thread, "failures", None)
    failures: list[BaseException] = []
    try:
        _thread.failures = failures
        try:
            result = function(*args, **kwargs)
        except (RuntimeError, ValueError, MemoryError):
            if not failures:
                raise
        if failures:
            raise failures[0]
        return result
    finally:
        _thread.failures = outer
        failures.clear()  # a traceback that led back here would keep its frames until the next GC


def check(status: int, action: str) -> None:
    if status:
        raise DelegateError(f"The runtime could not {action} (status {status}).")
