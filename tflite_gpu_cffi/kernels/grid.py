"""What every kind of kernel gives to the launch that holds it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

from .index import Index
from .reads import Reader

MOST_THREADS = 512  # in a group whose threads each need many registers


@dataclass(frozen=True)
class Kernel:
    """``write(reader, group, thread)`` writes the statements.

    A thread past the end of the work repeats the last piece of it, and stores the same values
    again. That costs no time, and needs no branch around the barriers.
    """

    name: str
    groups: int
    threads: int
    write: Callable[[Reader, Index, Index], None]
    stores_quads: bool  # all its stores are of four aligned values
    work: int = 0  # multiply-adds


def pieces(size: int, each: int) -> int:
    return -(-size // each)


def divisors(number: int, most: int) -> list[int]:
    return [n for n in range(1, min(number, most) + 1) if number % n == 0]


def power_of_two_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()
