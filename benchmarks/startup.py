"""Times a new process to its first result: python -m benchmarks.startup [MODEL...]

Once with every cache empty, the drivers' too, and then again with them filled.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import tflite_gpu_cffi as tg

from .compare import FIVE, path_of
from .contenders import BACKENDS

OURS = "import tflite_gpu_cffi as tg; run = tg.load(sys.argv[1], backend=%r)"
PEER = "from benchmarks.litert_peer import *; run = litert_peer(open(sys.argv[1], 'rb').read())"
LOADS = {"opencl": OURS % "opencl", "opengl": OURS % "opengl", "LiteRT": PEER}
CACHES = "TFLITE_GPU_CACHE", "XDG_CACHE_HOME", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH"


def run_with_caches_in(folder, code, *arguments):
    """Runs the code in a new process, whose caches, the drivers' too, are all in that folder."""
    return subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env={**os.environ, **dict.fromkeys(CACHES, folder)},
        capture_output=True,
        text=True,
        check=False,
    )


def seconds(load, path, inputs, folder):
    code = f"import sys, time, numpy as np; {load}; run({inputs}); print(time.time())"
    start = time.time()
    done = run_with_caches_in(folder, code, path)
    return "fails" if done.returncode else f"{float(done.stdout.split()[-1]) - start:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=FIVE)
    parser.add_argument(
        "--against", help="another release, from `pip install --target` this folder"
    )
    arguments = parser.parse_args()
    loads = dict(LOADS)
    if arguments.against:
        prefix = f"sys.path.insert(0, {arguments.against!r}); "
        loads.update({f"other {backend}": prefix + LOADS[backend] for backend in BACKENDS})
    for path in map(path_of, arguments.models):
        with tg.load(path, backend="cpu") as model:
            inputs = ", ".join(f"np.ones({x.shape}, '{x.dtype}')" for x in model.inputs)
        results = []
        for name, load in loads.items():
            with tempfile.TemporaryDirectory() as folder:
                first, later = (seconds(load, path, inputs, folder) for _ in range(2))
            results.append(f"{name} {first} then {later}")
        print(f"{path.stem}, seconds:", ", ".join(results))


if __name__ == "__main__":
    main()
