"""A window on a GPU whose threads work together: each row of its taps gets a thread.

All loads are then on their way at once, from little code. A thread takes a strip of neighbouring
windows, which share most of their taps.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Iterable

from ..graph.source import Shape
from ..graph.steps import Reduce, Step, Window
from ..graph.sums import identity
from .code import Code, lanes_of, quad
from .functions import expression, number
from .grid import MOST_THREADS, Kernel, divisors, pieces
from .hardware import Hardware
from .index import Index, ravel, unravel
from .reads import Reader

_FEWEST_ROWS, _MOST_PIXELS = 3, 5
_LANES = 32
_MOST_QUADS = 4  # of channels, in a group that takes a whole picture


@dataclass(frozen=True)
class _Team:
    """A group's threads: for each row of taps, ``lanes`` that each have a quad of a strip."""

    window: Window
    lanes: int

    @property
    def strips(self) -> Shape:
        """Rows of the picture, and strips in each."""
        window = self.window
        in_a_row = pieces(window.columns, min(_MOST_PIXELS, window.height))
        return window.size // (window.columns * window.channels), in_a_row

    @property
    def pixels(self) -> int:
        return pieces(self.window.columns, self.strips[1])

    @property
    def threads(self) -> int:
        return self.window.height * self.lanes

    @property
    def subtotals(self) -> Shape:
        """How they lie in shared memory."""
        return self.pixels, self.window.height, self.lanes

    def fits(self, hardware: Hardware, more_quads: int = 0) -> bool:
        shared_bytes = 16 * (math.prod(self.subtotals) + more_quads)
        few = self.threads <= min(hardware.most_threads, MOST_THREADS)
        return few and shared_bytes <= hardware.shared_bytes


def is_tall(window: Window, hardware: Hardware) -> bool:
    suits = window.height >= _FEWEST_ROWS and window.channels % 4 == 0 and not window.integer
    return hardware.cooperative and suits and _Team(window, _LANES).fits(hardware)


def _combined(code: Code, function: str, places: Iterable[Index]) -> str:
    """Of some quads in shared memory."""
    first, *others = [code.shared_quad(place) for place in places]
    total = code.declare("float4", first)
    for other in others:
        code.line(f"{total} = {expression(function, False, total, other)};")
    return total


def _write_strip(
    reader: Reader, team: _Team, thread: Index, place: list[Index], result: str | None = None
) -> None:
    """``place`` is its row, its strip and its quad. Each pixel is finished by one thread, which
    also leaves it in ``result``."""
    code, window, (row, strip, run) = reader.code, team.window, place
    code.use_shared(quads=math.prod(team.subtotals))
    tap_row, lane = unravel(thread, (window.height, team.lanes))
    column = (strip * team.pixels).at_most(window.columns - team.pixels)
    first = (row * window.columns + column) * window.channels + run * 4
    ats = [first + pixel * window.channels for pixel in range(team.pixels)]
    for pixel, values in enumerate(reader.windows(window, ats, 4, tap_row)):
        slot = ravel([pixel, tap_row, lane], team.subtotals)
        code.line(f"{code.shared_quad(slot)} = {quad(values)};")
    code.barrier()
    conditions = code.is_below(tap_row, team.pixels)
    if window.columns % team.pixels:  # the last strip overlaps the one before it
        conditions.append(f"{code.text(column + tap_row)} >= {code.text(strip * team.pixels)}")
    with code.when(conditions):
        own = code.narrowed(tap_row, team.pixels)
        parts = [ravel([own, other, lane], team.subtotals) for other in range(window.height)]
        at = first + own * window.channels
        reader.bind(window, at, lanes_of(_combined(code, window.function, parts)))
        reader.finish(at, 4)
        if result:
            code.line(f"{result} = {quad(reader.read(reader.root, at, 4))};")


def tall_window_kernel(window: Window) -> Kernel:
    team = _Team(window, _LANES)
    grid = *team.strips, window.channels // 4

    def write(reader: Reader, group: Index, thread: Index) -> None:
        item = group * _LANES + divmod(thread, _LANES)[1]
        _write_strip(reader, team, thread, unravel(item.at_most(math.prod(grid) - 1), grid))

    groups = pieces(math.prod(grid), _LANES)
    return Kernel("tall window", groups, team.threads, write, True, window.sources[0].size)


def pooled_window_kernel(
    first: Step, window: Window, pool: Reduce, hardware: Hardware
) -> Kernel | None:
    """``first`` is the window's stored result, and ``pool`` reduces all its pixels.

    So a group takes a few channels of the whole picture. None if that is too large.
    """
    rows, strips = _Team(window, 1).strips
    teams = {n: _Team(window, rows * strips * n) for n in divisors(pool.size // 4, _MOST_QUADS)}
    quads = max((n for n, team in teams.items() if team.fits(hardware, team.threads)), default=0)
    if not quads:
        return None
    team = teams[quads]
    results, start = (window.height, rows, strips, quads), math.prod(team.subtotals)

    def write(reader: Reader, group: Index, thread: Index) -> None:
        code = reader.code
        code.use_shared(quads=start + team.threads)
        _, row, strip, run = unravel(thread, results)
        result = code.declare("float4", quad([number(identity(pool.function, False), False)] * 4))
        place = [row, strip, group * quads + run]
        _write_strip(dataclasses.replace(reader, root=first), team, thread, place, result)
        code.line(f"{code.shared_quad(thread + start)} = {result};")
        code.barrier()
        with code.when(code.is_below(thread, rows * quads)):
            own = code.narrowed(thread, rows * quads)
            row, run = unravel(own, (rows, quads))
            in_its_row = [
                ravel([pixel, row, strip, run], results) + start
                for pixel in range(team.pixels)
                for strip in range(strips)
            ]
            code.line(f"{code.shared_quad(own)} = {_combined(code, pool.function, in_its_row)};")
        code.barrier()
        with code.when(code.is_below(thread, quads)):
            run = code.narrowed(thread, quads)
            total = _combined(code, pool.function, [run + row * quads for row in range(rows)])
            at = (group * quads + run) * 4
            reader.bind(pool, at, lanes_of(total))
            reader.finish(at, 4)

    groups, work = pool.size // (4 * quads), window.sources[0].size + window.size
    return Kernel("tall window, then its pool", groups, team.threads, write, True, work)
