import contextlib
import dataclasses
import itertools
import sqlite3
import threading
import weakref
from unittest import mock

import numpy as np
import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.delegate import launching
from tflite_gpu_cffi.delegate.program import Program
from tflite_gpu_cffi.devices import opencl
from tflite_gpu_cffi.stream import pipeline, pool

from ..graphs import Graph, assert_close, on_cpu, small_net
from ..sweep.disguises import disguised

pytestmark = pytest.mark.usefixtures("no_leaks")
CASE = small_net()
FRAMES = [Graph(seed).noise((1, 8, 8, 3)) for seed in range(45)]
ANSWERS = [on_cpu(CASE.content, [frame])[0] for frame in FRAMES]


@pytest.fixture
def model(backend):
    others = set(threading.enumerate())  # a model that an earlier test left open has some too
    with tg.load(CASE.content, backend=backend) as loaded:
        yield loaded
    assert not [x for x in set(threading.enumerate()) - others if "tflite-gpu-" in x.name]


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that runs."""
    sizes, run_batch = [], pipeline._run_batch

    def counted(lane, inputs):
        sizes.append(len(inputs))
        return run_batch(lane, inputs)

    monkeypatch.setattr(pipeline, "_run_batch", counted)
    return sizes


def in_one_buffer(frames):
    buffer = np.empty_like(frames[0])
    for buffer[...] in frames:
        yield buffer


@pytest.mark.parametrize(
    "source", [list, iter, in_one_buffer, lambda f: [{"image": x[0]} for x in f]]
)
def test_results_come_in_order_from_batches(model, batches, source):
    stream = model.map(source(FRAMES), batch=8)
    batches.clear()
    assert_close([y for (y,) in stream], ANSWERS)
    assert 1 < max(batches) <= 8


def test_a_sources_reused_array_is_safe_while_copies_are_recycled(model):
    stream = model.map(in_one_buffer(FRAMES * 8), batch=3)
    assert_close([y for (y,) in stream], ANSWERS * 8)


def test_a_short_stream_is_a_plain_loop(model, batches, monkeypatch):
    monkeypatch.setattr(pipeline, "_MANY_SECONDS", 0)  # as on a slow device
    monkeypatch.setattr(pool.BatchPool, "request", None)
    assert_close([y for (y,) in model.map(FRAMES)], ANSWERS)
    assert (list(model.map([])), batches) == ([], [])


def one_second(call, *_):
    call()
    return [1.0]


class Clock:
    """Time passes only where a test says so, and by a millisecond in a single run."""

    def __init__(self, monkeypatch):
        self.now, run = 0.0, Program.run

        def slowly(*arguments):
            self.now += 0.001
            return run(*arguments)

        monkeypatch.setattr(Program, "run", slowly)
        monkeypatch.setattr(pipeline, "clock", lambda: self.now)
        monkeypatch.setattr(pool, "sample_times", one_second)  # a batch costs one frame


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def warm_up(model):
    list(model.map(FRAMES * 4))
    model._stream_target.pool.wait()


@pytest.mark.parametrize("source", [list, in_one_buffer])
def test_a_long_stream_moves_to_batches_by_itself(model, batches, clock, source):
    warm_up(model)
    batches.clear()
    assert_close([y for (y,) in model.map(source(FRAMES * 4))], ANSWERS * 4)
    assert max(batches) > 20


def test_a_slow_caller_gets_fresh_results_and_loses_no_frame(model, clock):
    warm_up(model)
    read_at = []

    def camera():
        while True:
            read_at.append(clock.now)
            yield FRAMES[0]

    for count, _ in zip(range(1, 200), model.map(camera())):
        assert clock.now - read_at[count - 1] < 0.05
        assert len(read_at) == count
        clock.now += 0.02


def test_a_camera_that_waits_gets_each_result_before_its_next_frame(model, clock):
    warm_up(model)
    results = []

    def camera():
        for count, frame in enumerate(FRAMES):
            assert len(results) == count
            clock.now += 0.033
            yield frame

    results.extend(y for (y,) in model.map(camera()))
    assert_close(results, ANSWERS)


def test_a_source_is_advanced_only_on_the_callers_thread(model, batches):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table frames (pixels)")
        database.executemany("insert into frames values (?)", [(x.tobytes(),) for x in FRAMES])
        rows = database.execute("select pixels from frames")
        frames = (np.frombuffer(pixels, "f4").reshape(8, 8, 3) for (pixels,) in rows)
        assert_close([y for (y,) in model.map(frames, batch=8)], ANSWERS)
    assert batches


@pytest.mark.parametrize("source", [list, in_one_buffer])
def test_a_model_with_a_tail_on_the_cpu_gets_batches(backend, batches, source):
    graph = Graph()
    x = graph.input([1, 8, 8, 3])
    case = graph.case(graph.conv(x, 4, 3), graph.op("ROUND", [graph.op("CEIL", [x])]))
    with tg.load(case.content, backend=backend) as model:
        assert model.report.cpu_nodes == 1
        for result, frame in zip(model.map(source(FRAMES), batch=8), FRAMES):
            assert_close(result, on_cpu(case.content, [frame]))
    assert max(batches) == 8


def test_a_frame_that_only_the_cpu_can_take_keeps_its_place(backend):
    graph = Graph()
    case = graph.case(graph.op("NEG", [graph.given(np.int64([1, 2]))], dtype=np.int64))
    frames = [np.int64([n, 2 ** (3 * n)]) for n in range(20)]
    with tg.load(case.content, backend=backend) as model:
        results = [y for (y,) in model.map(in_one_buffer(frames), batch=4)]
    assert np.array_equal(results, np.negative(frames))


def test_it_reads_a_bounded_way_ahead_and_stops_when_abandoned(model):
    count = itertools.count()
    stream = model.map((FRAMES[0] for _ in count), batch=4)
    assert len(list(itertools.islice(stream, 30))) == 30
    del stream
    assert next(count) <= 30 + 6 * 4
    assert_close(model(FRAMES[1]), [ANSWERS[1]])


@pytest.mark.parametrize("batch", [1, 8])
def test_a_failure_comes_after_the_results_before_it(model, batch):
    def failing():
        yield from FRAMES[:21]
        raise OSError("unplugged")

    for source, error in ((failing(), OSError), ([*FRAMES[:21], FRAMES[0].T], tg.InputError)):
        results = []
        with pytest.raises(error):
            results.extend(y for (y,) in model.map(source, batch=batch))
        assert_close(results, ANSWERS[:21])


def test_closing_the_model_ends_its_stream(model):
    stream = model.map(FRAMES * 9, batch=4)
    next(stream)
    model.close()
    with pytest.raises(tg.ClosedError):
        list(stream)


def test_a_leading_batch_gives_a_leading_batch(model):
    assert_close(model(np.concatenate(FRAMES)), [np.concatenate(ANSWERS)])


def test_a_model_that_mixes_its_first_axis_is_not_mixed_across_frames(backend):
    graph = Graph()
    x, y = graph.input([2, 3, 3, 4]), graph.input([4])
    case = graph.case(graph.binary("SUB", graph.reduce("MEAN", x, [0]), y))
    frames = [(graph.noise(x.shape), graph.noise(y.shape)) for _ in range(6)]
    with tg.load(case.content, backend=backend) as model:
        for result, frame in zip(model.map(frames, batch=4), frames):
            assert_close(result, on_cpu(case.content, frame))


def test_batches_that_give_other_answers_are_not_used(model, monkeypatch):
    take = Program.take
    monkeypatch.setattr(Program, "take", lambda self, frame, *rest: take(self, -frame, *rest))
    assert_close([y for (y,) in model.map(FRAMES, batch=8)], ANSWERS)


def test_batches_shrink_to_fit_the_memory(model, batches, monkeypatch):
    monkeypatch.setattr(pool, "free_memory", lambda: 1 << 19)
    assert_close([y for (y,) in model.map(FRAMES, batch=32)], ANSWERS)
    assert 1 < max(batches) < 16


@pytest.fixture
def with_own_memory(monkeypatch):
    """Mesa's OpenCL as a graphics card, which gets pinned memory."""
    (device,) = [dataclasses.replace(d, memory=1 << 32) for d in opencl.devices() if not d.problem]
    monkeypatch.setattr(opencl, "devices", lambda: (device,))
    monkeypatch.setattr(opencl, "_contexts", weakref.WeakValueDictionary())


