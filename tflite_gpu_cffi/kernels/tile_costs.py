"""Estimates what a product costs with a tile, in cycles of the busiest core.

The factors are least-squares fits to times from NVIDIA's H200. Those of ``direct_cost`` are the
mean of such a fit and one to an H100's.
``python -m benchmarks.kernels --tiles`` shows how well they predict.
"""

from __future__ import annotations

import math

from .grid import pieces
from .hardware import Hardware
from .tiles import MANY_PARTS, Left, Sizes, Tile, term_counts

_REGISTERS = 1 << 16  # of a core
# Cycles for each count of ``chunked_cost``.
_CHUNKED_FACTORS = {
    "multiply-adds": 4.9,
    "multiply-adds in a row": 2.7,
    "loads": 4.2,
    "guarded loads": 4.9,
    "loads of part lines on the left": 2.5,
    "loads of part lines on the right": 1.5,
    "cache lines": 1.05,
    "warps at a barrier": 11.2,
    "first loads": 248,
    "shared sums": 14.6,
    "shared sums in a row": 22,
}


def _rounds(sizes: Sizes, tile: Tile, hardware: Hardware) -> int:
    """The groups that the busiest core gets."""
    return pieces(math.prod(tile.groups_for(sizes)), hardware.cores)


def direct_cost(sizes: Sizes, tile: Tile, hardware: Hardware) -> float:
    counts, each = term_counts(sizes.terms)
    parts, terms = tile.lanes[0], math.prod(sizes.terms)
    rounds = _rounds(sizes, tile, hardware)
    warps = rounds * pieces(max(tile.threads, hardware.least_threads), 32)
    turns, outputs = math.prod(counts) // parts, tile.rows * tile.quads
    registers = 24 + 4 * outputs + 2 * tile.unroll * (tile.rows + each * tile.quads)
    waves = pieces(warps * 32 * min(registers, 255), _REGISTERS)
    rows_in_warp = min(max(32 // tile.quad_lanes, 1), tile.row_lanes)
    parts_in_warp = min(max(32 // (tile.quad_lanes * tile.row_lanes), 1), parts)

    arithmetic = (2.3 * warps + 2.6 * waves) * turns * each * outputs
    left = turns * tile.rows * (2.65 * waves + warps * (0.125 + 0.56 * rows_in_warp))
    if each != 4:
        left = turns * tile.rows * each * (2.65 * waves + warps * (0.125 + 0.185 * rows_in_warp))
    if tile.staged:
        left = (500 * waves + 75 * warps) * pieces(tile.group_rows * terms // 4, tile.threads)
    right_lines = parts_in_warp * pieces(tile.quad_lanes, 8)
    right = turns * tile.quads * each * (22.4 * waves + warps * (0.45 + 0.4 * right_lines))
    traffic = rounds * terms * (tile.group_rows + 4 * tile.group_quads) / 80
    waiting = 500 + 102 * waves * turns / min(tile.unroll, turns)
    sharing = 5.8 * warps * outputs * (parts > 1)
    in_a_row = parts if parts < MANY_PARTS else 8 + 2 * math.sqrt(parts)
    finishing = 5 * warps + waves * pieces(outputs, parts) * (92 + in_a_row)
    return arithmetic + left + right + traffic + waiting + sharing + finishing


def outline_cost(sizes: Sizes, tile: Tile, hardware: Hardware) -> float:
    """For one term, however the terms are dealt out: its multiply-adds, and its loads."""
    rounds = _rounds(sizes, tile, hardware)
    rows, columns = tile.group_rows, 4 * tile.group_quads
    return rounds * (rows * columns / 100 + (rows + columns) / 12)


def chunked_cost(sizes: Sizes, left: Left, tile: Tile, hardware: Hardware) -> float:
    parts, terms, loads = tile.lanes[0], math.prod(sizes.terms), sum(tile.chunk_loads)
    rounds = _rounds(sizes, tile, hardware)
    threads = max(tile.threads, hardware.least_threads)
    warps = rounds * pieces(threads, 32)
    chunks, outputs = terms // (4 * tile.chunk), tile.rows * tile.quads
    registers = 40 + 4 * (outputs + loads + tile.rows + tile.quads)
    waves = pieces(rounds, max(_REGISTERS // (threads * registers), 1))
    lines = tile.group_rows * pieces(tile.chunk, 8) + 4 * tile.chunk * pieces(tile.group_quads, 8)
    left_loads, right_loads = (chunks * warps * count for count in tile.chunk_loads)
    left_loads *= 4 if left is Left.SCATTERED else 1
    counts = {
        "multiply-adds": pieces(warps, 4) * outputs * terms / parts,
        "multiply-adds in a row": waves * outputs * terms / parts,
        "loads": left_loads + right_loads,
        "guarded loads": left_loads * (left is not Left.PLAIN),
        "loads of part lines on the left": left_loads * (tile.chunk % 8 != 0),
        "loads of part lines on the right": right_loads * (tile.quad_lanes % 8 != 0),
        "cache lines": chunks * rounds * lines,
        "warps at a barrier": chunks * waves * threads / 32,
        "first loads": loads,
        "shared sums": warps * outputs * (parts > 1),
        "shared sums in a row": waves * pieces(outputs, parts) * parts,
    }
    return sum(count * _CHUNKED_FACTORS[name] for name, count in counts.items())
