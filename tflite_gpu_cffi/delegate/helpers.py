"""Starts processes that compile kernels into the caches, on a model's first load.

Threads would not do, as drivers compile one kernel at a time in each process. Nothing depends on
a helper: whatever it leaves undone, the caller compiles itself.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Iterator, Sequence

from ..cache import Cache, digest
from ..devices.base import Device, free_memory
from ..threads import Thread

# Fewer do not pay for its start. On OpenCL the caller compiles in the meantime.
_KERNELS_FOR_A_HELPER = {"opencl": 3, "opengl": 6}
_MOST_HELPERS = 8
_HOST_BYTES, _DEVICE_BYTES = 512 << 20, 2 << 30  # that must be there for each
_PATIENCE = 120  # seconds
# A helper runs nothing, so numpy's threads and CUDA's further queues would only delay its start.
_LEAN = {"OPENBLAS_NUM_THREADS": "1", "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
_PROGRAM = f"""
import json, sys
job = json.load(sys.stdin)
sys.path[:] = job.pop("path")
from {__package__}.compiler import compile_as_a_helper
compile_as_a_helper(**job)
"""

log = logging.getLogger("tflite_gpu_cffi")


def _shares_its_cache(device: Device) -> bool:
    """We keep OpenCL's binaries. NVIDIA's OpenGL does not read what a parallel process wrote."""
    return device.hardware if device.backend == "opencl" else "Mesa" in device.version


def _room_for_helpers(device: Device) -> int:
    # In an embedded or frozen Python, the executable is the application.
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.startswith("python"):
        return 0
    on_the_device = device.memory // _DEVICE_BYTES if device.memory else _MOST_HELPERS
    cores = len(os.sched_getaffinity(0))
    return min(cores, free_memory() // _HOST_BYTES, on_the_device, _MOST_HELPERS)


def helper_count(device: Device, cache: Cache, sources: Sequence[str]) -> int:
    """How many processes should compile these, side by side. It is 1 from the second time on."""
    wanted = len(sources) // _KERNELS_FOR_A_HELPER[device.backend]
    if wanted < 2 or not _shares_its_cache(device):
        return 1
    key = digest("helped", device, *sources)
    if cache.get_json(key):
        return 1
    cache.put_json(key, True)
    if not cache.get_json(key):  # the cache is off, or cannot be written
        return 1
    return max(min(wanted, _room_for_helpers(device)), 1)


def _start(job: dict[str, object]) -> subprocess.Popen[bytes]:
    with tempfile.TemporaryFile("w+") as file:  # a pipe would hold us up until the helper reads
        json.dump({**job, "path": list(map(str, sys.path))}, file)
        file.seek(0)
        command = [sys.executable, "-I", "-c", _PROGRAM]
        return subprocess.Popen(
            command,
            stdin=file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **_LEAN},
        )


@contextlib.contextmanager
def helpers_at_work(
    job: dict[str, object], bundles: Sequence[Sequence[str]], count: int
) -> Iterator[list[subprocess.Popen[bytes]]]:
    """The bundles are dealt out among ``count`` helpers. None of those outlives the block."""
    helpers: list[subprocess.Popen[bytes]] = []
    try:
        try:
            for first in range(count):
                helpers.append(_start({**job, "bundles": bundles[first::count]}))
        except OSError as error:
            log.info("Cannot start a process to compile kernels: %s", error)
        yield helpers
    finally:
        for helper in helpers:
            helper.kill()
        for helper in helpers:
            helper.wait()


def wait_for(helpers: Sequence[subprocess.Popen[bytes]]) -> None:
    """On a thread: Ctrl-C in a timed wait can leave a ``Popen`` locked, and the next wait hung."""
    end = time.monotonic() + _PATIENCE

    def wait() -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            for helper in helpers:
                helper.wait(end - time.monotonic())

    thread = Thread(wait)
    thread.try_to_start()
    thread.wait()
