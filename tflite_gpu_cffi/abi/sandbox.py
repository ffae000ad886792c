"""Runs one node's own CPU kernel on tensors of ours, and leaves its interpreter untouched.

The kernel gets a copy of the interpreter's context and of its tensors' structs. So this suits
only kernels that keep to those: not loops, variables or tables, which reach for the subgraph.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Collection, Mapping, Sequence

import numpy as np

from . import FAILED, OK, CData, ffi, ints, libc
from .callbacks import call_native, guarded
from .context import (
    ARENA,
    CONSTANT,
    DTYPES,
    DYNAMIC,
    FLOAT32,
    OPERATOR_CODES,
    PERSISTENT_ARENA,
    PRECOMPUTED,
    array_of,
    malloc_ints,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SPARE_TENSORS = 48  # for a kernel's temporaries
_STRUCT_ROOM = 512  # later runtimes' structs are longer
_MARGIN = 64  # bytes past a tensor's end that a kernel may load
_OWNS_MEMORY = DYNAMIC, PRECOMPUTED
_OTHER_ITEM_SIZES = {8: 8, 12: 16, 13: 8, 16: 4, 17: 2, 19: 2}  # by TfLiteType; else at most 1


@dataclass(frozen=True)
class Given:
    """What the kernel sees in place of one of the interpreter's tensors."""

    shape: Sequence[int]
    data: NDArray[Any] | None = None
    constant: bool = False


class KernelFailure(Exception):
    """The kernel refused its operands."""


def _size_in_bytes(tensor: CData) -> int:
    dtype = DTYPES.get(tensor.type)
    each = _OTHER_ITEM_SIZES.get(tensor.type, 1) if dtype is None else dtype.itemsize
    return math.prod(ints(tensor.dims)) * each


def _has_margins(array: NDArray[Any], tensor: CData) -> bool:
    """Whether it is another kernel's result, which this one can read where it is."""
    same = array.dtype == DTYPES.get(tensor.type) and array.nbytes == tensor.bytes
    roomy = getattr(array.base, "nbytes", 0) == array.nbytes + 2 * _MARGIN
    return bool(same and roomy and array.flags.c_contiguous and not array.ctypes.data % _MARGIN)


# Some kernels ignore a failure of these two, so after Ctrl-C they must still do their work.
@guarded("int(TfLiteContext*, TfLiteTensor*, TfLiteIntArray*)", retry=True)
def _resize(context: CData, tensor: CData, dims: CData) -> int:
    # The tensor lets go of memory before it is freed: after Ctrl-C, __exit__ would free it again.
    old_dims, tensor.dims = tensor.dims, dims
    if old_dims != dims:
        libc.free(old_dims)
    if min(ints(dims), default=0) < 0 or _size_in_bytes(tensor) >= 1 << 48:
        return FAILED
    tensor.bytes = _size_in_bytes(tensor)
    if tensor.allocation_type in _OWNS_MEMORY:
        old_data, tensor.data = tensor.data, ffi.NULL
        memory = libc.realloc(old_data, tensor.bytes + _MARGIN)
        tensor.data = memory or old_data
        if not memory:
            return FAILED
    return OK


@guarded("int(TfLiteContext*, int, int*)", retry=True)
def _add_tensors(context: CData, count: int, first: CData) -> int:
    if count > _SPARE_TENSORS // 2:
        return FAILED
    if first:
        first[0] = context.tensors_size
    for index in range(context.tensors_size, context.tensors_size + count):
        context.tensors[index].buffer_handle = -1
    context.tensors_size += count
    return OK


@guarded("void(TfLiteContext*, const char*)", None)
def _say_nothing(context: CData, template: CData) -> None:
    """A failure that we expect must not show up in the runtime's next error."""


def _copy_of(struct: CData, ctype: str, keep: list[Any]) -> CData:
    keep.append(ffi.new("char[]", _STRUCT_ROOM))
    ffi.memmove(keep[-1], struct, ffi.sizeof(ctype))
    return ffi.cast(f"{ctype}*", keep[-1])


