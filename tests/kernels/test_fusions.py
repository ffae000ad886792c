"""Each fusion, by the launches that it leaves. The sweep holds them to the CPU's answer too."""

import random
import re

import numpy as np
import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.kernels import sharing
from tflite_gpu_cffi.kernels.tiles import Tile

from ..faults import rewriting_driver
from ..graphs import SAME, VALID, Graph, assert_close, ints
from ..sweep.disguises import DISGUISES, disguised
from ..sweep.patterns import attention, wide


def launches_of(case, disguise="jetson", packed=False):
    with disguised(disguise, packed):
        model = tg.load(case.content, backend="opengl", verify=False)
    with model:
        assert_close(model(*case.inputs), case.expected)
        assert model.report.cpu_nodes == 0
        (runner,) = model._session.runners
        return runner.program._launches


def kinds(case, disguise="jetson"):
    return [launch.name.split()[0] for launch in launches_of(case, disguise)]


@pytest.mark.parametrize("disguise", ["jetson", "board"])
def test_a_residual_and_an_activation_are_the_tail_of_a_convolution(disguise):
    graph = Graph()
    x = graph.input([1, 7, 7, 8])
    y = graph.binary("ADD", graph.conv(x, 8, 3), x)
    assert kinds(graph.case(graph.binary("MUL", y, graph.op("LOGISTIC", [y]))), disguise) == [
        "product"
    ]


@pytest.mark.parametrize("disguise", ["jetson", "board"])
def test_a_norm_is_one_launch(disguise):
    graph = Graph()
    x = graph.input([5, 24])
    centred = graph.binary("SUB", x, graph.reduce("MEAN", x, [1], True))
    variance = graph.reduce("MEAN", graph.binary("MUL", centred, centred), [1], True)
    y = graph.binary("MUL", centred, graph.op("RSQRT", [graph.binary("ADD", variance, 1e-5)]))
    assert kinds(graph.case(graph.binary("MUL", y, graph.weights(24))), disguise) == ["rows"]


def test_a_norm_of_rows_that_were_moved_is_one_launch_too():
    graph = Graph()
    x = graph.op("TRANSPOSE", [graph.conv(graph.input([3, 4, 5, 8]), 8), ints([1, 0, 2, 3])])
    centred = graph.binary("SUB", x, graph.reduce("MEAN", x, [3], True))
    y = graph.binary("MUL", centred, graph.reduce("REDUCE_MAX", centred, [3], True))
    assert kinds(graph.case(graph.conv(y, 4))) == ["product", "rows", "product"]


@pytest.mark.parametrize("seed", range(8))
def test_an_attention_is_one_launch(seed):
    graph = Graph()
    found = kinds(graph.case(attention(graph, random.Random(seed), None)))
    assert found in (["attention"], ["attention", "expression"])


def test_scores_that_are_also_an_output_are_not_fused_away():
    graph = Graph()
    y = attention(graph, random.Random(0), None)
    shares = next(made[0] for name, _, made, *_ in graph.nodes if name == "SOFTMAX")
    assert "attention" not in kinds(graph.case(y, shares))


def test_a_depthwise_convolution_is_computed_inside_the_next_one():
    graph = Graph()
    x = graph.depthwise(graph.input([1, 9, 9, 16]))
    (launch,) = launches_of(graph.case(graph.conv(graph.op("RELU6", [x]), 24)))
    assert "staged" in launch.name


def test_a_large_product_reads_a_stored_depthwise_convolution_in_chunks():
    graph = Graph()
    x = graph.depthwise(graph.input([1, 16, 16, 128]))
    window, product = launches_of(graph.case(graph.conv(x, 64)))
    assert "window" in window.name and "terms a turn" in product.name


def test_kernels_that_would_overflow_shared_memory_together_get_a_launch_each(monkeypatch):
    graph = Graph()
    x = graph.input([1, 4, 4, 512])
    case = graph.case(graph.conv(x, 64), graph.reduce("MEAN", graph.input([4096, 8]), [0]))
    monkeypatch.setattr(sharing, "choose_tile", lambda *arguments: Tile(4, 1, 2, 8, (8,), 2))
    (launch,) = launches_of(case)
    less = launch.shared_bytes - 1
    monkeypatch.setitem(DISGUISES["jetson"], "shared_bytes", less)
    assert [x.shared_bytes <= less for x in launches_of(case)] == [True, True]


