"""Chains of ops that become one kernel, or that must be cut into several."""

import math

from ..graphs import SAME, VALID, constant, ints
from .draws import activation, broadcastable, need, partner
from .float_ops import conv, depthwise, fully_connected, pool, transpose_conv
from .moves import pad


def fusion(g, r, x):
    need(x.rank == 4)
    kind = r.choice(["pad", "scale", "pad and add", "normalize", "excite", "separable", "swish"])
    channels = x.shape[-1]
    if kind == "pad":
        return r.choice([conv, depthwise, pool])(g, r, pad(g, r, x))
    if kind == "scale":
        x = g.binary(r.choice(["MUL", "ADD"]), x, g.weights(*r.choice([[channels], []])))
        x = r.choice([conv, depthwise, transpose_conv, fully_connected])(g, r, x)
        return g.binary(r.choice(["MUL", "ADD"]), x, g.weights(x.shape[-1]))
    if kind == "pad and add":
        wide = g.op("PAD", [x, ints([[0, 0]] * 3 + [[0, r.randint(1, 8)]])])
        other = r.choice([g.conv(x, wide.shape[-1]), partner(g, r, broadcastable(r, wide.shape))])
        return g.binary("ADD", *r.sample([wide, other], 2))
    if kind == "normalize":
        axes = r.choice([[3], [1, 2]])
        mean = g.reduce("MEAN", x, axes, True)
        centred = g.binary("SUB", x, mean)
        squares = r.choice([("SQUARED_DIFFERENCE", x, mean), ("MUL", centred, centred)])
        variance = g.reduce("MEAN", g.binary(*squares), axes, True)
        return g.binary("MUL", centred, g.op("RSQRT", [g.binary("ADD", variance, 1e-3)]))
    if kind == "excite":
        gate = g.op("LOGISTIC", [g.conv(g.reduce("MEAN", x, [1, 2], True), channels)])
        return g.binary("MUL", *r.sample([x, gate], 2))
    if kind == "swish":
        return g.binary(r.choice(["MUL", "SUB"]), *r.sample([x, g.op("LOGISTIC", [x])], 2))
    y = g.conv(depthwise(g, r, x), channels, **activation(r))
    return g.conv(g.binary("ADD", y, x) if y.shape == x.shape else y, r.choice([3, 8]))


def recurrence(g, r, x):
    """Steps of a recurrent cell: sums of two products of vectors."""
    need(x.value.size <= 512)
    size = r.choice([3, 4, 8])

    def dense(source):
        weights = g.noise((size, source.value.size)) / math.sqrt(source.value.size)
        return g.op("FULLY_CONNECTED", [source, weights, None], "FullyConnected")

    state = shared = dense(x)
    for _ in range(r.randint(1, 3)):
        parts = [r.choice([dense(x), shared]), dense(g.op("TANH", [state]))]
        state = g.binary("ADD", *r.sample(parts, 2))
    return state


def attention(g, r, x):
    """As converters write it: heads are split off by transposes, and the scores are adjusted."""
    heads, depth = r.choice([1, 2, 3]), r.choice([4, 6, 16, 32])
    queries, keys = r.choice([(5, 5), (16, 16), (33, 7), (1, 50), (70, 70), (9, 450)])

    def split_heads(tokens, order):
        shaped = g.op("RESHAPE", [g.input([1, tokens, heads * depth]), ints([tokens, heads, -1])])
        return g.op("TRANSPOSE", [shaped, ints(order)])

    adjoint = r.random() < 0.5
    q, k = split_heads(queries, [1, 0, 2]), split_heads(keys, [1, 0, 2] if adjoint else [1, 2, 0])
    scores = g.op("BATCH_MATMUL", [q, k], "BatchMatMul", adj_y=adjoint)
    for adjustment in r.sample(["scale", "bias", "mask", "select"], r.randint(0, 2)):
        hidden = g.noise([1, 1, keys]) > 0.5
        hidden[..., 0] = False
        if adjustment == "scale":
            scores = g.binary("MUL", scores, r.choice([depth**-0.5, 8]))
        elif adjustment == "bias":
            scores = g.binary("ADD", scores, partner(g, r, scores.shape[r.randint(0, 1) :]))
        elif adjustment == "mask":
            masks = hidden.choose([0, r.choice([-1e4, -3.4e38, -math.inf])])
            scores = g.binary("ADD", scores, constant(masks))
        else:
            scores = g.op("SELECT_V2", [g.given(hidden), -1e9, scores])
    shares, v = g.op("SOFTMAX", [scores], "Softmax", beta=1), split_heads(keys, [1, 0, 2])
    if r.random() < 0.3:
        return g.op("BATCH_MATMUL", [v, shares], "BatchMatMul", adj_x=True, adj_y=True)
    mixed = g.op("BATCH_MATMUL", [shares, v], "BatchMatMul")
    return g.op("TRANSPOSE", [mixed, ints([1, 0, 2])])


