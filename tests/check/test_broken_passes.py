"""Each stage between the file and the driver is broken in turn. No way in may then be wrong."""

import dataclasses

import pytest

from tflite_gpu_cffi.check import reference
from tflite_gpu_cffi.delegate import launching
from tflite_gpu_cffi.graph import lowering, views
from tflite_gpu_cffi.graph.ops import operands
from tflite_gpu_cffi.graph.steps import Attention, Product, Reduce
from tflite_gpu_cffi.graph.values import Value
from tflite_gpu_cffi.kernels import pipeline, product, reads, sharing

from ..graphs import WAYS_IN, Graph, assert_close, constant, ints, open_by
from ..sweep.disguises import disguised


def with_every_fusion():
    graph = Graph()
    x = graph.depthwise(graph.input([1, 4, 4, 8]))
    x = graph.op("TANH", [graph.op("TRANSPOSE", [graph.conv(x, 8), ints([0, 3, 1, 2])])])
    x = graph.op("TRANSPOSE", [graph.op("RESHAPE", [x, ints([2, 4, 16])]), ints([0, 2, 1])])
    q, k = (graph.op("BATCH_MATMUL", [x, graph.weights(4, 4)], "BatchMatMul") for _ in "qk")
    scores = graph.op("BATCH_MATMUL", [q, k], "BatchMatMul", adj_y=True)
    shares = graph.op("SOFTMAX", [scores], "Softmax", beta=1)
    mixed = graph.op("BATCH_MATMUL", [shares, x], "BatchMatMul")
    return graph.case(graph.op("SOFTMAX", [mixed], "Softmax", beta=1))


def doubling(kind):
    """A pass whose results of this kind are twice too large."""

    def double(_, step):
        return (Value(step, (step.size,)) * 2).step if isinstance(step, kind) else step

    return lambda real: lambda *arguments: real(*arguments).rewritten(double)


def reversed_join(real):
    def through(*arguments):
        joined = real(*arguments)
        return joined and (joined[0][::-1], joined[1])

    return through


def doubled_constants(real):
    def pack(constants, memory):
        real([dataclasses.replace(c, load=lambda c=c: c.load() * 2) for c in constants], memory)

    return pack


BREAKS = {
    "lowering": (lowering, "activated", lambda real: lambda op, x: real(op, x * 1.1)),
    "joined views": (views, "_through", reversed_join),
    "attention": (pipeline, "fuse_attention", doubling(Attention)),
    "softmax": (pipeline, "spell_out_softmax", doubling(Reduce)),
    "transposes": (pipeline, "sink_transposes", doubling(Product)),
    "upsampling": (pipeline, "skip_upsampling", doubling(Product)),
    "weighted sums": (pipeline, "sum_single_columns", doubling(Product)),
    "long products": (pipeline, "split_long_products", doubling(Product)),
    "turned keys": (pipeline, "turn_long_keys", doubling(Attention)),
    "long sums": (pipeline, "split_long_sums", doubling(Reduce)),
    "thin products": (pipeline, "flatten_thin_products", doubling(Product)),
    "copies": (pipeline, "copy_at_the_ends", doubling(Product)),
    "tails": (reads.Reader, "bind", lambda real: lambda r, s, at, xs: real(r, s, at, xs[::-1])),
    "tiles": (product, "quad", lambda real: lambda values: real(values[1:] + values[:1])),
    "grids": (
        sharing,
        "_kernel_for",
        lambda real: lambda *arguments: dataclasses.replace(real(*arguments), groups=1, threads=1),
    ),
    "constants": (launching, "pack_constants", doubled_constants),
}


def assert_never_wrong(case, backend, do_break, tolerance=1e-4):
    assert_close(open_by("load", case.content, backend)[0](case.inputs), case.expected, tolerance)
    do_break()  # with a good verdict in the cache
    unchecked, _ = open_by("load", case.content, backend, verify=False)
    with pytest.raises(AssertionError):
        assert_close(unchecked(case.inputs), case.expected, 10 * tolerance)
    for way in WAYS_IN:
        assert_close(open_by(way, case.content, backend)[0](case.inputs), case.expected, tolerance)


@pytest.mark.parametrize("stage", BREAKS)
def test_a_broken_stage_never_gives_a_wrong_answer(stage, monkeypatch):
    owner, name, broken = BREAKS[stage]
    with disguised("card"):
        assert_never_wrong(
            with_every_fusion(),
            "opengl",
            lambda: monkeypatch.setattr(owner, name, broken(getattr(owner, name))),
        )


def test_weights_that_we_misread_do_not_reach_the_reference(backend, monkeypatch):
    graph = Graph()
    weights = constant(graph.numbers.integers(0, 256, (4, 1, 1, 6)), "u1", quantization=(0.01, 128))
    given = [graph.input([1, 4, 4, 6]), weights, graph.weights(4)]
    case = graph.case(graph.op("CONV_2D", given, "Conv2D", stride_h=1, stride_w=1))

    def read_as_unsigned():
        monkeypatch.setattr(operands, "weights_beside_floats", lambda tensor: tensor)
        monkeypatch.setattr(reference, "weights_beside_floats", lambda tensor: tensor)

    assert_never_wrong(case, backend, read_as_unsigned, 2e-2)
