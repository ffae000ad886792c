"""Random graphs over the ops that the delegate accepts. ``r`` is a ``random.Random``."""

import math

import numpy as np

from .graphs import SAME, VALID, Graph, Tensor, constant, ints

MAX_VALUES = 40_000
RANGES = [(-1, 1)] * 5 + [(0.5, 2), (-30, 30), (-300, -200), (-3e4, -2e4), (-1e-3, 1e-3), (0, 255)]
UNARY = (
    "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 "
    "RSQRT SIGN SIN SQRT SQUARE TANH"
)
BINARY = "ADD ADD ADD SUB SUB MUL MUL MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE"


class Unfit(Exception):
    """The op that was drawn does not suit the tensor."""


def need(condition):
    if not condition:
        raise Unfit


def some_shape(r):
    rank = r.choice([4, 4, 4, 4, 4, 3, 3, 2, 1, 5])
    shape = [r.choice([1, 2, 3, 4, 5, 6, 7, 8, 9]) for _ in range(rank)]
    shape[-1] = r.choice([1, 2, 3, 4, 5, 6, 8, 10, 16, 33])
    if rank >= 3:
        shape[0] = r.choice([1, 1, 1, 2, 3])
    if rank == 4 and r.random() < 0.06:
        shape[1:] = r.choice([(72, 72, 4), (16, 16, 32), (1, 1, 1001), (32, 24, 8)])
    return shape


def activation(r):
    return {"fused_activation_function": r.choice([0, 0, 0, 1, 2, 3])}


def some_axis(r, rank):
    need(rank)
    return r.randrange(-rank, rank)


def partner(g, r, shape, low=-1.0, high=1.0):
    """A constant, a new input or an earlier tensor of this shape."""
    made = [y for node in g.nodes for y in node[2]]
    alike = [y for y in g.inputs + made if y.shape == tuple(shape) and y.value.dtype == np.float32]
    kind = r.choice(["constant", "input", "earlier", "earlier"])
    if kind == "earlier" and alike and low < 0:
        return r.choice(alike)
    return g.input(shape, low, high) if kind == "input" else constant(g.noise(shape, low, high))


def broadcastable(r, shape):
    kind = r.choice(["same", "same", "scalar", "channels", "mixed", "mixed"])
    if kind != "mixed":
        return {"same": list(shape), "scalar": [], "channels": list(shape[-1:])}[kind]
    other = [r.choice([1, size if size > 1 else r.choice([1, 3])]) for size in shape]
    return r.choice([other, other[1:], other[2:], [2, *other] if len(other) < 4 else other])


def unary(g, r, x):
    op = r.choice(UNARY.split())
    need(op not in ("SIN", "COS") or np.abs(x.value).max() < 100)
    if op in ("FLOOR", "CEIL", "SIGN"):  # on a computed value, rounding could flip them
        x = g.input(x.shape, -5, 5)
    if op in ("LOG", "RSQRT", "SQRT") and x.value.min() <= 0:
        x = g.input(x.shape, 0.01, 9) if r.random() < 0.5 else g.op("EXP", [g.op("TANH", [x])])
    return g.op(op, [x])


