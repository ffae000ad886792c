"""The interpreter as a delegate sees it, and delegate kernels written in Python."""

from __future__ import annotations

import itertools
import math
import threading
from typing import TYPE_CHECKING, Any, Callable, Iterable, Protocol, Sequence

import numpy as np

from ..errors import BoundsError, DelegateError, PointerError
from . import FAILED, OK, CData, address_of, ffi, ints, libc, new_int_array, text
from .callbacks import call_native, check, guarded, immortal
from .memory import Allocation, Scope
from .structs import TfLiteDelegateParams

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

# TfLiteType, as far as numpy has a counterpart.
_CODES = {1: "f4", 2: "i4", 3: "u1", 4: "i8", 6: "?", 7: "i2", 9: "i1", 10: "f2", 11: "f8"}
DTYPES: dict[int, np.dtype[Any]] = {code: np.dtype(name) for code, name in _CODES.items()}
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
INT4 = 18
FLOAT32 = TYPE_CODES[np.dtype(np.float32)]
# TfLiteAllocationType
CONSTANT, ARENA, PERSISTENT_ARENA, DYNAMIC, PRECOMPUTED, CUSTOM = 1, 2, 3, 4, 5, 6

HIDDEN = " "  # after a custom op's name, so that no other delegate knows it

_OPERATORS = ffi.typeof("BuiltinOperator")
OPERATOR_CODES: dict[str, int] = _OPERATORS.relements
_OPERATOR_NAMES: dict[int, str] = _OPERATORS.elements


def array_of(tensor: CData) -> NDArray[Any]:
    """A view of a ``TfLiteTensor``'s data. It does not keep the data alive."""
    dtype, shape = DTYPES.get(tensor.type), ints(tensor.dims)
    if dtype is None or not tensor.data or tensor.bytes < math.prod(shape) * dtype.itemsize:
        raise PointerError(f"Tensor {text(tensor.name)!r} has no numeric data at this point.")
    return np.ndarray(shape, dtype, ffi.buffer(tensor.data, tensor.bytes))


def malloc_ints(values: Sequence[int]) -> CData:
    """A ``TfLiteIntArray*`` that C may free."""
    array = ffi.cast("TfLiteIntArray*", libc.malloc((len(values) + 1) * ffi.sizeof("int")))
    array.size = len(values)
    array.data[0 : len(values)] = values
    return array


def resize_tensor(context: CData, index: int, shape: Sequence[int]) -> int:
    return int(context.ResizeTensor(context, context.tensors + index, malloc_ints(shape)))


class ReportedFailure(Exception):
    """A kernel of the runtime's has failed, and has told the runtime why."""


class Kernel(Protocol):
    """What runs a partition. It may also have ``prepare(context)``, called when shapes may have
    changed, and ``close()``, called when the runtime is done with it."""

    def invoke(self, context: TfLiteContext) -> None: ...