def test_moves_and_transposes_around_arithmetic_cost_no_launch():
    graph = Graph()
    x = graph.op("TRANSPOSE", [graph.conv(graph.input([1, 6, 6, 4]), 8), ints([0, 3, 1, 2])])
    halves = graph.op("SPLIT", [ints(1), graph.op("TANH", [x])], "Split", 2, num_splits=2)
    x = graph.op("CONCATENATION", halves[::-1], "Concatenation", axis=1)
    x = graph.op("TRANSPOSE", [x, ints([0, 2, 3, 1])])
    assert kinds(graph.case(graph.conv(x, 4))) == ["product", "product"]


def test_a_residual_sum_stays_with_its_product_though_the_residual_was_moved():
    graph = Graph()
    y = graph.op("TRANSPOSE", [graph.conv(graph.input([1, 6, 6, 8]), 8), ints([0, 2, 1, 3])])
    z = graph.binary("ADD", y, graph.conv(y, 8, 3))
    assert kinds(graph.case(z)) == ["product", "product"]


@pytest.mark.parametrize("widths", [(8, 8), (4, 16, 12), (8, 4, 4, 16)])
def test_chunks_of_a_join_are_loaded_without_branches(widths):
    graph = Graph()
    parts = [doubled(graph, graph.input([1, 3, 4, widths[0]]))]
    parts += [graph.input([1, 6, 8, width]) for width in widths[1:]]
    joined = graph.op("CONCATENATION", parts, "Concatenation", axis=3)
    (launch,) = launches_of(graph.case(graph.conv(joined, 32)), "eager")
    assert "terms a turn" in launch.name and "else" not in launch.source


def test_kernels_that_do_not_wait_for_each_other_share_a_launch():
    graph = Graph()
    x = graph.input([1, 6, 6, 4])
    (launch,) = launches_of(graph.case(graph.conv(x, 8), graph.conv(x, 4, 3)))
    assert launch.name.count("product") == 2


def test_a_kernel_that_finds_no_room_joins_a_later_launch_before_it_is_needed():
    graph = Graph()
    q, k, v = (graph.input([2, 16, 8]) for _ in range(3))
    scores = graph.op("BATCH_MATMUL", [q, k], "BatchMatMul", adj_y=True)
    shares = graph.op("SOFTMAX", [scores], "Softmax", beta=1)
    totals = graph.reduce("SUM", graph.op("BATCH_MATMUL", [shares, v], "BatchMatMul"), [1])
    y = graph.binary("MUL", graph.reduce("SUM", totals, [0]), graph.reduce("REDUCE_MAX", q, [0, 1]))
    names = [launch.name for launch in launches_of(graph.case(y))]
    assert names[1:] == ["rows | rows", "rows"]


def test_groups_that_pass_different_barriers_fill_whole_sets_of_lanes():
    graph = Graph()
    y = graph.conv(graph.input([1, 7, 6, 20]), 36)
    assert launches_of(graph.case(y))[0].threads % 16
    (launch,) = launches_of(graph.case(y, graph.reduce("SUM", graph.input([2, 28]), [1])))
    assert launch.threads % 16 == 0


def test_equal_layers_share_a_source():
    graph = Graph()
    x = graph.input([1, 6, 6, 8])
    for _ in range(4):
        x = graph.conv(x, 8)
    assert len({launch.source for launch in launches_of(graph.case(x))}) == 1


@pytest.mark.parametrize("seed", range(6))
def test_a_large_product_goes_through_shared_memory_in_chunks(seed):
    graph = Graph()
    case = graph.case(wide(graph, random.Random(seed), None))
    assert "terms a turn" in launches_of(case, "eager")[-1].name


def test_a_wide_window_over_three_colours_goes_in_chunks_too():
    graph = Graph()
    case = graph.case(graph.conv(graph.input([1, 48, 48, 3]), 32, 7))
    assert "terms a turn" in launches_of(case)[-1].name


def test_a_launch_asks_for_its_weights_before_its_first_barrier_or_input():
    graph = Graph()
    (launch,) = launches_of(graph.case(graph.conv(graph.input([1, 6, 6, 64]), 64, 3)))
    statements = launch.source.split("void main")[1]
    assert re.search(r"c_\d\[|a0_\d\[|BARRIER", statements)[0].startswith("c_")


