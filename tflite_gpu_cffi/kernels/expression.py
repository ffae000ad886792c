"""The plain kernel: each thread computes a few values of an expression, by itself."""

from __future__ import annotations

import functools
import math
from typing import Container, Sequence

from ..graph.source import Shape
from ..graph.steps import Apply, Gather, Join, Pad, Step, View, Window, in_running_order
from .grid import Kernel, pieces, power_of_two_above
from .hardware import Hardware
from .index import Index, ravel, unravel
from .reads import Reader
from .tall_windows import is_tall, tall_window_kernel

_THREADS = 128
_MOST_PIXELS, _MOST_CHANNELS = 4, 7
_SHARED_COST = 2  # what a thread does once, as a multiple of what it does for each value


def _same_place(root: Step, stored: Container[Step]) -> list[Step]:
    """The steps that are read at the very place that is being computed."""
    if not isinstance(root, Apply):
        return [root]
    found = in_running_order([root], lambda step: step in stored or not isinstance(step, Apply))
    return [step for step in found if step is root or step not in stored]


def _row_length(step: Step) -> int:
    if isinstance(step, (View, Pad)):
        return step.shape[-1]
    if isinstance(step, Join):
        return functools.reduce(math.gcd, (x.size // step.outer for x in step.sources))
    return step.channels if isinstance(step, Window) else step.size


def _share_of_a_row(length: int, most: int) -> int:
    """How much of it one thread takes. The last share overlaps the one before it."""
    choices = range(1, min(length, most) + 1)
    return min(choices, key=lambda share: pieces(length, share) * (share + _SHARED_COST))


def _shares(
    root: Step, steps: Sequence[Step], window: Window | None, hardware: Hardware
) -> tuple[Shape, int, int]:
    """The result as (rows, columns, channels), and how many columns and channels a thread takes.

    On a board, neighbouring windows share their taps, and channels the work of finding them.
    """
    common = functools.reduce(math.gcd, map(_row_length, steps))
    count = 4 if common % 4 == 0 else 1
    if hardware.cooperative:
        return (1, 1, root.size), 1, count
    if window:
        # Taps, and the tests that they are inside, must fit into the registers.
        if window.width > 3 and window.columns > 1:
            count = min(count, 2)
        crowded = count == 4 and window.columns % _MOST_PIXELS != 0
        pixels = _share_of_a_row(window.columns, _MOST_PIXELS - 1 if crowded else _MOST_PIXELS)
        rows = root.size // (window.columns * window.channels)
        return (rows, window.columns, window.channels), pixels, count
    lookups = [step.inner for step in steps if isinstance(step, Gather) and step.inner > 1]
    channels = functools.reduce(math.gcd, lookups, common)
    if channels % 4 and channels < root.size:
        return (root.size // channels, 1, channels), 1, _share_of_a_row(channels, _MOST_CHANNELS)
    return (1, 1, root.size), 1, count


def _first_window(steps: Sequence[Step]) -> Window | None:
    return next((step for step in steps if isinstance(step, Window)), None)


def window_of(root: Step, stored: Container[Step]) -> Window | None:
    """The window that decides how the threads share ``root`` out."""
    return _first_window(_same_place(root, stored))


def expression_kernel(root: Step, stored: Container[Step], hardware: Hardware) -> Kernel:
    steps = _same_place(root, stored)
    window = _first_window(steps)
    if window and is_tall(window, hardware):
        return tall_window_kernel(window)
    (rows, columns, channels), pixels, count = _shares(root, steps, window, hardware)
    grid = rows, pieces(columns, pixels), pieces(channels, count)
    items = math.prod(grid)
    threads = min(_THREADS, hardware.most_threads, max(power_of_two_above(items), 16))

    def write(reader: Reader, group: Index, thread: Index) -> None:
        row, strip, run = unravel((group * threads + thread).at_most(items - 1), grid)
        column = (strip * pixels).at_most(columns - pixels)
        channel = (run * count).at_most(channels - count)
        first = ravel([row, column, channel], (rows, columns, channels))
        places = [first + pixel * channels for pixel in range(pixels)]
        if window and pixels > 1:
            for at, values in zip(places, reader.windows(window, places, count)):
                reader.bind(window, at, values)
        for at in places:
            reader.finish(at, count)

    work = window.sources[0].size if window else root.size
    name = "window" if window else "expression"
    stores_quads = count == 4 and channels % 4 == 0
    return Kernel(name, pieces(items, threads), threads, write, stores_quads, work)
