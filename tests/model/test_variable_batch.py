import numpy as np
import pytest

import tflite_gpu_cffi as tg

from ..graphs import Graph, assert_close, ints, on_cpu

pytestmark = pytest.mark.usefixtures("no_leaks")


def batch_size(g, x):
    shape = g.op("SHAPE", [x], "Shape", dtype=np.int32, out_type=2)
    return g.op("SLICE", [shape, ints([0]), ints([1])], dtype=np.int32)


def classifier(g, x):
    """As Keras writes it, with a Flatten that works out its shape."""
    features = g.conv(x, 2, 3)
    flat = g.op(
        "CONCATENATION", [batch_size(g, x), ints([32])], "Concatenation", dtype=np.int32, axis=0
    )
    scores = g.op("FULLY_CONNECTED", [g.op("RESHAPE", [features, flat]), g.weights(5, 32), None])
    return g.op("SOFTMAX", [scores], "Softmax", beta=1.0)


def rows(g, x, end, stride, **masks):
    return g.op(
        "STRIDED_SLICE", [x, ints([0]), ints([end]), ints([stride])], "StridedSlice", **masks
    )


MIXERS = {
    "a mean over the batch": lambda g, x: g.binary("SUB", x, g.reduce("MEAN", x, [0], True)),
    "a softmax over the batch": lambda g, x: g.op(
        "SOFTMAX", [g.reduce("SUM", x, [1, 2, 3])], "Softmax", beta=1.0
    ),
    "a running sum": lambda g, x: g.op("CUMSUM", [x, ints(0)], "Cumsum"),
    "a reversed batch": lambda g, x: rows(g, x, 0, -1, begin_mask=1, end_mask=1),
    "the first eight": lambda g, x: rows(g, x, 8, 1),
    "a division by the batch's size": lambda g, x: g.binary(
        "DIV", x, g.op("CAST", [batch_size(g, x)])
    ),
}


def variable(build):
    graph = Graph()
    x = graph.given(graph.noise((1, 4, 4, 3)), shape=(-1, 4, 4, 3))
    return graph.case(graph.op("TANH", [build(graph, x)])).content


def check(model, content, count):
    x = Graph(count).noise((count, 4, 4, 3))
    assert_close(model(x), on_cpu(content, [x]))
    return tg.live_objects()["delegate"]


def test_only_a_small_batch_that_comes_again_is_compiled(backend):
    content = variable(classifier)
    with tg.load(content, backend=backend) as model:
        before = check(model, content, 1)
        added = [check(model, content, count) - before for count in (2, 3, 40, 40, 3, 3, 5)]
    assert added == [0, 0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("mixer", MIXERS)
def test_a_batch_whose_items_mix_is_run_whole(mixer):
    content = variable(MIXERS[mixer])
    with tg.load(content, backend="opengl", fallback=True) as model:
        check(model, content, 11)
