"""Windows whose rows of taps each get a thread."""

import pytest

from ..graphs import SAME, VALID, Graph
from .test_fusions import kinds


@pytest.mark.parametrize("shape", [[1, 7, 7, 4], [2, 9, 14, 12], [1, 8, 23, 132]])
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 1, SAME), (5, 2, SAME), (7, 1, VALID), (9, 1, SAME)]
)
def test_each_pixel_of_a_depthwise_convolution_is_right(shape, size, stride, padding):
    graph = Graph()
    y = graph.depthwise(graph.input(shape), size, stride, padding)
    assert kinds(graph.case(graph.binary("MUL", y, graph.input(y.shape)))) == ["tall"]


@pytest.mark.parametrize("op", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_a_pool_leaves_its_padding_out(op):
    graph = Graph()
    y = graph.pool(op, graph.input([1, 6, 11, 8], -3, -2), 5, 1, SAME)
    assert kinds(graph.case(y)) == ["tall"]


def test_two_windows_share_a_launch():
    graph = Graph()
    x = graph.input([1, 9, 9, 8])
    assert kinds(graph.case(graph.depthwise(x, 3), graph.depthwise(x, 7))) == ["tall"]


@pytest.mark.parametrize(
    ("channels", "size", "disguise"), [(6, 5, "jetson"), (8, 2, "jetson"), (8, 5, "itself")]
)
def test_other_windows_and_lone_threads_keep_the_plain_kernel(channels, size, disguise):
    graph = Graph()
    y = graph.depthwise(graph.input([1, 9, 9, channels]), size)
    assert kinds(graph.case(y), disguise) == ["window"]
