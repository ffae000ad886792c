"""Merges sorted runs: each pair counts those that come before it, and goes to that place."""

from __future__ import annotations

from ..graph.source import Shape
from ..graph.steps import Merge
from .code import Code
from .grid import Kernel, pieces
from .hardware import Hardware
from .index import Index, ravel, unravel
from .reads import Reader

_LANES = 8


def _sum_over_lanes(code: Code, count: str, lane: Index, team: Index, shape: Shape) -> str:
    code.use_shared(words=shape[0] * shape[1])
    code.line(f"words[{code.text(ravel([lane, team], shape))}] = AS_FLOAT({count});")
    code.barrier()
    total = code.declare("int", "0")
    with code.loop(shape[0], shape[0]) as other:
        code.line(f"{total} += AS_INT(words[{code.text(ravel([other, team], shape))}]);")
    return total


def merge_kernel(merge: Merge, hardware: Hardware) -> Kernel:
    (pairs,) = merge.sources
    items, threads = pairs.size // 2, min(128, hardware.most_threads)
    shape = items // (merge.runs * merge.length), merge.runs, merge.length, 2
    unroll = hardware.cooperative
    # Each load of a search waits for the one before, so several threads share a pair's searches.
    lanes = min(_LANES, threads) if hardware.cooperative and merge.length > 1 else 1
    teams = threads // lanes

    def write(reader: Reader, group: Index, thread: Index) -> None:
        code = reader.code
        lane, team = unravel(thread, (lanes, teams))
        item = (group * teams + team).at_most(items - 1)
        target, own_run, place = unravel(item, shape[:3])
        key, payload = (reader.read(pairs, item * 2 + part)[0] for part in (0, 1))
        rank = code.declare("int", "0")
        with code.loop(pieces(merge.runs, lanes), 4 if unroll and lanes == 1 else 1) as turn:
            run = (turn * lanes + lane).at_most(merge.runs - 1)
            # A binary search for how many of that run come first. An earlier run wins a tie.
            ahead, levels = code.declare("int", "0"), merge.length.bit_length()
            with code.loop(levels, levels if unroll else 1) as level:
                count = code.declare("int", f"{ahead} + ({1 << levels - 1} >> {code.text(level)})")
                last = code.integer(f"min({count}, {merge.length}) - 1", 0, merge.length - 1)
                (other,) = reader.read(pairs, ravel([target, run, last, 0], shape))
                wins = (
                    f"{code.text(run)} < {code.text(own_run)} ? {other} >= {key} : {other} > {key}"
                )
                code.line(f"{ahead} = {count} <= {merge.length} && ({wins}) ? {count} : {ahead};")
            counts = [f"{code.text(run)} != {code.text(own_run)}"]
            counts += code.is_below(turn * lanes + lane, merge.runs)
            code.line(f"{rank} += {' && '.join(counts)} ? {ahead} : 0;")
            if not hardware.cooperative and merge.kept < merge.runs * merge.length // 2:
                code.line(f"if ({rank} >= {merge.kept}) break;")
        if lanes > 1:
            rank = _sum_over_lanes(code, rank, lane, team, (lanes, teams))
        code.line(f"{rank} += {code.text(place)};")
        with code.when([f"{rank} < {merge.kept}", *code.is_below(lane, 1)]):
            at = (target * merge.kept + code.integer(rank, 0, merge.kept - 1)) * 2
            reader.memory.store(merge, at, [key, payload])

    work = items * merge.runs * 16
    return Kernel("merge", pieces(items, teams), lanes * teams, write, False, work)
