"""Estimates what a product costs with a tile, in cycles of the busiest core.

The factors are least-squares fits to times from NVIDIA's H200.
``python -m benchmarks.kernels --tiles`` shows how well they predict.
"""

from __future__ import annotations

import math

from .grid import pieces
from .hardware import Hardware
from .tiles import Left, Sizes, Tile, term_counts

_REGISTERS = 1 << 16  # of a core
# Cycles for each count of ``chunked_cost``: on OpenCL, and on OpenGL.
_CHUNKED_FACTORS = {
    "multiply-adds": (6.1, 6.1),
    "loads": (5.3, 4.3),
    "cache lines": (0.64, 1.1),
    "waits for a chunk": (138, 38),
    "warps at a barrier": (4.4, 7.7),
    "guarded loads in a row": (24, 66),
    "first loads": (122, 235),
    "length of the code": (35, 34),
    "shared sums": (73, 212),
    "results in a row": (309, 347),
}


def direct_cost(sizes: Sizes, tile: Tile, hardware: Hardware) -> float:
    counts, each = term_counts(sizes)
    parts, terms = tile.lanes[0], math.prod(sizes.terms)
    rounds = pieces(math.prod(tile.groups_for(sizes)), hardware.cores)
    warps = rounds * pieces(tile.threads, 32)
    turns, outputs = math.prod(counts) // parts, tile.rows * tile.quads
    registers = 24 + 4 * outputs + 2 * tile.unroll * (tile.rows + each * tile.quads)
    waves = pieces(warps * 32 * min(registers, 255), _REGISTERS)
    rows_in_warp = min(max(32 // tile.quad_lanes, 1), tile.row_lanes)

    arithmetic = (1.85 * warps + 5.2 * waves) * turns * each * outputs
    left = turns * tile.rows * (5.3 * waves + warps * (0.25 + rows_in_warp))
    if each != 4:
        left = turns * tile.rows * each * (5.3 * waves + warps * (1 + rows_in_warp) / 4)
    if tile.staged:
        left = (500 * waves + 75 * warps) * pieces(tile.group_rows * terms // 4, tile.threads)
    right = turns * tile.quads * each * (5.3 * waves + 0.9 * warps)
    traffic = rounds * terms * (tile.group_rows + 4 * tile.group_quads) / 40
    waiting = 205 * waves * turns / min(tile.unroll, turns)
    sharing = 5 * warps * outputs * (parts > 1)
    finishing = 10 * warps + waves * pieces(outputs, parts) * (185 + 2 * parts)
    return arithmetic + left + right + traffic + waiting + sharing + finishing


def chunked_cost(sizes: Sizes, left: Left, tile: Tile, hardware: Hardware) -> float:
    parts, terms, loads = tile.lanes[0], math.prod(sizes.terms), sum(tile.chunk_loads)
    rounds = pieces(math.prod(tile.groups_for(sizes)), hardware.cores)
    warps = rounds * pieces(tile.threads, 32)
    chunks, outputs = terms // (4 * tile.chunk), tile.rows * tile.quads
    registers = 40 + 4 * (outputs + loads + tile.rows + tile.quads)
    waves = pieces(rounds, max(_REGISTERS // (tile.threads * registers), 1))
    lines = tile.group_rows * pieces(tile.chunk, 8) + 4 * tile.chunk * pieces(tile.group_quads, 8)
    counts = {
        "multiply-adds": pieces(warps, 4) * outputs * terms / parts,
        "loads": chunks * warps * loads,
        "cache lines": chunks * rounds * lines,
        "waits for a chunk": chunks * waves,
        "warps at a barrier": chunks * waves * tile.threads / 32,
        "guarded loads in a row": chunks * waves * tile.chunk_loads[0] * (left is Left.GUARDED),
        "first loads": loads,
        "length of the code": tile.unroll * outputs,
        "shared sums": waves * outputs * (parts > 1),
        "results in a row": waves * pieces(outputs, parts),
    }
    column = 1 if hardware.slow_loads else 0
    return sum(count * _CHUNKED_FACTORS[name][column] for name, count in counts.items())
