"""Attention in one launch. A group takes some queries, and goes through the keys in chunks.

A chunk's scores live in shared memory, and the softmax is kept right by rescaling what was summed
before, so the whole matrix of scores never exists.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator

from ..graph.steps import Attention, Scores, in_running_order
from .code import ZEROS, lanes_of, quad
from .functions import number
from .grid import Kernel, divisors, pieces
from .hardware import Hardware
from .index import Index, ravel, unravel
from .reads import Reader

_LOWEST = number(-3.4028235e38, False)
_MASKED = number(float("-inf"), False)
_FEW_KEYS = 128


@dataclass(frozen=True)
class Split:
    rows: int  # queries of one thread
    row_lanes: int
    chunk: int  # quads of keys
    threads: int

    @property
    def queries(self) -> int:
        return self.rows * self.row_lanes

    @property
    def unroll(self) -> int:
        return min(16 // self.rows, 4)

    def parts(self, step: Attention) -> int:
        """How many threads share the sum for one output."""
        lanes = self.row_lanes * step.value_depth // 4
        return max(divisors(self.chunk, self.threads // max(lanes, self.queries)), default=0)

    def shared(self, step: Attention) -> tuple[int, int]:
        scores = self.queries * ((step.depth // 4 | 1) + (self.chunk | 1))
        sums = self.parts(step) * self.queries * step.value_depth // 4
        return max(scores, sums), self.threads + self.queries

    def __str__(self) -> str:
        return f"{self.rows}x{self.row_lanes} by {4 * self.chunk} keys"


def splits(step: Attention, hardware: Hardware) -> Iterator[Split]:
    """For each size of group, the split with the fewest chunks that fits."""
    quads = pieces(step.keys, 4)
    shapes, most_threads = [(6, 2), (4, 2), (4, 1)], 256
    if step.keys <= _FEW_KEYS and step.heads * step.queries <= 12 * hardware.cores:
        # A core then has one group, whose time is that of its longest thread.
        shapes, most_threads = [(2, 6), (2, 4), (2, 2), *shapes], 384
    for rows, row_lanes in shapes:
        most_strips = min(hardware.most_threads, most_threads) // (rows * row_lanes)
        strips = min(1 << most_strips.bit_length() - 1, 32)
        for chunks in range(pieces(quads, 96), quads + 1):
            chunk = pieces(pieces(quads, chunks), strips) * strips
            split = Split(rows, row_lanes, chunk, strips * rows * row_lanes)
            shared_quads, words = split.shared(step)
            if split.parts(step) and 16 * shared_quads + 4 * words <= hardware.shared_bytes:
                yield split
                break
            if chunk == strips:
                break


def choose_split(step: Attention, hardware: Hardware) -> Split | None:
    def cost(split: Split) -> float:
        rounds = pieces(step.heads * pieces(step.queries, split.queries), hardware.cores)
        loads = 2 / split.rows if rounds > 1 else 0  # a lone group has time for more of them
        return rounds * (split.queries * (1 + loads) + 8)  # a group reads all keys

    return min(splits(step, hardware), key=cost, default=None)


class _Writer:
    def __init__(
        self, step: Attention, split: Split, reader: Reader, group: Index, thread: Index
    ) -> None:
        self.step, self.split, self.thread = step, split, thread
        self.reader, self.code = reader, reader.code
        self.head, block = unravel(group, (step.heads, pieces(step.queries, split.queries)))
        self.first_query = block * split.queries
        self.strips = split.threads // split.queries  # threads for a row of scores
        self.own_row, self.strip = unravel(thread, (split.queries, self.strips))
        self.output_lanes = split.parts(step), split.row_lanes, step.value_depth // 4

    def query(self, row: Index) -> Index:
        """Counted over all heads."""
        step = self.step
        return self.head * step.queries + (self.first_query + row).at_most(step.queries - 1)

    def key(self, place: Index) -> Index:
        return place.at_most(self.step.keys - 1)

    def query_quad(self, row: Index, run: Index) -> str:
        return self.code.shared_quad(row * (self.step.depth // 4 | 1) + run)

    def score_quad(self, row: Index, run: Index) -> str:
        start = self.split.queries * (self.step.depth // 4 | 1)
        return self.code.shared_quad(row * (self.split.chunk | 1) + run + start)

    def word(self, at: Index) -> str:
        return f"words[{self.code.text(at)}]"

    def stage_queries(self) -> None:
        code, split, runs = self.code, self.split, self.step.depth // 4
        with code.loop(pieces(split.queries * runs, split.threads)) as turn:
            item = (turn * split.threads + self.thread).at_most(split.queries * runs - 1)
            row, run = unravel(item, (split.queries, runs))
            values = self.reader.read(self.step.sources[0], (self.query(row) * runs + run) * 4, 4)
            code.line(f"{self.query_quad(row, run)} = {quad(values)};")
        code.barrier()

    def _key_columns(self, keys: list[Index], run: Index) -> list[str]:
        """For each of four depths, a quad of the four keys."""
        step, read = self.step, self.reader.read
        if step.keys_last:
            quads = pieces(step.keys, 4)
            own = divmod(keys[0], 4)[0].at_most(quads - 1)
            lines = [self.head * step.depth + run * 4 + i for i in range(4)]
            return [quad(read(step.sources[1], (line * quads + own) * 4, 4)) for line in lines]
        starts = [(self.head * step.keys + self.key(key)) * step.depth for key in keys]
        loaded = [read(step.sources[1], at + run * 4, 4) for at in starts]
        return [quad(list(each)) for each in zip(*loaded)]

    def scores(self, first_key: Index) -> None:
        code, split, step = self.code, self.split, self.step
        key_lanes = split.threads // split.row_lanes
        key_lane, row_lane = unravel(self.thread, (key_lanes, split.row_lanes))
        rows = [row_lane + i * split.row_lanes for i in range(split.rows)]
        with code.loop(pieces(split.chunk, key_lanes)) as turn:
            run = turn * key_lanes + key_lane
            with code.when(code.is_below(run, split.chunk)):
                run = code.narrowed(run, split.chunk)
                keys = [first_key + run * 4 + i for i in range(4)]
                sums = [code.declare("float4", ZEROS) for _ in rows]
                with code.loop(step.depth // 4, split.unroll) as depth:
                    columns = [code.declare("float4", x) for x in self._key_columns(keys, depth)]
                    for row, total in zip(rows, sums):
                        query = code.declare("float4", self.query_quad(row, depth))
                        for value, column in zip(lanes_of(query), columns):
                            code.line(f"{total} += {value} * {column};")
                for row, total in zip(rows, sums):
                    code.line(
                        f"{self.score_quad(row, run)} = {quad(self._adjusted(row, keys, total))};"
                    )
        code.barrier()

    def _adjusted(self, row: Index, keys: list[Index], total: str) -> list[str]:
        step, reader = self.step, self.reader
        adjusted, start = step.sources[3], self.query(row) * step.keys
        found = in_running_order([adjusted], reader.is_in_memory)
        scores = next(x for x in found if isinstance(x, Scores))
        if step.keys % 4 == 0:
            at = start + divmod(keys[0], 4)[0].at_most(step.keys // 4 - 1) * 4
            reader.bind(scores, at, lanes_of(total))
            values = reader.read(adjusted, at, 4)
        else:
            values = []
            for key, value in zip(keys, lanes_of(total)):
                values.append(self.code.declare("float", _MASKED))
                with self.code.block(""):  # places that were clamped may be equal
                    reader.bind(scores, start + self.key(key), [value])
                    self.code.line(
                        f"{values[-1]} = {reader.read(adjusted, start + self.key(key))[0]};"
                    )
        tests = [self.code.is_below(key, step.keys) for key in keys]
        return [f"({test[0]} ? {x} : {_MASKED})" if test else x for test, x in zip(tests, values)]

    def exponentiate(self, peak: str, total: str) -> None:
        """``peak`` is the row's largest score so far, and ``total`` this strip's sum."""
        code, runs = self.code, self.split.chunk // self.strips
        own = code.declare("float", peak)
        with code.loop(runs, 4) as turn:
            x = code.declare(
                "float4", self.score_quad(self.own_row, turn * self.strips + self.strip)
            )
            code.line(f"{own} = fmax({own}, fmax(fmax({x}.x, {x}.y), fmax({x}.z, {x}.w)));")
        code.line(f"{self.word(self.thread)} = {own};")
        code.barrier()
        with code.loop(self.strips, 8) as other:
            code.line(f"{own} = fmax({own}, {self.word(self.own_row * self.strips + other)});")
        fade = code.declare("float", f"exp({peak} - {own})")
        code.line(f"{peak} = {own};")
        code.line(f"{total} *= {fade};")
        code.line(f"{self.word(self.own_row + self.split.threads)} = {fade};")
        with code.loop(runs, 4) as turn:
            place = self.score_quad(self.own_row, turn * self.strips + self.strip)
            x = code.declare("float4", f"exp({place} - {peak})")
            code.line(f"{place} = {x};")
            code.line(f"{total} += ({x}.x + {x}.y) + ({x}.z + {x}.w);")
        code.barrier()

    def _output_places(self) -> tuple[Index, list[Index], Index]:
        parts, row_lanes, runs = self.output_lanes
        thread = self.thread.at_most(parts * row_lanes * runs - 1)
        part, row_lane, run = unravel(thread, self.output_lanes)
        return part, [row_lane + i * row_lanes for i in range(self.split.rows)], run

    def add_values(self, first_key: Index, sums: list[str]) -> None:
        code, step, parts = self.code, self.step, self.output_lanes[0]
        part, rows, run = self._output_places()
        for row, total in zip(rows, sums):
            code.line(f"{total} *= {self.word(row + self.split.threads)};")
        with code.loop(self.split.chunk // parts, self.split.unroll) as turn:
            key_run, values = turn * parts + part, []
            for i in range(4):
                key = self.head * step.keys + self.key(first_key + key_run * 4 + i)
                loaded = self.reader.read(step.sources[2], key * step.value_depth + run * 4, 4)
                values.append(code.declare("float4", quad(loaded)))
            for row, total in zip(rows, sums):
                shares = code.declare("float4", self.score_quad(row, key_run))
                for share, value in zip(lanes_of(shares), values):
                    code.line(f"{total} += {share} * {value};")
        code.barrier()

    def finish(self, total: str, sums: list[str]) -> None:
        code, split, (parts, _, runs) = self.code, self.split, self.output_lanes
        shape = parts, split.queries, runs
        part, rows, run = self._output_places()
        for row, own in zip(rows, sums):
            code.line(f"{code.shared_quad(ravel([part, row, run], shape))} = {own};")
        code.line(f"{self.word(self.thread)} = {total};")
        code.barrier()
        with code.loop(pieces(split.queries * runs, split.threads)) as turn:
            item = (turn * split.threads + self.thread).at_most(split.queries * runs - 1)
            row, run = unravel(item, shape[1:])
            result, divisor = code.declare("float4", ZEROS), code.declare("float", "0.0f")
            with code.loop(parts, 8) as part:
                code.line(f"{result} += {code.shared_quad(ravel([part, row, run], shape))};")
            with code.loop(self.strips, 8) as strip:
                code.line(f"{divisor} += {self.word(row * self.strips + strip)};")
            code.line(f"{result} *= 1.0f / {divisor};")
            query = self.first_query + row
            with code.when(code.is_below(query, self.step.queries)):
                at = (self.query(row) * runs + run) * 4
                self.reader.bind(self.step, at, lanes_of(result))
                self.reader.finish(at, 4)


def attention_kernel(step: Attention, split: Split) -> Kernel:
    def write(reader: Reader, group: Index, thread: Index) -> None:
        code, writer = reader.code, _Writer(step, split, reader, group, thread)
        code.use_shared(*split.shared(step))
        writer.stage_queries()
        peak, total = code.declare("float", _LOWEST), code.declare("float", "0.0f")
        sums = [code.declare("float4", ZEROS) for _ in range(split.rows)]
        with code.loop(pieces(step.keys, 4 * split.chunk)) as chunk:
            writer.scores(chunk * (4 * split.chunk))
            writer.exponentiate(peak, total)
            writer.add_values(chunk * (4 * split.chunk), sums)
        writer.finish(total, sums)

    groups = step.heads * pieces(step.queries, split.queries)
    work = step.heads * step.queries * step.keys * (step.depth + step.value_depth)
    return Kernel(f"attention {split}", groups, split.threads, write, True, work)
