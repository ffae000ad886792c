"""Chooses the tiles of two products that share a kernel, and whether they should."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace
from typing import Tuple

from .grid import MOST_THREADS, pieces
from .hardware import Hardware
from .tile_choice import (
    best_tile,
    direct_unroll,
    fits_shared_memory,
    tile_cost,
    ways_to_deal,
    work_for_a_core,
)
from .tiles import Left, Sizes, Tile, term_counts

# A product in a pair has no chunks, and each of its groups reads all its weights.
_MOST_WORK, _MOST_WEIGHTS = 300_000, 1 << 18
_MOST_TURNS = 16  # of a thread, which waits for its loads in each
_LAUNCH_CYCLES = 11_000
_WORDS_IN_A_CYCLE = 10  # that one core gets from the shared cache
# With a single row, a few cores each repeat the first product, and they share out the second.
_CORES_FOR_A_ROW, _MOST_REPEATED_WEIGHTS = 16, 1 << 16

Side = Tuple[Sizes, Left]


def _weights(sizes: Sizes) -> int:
    return math.prod(sizes.terms) * sizes.columns


def _most_rows(first: Sizes, hardware: Hardware) -> int:
    """That a group can hand on in shared memory."""
    return min(hardware.shared_bytes // (16 * first.columns), first.rows)


def _best_with_whole_rows(sizes: Sizes, left: Left, hardware: Hardware) -> dict[int, Tile]:
    """For each number of rows that a group could take."""
    most_threads, counts = min(hardware.most_threads, MOST_THREADS), term_counts(sizes.terms)[0]
    ways, tiles = ways_to_deal(counts, 64), []
    if left is Left.GUARDED:
        ways = [parts for parts in ways if math.prod(counts) <= _MOST_TURNS * math.prod(parts)]
    for parts, (rows, quads) in itertools.product(ways, ((1, 1), (2, 1), (4, 1), (2, 2), (4, 2))):
        quad_lanes, unroll = pieces(sizes.columns, 4 * quads), direct_unroll(rows, quads)
        for row_lanes in (1, 2, 4, 8, 16, 32):
            tile = Tile(rows, quads, row_lanes, quad_lanes, parts, unroll, left is Left.STAGED)
            if tile.threads > most_threads or not fits_shared_memory(tile, sizes, hardware):
                break
            tiles.append(tile)
    tiles.sort(key=lambda tile: tile_cost(sizes, left, tile, hardware), reverse=True)
    return {tile.group_rows: tile for tile in tiles}


def _for_one_row(first: Side, second: Side, hardware: Hardware) -> tuple[Tile, Tile] | None:
    """As in the gate of a squeeze-and-excite block."""
    if _weights(first[0]) > _MOST_REPEATED_WEIGHTS or _weights(second[0]) > _MOST_WEIGHTS:
        return None
    if not _most_rows(first[0], hardware):
        return None
    tile = _best_with_whole_rows(*first, hardware).get(1)
    few = replace(hardware, cores=min(hardware.cores, _CORES_FOR_A_ROW))
    return (tile, best_tile(*second, few)) if tile else None


def _for_many_rows(first: Side, second: Side, hardware: Hardware) -> tuple[Tile, Tile] | None:
    """Each with whole rows, and the same ones."""
    weights = _weights(first[0]) + _weights(second[0])
    if weights > _MOST_WEIGHTS or first[0].columns % 4 or second[0].columns % 4:
        return None

    def cost(tiles: tuple[Tile, Tile]) -> float:
        return tile_cost(*first, tiles[0], hardware) + tile_cost(*second, tiles[1], hardware)

    ones, others = _best_with_whole_rows(*first, hardware), _best_with_whole_rows(*second, hardware)
    most_rows = _most_rows(first[0], hardware)
    choices = [(ones[rows], others[rows]) for rows in ones if rows in others and rows <= most_rows]
    if not choices:
        return None
    best = min(choices, key=cost)
    # Each group loads all the weights. A staged product does much the same by itself.
    least = 0 if first[1] is Left.STAGED else weights / _WORDS_IN_A_CYCLE
    beyond_a_launch = max(cost(best), least) - _LAUNCH_CYCLES
    if beyond_a_launch <= 0:  # no tiles apart could win, so a load is spared the search
        return best
    apart = best_tile(*first, hardware), best_tile(*second, hardware)
    return best if beyond_a_launch < cost(apart) else None


@functools.lru_cache(maxsize=4096)
def choose_tiles_for_a_pair(
    first: Side, second: Side, hardware: Hardware
) -> tuple[Tile, Tile] | None:
    """None if two launches should be faster."""
    if max(work_for_a_core(sizes, hardware) for sizes, _ in (first, second)) > _MOST_WORK:
        return None
    choose = _for_one_row if first[0].rows == 1 else _for_many_rows
    return choose(first, second, hardware)
