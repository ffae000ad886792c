"""Decides which steps are stored. Each of those gets a kernel; the rest are computed when read."""

from __future__ import annotations

import collections
import heapq
import math
from typing import Dict, Iterable

from ..graph.steps import (
    Apply,
    Attention,
    Gather,
    Input,
    Join,
    Merge,
    Move,
    Pad,
    Product,
    Reduce,
    Scan,
    Scores,
    Step,
    StepGraph,
    View,
    Window,
    in_running_order,
    is_function,
)
from ..graph.sums import is_spread
from .bus import is_a_small_inputs_copy
from .functions import SLOW
from .hardware import Hardware
from .tiles import MOST_STAGED_TERMS, Left

_HEAVY = (Product, Attention, Reduce, Scan, Merge)  # each needs a kind of kernel of its own
_LONGEST_TAIL, _MOST_TAIL_OPERANDS = 48, 4
_LONGEST_EXPRESSION = 160
_LAUNCH_COST = 15_000  # in operations, for each core
_MOST_STAGED_WORK = 300_000  # multiply-adds for each core, as a staged product has no chunks
_MANY_READINGS = 8  # of each value, from which a copy costs less than branches
# Of a small input's values. Cores that read one place across the bus take turns, for up to 20
# microseconds. The first launch has some time for that, as the GPU waits for the host after it.
_MOST_BUS_READINGS, _MOST_EARLY_BUS_READINGS = 1 << 10, 1 << 18

Readings = Dict[object, float]  # how often each value is computed, by who asks and from where


def _has_quads(view: View) -> bool:
    return view.strides[-1] == 1 and view.shape[-1] % 4 == 0


def _can_follow(step: Step, heavy: Step) -> bool:
    """Whether the kernel of ``heavy`` has at hand all the values of it that ``step`` needs."""
    if isinstance(step, Apply):  # a copy is there to give values another order of stores
        return (
            isinstance(heavy, Reduce) if step.function == "copy" else not isinstance(heavy, Merge)
        )
    if not isinstance(heavy, Reduce):
        return False
    if isinstance(step, Reduce):
        return (step.size, step.length, step.inner) == (heavy.size, heavy.length, heavy.inner)
    return is_spread(step, heavy)


