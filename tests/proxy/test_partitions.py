import logging
from unittest import mock

import numpy as np
import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.graph.writer import ModelWriter
from tflite_gpu_cffi.proxy import runner

from ..faults import faulty_driver
from ..graphs import Graph, assert_close, constant, ints, on_cpu, run, small_net, stock


def interrupted(size, channels=4):
    """A convolution, a node that only the CPU has, and a small one."""
    graph = Graph()
    x = graph.op(
        "ROUND", [graph.conv(graph.given(np.ones((1, size, size, channels), "f4")), 32, 3)]
    )
    return graph.case(graph.op("NEG", [x]))


def test_partitions_are_copies_of_the_runtimes_params(backend):
    case = interrupted(4)
    with tg.GpuDelegate(tg.Options(force_backend=backend)) as delegate:
        handle = delegate.get_native_handle()
        assert_close(
            run(stock(case.content, experimental_delegates=[delegate]), case.inputs), case.expected
        )
    assert delegate.get_native_handle() == 0
    first, second = delegate.partitions
    assert (list(first.nodes_to_replace), list(second.nodes_to_replace)) == ([0], [2])
    assert 0 in first.input_tensors
    assert first.delegate.address == handle
    (left,) = delegate.report.reasons
    assert (left.index, left.op) == (1, "ROUND")
    assert "no kernel" in left.reason


def test_only_partitions_that_pay_are_taken_unless_a_limit_says_otherwise():
    case = interrupted(32, 16)
    report = tg.Interpreter(None, case.content).report
    assert (report.gpu_nodes, report.cpu_nodes) == (1, 2)
    assert "too small" in report.reasons[1].reason
    assert (
        tg.Interpreter(
            None, case.content, options=tg.Options(max_delegated_partitions=5)
        ).report.gpu_nodes
        == 2
    )
    limited = tg.Interpreter(
        None, interrupted(4).content, options=tg.Options(max_delegated_partitions=1)
    )
    assert len(limited.report.partitions) == 1
    assert "limit of 1" in str(limited.report)


def test_no_node_on_the_gpu_is_a_warning_or_an_error(caplog):
    graph = Graph()
    case = graph.case(graph.op("ROUND", [graph.input([3], -5, 5)]))
    stock(case.content, experimental_delegates=[tg.GpuDelegate()])
    assert any("No node" in r.message and r.levelno == logging.WARNING for r in caplog.records)
    with pytest.raises(tg.NothingDelegatedError, match=r"ROUND.*fallback=True"):
        tg.load(case.content)
    assert_close(tg.load(case.content, fallback=True)(*case.inputs), case.expected)


def test_a_node_that_fails_to_build_goes_to_the_cpu_alone(backend, monkeypatch, no_leaks):
    faulty_driver(monkeypatch, "= tangent(", "= no_such_function(")
    case = small_net()
    with tg.load(case.content, backend=backend, verify=False) as model:
        assert_close(model(*case.inputs), case.expected)
    (left,) = model.report.reasons
    assert (left.op, model.report.gpu_nodes) == ("TANH", 2)
    assert "cannot compile" in left.reason


def half_precision_net():
    graph = Graph()
    weights = graph.op("DEQUANTIZE", [constant(graph.noise((4, 3, 3, 3)), np.float16)])
    x = graph.input([1, 6, 6, 3], shape=[-1, -1, -1, 3])
    y = graph.op("CONV_2D", [x, weights, graph.weights(4)], "Conv2D", stride_h=1, stride_w=1)
    return graph, graph.op("TANH", [y]), weights


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
def test_a_resize_that_the_gpu_cannot_take_still_gives_the_answer(backend, monkeypatch, resolver):
    from tflite_gpu_cffi.model.runtime import find_runtime

    graph, y, _ = half_precision_net()
    case, kind = graph.case(y), find_runtime().module.OpResolverType[resolver]
    delegate = tg.GpuDelegate(tg.Options(force_backend=backend))
    interpreter = stock(
        case.content, experimental_delegates=[delegate], experimental_op_resolver_type=kind
    )
    for shape in [(1, 6, 6, 3), (2, 5, 7, 3), (1, 4, 9, 3), (3, 5, 9, 3), (1, 6, 6, 3)]:
        x = graph.noise(shape)
        interpreter.resize_tensor_input(0, shape)
        with monkeypatch.context() as patch:
            if shape[2] == 9:
                faulty_driver(patch, "= tangent(", "= no_such_function(")
            for _ in range(2):
                assert_close(run(interpreter, [x]), on_cpu(case.content, [x]))
        assert (delegate.report.cpu_nodes > 0) == (shape[2] == 9)


