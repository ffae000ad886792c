"""What the GPU cannot promise about an integer, the CPU decides."""

import numpy as np
import pytest

import tflite_gpu_cffi as tg

from ..conftest import script
from ..graphs import WAYS_IN, Graph, assert_close, constant, on_cpu, open_by


def lookup(computed, dtype=np.int32):
    graph = Graph()
    indices = graph.given(np.array([1, 4], dtype))
    if computed:
        indices = graph.op("ADD", [indices, constant(0, dtype)], "Add", dtype=dtype)
        indices = graph.op("MUL", [indices, graph.given(np.ones(2, dtype))], "Mul", dtype=dtype)
    return graph.case(graph.op("GATHER", [graph.weights(5, 3), indices], "Gather"))


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("computed", [False, True])
def test_an_index_out_of_range_gives_the_cpus_error(backend, way, computed):
    case = lookup(computed)
    call, owner = open_by(way, case.content, backend)
    assert owner.report.cpu_nodes == 0
    for index in (5, -1, 2**31 - 1):
        with pytest.raises((tg.ModelError, RuntimeError), match=r"(?i)gather"):
            call([np.int32([0, index]), *case.inputs[1:]])
    assert_close(call(case.inputs), case.expected)


def test_an_int64_beyond_32_bits_is_still_exact(backend):
    graph = Graph()
    x = graph.given(np.int64([1, 2]))
    case = graph.case(graph.op("ADD", [x, constant(7, np.int64)], "Add", dtype=np.int64))
    model = tg.load(case.content, backend=backend)
    assert model.report.cpu_nodes == 0
    for values in ([-3, 2**24], [2**31 - 1, 0], [2**53 + 1, -(2**62)]):
        assert model(np.int64(values))[0].tolist() == [value + 7 for value in values]


def test_an_int64_product_that_may_not_fit_stays_on_the_cpu():
    graph = Graph()
    x = graph.op("NEG", [graph.given(np.int64([2**20]))], dtype=np.int64)
    model = tg.load(graph.case(graph.op("MUL", [x, x], "Mul", dtype=np.int64)).content)
    assert model(np.int64([2**20]))[0] == 2**40
    assert "32 bits" in str(model.report)


def test_a_division_by_zero_gives_the_cpus_error(backend):
    graph = Graph()
    given = [graph.given(np.int32([7, -7])), graph.given(np.int32([2, 2]))]
    model = tg.load(
        graph.case(graph.op("FLOOR_DIV", given, dtype=np.int32)).content, backend=backend
    )
    assert model(np.int32([7, -7]), np.int32([2, 2]))[0].tolist() == [3, -4]
    with pytest.raises(tg.ModelError, match="Division by 0"):
        model(np.int32([7, -7]), np.int32([2, 0]))


def test_a_zero_divisor_ends_the_process_neither_in_the_check_nor_in_a_call():
    script("""
        graph = Graph()
        given = [graph.given(np.full(20, value, np.int32)) for value in (-7, 2)]
        case = graph.case(graph.op("DIV", given, "Div", dtype=np.int32))
        with tg.load(case.content, backend=backend) as model:
            assert model.report.gpu_nodes == 1
            try:
                model(case.inputs[0], np.arange(20, dtype=np.int32))
                sys.exit("no error")
            except tg.ModelError as error:
                assert "Division by 0" in str(error)
            assert (model(*case.inputs)[0] == -3).all()
    """)


def test_a_float_that_no_integer_holds_is_cast_as_on_the_cpu(backend):
    graph = Graph()
    case = graph.case(graph.op("CAST", [graph.input([3])], dtype=np.int32))
    values = np.float32([3e9, -2.7, np.nan])
    assert_close(tg.load(case.content, backend=backend)(values), on_cpu(case.content, [values]), 0)
