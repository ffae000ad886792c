"""Two small layers in one kernel, whose groups hand values on in shared memory.

That is a product and the 1x1 convolution after it, which needs only a group's own rows. Or it is a
window and the pool over all its pixels, which needs only a group's own channels.
"""

from __future__ import annotations

import collections
import dataclasses
from dataclasses import dataclass
from typing import Mapping, Sequence

from ..graph.steps import Apply, Join, Product, Reduce, Step
from .expression import window_of
from .grid import Kernel
from .hardware import Hardware
from .index import Index
from .pair_tiles import choose_tiles_for_a_pair
from .product import product_kernel
from .reads import Reader
from .schedule import Schedule
from .tall_windows import is_tall, pooled_window_kernel
from .tiles import Tile, sizes_of


@dataclass(frozen=True)
class Pair:
    first: Step  # the stored step at the end of the first kernel's tail
    kernel: Kernel


def _product_of(root: Step, schedule: Schedule) -> Product | None:
    heavy = schedule.heavy_step(root)
    return heavy if isinstance(heavy, Product) and heavy.batch == 1 else None


def _reads_by_rows(second: Step, first: Step, rows: int, schedule: Schedule) -> bool:
    """Whether each row of ``second`` needs no other row of ``first``."""
    reached = {first}
    for step in schedule.expression_of(second):
        if reached.isdisjoint(step.sources) or (step in schedule.stored and step is not second):
            continue
        if isinstance(step, Product):
            in_its_row = step.sources[1] not in reached
        else:
            in_its_row = isinstance(step, Apply) or (isinstance(step, Join) and step.outer == rows)
        if not in_its_row:
            return False
        reached.add(step)
    return True


def _kernel_for_both(
    first: Step, products: tuple[Product, Product], tiles: tuple[Tile, Tile]
) -> Kernel:
    kernels = [product_kernel(*both) for both in zip(products, tiles)]
    values = tiles[0].group_rows * products[0].columns
    repeats = kernels[1].groups // kernels[0].groups  # with one row, they share out its columns
    threads = max(kernel.threads for kernel in kernels)

    def write(reader: Reader, group: Index, thread: Index) -> None:
        reader.code.use_shared(words=values)
        row_group = divmod(group, repeats)[0]
        reader = dataclasses.replace(reader, handed_on={first: row_group * values})
        with reader.code.block(""):  # so that what it remembers ends with it
            own = thread.at_most(kernels[0].threads - 1)
            kernels[0].write(dataclasses.replace(reader, root=first), row_group, own)
        reader.code.barrier()
        kernels[1].write(reader, group, thread.at_most(kernels[1].threads - 1))

    name = ", then ".join(kernel.name for kernel in kernels)
    stores_quads = all(kernel.stores_quads for kernel in kernels)
    work = sum(kernel.work for kernel in kernels)
    return Kernel(name, kernels[1].groups, threads, write, stores_quads, work)


def _two_products(
    first: Step, second: Step, schedule: Schedule, hardware: Hardware
) -> Kernel | None:
    one, other = _product_of(first, schedule), _product_of(second, schedule)
    if not one or not other or one.rows != other.rows or first.integer:
        return None
    if schedule.is_staged(other) or not _reads_by_rows(second, first, one.rows, schedule):
        return None
    sides = [(sizes_of(product), schedule.left_side(product)) for product in (one, other)]
    tiles = choose_tiles_for_a_pair(*sides, hardware)
    return _kernel_for_both(first, (one, other), tiles) if tiles else None


def _window_and_pool(
    first: Step, second: Step, schedule: Schedule, hardware: Hardware
) -> Kernel | None:
    pool, *tail = schedule.tails.get(second, [second])
    if not isinstance(pool, Reduce) or pool.function.startswith("arg") or first.integer:
        return None
    window = first not in schedule.tails and window_of(first, schedule.stored)
    if not (window and is_tall(window, hardware) and pool.size == pool.inner == window.channels):
        return None
    readers = [x for x in schedule.expression_of(second) if first in x.sources]
    if readers != [pool] or not all(isinstance(x, Apply) and x.size == pool.size for x in tail):
        return None
    return pooled_window_kernel(first, window, pool, hardware)


def _without_idle_ones(
    pairs: Mapping[Step, Pair], reads: Mapping[Step, Sequence[Step]]
) -> dict[Step, Pair]:
    """A pair off the longest path saves no launch, and its halves have better tiles apart."""
    after: dict[Step, int] = collections.defaultdict(int)  # launches that must follow a step's
    for root in reversed(list(reads)):
        for source in reads[root]:
            is_handed_on = root in pairs and pairs[root].first is source
            after[source] = max(after[source], after[root] + (not is_handed_on))
    longest = max(after.values(), default=0)
    levels: dict[Step, int] = collections.defaultdict(int)
    kept = {}
    for root, sources in reads.items():
        levels[root] = 1 + max((levels[source] for source in sources), default=0)
        if root in pairs and levels[root] + after[root] > longest:
            kept[root] = pairs[root]
            levels[root] -= 1
    return kept


def find_pairs(schedule: Schedule, hardware: Hardware) -> dict[Step, Pair]:
    """By the second one's stored step. All else that it reads is made before the first."""
    places = {root: place for place, root in enumerate(schedule.roots())}
    pairs: dict[Step, Pair] = {}
    taken = set(schedule.watched)
    reads = {root: schedule.buffers_of(root) for root in places}
    for second in places:
        made = [step for step in reads[second] if step in places]
        first = max(made, key=places.__getitem__, default=None)
        if not first or first in taken:
            continue
        if len({*reads[first], *reads[second], second}) >= hardware.most_buffers:
            continue
        both = first, second, schedule, hardware
        kernel = _two_products(*both) or _window_and_pool(*both)
        if kernel:
            pairs[second] = Pair(first, kernel)
            taken.update((first, second))
    return _without_idle_ones(pairs, reads)