def test_a_constant_that_is_an_output_is_made_on_the_cpu(backend):
    graph, y, weights = half_precision_net()
    case = graph.case(y, weights)
    model = tg.load(case.content, backend=backend, verify=False)
    assert_close(model(*case.inputs), case.expected)
    assert (model.report.gpu_nodes, model.report.cpu_nodes) == (2, 0)  # it is not left behind


def test_shapes_come_from_the_ops_and_not_from_the_file(backend):
    graph = Graph()
    x = graph.op("TANH", [graph.input([1, 4, 4, 3])], fields={"shape": [1, 1, 1, 3]})
    case = graph.case(graph.op("NEG", [x], fields={"shape": []}))
    interpreter = tg.Interpreter(None, case.content, options=tg.Options(force_backend=backend))
    assert_close(run(interpreter, case.inputs), case.expected)
    assert interpreter.report.gpu_nodes == 2


@pytest.mark.parametrize("shape", [(3, 8, 8, 3), (1, 5, 8, 3)])
def test_a_resize_that_fails_can_be_taken_back(backend, monkeypatch, shape):
    case = small_net()
    interpreter = tg.Interpreter(model_content=case.content, backend=backend)
    run(interpreter, case.inputs)
    interpreter.resize_tensor_input(0, shape)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "checked_program", mock.Mock(side_effect=KeyboardInterrupt))
        interpreter.allocate_tensors()
    interpreter.resize_tensor_input(0, case.inputs[0].shape)
    assert_close(run(interpreter, case.inputs), case.expected)


def test_a_node_may_change_hands_with_each_resize(backend):
    content = interrupted(4).content
    interpreter = tg.Interpreter(None, content, backend=backend)
    for size in (4, 64, 4, 64):  # the second partition is taken only while neither pays
        x = np.ones((1, size, size, 4), "f4")
        interpreter.resize_tensor_input(0, x.shape)
        assert_close(run(interpreter, [x]), on_cpu(content, [x]))
        assert interpreter.report.gpu_nodes


def test_a_shape_that_is_computed_follows_a_resize(backend):
    graph = Graph()
    x = graph.input([2, 6], shape=[-1, 6])
    shape = graph.op("SHAPE", [graph.op("TANH", [x])], "Shape", dtype=np.int32, out_type=2)
    case = graph.case(graph.op("RESHAPE", [graph.op("EXP", [x]), shape]))
    interpreter = tg.Interpreter(None, case.content, options=tg.Options(force_backend=backend))
    for rows in (2, 5):
        value = graph.noise((rows, 6))
        assert_close([interpreter.get_signature_runner()(x0=value)["y0"]], [np.exp(value)])


def test_the_shape_arithmetic_of_a_variable_batch_stays_on_the_gpu(backend):
    graph, whole = Graph(), {"dtype": np.int32}
    x = graph.op("TANH", [graph.input([1, 2, 2, 4], shape=[-1, 2, 2, 4])])
    shape = graph.op("SHAPE", [x], "Shape", out_type=2, **whole)
    bounds = [shape, ints([0]), ints([1]), ints([1])]
    batch = graph.op("STRIDED_SLICE", bounds, "StridedSlice", shrink_axis_mask=1, **whole)

    def sizes(*rest):
        return graph.op(
            "PACK", [batch, *map(ints, rest)], "Pack", values_count=1 + len(rest), **whole
        )

    operands = [sizes(4, 4, 3), graph.weights(3, 2, 2, 4), x]
    x = graph.op("TRANSPOSE_CONV", operands, "TransposeConv", stride_h=2, stride_w=2)
    case = graph.case(graph.op("EXP", [graph.op("RESHAPE", [x, sizes(48)])]))
    interpreter = tg.Interpreter(None, case.content, options=tg.Options(force_backend=backend))
    for count in (1, 3, 2):
        value = graph.noise((count, 2, 2, 4))
        result = interpreter.get_signature_runner()(x0=value)["y0"]
        assert_close([result], on_cpu(case.content, [value]))
        assert interpreter.report.cpu_nodes == 0
    assert_close(tg.load(case.content, backend="cpu")(value), [result])


