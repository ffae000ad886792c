"""The shaders that only NVIDIA's desktop GPUs get, on a Mesa that goes by that name."""

import random

from ..conftest import python
from ..graphs import SAME, VALID, Graph
from ..random_graphs import random_case
from ..sweep import try_case

DISGUISE = {"force_gl_vendor": "NVIDIA", "force_gl_renderer": "NVIDIA llvmpipe"}


def wide_convolution(r):
    graph, size = Graph(r.randrange(99)), r.choice([1, 1, 2, 3, 5])
    x = graph.input([1, r.randint(9, 20), r.randint(9, 20), r.choice([3, 13, 16, 70, 260])])
    options = {"dilation_h_factor": r.randint(1, 2), "stride_w": r.randint(1, 3)}
    y = graph.conv(x, r.choice([1, 6, 8, 21]), size, padding=r.choice([SAME, VALID]), **options)
    return graph.case(y)


def residual_block():
    graph = Graph()
    x, skip = graph.input([1, 7, 7, 40]), graph.input([1, 7, 7, 22])
    total = graph.binary("ADD", graph.conv(x, 22, 3), graph.op("TANH", [skip]), activation=1)
    return graph.case(graph.binary("ADD", graph.input(skip.shape), total))


def run_all():
    graph = Graph()  # large enough for four slices a thread
    assert not try_case(graph.case(graph.conv(graph.input([1, 41, 37, 30]), 70, 3)), "opengl")[0]
    for seed in range(20):
        found, report = try_case(wide_convolution(random.Random(seed)), "opengl", seed % 4 == 0)
        assert (found, report.cpu_nodes) == ([], 0), seed
        assert not try_case(random_case(random.Random(seed)), "opengl")[0], seed


def run_block():
    assert not try_case(residual_block(), "opengl")[0]


def shaders_of(function, folder):
    env = {**DISGUISE, "MESA_SHADER_CAPTURE_PATH": str(folder), "MESA_SHADER_CACHE_DISABLE": "true"}
    python("-c", f"from {__name__} import *; {function.__name__}()", env=env)
    return [path.read_text() for path in folder.glob("*.shader_test")]


def test_tiled_convolutions_give_the_cpus_answer(tmp_path):
    shaders = shaders_of(run_all, tmp_path)
    assert sum("SPAN = 2" in text for text in shaders) >= 15
    assert any("SPAN = 4" in text for text in shaders)


def test_a_residual_block_is_one_launch(tmp_path):
    (shader,) = [text for text in shaders_of(run_block, tmp_path) if "input_data_0" in text]
    assert "partial_sums" in shader
