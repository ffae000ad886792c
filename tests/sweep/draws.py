"""The small random choices that all kinds of graph share."""

import numpy as np

from ..graphs import SAME, VALID, Tensor, constant

_INT4 = 17  # the schema's TensorType


class Unfit(Exception):
    """The op that was drawn does not suit the tensor."""


def need(condition):
    if not condition:
        raise Unfit


def some_shape(r):
    rank = r.choice([4, 4, 4, 4, 4, 3, 3, 2, 1, 5, 6])
    shape = [r.choice([1, 2, 3, 4, 5, 6, 7, 8, 9][: 9 if rank < 6 else 4]) for _ in range(rank)]
    shape[-1] = r.choice([1, 2, 3, 4, 5, 6, 8, 10, 16, 33])
    if rank >= 3:
        shape[0] = r.choice([1, 1, 1, 2, 3])
    if rank == 4 and r.random() < 0.1:
        shape[1:] = r.choice([(72, 72, 4), (16, 16, 32), (1, 1, 1001), (32, 24, 8), (7, 7, 260)])
    elif r.random() < 0.15:
        axis = r.randrange(rank)
        shape[axis] *= r.choice([10, 37, 128, 2500] if np.prod(shape) < 50 else [10])
    return shape


def activation(r):
    return {"fused_activation_function": r.choice([0, 0, 0, 1, 2, 3])}


def some_axis(r, rank):
    need(rank)
    return r.randrange(-rank, rank)


def whole_numbers(g, r, shape, dtype):
    """Small ones, which tie, or ones from the type's whole range."""
    if dtype == np.bool_:
        return np.asarray(g.numbers.random(shape) < r.choice([0.1, 0.5, 0.9]))
    limits = np.iinfo(np.int32 if dtype == np.int64 else dtype)
    wide = limits.min, limits.max
    low, high = r.choice([wide, (max(limits.min, -9), 9), (0, 99)])
    values = np.asarray(g.numbers.integers(low, high, shape, endpoint=True), dtype)
    if (low, high) == wide and values.size > 3:
        values.flat[:2] = wide
    return values


def partner(g, r, shape, low=-1.0, high=1.0, like=None):
    """A constant, a new input or an earlier tensor of this shape. Its type is ``like``'s."""
    form = (like or constant(0)).form
    made = [y for node in g.nodes for y in node[2]]
    alike = [y for y in g.inputs + made if y.shape == tuple(shape) and y.form == form]
    kind = r.choice(["constant", "input", "earlier", "earlier"])
    if kind == "earlier" and alike and low < 0:
        return r.choice(alike)
    if form["dtype"] == np.float32:
        values = g.noise(shape, low, high)
    else:
        values = whole_numbers(g, r, shape, form["dtype"])
    if kind == "input":
        return g.given(values, **form["fields"])
    return constant(values, values.dtype, **form["fields"])


def broadcastable(r, shape):
    kind = r.choice(["same", "same", "scalar", "channels", "mixed", "mixed"])
    if kind != "mixed":
        return {"same": list(shape), "scalar": [], "channels": list(shape[-1:])}[kind]
    other = [r.choice([1, size if size > 1 else r.choice([1, 3])]) for size in shape]
    return r.choice([other, other[1:], other[2:], [2, *other] if len(other) < 4 else other])


def window(r, x, dilate=True):
    need(x.rank == 4)
    sizes = [(1, 1), (1, 1), (2, 2), (3, 3), (3, 3), (5, 5), (1, 3), (4, 2), (1, 11)]
    height, width = r.choice(sizes)
    down, across = r.choice([(1, 1), (1, 1), (2, 2), (2, 1), (3, 3), (1, 2)])
    options = {"stride_h": down, "stride_w": across, "padding": r.choice([SAME, VALID])}
    tall, wide = r.choice([(1, 1), (1, 1), (2, 2), (1, 3)]) if dilate else (1, 1)
    if (height - 1) * tall >= x.shape[1] or (width - 1) * wide >= x.shape[2]:
        options["padding"] = SAME
    if dilate:
        options.update(dilation_h_factor=tall, dilation_w_factor=wide)
    return height, width, {**options, **activation(r)}


def nibbles(stored, **fields):
    pairs = np.append(stored.ravel(), stored.flat[0] * 0)[: stored.size + stored.size % 2] & 15
    packed = (pairs[::2] | pairs[1::2] << 4).astype(np.int8)
    return Tensor(packed, True, {**fields, "shape": stored.shape, "type": _INT4})


def weights(g, r, shape, axis, fan_in, narrowest=8):
    """Floats, which the case's file may hold in fewer bits, with scales along ``axis``."""
    bits = r.choice([32, 32, 32, 32, 8, narrowest])
    if bits == 32:
        return constant(g.noise(shape) / np.sqrt(fan_in))
    return packed_weights(g, r, shape, axis, fan_in, bits)


def packed_weights(g, r, shape, axis, fan_in, bits):
    most = (1 << bits - 1) - 1
    stored = g.numbers.integers(-most, most, shape, np.int8, endpoint=True)
    scales = g.noise(r.choice([1, shape[axis]]), 0.5, 1) / np.float32(most * np.sqrt(fan_in))
    made = constant(stored * scales.reshape(-1, *[1] * (len(shape) - axis - 1)))
    fields = {"quantization": (scales, [0] * len(scales), axis)}
    made.packed = nibbles(stored, **fields) if bits == 4 else constant(stored, np.int8, **fields)
    return made
