from ..conftest import python

PROGRAM = """
import sys, threading, numpy as np
from tflite_gpu_cffi.abi import libc
from tflite_gpu_cffi.abi.heap import trim_this_threads_heap

def resident():
    libc.malloc_trim(0)
    return int(next(x for x in open("/proc/self/status") if "RssAnon" in x).split()[1]) >> 10

def work():
    for _ in range(2):  # after the first, glibc takes such blocks from the thread's heap
        np.ones(24 << 20, np.uint8)
    if sys.argv[1] == "trim":
        trim_this_threads_heap()

before, thread = resident(), threading.Thread(target=work)
thread.start()
thread.join()
print(resident() - before)
"""


def test_a_threads_freed_memory_goes_back_to_the_system():
    kept, trimmed = (int(python("-c", PROGRAM, way).stdout) for way in ("keep", "trim"))
    assert kept > 20
    assert trimmed < 5
