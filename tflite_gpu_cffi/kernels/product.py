"""The matrix product, which is also every convolution: its left side is then a view of windows.

A thread sums a small tile in registers. On a large GPU the terms of a sum are dealt out among
several threads. A left side that is costly to compute is first put into shared memory, and both
sides of a large product pass through it in chunks.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from typing import Callable, List, Sequence

from ..graph.source import Shape
from ..graph.steps import Product
from .code import ZEROS, lanes_of, quad
from .deviations import Deviations
from .grid import Kernel, divisors, pieces
from .index import ZERO, Index, Term, ravel, unravel
from .reads import Reader
from .tiles import MANY_PARTS, Tile, term_counts

Sums = List[List[str]]  # a thread's variables, by row and by quad


class _Writer:
    def __init__(self, step: Product, tile: Tile, reader: Reader, group: Index) -> None:
        self.step, self.tile, self.reader, self.code = step, tile, reader, reader.code
        self.quads = pieces(step.columns, 4)
        self.terms = math.prod(step.terms)
        self.batch, self.row_group, self.quad_group = unravel(group, tile.groups_for(step))
        self.pitch = self.terms // 4 | 1  # odd, so that rows start in different banks
        self.staged_quads = tile.group_rows * self.pitch if tile.staged else 0
        self.deviations = step.norm and Deviations(
            self.code, step.norm, tile.group_rows, tile.row_parts, tile.shared_quads(step)
        )

    def row(self, lane: Index, place: Term) -> Index:
        tile, rows = self.tile, self.step.rows
        own = self.row_group * tile.row_lanes + lane
        if rows % tile.rows == 0:
            return own.at_most(rows // tile.rows - 1) * tile.rows + place
        return (own * tile.rows + place).at_most(rows - 1)

    def quad(self, lane: Index, place: Term) -> Index:
        shape = self.tile.groups_for(self.step)[2], self.tile.quads, self.tile.quad_lanes
        return ravel([self.quad_group, place, lane], shape).at_most(self.quads - 1)

    def left(self, rows: Sequence[Index], term: Index, count: int) -> list[list[str]]:
        ats = [(self.batch * self.step.rows + row) * self.terms + term for row in rows]
        return self.reader.read_rows(self.step.sources[0], ats, count, bool(self.tile.chunk))

    def right(self, term: Index, own_quad: Index) -> str:
        at = ((self.batch * self.terms + term) * self.quads + own_quad) * 4
        return quad(self.reader.read(self.step.sources[1], at, 4))

    def slot(self, lane: Index, place: Term) -> Index:
        """A row's place among the group's, in shared memory."""
        return lane + place * self.tile.row_lanes

    def watch_row(self, lane: Index, place: Term, part: Index) -> None:
        """Say that this thread is about to load a part of a left row."""
        if self.deviations:
            (firsts,) = self.left([self.row(lane, place)], ZERO, 4)
            self.deviations.add_share(self.slot(lane, place), part, firsts)

    def stage(self, thread: Index) -> None:
        code, tile, runs = self.code, self.tile, self.terms // 4
        with code.loop(pieces(tile.group_rows * runs, tile.threads)) as turn:
            item = turn * tile.threads + thread
            with code.when(code.is_below(item, tile.group_rows * runs)):
                row, run = unravel(
                    code.narrowed(item, tile.group_rows * runs), (tile.group_rows, runs)
                )
                own = (self.row_group * tile.group_rows + row).at_most(self.step.rows - 1)
                (values,) = self.left([own], run * 4, 4)
                code.line(f"{code.shared_quad(row * self.pitch + run)} = {quad(values)};")
        code.barrier()

    def _left_of_thread(self, lane: Index, term: Index, count: int) -> list[list[str]]:
        rows = [self.row(lane, place) for place in range(self.tile.rows)]
        if not self.tile.staged:
            return self.left(rows, term, count)
        # As in row(), a lane past the end must repeat the last rows, and not some others.
        start = divmod(term, 4)[0] - self.row_group * self.tile.group_rows * self.pitch
        places = [self.code.shared_quad(row * self.pitch + start) for row in rows]
        return [lanes_of(self.code.declare("float4", place)) for place in places]

    def _add(self, sums: Sums, lefts: list[list[str]], right: Callable[[int, int], str]) -> None:
        """``right`` gives a quad, by its term among those of ``lefts`` and its place."""
        if not self.reader.hardware.cooperative:
            self._add_subtotals(sums, lefts, right)
            return
        for offset, j in itertools.product(range(len(lefts[0])), range(self.tile.quads)):
            loaded = self.code.declare("float4", right(offset, j))
            for row_sums, left in zip(sums, lefts):
                self.code.line(f"{row_sums[j]} += {left[offset]} * {loaded};")

    def _add_subtotals(
        self, sums: Sums, lefts: list[list[str]], right: Callable[[int, int], str]
    ) -> None:
        """In this order a Pi's compiler fits its registers at the first attempt, not the tenth."""
        for j in range(self.tile.quads):
            loaded = [self.code.declare("float4", right(i, j)) for i in range(len(lefts[0]))]
            for row_sums, left in zip(sums, lefts):
                subtotal = " + ".join(f"{x} * {y}" for x, y in zip(left, loaded))
                self.code.line(f"{row_sums[j]} += {subtotal};", statements=len(left))

    def add_directly(self, sums: Sums, lanes: Sequence[Index]) -> None:
        code, tile, (part, row_lane, quad_lane) = self.code, self.tile, lanes
        counts, each = term_counts(self.step.terms)
        for place in range(tile.rows):
            self.watch_row(row_lane, place, part)
        with contextlib.ExitStack() as loops:
            places = [
                loops.enter_context(code.loop(count // parts, unroll)) * parts + own
                for count, parts, unroll, own in zip(
                    counts, tile.parts, tile.unrolls_for(self.step), unravel(part, tile.parts)
                )
            ]
            first = ravel(places, counts) * each
            lefts = self._left_of_thread(row_lane, first, each)
            if self.deviations:
                lefts = [share.add(left) for share, left in zip(self.deviations.shares, lefts)]
            self._add(sums, lefts, lambda i, j: self.right(first + i, self.quad(quad_lane, j)))

    def _own_places(self, thread: Index, shape: Shape) -> list[list[Index]]:
        """A thread's places in an array that its group loads."""
        firsts = range(0, math.prod(shape), self.tile.threads)
        return [unravel((thread + x).at_most(math.prod(shape) - 1), shape) for x in firsts]

    def _own_left_places(self, thread: Index) -> list[list[Index]]:
        return self._own_places(thread, (self.tile.rows, self.tile.row_lanes, self.tile.chunk))

    def _chunk_loads(self, thread: Index, chunk: Index) -> list[tuple[Index, str]]:
        """A thread's quads of a chunk, left ones first, each with its place in shared memory."""
        tile, loads = self.tile, []
        first, pitch = chunk * (4 * tile.chunk), tile.chunk | 1
        for run, some in itertools.groupby(self._own_left_places(thread), lambda item: item[2]):
            slots = [(place, lane) for place, lane, _ in some]
            rows = self.left([self.row(lane, place) for place, lane in slots], first + run * 4, 4)
            for (place, lane), values in zip(slots, rows):
                loads.append((self.slot(lane, place) * pitch + run, quad(values)))
        shape = 4 * tile.chunk, tile.quads, tile.quad_lanes
        for term, place, lane in self._own_places(thread, shape):
            at = ravel([term, place, lane], shape) + tile.group_rows * pitch
            loads.append((at, self.right(first + term, self.quad(lane, place))))
        return loads

    def add_in_chunks(self, sums: Sums, lanes: Sequence[Index], thread: Index) -> None:
        """The next chunk is on its way to the registers while this one is multiplied."""
        code, tile, (part, row_lane, quad_lane) = self.code, self.tile, lanes
        chunks, pitch = self.terms // (4 * tile.chunk), tile.chunk | 1
        held = [(at, code.declare("float4", x)) for at, x in self._chunk_loads(thread, ZERO)]
        for place, lane, run in self._own_left_places(thread):
            self.watch_row(lane, place, run)
        with code.loop(chunks) as chunk:
            for share, (_, name) in zip(self.deviations.shares if self.deviations else (), held):
                code.line(f"{name} = {quad(share.add(lanes_of(name)))};")
            for at, name in held:
                code.line(f"{code.shared_quad(at)} = {name};")
            # After the barrier, NVIDIA's OpenGL would put these loads off until the turn's end.
            following = self._chunk_loads(thread, (chunk + 1).at_most(chunks - 1))
            code.barrier()
            with code.loop(tile.unroll, tile.unroll) as turn:
                run = turn * tile.lanes[0] + part
                rows = [self.slot(row_lane, place) for place in range(tile.rows)]
                lefts = [
                    lanes_of(code.declare("float4", code.shared_quad(x * pitch + run)))
                    for x in rows
                ]
                start = run * (4 * tile.group_quads) + quad_lane + tile.group_rows * pitch
                self._add(
                    sums,
                    lefts,
                    lambda i, j: code.shared_quad(
                        start + i * tile.group_quads + j * tile.quad_lanes
                    ),
                )
            for (_, name), (_, values) in zip(held, following):
                code.line(f"{name} = {values};")
            code.barrier()

    def finish(self, row_lane: Index, place: Term, own_quad: Index, total: str) -> None:
        step, reader, code = self.step, self.reader, self.code
        start = (self.batch * step.rows + self.row(row_lane, place)) * step.columns
        if self.deviations:
            total = self.deviations.divided(self.slot(row_lane, place), total)
        if step.columns % 4 == 0:
            reader.bind(step, start + own_quad * 4, lanes_of(total))
            reader.finish(start + own_quad * 4, 4)
            return
        for lane, value in enumerate(lanes_of(total)[: step.columns]):
            with code.when(code.is_below(own_quad * 4 + lane, step.columns)):
                at = start + code.narrowed(own_quad * 4 + lane, step.columns)
                reader.bind(step, at, [value])
                reader.finish(at, 1)

    def _add_up_in_place(self, results: int, thread: Index) -> int:
        """A first round for many parts, in which many threads help. Returns how many are left.

        The last thread does not, as a launch's spare threads repeat its work.
        """
        code, parts = self.code, self.tile.lanes[0]
        choices = divisors(parts, (self.tile.threads - 1) // results) if parts >= MANY_PARTS else []
        left = min(choices, key=lambda count: count + parts // count, default=1)
        if left == 1:
            return parts
        with code.when(code.is_below(thread, left * results)):
            own = code.narrowed(thread, left * results) + self.staged_quads
            firsts = range(0, parts * results, left * results)
            terms = [code.shared_quad(own + first) for first in firsts]
            code.line(f"{terms[0]} = {' + '.join(terms)};", statements=len(terms))
        code.barrier()
        return left

    def finish_together(self, sums: Sums, lanes: Sequence[Index], thread: Index) -> None:
        """The parts meet in shared memory, and each result is finished by one thread."""
        code, tile, (part, row_lane, quad_lane) = self.code, self.tile, lanes
        shape = tile.rows, tile.row_lanes, tile.quads, tile.quad_lanes
        results = math.prod(shape)
        for i, row_sums in enumerate(sums):
            for j, total in enumerate(row_sums):
                at = part * results + ravel([i, row_lane, j, quad_lane], shape) + self.staged_quads
                code.line(f"{code.shared_quad(at)} = {total};")
        code.barrier()
        parts = self._add_up_in_place(results, thread)
        with code.loop(pieces(results, tile.threads)) as turn:
            item = turn * tile.threads + thread
            with code.when(code.is_below(item, results)):
                item = code.narrowed(item, results)
                total = code.declare("float4", ZEROS)
                with code.loop(parts, 8) as other:
                    at = other * results + item + self.staged_quads
                    code.line(f"{total} += {code.shared_quad(at)};")
                place, row_lane, quad_place, quad_lane = unravel(item, shape)
                self.finish(row_lane, place, self.quad(quad_lane, quad_place), total)


def _lanes(tile: Tile, thread: Index) -> list[Index]:
    """A thread's part of the terms, and its lanes along the rows and the columns."""
    if not tile.chunk:
        return unravel(thread, tile.lanes)
    # Shared memory serves a square of four threads twice as fast as a row of them.
    parts, row_lanes, quad_lanes = tile.lanes
    part, rows, quads, row, column = unravel(thread, (parts, row_lanes // 2, quad_lanes // 2, 2, 2))
    return [part, rows * 2 + row, quads * 2 + column]


def product_kernel(step: Product, tile: Tile) -> Kernel:
    def write(reader: Reader, group: Index, thread: Index) -> None:
        writer = _Writer(step, tile, reader, group)
        reader.code.use_shared(quads=tile.shared_quads(step))
        if tile.staged:
            writer.stage(thread)
        lanes = _, row_lane, quad_lane = _lanes(tile, thread)
        sums = [
            [reader.code.declare("float4", ZEROS) for _ in range(tile.quads)]
            for _ in range(tile.rows)
        ]
        if tile.chunk:
            writer.add_in_chunks(sums, lanes, thread)
        else:
            writer.add_directly(sums, lanes)
        if writer.deviations:
            writer.deviations.combine(writer.terms, thread, tile.threads)
        if tile.lanes[0] > 1:
            writer.finish_together(sums, lanes, thread)
            return
        for i, row_sums in enumerate(sums):
            for j, total in enumerate(row_sums):
                writer.finish(row_lane, i, writer.quad(quad_lane, j), total)

    groups = math.prod(tile.groups_for(step))
    name = f"product {tile}{', with a norm' if step.norm else ''}"
    return Kernel(name, groups, tile.threads, write, step.columns % 4 == 0, step.work)
