import asyncio
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.graph.writer import ModelWriter
from tflite_gpu_cffi.model import opening

from ..conftest import script
from ..graphs import Graph, assert_close, ints, on_cpu, run, small_net

CASE = small_net()
X = CASE.inputs[0]


@pytest.fixture
def model():
    with tg.load(CASE.content) as loaded:
        yield loaded


def test_the_main_job(backend, tmp_path, no_leaks):
    (tmp_path / "é net.tflite").write_bytes(CASE.content)
    with tg.load(tmp_path / "é net.tflite", backend=backend) as model:
        result = model(X)
        later = model(-X)
        assert_close(result, CASE.expected)
        assert not np.shares_memory(result[0], later[0])
        assert result[model.outputs[0].name] is result["y0"] is result[0]
        assert_close(model(image=X) + model(x0=X), 2 * CASE.expected)
    (info,) = model.inputs
    assert (info.name, info.shape, info.dtype, info.quantization) == ("image", X.shape, "f4", None)
    report = model.report
    assert (report.backend, report.gpu_nodes, report.cpu_nodes) == (backend, 3, 0)
    model.close()
    for use in (model, model.submit, model.map):
        with pytest.raises(tg.ClosedError):
            use(X)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, 2)[:, :, ::2],
        lambda x: x.astype(">f4"),
        lambda x: x.astype("f8"),
        lambda x: x[0],
        lambda x: x.tolist(),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(x.shape),
    ],
)
def test_arrays_that_mean_the_same_give_the_same(model, disguise):
    assert_close(model(disguise(X)), CASE.expected)


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ([], {}, "takes 1 input"),
        ([X, X], {}, "got 2"),
        ([X], {"image": X}, "twice"),
        ([], {"picture": X}, "no input 'picture'"),
        ([np.moveaxis(X, 3, 1)], {}, "looks like NCHW"),
        ([X[:, :7]], {}, r"got shape \[1, 7, 8, 3\]"),
        ([X.ravel()], {}, "reshape"),
        ([X[:0]], {}, "got shape"),
        ([X.astype(np.uint8)], {}, "got uint8[^2]*picture="),
        ([X.astype(complex)], {}, "complex"),
        ([None], {}, "NoneType"),
        (["photo.png"], {}, "got a path.*picture="),
    ],
)
def test_wrong_inputs_are_explained_and_the_model_stays_usable(model, arrays, named, message):
    with pytest.raises(tg.InputError, match=message):
        model(*arrays, **named)
    assert_close(model(X), CASE.expected)


