"""Decides which kernels share a launch, and fits each to its share of the GPU."""

from __future__ import annotations

import collections
import dataclasses
import math
from typing import Mapping, Sequence

from ..graph.steps import Apply, Attention, Merge, Product, Reduce, Scan, Step
from .attention import attention_kernel, choose_split
from .expression import expression_kernel
from .grid import Kernel, pieces
from .hardware import Hardware
from .pairs import Pair
from .product import product_kernel
from .rows import row_kernel, scan_kernel
from .schedule import Schedule
from .sorting import merge_kernel
from .tile_choice import choose_tile

_MOST_SIDE_BY_SIDE = 4


def side_by_side(
    schedule: Schedule, pairs: Mapping[Step, Pair], hardware: Hardware
) -> list[list[Step]]:
    """Kernels that do not wait for each other share a launch. A pair goes by its second step."""
    levels: dict[Step, int] = collections.defaultdict(int)
    needed: dict[Step, int] = {}  # the level of each step's first reader
    launches: dict[int, list[list[Step]]] = collections.defaultdict(list)
    seconds = {pair.first: second for second, pair in pairs.items()}
    made: dict[Step, list[Step]] = {}  # by each kernel
    for step in schedule.roots():
        made.setdefault(seconds.get(step, step), []).append(step)
    reads = {root: [x for step in made[root] for x in schedule.buffers_of(step)] for root in made}

    def fit_together(roots: list[Step]) -> bool:
        buffers = len({step for root in roots for step in (*made[root], *reads[root])}) + 1
        few = len(roots) <= _MOST_SIDE_BY_SIDE and buffers < min(hardware.most_buffers, 12)
        # An attention updates shared memory in place, so no thread may repeat another's work.
        alone = any(isinstance(schedule.heavy_step(root), Attention) for root in roots)
        return few and not alone

    for root, sources in reads.items():
        level = 1 + max((levels[source] for source in sources), default=0)
        levels.update(dict.fromkeys(made[root], level))
        for source in set(sources) - set(made[root]):
            needed[source] = min(needed.get(source, level), level)
    for root in reads:
        # One that finds no room may wait, until the last level before it is needed.
        level, end = levels[root], min(needed.get(step, math.inf) for step in made[root])
        later = [x for x in sorted(launches, reverse=True) if level < x < end and launches[level]]
        choices = (roots for x in (level, *later) for roots in launches[x])
        others = next((roots for roots in choices if fit_together([*roots, root])), None)
        if others:
            others.append(root)
        else:
            launches[level].append([root])
    return [roots for level in sorted(launches) for roots in launches[level]]


def _kernel_for(root: Step, schedule: Schedule, hardware: Hardware) -> Kernel:
    heavy = schedule.heavy_step(root)
    if isinstance(heavy, Product):
        right = heavy.sources[1]
        costly_right = isinstance(right, Apply) and right not in schedule.stored
        tile = choose_tile(heavy, schedule.left_side(heavy), costly_right, hardware)
        return product_kernel(heavy, tile)
    if isinstance(heavy, Attention):
        split = choose_split(heavy, hardware)
        assert split, "or it would not have been fused"
        return attention_kernel(heavy, split)
    if isinstance(heavy, Reduce):
        return row_kernel(root, schedule.tails[root], hardware)
    if isinstance(heavy, Scan):
        return scan_kernel(heavy, hardware)
    if isinstance(heavy, Merge):
        return merge_kernel(heavy, hardware)
    return expression_kernel(root, schedule.stored, hardware)


def _cores_for(root: Step, roots: Sequence[Step], schedule: Schedule, cores: int) -> int:
    """A product shares them with those beside it that are at least half its size."""

    def work(step: Step) -> int:
        heavy = schedule.heavy_step(step)
        return heavy.work if isinstance(heavy, Product) else 0

    return pieces(cores, sum(2 * work(x) >= work(root) for x in roots)) if work(root) else cores


def kernels_for(
    roots: Sequence[Step], schedule: Schedule, pairs: Mapping[Step, Pair], hardware: Hardware
) -> list[Kernel]:
    """All get the threads of the widest, so they are laid out again.

    Products that are equal and the widest stay as they are: a norm beside them needs little.
    """

    def kernel(root: Step, device: Hardware) -> Kernel:
        if root in pairs:
            return pairs[root].kernel
        cores = _cores_for(root, roots, schedule, hardware.cores)
        return _kernel_for(root, schedule, dataclasses.replace(device, cores=cores))

    kernels = [kernel(root, hardware) for root in roots]
    if len(roots) == 1:
        return kernels
    heavies = [schedule.heavy_step(root) for root in roots]
    threads = max(x.threads for x in kernels)
    wide = dataclasses.replace(hardware, least_threads=threads, most_threads=threads)
    others = [x for x, heavy in zip(kernels, heavies) if not isinstance(heavy, Reduce)]
    differ = len({(x.name, x.groups) for x in others}) > 1
    for place, (root, heavy) in enumerate(zip(roots, heavies)):
        if isinstance(heavy, Reduce):
            kernels[place] = kernel(root, dataclasses.replace(hardware, least_threads=threads))
        elif isinstance(heavy, Product) and (differ or kernels[place].threads < threads):
            kernels[place] = kernel(root, wide)
    return kernels
