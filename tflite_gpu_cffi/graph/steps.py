"""The form in which a partition reaches our kernels: a graph of steps.

A step's result is a flat row of floats or of 32-bit integers. It has no shape of its own: each
step says how it divides its sources up, so a reshape is no step at all.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Callable, Iterable, Sequence

from .source import Array, Shape

GUARD = -1  # in place of a tensor: the output that is not zero if the CPU must take a run over


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    sources: tuple[Step, ...]
    size: int
    integer: bool

    def rebuilt(self, sources: Sequence[Step]) -> Step:
        if tuple(sources) == self.sources:
            return self
        return dataclasses.replace(self, sources=tuple(sources))

    def __repr__(self) -> str:
        names = [field.name for field in dataclasses.fields(self)][3:]
        shown = [f"{name}={getattr(self, name)}" for name in names if name != "load"]
        return f"{type(self).__name__}({', '.join([str(self.size), *shown])})"


@dataclass(frozen=True, eq=False, repr=False)
class Input(Step):
    tensor: int
    storage: str  # the name of a numpy type


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Step):
    """Its values are made only when they are uploaded, so that no copy of them is held."""

    storage: str  # the name of a numpy type, or "int4"
    load: Callable[[], Array]


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Step):
    """One value, all over."""

    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Counter(Step):
    """0, 1, 2 and so on."""


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Step):
    """A function of one value from each source. ``kernels/functions.py`` has them all."""

    function: str


@dataclass(frozen=True, eq=False, repr=False)
class Delivery(Apply):
    """A copy of a large output, which the host would rather not have to convert."""

    dtype: str  # the name of the numpy type that it wants


@dataclass(frozen=True, eq=False, repr=False)
class Move(Step):
    """A step that only copies values."""


@dataclass(frozen=True, eq=False, repr=False)
class View(Move):
    """As numpy's strides: any transpose, slice, reversal, broadcast or sliding window."""

    shape: Shape
    strides: Shape
    offset: int


@dataclass(frozen=True, eq=False, repr=False)
class Pad(Move):
    inner: Shape  # the source's shape
    margins: tuple[tuple[int, int], ...]
    mode: str  # "constant", "reflect" or "symmetric", as in numpy
    fill: float

    @property
    def shape(self) -> Shape:
        return tuple(size + sum(margin) for size, margin in zip(self.inner, self.margins))


@dataclass(frozen=True, eq=False, repr=False)
class Join(Move):
    """Each source has ``outer`` rows, and they are put end to end."""

    outer: int


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Step):
    """From a table (batch, outer, length, inner), by indices (batch, count) that are in range."""

    batch: int
    outer: int
    length: int
    inner: int


@dataclass(frozen=True, eq=False, repr=False)
class Window(Step):
    """Combines the taps of a small window, in one thread. The source is (height, width, size)."""

    function: str
    height: int
    width: int
    columns: int  # the result is an image with these, and neighbours share some of their taps
    channels: int


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Step):
    """Combines the middle axis of (outer, length, inner)."""

    function: str  # one that Apply has, "argmax" or "argmin"
    length: int
    inner: int


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Step):
    """The running sum along the middle axis of (outer, length, inner)."""

    length: int
    inner: int


@dataclass(frozen=True, eq=False, repr=False)
class Softmax(Step):
    """Along rows. A pass makes it part of an attention, or else spells it out."""

    length: int


@dataclass(frozen=True)
class Norm:
    """A row's deviation is the root of ``epsilon`` plus its variance, or plus its mean square."""

    centred: bool
    epsilon: float


@dataclass(frozen=True, eq=False, repr=False)
class Product(Step):
    """(batch, rows, *terms) times (batch, *terms, columns padded to a multiple of 4).

    With a ``norm``, each sum is divided by the deviation of its left row. For a centred one, each
    right column must add up to zero.
    """

    batch: int
    rows: int
    terms: Shape
    columns: int
    norm: Norm | None = None

    @property
    def work(self) -> int:
        """Its multiply-adds."""
        return self.size * math.prod(self.terms)


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Step):
    """Stands for an attention's queries times its keys, in the expression that adjusts them."""


@dataclass(frozen=True, eq=False, repr=False)
class Attention(Step):
    """Its sources are queries, keys and values, each (heads, tokens, depth), and the adjusted
    scores."""

    heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int
    keys_last: bool = False  # the keys are (heads, depth, tokens padded to a multiple of 4)


@dataclass(frozen=True, eq=False, repr=False)
class Merge(Step):
    """Merges every ``runs`` falling runs of (key, payload) pairs, and keeps the first ``kept``.

    Equal keys stay in their order.
    """

    runs: int
    length: int
    kept: int


def is_function(step: Step, name: str) -> bool:
    return isinstance(step, Apply) and step.function == name


def operands_of(step: Step, function: str) -> tuple[Step, ...]:
    """Empty for any other function. It sees through the step that makes a result finite."""
    step = step.sources[0] if is_function(step, "finite") else step
    return step.sources if is_function(step, function) else ()


def in_running_order(
    roots: Iterable[Step], stop: Callable[[Step], bool] | None = None
) -> list[Step]:
    """The roots and all that they read, each after its sources. ``stop`` marks leaves."""
    roots = list(roots)
    done: dict[Step, None] = {}
    stack, is_root = roots[::-1], set(roots)
    while stack:
        step = stack[-1]
        is_leaf = stop is not None and step not in is_root and stop(step)
        waiting = [] if is_leaf else [source for source in step.sources if source not in done]
        if waiting:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


@dataclass(frozen=True)
class StepGraph:
    outputs: dict[int, Step]  # by tensor, in the form in which they are read back
    tensors: dict[int, Step]  # the real values of each computed tensor, for the check
    before_jumps: frozenset[int]  # tensors that the check must be able to see
    limits: dict[int, tuple[int, int]]  # for integer inputs: the values that the GPU can take

    def steps(self) -> list[Step]:
        return in_running_order(self.outputs.values())

    def users(self) -> dict[Step, list[Step]]:
        """The steps that read each step, in running order."""
        users: dict[Step, list[Step]] = {step: [] for step in self.steps()}
        for step in users:
            for source in dict.fromkeys(step.sources):
                users[source].append(step)
        return users

    def rewritten(self, rewrite: Callable[[Step, Step], Step]) -> StepGraph:
        """Replace each step by ``rewrite(the step, the step with its sources replaced)``."""
        new: dict[Step, Step] = {}
        for step in in_running_order([*self.outputs.values(), *self.tensors.values()]):
            new[step] = rewrite(step, step.rebuilt([new[source] for source in step.sources]))
        return dataclasses.replace(
            self,
            outputs={tensor: new[step] for tensor, step in self.outputs.items()},
            tensors={tensor: new[step] for tensor, step in self.tensors.items()},
        )
