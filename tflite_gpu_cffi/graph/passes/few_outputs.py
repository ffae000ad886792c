"""Makes more columns for a convolution with few output channels, as at the end of a picture net.

Each value that such a product loads serves only one quad of sums. So the product sums just one
column of taps, with the weights of all of them side by side, and a window then adds those up.
"""

from __future__ import annotations

import math

from ..steps import Product, Step, StepGraph, View, Window
from ..sums import product
from ..values import Value

_MOST_COLUMNS = 4
_MUCH_WORK = 200_000  # multiply-adds for each core; less does not pay for the window


def _axis_of_pixels(taps: View, step: Product) -> int | None:
    """Along which the windows move by one tap, if their rows of taps lie end to end."""
    width, channels = step.terms[-2:]
    axis = len(taps.shape) - len(step.terms)
    if axis < 0 or taps.shape[axis + 1 :] != (*step.terms[:-2], width * channels):
        return None
    return axis if (taps.strides[axis], taps.strides[-1]) == (channels, 1) else None


def _by_columns_of_taps(step: Product, taps: View, axis: int) -> Step:
    *outer, width, channels = step.terms
    pixels, columns = taps.shape[axis], step.columns
    shape = *taps.shape[:axis], pixels + width - 1, *outer, channels
    left = Value(taps.sources[0], ()).strided(shape, taps.strides, taps.offset)
    weights = Value(step.sources[1], (math.prod(outer), width, channels, _MOST_COLUMNS))
    weights = weights.slice({3: range(columns)}).transpose(0, 2, 1, 3).reshape(-1, width * columns)
    weights = weights.pad_to_multiple(1, 4)
    pitch = weights.shape[1]
    sums = product(left.reshape(1, -1, *outer, channels), pitch, lambda arrange: arrange(weights))
    parts = sums.strided(
        (width, step.rows // pixels, pixels, columns),
        (pitch + columns, shape[axis] * pitch, pitch, 1),
    )
    return Window((parts.step,), step.size, False, "add", 1, width, pixels, columns)


def widen_few_outputs(graph: StepGraph, cores: int) -> StepGraph:
    def rewrite(_: Step, step: Step) -> Step:
        if not isinstance(step, Product) or step.columns > _MOST_COLUMNS or step.batch > 1:
            return step
        taps = step.sources[0]
        if not isinstance(taps, View) or len(step.terms) < 2 or step.work < _MUCH_WORK * cores:
            return step
        axis = _axis_of_pixels(taps, step)
        if axis is None or taps.shape[axis] < 4 * step.terms[-2]:  # the margins would cost much
            return step
        return _by_columns_of_taps(step, taps, axis)

    return graph.rewritten(rewrite)