def test_streams_use_the_same_pinned_memory_again(with_own_memory):
    with tg.load(CASE.content, backend="opencl") as model:
        counts = []
        for frames in (FRAMES, [x[0] for x in FRAMES], FRAMES):
            assert_close([y for (y,) in model.map(in_one_buffer(frames), batch=4)], ANSWERS)
            counts.append(tg.live_objects()["pinned buffer"])
        assert counts == [counts[0]] * 3


def test_two_streams_at_once_keep_their_frames_apart(model):
    streams = [model.map(in_one_buffer(frames * 2), batch=3) for frames in (FRAMES, FRAMES[::-1])]
    for results, *expected in zip(zip(*streams), ANSWERS * 2, ANSWERS[::-1] * 2):
        assert_close([y for (y,) in results], expected)
    for stream in streams:
        stream.close()


@contextlib.contextmanager
def twins(backend):
    """On a board, where stamps must prove each run."""
    with disguised("board"), tg.load(CASE.content, backend=backend) as model:
        first = model._session.first.program.batch(2)
        with contextlib.closing(first), contextlib.closing(first.twin()) as second:
            yield first, second


def test_twins_keep_their_frames_apart(backend):
    with twins(backend) as lanes:
        for turn in (0, 2):
            for place, lane in enumerate(lanes, turn):
                lane.put(1, [FRAMES[place]])
            for lane in lanes:
                lane.execute()
            assert_close([lane.take(1)[0] for lane in lanes], ANSWERS[turn : turn + 2])


def test_what_a_twin_left_in_shared_tensors_cannot_prove_a_run():
    with twins("opengl") as lanes:
        for lane in lanes:
            lane.execute()
        first, second = (lane._stamped_inputs[0].copy() for lane in lanes)
        assert (first != second).all()


def test_on_opengl_a_stream_uploads_its_weights_once(monkeypatch, batches):
    with tg.load(CASE.content, backend="opengl") as model:
        own = model._stream_target.pool
        own._device = dataclasses.replace(own._device, hardware=True)
        with mock.patch.object(launching, "pack_constants", wraps=launching.pack_constants) as pack:
            assert_close([y for (y,) in model.map(in_one_buffer(FRAMES), batch=4)], ANSWERS)
        assert len(own._lanes) == 3
        assert pack.call_count == sum(bool(x.constants) for x in own._program._launches)


def test_after_ctrl_c_a_later_stream_gets_its_batches(model, batches):
    with mock.patch.object(pool, "sample_times", side_effect=[[1.0], KeyboardInterrupt]):
        before = tg.live_objects()
        with pytest.raises(KeyboardInterrupt):
            model.map(FRAMES, batch=4)
        assert tg.live_objects()["delegate"] == before["delegate"]
    assert_close([y for (y,) in model.map(FRAMES, batch=4)], ANSWERS)
    assert max(batches) == 4
