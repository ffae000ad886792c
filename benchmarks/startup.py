"""Times a new process to its first result, with warm caches: python -m benchmarks.startup"""

import statistics
import subprocess
import sys
import time

from .compare import FIVE

INPUT = "np.zeros({shape}, np.float32)"
REPORT = "; import time; print(time.time())"
OURS = "import tflite_gpu_cffi as tg; m = tg.load({path!r}, backend=%r)"
PEER = "from benchmarks.peer import peer; m = peer(open({path!r}, 'rb').read())"
LOADS = {"opencl": OURS % "opencl", "opengl": OURS % "opengl", "peer": PEER}
PROGRAMS = {name: f"import numpy as np; {load}; m({{x}})" for name, load in LOADS.items()}


def milliseconds(code, repeats=3):
    times = []
    for _ in range(repeats + 1):  # the first run warms the caches
        start = time.time()
        done = subprocess.run(
            [sys.executable, "-c", code + REPORT], capture_output=True, check=True
        )
        times.append(1e3 * (float(done.stdout.split()[-1]) - start))
    return statistics.median(times[1:])


def driver_alone(backend):
    """No model at all: the floor under any start on that back end."""
    opened = ".open()" * (backend == "opencl")
    return (
        "import numpy; from tflite_gpu_cffi.devices.choice import choose, open_context; "
        f"open_context(choose({backend!r}, None), True){opened}"
    )


def main():
    import tflite_gpu_cffi as tg

    for code in ("import numpy", "import numpy, tflite_gpu_cffi"):
        print(f"{code}: {milliseconds(code, 7):.0f} ms")
    for backend in ("opencl", "opengl"):
        print(f"numpy and an empty {backend} context: {milliseconds(driver_alone(backend)):.0f} ms")
    for name in sys.argv[1:] or FIVE:
        path = f"samples/{name}.tflite"
        x = INPUT.format(shape=tg.load(path, backend="cpu").inputs[0].shape)
        times = {k: milliseconds(code.format(path=path, x=x)) for k, code in PROGRAMS.items()}
        print(name, ", ".join(f"{label} {value:.0f} ms" for label, value in times.items()))


if __name__ == "__main__":
    main()
