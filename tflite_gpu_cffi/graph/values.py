"""A step with a shape, and numpy's ways to build on it. Lowerings are written in these."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Callable, Mapping, Sequence, Union

import numpy as np

from .source import Array, Shape
from .steps import Apply, Constant, Counter, Gather, Join, Literal, Pad, Step, View
from .views import dense_strides, of_constant, view

INT32 = -(1 << 31), (1 << 31) - 1
_MOST_JOINED = 6  # a shader may have as few as 8 buffers
_GIVE_INTEGERS = {"less", "less_equal", "equal", "not_equal", "to_int", "sort_key"}

Operand = Union["Value", float]


@dataclass(frozen=True, eq=False)
class Value:
    step: Step
    shape: Shape

    @property
    def size(self) -> int:
        return self.step.size

    @property
    def integer(self) -> bool:
        return self.step.integer

    def reshape(self, *shape: int) -> Value:
        rest = self.size // abs(math.prod(shape))
        shape = tuple(rest if size == -1 else size for size in shape)
        if math.prod(shape) != self.size:
            raise ValueError(f"{self.size} values do not fit {list(shape)}")
        return Value(self.step, shape)

    def around(self, axis: int) -> Value:
        """With three axes: all before this one, this one, and all after it."""
        axis %= len(self.shape)
        return self.reshape(math.prod(self.shape[:axis]), self.shape[axis], -1)

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Value:
        return Value(view(self.step, shape, strides, offset), tuple(shape))

    def transpose(self, *order: int) -> Value:
        strides = dense_strides(self.shape)
        return self.strided([self.shape[a] for a in order], [strides[a] for a in order])

    def slice(self, ranges: Mapping[int, range]) -> Value:
        kept = [range(size) for size in self.shape]
        for axis, some in ranges.items():
            if not (some and some[0] in kept[axis] and some[-1] in kept[axis]):
                raise ValueError(f"{some} is outside an axis of {self.shape[axis]}")
            kept[axis] = some
        pairs = list(zip(kept, dense_strides(self.shape)))
        offset = sum(some[0] * stride for some, stride in pairs)
        return self.strided(list(map(len, kept)), [some.step * s for some, s in pairs], offset)

    def at(self, axis: int, index: int) -> Value:
        """One index of an axis, which stays with a size of 1."""
        return self.slice({axis: range(index, index + 1)})

    def broadcast_to(self, shape: Sequence[int]) -> Value:
        own = (1,) * (len(shape) - len(self.shape)) + self.shape
        if len(own) > len(shape) or any(n not in (1, size) for n, size in zip(own, shape)):
            raise ValueError(f"{list(self.shape)} does not broadcast to {list(shape)}")
        return self.strided(shape, [s * (n > 1) for n, s in zip(own, dense_strides(own))])

    def pad(
        self, margins: Mapping[int, Sequence[int]], fill: float = 0, mode: str = "constant"
    ) -> Value:
        full = [(0, 0)] * len(self.shape)
        for axis, (before, after) in margins.items():
            full[axis] = before, after
        shape = tuple(size + sum(margin) for size, margin in zip(self.shape, full))
        if shape == self.shape:
            return self
        # Axes that are not padded join their neighbours, which saves a kernel's divisions.
        sizes: list[int] = []
        edges: list[tuple[int, int]] = []
        for size, margin in zip(self.shape, full):
            if edges and margin == edges[-1] == (0, 0):
                sizes[-1] *= size
            elif size > 1 or margin != (0, 0):
                sizes.append(size)
                edges.append(margin)
        size = math.prod(shape)
        made = Pad((self.step,), size, self.integer, tuple(sizes), tuple(edges), mode, fill)
        return Value(of_constant(made), shape)

    def pad_to_multiple(self, axis: int, multiple: int, fill: float = 0) -> Value:
        return self.pad({axis: (0, -self.shape[axis] % multiple)}, fill)

    def take(self, indices: Value, axis: int, batch_axes: int = 0) -> Value:
        """The indices must be in range."""
        before, after = self.shape[:axis], self.shape[axis + 1 :]
        shape = (*before, *indices.shape[batch_axes:], *after)
        batch, outer = math.prod(before[:batch_axes]), math.prod(before[batch_axes:])
        sizes = batch, outer, self.shape[axis], math.prod(after)
        return Value(
            Gather((self.step, indices.step), math.prod(shape), self.integer, *sizes), shape
        )

    def to_float(self) -> Value:
        return apply("to_float", self) if self.integer else self

    def clamp(self, low: Operand, high: Operand) -> Value:
        return apply("min", apply("max", self, low), high)

    def __add__(self, other: Operand) -> Value:
        return self if other == 0 else apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self if other == 0 else apply("sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return self if other == 1 else apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return apply("div", self, other)

    def __neg__(self) -> Value:
        return apply("neg", self)


def apply(function: str, *operands: Operand) -> Value:
    """With broadcasting. A plain number takes the type of the last value among the operands."""
    given = [x for x in operands if isinstance(x, Value)]
    integer = given[-1].integer
    shape = given[0].shape
    if any(x.shape != shape for x in given):
        shape = np.broadcast_shapes(*(x.shape for x in given))
    values = [x if isinstance(x, Value) else literal(x, integer) for x in operands]
    sources = tuple((x if x.shape == shape else x.broadcast_to(shape)).step for x in values)
    integer = function in _GIVE_INTEGERS or (integer and function != "to_float")
    return Value(Apply(sources, math.prod(shape), integer, function), shape)


def is_broadcast(step: Step, source_shape: Shape, shape: Shape) -> bool:
    """Whether a step only repeats its source, of the one shape, to fill the other."""
    if not (isinstance(step, View) and step.sources[0].size == math.prod(source_shape)):
        return False
    return repr(Value(step.sources[0], source_shape).broadcast_to(shape).step) == repr(step)


def literal(value: float, integer: bool = False) -> Value:
    return Value(Literal((), 1, integer, int(value) if integer else float(value)), ())


def counter(size: int) -> Value:
    return Value(Counter((), size, True), (size,))


def lazy_constant(load: Callable[[], Array], shape: Shape, storage: str) -> Value:
    return Value(Constant((), math.prod(shape), "float" not in storage, storage, load), shape)


def constant(values: Any) -> Value:
    """Floats, or integers that fit into 32 bits."""
    array = np.asarray(values)
    integer, flat = array.dtype.kind != "f", array.ravel()
    if flat.size == 1 or ((flat[:8] == flat[0]).all() and (flat == flat[0]).all()):
        return literal(flat[0].item(), integer).broadcast_to(array.shape)
    return lazy_constant(lambda: array, array.shape, "int32" if integer else "float32")


def join(parts: Sequence[Value], axis: int) -> Value:
    while len(parts) > _MOST_JOINED:
        firsts = range(0, len(parts), _MOST_JOINED)
        parts = [join(parts[first : first + _MOST_JOINED], axis) for first in firsts]
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    axis %= len(shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    sources = tuple(part.step for part in parts)
    made = Join(sources, math.prod(shape), parts[0].integer, math.prod(shape[:axis]))
    return Value(made, tuple(shape))
