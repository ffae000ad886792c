import contextlib
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.delegate.program import Program

from ..conftest import python, script
from ..graphs import assert_close, on_cpu, run, small_net, stock

pytestmark = pytest.mark.usefixtures("no_leaks")
CASE = small_net()


def elsewhere(function):
    with ThreadPoolExecutor(1, "elsewhere") as pool:
        return pool.submit(function).result()


def delegates():
    return tg.live_objects().get("delegate", 0)


def test_the_native_delegate_lasts_until_its_last_user_goes_in_any_order(backend):
    before = delegates()
    for order in itertools.permutations(["delegate", "interpreter", "view", "runner"]):
        held = {"delegate": tg.GpuDelegate(tg.Options(force_backend=backend))}
        held["interpreter"] = stock(CASE.content, experimental_delegates=[held["delegate"]])
        held["interpreter"].allocate_tensors()
        held["delegate"].close()
        held["runner"] = held["interpreter"].get_signature_runner()
        assert_close([held["runner"](x0=CASE.inputs[0])["y0"]], CASE.expected)
        held["view"] = held["interpreter"].tensor(0)()
        for place, name in enumerate(order):
            assert delegates() == before + (list(held) != ["delegate"])
            if place % 2:
                elsewhere(lambda: held.pop(name) is None)  # noqa: B023
            else:
                del held[name]
        assert delegates() == before


def test_one_delegate_serves_two_interpreters_and_none_after_close(backend):
    other = small_net(seed=1)
    with tg.GpuDelegate(tg.Options(force_backend=backend)) as delegate:
        first, second = (stock(c.content, experimental_delegates=[delegate]) for c in (CASE, other))
    delegate.close()
    assert_close(run(first, CASE.inputs), CASE.expected)
    del first
    assert_close(run(second, other.inputs), other.expected)
    with pytest.raises(tg.ClosedError):
        stock(CASE.content, experimental_delegates=[delegate])


def test_an_interpreter_whose_thread_has_ended_is_freed(backend):
    options = tg.Options(force_backend=backend)
    interpreter = elsewhere(lambda: tg.Interpreter(None, CASE.content, options=options))
    if backend == "opengl":
        with pytest.raises(tg.ThreadAffinityError, match="has ended"):
            elsewhere(lambda: run(interpreter, CASE.inputs))  # it may get the old thread's id
    else:
        assert_close(run(interpreter, CASE.inputs), CASE.expected)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failure_in_a_callback_fails_the_run(backend, monkeypatch, failure):
    options = tg.Options(force_backend=backend)
    ours = tg.Interpreter(None, CASE.content, options=options)
    theirs = stock(CASE.content, experimental_delegates=[tg.GpuDelegate(options)])

    def fail(*_):
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr(Program, "run", fail)
        with pytest.raises(failure):
            run(ours, CASE.inputs)
        with pytest.raises(failure):
            ours.get_signature_runner()(x0=CASE.inputs[0])
        with pytest.raises(RuntimeError, match=failure.__name__):
            run(theirs, CASE.inputs)
    assert_close(run(ours, CASE.inputs) + run(theirs, CASE.inputs), 2 * CASE.expected)


@pytest.mark.parametrize("callback", ["_add_tensors", "_resize"])
def test_ctrl_c_in_a_callback_whose_failure_a_cpu_kernel_ignores(callback):
    code = f"""
        import pytest
        graph = Graph()
        content = graph.case(graph.conv(graph.input([1, 8, 8, 3]), 4, 3)).content

        def interrupt(frame, event, _):
            if frame.f_code.co_name == "{callback}" and "sandbox" in frame.f_code.co_filename:
                raise KeyboardInterrupt  # which also ends the tracing

        with pytest.raises(KeyboardInterrupt):
            sys.settrace(interrupt)
            tg.load(content, backend=backend)
        assert tg.load(content, backend=backend).report.verified
    """
    script(code)


def test_ctrl_c_while_the_runtime_takes_a_kernel_leaves_nothing():
    code = """
        from tests.interrupts import interrupted_everywhere
        kept = []
        make = lambda: kept.append(tg.Interpreter(None, case.content, options=options))
        assert list(interrupted_everywhere(make, ["context.py"]))
        kept.clear()
        gc.collect()
        assert not tg.live_objects()
    """
    script(code)


def test_ctrl_c_at_any_moment_never_gives_a_stale_answer(backend):
    code = """
        import random, signal
        sys.unraisablehook = lambda _: None  # Ctrl-C in a finalizer is dropped
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        inputs = [case.inputs, [-case.inputs[0]]]
        answers = [on_cpu(case.content, x) for x in inputs]
        model = tg.load(case.content, backend=backend)
        interpreter = tg.Interpreter(None, case.content, options=options)
        fresh = lambda x: run(tg.Interpreter(None, case.content, options=options), x)
        ways = [(lambda x: model(*x), 1e-3), (lambda x: run(interpreter, x), 1e-3), (fresh, 2e-2)]
        random.seed(0)
        hits = 0
        for turn in range(450):
            (way, longest), result = ways[turn % 3], None
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, longest))
                result = way(inputs[turn % 2])
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                hits += 1
            if result is not None:
                assert_close(result, answers[turn % 2])
        assert hits > 20
        assert_close(model.submit(*inputs[0]).result(), answers[0])  # on another thread
    """
    script(code, backend)


