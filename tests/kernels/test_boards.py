"""How the lone threads of a board share out their work."""

import numpy as np
import pytest

import tflite_gpu_cffi as tg

from ..graphs import Graph, assert_close, constant, ints
from ..sweep.disguises import disguised
from .test_fusions import launches_of


def values_for_a_thread(case):
    launch = launches_of(case, "board")[-1]
    return case.expected[0].size / (launch.groups[0] * launch.threads)


@pytest.mark.parametrize("width", [7, 13, 19])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_thread_takes_several_windows_of_a_row_whose_length_is_prime(width, stride):
    graph = Graph()
    y = graph.depthwise(graph.input([1, 16, width * stride, 64]), stride=stride)
    assert values_for_a_thread(graph.case(y)) > 8  # a window has 4


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("channels", [3, 11, 17, 21, 150])
def test_a_thread_resizes_several_channels_however_many_there_are(channels, precision):
    graph = Graph()
    y = graph.op("RESIZE_BILINEAR", [graph.input([1, 5, 6, channels]), ints([33, 35])])
    assert values_for_a_thread(graph.case(y)) > 2.5
    case = graph.case(y, graph.op("ARG_MAX", [y, ints(1)], "ArgMax", dtype=np.int32, output_type=2))
    model = tg.load(case.content, backend="opengl", precision=precision, verify=False)
    assert np.abs(model(*case.inputs)[0] - case.expected[0]).max() < 2e-3


def launch_with_int8_weights(packed):
    graph = Graph()
    levels = graph.numbers.integers(-127, 128, (16, 64))
    weights = constant(levels / 64)
    weights.packed = constant(levels, np.int8, quantization=([1 / 64], [0]))
    case = graph.case(graph.op("FULLY_CONNECTED", [graph.input([128, 64]), weights, None]))
    with disguised("board", packed), tg.load(case.content, backend="opengl") as model:
        assert_close(model(*case.inputs), case.expected)
        (launch,) = model._session.first.program._launches
    return launch


@pytest.mark.parametrize(("packed", "tile"), [(False, "2x8"), (True, "4x4")])
def test_packed_weights_are_unpacked_once_for_four_rows(packed, tile):
    assert launch_with_int8_weights(packed).name.startswith(f"product {tile}")


def test_unpacking_counts_towards_the_work_that_limits_a_batch():
    plain, packed = map(launch_with_int8_weights, (False, True))
    assert packed.statements > 1.5 * plain.statements  # as a Pi's instructions are


def test_a_first_layer_reads_a_padded_copy_that_is_made_pixel_by_pixel():
    graph = Graph()
    copy, product = launches_of(
        graph.case(graph.conv(graph.input([1, 30, 30, 3]), 16, 3)), "itself"
    )
    assert copy.groups[0] * copy.threads == 32 * 32
    assert "if (" not in product.source
