"""Two small products in one launch, where each row of the second needs only that row of the first.

That is a convolution and the 1x1 convolution after it. A group computes whole rows of the first,
and hands them to the second in shared memory.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from ..graph.steps import Apply, Join, Product, Step
from .grid import Kernel
from .hardware import Hardware
from .index import Index
from .product import product_kernel
from .reads import Reader
from .schedule import Schedule
from .tile_choice import choose_tiles_for_a_pair
from .tiles import Tile, sizes_of


@dataclass(frozen=True)
class Pair:
    first: Step  # the stored step at the end of the first product's tail
    products: tuple[Product, Product]
    tiles: tuple[Tile, Tile]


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


def _pair_of(first: Step, second: Step, schedule: Schedule, hardware: Hardware) -> Pair | None:
    one, other = _product_of(first, schedule), _product_of(second, schedule)
    if not one or not other or one.rows != other.rows or first.integer:
        return None
    if schedule.is_staged(other) or not _reads_by_rows(second, first, one.rows, schedule):
        return None
    buffers = {*schedule.buffers_of(first), *schedule.buffers_of(second), second}
    if len(buffers) >= hardware.most_buffers:
        return None
    sides = [(sizes_of(product), schedule.left_side(product)) for product in (one, other)]
    tiles = choose_tiles_for_a_pair(*sides, hardware)
    return Pair(first, (one, other), tiles) if tiles else None


def find_pairs(schedule: Schedule, hardware: Hardware) -> dict[Step, Pair]:
    """By the second one's stored step. All else that it reads is made before the first."""
    places = {root: place for place, root in enumerate(schedule.roots())}
    pairs: dict[Step, Pair] = {}
    taken = set(schedule.watched)
    for second in places:
        made = [step for step in schedule.buffers_of(second) if step in places]
        first = max(made, key=places.__getitem__, default=None)
        pair = first and first not in taken and _pair_of(first, second, schedule, hardware)
        if pair:
            pairs[second] = pair
            taken.update((pair.first, second))
    return pairs


def pair_kernel(pair: Pair) -> Kernel:
    kernels = [product_kernel(*both) for both in zip(pair.products, pair.tiles)]
    values = pair.tiles[0].group_rows * pair.products[0].columns
    threads = max(kernel.threads for kernel in kernels)

    def write(reader: Reader, group: Index, thread: Index) -> None:
        reader.code.use_shared(words=values)
        reader = dataclasses.replace(reader, handed_on={pair.first: group * values})
        with reader.code.block(""):  # so that what it remembers ends with it
            own = thread.at_most(kernels[0].threads - 1)
            kernels[0].write(dataclasses.replace(reader, root=pair.first), group, own)
        reader.code.barrier()
        kernels[1].write(reader, group, thread.at_most(kernels[1].threads - 1))

    name = ", then ".join(kernel.name for kernel in kernels)
    stores_quads = all(kernel.stores_quads for kernel in kernels)
    work = sum(kernel.work for kernel in kernels)
    return Kernel(name, kernels[0].groups, threads, write, stores_quads, work)