@pytest.mark.parametrize(("channels", "asks"), [(128, True), (256, False)])
def test_a_launch_does_not_ask_for_so_many_weights_that_its_loads_would_wait(channels, asks):
    graph = Graph()
    x = graph.input([1, 4, 4, channels])
    product = launches_of(graph.case(graph.conv(x, channels, 3)), "card")[1]
    assert ("| 0x4000) == frame" in product.source) == asks


@pytest.mark.parametrize("disguise", ["jetson", "board"])
def test_the_top_of_many_equal_values_comes_in_their_order(disguise):
    graph = Graph()
    x = graph.op("FLOOR", [graph.input([2, 64 * 41 + 3], 0, 300)])
    best = graph.op("TOPK_V2", [x, ints(150)], count=2, dtype=[np.float32, np.int32])
    assert kinds(graph.case(*best), disguise).count("merge") == 3


@pytest.mark.parametrize("seed", range(4))
def test_long_keys_are_turned_first(seed):
    graph = Graph()
    found = kinds(graph.case(attention(graph, random.Random(seed), None)), "eager")
    assert found[:2] == ["expression", "attention"]


def test_a_long_sum_with_few_results_gets_two_stages():
    graph = Graph()
    case = graph.case(graph.reduce("MEAN", graph.input([1, 129, 129, 32], 1, 2), [1, 2]))
    assert kinds(case, "card").count("rows") == 2
    assert kinds(case, "board").count("rows") == 1


@pytest.mark.parametrize(("height", "launches"), [(128, 2), (127, 4)])
@pytest.mark.parametrize("spelling", ["MUL", "SQUARED_DIFFERENCE"])
def test_a_long_variance_does_not_wait_for_its_mean(spelling, height, launches):
    graph = Graph()
    slope = np.linspace(100, 103, height, dtype=np.float32)[:, None, None]
    x = graph.given(graph.noise([1, height, 101, 32]) + slope)
    middle = graph.reduce("MEAN", x, [1, 2], True)
    centred = graph.binary("SUB", x, middle)
    operands = (centred, centred) if spelling == "MUL" else (x, middle)
    case = graph.case(graph.reduce("MEAN", graph.binary(spelling, *operands), [1, 2]))
    case.expected[0] = x.value.astype(float).var((1, 2)).astype(np.float32)
    assert kinds(case, "card").count("rows") == launches


@pytest.mark.parametrize("centre", ["of another", "twice the mean", "largest"])
def test_squares_around_another_value_than_the_mean_stay_as_they_are(centre):
    graph = Graph()
    x, other = graph.input([1, 128, 2], 1, 2), graph.input([1, 128, 2])
    op = "REDUCE_MAX" if centre == "largest" else "SUM"
    total = graph.reduce(op, other if centre == "of another" else x, [1], True)
    middle = graph.binary("MUL", total, (2 if centre == "twice the mean" else 1) / 128)
    case = graph.case(graph.reduce("SUM", graph.binary("SQUARED_DIFFERENCE", x, middle), [1]))
    assert kinds(case, "eager").count("rows") == 4


def test_a_softmax_and_the_weighted_sum_of_its_bins_are_one_launch():
    graph = Graph()
    shares = graph.op("SOFTMAX", [graph.input([1, 4, 9, 16])], "Softmax", beta=1)
    assert kinds(graph.case(graph.conv(shares, 1))) == ["rows"]


def test_a_product_does_not_store_across_the_bus():
    graph = Graph()
    case = graph.case(graph.conv(graph.input([1, 16, 16, 4]), 39))
    assert kinds(case, "card") == ["expression", "product", "expression"]


@pytest.mark.parametrize(("size", "copies"), [(9, 0), (65, 1)])
def test_lone_threads_copy_a_padded_or_joined_matrix_that_they_read_often(size, copies):
    graph = Graph()
    left, right = graph.input([1, size, 8]), graph.input([1, size, 8])
    scores = graph.op("BATCH_MATMUL", [left, right], "BatchMatMul", adj_y=True)
    assert kinds(graph.case(scores), "itself") == ["expression"] * copies + ["product"]

    graph = Graph()
    parts = [graph.input([1, 5, 5, 8]), graph.input([1, 5, 5, 4])]
    case = graph.case(graph.conv(graph.op("CONCATENATION", parts, "Concatenation", axis=3), size))
    assert kinds(case, "itself") == ["expression"] * copies + ["product"]
    assert kinds(case, "jetson") == ["product"]


