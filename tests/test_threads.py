import concurrent.futures
import gc
import threading

import pytest

import tflite_gpu_cffi as tg

from .conftest import script
from .graphs import assert_close, small_net

CASE = small_net()
CTRL_C = """
import dataclasses
from tests.interrupts import interrupted_everywhere
frames = [Graph(seed).noise((1, 8, 8, 3)) for seed in range(8)]
answers = [on_cpu(case.content, [frame])[0] for frame in frames]

def load():
    model = tg.load(case.content, backend=backend)
    pool = model._stream_target.pool
    pool._device = dataclasses.replace(pool._device, hardware=True)  # for three lanes
    return model

def first_uses():
    with load() as model:
        model.submit(frames[0])
        model._stream_target.pool.request()
        next(model.map(frames, batch=2))

model, places = load(), 0
model.map([], batch=2)
for where in interrupted_everywhere(lambda: {action}):
    places += 1
    pairs = zip(model.map(frames, batch=2), model.map(iter(frames[::-1]), batch=2))
    forward, backward = zip(*[(x[0], y[0]) for x, y in list(pairs)])
    assert_close([*forward, *backward[::-1]], 2 * answers)
    assert_close(model.submit(frames[1]).result(), [answers[1]])
    for lane in model._stream_target.pool._lanes:
        lane.worker.finish_jobs()
        assert lane.take(object()), where
        lane.give_back()
model.close()
assert places
"""
ACTIONS = {
    "an interpreter": "run(tg.Interpreter(None, case.content, options=options), case.inputs)",
    "first uses": "first_uses()",
    "a stream": "list(model.map(frames, batch=2))",
    "a stream from a source": "list(model.map(iter(frames[:4]), batch=2))",
    "a submit": "model.submit(frames[0])",
}


@pytest.mark.parametrize("action", ACTIONS)
def test_ctrl_c_between_threads_reaches_the_caller_and_harms_nothing(backend, action):
    script(CTRL_C.format(action=ACTIONS[action]), backend)


def test_ctrl_c_while_waiting_for_helpers_ends_them():
    code = """
        from tests.interrupts import THREAD_CODE, interrupted_everywhere
        from tflite_gpu_cffi.delegate import helpers
        helpers._PROGRAM, helpers._PATIENCE = "import time; time.sleep(600)", 0.005

        def compile_them():
            striker = sys.getprofile()
            sys.setprofile(None)  # for the wait alone
            with helpers.helpers_at_work({}, [[]], 1) as started:
                everyone.extend(started)
                sys.setprofile(striker)
                helpers.wait_for(started)
                sys.setprofile(None)

        everyone = []
        assert list(interrupted_everywhere(compile_them, (*THREAD_CODE, "subprocess.py")))
        assert None not in [helper.returncode for helper in everyone]
    """
    script(code)


def test_submitted_runs_finish_before_python_exits(backend):
    code = """
        import time
        model = tg.load(case.content, backend=backend)
        model._call = lambda *given, call=model._call: time.sleep(0.05) or call(*given)
        for _ in range(5):
            model.submit(*case.inputs).add_done_callback(lambda x: print(len(x.result())))
    """
    assert script(code, backend).stdout.split() == 5 * ["1"]


def test_python_exits_though_a_worker_has_just_lost_its_owner():
    code = """
        import faulthandler, time
        from tflite_gpu_cffi.threads import Worker
        faulthandler.dump_traceback_later(20, exit=True)
        owner = Graph()
        worker = Worker(owner)
        worker.start()
        worker.post(lambda: time.sleep(0.3) or print("done"))
        del owner
    """
    assert script(code).stdout == "done\n"


def test_python_waits_for_a_job_though_its_worker_is_slow_to_begin():
    code = """
        import time
        from tflite_gpu_cffi.threads import Worker
        Worker._serve = lambda self, serve=Worker._serve: time.sleep(0.3) or serve(self)
        worker = Worker(case)
        worker.start()
        worker.post(lambda: print("done"))
    """
    assert script(code).stdout == "done\n"


def test_a_submitted_run_can_fail_be_cancelled_or_close_its_model(backend, monkeypatch, no_leaks):
    model, go_on = tg.load(CASE.content, backend=backend), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(model, "_call", lambda *_: 1 / 0)
        assert isinstance(model.submit(*CASE.inputs).exception(), ZeroDivisionError)
    model._worker.post(go_on.wait)
    cancelled, last = model.submit(*CASE.inputs), model.submit(*CASE.inputs)
    assert cancelled.cancel()
    closed = threading.Event()
    last.add_done_callback(lambda _: (model.close(), closed.set()))
    go_on.set()
    assert not concurrent.futures.wait([cancelled, last], 60).not_done
    assert closed.wait(60)
    assert_close(last.result(), CASE.expected)


def test_the_threads_of_a_model_that_is_dropped_end(backend, no_leaks):
    others = set(threading.enumerate())
    model = tg.load(CASE.content, backend=backend)
    model.submit(*CASE.inputs).result()
    list(model.map(4 * CASE.inputs, batch=2))
    threads = [x for x in set(threading.enumerate()) - others if "tflite-gpu-" in x.name]
    assert {thread.name for thread in threads} == {"tflite-gpu-submit", "tflite-gpu-lane"}
    model._worker.finish_jobs()
    del model
    gc.collect()
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()


def test_a_forked_child_never_waits_for_its_parents_threads():
    code = """
        import pytest
        model = tg.load(case.content, backend="cpu")
        model.submit(*case.inputs).result()
        if os.fork() == 0:
            assert_close(model.submit(*case.inputs).result(60), case.expected)
            model.close()
            sys.exit(0)
        assert os.wait()[1] == 0

        stream = tg.load(case.content, backend=backend).map(4 * case.inputs, batch=2)
        if os.fork() == 0:
            with pytest.raises(tg.ForkError):
                next(stream)
            sys.exit(0)
        assert os.wait()[1] == 0
    """
    script(code)
