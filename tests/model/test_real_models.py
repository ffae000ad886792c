import numpy as np
import pytest
from PIL import Image

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.graph.writer import ModelWriter

from ..conftest import SAMPLES
from ..graphs import Graph, assert_close, on_cpu, run, stock


def photo(shape):
    picture = Image.open(SAMPLES / "astronaut.png").convert("RGB").resize(shape[2:0:-1])
    return np.asarray(picture, np.float32)[None] / 255


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("face_detection_short_range", "opencl"),
        ("face_detection_full_range_sparse", "opengl"),
        ("hand_landmark_lite", "opengl"),
        ("palm_detection_lite", "opengl"),
    ],
)
def test_a_real_model_is_wholly_on_the_gpu_and_right(name, backend):
    path = SAMPLES / f"{name}.tflite"
    with tg.load(path, backend=backend) as model:
        x = photo(model.inputs[0].shape)
        assert_close(model(x), run(stock(path.read_bytes()), [x]), 1e-3)
    assert (model.report.cpu_nodes, model.report.verified) == (0, True)


@pytest.mark.parametrize("name", ["selfie_segmentation", "selfie_segmentation_landscape"])
def test_the_selfie_models_find_the_person(backend, name):
    path, options = SAMPLES / f"{name}.tflite", tg.Options(force_backend=backend)
    interpreter = stock(path.read_bytes(), experimental_delegates=[tg.GpuDelegate(options)])
    x = photo(interpreter.get_input_details()[0]["shape"].tolist())
    (mask,) = run(interpreter, [x])
    height, width = mask.shape[1:3]
    assert mask[0, height // 4, width * 4 // 9] > 0.9  # her face
    assert mask[0, height // 20, width * 13 // 20] < 0.1  # the wall
    assert_close(tg.load(path, backend="cpu")(x), [mask], 1e-3)


def test_mediapipes_transposed_convolution_follows_a_resize(backend):
    graph, contents = Graph(), []
    weights, bias = graph.noise((3, 2, 2, 4)), graph.noise(3)
    for custom in (True, False):
        writer = ModelWriter()
        x, y = writer.input([1, 2, 2, 4]), writer.tensor([1, 4, 4, 3])
        operands = [x, writer.constant(weights), writer.constant(bias)]
        if custom:
            writer.op(
                "Convolution2DTransposeBias", operands, [y], custom=np.int32([1, 2, 2]).tobytes()
            )
        else:
            operands = [writer.constant([1, 12, 8, 3], np.int32), operands[1], x, operands[2]]
            writer.op("TRANSPOSE_CONV", operands, [y], "TransposeConv", stride_h=2, stride_w=2)
        contents.append(writer.end_subgraph([y]).to_bytes())
    interpreter = tg.Interpreter(None, contents[0], options=tg.Options(force_backend=backend))
    run(interpreter, [graph.noise((1, 2, 2, 4))])
    x = graph.noise((1, 6, 4, 4))
    interpreter.resize_tensor_input(0, x.shape)
    assert_close(run(interpreter, [x]), on_cpu(contents[1], [x]))
    assert interpreter.report.gpu_nodes == 1
