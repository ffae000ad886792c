"""Large arrays, which the library copies to and from a card."""

import ctypes
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.abi import ffi
from tflite_gpu_cffi.proxy.gpu_delegate import resolve

from ..graphs import Graph
from ..sweep.disguises import disguised


@pytest.mark.parametrize("size", [0, 5, 63, 64, 65, 1000])
def test_the_streaming_copy_writes_its_bytes_and_no_others(size):
    library, _ = resolve(tg.Options(force_backend="opengl"))
    source = np.random.default_rng(0).integers(1, 256, size + 1, np.uint8)[1:]
    for start in range(65):
        memory = np.zeros(start + size + 70, np.uint8)
        library.functions.TfLiteGpuDelegateCopyToCard(
            ffi.from_buffer(memory[start:]), ffi.from_buffer(source), size
        )
        np.testing.assert_array_equal(memory, np.pad(source, (start, 70)))


@pytest.mark.parametrize("name", ["TfLiteGpuDelegateCopyToCard", "TfLiteGpuDelegateCopyFromCard"])
def test_shared_copies_are_whole_when_they_return_though_threads_compete(name):
    copy = getattr(resolve(tg.Options(force_backend="opengl"))[0].functions, name)

    def copy_some(seed):
        numbers = np.random.default_rng(seed)
        noise = numbers.integers(1, 256, 3 << 20, np.uint8)
        for size in (1 << 20, *numbers.integers(1 << 19, 3 << 20, 40)):
            source, memory = noise[-size:], np.zeros(size + 6, np.uint8)
            copy(ffi.from_buffer(memory[3:]), ffi.from_buffer(source), size)
            assert np.array_equal(memory, np.pad(source, 3))

    copy_some(0)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(copy_some, range(1, 4)))


def seconds_that_helpers_have_run():
    threads = [
        x.parent for x in Path("/proc/self/task").glob("*/comm") if "gpu-copy" in x.read_text()
    ]
    return [int((thread / "schedstat").read_text().split()[0]) / 1e9 for thread in threads]


def test_copies_in_a_rhythm_are_whole_and_the_helpers_rest_when_it_ends():
    copy = resolve(tg.Options(force_backend="opengl"))[0].functions.TfLiteGpuDelegateCopyFromCard
    source, memory = np.zeros((2, 150_001), np.uint8)
    for turn in range(1, 250):
        source[...] = turn
        copy(ffi.from_buffer(memory), ffi.from_buffer(source), source.size)
        assert (memory == turn).all()
    time.sleep(0.2)
    before = seconds_that_helpers_have_run()
    time.sleep(0.1)
    assert sum(before) > 0
    assert seconds_that_helpers_have_run() == before


@pytest.mark.parametrize("width", [300, 301])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int64, np.bool_])
def test_a_large_output_crosses_the_bus_in_its_own_type_where_one_store_can_do_that(dtype, width):
    graph = Graph()
    low, high = (0, 2) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    values = graph.numbers.integers(max(low, -(1 << 20)), min(high, 1 << 20), [7, width])
    parts = [graph.given(values.astype(dtype))] * 3
    case = graph.case(graph.op("CONCATENATION", parts, "Concatenation", axis=0, dtype=dtype))
    with disguised("card"), tg.load(case.content, backend="opengl", verify=False) as model:
        results = [model(*case.inputs), *model.map(case.inputs * 3, batch=3)]
        (buffer,) = model._session.first.program._listing.outputs.values()
    in_quads = width % 4 == 0
    assert buffer.storage == (np.dtype(dtype).name if in_quads != (dtype == np.int64) else "int32")
    for (result,) in results:
        assert result.dtype == dtype
        np.testing.assert_array_equal(result, case.expected[0])


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_large_input_arrives_whole_in_any_layout_and_in_a_batch(dtype):
    graph = Graph()
    x = graph.given((graph.noise([501, 399]) * 1000).astype(dtype))
    case = graph.case(graph.op("NEG", [x], dtype=dtype))
    (frame,) = case.inputs
    frame.flags.writeable = False
    frames = [frame, np.asfortranarray(frame), frame[::-1], frame + 1]
    with disguised("card"), tg.load(case.content, backend="opengl") as model:
        assert model.report.cpu_nodes == 0
        results = [model(x) for x in frames] + list(model.map(frames, batch=4))
    for given, (result,) in zip(frames * 2, results):
        np.testing.assert_array_equal(result, -given)


WIDE_REGISTERS_AFTER_A_COPY = r"""
#include <immintrin.h>
int wide_registers(void (*copy)(char*, const char*, unsigned long)) {
  static char to[4096] __attribute__((aligned(64))), from[4096];
  __asm__ volatile("vzeroupper");
  copy(to, from, sizeof to);
  return _xgetbv(1) & 0x44;  /* the upper halves of YMM and of ZMM are in use */
}
"""


@pytest.mark.skipif("avx512f" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX-512")
def test_the_streaming_copy_does_not_slow_the_code_after_it(tmp_path):
    source, built = tmp_path / "probe.c", tmp_path / "probe.so"
    source.write_text(WIDE_REGISTERS_AFTER_A_COPY)
    subprocess.run(["cc", "-mxsave", "-shared", "-fPIC", source, "-o", built], check=True)
    library, _ = resolve(tg.Options(force_backend="opengl"))
    copy = ctypes.CDLL(library.path).TfLiteGpuDelegateCopyToCard
    assert ctypes.CDLL(str(built)).wide_registers(copy) == 0
