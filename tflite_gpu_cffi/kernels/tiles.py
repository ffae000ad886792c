"""How the threads of a matrix product divide its work."""

from __future__ import annotations

import enum
import functools
import math
from typing import NamedTuple

from ..graph.source import Shape
from ..graph.steps import Norm, Product
from .grid import divisors, pieces

MOST_STAGED_TERMS = 2048
MANY_PARTS = 16  # of a sum, from which they are added up in two rounds


class Left(enum.Enum):
    """How a product's left side is read."""

    PLAIN = "straight from memory, or through arithmetic"
    GUARDED = "through branches, for padding or for a join"
    SCATTERED = "value by value, as from a picture's three colours"
    STAGED = "computed first, into shared memory"


class Sizes(NamedTuple):
    batch: int
    rows: int
    terms: Shape
    columns: int
    norm: Norm | None = None


@functools.lru_cache(maxsize=256)
def term_counts(terms: Shape) -> tuple[Shape, int]:
    """The turns along each axis of the terms, and how many terms a turn takes."""
    *taps, last = terms
    each = last if last < 8 and last % 4 else max(divisors(last, 4))
    return (*taps, last // each), each


class Tile(NamedTuple):
    rows: int  # of one thread
    quads: int  # likewise, of four columns each
    row_lanes: int  # threads along the rows
    quad_lanes: int
    parts: Shape  # threads along each axis of the terms
    unroll: int  # as Code.loop takes it
    staged: bool = False
    chunk: int = 0  # quads of terms for which both sides pass through shared memory at a time

    @property
    def lanes(self) -> Shape:
        return math.prod(self.parts), self.row_lanes, self.quad_lanes

    @property
    def threads(self) -> int:
        return math.prod(self.parts) * self.row_lanes * self.quad_lanes

    @property
    def group_rows(self) -> int:
        return self.rows * self.row_lanes

    @property
    def group_quads(self) -> int:
        return self.quads * self.quad_lanes

    @property
    def row_parts(self) -> int:
        """Threads that each load a part of one left row."""
        return self.chunk or self.lanes[0]

    @property
    def chunk_loads(self) -> tuple[int, int]:
        """Quads of the left side and of the right one that a thread loads for each chunk."""
        left, right = self.group_rows * self.chunk, 4 * self.chunk * self.group_quads
        return pieces(left, self.threads), pieces(right, self.threads)

    def groups_for(self, product: Product | Sizes) -> Shape:
        quad_groups = pieces(product.columns, 4 * self.group_quads)
        return product.batch, pieces(product.rows, self.group_rows), quad_groups

    def unrolls_for(self, product: Product | Sizes) -> list[int]:
        """The inner loops are unrolled first."""
        if not self.unroll:
            return [0] * len(self.parts)
        unrolls, room = [], self.unroll
        for count, parts in zip(term_counts(product.terms)[0][::-1], self.parts[::-1]):
            turns = count // parts
            even = max(divisors(turns, room))
            unrolls.append(even if 2 * even >= min(room, turns) else room)
            room = room // turns or 1
        return unrolls[::-1]

    def shared_quads(self, product: Product | Sizes) -> int:
        sums = self.threads * self.rows * self.quads if self.lanes[0] > 1 else 0
        if self.staged:
            return sums + self.group_rows * (math.prod(product.terms) // 4 | 1)
        rows = self.group_rows * (self.row_parts | 1) if self.chunk or product.norm else 0
        factors = self.group_rows if product.norm else 0
        return max(rows + 4 * self.chunk * self.group_quads, sums) + factors

    def __str__(self) -> str:
        threads = "x".join(map(str, self.lanes))
        way = (
            ", staged" if self.staged else f", {4 * self.chunk} terms a turn" if self.chunk else ""
        )
        return f"{self.rows}x{4 * self.quads} by {threads}{way}"


def sizes_of(product: Product) -> Sizes:
    return Sizes(product.batch, product.rows, product.terms, product.columns, product.norm)
