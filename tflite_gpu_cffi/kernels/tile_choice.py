"""Chooses a product's tile from its sizes and the device's properties."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Iterator

from ..graph.source import Shape
from ..graph.steps import Product
from .code import MOST_TURNS
from .grid import MOST_THREADS, divisors, pieces, power_of_two_above
from .hardware import Hardware
from .tile_costs import chunked_cost, direct_cost, outline_cost
from .tiles import Left, Sizes, Tile, sizes_of, term_counts

_MUCH_WORK = 75_000  # multiply-adds for each core, from which chunks pay
# Up to these, a norm inside a product costs less than its launch: with chunks, and without.
_MOST_NORMED_WORK, _MOST_DIRECT_NORMED_WORK = 2_000_000, 150_000
_MOST_PARTS = 160
_OUTLINES = 40


def ways_to_deal(counts: Shape, most: int) -> list[Shape]:
    """For each number of parts, a way to deal the terms out. The channels go first."""
    ways: dict[int, Shape] = {}
    for parts in itertools.product(*(divisors(count, most) for count in counts)):
        if math.prod(parts) <= most:
            ways.setdefault(math.prod(parts), parts)
    return list(ways.values())


def _shared_room(hardware: Hardware) -> int:
    """In quads. A quarter of the shared memory is left for the rows that a pair hands on."""
    return hardware.shared_bytes * 3 // 4 // 16


def fits_shared_memory(tile: Tile, sizes: Sizes, hardware: Hardware) -> bool:
    return tile.shared_quads(sizes) <= _shared_room(hardware)


def _rows_that_fit(sizes: Sizes, hardware: Hardware) -> int:
    one_row = Tile(1, 1, 1, 1, parts=(1,), unroll=1, staged=True).shared_quads(sizes)
    return _shared_room(hardware) // one_row


def direct_unroll(rows: int, quads: int) -> int:
    return max(min(16 // (rows * quads), 4), 2)


def _direct_tiles(sizes: Sizes, staged: bool, hardware: Hardware) -> Iterator[Tile]:
    quads = pieces(sizes.columns, 4)
    most = min(hardware.most_threads, max(hardware.least_threads, MOST_THREADS))
    most_staged_rows = _rows_that_fit(sizes, hardware)
    counts = term_counts(sizes.terms)[0]
    is_short = math.prod(counts) < MOST_TURNS
    shapes = [(1, 1), (2, 1), (4, 1), (2, 2), (4, 2), (8, 2)]
    for parts in ways_to_deal(counts, min(most, _MOST_PARTS) if is_short else most):
        for rows, own_quads in shapes:
            if (
                rows > sizes.rows
                or own_quads > quads
                or (sizes.columns % 4 and rows * own_quads > 4)
            ):
                continue
            enough = power_of_two_above(pieces(sizes.rows, rows))
            if staged:
                enough = min(enough, most_staged_rows // rows)
            wanted = pieces(quads, own_quads)
            for quad_lanes in sorted({pieces(wanted, pieces(wanted, 1 << n)) for n in range(6)}):
                room = most // (math.prod(parts) * quad_lanes)
                for row_lanes in sorted({min(room // n, enough) for n in (1, 2, 4)} - {0}):
                    unroll = direct_unroll(rows, own_quads)
                    row_lanes = 1 << row_lanes.bit_length() - 1
                    tile = Tile(rows, own_quads, row_lanes, quad_lanes, parts, unroll, staged)
                    if fits_shared_memory(tile, sizes, hardware):
                        yield tile


def _outlines(sizes: Sizes, hardware: Hardware) -> list[Tile]:
    """The best ways to cover the results. With many sizes to pick from, no core need idle."""
    shapes = [(4, 1), (5, 1), (6, 1), (7, 1), (8, 1), (4, 2), (6, 2)]
    if hardware.least_threads > 1:  # the launch's other kernels would get its registers too
        shapes = shapes[:1]
    outlines = [
        Tile(rows, quads, row_lanes, quad_lanes, parts=(1,), unroll=1)
        for rows, quads in shapes
        for row_lanes in (2, 4, 6, 8, 10, 12, 16)
        for quad_lanes in (4, 8, 12, 16)
    ]
    return sorted(outlines, key=lambda tile: outline_cost(sizes, tile, hardware))[:_OUTLINES]


def _chunked_tiles(sizes: Sizes, hardware: Hardware) -> Iterator[Tile]:
    runs, most_threads = math.prod(sizes.terms) // 4, min(hardware.most_threads, MOST_THREADS)
    ways = itertools.product((1, 2, 3, 4, 6, 8, 12, 16, 24, 32), (2, 3, 4))
    even_ways = [(parts, turns) for parts, turns in ways if runs % (parts * turns) == 0]
    for outline in _outlines(sizes, hardware):
        lanes = outline.row_lanes * outline.quad_lanes
        for parts, turns in even_ways:
            if 96 <= parts * lanes <= most_threads and parts * lanes % 32 == 0:
                tile = outline._replace(parts=(parts,), unroll=turns, chunk=parts * turns)
                fits = 16 * tile.shared_quads(sizes) <= hardware.shared_bytes
                few_sums = parts == 1 or tile.rows * tile.quads <= 8  # for shared memory
                if fits and few_sums and sum(tile.chunk_loads) <= 10:
                    yield tile


def work_for_a_core(sizes: Sizes, hardware: Hardware) -> int:
    return sizes.batch * sizes.rows * math.prod(sizes.terms) * sizes.columns // hardware.cores


def _gains_by_chunks(sizes: Sizes, left: Left, hardware: Hardware) -> bool:
    if left is Left.STAGED or sizes.terms[-1] % 4 or sizes.columns % 4 or sizes.rows < 16:
        return False
    return work_for_a_core(sizes, hardware) >= _MUCH_WORK and math.prod(sizes.terms) < MOST_TURNS


def gains_by_a_norm(product: Product, hardware: Hardware) -> bool:
    """Whether it should work out the norm of its left side by itself."""
    sizes = sizes_of(product)
    has_chunks = _gains_by_chunks(sizes, Left.PLAIN, hardware)
    most = _MOST_NORMED_WORK if has_chunks else _MOST_DIRECT_NORMED_WORK
    return sizes.terms[-1] % 4 == 0 and work_for_a_core(sizes, hardware) <= most


def tile_cost(sizes: Sizes, left: Left, tile: Tile, hardware: Hardware) -> float:
    if tile.chunk:
        return chunked_cost(sizes, left, tile, hardware)
    return direct_cost(sizes, tile, hardware)


def ranked(sizes: Sizes, left: Left, hardware: Hardware) -> list[Tile]:
    """For a GPU whose threads work together: the tile that should be fastest comes first."""
    tiles = list(_chunked_tiles(sizes, hardware)) if _gains_by_chunks(sizes, left, hardware) else []
    tiles = tiles or list(_direct_tiles(sizes, left is Left.STAGED, hardware))
    return sorted(tiles, key=lambda tile: tile_cost(sizes, left, tile, hardware))


def _lone_tile(sizes: Sizes, costly_right: bool, hardware: Hardware) -> Tile:
    """Each thread sums alone, and in the 64 registers of a Pi. A group reads the same weights."""
    quads, (counts, _) = pieces(sizes.columns, 4), term_counts(sizes.terms)
    parts = next(
        (
            p
            for p in sorted(ways_to_deal(counts, 64), key=math.prod)
            if 2 * math.prod(counts) < MOST_TURNS * math.prod(p)
        ),
        (1,) * len(counts),
    )
    threads = min(64, hardware.most_threads) // math.prod(parts)
    unroll = 0 if len(counts) > 1 else 1  # a driver would unroll the taps, and spill
    if sizes.rows < 12:
        quad_lanes = min(threads, power_of_two_above(quads))
        return Tile(min(sizes.rows, 2), 1, 1, quad_lanes, parts, unroll)
    rows = 2 if sizes.rows >= 24 else 1
    own_quads = 2 if quads % 2 == 0 or quads > 8 else 1
    tall = own_quads == 1 or (costly_right and math.prod(counts[:-1]) == 1)  # taps would spill
    if tall and sizes.rows >= 64 and sizes.columns % 4 == 0:
        rows, own_quads = 4, 1
    lanes = pieces(pieces(sizes.rows, rows), 16)
    return Tile(rows, own_quads, min(16 * max(divisors(lanes, 4)), threads), 1, parts, unroll)


@functools.lru_cache(maxsize=4096)
def best_tile(sizes: Sizes, left: Left, hardware: Hardware) -> Tile:
    return ranked(sizes, left, hardware)[0]


def choose_tile(product: Product, left: Left, costly_right: bool, hardware: Hardware) -> Tile:
    """``costly_right`` says that the right side is computed when read, as packed weights are."""
    if not hardware.cooperative:
        return _lone_tile(sizes_of(product), costly_right, hardware)
    return best_tile(sizes_of(product), left, hardware)