def with_option(g, r, x):
    op = r.choice(["LEAKY_RELU", "GELU", "SOFTMAX", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"])
    if op == "LEAKY_RELU":
        return g.op(op, [x], "LeakyRelu", alpha=r.choice([0.2, 0, 1, 2.5, -0.5]))
    if op == "GELU":
        return g.op(op, [x], "Gelu", approximate=r.random() < 0.5)
    need(1 <= x.rank <= 4)
    if op == "SOFTMAX":
        return g.op(op, [x], "Softmax", beta=r.choice([1, 1, 0.5, 3]))
    return g.op(op, [x], "LogSoftmax" if op == "LOG_SOFTMAX" else "L2Norm")


def binary(g, r, x):
    op, shape = r.choice(BINARY.split()), broadcastable(r, x.shape)
    need(x.rank <= 4 or shape == list(x.shape) or op == "SUB")  # else an older CPU aborts
    y = partner(g, r, shape, *((0.5, 2) if op == "DIV" else (-1, 1)))
    swap = r.random() < 0.4 and (op != "DIV" or np.abs(x.value).min() > 0.05)
    return g.binary(op, *((y, x) if swap else (x, y)), r.choice([0, 0, 0, 1, 2, 3]))


def odd_binary(g, r, x):
    need(x.rank <= 4)
    op = r.choice(["POW", "POW", "PRELU", "PRELU", "FLOOR_DIV", "FLOOR_MOD", "ADD_N", "SELECT_V2"])
    if op == "POW":
        base = g.input(x.shape, 0.5, 2)
        exponents = [(x, r.choice([2, 3, 5, -1, 0])), (base, 0.7), (1.5, base), (base, base)]
        return g.op(op, r.choice(exponents))
    if op == "PRELU":
        return g.op(op, [x, partner(g, r, r.choice([x.shape[-1:], x.shape[1:], x.shape, [1]]))])
    if op == "ADD_N":
        return g.op(op, [x, partner(g, r, x.shape), partner(g, r, x.shape)])
    if op == "SELECT_V2":
        condition = g.op("GREATER", [g.input(x.shape), 0.1], dtype=bool)
        return g.op(op, [condition, x, partner(g, r, r.choice([x.shape, [1]]))])
    return g.op(op, [g.given(np.round(g.noise(x.shape, -20, 20))), r.choice([2, 3, -4, 0.5])])


def window(r, x, dilate=True):
    need(x.rank == 4)
    height, width = r.choice([(1, 1), (1, 1), (2, 2), (3, 3), (3, 3), (5, 5), (1, 3), (4, 2)])
    down, across = r.choice([(1, 1), (1, 1), (2, 2), (2, 1), (3, 3), (1, 2)])
    options = {"stride_h": down, "stride_w": across, "padding": r.choice([SAME, VALID])}
    tall, wide = r.choice([(1, 1), (1, 1), (2, 2), (1, 3)]) if dilate else (1, 1)
    if (height - 1) * tall >= x.shape[1] or (width - 1) * wide >= x.shape[2]:
        options["padding"] = SAME
    if dilate:
        options.update(dilation_h_factor=tall, dilation_w_factor=wide)
    return height, width, {**options, **activation(r)}


def conv(g, r, x):
    height, width, options = window(r, x)
    groups = r.choice([1, 1, r.choice([n for n in range(1, 9) if x.shape[-1] % n == 0])])
    outputs, inputs = groups * r.choice([1, 2, 3, 4, 8, 32 // groups]), x.shape[-1] // groups
    weights = g.noise((outputs, height, width, inputs)) / math.sqrt(height * width * inputs)
    weights = g.given(weights.astype("f4")) if r.random() < 0.03 else weights
    return g.op("CONV_2D", [x, weights, g.weights(outputs)], "Conv2D", **options)


def depthwise(g, r, x):
    height, width, options = window(r, x)
    options["depth_multiplier"] = r.choice([1, 1, 1, 2, 3])
    outputs = x.shape[-1] * options["depth_multiplier"]
    operands = [x, g.weights(1, height, width, outputs), g.weights(outputs)]
    return g.op("DEPTHWISE_CONV_2D", operands, "DepthwiseConv2D", **options)


def transpose_conv(g, r, x):
    height, width, options = window(r, x, dilate=False)
    size = []
    for old, reach, stride in zip(x.shape[1:], (height, width), ("stride_h", "stride_w")):
        least = (old - 1) * options[stride] + (1 if options["padding"] == SAME else reach)
        size.append(least + r.choice([options[stride] - 1, r.randrange(options[stride])]))
    outputs = r.choice([1, 2, 4, 5, 8])
    weights = g.weights(outputs, height, width, x.shape[-1])
    operands = [ints([x.shape[0], *size, outputs]), weights, x, g.weights(outputs)]
    return g.op("TRANSPOSE_CONV", operands[: r.choice([3, 4])], "TransposeConv", **options)


def pool(g, r, x):
    height, width, options = window(r, x, dilate=False)
    if r.random() < 0.15:
        height, width, options["padding"] = *x.shape[1:3], VALID
    op = r.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
    return g.op(op, [x], "Pool2D", filter_height=height, filter_width=width, **options)


def resize(g, r, x):
    need(x.rank == 4)
    size = [r.choice([2 * old, 3 * old, old, r.randint(1, 14)]) for old in x.shape[1:3]]
    corners, centres = r.choice([(False, False), (True, False), (False, True)])
    table = r.choice(["ResizeBilinear", "ResizeNearestNeighbor"])
    op = "RESIZE_BILINEAR" if table == "ResizeBilinear" else "RESIZE_NEAREST_NEIGHBOR"
    return g.op(op, [x, ints(size)], table, align_corners=corners, half_pixel_centers=centres)


def fully_connected(g, r, x):
    need(x.rank)
    keep, outputs = r.random() < 0.5, r.choice([1, 3, 4, 10, 16])
    inputs = x.shape[-1] if keep else math.prod(x.shape[r.randrange(x.rank) :])
    weights = (g.noise((outputs, inputs)) / math.sqrt(inputs)).astype("f4")
    weights = g.given(weights) if r.random() < 0.15 else weights
    operands = [x, weights, r.choice([None, g.weights(outputs)])]
    return g.op("FULLY_CONNECTED", operands, "FullyConnected", keep_num_dims=keep, **activation(r))


def batch_matmul(g, r, x):
    need(x.rank >= 2)
    adj_x, adj_y = r.random() < 0.3, r.random() < 0.3
    matrix = [x.shape[-2 if adj_x else -1], r.choice([1, 3, 4, 6])][:: -1 if adj_y else 1]
    y = partner(g, r, [*broadcastable(r, x.shape[:-2]), *matrix])
    return g.op("BATCH_MATMUL", [x, y], "BatchMatMul", adj_x=adj_x, adj_y=adj_y)


def reduce(g, r, x):
    op = r.choice(["MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "CUMSUM"])
    if op == "CUMSUM":
        flags = {"exclusive": r.random() < 0.2, "reverse": r.random() < 0.2}
        return g.op(op, [x, ints(some_axis(r, x.rank))], "Cumsum", **flags)
    axes = r.choice([[some_axis(r, x.rank) for _ in range(r.randint(1, 3))], [1, 2][: x.rank - 1]])
    need(axes)
    return g.reduce(op, x, axes, r.random() < 0.5)


def pad(g, r, x):
    need(x.rank)
    op = r.choice(["PAD", "PAD", "PADV2", "MIRROR_PAD"])
    axes = r.choice([range(x.rank), [x.rank - 1], [1, 2], [r.randrange(x.rank)]])
    most = [min(size - 1, 3) if op == "MIRROR_PAD" else 4 for size in x.shape]
    amounts = [
        [r.choice([0, r.randint(0, n)]) * (a in axes) for _ in "ab"] for a, n in enumerate(most)
    ]
    if op == "MIRROR_PAD":
        return g.op(op, [x, ints(amounts)], "MirrorPad", mode=r.randint(0, 1))
    return g.op(op, [x, ints(amounts), *([[r.choice([-1, 5.5])]] if op == "PADV2" else [])])


def reshape(g, r, x):
    left, shape = x.value.size, []
    for _ in range(r.randint(0, 4)):
        shape.append(r.choice([n for n in range(1, 13) if left % n == 0]))
        left //= shape[-1]
    shape.insert(r.randint(0, len(shape)), left)
    kind = r.choice(["RESHAPE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "TRANSPOSE"])
    if kind == "SQUEEZE":
        return g.op(kind, [x], "Squeeze")
    if kind == "RESHAPE":
        return g.op(kind, [x, ints(shape)])
    need(0 < x.rank < 5 + (kind == "TRANSPOSE"))
    order = r.sample(range(x.rank), x.rank)
    return g.op(kind, [x, ints(order if kind == "TRANSPOSE" else order[0])])


def cut(g, r, x):
    op, axis = r.choice(["SLICE", "STRIDED_SLICE", "STRIDED_SLICE", "GATHER"]), some_axis(r, x.rank)
    begin = [r.choice([0, r.randrange(size)]) for size in x.shape]
    end = [r.choice([size, r.randint(at + 1, size)]) for at, size in zip(begin, x.shape)]
    if op == "SLICE":
        return g.op(op, [x, ints(begin), ints([r.choice([-1, b - a]) for a, b in zip(begin, end)])])
    if op == "GATHER":
        indices = [r.randrange(x.shape[axis]) for _ in range(r.randint(1, 5))]
        if r.random() < 0.2:
            return g.op("REVERSE_V2", [x, ints([axis % x.rank])])
        indices = r.choice([indices, indices[0], [indices]][: 3 if x.rank < 5 else 2])
        return g.op(op, [x, ints(indices)], "Gather", axis=axis)
    strides = [r.choice([1, 1, 1, 2, 3, -1]) for _ in x.shape]
    masks = {name: r.choice([0, r.getrandbits(x.rank)]) for name in ("begin_mask", "end_mask")}
    masks["shrink_axis_mask"] = r.choice([0, 0, 1 << axis % x.rank]) * (strides[axis] > 0)
    for place, stride in enumerate(strides):
        if stride < 0:
            begin[place], end[place] = end[place] - 1, begin[place] - 1 - x.shape[place]
    return g.op(op, [x, ints(begin), ints(end), ints(strides)], "StridedSlice", **masks)


def split(g, r, x):
    op, axis = r.choice(["SPLIT", "SPLIT_V", "UNPACK"]), some_axis(r, x.rank)
    size = x.shape[axis]
    if op == "UNPACK":
        need(size <= 9)
        return g.op(op, [x], "Unpack", size, num=size, axis=axis)
    if op == "SPLIT":
        count = r.choice([n for n in range(1, 5) if size % n == 0])
        return g.op(op, [ints(axis), x], "Split", count, num_splits=count)
    need(size > 1)
    return g.op(op, [x, ints([r.randint(1, size - 1), -1]), ints(axis)], "SplitV", 2, num_splits=2)


def join(g, r, x):
    count = r.choice([1, 2, 2, 2, 3, 9])
    if r.random() < 0.3:
        need(x.rank < 5)
        parts = [x, *(partner(g, r, x.shape) for _ in range(count - 1))]
        return g.op("PACK", parts, "Pack", values_count=count, axis=some_axis(r, x.rank + 1))
    axis, parts = some_axis(r, x.rank), [x]
    for _ in range(count - 1):
        shape = list(x.shape)
        shape[axis] = r.choice([shape[axis], r.randint(1, 5)])
        parts.insert(r.randint(0, len(parts)), partner(g, r, shape))
    return g.op("CONCATENATION", parts, "Concatenation", axis=axis)


def rearrange(g, r, x):
    op = r.choice(["TILE", "BROADCAST_TO", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE"])
    need(x.rank)
    if op == "TILE":
        return g.op(op, [x, ints([r.choice([1, 1, 2, 3]) for _ in x.shape])])
    if op == "BROADCAST_TO":
        return g.op(op, [x, ints([size if size > 1 else r.randint(1, 3) for size in x.shape])])
    need(x.rank == 4)
    return g.op(op, [x], op.title().replace("_", ""), block_size=r.choice([1, 2, 2, 2, 3]))


def fusion(g, r, x):
    """Chains that the delegate's graph passes look for."""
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


def quantized(g, r):
    """One quantized op on a new input, and the size of its output's steps."""
    dtype = r.choice([np.int8, np.uint8])
    middle = 0 if dtype == np.int8 else 128

    def grid(scale, shift=0):
        return {"dtype": dtype, "fields": {"quantization": (scale, middle + shift)}}

    def fresh(shape):
        return g.op("QUANTIZE", [g.input(shape)], **grid(1 / 120, 3))

    x = fresh([r.choice([1, 2]), r.randint(2, 6), r.randint(2, 6), r.choice([3, 4, 6])])
    op = r.choice(["CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MUL", "LOGISTIC", "MEAN", "MAX_POOL_2D"])
    step, channels = 1 / 40, x.shape[-1]
    if op.endswith("CONV_2D"):
        height, width, options = window(r, x)
        count = channels if dtype == np.int8 and r.random() < 0.7 else 1
        scales, axis = g.noise(count, 1 / 400, 1 / 200), 0 if op == "CONV_2D" else 3
        shape = (1 if axis else channels, height, width, channels)
        stored = g.numbers.integers(-127, 128, shape) + middle
        weights = constant(stored, dtype, quantization=(scales, [middle] * count, axis))
        bias = g.numbers.integers(-9000, 9000, channels)
        bias = constant(bias, np.int32, quantization=(scales * np.float32(1 / 120), [0] * count))
        options.update({"depth_multiplier": 1} if axis else {})
        table = "DepthwiseConv2D" if axis else "Conv2D"
        y = g.op(op, [x, weights, bias], table, **grid(step, -9), **options)
    elif op in ("ADD", "MUL"):
        other = fresh(r.choice([x.shape, [channels]]))
        y = g.op(op, [x, other], op.title(), **grid(step), **activation(r))
    elif op == "LOGISTIC":
        y = g.op(op, [x], **grid(1 / 256, -128))
    elif op == "MEAN":
        y = g.op(op, [x, ints([1, 2])], "Reducer", **grid(step), keep_dims=r.random() < 0.5)
    else:
        sizes = dict.fromkeys(["filter_height", "filter_width", "stride_h", "stride_w"], 2)
        y = g.op(op, [x], "Pool2D", **grid(1 / 120, 3), **sizes)
    return g.op("DEQUANTIZE", [y]), step


MAKERS = [
    *(unary, unary, with_option, binary, binary, binary, odd_binary, conv, conv, depthwise),
    *(transpose_conv, pool, resize, fully_connected, batch_matmul, reduce, reduce, pad, reshape),
    *(cut, split, join, rearrange, fusion, fusion, fusion, recurrence),
]


def _sound(tensors):
    return all(
        0 < y.value.size <= MAX_VALUES and y.rank <= 5 and np.abs(y.value).max() < 1e15
        for y in tensors
    )


def random_case(r):
    g = Graph(r.getrandbits(32))
    if r.random() < 0.07:
        y, step = quantized(g, r)
        case = g.case(y)
        case.slack = 2.1 * step
        return case
    made = [g.input(some_shape(r), *r.choice(RANGES))]
    wanted = r.choice([1, 1, 2, 3, 4, 6])
    for _ in range(4 * wanted):
        before = len(g.inputs), len(g.nodes)
        try:
            result = r.choice(MAKERS)(g, r, r.choice([made[-1], made[-1], r.choice(made)]))
            need(_sound(y for node in g.nodes[before[1] :] for y in node[2]))
        except (Unfit, RuntimeError, ValueError):  # the CPU refuses what is not valid
            del g.inputs[before[0] :], g.nodes[before[1] :]
            continue
        made += [result] if isinstance(result, Tensor) else r.sample(result, len(result))
        wanted -= 1
        if not wanted:
            break
    if not g.nodes:
        made.append(g.op("NEG", made))
    read = {x for node in g.nodes for x in node[1]}
    return g.case(*(y for y in made[1:] if y not in read or y is made[-1] or r.random() < 0.2))