def test_a_long_product_is_cut_up_on_a_board():
    graph = Graph()
    launches = launches_of(graph.case(graph.conv(graph.input([1, 24, 24, 32]), 32)), "board")
    assert max(launch.work for launch in launches) <= 200_000


@pytest.mark.parametrize("disguise", ["jetson", "board"])
def test_no_source_grows_with_its_tensors(disguise):
    def longest_source(size):
        graph = Graph()
        parts = [graph.input([1, 2, size + extra]) for extra in (0, 1, 2)]
        x = graph.op("CONCATENATION", parts, "Concatenation", axis=2)
        x = graph.op("MIRROR_PAD", [x, ints([[0, 0], [1, 1], [2, 2]])], "MirrorPad")
        best = graph.op("TOPK_V2", [x, ints(5)], count=2, dtype=[np.float32, np.int32])
        case = graph.case(graph.op("SOFTMAX", [x], "Softmax", beta=1), *best)
        return max(len(launch.source) for launch in launches_of(case, disguise))

    assert longest_source(8401) < 2 * longest_source(251) < 40_000


def test_no_index_is_a_large_literal():
    graph = Graph()
    (launch,) = launches_of(graph.case(graph.conv(graph.input([1, 4, 4, 32]), 32, 3)))
    assert launch.constant_bytes > 16_000  # and the stamp's salt lies after the weights
    assert not re.search(r"c_4\[\d{4,}\]", launch.source)


def test_a_far_offset_survives_a_driver_that_keeps_offsets_as_floats(monkeypatch):
    def rounded(found):
        return f"{found[1]}{int(np.float32(found[2]))})]"

    offset = r"(_\d\[\(\w+ \+ )(\d+)\)\]"
    rewriting_driver(monkeypatch, lambda source: re.sub(offset, rounded, source))
    graph = Graph()
    x, far = graph.input([(1 << 24) + 64]), (1 << 24) + 1
    assert kinds(graph.case(graph.op("SLICE", [x, ints([far]), ints([41])]))) == ["expression"]


def test_a_board_makes_no_padded_copy_that_its_largest_buffer_cannot_hold(monkeypatch):
    graph = Graph()
    case = graph.case(graph.conv(graph.input([1, 32, 32, 16]), 16, 3))
    assert kinds(case, "itself") == ["expression", "product"]
    monkeypatch.setitem(DISGUISES, "itself", {"buffer_bytes": case.inputs[0].nbytes})
    assert kinds(case, "itself") == ["product"]


def test_few_keys_get_more_threads_with_fewer_queries_each():
    graph = Graph()
    q, k, v = (graph.input([12, 128, 32]) for _ in range(3))
    scores = graph.op("BATCH_MATMUL", [q, k], "BatchMatMul", adj_y=True)
    shares = graph.op("SOFTMAX", [scores], "Softmax", beta=1)
    case = graph.case(graph.op("BATCH_MATMUL", [shares, v], "BatchMatMul"))
    (launch,) = [x for x in launches_of(case, "card") if "attention" in x.name]
    assert (launch.groups, launch.threads) == ((132, 1), 384)


@pytest.mark.parametrize(
    ("size", "outputs", "padding"), [(3, 1, SAME), (5, 3, VALID), (2, 4, SAME)]
)
def test_a_convolution_with_few_outputs_sums_its_columns_of_taps_apart(size, outputs, padding):
    graph = Graph()
    case = graph.case(graph.conv(graph.input([2, 7, 25, 8]), outputs, size, padding=padding))
    assert kinds(case, "eager") == ["product", "window"]


def doubled(graph, x, factor=2):
    size = ints([side * factor for side in x.shape[1:3]])
    return graph.op("RESIZE_NEAREST_NEIGHBOR", [x, size], "ResizeNearestNeighbor")


