"""A small graph builder. The CPU's reference kernels work out each new tensor's shape and value."""

import functools
from dataclasses import dataclass, field

import numpy as np

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.graph.ops.table import OPS
from tflite_gpu_cffi.graph.writer import ModelWriter
from tflite_gpu_cffi.model.runtime import find_runtime
from tflite_gpu_cffi.model.session import Session, SessionSettings

SAME, VALID = 0, 1


def stock(content, **arguments):
    return find_runtime().module.Interpreter(model_content=content, **arguments)


def run(interpreter, inputs):
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]


def on_cpu(content, inputs):
    if any(op.encode() in content for op in OPS if not op.isupper()):  # no runtime has these
        with Session(SessionSettings("The case", content), plain=True) as session:
            return session.run(inputs)
    kinds = find_runtime().module.OpResolverType
    try:
        interpreter = stock(content, experimental_op_resolver_type=kinds.BUILTIN_REF)
    except ValueError:  # tflite-runtime has no reference kernel for some ops
        plain = kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = stock(content, experimental_op_resolver_type=plain)
    for details, x in zip(interpreter.get_input_details(), inputs):
        interpreter.resize_tensor_input(details["index"], x.shape)
    return run(interpreter, inputs)


@dataclass(eq=False)
class Tensor:
    value: np.ndarray
    constant: bool = False
    fields: dict = field(default_factory=dict)
    packed: "Tensor" = None  # narrower weights of the same values, which the case's file gets

    @property
    def dtype(self):
        return self.value.dtype

    @property
    def form(self):
        """What an op takes to give a result of this type and scale."""
        fields = {name: x for name, x in self.fields.items() if name == "quantization"}
        return {"dtype": self.dtype, "fields": fields}

    @property
    def shape(self):
        return self.value.shape

    @property
    def rank(self):
        return self.value.ndim


def ints(values):
    return Tensor(np.array(values, np.int32), True)


def constant(values, dtype=np.float32, **fields):
    return Tensor(np.asarray(values, dtype), True, fields)