def channels_first(g, r, x):
    """PyTorch's layout, with transposes around each convolution."""
    need(x.rank == 4)
    for _ in range(r.randint(1, 2)):
        x = g.op(
            "TRANSPOSE", [g.conv(x, r.choice([3, 4, 8]), r.choice([1, 3])), ints([0, 3, 1, 2])]
        )
        x = g.binary("MUL", g.op("LOGISTIC", [x]), partner(g, r, broadcastable(r, x.shape)[-4:]))
        if r.random() < 0.5:
            x = g.binary("SUB", x, g.reduce("MEAN", x, r.choice([[1], [2, 3]]), True))
        x = g.op("TRANSPOSE", [x, ints([0, 2, 3, 1])])
    return x


def moved_rows(g, r, x):
    """A norm of rows that a transpose has moved whole, as out of a transformer's windows."""
    need(x.rank == 4)
    y = g.op(
        "TRANSPOSE", [g.conv(x, r.choice([3, 8])), ints(r.choice([[0, 2, 1, 3], [1, 0, 2, 3]]))]
    )
    axes = r.choice([[3], [3], [2], [2, 3]])
    centred = g.binary("SUB", y, g.reduce("MEAN", y, axes, True))
    return g.binary("MUL", centred, g.reduce("REDUCE_MAX", centred, axes, True))


def layer_norm(g, r, x):
    """Along the last axis, in one of the ways that converters spell it."""

    def mean(y):
        if r.random() < 0.5:
            return g.reduce("MEAN", y, [-1], True)
        return g.binary("MUL", g.reduce("SUM", y, [-1], True), 1 / x.shape[-1])

    way = r.choice(["centre first", "scale first", "raw moments", "rms"])
    middle = mean(x)
    centred = x if way == "rms" else g.binary("SUB", x, middle)
    if way == "raw moments":
        variance = g.binary("SUB", mean(g.op("SQUARE", [x])), g.op("SQUARE", [middle]))
        variance = g.binary("MAXIMUM", variance, 0.0)
    elif way == "scale first":
        variance = mean(g.binary("SQUARED_DIFFERENCE", x, middle))
    else:
        variance = mean(g.binary("MUL", centred, centred))
    variance = g.binary("ADD", variance, r.choice([1e-3, 0.5]))
    gains, offsets = g.weights(x.shape[-1]), g.weights(x.shape[-1])
    if way == "scale first":
        scale = g.binary("MUL", g.op("RSQRT", [variance]), gains)
        shift = g.binary("SUB", offsets, g.binary("MUL", middle, scale))
        return g.binary("ADD", g.binary("MUL", x, scale), shift)
    divide, root = r.choice([("MUL", "RSQRT"), ("DIV", "SQRT")])
    y = g.binary(divide, centred, g.op(root, [variance]))
    y = g.binary("MUL", y, gains) if r.random() < 0.7 else y
    return g.binary("ADD", y, offsets) if r.random() < 0.7 else y


def rolled(g, x, axis):
    """By one place, as a vision transformer shifts its windows."""
    sizes = ints([1, x.shape[axis] - 1])
    parts = g.op("SPLIT_V", [x, sizes, ints(axis)], "SplitV", 2, num_splits=2)
    return g.op("CONCATENATION", parts[::-1], "Concatenation", axis=axis)


def normed_layer(g, r, x):
    """A norm and the dense layers that read it. The norm may be a residual too."""
    length = r.choice([4, 6, 24, 64])
    x = g.input([1, r.randint(1, 7), r.randint(1, 9), length])
    x = r.choice([x, g.conv(x, length), g.binary("ADD", x, 3.0), depthwise(g, r, x)])
    y = layer_norm(g, r, x)
    for axis in r.sample([1, 2, 3], r.choice([0, 0, 1, 2])):
        order = ints([0, 2, 1, 3])
        y = rolled(g, y, axis) if r.random() < 0.5 else g.op("TRANSPOSE", [y, order])
    z = r.choice([g.conv(y, r.choice([3, 16, 40])), fully_connected(g, r, y)])
    if r.random() < 0.5 and z.shape[:-1] == y.shape[:-1]:
        return g.binary("ADD", g.conv(z, y.shape[-1]), y)
    return z


def wide(g, r, x):
    """Layers with enough rows, terms and columns for both sides to pass through shared memory."""
    y = g.input([r.choice([1, 2]), r.randint(4, 11), r.randint(4, 9), r.choice([8, 16, 24])])
    if r.random() < 0.4:
        parts = [y, g.conv(y, r.choice([4, 8, 16])), g.op("TANH", [y])]
        y = g.op("CONCATENATION", r.sample(parts, r.randint(2, 3)), "Concatenation", axis=3)
    return g.conv(y, r.choice([12, 16, 36, 72]), r.choice([1, 1, 3]), **activation(r))


def few_outputs(g, r, x):
    """The last layer of a net that makes a picture."""
    x = g.input([r.choice([1, 2]), r.randint(1, 6), r.randint(12, 26), r.choice([3, 4, 8, 10])])
    size = r.choice([2, 3, 5])
    return g.conv(x, r.randint(1, 4), size, padding=r.choice([SAME, VALID]), **activation(r))


