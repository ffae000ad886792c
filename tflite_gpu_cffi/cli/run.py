"""``tflite-gpu run``."""

from __future__ import annotations

import collections
import sys
import time
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from rich.console import Console
from rich.progress import track

from ..errors import FileError, InputError
from ..graph.source import Array
from ..model.arrays import Outputs, TensorInfo
from ..model.model import Model
from . import FAILED, OK
from .common import open_model, print_json, print_table, printable
from .inputs import input_files, read_input


def _summary(info: TensorInfo, array: Array) -> dict[str, Any]:
    found: dict[str, Any] = {"name": info.name, "shape": array.shape, "dtype": str(array.dtype)}
    if array.size and array.dtype.kind in "fiub":
        real = info.dequantize(array) if info.quantization else array
        found.update(min=float(real.min()), max=float(real.max()), argmax=int(real.argmax()))
        found.update(mean=float(real.mean(dtype=np.float64)))
    return found


def _targets(files: list[Path], folder: str | None) -> dict[Path, Path]:
    """Where each file's result goes. No result takes the place of an input or of another."""
    if folder is None:
        return {}
    targets: dict[Path, Path] = {}
    inputs = {file.resolve() for file in files}
    used: collections.Counter[str] = collections.Counter()
    for file in dict.fromkeys(files):
        name = file.stem
        while used[name]:
            used[file.stem] += 1
            name = f"{file.stem}-{used[file.stem]}"
        used[name] = max(used[name], 1)
        targets[file] = Path(folder, f"{name}.npz")
        if targets[file].resolve() in inputs:
            raise FileError(
                f"A result would overwrite the input {targets[file]}. Use another folder."
            )
    Path(folder).mkdir(parents=True, exist_ok=True)
    return targets


def _save(path: Path, model: Model, result: Outputs) -> None:
    # numpy's savez takes names as keywords, so an output called "file" would break it.
    names = [info.name for info in model.outputs]
    with zipfile.ZipFile(path, "w") as archive:
        for place, (name, array) in enumerate(zip(names, result)):
            unique = name if name and names.count(name) == 1 else f"{name}_{place}"
            with archive.open(f"{unique}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def _print(report: dict[str, Any], model: Model) -> None:
    print(printable(model.report), end="\n\n")
    rows = [
        [
            entry["input"],
            output["name"],
            f"{output['dtype']} {list(output['shape'])}",
            *(f"{output[key]:.5g}" if key in output else "" for key in ("min", "max", "mean")),
            output.get("argmax", ""),
        ]
        for entry in report["results"]
        for output in entry["outputs"]
        if "saved" not in entry
    ]
    print_table(["input", "output", "type", "min", "max", "mean", "argmax"], rows)
    count, saved = len(report["results"]), report["output"]
    print(
        f"Loaded in {report['load_ms']:.0f} ms. Read and ran {count} file{'s' * (count != 1)} in "
        f"{report['run_ms']:.1f} ms." + f" The results are in {printable(saved)}." * bool(saved)
    )


def main(arguments: Namespace) -> int:
    files = input_files(arguments.inputs)
    targets = _targets(files, arguments.output)
    waiting: collections.deque[Path] = collections.deque()
    results: list[dict[str, Any]] = []
    errors: list[str] = []

    def frames() -> Iterator[tuple[Array, ...]]:
        for file in files:
            try:
                frame = read_input(file, model, arguments)
            except (InputError, OSError) as error:
                if len(files) == 1:
                    raise
                errors.append(" ".join(str(error).split()))  # the other files still get results
            else:
                waiting.append(file)
                yield tuple(frame)

    start = time.perf_counter()
    with open_model(arguments, fallback=arguments.fallback) as model:
        loaded, console = time.perf_counter(), Console(stderr=True)
        quiet = len(files) == 1 or not console.is_terminal
        stream = model.map(frames())
        for result in track(stream, "Running", len(files), console=console, disable=quiet):
            file = waiting.popleft()
            entry = {"input": str(file), "outputs": list(map(_summary, model.outputs, result))}
            if targets:
                _save(targets[file], model, result)
                entry["saved"] = str(targets[file])
            results.append(entry)
        times = {"load_ms": 1e3 * (loaded - start), "run_ms": 1e3 * (time.perf_counter() - loaded)}
    report = {**model.report.as_dict(), **times, "output": arguments.output, "results": results}
    if arguments.json:
        print_json({**report, "errors": errors})
    else:
        _print(report, model)
    for message in errors:
        print(f"tflite-gpu: {printable(message)}", file=sys.stderr)
    return FAILED if errors else OK