class Schedule:
    """Without ``fuse``, the result of every node is stored."""

    def __init__(self, graph: StepGraph, hardware: Hardware, fuse: bool) -> None:
        self._hardware, self._users = hardware, graph.users()
        self._places = {step: place for place, step in enumerate(self._users)}
        self.stored: set[Step] = set(graph.outputs.values())
        self.tails: dict[Step, list[Step]] = {}  # by the stored step: from the heavy one to it
        self._fixed: set[Step] = set()  # functions of constants alone, such as packed weights
        self._on_the_bus: set[Step] = set()  # functions of those and of a card's small inputs
        self._inside: set[Step] = set()  # what must stay inside the kernel that computes it
        self._depths: dict[Step, int] = {}  # how many kernels in a row it takes to get there
        self._product_depths: dict[Step, int] = {}  # of the last product whose tail it could be
        self._survey()
        self._measure_depths()
        seen = graph.tensors.values() if not fuse else ()
        self._store(seen)
        # The check must be able to read these back.
        self.watched = {x for t in graph.before_jumps for x in _under_moves(graph.tensors[t])}
        self._store(self.watched)
        self._grow_tails()
        if not hardware.cooperative:
            self._store_padding()
            self._store_guarded_matrices()
        self._store_what_is_read_often()
        self._cut_long_expressions()

    def _survey(self) -> None:
        for step in self._users:
            if isinstance(step, Window):
                self._inside.add(step.sources[0])
            if isinstance(step, Scores) or (
                isinstance(step, Apply) and any(map(self._is_of_scores, step.sources))
            ):
                self._inside.add(step)
            elif not isinstance(step, (Input, *_HEAVY)) and self._fixed.issuperset(step.sources):
                self._fixed.add(step)
            elif is_a_small_inputs_copy(step) or self._reads_only_the_bus(step):
                self._on_the_bus.add(step)

    def _reads_only_the_bus(self, step: Step) -> bool:
        is_light = not isinstance(step, (Input, Window, *_HEAVY))
        return is_light and all(x in self._on_the_bus or x in self._fixed for x in step.sources)

    def _measure_depths(self) -> None:
        for step in self._users:
            before = max((self._depths[source] for source in step.sources), default=0)
            self._depths[step] = before + isinstance(step, (*_HEAVY, Window))
            if isinstance(step, Apply):
                self._product_depths[step] = max(self._product_depths[x] for x in step.sources)
            else:
                self._product_depths[step] = self._depths[step] if isinstance(step, Product) else 0

    def _is_of_scores(self, step: Step) -> bool:
        return step in self._inside and not any(isinstance(u, Window) for u in self._users[step])

    def _store(self, steps: Iterable[Step]) -> None:
        self.stored.update(step for step in steps if self._can_store(step))

    def _can_store(self, step: Step) -> bool:
        barred = step in self._inside or step in self._fixed or isinstance(step, Input)
        return step in self._users and not barred

    def roots(self) -> list[Step]:
        return [step for step in self._users if step in self.stored]

    def heavy_step(self, root: Step) -> Step:
        """The one that decides its kind of kernel."""
        return self.tails.get(root, [root])[0]

    def expression_of(self, root: Step) -> list[Step]:
        """All that is computed to read ``root``, and the buffers and constants at its ends."""
        return in_running_order([root], self.stored.__contains__)

    def buffers_of(self, root: Step) -> list[Step]:
        steps = self.expression_of(root)[:-1]
        return [step for step in steps if step in self.stored or isinstance(step, Input)]

    def has_window(self, step: Step) -> bool:
        steps = () if step in self.stored else self.expression_of(step)
        return any(isinstance(x, Window) and x not in self.stored for x in steps)

    def _grow_tails(self) -> None:
        """A row's first reduction goes first. Where two kernels meet, the later gets the sum."""
        heavies = [step for step in self._users if isinstance(step, _HEAVY)]
        heavies.sort(key=lambda x: (0, 0) if isinstance(x, Reduce) else (1, -self._depths[x]))
        taken: set[Step] = set()
        for heavy in heavies:
            if heavy not in taken:
                tail = self._tail_of(heavy, taken)
                taken.update(tail)
                self._inside.update(tail[:-1])
                self.stored.add(tail[-1])
                self.tails[tail[-1]] = tail

    def _tail_of(self, heavy: Step, taken: set[Step]) -> list[Step]:
        """The longest run of steps after it of which only the last is needed elsewhere."""
        tail, longest, operands = [heavy], 1, set()
        waiting: list[tuple[int, Step]] = []
        while tail[-1] not in self.stored and len(tail) < _LONGEST_TAIL:
            for user in self._users[tail[-1]]:
                if (self._places[user], user) not in waiting:
                    heapq.heappush(waiting, (self._places[user], user))
            _, step = heapq.heappop(waiting)
            operands.update(set(step.sources) - set(tail) - self._fixed)
            if step in taken or step in self._inside or len(operands) > _MOST_TAIL_OPERANDS:
                break
            waits = isinstance(heavy, Reduce) and self._product_depths[step] > self._depths[heavy]
            if waits or not _can_follow(step, heavy):
                break
            tail.append(step)
            if not waiting and not isinstance(step, View):
                longest = len(tail)
        return tail[:longest]

    def is_staged(self, product: Product) -> bool:
        """Whether its left side is computed first, into shared memory."""
        terms = product.terms
        fits = len(terms) == 1 and terms[0] % 4 == 0 and terms[0] <= MOST_STAGED_TERMS
        fits &= 8 * terms[0] <= self._hardware.shared_bytes and not product.norm
        fits &= product.work <= _MOST_STAGED_WORK * self._hardware.cores
        return self._hardware.cooperative and fits and self.has_window(product.sources[0])

    def left_side(self, product: Product) -> Left:
        if self.is_staged(product):
            return Left.STAGED
        left = product.sources[0]
        steps = () if left in self.stored else self.expression_of(left)
        moves = [x for x in steps if isinstance(x, Move) and x not in self.stored]
        if any(isinstance(x, View) and x.strides[-1] and not _has_quads(x) for x in moves):
            return Left.SCATTERED
        return Left.GUARDED if any(isinstance(x, (Pad, Join)) for x in moves) else Left.PLAIN

    def _fits(self, copy: Step) -> bool:
        return 8 * copy.size <= self._hardware.buffer_bytes  # with room to spare

    def _store_padding(self) -> None:
        """On a board, a padded copy costs less than a wide convolution's tests at each tap."""
        for step in self._users:
            if isinstance(step, Product) and step.columns >= 16:
                taps = step.sources[0]
                if isinstance(taps, View) and taps.size > taps.sources[0].size:
                    self._store(x for x in taps.sources if isinstance(x, Pad) and self._fits(x))

    def _store_guarded_matrices(self) -> None:
        """Likewise for a padded or joined side of a product that has no taps."""
        for step in self._users:
            if not isinstance(step, Product) or math.prod(step.terms[:-1]) > 1:
                continue
            for place, side in enumerate(step.sources):
                read_often = self._reuse(step, place) >= _MANY_READINGS
                if isinstance(side, (Pad, Join)) and read_often and self._fits(side):
                    self._store([side])

    def _reuse(self, step: Step, place: int) -> float:
        """How often a step reads each value of one of its sources."""
        source = step.sources[place]
        if isinstance(step, Product):
            if place == 0 and self.is_staged(step):
                return 1
            return max((step.columns / 8, step.rows / 4)[place], 1.5)
        if isinstance(step, Attention):
            return max(step.queries / 16, 1.5) if place in (1, 2) else 1
        if isinstance(step, Merge):
            return step.runs
        return step.size / source.size if isinstance(step, (View, Gather)) else 1

    def _is_read_late(self, step: Step) -> bool:
        """Whether a kernel would compute it that needs more than the small inputs."""
        waiting = [step]
        seen: set[Step] = set()
        while waiting:
            users = set(self._users[waiting.pop()]) - seen
            if not users <= self._on_the_bus:
                return True
            seen |= users
            waiting += users - self.stored
        return False

    def _is_worth_storing(self, step: Step, readings: float) -> bool:
        if readings < 1.01 or isinstance(step, Move) or not self._can_store(step):
            return False
        is_late = step in self._on_the_bus and self._is_read_late(step)
        if is_late or is_a_small_inputs_copy(step):
            most = _MOST_BUS_READINGS if is_late else _MOST_EARLY_BUS_READINGS
            return readings * step.size > most
        if self.has_window(step) or is_function(step, "copy"):
            return True
        if (
            isinstance(step, Gather)
            and step.sources[1] in self._fixed
            and self._hardware.cooperative
        ):
            return False  # as good as a move
        steps = [x for x in self.expression_of(step) if x not in self._fixed]
        cost = sum(8 if isinstance(x, Apply) and x.function in SLOW else 1 for x in steps)
        saved = (readings - 1) * (cost - 1) - 4
        return saved * step.size > _LAUNCH_COST * self._hardware.cores

    def _store_what_is_read_often(self) -> None:
        asked: dict[Step, Readings] = collections.defaultdict(dict)
        for step in reversed(list(self._users)):
            if step not in self.stored and self._is_worth_storing(step, sum(asked[step].values())):
                self.stored.add(step)
            own: Readings = {step: 1} if step in self.stored else asked[step]
            # A kernel computes its heavy step once, however often its tail reads it.
            count = 1 if isinstance(step, _HEAVY) else sum(own.values())
            for place, source in enumerate(step.sources):
                if isinstance(step, Apply):  # reads of one place are shared
                    asked[source].update(own)
                else:
                    asked[source][step, place] = count * self._reuse(step, place)

    def _length(self, root: Step, known: dict[Step, int]) -> int:
        """Roughly, the statements that it takes to read one value."""
        if root not in known:
            if isinstance(root, Apply):
                found = in_running_order(
                    [root], lambda x: x in self.stored or not isinstance(x, Apply)
                )
                parts = [
                    x for x in found if not isinstance(x, Apply) or x is root or x in self.stored
                ]
                known[root] = len(found) + sum(self._lazy_length(x, known) for x in parts[:-1])
            else:
                copies = min(root.width, 7) if isinstance(root, Window) else 1
                known[root] = 1 + copies * sum(self._lazy_length(x, known) for x in root.sources)
        return known[root]

    def _lazy_length(self, step: Step, known: dict[Step, int]) -> int:
        is_one_load = isinstance(step, View) and step.sources[0].size <= 4 and step in self._fixed
        is_made_elsewhere = step in self.stored or isinstance(step, _HEAVY)
        return 0 if is_one_load or is_made_elsewhere else self._length(step, known)

    def _cuts_below(self, root: Step) -> list[Step]:
        """The nearest steps that could be stored, and that are no larger than what they read."""

        def is_cut(step: Step) -> bool:
            swells = isinstance(step, View) and step.size > step.sources[0].size
            return step in self.stored or (self._can_store(step) and not swells)

        found = in_running_order([root], is_cut)[:-1]
        return [step for step in found if is_cut(step) and step not in self.stored]

    def _cut_long_expressions(self) -> None:
        most_inputs = self._hardware.most_buffers - 2  # beside the result and the constants
        known: dict[Step, int] = {}
        for step in self._users:
            while step.sources:
                too_wide = len(self.buffers_of(step)) > most_inputs
                too_long = self._length(step, known) > _LONGEST_EXPRESSION
                cuts = self._cuts_below(step) if too_wide or too_long else []
                if not cuts:
                    break
                if too_wide:
                    self.stored.add(max(cuts, key=lambda cut: len(self.buffers_of(cut))))
                else:
                    self.stored.add(max(cuts, key=lambda cut: self._length(cut, known)))
                known.clear()


def _under_moves(step: Step) -> list[Step]:
    if not isinstance(step, Move):
        return [step]
    found = in_running_order([step], lambda x: not isinstance(x, Move))
    return [x for x in found if not isinstance(x, Move)]
