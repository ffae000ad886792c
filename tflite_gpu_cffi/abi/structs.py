"""Mirrors of ``TfLiteIntArray``, ``TfLiteDelegate`` and ``TfLiteDelegateParams``."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Callable, ClassVar, Generic, Iterable, Iterator, TypeVar

import numpy as np

from ..errors import BoundsError, ClosedError, PointerError
from . import OK, CData, address_of, ffi
from .callbacks import guarded
from .memory import Allocation, Scope
from .pointer import Pointer

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .context import TfLiteContext

P = TypeVar("P", bound=Pointer)
S = TypeVar("S", bound="Struct")

# By address, the delegates that have a Python prepare.
_owners: weakref.WeakValueDictionary[int, Allocation] = weakref.WeakValueDictionary()


def _fitting(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= operator.index(value) < 1 << bits - 1:
        raise PointerError(f"{value} does not fit into {bits} bits.")
    return operator.index(value)


@Sequence.register
class TfLiteIntArray(Pointer):
    """A sequence of C ints that starts with its length. ``TfLiteIntArray([4, 5])`` owns two."""

    _c_type = "TfLiteIntArray"

    def __init__(self, values: Iterable[int] | int | Pointer = ()) -> None:
        if isinstance(values, Pointer) and not isinstance(values, TfLiteIntArray):
            super().__init__(values)
            return
        if isinstance(values, int) and values < 0:
            raise PointerError(f"An array cannot have {values} elements.")
        items = [0] * values if isinstance(values, int) else [_fitting(v, 32) for v in values]
        self._allocate(1, self.sizeof() * (len(items) + 1))
        _, array = self._element()
        array.size = len(items)
        array.data[0 : len(items)] = items

    @classmethod
    def array(cls, size: int) -> TfLiteIntArray:
        """An array of ``size`` zeros."""
        return cls(operator.index(size))

    def _values(self) -> tuple[Allocation, CData]:
        allocation, array = self._element()
        end = address_of(array.data) + array.size * self.sizeof()
        if array.size < 0 or (allocation.size and end > allocation.address + allocation.size):
            raise BoundsError(f"The array's size field, {array.size}, exceeds its memory.")
        return allocation, array

    def _index(self, index: int) -> int:
        size = len(self)
        if not -size <= operator.index(index) < size:
            raise BoundsError(f"Index {index} is outside an array of {size}.")
        return operator.index(index) % size

    @property
    def size(self) -> int:
        return len(self)

    @property
    def data(self) -> NDArray[np.int32]:
        """The values as a numpy view, which keeps their memory alive."""
        return np.frombuffer(self.as_buffer(), np.int32)

    def as_buffer(self) -> memoryview:
        """The values, without the length."""
        allocation, array = self._values()
        return allocation.view(address_of(array.data), array.size * self.sizeof()).cast("i")

    def copy(self) -> TfLiteIntArray:
        """An owned array with the same values."""
        return TfLiteIntArray(self)

    def index(self, value: int) -> int:
        return list(self).index(value)

    def count(self, value: int) -> int:
        return list(self).count(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.data, dtype) if copy else np.asarray(self.data, dtype)

    def __len__(self) -> int:
        _allocation, array = self._values()
        return int(array.size)

    def __iter__(self) -> Iterator[int]:
        return iter(self.as_buffer().tolist())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        _allocation, array = self._values()
        return array.data[self._index(index)]

    def __setitem__(self, index: int, value: int) -> None:
        _allocation, array = self._values()
        array.data[self._index(index)] = _fitting(value, 32)

    def __repr__(self) -> str:
        try:
            return f"TfLiteIntArray({list(self)})"
        except (PointerError, ClosedError):
            return super().__repr__()


class Struct(Pointer):
    """One zeroed struct, or with a size an array of them, or with a pointer a cast."""

    def __init__(self, source: int | Pointer = 1) -> None:
        made = self.cast(source) if isinstance(source, Pointer) else self.array(source)
        vars(self).update(vars(made))

    def __getitem__(self: S, index: int) -> S:
        return self.get_pointer(index)

    def __len__(self) -> int:
        return max(self._limit - self._position, 0)

    def _slot(self, name: str) -> tuple[Allocation, CData]:
        allocation, struct = self._element()
        return allocation, ffi.cast("void**", address_of(struct) + self.offsetof(name))


class PointerField(Generic[P]):
    """A field that holds a pointer, or None, and keeps what it is set to alive."""

    def __init__(self, kind: type[P]) -> None:
        self.kind = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, struct: Struct | None, owner: type) -> P | None:
        if struct is None:
            return self  # type: ignore[return-value]
        allocation, slot = struct._slot(self.name)
        if not slot[0]:
            return None
        target = allocation.targets.get(address_of(slot))
        if isinstance(target, self.kind) and target._address == address_of(slot[0]):
            return target._independent()
        if not allocation.trusted:
            raise PointerError(
                f"{self.name} holds {address_of(slot[0]):#x}, which was not set through the "
                f"field. If that address is valid, use {self.kind.__name__}.cast(address)."
            )
        return self.kind._borrow(slot[0], allocation.scope, int(self.kind is not Pointer))

    def __set__(self, struct: Struct, value: P | None) -> None:
        if not (value is None or isinstance(value, self.kind)):
            raise TypeError(f"{self.name} takes a {self.kind.__name__} or None, not {value!r}.")
        allocation, slot = struct._slot(self.name)
        if allocation.scope:
            raise PointerError("A struct that the runtime lends is read-only. Change a copy().")
        target = None if value is None or value._claim is None else value._independent()
        slot[0] = ffi.cast("void*", 0 if target is None else target._address)
        allocation.targets[address_of(slot)] = target


class TfLiteDelegate(Struct):
    """What an interpreter calls to hand nodes over. It can go into ``experimental_delegates``."""

    _c_type = "TfLiteDelegate"
    _c_names: ClassVar[dict[str, str]] = {
        "prepare": "Prepare",
        "copy_from_buffer_handle": "CopyFromBufferHandle",
        "copy_to_buffer_handle": "CopyToBufferHandle",
        "free_buffer_handle": "FreeBufferHandle",
    }
    FLAGS_NONE = 0
    FLAGS_ALLOW_DYNAMIC_TENSORS = 1
    FLAGS_REQUIRE_PROPAGATED_SHAPES = 2
    FLAGS_PER_OPERATOR_PROFILING = 4

    data_ = PointerField(Pointer)
    copy_from_buffer_handle = PointerField(Pointer)
    copy_to_buffer_handle = PointerField(Pointer)
    free_buffer_handle = PointerField(Pointer)
    opaque_delegate_builder = PointerField(Pointer)

    @property
    def flags(self) -> int:
        _allocation, struct = self._element()
        return int(struct.flags)

    @flags.setter
    def flags(self, value: int) -> None:
        _allocation, struct = self._element()
        struct.flags = _fitting(value, 64)

    @property
    def prepare(self) -> Callable[[TfLiteContext, TfLiteDelegate], object] | Pointer | None:
        """A Python ``prepare(context, delegate)``, the address of a native one, or None."""
        allocation, slot = self._slot("prepare")
        if slot[0] == ffi.cast("void*", _prepare):
            return allocation.targets.get(address_of(slot))
        return Pointer._borrow(slot[0], allocation.scope, 0) if slot[0] else None

    @prepare.setter
    def prepare(self, function: Callable[[TfLiteContext, TfLiteDelegate], object] | None) -> None:
        allocation, slot = self._slot("prepare")
        if not (function is None or callable(function)):
            raise TypeError(f"prepare takes a callable or None, not {function!r}.")
        if not self.owned:
            raise PointerError("Only a delegate that Python owns can get a Python prepare.")
        allocation.targets[address_of(slot)] = function
        _owners[self._span()[1]] = allocation
        slot[0] = ffi.cast("void*", _prepare)  # for None too: a runtime would call a null

    def _get_native_delegate_pointer(self) -> int:
        allocation, struct = self._element()
        if self.prepare is None:
            raise PointerError("Set the delegate's prepare before giving it to an interpreter.")
        self._lent = allocation  # the interpreter holds this object, and so the memory
        _owners[address_of(struct)] = allocation
        return address_of(struct)


@guarded("int(TfLiteContext*, TfLiteDelegate*)")
def _prepare(context: CData, delegate: CData) -> int:
    from .context import TfLiteContext  # it is built on this module

    slot = address_of(delegate) + TfLiteDelegate.offsetof("prepare")
    owner = _owners.get(address_of(delegate))
    if owner is None or not owner.targets.get(slot):
        raise ClosedError("The interpreter's delegate is gone, or has no prepare.")
    with Scope() as scope:
        borrowed = TfLiteDelegate._borrow(delegate, scope)
        owner.targets[slot](TfLiteContext(context, scope, delegate, owner), borrowed)
    return OK


class TfLiteDelegateParams(Struct):
    """One partition: the nodes that a delegate replaces, and the tensors at its borders."""

    _c_type = "TfLiteDelegateParams"

    delegate = PointerField(TfLiteDelegate)
    nodes_to_replace = PointerField(TfLiteIntArray)
    input_tensors = PointerField(TfLiteIntArray)
    output_tensors = PointerField(TfLiteIntArray)

    def copy(self) -> TfLiteDelegateParams:
        """An owned copy with its own arrays. A delegate borrowed in a callback is left out."""
        result = TfLiteDelegateParams()
        for name in ("nodes_to_replace", "input_tensors", "output_tensors"):
            array = getattr(self, name)
            setattr(result, name, None if array is None else array.copy())
        delegate = self.delegate
        if delegate is not None and not delegate._allocation().scope:
            result.delegate = delegate
        return result
