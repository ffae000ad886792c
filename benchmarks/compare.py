"""Times us against LiteRT's GPU path and PyTorch's CUDA graphs, side by side in one run.

python -m benchmarks.compare [MODEL...]

A model is a file, or the name of one in samples/. NAME.npz beside it holds its inputs.
"""

import argparse
import collections
import functools
import statistics
import time
from pathlib import Path

import numpy as np

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.timing import sample_times

from . import contenders
from .contenders import BACKENDS, worst_error
from .floor import floor_of
from .litert_peer import batched_model, litert_peer

FIVE = [
    *("face_detection_short_range", "face_landmark", "hand_landmark_full"),
    *("palm_detection_full", "pose_landmark_full"),
]
ROUNDS, BATCH, CAMERA_PERIOD = 5, 32, 0.033


def path_of(name):
    return Path(name if Path(name).is_file() else f"samples/{name}.tflite")


def inputs_for(path, model):
    if path.with_suffix(".npz").exists():
        return tuple(np.load(path.with_suffix(".npz")).values())
    return tuple(model._session.probe(0))


def medians(runs, sample):
    """Microseconds. Each contender runs in every round, so drift hits all alike."""
    times = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            times[name] += sample(run)
    return {name: 1e6 * statistics.median(samples) for name, samples in times.items()}


def at_a_cameras_pace(run):
    times = []
    for _ in range(4):
        time.sleep(CAMERA_PERIOD)
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times[1:]


def time_stream(model, frames, expected):
    """Microseconds for a frame."""
    start = time.perf_counter()
    ((count, last),) = collections.deque(enumerate(model.map(frames), 1), maxlen=1)
    seconds = time.perf_counter() - start
    if worst_error(last, expected):
        raise SystemExit("A stream's result differs from that of a call.")
    return 1e6 * seconds / count


def streams(models, inputs, calls):
    """With default settings. The first stream takes a loop a second, and builds the batches."""
    found = {}
    for backend, model in models.items():
        frames, expected = [inputs] * int(np.clip(1e6 / calls[backend], 200, 4000)), model(*inputs)
        found[f"first map {backend}"] = time_stream(model, frames, expected)
        if model._stream_target.pool:
            model._stream_target.pool.wait()
        found[f"map {backend}"] = time_stream(model, frames, expected)
        found[f"generator {backend}"] = time_stream(model, (x for x in frames), expected)
    return found


def litert_in_batches(content, inputs, expected):
    batch = [np.repeat(x, BATCH, 0) for x in inputs]
    try:
        run = litert_peer(batched_model(content, BATCH))
        error = worst_error([y[-1:] for y in run(*batch)], expected)
    except (RuntimeError, ValueError, MemoryError):
        return {}
    each = 1e6 * statistics.median(sample_times(lambda: run(*batch), 0.1)) / BATCH
    return {"LiteRT batched": each} if error < 1e-2 else {}  # a wrong answer has no speed


def measure(path, arguments):
    content = path.read_bytes()
    models = {backend: tg.load(path, backend=backend) for backend in BACKENDS}
    inputs = inputs_for(path, models["opencl"])
    print(path.stem, *(f"{m.report.gpu_nodes}+{m.report.cpu_nodes} nodes" for m in models.values()))
    runs = {**models, **contenders.peers(path.stem, content, inputs)}
    runs["CPU"] = tg.load(path, backend="cpu")
    runs.update(contenders.interpreters(content) if arguments.interpreters else {})
    expected = runs["CPU"](*inputs)
    errors = [
        f"{label} {worst_error(run(*inputs), expected):.0e}"
        for label, run in runs.items()
        if label != "CPU" and not getattr(run, "has_other_weights", False)
    ]
    print("  errors:", ", ".join(errors))
    floors = {f"floor {b}": floor_of(path, b) for b in BACKENDS} if arguments.floor else {}
    runs.update({label: run for label, run in floors.items() if run})
    calls = {label: functools.partial(run, *inputs) for label, run in runs.items()}
    times = {"CPU": 1e6 * statistics.median(sample_times(calls.pop("CPU"), 0.1))}
    times.update(medians(calls, lambda run: sample_times(run, arguments.seconds / ROUNDS)))
    if {"LiteRT", "CUDA"} & set(times):
        times["best peer"] = min(times[peer] for peer in ("LiteRT", "CUDA") if peer in times)
    if arguments.camera:
        labels = *BACKENDS, "CUDA", *floors
        paced = {f"camera {label}": calls[label] for label in labels if label in calls}
        times.update(medians(paced, at_a_cameras_pace))
    if arguments.streams:
        times.update(streams(models, inputs, times))
        times.update(litert_in_batches(content, inputs, expected))
    print("  microseconds:", ", ".join(f"{label} {value:.0f}" for label, value in times.items()))
    for model in models.values():
        model.close()
    return times


def summarize(rows):
    pairs = [("", "best peer"), ("", "CUDA"), ("", "LiteRT"), ("camera ", "camera CUDA")]
    pairs += [("Interpreter ", "best peer"), ("exec ", "best peer"), ("map ", "LiteRT batched")]
    pairs += [("floor ", "best peer"), ("camera floor ", "camera CUDA")]
    pairs += [(way, "LiteRT") for way in ("first map ", "map ", "generator ")]
    for way, peer in pairs:
        for ours in (way + backend for backend in BACKENDS):
            ratios = [row[peer] / row[ours] for row in rows if peer in row and ours in row]
            if ratios:
                mean = statistics.geometric_mean(ratios)
                print(
                    f"{ours} against {peer}: {mean:.2f}x on {len(ratios)}, least {min(ratios):.2f}x"
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=FIVE)
    parser.add_argument("--seconds", type=float, default=0.3, help="of calls for each contender")
    parser.add_argument("--interpreters", action="store_true", help="time Interpreter and exec too")
    parser.add_argument("--camera", action="store_true", help="time one call every 33 ms too")
    parser.add_argument("--streams", action="store_true", help="time map too")
    parser.add_argument("--floor", action="store_true", help="time perfect kernels too")
    arguments = parser.parse_args()
    print(*(f"{d.name} ({d.version})" for d in tg.list_devices() if d.hardware), sep="\n")
    summarize([measure(path_of(name), arguments) for name in arguments.models])


if __name__ == "__main__":
    main()
