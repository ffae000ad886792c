"""The tiles that a product may get: that they fill the GPU, and that each one is right."""

import math
import random

import pytest

from tflite_gpu_cffi.kernels import sharing
from tflite_gpu_cffi.kernels.hardware import Hardware
from tflite_gpu_cffi.kernels.tile_choice import ranked
from tflite_gpu_cffi.kernels.tiles import Left, Sizes, Tile, sizes_of

from ..graphs import Graph
from .test_fusions import launches_of


@pytest.mark.parametrize("cores", [46, 84, 132])
@pytest.mark.parametrize("rows", [257, 784, 1500])
def test_a_large_product_leaves_few_cores_idle(cores, rows):
    sizes = Sizes(1, rows, (1536,), 384)
    tile = ranked(sizes, Left.PLAIN, Hardware("opengl", cores, True, 1024, 48 << 10))[0]
    rounds = math.ceil(math.prod(tile.groups_for(sizes)) / cores)
    covered = rounds * cores * tile.group_rows * 4 * tile.group_quads
    assert rows * 384 / covered > 0.85


@pytest.mark.parametrize("seed", range(8))
def test_any_tile_with_chunks_is_right_where_it_overhangs(seed, monkeypatch):
    def any_tile(product, left, _, hardware):
        return random.Random(seed).choice(ranked(sizes_of(product), left, hardware))

    monkeypatch.setattr(sharing, "choose_tile", any_tile)
    graph = Graph()
    case = graph.case(graph.conv(graph.input([1, 11, 13, 32]), 92, 3))
    assert "terms a turn" in launches_of(case)[-1].name


def test_a_product_beside_a_wider_one_puts_its_spare_threads_to_use():
    graph = Graph()
    deep = graph.conv(graph.input([1, 28, 28, 64]), 64, 3)
    shallow = graph.conv(graph.input([1, 40, 40, 16]), 16)

    def groups(*outputs):
        launches = launches_of(graph.case(*outputs), "card")
        (launch,) = [x for x in launches if "product" in x.name]
        return launch.groups[0]

    assert groups(deep, shallow) - groups(deep) <= groups(shallow) / 2
    larger = graph.conv(graph.input([1, 56, 56, 16]), 16)
    assert groups(deep, larger) < 0.75 * (groups(deep) + groups(larger))


@pytest.mark.parametrize("channels", [664, 2036])
def test_a_wide_depthwise_convolution_fits_before_a_narrow_one(channels):
    graph = Graph()
    y = graph.depthwise(graph.input([1, 10, 10, channels]))
    (launch,) = launches_of(graph.case(graph.conv(y, 3)))
    assert "staged" in launch.name


def test_many_parts_add_up_right_though_spare_threads_repeat_the_last_one(monkeypatch):
    def tile(product, *_):
        return Tile(4, 1, 1, 2, (16,), 1) if product.columns == 8 else Tile(1, 1, 32, 8, (1,), 1)

    monkeypatch.setattr(sharing, "choose_tile", tile)
    graph = Graph()
    x = graph.input([1, 6, 6, 64])
    (launch,) = launches_of(graph.case(graph.conv(x, 8), graph.conv(x, 32)))
    assert "16x1x2" in launch.name and launch.threads == 256