def custom(name):
    writer = ModelWriter()
    x, y = writer.input([2]), writer.tensor([2])
    writer.op(name, [x], [y])
    return writer.end_subgraph([y]).to_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (CASE.content[:500], "truncated"),
        (CASE.content[:8] + bytes([255]) * 900, "corrupt"),
        (b"\n\n<!DOCTYPE html><html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (custom("edgetpu-custom-op"), "Edge TPU"),
        (custom("Mystery"), "custom op Mystery"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_usable_model_is_named(tmp_path, content, message):
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(tg.ModelError, match=message):
        tg.load(tmp_path / "model.tflite")
    with pytest.raises(tg.ModelError, match=message):
        tg.Interpreter(tmp_path / "model.tflite").allocate_tensors()


def test_missing_files_and_wrong_options(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.tflite"):
        tg.load(tmp_path / "gone.tflite")
    with pytest.raises(tg.FileError, match="directory"):
        tg.load(tmp_path)
    for name, value in {"backend": "cuda", "precision": 16, "signature": "x", "verify": 0}.items():
        with pytest.raises(tg.OptionError, match=name):
            tg.load(CASE.content, **{name: value})
    with pytest.raises(tg.OptionError, match="input_shapes"):
        tg.load(CASE.content, input_shapes=[X.shape, X.shape])


def test_what_is_too_large_is_refused_under_a_memory_cap(tmp_path):
    with open(tmp_path / "huge.tflite", "wb") as file:
        file.write(CASE.content)
        file.truncate(3 << 30)
    code = f"""
        import resource, pytest
        from tflite_gpu_cffi.graph.writer import ModelWriter
        writer = ModelWriter()
        x, y = writer.input([1]), writer.tensor([1])
        writer.op("TILE", [x, writer.constant([2**30], np.int32)], [y])
        tiled = writer.end_subgraph([y]).to_bytes()
        tg.load(case.content).close()
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
        for backend in ("auto", "cpu"):
            for source in ({str(tmp_path / "huge.tflite")!r}, tiled):
                with pytest.raises(tg.ModelError, match="limit is 2 GiB"):
                    tg.load(source, backend=backend)
    """
    script(code)


def test_other_shapes_where_the_model_allows_them(backend, no_leaks):
    case, graph = small_net((-1, -1, -1, 3)), Graph()
    with tg.load(case.content, backend=backend) as model:
        for shape in [(2, 5, 4, 3), *((1, side, 4, 3) for side in range(2, 7)), (2, 5, 4, 3)]:
            x = graph.noise(shape)
            assert_close(model(x), on_cpu(case.content, [x]))
        with pytest.raises(tg.InputError, match=r"allows \[-1, -1, -1, 3\]"):
            model(graph.noise((1, 4, 4, 2)))
    x = graph.noise((1, 3, 9, 3))
    with tg.load(CASE.content, backend=backend, input_shapes=[x.shape]) as model:
        assert_close(model(x), on_cpu(CASE.content, [x]))


def test_a_sample_of_another_shape_points_to_input_shapes(backend):
    content, x = small_net((1, -1, -1, 3)).content, Graph().noise((1, 3, 9, 3))
    with pytest.raises(tg.InputError, match="input_shapes"):
        tg.load(content, backend=backend, samples=[x])
    with tg.load(content, backend=backend, samples=[x], input_shapes=[x.shape]) as model:
        assert model.report.verified


def test_signatures(backend):
    writer = ModelWriter()
    for op in ("NEG", "EXP"):
        x, y = writer.input([3]), writer.tensor([3])
        writer.op(op, [x], [y])
        writer.end_subgraph([y], op.lower())
    content, x = writer.to_bytes(), np.float32([1, 2, 3])
    interpreter = tg.Interpreter(None, content, options=tg.Options(force_backend=backend))
    assert interpreter.report.gpu_nodes == 2
    for key, expected in {"neg": -x, "exp": np.exp(x)}.items():
        model = tg.load(content, backend=backend, signature=key)
        assert (sorted(model.signatures), model.report.gpu_nodes) == (["exp", "neg"], 1)
        assert_close(
            [model(x0=x)["y0"], interpreter.get_signature_runner(key)(x0=x)["y0"]], [expected] * 2
        )


def test_the_drop_in_is_the_runtimes_interpreter(backend):
    interpreter = tg.Interpreter(
        model_content=CASE.content, num_threads=2, options=tg.Options(force_backend=backend)
    )
    interpreter.resize_tensor_input(0, [2, 3, 4, 3])
    x = Graph().noise((2, 3, 4, 3))
    assert_close(run(interpreter, [x]), on_cpu(CASE.content, [x]))
    assert interpreter.report.gpu_nodes == 3
    assert all(
        details["name"] or details["index"] > 7 for details in interpreter.get_tensor_details()
    )


def test_submit_and_await(backend, no_leaks):
    async def several():
        return await asyncio.gather(model.acall(X), model.acall(image=X))

    with tg.load(CASE.content, backend=backend) as model:
        reused = X.copy()
        futures = [model.submit(reused) for _ in range(20)]
        reused[:] = 0
        results = asyncio.run(several())
        futures.append(model.submit(X))
    for result in results + [future.result() for future in futures]:
        assert_close(result, CASE.expected)


def test_a_model_travels_to_a_spawned_process(backend):
    with tg.load(CASE.content, backend=backend) as model:
        assert len(pickle.dumps(model)) < len(CASE.content) + 1000
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = pool.submit(model, X).result()
    assert_close([result["y0"]], CASE.expected)


def test_fastest_times_every_back_end_once(monkeypatch):
    timed = []

    def fake_clock(call, seconds):
        timed.append(call())
        return [[3.0, 1.0, 2.0][len(timed) - 1]]

    monkeypatch.setattr(opening, "sample_times", fake_clock)
    for _ in range(2):
        assert tg.load(CASE.content, backend="fastest").report.backend == "opencl"
    assert len(timed) == 3


def test_tflite_runtime_with_numpy_2_gets_a_clear_message(tmp_path):
    (tmp_path / "tflite_runtime").mkdir()
    (tmp_path / "tflite_runtime/__init__.py").write_text("__version__ = '2.14.0'")
    code = f"""
        from tflite_gpu_cffi.model import runtime
        sys.modules.pop("tflite_runtime", None)
        sys.path.insert(0, {str(tmp_path)!r})
        os.environ["TFLITE_GPU_RUNTIME"] = "tflite-runtime"
        runtime.find_runtime.cache_clear()
        np.__version__ = "2.1.0"
        tg.load(case.content)
    """
    message = script(code, status=1).stderr.splitlines()[-1]
    assert "RuntimeNotFoundError" in message
    assert "numpy<2" in message


@pytest.mark.parametrize("tail_reads_the_input", [False, True])
def test_an_input_that_only_the_gpu_reads_goes_past_the_interpreter(tail_reads_the_input):
    graph = Graph()
    x = graph.input([1, 8, 8, 4])
    outputs = [graph.op("ROUND", [graph.op("CEIL", [graph.pool("MAX_POOL_2D", x)])])]
    outputs += [graph.op("ROUND", [x])] if tail_reads_the_input else []
    case = graph.case(*outputs)
    with tg.load(case.content, backend="opengl") as model:
        assert model.report.cpu_nodes == len(outputs)
        adapter = model._session._adapter
        with mock.patch.object(adapter, "set_tensor", wraps=adapter.set_tensor) as set_tensor:
            for frame in (case.inputs[0] * 9, case.inputs[0] * -5):
                assert_close(model(frame), on_cpu(case.content, [frame]))
    assert set_tensor.call_count == 2 * tail_reads_the_input


def test_an_input_that_the_gpu_cannot_take_reaches_the_interpreter_of_a_model_with_a_tail():
    graph = Graph()
    x = graph.given(np.int64([1, 2, 3, 4]))
    first = graph.op(
        "SLICE", [graph.op("NEG", [x], dtype=np.int64), ints([0]), ints([1])], dtype=np.int64
    )
    case = graph.case(graph.op("ROUND", [graph.op("CEIL", [graph.op("CAST", [first])])]))
    with tg.load(case.content, backend="opengl") as model:
        assert model.report.cpu_nodes == 1
        assert [model(np.int64([n, 0, 0, 0]))[0] for n in (5, 1 << 40, 7)] == [-5, -(1 << 40), -7]
