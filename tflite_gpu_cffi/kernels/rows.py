"""Row kernels: reductions, with whatever then uses them on the same row, and running sums.

So a softmax or a norm is one launch, however the converter has spelled it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Sequence

from ..graph.steps import Reduce, Scan, Step, View
from ..graph.sums import identity
from ..graph.values import INT32
from .code import MOST_TURNS
from .functions import ctype, expression, number
from .grid import Kernel, pieces, power_of_two_above
from .hardware import Hardware
from .index import Index, ravel, unravel
from .reads import Reader

_THREADS, _THREADS_FOR_A_CORE = 128, 512
_LONGEST_ALONE = 512  # turns, on a GPU whose shared memory is slow
_IN_REGISTERS = 4  # turns that are unrolled, so that a row is loaded once for all passes
_SERIAL = 16  # partial results that one thread combines


@dataclass(frozen=True)
class _Layout:
    """``lanes`` threads share a row. Each takes ``along`` values of it at a time, or one value
    each of ``across`` neighbouring rows."""

    outer: int
    length: int
    inner: int
    along: int
    across: int
    lanes: int
    teams: int  # in a group

    @property
    def turns(self) -> int:
        return pieces(self.length, self.along * self.lanes)

    @property
    def rows(self) -> int:
        return self.outer * self.inner // self.across


def _layout(first: Reduce, passes: int, hardware: Hardware) -> _Layout:
    along = 4 if first.inner == 1 and first.length % 4 == 0 else 1
    across = 4 if first.inner % 4 == 0 else 1
    if hardware.cooperative and first.size <= hardware.cores and not hardware.halves:
        across = min(across, 2)  # which gives twice as many cores a group
    rows, runs = first.size // across, first.length // along
    if hardware.cooperative:
        # Beside a wider kernel, its groups wait for the few cores that are free. So it has fewer.
        turns = 4 if hardware.least_threads > _THREADS else 2
        wanted = max(hardware.cores * _THREADS_FOR_A_CORE // rows, 32 * (along > 1))
        lanes = min(wanted, runs // turns)
    else:
        lanes = pieces(runs, _LONGEST_ALONE) if rows < 1024 else 1
    lanes = max(lanes, pieces(runs * passes * 2, MOST_TURNS))
    few_and_long = hardware.cooperative and rows < hardware.cores // 2 and runs >= 4096
    most = min(hardware.most_threads, 1024 if few_and_long else 256)
    lanes = min(power_of_two_above(lanes), most)
    threads = max(min(_THREADS, most), hardware.least_threads)
    teams = min(max(threads // lanes, 1), power_of_two_above(rows))
    return _Layout(
        first.size // first.inner, first.length, first.inner, along, across, lanes, teams
    )


class _Row:
    """Writes the passes that one team of threads makes over its row."""

    def __init__(
        self, reader: Reader, layout: _Layout, group: Index, thread: Index, unroll: int
    ) -> None:
        self.reader, self.code, self.layout, self.unroll = reader, reader.code, layout, unroll
        if layout.inner == 1:  # neighbouring threads must read neighbouring values
            self.team, self.lane = unravel(thread, (layout.teams, layout.lanes))
        else:
            self.lane, self.team = unravel(thread, (layout.lanes, layout.teams))
        row = (group * layout.teams + self.team).at_most(layout.rows - 1) * layout.across
        self.outer, self.inner = unravel(row, (layout.outer, layout.inner))
        self.row = ravel([self.outer, self.inner], (layout.outer, layout.inner))

    def each_run(self, visit: Callable[[Index, Index, list[str]], None]) -> None:
        """``visit`` gets a flat place, its place in the row, and the tests that it is no repeat."""
        layout = self.layout
        runs, shape = layout.length // layout.along, (layout.outer, layout.length, layout.inner)

        def turn(count: Index | int) -> None:
            run = self.lane + ravel([count, 0], (layout.turns, layout.lanes))
            place = run.at_most(runs - 1) * layout.along
            visit(
                ravel([self.outer, place, self.inner], shape), place, self.code.is_below(run, runs)
            )

        if layout.turns <= min(_IN_REGISTERS, self.unroll):
            for count in range(layout.turns):
                turn(count)
        else:
            with self.code.loop(layout.turns, self.unroll) as index:
                turn(index)

    def reduce(self, step: Reduce) -> None:
        code, layout, source = self.code, self.layout, step.sources[0]
        finds_place = step.function.startswith("arg")
        function = step.function[3:] if finds_place else step.function
        kinds = [source.integer, True] if finds_place else [source.integer]
        starts = [identity(function, source.integer), INT32[1]]

        def fresh() -> list[str]:
            return [code.declare(ctype(k), number(start, k)) for k, start in zip(kinds, starts)]

        def merge(total: Sequence[str], other: Sequence[str]) -> None:
            if not finds_place:
                code.line(f"{total[0]} = {expression(function, kinds[0], total[0], other[0])};")
                return
            better = f"{other[0]} {'>' if function == 'max' else '<'} {total[0]}"
            earlier = f"{other[0]} == {total[0]} && {other[1]} < {total[1]}"
            update = " ".join(f"{name} = {value};" for name, value in zip(total, other))
            code.line(f"if ({better} || ({earlier})) {{ {update} }}")

        totals = [fresh() for _ in range(layout.across)]

        def visit(at: Index, place: Index, is_new: list[str]) -> None:
            values = self.reader.read(source, at, layout.along * layout.across)
            places = [code.text(place + i % layout.along) for i in range(len(values))]
            with code.when(is_new if function in ("add", "mul") else []):
                for i, pair in enumerate(zip(values, places)):
                    merge(totals[i % layout.across], pair)

        self.each_run(visit)
        lanes, serial = layout.lanes, _SERIAL if layout.across == 1 else _SERIAL // 4
        while lanes > 1:
            takers = lanes // serial if lanes > 2 * serial else 1
            totals = self._share(totals, kinds, lanes, takers, fresh, merge)
            lanes = takers
        # A row of NaN has no best place, and the CPU then says 0.
        found = [f"({t[1]} == {INT32[1]} ? 0 : {t[1]})" if finds_place else t[0] for t in totals]
        self.reader.bind(step, self.row, found)

    def _share(
        self,
        totals: list[list[str]],
        kinds: list[bool],
        givers: int,
        takers: int,
        fresh: Callable[[], list[str]],
        merge: Callable[[Sequence[str], Sequence[str]], None],
    ) -> list[list[str]]:
        """Each of the first ``takers`` lanes combines a share of the first ``givers``.

        A last taker stands for all lanes, as each needs the result.
        """
        code, layout = self.code, self.layout
        shape = layout.across, len(kinds), layout.lanes, layout.teams
        code.use_shared(words=layout.across * len(kinds) * layout.lanes * layout.teams)

        def word(row: int, part: int, lane: Index) -> str:
            return f"words[{code.text(ravel([row, part, lane, self.team], shape))}]"

        for row, total in enumerate(totals):
            for part, (integer, value) in enumerate(zip(kinds, total)):
                bits = f"AS_FLOAT({value})" if integer else value
                code.line(f"{word(row, part, self.lane)} = {bits};")
        code.barrier()
        combined = [fresh() for _ in totals]
        is_taker = code.is_below(self.lane, takers) if takers > 1 else []
        with code.when(is_taker), code.loop(givers // takers, self.unroll) as turn:
            lane = turn * takers + divmod(self.lane, takers)[1]
            for row, total in enumerate(combined):
                words = [word(row, part, lane) for part in range(len(kinds))]
                other = [f"AS_INT({w})" if integer else w for w, integer in zip(words, kinds)]
                merge(total, [code.declare(ctype(k), text) for k, text in zip(kinds, other)])
        code.barrier()
        return combined


def row_kernel(root: Step, steps: Sequence[Step], hardware: Hardware) -> Kernel:
    """``steps`` are those from the first reduction to the root, in running order."""
    reductions = [step for step in steps if isinstance(step, Reduce)]
    first = reductions[0]
    layout = _layout(first, len(reductions) + 1, hardware)
    whole_rows = root.size != first.size
    count = layout.across * (layout.along if whole_rows else 1)

    def write(reader: Reader, group: Index, thread: Index) -> None:
        row = _Row(reader, layout, group, thread, unroll=4 if hardware.cooperative else 1)
        for step in steps:
            if isinstance(step, Reduce):
                row.reduce(step)
            elif isinstance(step, View):  # once for the row, and not in each turn
                reader.read(step.sources[0], row.row, layout.across)
        if whole_rows:
            row.each_run(lambda at, *_: reader.finish(at, count))
        else:
            with reader.code.when(reader.code.is_below(row.lane, 1)):
                reader.finish(row.row, count)

    groups, threads = pieces(layout.rows, layout.teams), layout.lanes * layout.teams
    work = first.size * first.length * len(reductions)
    return Kernel("rows", groups, threads, write, count == 4, work)


def scan_kernel(scan: Scan, hardware: Hardware) -> Kernel:
    """A thread for each row, which is short."""
    rows = scan.size // scan.length
    threads = min(64, hardware.most_threads)

    def write(reader: Reader, group: Index, thread: Index) -> None:
        code, shape = reader.code, (rows // scan.inner, scan.length, scan.inner)
        outer, inner = unravel((group * threads + thread).at_most(rows - 1), shape[::2])
        total = code.declare(ctype(scan.integer), number(0, scan.integer))
        with code.loop(scan.length, 4) as place:
            at = ravel([outer, place, inner], shape)
            (value,) = reader.read(scan.sources[0], at)
            code.line(f"{total} = {expression('add', scan.integer, total, value)};")
            reader.bind(scan, at, [total])
            reader.finish(at, 1)

    return Kernel("scan", pieces(rows, threads), threads, write, False, scan.size)
