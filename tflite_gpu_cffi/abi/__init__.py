"""Layer 1: the C declarations, the libraries, and safe mirrors of TFLite's structs."""

from typing import Any

from . import _ffi

ffi: Any = _ffi.ffi
libc: Any = ffi.dlopen(None)
CData = Any  # cffi's objects have no static types

OK, FAILED = 0, 1  # TfLiteStatus


def address_of(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def text(pointer: CData) -> str:
    """A C string's text, or "" for null."""
    return str(ffi.string(pointer).decode(errors="replace")) if pointer else ""


def ints(array: CData) -> "tuple[int, ...]":
    """The values of a ``TfLiteIntArray*``, or () for null."""
    return tuple(ffi.unpack(array.data, array.size)) if array else ()


def new_int_array(values: Any) -> CData:
    """A ``TfLiteIntArray*`` that lives as long as the returned object."""
    return ffi.new("TfLiteIntArray*", [len(values), list(values)])