@pytest.mark.parametrize("disguise", ["eager", "board"])
@pytest.mark.parametrize("mirror", [None, 0, 1])
def test_a_convolution_of_a_doubled_picture_takes_four_ninths_of_the_work(mirror, disguise):
    graph = Graph()
    x = doubled(graph, graph.input([1, 3, 5, 8]))
    if mirror is not None:
        margins = ints([[0, 0], [1, 1], [1, 1], [0, 0]])
        x = graph.op("MIRROR_PAD", [x, margins], "MirrorPad", mode=mirror)
    y = graph.conv(x, 6, 3, padding=SAME if mirror is None else VALID)
    products = [x for x in launches_of(graph.case(y), disguise) if "product" in x.name]
    assert [x.work for x in products] == [y.value.size * 4 * 8]


@pytest.mark.parametrize(("factor", "options"), [(3, {}), (2, {"stride": 2}), (2, {"groups": 2})])
def test_other_convolutions_of_a_scaled_picture_keep_all_their_taps(factor, options):
    graph = Graph()
    y = graph.conv(doubled(graph, graph.input([1, 4, 4, 8]), factor), 16, 3, **options)
    products = [x for x in launches_of(graph.case(y), "eager") if "product" in x.name]
    assert [x.work for x in products] == [y.value.size * 9 * 8 // options.get("groups", 1)]


def test_a_norm_is_one_launch_though_its_rows_were_shuffled():
    graph = Graph()
    x = graph.op("TRANSPOSE", [graph.conv(graph.input([1, 4, 6, 8]), 8), ints([0, 2, 1, 3])])
    centred = graph.binary("SUB", x, graph.reduce("MEAN", x, [1, 2], True))
    y = graph.binary("MUL", centred, graph.reduce("REDUCE_MAX", centred, [1, 2], True))
    assert kinds(graph.case(graph.conv(y, 4))) == ["product", "rows", "product"]


def test_the_place_of_a_largest_value_follows_a_shuffle():
    graph = Graph()
    x = graph.op("TRANSPOSE", [graph.conv(graph.input([1, 4, 6, 8]), 8), ints([0, 2, 1, 3])])
    rows = graph.op("RESHAPE", [x, ints([24, 8])])
    best = graph.op("ARG_MAX", [rows, ints(0)], "ArgMax", dtype=np.int32, output_type=2)
    assert kinds(graph.case(best)) == ["product", "rows"]


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("tokens", [16, 128])
def test_only_the_first_launch_reads_a_mask_across_the_bus(tokens, scaled):
    graph = Graph()
    q, k, v = (graph.input([8, tokens, 16]) for _ in range(3))
    scores = graph.op("BATCH_MATMUL", [q, k], "BatchMatMul", adj_y=True)
    mask = graph.input([tokens])
    scores = graph.binary("ADD", scores, graph.binary("MUL", mask, -9.0) if scaled else mask)
    shares = graph.op("SOFTMAX", [scores], "Softmax", beta=1)
    launches = launches_of(graph.case(graph.op("BATCH_MATMUL", [shares, v], "BatchMatMul")), "card")
    (attending,) = [x for x in launches if "attention" in x.name]
    (read,) = [buffer for buffer in attending.inputs if buffer.size == tokens]
    assert read in launches[0].outputs


def test_a_tiny_layer_reads_its_input_across_the_bus():
    graph = Graph()
    assert kinds(graph.case(graph.conv(graph.input([1, 1, 1, 64]), 12)), "card") == ["product"]


def test_a_lookup_reads_its_few_ids_across_the_bus():
    graph = Graph()
    ids = graph.given(np.int32([3, 1, 4, 1, 5]))
    rows = graph.op("GATHER", [graph.weights(9, 64), ids], "Gather")
    assert kinds(graph.case(rows), "card") == ["expression"]


def test_a_norm_beside_a_wide_product_has_fewer_groups_than_alone():
    graph = Graph()
    x = graph.input([1, 8, 16, 384])
    means = graph.reduce("MEAN", x, [3])
    (alone,) = [x for x in launches_of(graph.case(means), "card") if x.name == "rows"]
    (product,) = [x for x in launches_of(graph.case(graph.conv(x, 1536)), "card") if x.constants]
    both = graph.case(means, graph.conv(x, 1536))
    (shared,) = [x for x in launches_of(both, "card") if "rows" in x.name]
    assert (shared.groups[0] - product.groups[0]) * shared.threads < alone.groups[0] * alone.threads


def test_windows_that_skip_pixels_keep_all_their_taps():
    graph = Graph()
    case = graph.case(graph.conv(graph.input([1, 7, 50, 8]), 3, 3, stride=2))
    assert kinds(case, "eager") == ["product"]
