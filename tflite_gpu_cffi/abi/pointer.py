"""JavaCPP's ``Pointer``, with every access checked."""

from __future__ import annotations

import copy
import operator
from typing import Any, Callable, ClassVar, TypeVar

from ..errors import BoundsError, ClosedError, PointerError
from . import CData, address_of, ffi
from .memory import Allocation, Claim, Scope

P = TypeVar("P", bound="Pointer")


class Pointer:
    """An address with a position, a limit and a capacity, all counted in elements.

    ``Pointer()`` is null, ``Pointer.array(n)`` owns n zeroed elements, and ``Pointer.cast(p)``
    shares another pointer's memory. Owned memory is freed by ``close()``, or with the last
    pointer to it; a view or a struct's field that refers to it delays that.
    """

    _c_type: ClassVar[str] = "char"
    _c_names: ClassVar[dict[str, str]] = {}  # the fields whose C name is not their Python name

    def __init__(self, other: Pointer | None = None) -> None:
        self._point_at(None, 0, 0)
        if other is not None:
            vars(self).update(vars(self.cast(other)))

    def _point_at(self: P, claim: Claim | None, address: int, capacity: int) -> P:
        self._claim, self._address = claim, address
        self._position, self._limit, self._capacity = 0, capacity, capacity
        return self

    def _allocate(self: P, count: int, size: int) -> P:
        allocation = Allocation.new(size)
        return self._point_at(Claim(allocation), allocation.address, count)

    @classmethod
    def array(cls: type[P], size: int) -> P:
        """Allocate ``size`` zeroed elements."""
        if operator.index(size) < 0:
            raise PointerError(f"An array cannot have {size} elements.")
        return cls.__new__(cls)._allocate(size, size * cls.sizeof())

    @classmethod
    def cast(cls: type[P], pointer: Pointer | int, capacity: int = 1) -> P:
        """The same memory as this type. For a bare address, the caller vouches for it."""
        if not isinstance(pointer, Pointer):
            if not 0 <= operator.index(pointer) < 1 << 8 * ffi.sizeof("void*") or capacity < 0:
                raise PointerError(f"{pointer} with capacity {capacity} is not an address range.")
            return cls._borrow(ffi.cast("char*", pointer), None, capacity)
        result = cls.__new__(cls)
        if pointer._claim is None:
            return result._point_at(None, 0, 0)
        _, address, size = pointer._span()
        if size < cls.sizeof():
            raise BoundsError(f"{size} bytes are too few for a {cls.__name__}.")
        return result._point_at(pointer._claim, address, size // cls.sizeof())

    @classmethod
    def _borrow(cls: type[P], start: CData, scope: Scope | None, capacity: int = 1) -> P:
        if not start:
            return cls.__new__(cls)._point_at(None, 0, 0)
        claim = Claim(Allocation(start, None, scope))
        return cls.__new__(cls)._point_at(claim, address_of(start), capacity)

    def _allocation(self) -> Allocation:
        if self._claim is None:
            raise PointerError(f"This {type(self).__name__} is null.")
        return self._claim.get()

    def _span(self) -> tuple[Allocation, int, int]:
        """The allocation, and the address and size of the bytes from position to limit."""
        count = max(self._limit - self._position, 0)
        address = self._address + self._position * self.sizeof()
        return self._allocation(), address, count * self.sizeof()

    def _element(self) -> tuple[Allocation, CData]:
        """The element at the position. Hold on to the allocation while using it."""
        allocation, address, size = self._span()
        if not size:
            raise BoundsError(f"Position {self._position} is not below the limit, {self._limit}.")
        return allocation, ffi.cast(f"{self._c_type}*", address)

    def _independent(self: P) -> P:
        """A pointer to the element at the position that closing this one does not affect."""
        allocation, address, size = self._span()
        twin = type(self).__new__(type(self))
        return twin._point_at(Claim(allocation), address, size // self.sizeof())

    @classmethod
    def sizeof(cls) -> int:
        """The size of one element in bytes."""
        return int(ffi.sizeof(cls._c_type))

    @classmethod
    def offsetof(cls, field: str) -> int:
        """The offset of a field in bytes."""
        try:
            return int(ffi.offsetof(cls._c_type, cls._c_names.get(field, field)))
        except (KeyError, TypeError):
            raise PointerError(f"{cls.__name__} has no field {field!r}.") from None

    @property
    def address(self) -> int:
        """The address of element 0; 0 if the pointer is null, closed or out of its callback."""
        try:
            self._allocation()
        except (PointerError, ClosedError):
            return 0
        return self._address

    @property
    def capacity(self) -> int:
        """How many elements there are. It can be lowered."""
        return self._capacity

    @capacity.setter
    def capacity(self, value: int) -> None:
        self._capacity = self._limit = self._within(value, self._capacity, "Capacity")
        self._position = min(self._position, value)

    @property
    def limit(self) -> int:
        """The element at which access ends."""
        return self._limit

    @limit.setter
    def limit(self, value: int) -> None:
        self._limit = self._within(value, self._capacity, "Limit")

    @property
    def position(self) -> int:
        """The element that fields and buffers refer to."""
        return self._position

    @position.setter
    def position(self, value: int) -> None:
        self._position = self._within(value, max(self._capacity - 1, 0), "Position")

    @staticmethod
    def _within(value: int, most: int, name: str) -> int:
        if not 0 <= operator.index(value) <= most:
            raise BoundsError(f"{name} {value} is outside 0 to {most}.")
        return operator.index(value)

    def is_null(self) -> bool:
        return self.address == 0

    def set_null(self) -> None:
        """Make this pointer null. Other pointers to the memory stay valid."""
        self._point_at(None, 0, 0)

    def get_pointer(self: P, index: int = 0) -> P:
        """A pointer to the element ``index`` places after the position."""
        self._allocation()
        moved = copy.copy(self)
        moved._position = self._within(self._position + index, self._limit - 1, "Element")
        return moved

    def offset_address(self: P, count: int) -> P:
        """Move the address forward by ``count`` elements, which the capacity then lacks."""
        self._allocation()
        count = self._within(count, self._capacity, "Offset")
        address = self._address + count * self.sizeof()
        return self._point_at(self._claim, address, self._capacity - count)

    def as_byte_buffer(self) -> memoryview:
        """The bytes from position to limit. Those borrowed in a callback come as a copy."""
        allocation, address, size = self._span()
        return allocation.view(address, size)

    def as_buffer(self) -> memoryview:
        """Like ``as_byte_buffer``, with the element type where there is a plain one."""
        return self.as_byte_buffer()

    def fill(self: P, byte: int) -> P:
        """Set every byte from position to limit."""
        _, _, size = self._span()
        return self._write(bytes([byte & 0xFF]) * size, {})

    def zero(self: P) -> P:
        return self.fill(0)

    def put(self: P, source: Pointer) -> P:
        """Copy the source's bytes from its position to its limit here."""
        allocation, address, size = source._span()
        targets = {at - address: it for at, it in allocation.targets.items()}
        return self._write(ffi.buffer(ffi.cast("char*", address), size)[:], targets)

    def _write(self: P, data: bytes, targets: dict[int, Any]) -> P:
        allocation, address, size = self._span()
        if len(data) > size:
            raise BoundsError(f"{len(data)} bytes do not fit into {size}.")
        ffi.memmove(ffi.cast("char*", address), data, len(data))
        for at in [at for at in allocation.targets if 0 <= at - address < len(data)]:
            del allocation.targets[at]
        kept = {address + at: it for at, it in targets.items() if 0 <= at < len(data)}
        allocation.targets.update(kept)
        return self

    @property
    def deallocator(self) -> Callable[[], object] | None:
        """What frees the memory; None if it is borrowed, or freed already."""
        allocation = self._claim.allocation if self._claim else None
        return allocation.deallocator if allocation else None

    @property
    def owned(self) -> bool:
        """Whether Python frees this memory."""
        return self.deallocator is not None

    def with_deallocator(self: P, deallocator: Callable[[], object]) -> P:
        """Take over borrowed memory: ``deallocator()`` is called once, when it is given up."""
        allocation = self._allocation()
        if allocation.scope or self.owned:
            raise PointerError("This memory has an owner already.")
        allocation.own(deallocator)
        return self

    def reference_count(self) -> int:
        """How many ``release_reference()`` calls would free the memory; -1 if it is not owned."""
        return self._claim.references if self._claim and self.owned else -1

    def retain_reference(self: P) -> P:
        if self._claim and self.owned:
            self._claim.references += 1
        return self

    def release_reference(self) -> bool:
        """Drop one reference. True if it was the last, and the memory is given up."""
        if not (self._claim and self.owned):
            return False
        self._claim.references -= 1
        if self._claim.references > 0:
            return False
        self.deallocate()
        return True

    def deallocate(self) -> None:
        """Give up owned memory now, whatever its reference count."""
        if self._claim and self.owned:
            self._claim.allocation = None

    def close(self) -> None:
        """Release one reference. It does nothing to borrowed memory, and can be repeated."""
        self.release_reference()

    @staticmethod
    def total_bytes() -> int:
        """The size of all live owned memory, as far as it is known."""
        return sum(Allocation.live.copy().values())

    @staticmethod
    def total_count() -> int:
        """The number of live owned allocations."""
        return len(Allocation.live)

    def __enter__(self: P) -> P:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self: P) -> P:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> Any:
        raise TypeError(f"A {type(self).__name__} is an address in this process alone.")

    def __bool__(self) -> bool:
        return not self.is_null()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pointer):
            return NotImplemented
        comparable = Pointer in (type(self), type(other)) or type(self) is type(other)
        return comparable and (self._address, self._position) == (other._address, other._position)

    def __hash__(self) -> int:
        return hash(self._address)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(address={self.address:#x}, position={self._position}, "
            f"limit={self._limit}, capacity={self._capacity}, owned={self.owned})"
        )