class Sandbox:
    """Use it in a ``with``. Tensors in ``as_floats`` lose their quantization."""

    def __init__(
        self,
        context: CData,
        node: CData,
        registration: CData,
        given: Mapping[int, Given],
        as_floats: Collection[int] = (),
        quiet: bool = True,
    ) -> None:
        self._keep: list[Any] = []
        self._registration, self._outputs = registration, ints(node.outputs)
        self._first_spare = context.tensors_size
        self._tensors = tensors = ffi.new("TfLiteTensor[]", self._first_spare + _SPARE_TENSORS)
        ffi.memmove(tensors, context.tensors, self._first_spare * ffi.sizeof("TfLiteTensor"))
        self._context = own = _copy_of(context, "TfLiteContext", self._keep)
        own.tensors, own.ResizeTensor, own.AddTensors = tensors, _resize, _add_tensors
        # Left open, a convolution would start four threads that last as long as the interpreter.
        own.recommended_num_threads = max(own.recommended_num_threads, 1)
        if quiet:
            own.ReportError = ffi.cast("void(*)(TfLiteContext*, char*, ...)", _say_nothing)
        self._node = _copy_of(node, "TfLiteNode", self._keep)
        self._node.temporaries, self._node.user_data = malloc_ints(()), ffi.NULL
        for index in as_floats:
            tensors[index].type, tensors[index].params = FLOAT32, (0, 0)
            tensors[index].quantization = 0, ffi.NULL
        self._own = {**{t: Given(ints(tensors[t].dims)) for t in self._outputs}, **given}
        for index, operand in self._own.items():
            self._give(tensors[index], operand)

    def _give(self, tensor: CData, operand: Given) -> None:
        tensor.dims, tensor.data, tensor.sparsity = malloc_ints(operand.shape), ffi.NULL, ffi.NULL
        tensor.allocation_type = CONSTANT if operand.constant else ARENA
        tensor.bytes = _size_in_bytes(tensor)
        if operand.data is not None and _has_margins(operand.data, tensor):
            self._keep.append(operand.data)
            tensor.data = ffi.cast("void*", operand.data.ctypes.data)
        elif operand.data is not None:
            self._allocate(tensor)
            array_of(tensor)[...] = operand.data.reshape(operand.shape)

    def _allocate(self, tensor: CData) -> NDArray[Any]:
        whole = np.zeros(tensor.bytes + 2 * _MARGIN, np.uint8)
        memory = whole[-whole.ctypes.data % _MARGIN :][: tensor.bytes]
        self._keep.append(memory)
        tensor.data = ffi.cast("void*", memory.ctypes.data)
        return memory

    def _call(self, function: CData) -> None:
        if function and call_native(function, self._context, self._node):
            raise KernelFailure

    def prepare(self) -> list[tuple[int, ...] | None]:
        """Each output's shape, or None if that is known only after a run."""
        node, registration = self._node, self._registration
        if registration.init and registration.builtin_code == OPERATOR_CODES["CUSTOM"]:
            options = ffi.cast("char*", node.custom_initial_data), node.custom_initial_data_size
            node.user_data = registration.init(self._context, *options)
        elif registration.init:
            node.user_data = registration.init(
                self._context, ffi.cast("char*", node.builtin_data), 0
            )
        self._call(registration.prepare)
        outputs = [self._tensors[index] for index in self._outputs]
        return [None if t.allocation_type == DYNAMIC else ints(t.dims) for t in outputs]

    def invoke(self) -> list[NDArray[Any]]:
        made = {}
        for index in (*self._outputs, *ints(self._node.temporaries)):
            tensor = self._tensors[index]
            if tensor.allocation_type in (ARENA, PERSISTENT_ARENA) and self._is_own(index):
                tensor.bytes = _size_in_bytes(tensor)
                made[index] = self._allocate(tensor)
        self._call(self._registration.invoke)
        return [self._result(self._tensors[index], made.get(index)) for index in self._outputs]

    def _result(self, tensor: CData, memory: NDArray[Any] | None) -> NDArray[Any]:
        shape, dtype = ints(tensor.dims), DTYPES[tensor.type]
        if not all(shape):
            return np.empty(shape, dtype)
        if memory is None or tensor.allocation_type != ARENA or memory.nbytes != tensor.bytes:
            return array_of(tensor).copy()
        return memory.view(dtype).reshape(shape)

    def _is_own(self, index: int) -> bool:
        return index in self._own or index >= self._first_spare

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        if self._node.user_data and self._registration.free:
            self._registration.free(self._context, self._node.user_data)
        libc.free(self._node.temporaries)
        for index in (*self._own, *range(self._first_spare, self._context.tensors_size)):
            tensor = self._tensors[index]
            libc.free(tensor.dims)
            if tensor.allocation_type in _OWNS_MEMORY:
                libc.free(tensor.data)
