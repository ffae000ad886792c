import gc
import threading

import numpy as np
import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.check.accuracy import difference
from tflite_gpu_cffi.check.verdict import Judge
from tflite_gpu_cffi.delegate import compiler
from tflite_gpu_cffi.devices.base import live_objects

from ..faults import faulty_driver
from ..graphs import WAYS_IN, Graph, assert_close, constant, ints, open_by, small_net

WRONG_TANH = "= tangent(", "= exp("


@pytest.mark.parametrize("way", WAYS_IN)
def test_the_guilty_node_alone_moves_to_the_cpu_and_that_is_remembered(
    backend, way, monkeypatch, caplog
):
    faulty_driver(monkeypatch, *WRONG_TANH)
    case = small_net()
    unchecked, _ = open_by(way, case.content, backend, verify=False)
    assert np.abs(unchecked(case.inputs)[0] - case.expected[0]).max() > 0.01
    for _ in range(2):
        caplog.clear()
        call, owner = open_by(way, case.content, backend)
        assert_close(call(case.inputs), case.expected)
        assert [(node.index, node.op) for node in owner.report.reasons] == [(1, "TANH")]
        assert owner.report.verified
        assert "nodes [1] wrong" in caplog.text
        monkeypatch.setattr(Judge, "verdict", None)


def test_the_cpu_works_out_its_answers_while_opengl_compiles(monkeypatch):
    both_at_work, met = threading.Barrier(2, timeout=30), []

    def meeting_first(real):
        def wrapped(*arguments):
            if not met:
                met.append(both_at_work.wait())
            return real(*arguments)

        return wrapped

    monkeypatch.setattr(compiler, "_link_opengl", meeting_first(compiler._link_opengl))
    monkeypatch.setattr(Judge, "_on_cpu", meeting_first(Judge._on_cpu))
    case = small_net()
    with tg.load(case.content, backend="opengl", cache=False) as model:
        assert_close(model(*case.inputs), case.expected)
        assert model.report.verified
    assert sorted(met) == [0, 1]


def test_ctrl_c_in_the_check_waits_for_the_compiler_and_leaves_nothing(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    gc.collect()
    before = live_objects()
    monkeypatch.setattr(Judge, "_on_cpu", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tg.load(small_net().content, backend="opengl", cache=False)
    gc.collect()
    assert live_objects() == before


def test_a_fault_that_needs_a_fusion_costs_only_the_fusions(backend, monkeypatch, caplog):
    faulty_driver(monkeypatch, *WRONG_TANH, when=lambda source: "+=" in source)
    case = small_net()
    model = tg.load(case.content, backend=backend)
    assert_close(model(*case.inputs), case.expected)
    assert (model.report.cpu_nodes, model.report.verified) == (0, True)
    assert "plain ones are used" in caplog.text


def test_the_users_samples_reach_what_noise_does_not(monkeypatch):
    faulty_driver(monkeypatch, "= sqrt(", "= fabs(")
    graph = Graph()
    x = graph.op("RELU", [graph.binary("SUB", graph.input([8], 50, 60), 10.0)])
    case = graph.case(graph.op("SQRT", [x]))
    assert tg.load(case.content).report.cpu_nodes == 0
    assert_close(tg.load(case.content, samples=case.inputs)(*case.inputs), case.expected)


def nearly_tied():
    graph = Graph()
    x = graph.input([1, 64, 64, 5])
    sums = graph.reduce("SUM", graph.op("SOFTMAX", [x], "Softmax", beta=1.0), [3])
    return graph.case(graph.op("ARG_MAX", [sums, ints(2)], "ArgMax", dtype=np.int32, output_type=2))


def test_a_tie_is_named_with_its_evidence(backend):
    report = tg.load(nearly_tied().content, backend=backend).report
    assert (report.cpu_nodes, report.verified) == (0, True)
    assert "a tie at ARG_MAX (node 2), whose inputs agree" in report.verification


def test_a_fault_before_a_jump_is_no_tie(backend, monkeypatch):
    faulty_driver(monkeypatch, "= 1.0f / v", "= 1.01f / v")
    report = tg.load(nearly_tied().content, backend=backend).report
    assert [node.op for node in report.reasons] == ["SOFTMAX"]


def test_an_output_that_noise_saturates_does_not_hide_a_fault(monkeypatch):
    faulty_driver(monkeypatch, *WRONG_TANH)
    graph = Graph()
    x = graph.conv(graph.op("TANH", [graph.conv(graph.input([1, 4, 4, 4]), 4)]), 4)
    case = graph.case(graph.op("RELU", [graph.binary("SUB", graph.conv(x, 4), 99.0)]))
    assert [node.op for node in tg.load(case.content).report.reasons] == ["TANH"]


def test_a_masks_marker_does_not_widen_the_range():
    expected = np.float32([0.1, 0.5, -1e30])
    found = difference(np.float32([0.1, 0.4, -1e30]), expected, 1e-3)
    assert (found.within, found.error) == (False, pytest.approx(0.2))
    assert difference(np.float32([0.1, 0.5, np.nan]), expected, 1e-3).error == 1


def test_fp16_is_reported_and_gives_way_to_fp32_when_it_is_too_far_off(backend, caplog):
    case = small_net()
    model = tg.load(case.content, backend=backend, precision="fp16")
    assert model.report.precision == "fp16"
    assert 1e-5 < np.abs(model(*case.inputs)[0] - case.expected[0]).max() < 1e-2
    graph = Graph()
    large = graph.conv(graph.binary("MUL", graph.input([1, 4, 4, 4]), 1e6), 4)
    case = graph.case(graph.conv(large, 4))
    model = tg.load(case.content, backend=backend, precision="fp16")
    assert (model.report.precision, model.report.cpu_nodes) == ("fp32", 0)
    assert_close(model(*case.inputs), case.expected)
    assert "runs in fp32" in caplog.text


def test_probes_are_valid_token_ids_and_masks(backend):
    graph = Graph()
    ids, mask = graph.given(np.int64([[3, 0, 9]])), graph.given(np.int32([[[1], [1], [0]]]))
    shares = graph.op("CAST", [mask])
    rows = graph.binary("MUL", graph.op("GATHER", [graph.weights(10, 4), ids], "Gather"), shares)
    totals = [graph.reduce("SUM", x, [1]) for x in (rows, shares)]
    report = tg.load(graph.case(graph.binary("DIV", *totals)).content, backend=backend).report
    assert (report.cpu_nodes, report.verification[:15]) == (0, "matches the CPU")


def test_a_model_that_the_cpu_cannot_run_on_the_probes_is_unverified():
    graph = Graph()
    x = graph.op("TANH", [graph.input([4])])
    nine = constant(9, np.int32)
    indices = graph.op("SUB", [graph.given(np.int32([9, 10])), nine], "Sub", dtype=np.int32)
    case = graph.case(graph.op("GATHER", [x, indices], "Gather"))
    model = tg.load(case.content)
    assert not model.report.verified
    assert "unverified" in str(model.report)
    assert_close(model(*case.inputs), case.expected)