class Graph:
    def __init__(self, seed=0):
        self.numbers = np.random.default_rng(seed)
        self.inputs, self.nodes = [], []

    def noise(self, shape, low=-1.0, high=1.0):
        return np.asarray(self.numbers.uniform(low, high, shape), np.float32)

    def weights(self, *shape):
        return constant(self.noise(shape))

    def given(self, value, **fields):
        self.inputs.append(Tensor(np.asarray(value), fields=fields))
        return self.inputs[-1]

    def input(self, shape, /, low=-1.0, high=1.0, **fields):
        return self.given(self.noise(shape, low, high), **fields)

    def op(self, name, inputs, table=None, count=None, dtype=np.float32, fields=None, **options):
        """Add a node. With ``count``, the result is a list, and ``dtype`` may be one too."""
        fields = fields or {}
        operands = [x if x is None or isinstance(x, Tensor) else constant(x) for x in inputs]
        dtypes = dtype if isinstance(dtype, list) else [dtype] * (count or 1)
        outputs = [Tensor(np.zeros((), t), fields=fields if t == dtypes[0] else {}) for t in dtypes]
        node = name, operands, outputs, table, options
        fed = [x for x in dict.fromkeys(operands) if x and not x.constant]
        values = on_cpu(_write(fed, [node], outputs), [x.value for x in fed])
        for output, value in zip(outputs, values):
            output.value = np.asarray(value)
        self.nodes.append(node)
        return outputs if count else outputs[0]

    def conv(self, x, channels, size=1, stride=1, padding=SAME, groups=1, **options):
        fan_in = size * size * x.shape[-1] // groups
        weights = self.noise((channels, size, size, x.shape[-1] // groups)) / np.sqrt(fan_in)
        options = {"stride_h": stride, "stride_w": stride, "padding": padding, **options}
        return self.op("CONV_2D", [x, weights, self.weights(channels)], "Conv2D", **options)

    def depthwise(self, x, size=3, stride=1, padding=SAME):
        operands = [x, self.weights(1, size, size, x.shape[-1]), self.weights(x.shape[-1])]
        options = {"stride_h": stride, "stride_w": stride, "padding": padding}
        return self.op(
            "DEPTHWISE_CONV_2D", operands, "DepthwiseConv2D", depth_multiplier=1, **options
        )

    def pool(self, op, x, size=2, stride=2, padding=VALID):
        window = {"filter_height": size, "filter_width": size, "padding": padding}
        return self.op(op, [x], "Pool2D", stride_h=stride, stride_w=stride, **window)

    def binary(self, op, x, y, activation=0):
        if op not in ("ADD", "SUB", "MUL", "DIV"):
            return self.op(op, [x, y])
        return self.op(op, [x, y], op.title(), fused_activation_function=activation)

    def reduce(self, op, x, axes, keep=False):
        return self.op(op, [x, ints(axes)], "Reducer", keep_dims=keep)

    def case(self, *outputs):
        reference = _write(self.inputs, self.nodes, outputs)
        nodes = [(n, [x and (x.packed or x) for x in xs], *rest) for n, xs, *rest in self.nodes]
        text = "; ".join(
            f"{name}({', '.join('c' * x.constant + str(list(x.shape)) for x in inputs if x)})"
            f"{options or ''} -> {list(made[0].shape)}"
            for name, inputs, made, _, options in nodes
        )
        inputs, expected = [x.value for x in self.inputs], [y.value for y in outputs]
        content = _write(self.inputs, nodes, outputs)
        values = inputs + [y.value for node in nodes for y in node[2]]
        return Case(content, inputs, expected, text, reference, values, {node[0] for node in nodes})


@dataclass
class Case:
    content: bytes = field(repr=False)
    inputs: list = field(repr=False)
    expected: list = field(repr=False)
    text: str
    reference: bytes = field(repr=False)  # the same model, with no weights packed
    values: list = field(repr=False)  # of the inputs, and of all that is computed
    ops: set
    slack: float = 0  # what quantization may add to the error


def _write(inputs, nodes, outputs):
    writer = ModelWriter()
    index = {None: -1}

    def declare(method, x):
        fields = dict(x.fields)
        return method(fields.pop("shape", x.shape), x.value.dtype, **fields)

    index.update({x: declare(writer.input, x) for x in inputs})
    for name, operands, made, table, options in nodes:
        for x in operands:
            if x not in index:
                index[x] = declare(functools.partial(writer.tensor, data=x.value), x)
        index.update({y: declare(writer.tensor, y) for y in made})
        writer.op(name, [index[x] for x in operands], [index[y] for y in made], table, **options)
    return writer.end_subgraph([index[y] for y in outputs], "main").to_bytes()


def small_net(shape=(1, 8, 8, 3), seed=0, **fields):
    """Three nodes, with an input named "image"."""
    graph = Graph(seed)
    x = graph.given(graph.noise(np.abs(shape)), name="image", shape=shape, **fields)
    return graph.case(graph.conv(graph.op("TANH", [graph.conv(x, 4, 3)]), 2))


def assert_close(actual, expected, tolerance=1e-4):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)


WAYS_IN = ("load", "Interpreter", "GpuDelegate")


def open_by(way, content, backend, **options):
    """A function from a list of inputs to the outputs, and what has the report."""
    options = tg.Options(force_backend=backend, **options)
    if way == "load":
        model = tg.load(content, fallback=True, options=options)
        return lambda inputs: model(*inputs), model
    if way == "Interpreter":
        interpreter = owner = tg.Interpreter(None, content, options=options)
    else:
        owner = tg.GpuDelegate(options)
        interpreter = stock(content, experimental_delegates=[owner])
    return functools.partial(run, interpreter), owner
