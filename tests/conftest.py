import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tflite_gpu_cffi as tg

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "samples"

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLITE_GPU_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["opencl", "opengl"])
def backend(request):
    return request.param


@pytest.fixture
def no_leaks():
    gc.collect()
    before = tg.live_objects()
    yield
    gc.collect()
    assert tg.live_objects() == before


def python(*arguments, env=None, status=0, launcher=(), **settings):
    """Run a new Python process, and check its exit status."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **(env or {})},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        **settings,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def script(code, backend="opengl", **settings):
    """Run code that finds ``tg``, ``backend``, ``options``, a small ``case`` and the helpers."""
    start = (
        "import gc, os, sys, threading\nimport numpy as np\nimport tflite_gpu_cffi as tg\n"
        "from tests.graphs import *\ncase = small_net()\n"
        f"backend = {backend!r}\noptions = tg.Options(force_backend=backend)\n"
    )
    return python("-c", start + textwrap.dedent(code), **settings)


def compile_c(source, target, *flags):
    """Compile against upstream's own headers."""
    from native.build import build

    target.with_suffix(".c").write_text(source)
    include = f"-I{build() / 'include'}"
    subprocess.run(["cc", include, target.with_suffix(".c"), "-o", target, *flags], check=True)
    return target
