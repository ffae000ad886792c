"""Two layers in one kernel: when that happens, and that it is right."""

import pytest

from ..graphs import Graph, ints
from .test_fusions import kinds, launches_of


@pytest.mark.parametrize("first_is_an_output", [False, True])
def test_a_small_convolution_hands_its_rows_to_one_of_1x1(first_is_an_output):
    graph = Graph()
    x = graph.input([1, 7, 9, 8])
    y = graph.binary("ADD", graph.conv(x, 8, 3), x)
    z = graph.conv(graph.op("CONCATENATION", [x, y], "Concatenation", axis=3), 40)
    (launch,) = launches_of(graph.case(y, z) if first_is_an_output else graph.case(z))
    assert ", then product" in launch.name
    assert len(launch.outputs) == 1 + first_is_an_output


@pytest.mark.parametrize(("channels", "paired"), [(96, True), (192, False)])
def test_layers_with_many_weights_are_not_paired(channels, paired):
    graph = Graph()
    hidden = graph.conv(graph.input([1, 14, 14, channels]), 4 * channels)
    launches = launches_of(graph.case(graph.conv(hidden, channels)), "card")
    assert any(", then" in launch.name for launch in launches) == paired


def test_a_convolution_that_needs_other_rows_gets_its_own_launch():
    graph = Graph()
    y = graph.conv(graph.input([1, 7, 7, 8]), 8)
    assert kinds(graph.case(graph.conv(y, 8, 3))) == ["product", "product"]
    turned = graph.op("TRANSPOSE", [y, ints([0, 2, 1, 3])])
    assert kinds(graph.case(graph.conv(turned, 8))) == ["product", "product"]


def test_a_pair_whose_second_half_is_never_read_leaves_its_first():
    graph = Graph()
    y = graph.conv(graph.input([1, 5, 5, 8]), 8)
    padded = graph.op("PAD", [graph.conv(y, 8), ints([[0, 0], [2, 0], [0, 0], [0, 0]])])
    margin = graph.op("SLICE", [padded, ints([0, 0, 0, 0]), ints([1, 2, 5, 8])])
    assert not any("then" in x.name for x in launches_of(graph.case(y, margin)))


def test_a_pair_off_the_longest_path_is_taken_apart():
    graph = Graph()
    y = graph.conv(graph.input([1, 7, 7, 8]), 8)
    z = graph.conv(y, 8)
    assert len(launches_of(graph.case(z))) == 1
    launches = launches_of(graph.case(z, graph.conv(y, 8, 3)))
    assert [launch.name.count("product") for launch in launches] == [1, 2]


@pytest.mark.parametrize("squeezed", [1, 4, 6, 10, 48])
@pytest.mark.parametrize("first_is_an_output", [False, True])
def test_several_groups_share_out_the_second_layer_of_one_row(squeezed, first_is_an_output):
    graph = Graph()
    y = graph.op("TANH", [graph.conv(graph.input([1, 1, 1, 96]), squeezed)])
    z = graph.conv(y, 670)
    (launch,) = launches_of(graph.case(y, z) if first_is_an_output else graph.case(z))
    assert ", then product" in launch.name and launch.groups[0] > 1


@pytest.mark.parametrize(("first", "second"), [(512, 8), (16, 20_000)])
def test_one_row_with_many_weights_gets_all_cores(first, second):
    graph = Graph()
    y = graph.conv(graph.input([1, 1, 1, 256]), first)
    assert kinds(graph.case(graph.conv(y, second))) == ["product", "product"]


def pool_is_paired(case):
    return any("then its pool" in launch.name for launch in launches_of(case))


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [([7, 7, 48], 5, 1), ([14, 14, 8], 3, 1), ([13, 9, 20], 5, 2), ([1, 11, 4], 7, 1)],
)
@pytest.mark.parametrize("op", ["MEAN", "REDUCE_MAX", "REDUCE_MIN"])
def test_a_window_pools_its_own_results(shape, size, stride, op):
    graph = Graph()
    y = graph.binary("SUB", graph.depthwise(graph.input([1, *shape]), size, stride), 9.0)
    pooled = graph.reduce(op, y, [1, 2], True)
    assert pool_is_paired(graph.case(y, pooled))


def test_a_squeeze_and_excite_block_is_three_launches():
    graph = Graph()
    y = graph.op("RELU", [graph.depthwise(graph.input([1, 7, 7, 40]), 5)])
    squeezed = graph.op("RELU", [graph.conv(graph.reduce("MEAN", y, [1, 2], True), 10)])
    gate = graph.op("LOGISTIC", [graph.conv(squeezed, 40)])
    z = graph.conv(graph.binary("MUL", y, gate), 16)
    assert kinds(graph.case(z)) == ["tall", "product", "product"]


@pytest.mark.parametrize(
    ("shape", "use"),
    [
        ([1, 40, 40, 8], lambda g, y: g.reduce("MEAN", y, [1, 2])),
        ([2, 6, 6, 8], lambda g, y: g.reduce("MEAN", y, [1, 2])),
        ([1, 6, 6, 8], lambda g, y: g.reduce("MEAN", y, [1])),
        ([1, 6, 6, 8], lambda g, y: g.binary("SUB", y, g.reduce("MEAN", y, [1, 2], True))),
        (
            [1, 6, 6, 8],
            lambda g, y: g.binary(
                "SUB",
                g.reduce("MEAN", y, [1, 2], True),
                g.op("SLICE", [y, ints([0, 5, 5, 0]), ints([1, 1, 1, 8])]),
            ),
        ),
    ],
)
def test_a_pool_that_needs_more_than_a_group_has_gets_its_own_launch(shape, use):
    graph = Graph()
    y = graph.depthwise(graph.input(shape))
    assert not pool_is_paired(graph.case(y, use(graph, y)))
