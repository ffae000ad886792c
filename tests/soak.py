"""Many loads, threads and exits: ``python -m tests.soak opengl``."""

import argparse
import gc
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import tflite_gpu_cffi as tg

from .graphs import assert_close, on_cpu, small_net

CASE = small_net((1, 32, 32, 3))
LEAVE_LIVE_MODELS = """
import contextlib, itertools, logging, sys, threading, tflite_gpu_cffi as tg
logging.disable(logging.WARNING)
from tests.graphs import run
from tests.soak import CASE
model = tg.load(CASE.content, backend=sys.argv[1])
interpreter = tg.Interpreter(None, CASE.content, options=tg.Options(force_backend=sys.argv[1]))
model(*CASE.inputs), run(interpreter, CASE.inputs)
streaming = threading.Event()
def stream():
    with contextlib.suppress(tg.ClosedError):
        for number, _ in enumerate(model.map(itertools.repeat(CASE.inputs[0]), batch=4)):
            if number == 40:
                streaming.set()
threading.Thread(target=stream, daemon=True).start()
assert streaming.wait(60)
"""


def footprint():
    gc.collect()
    with open("/proc/self/statm") as file:
        megabytes = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    return megabytes, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


def cycles(backend, count):
    def cycle():
        with tg.load(CASE.content, backend=backend) as model:
            assert_close(model(*CASE.inputs), CASE.expected)

    for _ in range(min(count // 2, 30)):
        cycle()
    before = footprint()
    for _ in range(count):
        cycle()
    growth = [after - earlier for after, earlier in zip(footprint(), before)]
    print(count, "cycles: {:+.1f} MB, {:+} threads, {:+} descriptors".format(*growth))
    assert growth[0] < 10 and max(growth[1:]) <= 0 and not tg.live_objects()


def threads(backend):
    inputs = [CASE.inputs[0] * (number + 1) / 8 for number in range(16)]
    answers = [on_cpu(CASE.content, [x]) for x in inputs]

    def work(x, expected):
        for _ in range(20):
            assert_close(model(x), expected)

    with tg.load(CASE.content, backend=backend) as model, ThreadPoolExecutor(16) as pool:
        print(len(list(pool.map(work, inputs, answers))), "threads each got their own answers")


def stream(backend, count):
    with tg.load(CASE.content, backend=backend) as model:
        for number, _ in enumerate(model.map((CASE.inputs[0] for _ in range(count)), batch=32)):
            if number == count // 10:
                before = footprint()[0]
        growth = footprint()[0] - before
    print(f"{count} frames: {growth:+.1f} MB")
    assert growth < 10


def exits(backend, count):
    def leave(_):
        command = [sys.executable, "-c", LEAVE_LIVE_MODELS, backend]
        return subprocess.run(command, check=False).returncode

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        statuses = list(pool.map(leave, range(count)))
    print(f"{statuses.count(0)} of {count} exits returned 0")
    assert not any(statuses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("--cycles", type=int, default=500)
    parser.add_argument("--exits", type=int, default=50)
    parser.add_argument("--frames", type=int, default=1000)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    cycles(arguments.backend, arguments.cycles)
    threads(arguments.backend)
    stream(arguments.backend, arguments.frames)
    exits(arguments.backend, arguments.exits)
    print(arguments.backend, "passed")