def instance_norm(g, r, x):
    """Over the pixels, which may come in whole stages of a long sum."""
    x = g.input(
        [r.choice([1, 2]), r.choice([8, 16, 5]), r.choice([8, 24]), r.choice([1, 3])], -1, 3
    )
    x = r.choice([x, g.conv(x, r.choice([2, 4]))])
    middle = g.reduce("MEAN", x, [1, 2], True)
    centred = g.binary("SUB", x, middle)
    squares = r.choice([g.op("SQUARE", [centred]), g.binary("SQUARED_DIFFERENCE", x, middle)])
    variance = g.binary("ADD", g.reduce("MEAN", squares, [1, 2], True), 1e-3)
    y = g.binary("MUL", centred, g.op("RSQRT", [variance]))
    return g.binary("ADD", y, g.weights(x.shape[-1]))


def upsampled(g, r, x):
    """A decoder's layer: a doubled picture, a convolution, and perhaps a mean over the pixels."""
    x = g.input([r.choice([1, 1, 1, 2]), r.randint(1, 6), r.randint(1, 7), r.choice([3, 4, 8, 9])])
    size = ints([side * r.choice([2, 2, 2, 2, 3]) for side in x.shape[1:3]])
    y = g.op("RESIZE_NEAREST_NEIGHBOR", [x, size], "ResizeNearestNeighbor")
    mirrored = r.random() < 0.5
    if mirrored:
        margins = ints([[0, 0], [1, 1], [1, 1], [0, 0]])
        y = g.op("MIRROR_PAD", [y, margins], "MirrorPad", mode=r.choice([0, 1]))
    stride, padding = r.choice([1, 1, 1, 2]), VALID if mirrored else SAME
    y = g.conv(y, r.choice([3, 8, 20]), 3, stride, padding, **activation(r))
    return r.choice([y, g.binary("SUB", y, g.reduce("MEAN", y, r.choice([[1, 2], [2]]), True))])


def bottleneck(g, r, x):
    """A convolution, then one of 1x1 that reads it through arithmetic or a join."""
    channels = r.choice([4, 8, 24])
    x = g.input([r.choice([1, 2]), r.randint(1, 9), r.randint(1, 13), channels])
    y = g.conv(r.choice([x, depthwise(g, r, x)]), channels, r.choice([1, 1, 3]), **activation(r))
    y = g.binary("ADD", x, y) if y.shape == x.shape and r.random() < 0.5 else y
    left, way = y, r.choice(["plain", "gated", "joined", "stacked", "turned"])
    if way == "gated":
        left = g.binary("MUL", y, partner(g, r, broadcastable(r, y.shape)[-4:]))
    elif way in ("joined", "stacked"):
        parts = r.sample([y, g.op("TANH", [y]), partner(g, r, y.shape)], r.randint(2, 3))
        left = g.op("CONCATENATION", parts, "Concatenation", axis=3 if way == "joined" else 2)
    elif way == "turned":
        left = g.op("TRANSPOSE", [y, ints([0, 2, 1, 3])])
    z = g.conv(left, r.choice([4, 12, 40, channels]), **activation(r))
    if z.shape == y.shape and r.random() < 0.5:
        return g.binary("SUB", z, r.choice([y, g.conv(y, channels, 3)]))
    return z


def squeeze_and_excite(g, r, x):
    """A window, a pool over all its pixels, and a gate of two layers."""
    channels = r.choice([4, 8, 20, 48])
    x = g.input([r.choice([1, 1, 1, 2]), r.randint(1, 15), r.randint(1, 15), channels])
    y = r.choice([depthwise(g, r, x), g.depthwise(x, r.choice([3, 5, 7])), pool(g, r, x)])
    pooled = g.reduce(r.choice(["MEAN", "MEAN", "REDUCE_MAX"]), y, [1, 2], True)
    squeezed = g.conv(pooled, r.choice([1, 4, 6, 10]), **activation(r))
    gate = g.op("LOGISTIC", [g.conv(squeezed, y.shape[-1])])
    return r.choice([gate, g.conv(g.binary("MUL", y, gate), 8)])


def long_chain(g, r, x):
    """More arithmetic, and more operands, than one kernel may have."""
    need(x.value.size <= 300 and x.rank <= 4)
    for _ in range(r.choice([12, 30, 70])):
        op = r.choice(["ADD", "SUB", "MAXIMUM"])
        x = g.binary(op, x, partner(g, r, r.choice([x.shape, x.shape[-1:]]), 0, 1))
        x = g.op("TANH", [x]) if r.random() < 0.2 else x
    return x


PATTERNS = [fusion] * 6 + [attention, normed_layer, wide, bottleneck] * 2
PATTERNS += [recurrence, few_outputs, upsampled, instance_norm, squeeze_and_excite]
PATTERNS += [channels_first, moved_rows, long_chain]
