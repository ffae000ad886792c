import threading

import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.check.reference import Reference
from tflite_gpu_cffi.delegate.compiler import Compiled

from ..graphs import assert_close, small_net

PATIENCE = 60  # seconds, after which a test fails in place of hanging


def before_each_call(monkeypatch, owner, name, action):
    real = getattr(owner, name)

    def wrapped(self, *arguments):
        action(self)
        return real(self, *arguments)

    monkeypatch.setattr(owner, name, wrapped)


def test_the_cpu_answers_while_the_driver_compiles_and_only_on_a_first_load(backend, monkeypatch):
    case, answering, overlaps = small_net(), threading.Event(), []
    before_each_call(monkeypatch, Reference, "run_node", lambda _: answering.set())
    with monkeypatch.context() as first:
        before_each_call(
            first, Compiled, "acquire", lambda _: overlaps.append(answering.wait(PATIENCE))
        )
        assert tg.load(case.content, backend=backend).report.verified
    assert overlaps == [True]
    answering.clear()
    model = tg.load(case.content, backend=backend)
    assert model.report.verified
    assert not answering.is_set()
    assert_close(model(*case.inputs), case.expected)


def test_an_interrupted_compile_stops_the_cpu_after_the_node_at_hand(monkeypatch):
    content, started, finished = small_net().content, threading.Event(), []

    def slow_node(reference):
        started.set()
        for _ in range(100 * PATIENCE):
            if reference.cancelled:
                break
            threading.Event().wait(0.01)
        finished.append(reference.cancelled)

    def interrupt(_):
        started.wait(PATIENCE)
        raise KeyboardInterrupt

    before_each_call(monkeypatch, Reference, "run_node", slow_node)
    before_each_call(monkeypatch, Compiled, "acquire", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tg.load(content)
    assert finished == [True]
    assert "tflite-gpu-check" not in [thread.name for thread in threading.enumerate()]


def test_a_failure_on_the_other_thread_is_met_again_by_the_caller(monkeypatch):
    def run_out_of_memory(_):
        raise MemoryError

    content = small_net().content
    before_each_call(monkeypatch, Reference, "run_node", run_out_of_memory)
    with pytest.raises(tg.ModelError, match="more memory"):
        tg.load(content)
