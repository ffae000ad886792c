"""Has any device run the kernels that are written for another kind of hardware."""

import contextlib
import dataclasses
from unittest import mock

from tflite_gpu_cffi.delegate import gpu
from tflite_gpu_cffi.graph import lowering
from tflite_gpu_cffi.graph.passes import (
    attention,
    few_outputs,
    long_sums,
    thin_products,
    upsampling,
)
from tflite_gpu_cffi.kernels import buffers, prefetch, schedule, tile_choice

DISGUISES = {
    "itself": {},
    "card": {"cooperative": True, "cores": 132, "remote": True},
    "jetson": {"cooperative": True, "cores": 4, "stamps": True},
    "eager": {"cooperative": True, "cores": 3},  # with what only large layers get, at any size
    "board": {"cooperative": False, "stamps": True, "most_work": 200_000, "most_buffers": 8},
}
_THRESHOLDS = {
    "eager": [
        (attention, "_MANY_TOKENS"),
        (buffers, "_FARTHEST_WORD"),
        (few_outputs, "_MUCH_WORK"),
        (long_sums, "_MANY_VALUES"),
        (prefetch, "_FEWEST_WORDS"),
        (thin_products, "_FEWEST_COLUMNS"),
        (thin_products, "_FEWEST_TERMS"),
        (tile_choice, "_MUCH_WORK"),
        (upsampling, "_FEWEST_PIXELS"),
        (upsampling, "_MUCH_WORK"),
    ],
    "board": [
        (schedule, "_MANY_READINGS"),
        (upsampling, "_FEWEST_PIXELS"),
        (upsampling, "_MUCH_WORK"),
    ],
}


@contextlib.contextmanager
def disguised(name, packed=False):
    """With ``packed``, even a few weights stay as narrow as they are in the file."""
    real, most = gpu.hardware_of, 0 if packed else lowering._MOST_UNPACKED

    def hardware_of(context):
        return dataclasses.replace(real(context), **DISGUISES[name])

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(gpu, "hardware_of", hardware_of))
        patches.enter_context(mock.patch.object(lowering, "_MOST_UNPACKED", most))
        for module, threshold in _THRESHOLDS.get(name, ()):
            patches.enter_context(mock.patch.object(module, threshold, 1))
        yield