def test_nodes_after_a_dynamic_tensor_stay_on_the_cpu(backend):
    graph = Graph()
    x = graph.op("TANH", [graph.input([9])])
    places = graph.op("WHERE", [graph.op("GREATER", [x, 0.0], dtype=bool)], dtype=np.int64)
    case = graph.case(graph.op("EXP", [graph.op("GATHER", [x, places], "Gather")]))
    model = tg.load(case.content, backend=backend)
    for value in (case.inputs[0], -case.inputs[0]):
        assert_close(model(value), on_cpu(case.content, [value]))
    assert model.report.gpu_nodes == 2
    assert "not known until it runs" in model.report.reasons[-1].reason


def test_a_loops_body_stays_on_the_cpu(backend):
    writer = ModelWriter()
    x, start, end = writer.input([1]), writer.tensor([1]), writer.tensor([1])
    writer.op("ABS", [x], [start])
    writer.op("WHILE", [start], [end], "While", cond_subgraph_index=1, body_subgraph_index=2)
    writer.end_subgraph([end])
    x, going = writer.input([1]), writer.tensor([1], bool)
    writer.op("LESS", [x, writer.constant([100])], [going])
    writer.end_subgraph([going])
    x, doubled = writer.input([1]), writer.tensor([1])
    writer.op("ADD", [x, x], [doubled], "Add")
    content = writer.end_subgraph([doubled]).to_bytes()
    interpreter = tg.Interpreter(None, content, options=tg.Options(force_backend=backend))
    assert run(interpreter, [np.float32([-3])]) == [192]
    assert interpreter.report.gpu_nodes == 1
    assert "a loop or a branch" in str(interpreter.report)


def test_leaving_most_of_the_work_behind_is_a_warning(caplog):
    graph = Graph()
    x = graph.op("ROUND", [graph.op("TILE", [graph.input([4]), ints([1])])])
    weights = graph.given(graph.noise((4, 4)))
    for _ in range(3):
        x = graph.op("ROUND", [x])
    report = tg.load(graph.case(x, graph.op("ROUND", [weights])).content).report
    assert (report.gpu_nodes, report.gpu_work) == (1, pytest.approx(4 / 36))
    assert "89%, stays on the CPU" in caplog.text


def framed_audio():
    """As a spectrogram's file: its length of 1 is shorter than its window."""
    writer = ModelWriter()
    x, frames, y = writer.input([1, 1, -1, 1]), *(writer.tensor([1, 1, -1, 4]) for _ in "ab")
    operands = [x, writer.constant(Graph().noise((4, 1, 16, 1))), writer.constant([0] * 4)]
    writer.op("CONV_2D", operands, [frames], "Conv2D", stride_h=1, stride_w=4, padding=1)
    writer.op("SQUARE", [frames], [y])
    return writer.end_subgraph([y]).to_bytes()


def test_a_placeholder_shape_needs_input_shapes(backend):
    with pytest.raises(tg.ModelError, match="input_shapes"):
        tg.load(framed_audio(), backend=backend)
    x = Graph().noise((1, 1, 40, 1))
    model = tg.load(framed_audio(), backend=backend, input_shapes=[x.shape])
    assert_close(model(x), on_cpu(framed_audio(), [x]))


def test_an_interpreter_gets_to_the_gpu_once_its_placeholder_is_resized(backend):
    interpreter = tg.Interpreter(None, framed_audio(), backend=backend)
    for length in (40, 64, 40):
        x = Graph().noise((1, 1, length, 1))
        interpreter.resize_tensor_input(0, x.shape)
        assert_close(run(interpreter, [x]), on_cpu(framed_audio(), [x]))
        assert (interpreter.report.cpu_nodes, interpreter.report.verified) == (0, True)
