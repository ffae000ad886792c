"""Times each kernel of a model by itself: python -m benchmarks.kernels BACKEND MODEL...

A MODEL is a file, or an op's name, which stands for the largest of the sweep's first cases with
that op.
"""

import argparse
import random
from pathlib import Path
from unittest import mock

import tflite_gpu_cffi as tg
from tests.sweep.cases import random_case
from tflite_gpu_cffi.delegate.gpu import open_gpu
from tflite_gpu_cffi.devices.choice import open_context
from tflite_gpu_cffi.graph.lowering import refusals
from tflite_gpu_cffi.graph.ops.operands import Target
from tflite_gpu_cffi.graph.ops.table import OPS
from tflite_gpu_cffi.graph.steps import Product
from tflite_gpu_cffi.kernels import launches, sharing, tile_choice, tiles
from tflite_gpu_cffi.kernels.pipeline import list_launches
from tflite_gpu_cffi.kernels.schedule import Schedule
from tflite_gpu_cffi.model.session import Session, SessionSettings
from tflite_gpu_cffi.proxy.gpu_delegate import resolve

from .launch_timer import LaunchTimer


def content_of(name):
    if name not in OPS:
        return Path(name).read_bytes()
    cases = (random_case(random.Random(seed)) for seed in range(1500))
    return max((c for c in cases if name in c.ops), key=lambda c: c.values[-1].size).content


def listing_of(name, hardware):
    graphs = []
    with Session(SessionSettings(name, content_of(name)), plain=True, inspect=graphs.append):
        left = refusals(graphs[0], Target())
        return list_launches(
            graphs[0], [i for i in graphs[0].nodes if i not in left], hardware, True
        )


def open_device(backend):
    options = tg.Options(force_backend=backend, cache=False)
    library, device = resolve(options)
    return open_gpu(library, open_context(device, any_thread=True), options)


def show(timer, some):
    times = timer.microseconds(some)
    for launch, us in zip(some, times):
        grid = f"{launch.groups[0] * launch.groups[1]} x {launch.threads}"
        print(f"{us:8.1f} us {launch.work / 1e6:8.1f} M {grid:>12}  {launch.name}")
    return sum(times)


def show_tiles(timer, listing, count):
    """Each kind of product, with the tiles that the cost model likes best, in its order."""
    schedule, seen = Schedule(listing.graph, listing.hardware, fuse=True), set()
    writer = launches.LaunchWriter(listing.graph, schedule, listing.hardware, {}, ())
    writer.buffers.update(listing.buffers)
    for root, (step, *_) in schedule.tails.items():
        if isinstance(step, Product) and repr(step) not in seen:
            seen.add(repr(step))
            sizes, left = tiles.sizes_of(step), schedule.left_side(step)
            ranked = tile_choice.ranked(sizes, left, listing.hardware)[:count]
            with mock.patch.object(sharing, "choose_tile", side_effect=ranked):
                print(step)
                show(timer, [writer.launch([root]) for _ in ranked])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--tiles", type=int, help="time this many tiles for each product")
    arguments = parser.parse_args()
    gpu = open_device(arguments.backend)
    timer = LaunchTimer(gpu)
    for name in arguments.models:
        listing = listing_of(name, gpu.hardware)
        print(f"{name}: {len(listing.launches)} launches")
        if arguments.tiles:
            show_tiles(timer, listing, arguments.tiles)
        else:
            print(f"{show(timer, listing.launches):8.1f} us in all")


if __name__ == "__main__":
    main()
