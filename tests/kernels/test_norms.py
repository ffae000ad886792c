"""A norm that its products work out by themselves: when that happens, and that it is right."""

import random

import numpy as np
import pytest

import tflite_gpu_cffi as tg

from ..graphs import Graph, assert_close, constant, ints
from ..sweep.disguises import disguised
from ..sweep.draws import packed_weights
from ..sweep.patterns import layer_norm, rolled
from .test_fusions import launches_of

WITHOUT_AND_WITH_CHUNKS = pytest.mark.parametrize("disguise", ["jetson", "eager"])


def dense(graph, x, outputs):
    operands = [x, graph.noise((outputs, x.shape[-1])) / 4, graph.weights(outputs)]
    return graph.op("FULLY_CONNECTED", operands, "FullyConnected")


def centred_and_factor(graph, x, axis=1):
    centred = graph.binary("SUB", x, graph.reduce("MEAN", x, [axis], True))
    variance = graph.reduce("MEAN", graph.binary("MUL", centred, centred), [axis], True)
    return centred, graph.op("RSQRT", [graph.binary("ADD", variance, 1e-5)])


def plain_norm(graph, x, axis=1):
    return graph.binary("MUL", *centred_and_factor(graph, x, axis))


def has_a_norm(case, disguise="jetson"):
    return ["with a norm" in launch.name for launch in launches_of(case, disguise)]


@WITHOUT_AND_WITH_CHUNKS
@pytest.mark.parametrize("seed", range(10))
def test_any_spelling_of_a_norm_costs_no_launch(seed, disguise):
    graph = Graph(seed)
    y = layer_norm(graph, random.Random(seed), graph.input([37, 48], -1, 2))
    assert has_a_norm(graph.case(dense(graph, y, 20)), disguise) == [True]


@WITHOUT_AND_WITH_CHUNKS
def test_rows_that_are_flat_or_far_from_zero_or_have_an_outlier_stay_exact(disguise):
    graph = Graph()
    values = graph.noise([18, 1024])
    values[0], values[1], values[2] = 0, 7, values[2] + 100
    values[3, 0] = values[4, 1] = values[5, 2] = values[6, 500] = 1e4
    case = graph.case(dense(graph, plain_norm(graph, graph.given(values)), 16))
    assert has_a_norm(case, disguise) == [True]


def test_halves_are_centred_as_they_are_stored():
    graph = Graph()
    values = graph.noise([18, 384])
    values[:, :3] = 50
    matrix = graph.noise((16, 384), 0.9, 1)
    y = plain_norm(graph, graph.given(values))
    case = graph.case(graph.op("FULLY_CONNECTED", [y, matrix, None], "FullyConnected"))
    with disguised("jetson"):
        model = tg.load(case.content, backend="opengl", precision="fp16", verify=False)
    with model:
        assert_close(model(values), case.expected, 0.01)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("bits", [4, 8])
def test_weights_stay_packed_after_a_norm(bits, seed):
    graph, r = Graph(seed), random.Random(seed)
    y = layer_norm(graph, r, graph.input([20, 128], -1, 2))
    matrix = packed_weights(graph, r, (90, 128), 0, 128, bits)
    case = graph.case(graph.op("FULLY_CONNECTED", [y, matrix, None], "FullyConnected"))
    (launch,) = launches_of(case, "eager", packed=True)
    assert launch.constant_bytes < 1.4 * matrix.value.size * bits / 8


def test_a_norm_that_is_a_residual_too_shares_the_products_launch():
    graph = Graph()
    y = plain_norm(graph, graph.input([40, 64]))
    z = graph.binary("ADD", dense(graph, graph.op("TANH", [dense(graph, y, 512)]), 64), y)
    first, _ = launches_of(graph.case(z))
    assert "with a norm" in first.name and "rows" in first.name


@pytest.mark.parametrize(
    "change",
    [
        lambda g, x, y: plain_norm(g, x, axis=0),
        lambda g, x, y: g.op("RELU", [y]),
        lambda g, x, y: g.binary("MUL", y, y),
        lambda g, x, y: g.binary("ADD", y, x),
        lambda g, x, y: g.binary("ADD", y, dense(g, g.input([16, 4]), 16)),
        lambda g, x, y: g.binary("MUL", y, g.weights(16, 1)),
        lambda g, x, y: g.binary("MUL", y, g.input([16])),
        lambda g, x, y: g.binary("ADD", y, g.reduce("MEAN", x, [1], True)),
        lambda g, x, y: g.binary("MUL", x, centred_and_factor(g, x)[1]),
        lambda g, x, y: g.binary("MUL", g.input([16, 16]), centred_and_factor(g, x)[1]),
    ],
)
def test_what_only_looks_like_a_norm_of_rows_is_left_alone(change):
    graph = Graph()
    x = graph.input([16, 16], -1, 2)
    y = change(graph, x, plain_norm(graph, x))
    assert not any(has_a_norm(graph.case(dense(graph, y, 8))))


@WITHOUT_AND_WITH_CHUNKS
@pytest.mark.parametrize(
    "move",
    [
        lambda g, y: g.op("TRANSPOSE", [y, ints([1, 0, 2])]),
        lambda g, y: g.op("SLICE", [y, ints([1, 2, 0]), ints([5, 4, 16])]),
        lambda g, y: g.op("GATHER", [y, ints([5, 0, 0, 3])], "Gather", axis=1),
        lambda g, y: g.op("TRANSPOSE", [rolled(g, rolled(g, y, 0), 1), ints([1, 0, 2])]),
    ],
)
def test_a_norm_costs_no_launch_though_its_rows_were_moved_after_it(move, disguise):
    graph = Graph()
    y = layer_norm(graph, random.Random(1), graph.input([6, 8, 16], -1, 2))
    assert has_a_norm(graph.case(dense(graph, move(graph, y), 20)), disguise) == [True]


@pytest.mark.parametrize(
    "move",
    [
        lambda g, y: g.op("TRANSPOSE", [y, ints([0, 2, 1])]),
        lambda g, y: rolled(g, y, 2),
        lambda g, y: g.op("GATHER", [y, ints(list(range(16))[::-1])], "Gather", axis=2),
        lambda g, y: g.op("PAD", [y, ints([[0, 0], [1, 1], [0, 0]])]),
        lambda g, y: g.op("CONCATENATION", [y, g.weights(3, 1, 16)], "Concatenation", axis=1),
        lambda g, y: g.op("CONCATENATION", [y, y], "Concatenation", axis=2),
    ],
)
def test_a_move_that_breaks_rows_or_adds_others_leaves_a_norm_alone(move):
    graph = Graph()
    y = layer_norm(graph, random.Random(1), graph.input([3, 16, 16], -1, 2))
    assert not any(has_a_norm(graph.case(dense(graph, move(graph, y), 8))))


def test_a_sum_of_squares_with_weights_is_no_variance():
    graph = Graph()
    x = graph.input([16, 16])
    squares = graph.binary("MUL", graph.binary("MUL", x, x), constant(np.linspace(1, 2, 16)))
    y = graph.binary("MUL", x, graph.op("RSQRT", [graph.reduce("MEAN", squares, [1], True)]))
    assert not any(has_a_norm(graph.case(dense(graph, y, 8))))