class TfLiteContext:
    """One subgraph of an interpreter. It is valid only in the callback that was given it."""

    __slots__ = ("_context", "_delegate", "_owner", "_scope")

    def __init__(
        self, context: CData, scope: Scope, delegate: CData = None, owner: Allocation | None = None
    ) -> None:
        self._context, self._scope, self._delegate, self._owner = context, scope, delegate, owner

    @property
    def raw(self) -> CData:
        """The ``TfLiteContext*`` itself, unguarded."""
        self._scope.check()
        return self._context

    def _while_preparing(self) -> CData:
        if self._delegate is None:
            raise DelegateError("Nodes can be reached only in a delegate's prepare.")
        return self.raw

    def execution_plan(self) -> list[int]:
        """The indices of the nodes, in the order in which they run."""
        context, plan = self._while_preparing(), ffi.new("TfLiteIntArray**")
        check(context.GetExecutionPlan(context, plan), "list its nodes")
        return list(ints(plan[0]))

    def raw_node(self, index: int) -> tuple[CData, CData]:
        """A node's ``TfLiteNode*`` and ``TfLiteRegistration*``, unguarded."""
        context = self._while_preparing()
        node, registration = ffi.new("TfLiteNode**"), ffi.new("TfLiteRegistration**")
        if context.GetNodeAndRegistration(context, index, node, registration):
            raise BoundsError(f"There is no node {index}.")
        return node[0], registration[0]

    def node(self, index: int) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
        """A node's op, such as ``"CONV_2D"``, and its input and output tensors."""
        node, registration = self.raw_node(index)
        return op_name(registration), ints(node.inputs), ints(node.outputs)

    def _tensor(self, index: int) -> NDArray[Any]:
        context = self.raw
        if not 0 <= index < context.tensors_size:
            raise BoundsError(f"There is no tensor {index}.")
        return array_of(context.tensors[index])

    def get_tensor(self, index: int) -> NDArray[Any]:
        """A copy of a tensor's data."""
        return self._tensor(index).copy()

    def set_tensor(self, index: int, value: ArrayLike) -> None:
        """Write to a tensor that is not a constant."""
        array = self._tensor(index)
        if self.raw.tensors[index].allocation_type == CONSTANT:
            raise PointerError(f"Tensor {index} is a constant.")
        np.copyto(array, value)

    def _node_array(self, nodes: Iterable[int]) -> CData:
        chosen = set(nodes)
        strangers = chosen.difference(self.execution_plan())
        if strangers:
            raise BoundsError(f"Node {min(strangers)} is not in the execution plan.")
        return new_int_array(sorted(chosen))

    def preview_partitions(self, nodes: Iterable[int]) -> list[TfLiteDelegateParams]:
        """Copies of the partitions that replacing these nodes would make."""
        array = self._node_array(nodes)
        first, count = ffi.new("TfLiteDelegateParams**"), ffi.new("int*")
        check(self.raw.PreviewDelegatePartitioning(self.raw, array, first, count), "partition")
        if not count[0]:
            return []
        params = TfLiteDelegateParams._borrow(first[0], self._scope, count[0])
        return [params[index].copy() for index in range(count[0])]

    def replace_nodes(
        self, nodes: Iterable[int], make_kernel: Callable[[TfLiteDelegateParams], Kernel]
    ) -> None:
        """Take these nodes over. ``make_kernel`` gets each partition's borrowed params."""
        array, context = self._node_array(nodes), self.raw
        replace = context.ReplaceNodeSubsetsWithDelegateKernels
        outer = getattr(_replacing, "job", None)
        try:
            _replacing.job = make_kernel, self._owner
            status = call_native(replace, context, _registration[0], array, self._delegate)
        finally:
            _replacing.job = outer
        check(status, "hand the nodes over")


def op_name(registration: CData) -> str:
    code = registration.builtin_code
    if code == OPERATOR_CODES["CUSTOM"]:
        return text(registration.custom_name).rstrip(HIDDEN)
    return _OPERATOR_NAMES.get(code) or f"OP_{code}"


# The runtime holds each kernel by its key here, and with it the delegate's memory.
_kernels: dict[int, tuple[Kernel, Allocation]] = {}
_keys = itertools.count(1)
_replacing = threading.local()


@guarded("void*(TfLiteContext*, const char*, size_t)", ffi.NULL)
def _init(context: CData, params: CData, _length: int) -> CData:
    make_kernel, owner = _replacing.job
    key = next(_keys)
    with Scope() as scope:
        kernel = make_kernel(TfLiteDelegateParams._borrow(params, scope))
    handle = ffi.cast("void*", key)
    _kernels[key] = kernel, owner  # last: if Ctrl-C struck later, nothing would free it
    return handle


@guarded("void(TfLiteContext*, void*)", None, retry=True)
def _free(
    context: CData, key: CData, kernels: dict[int, Any] = _kernels, cast: Any = ffi.cast
) -> None:
    # The defaults stand in for globals, which may be gone when this runs at shutdown.
    kernel, _owner = kernels.pop(int(cast("uintptr_t", key)), (None, None))
    if hasattr(kernel, "close"):
        kernel.close()


@guarded("int(TfLiteContext*, TfLiteNode*)")
def _prepare(context: CData, node: CData) -> int:
    kernel: Any = _kernels[address_of(node.user_data)][0]
    if hasattr(kernel, "prepare"):
        with Scope() as scope:
            kernel.prepare(TfLiteContext(context, scope))
    return OK


@guarded("int(TfLiteContext*, TfLiteNode*)")
def _invoke(context: CData, node: CData) -> int:
    try:
        with Scope() as scope:
            _kernels[address_of(node.user_data)][0].invoke(TfLiteContext(context, scope))
    except ReportedFailure:
        return FAILED
    return OK


_registration = ffi.new("TfLiteRegistration*", [_init, _free, _prepare, _invoke])
_registration.custom_name = immortal(ffi.new("char[]", b"TfLiteGpuDelegateV2"))
_registration.version = 1
