"""Runs a 3x3 convolution of a doubled picture on the picture itself, with 4/9 of the work.

Each window sees only 2x2 different pixels. So a pixel's four places in the doubled picture get a
2x2 convolution each, whose weights are sums of the given ones.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from ..source import Array
from ..steps import Constant, Pad, Product, Step, StepGraph, View
from ..values import Value, is_broadcast, lazy_constant
from .transposes import sink_transposes

_MUCH_WORK = 500_000  # multiply-adds for each core
_FEWEST_PIXELS = 256  # that the further weights must serve
_MARGINS = (1, 1), (1, 1), (0, 0)
# For an even row of the result and an odd one: which taps fall on each of its two pixels.
_TAPS = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]], np.float32)


def _padded_original(taps: Step) -> Value | None:
    """The picture before it was doubled, if these are all the 3x3 windows of the padded double."""
    padded = taps.sources[0] if isinstance(taps, View) else None
    if not isinstance(padded, Pad) or padded.margins != _MARGINS:
        return None
    (doubled,), (height, width, channels) = padded.sources, padded.inner
    shape = height // 2, 1, width // 2, 1, channels
    if not is_broadcast(doubled, shape, (height // 2, 2, width // 2, 2, channels)):
        return None
    strides = (width + 2) * channels, channels
    windows = Value(padded, ()).strided((height, width, 3, 3, channels), (*strides, *strides, 1))
    if height % 2 or width % 2 or repr(windows.step) != repr(taps):
        return None
    picture = Value(doubled.sources[0], shape[::2])
    mode = "constant" if padded.mode == "constant" else "symmetric"
    return picture.pad(dict(enumerate(_MARGINS)), padded.fill, mode)


def _on_original(step: Product, picture: Value, weights: Constant) -> Step:
    height, width, channels = picture.shape[0] - 2, picture.shape[1] - 2, picture.shape[2]
    strides = (width + 2) * channels, channels
    left = picture.strided((2, 2, height, width, 2, 2, channels), (*strides * 3, 1))

    def summed() -> Array:
        given = np.reshape(weights.load(), (3, 3, -1))
        return np.asarray(np.einsum("ayi,bxj,ijw->abyxw", _TAPS, _TAPS, given, optimize=True))

    right = lazy_constant(summed, (4, 2, 2, weights.size // 9), weights.storage)
    sums = dataclasses.replace(
        step, sources=(left.step, right.step), batch=4, rows=height * width, terms=(2, 2, channels)
    )
    return Value(sums, (2, 2, height, width, step.columns)).transpose(2, 0, 3, 1, 4).step


def skip_upsampling(graph: StepGraph, cores: int) -> StepGraph:
    def rewrite(_: Step, step: Step) -> Step:
        if not isinstance(step, Product) or step.batch > 1 or step.terms[:-1] != (3, 3):
            return step
        taps, weights = step.sources
        work = step.size * 9 * step.terms[-1]
        pays = step.rows >= _FEWEST_PIXELS and work >= _MUCH_WORK * cores
        picture = _padded_original(taps) if pays else None
        if picture and picture.shape[2] == step.terms[-1] and isinstance(weights, Constant):
            return _on_original(step, picture, weights)
        return step

    new = graph.rewritten(rewrite)
    return graph if new == graph else sink_transposes(new)
