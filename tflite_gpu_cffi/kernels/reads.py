"""Reads any step at a symbolic place, by writing the code that computes it there.

This is the expression kernel and the index map at once. Every other kernel reads its operands
through it, so most moves and most arithmetic cost no launch.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from typing import Container, Mapping, Sequence, Tuple

from ..graph.steps import (
    Apply,
    Constant,
    Counter,
    Gather,
    Input,
    Join,
    Literal,
    Pad,
    Step,
    View,
    Window,
)
from ..graph.sums import identity
from .buffers import Memory
from .code import Code
from .functions import blend, ctype, expression, number
from .hardware import Hardware
from .index import Index, combine, ravel, unravel

_MOST_UNROLLED = 7  # taps in a row of a window
_MOST_MASKED = 4  # parts of a join

Part = Tuple[Step, int, int]  # of a join: a source, and its start and length in a row


def _stays_in_row(place: Index, count: int, size: int) -> bool:
    """Whether ``count`` values from this place on never cross the end of an axis."""
    return place.high + count <= size or (place.is_multiple(count) and size % count == 0)


@dataclasses.dataclass(frozen=True)
class Reader:
    code: Code
    memory: Memory
    stored: Container[Step]
    root: Step  # what the kernel at hand makes
    hardware: Hardware
    # Steps of which a group keeps some rows in shared memory, each with the place of the first.
    handed_on: Mapping[Step, Index] = dataclasses.field(default_factory=dict)

    def bind(self, step: Step, at: Index, values: Sequence[str]) -> None:
        """Say that a kernel has computed these values of a step, for the rest of this scope."""
        self.code.remember((step, at, len(values)), list(values))
        for place, value in enumerate(values):
            self.code.remember((step, at + place, 1), [value])

    def finish(self, at: Index, count: int) -> None:
        """Compute and store some values of the kernel's result."""
        values = self.read(self.root, at, count)
        if self.root in self.handed_on:
            for word, value in zip(self._shared_words(self.root, at, count), values):
                self.code.line(f"{word} = {value};")
        if self.memory.has_buffer(self.root):
            self.memory.store(self.root, at, values)

    def _shared_words(self, step: Step, at: Index, count: int) -> list[str]:
        first = at - self.handed_on[step]
        return [f"words[{self.code.text(first + place)}]" for place in range(count)]

    def is_in_memory(self, step: Step) -> bool:
        return isinstance(step, (Input, Constant)) or (
            step in self.stored and step is not self.root
        )

    def read(self, step: Step, at: Index, count: int = 1) -> list[str]:
        """C expressions for ``count`` values in a row."""
        if isinstance(step, Literal):
            return [number(step.value, step.integer)] * count
        values: list[str] | None = self.code.recall((step, at, count))
        if values is None:
            values = self._compute(step, at, count) or [
                self.read(step, at + place)[0] for place in range(count)
            ]
            self.code.remember((step, at, count), values)
        return values

    def read_rows(
        self, step: Step, ats: Sequence[Index], count: int, ahead: bool
    ) -> list[list[str]]:
        """As ``read``, at several places. With ``ahead``, the values are not needed at once."""
        joined = None
        if isinstance(step, Join) and not self.is_in_memory(step):
            joined = self._join(step, ats, count, masks=ahead and self.hardware.slow_branches)
        return joined or [self.read(step, at, count) for at in ats]

    def _compute(self, step: Step, at: Index, count: int) -> list[str] | None:
        """None if the values must be read one by one."""
        if step in self.handed_on and step is not self.root:
            return [self.code.declare("float", x) for x in self._shared_words(step, at, count)]
        if self.is_in_memory(step):
            return self.memory.load(step, at, count)
        if isinstance(step, Apply):
            return self._apply(step, at, count)
        if isinstance(step, View):
            return self._view(step, at, count)
        if isinstance(step, Pad):
            return self._pad(step, at, count)
        if isinstance(step, Join):
            joined = self._join(step, [at], count, masks=False)
            return joined[0] if joined else None
        if isinstance(step, Gather):
            return self._gather(step, at, count)
        if isinstance(step, Window):
            return self.windows(step, [at], count)[0]
        if isinstance(step, Counter):
            return [self.code.text(at + place) for place in range(count)]
        raise AssertionError(f"{step} is read where no kernel has computed it")

    def _apply(self, step: Apply, at: Index, count: int) -> list[str]:
        operands = [self.read(source, at, count) for source in step.sources]
        of_integers = step.sources[-1].integer
        return [
            self.code.let(ctype(step.integer), expression(step.function, of_integers, *values))
            for values in zip(*operands)
        ]

    def _view(self, step: View, at: Index, count: int) -> list[str] | None:
        places, source, stride = unravel(at, step.shape), step.sources[0], step.strides[-1]
        if count > 1 and not _stays_in_row(places[-1], count, step.shape[-1]):
            return None
        first = combine([*zip(places, step.strides), (step.offset, 1)])
        if stride == 1:
            return self.read(source, first, count)
        return [self.read(source, first + place * stride)[0] for place in range(count)]

    def _fill(self, targets: list[str], source: Step, at: Index) -> None:
        for target, value in zip(targets, self.read(source, at, len(targets))):
            self.code.line(f"{target} = {value};")

    def _within(self, place: Index, size: int, source: Step) -> Index:
        """In a branch that knows the place is in range. Only further arithmetic gains by it."""
        return place if self.is_in_memory(source) else self.code.narrowed(place, size)

    def _pad(self, step: Pad, at: Index, count: int) -> list[str] | None:
        code, source, outer = self.code, step.sources[0], unravel(at, step.shape)
        places = [place - before for place, (before, _) in zip(outer, step.margins)]
        if count > 1:
            last, size = places[-1], step.inner[-1]
            inside = step.margins[-1] == (0, 0) or (last.low >= 0 and last.high + count <= size)
            aligned = step.mode == "constant" and last.is_multiple(count) and size % count == 0
            if not (_stays_in_row(outer[-1], count, step.shape[-1]) and (inside or aligned)):
                return None
        padded = [axis for axis, margin in enumerate(step.margins) if any(margin)]
        if step.mode != "constant":
            for axis in padded:
                places[axis] = _mirrored(places[axis], step.inner[axis], step.mode == "symmetric")
            return self.read(source, ravel(places, step.inner), count)
        fill = number(step.fill, step.integer)
        if any(places[axis].high < 0 or places[axis].low >= step.inner[axis] for axis in padded):
            return [fill] * count
        conditions = [c for axis in padded for c in code.is_below(places[axis], step.inner[axis])]
        if not conditions:
            return self.read(source, ravel(places, step.inner), count)
        if self.hardware.slow_branches:  # load the nearest values in any case, and then choose
            for axis in padded:
                unit = count if axis == len(places) - 1 else 1
                places[axis] = _nearest(places[axis], step.inner[axis], unit)
            loaded = self.read(source, ravel(places, step.inner), count)
            mask = code.let("int", f"-TO_INT({' && '.join(conditions)})")
            kind = ctype(step.integer)
            return [code.let(kind, blend(mask, x, fill, step.integer)) for x in loaded]
        values = [code.declare(ctype(step.integer), fill) for _ in range(count)]
        with code.when(conditions):
            for axis in padded:
                places[axis] = self._within(places[axis], step.inner[axis], source)
            self._fill(values, source, ravel(places, step.inner))
        return values

    def _join(
        self, step: Join, ats: Sequence[Index], count: int, masks: bool
    ) -> list[list[str]] | None:
        """At the same place in some rows, which so share their branches."""
        code, lengths = self.code, [source.size // step.outer for source in step.sources]
        rows, (place, *others) = zip(*(unravel(at, (step.outer, sum(lengths))) for at in ats))
        aligned = place.is_multiple(count) and all(length % count == 0 for length in lengths)
        if not aligned or any(other != place for other in others):
            return None
        parts, start = [], 0
        for source, length in zip(step.sources, lengths):
            if place.high >= start and place.low < start + length:
                parts.append((source, start, length))
            start += length
        if len(parts) < 2:  # or none, in a branch that is never taken
            source, start, length = parts[0] if parts else (step.sources[0], place.low, 0)
            return [self.read(source, row * length + place - start, count) for row in rows]
        if masks and len(parts) <= _MOST_MASKED and all(self._is_a_load(x) for x, *_ in parts):
            return [self._masked_join(parts, row, place, count) for row in rows]
        kind, zero = ctype(step.integer), number(0, step.integer)
        values = [[code.declare(kind, zero) for _ in range(count)] for _ in rows]
        tests = [f"if ({code.text(place)} < {start + length})" for _, start, length in parts[:-1]]
        headers = [tests[0], *(f"else {test}" for test in tests[1:]), "else"]
        with code.block(""):  # or what is hoisted would land between an if and its else
            for header, (source, start, length) in zip(headers, parts):
                with code.block(header):
                    own = self._within(place - start, length, source)
                    for row, targets in zip(rows, values):
                        self._fill(targets, source, row * length + own)
        return values

    def _is_a_load(self, step: Step) -> bool:
        return self.is_in_memory(step) or (
            isinstance(step, (View, Gather)) and all(map(self._is_a_load, step.sources))
        )

    def _masked_join(
        self, parts: Sequence[Part], row: Index, place: Index, count: int
    ) -> list[str]:
        """Loads the nearest values of every part, and then chooses."""
        code = self.code
        values, *others = [
            self.read(source, row * length + _nearest(place - start, length, count), count)
            for source, start, length in parts
        ]
        for (source, start, _), loaded in zip(parts[1:], others):
            mask = code.let("int", f"-TO_INT({code.text(place)} >= {start})")
            chosen = [blend(mask, x, y, source.integer) for x, y in zip(loaded, values)]
            values = [code.let(ctype(source.integer), x) for x in chosen]
        return values

    def _gather(self, step: Gather, at: Index, count: int) -> list[str] | None:
        table, indices = step.sources
        picks = indices.size // step.batch
        batch, outer, pick, inner = unravel(at, (step.batch, step.outer, picks, step.inner))
        if count > 1 and not _stays_in_row(inner, count, step.inner):
            return None
        (index,) = self.read(indices, batch * picks + pick)
        row = self.code.recall((index, step.length)) or self.code.integer(index, 0, step.length - 1)
        self.code.remember((index, step.length), row)
        shape = step.batch, step.outer, step.length, step.inner
        return self.read(table, ravel([batch, outer, row, inner], shape), count)

    def windows(
        self, step: Window, places: Sequence[Index], count: int, only_row: Index | None = None
    ) -> list[list[str]]:
        """For several places at once, so that the taps that they share are loaded once."""
        code, kind = self.code, ctype(step.integer)
        start = number(identity(step.function, step.integer), step.integer)
        totals = [[code.declare(kind, start) for _ in range(count)] for _ in places]
        turns, unrolled = (1, step.width) if step.width <= _MOST_UNROLLED else (step.width, 1)
        if self.hardware.cooperative:  # with all rows unrolled, all the loads overlap
            rows_at_once = step.height if step.height * step.width <= 25 else 1
            runs = [[column] for column in range(unrolled)]
        else:  # a subtotal for each row, which a Pi's compiler fits into its registers at once
            rows_at_once, runs = 0, [list(range(unrolled))]

        def combined(x: str, y: str) -> str:
            return expression(step.function, step.integer, x, y)

        all_rows = code.loop(step.height, rows_at_once)
        rows = all_rows if only_row is None else contextlib.nullcontext(only_row)
        with rows as row, code.loop(turns) as turn:
            for columns, (at, own) in itertools.product(runs, zip(places, totals)):
                taps = [(row * step.width + turn + column) * step.size + at for column in columns]
                loaded = [self.read(step.sources[0], tap, count) for tap in taps]
                for total, (subtotal, *others) in zip(own, zip(*loaded)):
                    for value in others:
                        subtotal = code.declare(kind, combined(subtotal, value))
                    code.line(f"{total} = {combined(total, subtotal)};")
        return totals


def _nearest(place: Index, size: int, unit: int) -> Index:
    """The nearest place in range. One that is out of range is a multiple of ``unit``."""
    if place.low >= 0 and place.high < size:
        return place
    last = size // unit - 1
    return divmod(place, unit)[0].derive(f"min(max({{}}, 0), {last})", 0, last) * unit


def _mirrored(place: Index, size: int, repeats_edge: bool) -> Index:
    if place.low >= 0 and place.high < size:
        return place
    first, last = -repeats_edge, 2 * size - 2 + repeats_edge
    return place.derive(f"min(max({{0}}, {first} - {{0}}), {last} - {{0}})", 0, size - 1)