ENDINGS = {
    "live objects": """
        model = tg.load(case.content, backend=backend)
        interpreter = stock(case.content, experimental_delegates=[tg.GpuDelegate(options)])
        run(interpreter, case.inputs)
        view, runner = interpreter.tensor(0)(), interpreter.get_signature_runner()
        cycle = [tg.Interpreter(None, case.content, options=options)]
        cycle.append(cycle)
        stream = model.map((case.inputs[0] for _ in range(10**9)), batch=4)
        [next(stream) for _ in range(30)]
        model.submit(*case.inputs)
    """,
    "a stream that outlives the main thread": """
        model, started = tg.load(case.content, backend=backend), threading.Event()
        def work():
            for number, result in enumerate(model.map(case.inputs * 200, batch=4)):
                assert_close(result, case.expected)
                if number == 20:
                    started.set()
                    threading.main_thread().join()
        threading.Thread(target=work).start()
        started.wait()
    """,
    "a busy daemon thread": """
        model, started = tg.load(case.content, backend=backend), threading.Event()
        def work():
            try:
                while True:
                    model(*case.inputs)
                    started.set()
            except tg.ClosedError:
                pass
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_process_exits_cleanly(backend, ending):
    assert "Traceback" not in script(ENDINGS[ending], backend).stderr


def test_a_forked_child_is_refused_at_once_and_frees_nothing(backend):
    code = """
        model = tg.load(case.content, backend=backend)
        interpreter = tg.Interpreter(None, case.content, options=options)
        run(interpreter, case.inputs)
        if os.fork() == 0:
            for use in (lambda: model(*case.inputs), interpreter.invoke, tg.GpuDelegate):
                try:
                    use()
                    os._exit(1)
                except tg.ForkError as error:
                    assert "spawn" in str(error)
            model.close()
            del interpreter
            sys.exit(0)
        assert os.wait()[1] == 0
        assert_close(model(*case.inputs), case.expected)
        assert_close(run(interpreter, case.inputs), case.expected)
    """
    script(code, backend)


def test_threads_can_load_at_once(backend):
    cases = [small_net((1, 4 + seed, 8, 3), seed) for seed in range(8)]

    def work(case):
        with tg.load(case.content, backend=backend) as model:
            assert_close(model(*case.inputs), case.expected)
        interpreter = tg.Interpreter(None, case.content, options=tg.Options(force_backend=backend))
        assert_close(run(interpreter, case.inputs), case.expected)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, 3 * cases))) == 24


def test_many_cycles_and_threads_leave_nothing(backend):
    assert "passed" in python("-m", "tests.soak", backend, "--cycles", 40, "--exits", 2).stdout


class Juggler(RuleBasedStateMachine):
    backend = None
    picks = st.integers(0, 5)

    def __init__(self):
        super().__init__()
        self.pools = [ThreadPoolExecutor(1) for _ in range(2)]
        self.thread, self.delegates, self.interpreters = 0, [], []

    def do(self, function):
        return self.pools[self.thread].submit(function).result()

    @rule()
    def switch_thread(self):
        self.thread = 1 - self.thread

    @rule()
    def create(self):
        self.delegates.append(
            self.do(lambda: tg.GpuDelegate(tg.Options(force_backend=self.backend)))
        )

    @precondition(lambda self: self.delegates)
    @rule(pick=picks)
    def attach(self, pick):
        delegate = self.delegates[pick % len(self.delegates)]
        with (
            contextlib.nullcontext()
            if delegate.get_native_handle()
            else pytest.raises(tg.ClosedError)
        ):
            made = self.do(lambda: tg.Interpreter(None, CASE.content, [delegate]))
            self.interpreters.append((made, self.thread))

    @precondition(lambda self: self.interpreters)
    @rule(pick=picks, side=st.sampled_from([8, 8, 5]))
    def resize_and_run(self, pick, side):
        interpreter, home = self.interpreters[pick % len(self.interpreters)]
        x = np.ascontiguousarray(CASE.inputs[0][:, :side] * (pick + 1))
        allowed = self.backend == "opencl" or home == self.thread
        with contextlib.nullcontext() if allowed else pytest.raises(tg.ThreadAffinityError):
            self.do(lambda: interpreter.resize_tensor_input(0, x.shape))
            assert_close(self.do(lambda: run(interpreter, [x])), on_cpu(CASE.content, [x]))
            assert interpreter.report.gpu_nodes == 3

    @precondition(lambda self: self.delegates)
    @rule(pick=picks)
    def close(self, pick):
        self.do(self.delegates[pick % len(self.delegates)].close)

    @rule(pick=picks, kind=st.sampled_from(["delegates", "interpreters"]))
    def drop(self, pick, kind):
        held = getattr(self, kind)
        self.do(lambda: held and held.pop(pick % len(held)) is None)

    def teardown(self):
        for pool in self.pools:
            pool.shutdown()
        self.delegates = self.interpreters = None


def test_any_sequence_of_calls_works_or_is_refused(backend):
    machine = type("Machine", (Juggler,), {"backend": backend})
    run_state_machine_as_test(machine, settings=settings(max_examples=25, stateful_step_count=25))
    gc.collect()
    assert not [thread for thread in threading.enumerate() if thread.name == "tflite-gpu"]
