"""The deviations of a product's left rows, from the values that it loads in any case."""

from __future__ import annotations

from typing import Sequence

from ..graph.steps import Norm
from .code import ZEROS, Code, quad
from .functions import number
from .grid import pieces
from .index import Index


class Share:
    """What one thread has summed of one row.

    The squares of a row with a large mean would drown its variance. So a centred row is measured
    from a typical value of its own: the median of its first three.
    """

    def __init__(self, code: Code, norm: Norm, firsts: Sequence[str]) -> None:
        self._code, self._origin = code, "0.0f"
        if norm.centred:
            x, y, z = firsts[:3]
            self._origin = code.let("float", f"fmax(fmin({x}, {y}), fmin(fmax({x}, {y}), {z}))")
        self.total, self.squares = code.declare("float", "0.0f"), code.declare("float", "0.0f")

    def add(self, values: Sequence[str]) -> list[str]:
        """Returns the values that the product must use in their place."""
        shifted = [self._code.declare("float", f"{x} - {self._origin}") for x in values]
        self._code.line(f"{self.total} += {' + '.join(shifted)};")
        for x in shifted:
            self._code.line(f"{self.squares} += {x} * {x};")
        return shifted


class Deviations:
    """For the ``rows`` of a group, which each come in some ``parts``.

    The parts meet at the start of shared memory, and each row's factor stays at its ``end``.
    """

    def __init__(self, code: Code, norm: Norm, rows: int, parts: int, end: int) -> None:
        self._code, self._norm, self._rows, self._parts = code, norm, rows, parts
        self._first_factor = end - rows
        self.shares: list[Share] = []
        self._places: list[Index] = []

    def add_share(self, row: Index, part: Index, firsts: Sequence[str]) -> None:
        self.shares.append(Share(self._code, self._norm, firsts))
        self._places.append(row * (self._parts | 1) + part)

    def combine(self, length: int, thread: Index, threads: int) -> None:
        code, norm = self._code, self._norm
        for place, share in zip(self._places, self.shares):
            sums = quad([share.total, share.squares, "0.0f", "0.0f"])
            code.line(f"{code.shared_quad(place)} = {sums};")
        code.barrier()
        with code.loop(pieces(self._rows, threads)) as turn:
            row = turn * threads + thread
            with code.when(code.is_below(row, self._rows)):
                means = code.declare("float4", ZEROS)
                with code.loop(self._parts, 8) as part:
                    code.line(f"{means} += {code.shared_quad(row * (self._parts | 1) + part)};")
                code.line(f"{means} *= {number(1 / length, False)};")
                variance = f"{means}.y - {means}.x * {means}.x" if norm.centred else f"{means}.y"
                factor = f"rsqrt(fmax({variance}, 0.0f) + {number(norm.epsilon, False)})"
                code.line(f"{code.shared_quad(row + self._first_factor)}.x = {factor};")
        code.barrier()

    def divided(self, row: Index, sums: str) -> str:
        factor = self._code.shared_quad(row + self._first_factor)
        return self._code.declare("float4", f"{sums} * {factor}.x")
