"""A first load's helper processes. Here they run on two cores, for a software driver."""

import os
import subprocess
import sys

import pytest

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.delegate import compiler, helpers

from ..graphs import Graph, assert_close


def many_kernels():
    graph = Graph()
    x = graph.input([1, 4, 4, 4])
    for channels in range(1, 13):
        x = graph.conv(x, channels)
    return graph.case(x)


CASE = many_kernels()


@pytest.fixture
def started(monkeypatch):
    processes, start = [], helpers._start

    def recording(job):
        processes.append(start(job))
        return processes[-1]

    monkeypatch.setattr(helpers, "_start", recording)
    shares = helpers._shares_its_cache
    monkeypatch.setattr(helpers, "_shares_its_cache", lambda x: x.backend == "opencl" or shares(x))
    monkeypatch.setattr(helpers, "_DEVICE_BYTES", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1})
    return processes


def works(backend, **settings):
    with tg.load(CASE.content, backend=backend, verify=False, **settings) as model:
        assert_close(model(*CASE.inputs), CASE.expected)
        assert model.report.cpu_nodes == 0


def test_what_a_helper_compiled_is_not_compiled_again(started, monkeypatch):
    build, binary_of, compiled_here = compiler.Compiled.build, compiler._binary_of, []

    def after_the_helpers(self, sources):
        helpers.wait_for(started)
        build(self, sources)

    monkeypatch.setattr(compiler.Compiled, "build", after_the_helpers)
    monkeypatch.setattr(compiler, "_binary_of", lambda x: compiled_here.append(x) or binary_of(x))
    works("opencl")
    assert [helper.returncode for helper in started] == [0]
    assert len(compiled_here) == 1  # of six programs


def test_helpers_fill_the_cache_of_mesa(started, monkeypatch, tmp_path):
    tg.list_devices()  # so that this process keeps its own folder
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", str(tmp_path / "mesa"))
    works("opengl")
    assert [helper.returncode for helper in started] == [0, 0]
    assert sum(path.is_file() for path in (tmp_path / "mesa").rglob("*")) >= 12


def test_only_a_first_load_starts_any(started, backend):
    works(backend)
    count = len(started)
    works(backend)
    assert len(started) == count > 0


@pytest.mark.parametrize("program", ["raise SystemExit(1)", "import time; time.sleep(600)"])
def test_a_helper_that_fails_or_hangs_costs_only_time(started, monkeypatch, backend, program):
    monkeypatch.setattr(helpers, "_PROGRAM", program)
    monkeypatch.setattr(helpers, "_PATIENCE", 0.1)
    works(backend)
    assert started
    assert None not in [helper.returncode for helper in started]


def test_a_system_that_refuses_processes_costs_only_time(started, monkeypatch, backend):
    def refuse(*arguments, **settings):
        raise BlockingIOError("Resource temporarily unavailable")

    monkeypatch.setattr(subprocess, "Popen", refuse)
    works(backend)


def test_an_application_that_embeds_python_is_not_started_again(started, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    works("opengl")
    assert not started


def test_none_starts_without_a_cache(started, monkeypatch):
    works("opengl", cache=False)
    monkeypatch.setenv("TFLITE_GPU_CACHE", "/proc/no/such/folder")
    works("opengl")
    assert not started
