"""Well-known architectures with seeded random weights, so that no large file is needed."""

import numpy as np

from tflite_gpu_cffi.graph.writer import ModelWriter

RELU, RELU6 = 1, 3


class Net:
    """Each layer takes and returns a tensor's index and its shape."""

    def __init__(self, shape):
        self.writer, self.random = ModelWriter(), np.random.default_rng(0)
        self.input = self.writer.input(shape), shape

    def _weights(self, shape, fan_in, gain=1.4):
        values = self.random.standard_normal(shape, np.float32) * gain / np.sqrt(fan_in)
        return self.writer.constant(values)

    def _layer(self, op, inputs, shape, table=None, **options):
        output = self.writer.tensor(shape)
        self.writer.op(op, inputs, [output], table, **options)
        return output, shape

    def conv(self, x, channels, size=1, stride=1, activation=0, gain=1.4):
        """``channels=None`` makes it depthwise."""
        tensor, (_, height, width, inputs) = x
        options = {"stride_h": stride, "stride_w": stride, "fused_activation_function": activation}
        if channels is None:
            op, table, channels = "DEPTHWISE_CONV_2D", "DepthwiseConv2D", inputs
            weights = self._weights((1, size, size, inputs), size * size, gain)
            options["depth_multiplier"] = 1
        else:
            op, table = "CONV_2D", "Conv2D"
            weights = self._weights((channels, size, size, inputs), size * size * inputs, gain)
        shape = (1, -(-height // stride), -(-width // stride), channels)
        operands = [tensor, weights, self._weights((channels,), 100)]
        return self._layer(op, operands, shape, table, **options)

    def add(self, x, y, activation=0):
        return self._layer("ADD", [x[0], y[0]], x[1], "Add", fused_activation_function=activation)

    def max_pool(self, x):
        _, height, width, channels = x[1]
        window = {"filter_height": 3, "filter_width": 3, "stride_h": 2, "stride_w": 2}
        shape = (1, height // 2, width // 2, channels)
        return self._layer("MAX_POOL_2D", [x[0]], shape, "Pool2D", **window)

    def classify(self, x):
        channels, axes = x[1][-1], self.writer.constant([1, 2], np.int32)
        mean, _ = self._layer("MEAN", [x[0], axes], (1, channels), "Reducer")
        operands = [mean, self._weights((1000, channels), channels), self._weights((1000,), 100)]
        return self.finish(self._layer("FULLY_CONNECTED", operands, (1, 1000), "FullyConnected"))

    def finish(self, x):
        return self.writer.end_subgraph([x[0]], "main").to_bytes()


def mobilenet_v2():
    net = Net((1, 224, 224, 3))
    x = net.conv(net.input, 32, 3, 2, RELU6)
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    for expansion, channels, blocks, stride in [*stages, (6, 160, 3, 2), (6, 320, 1, 1)]:
        for block in range(blocks):
            y = net.conv(x, x[1][-1] * expansion, activation=RELU6) if expansion > 1 else x
            y = net.conv(net.conv(y, None, 3, 1 if block else stride, RELU6), channels, gain=0.8)
            x = net.add(y, x) if block else y
    return net.classify(net.conv(x, 1280, activation=RELU6))


def resnet50():
    net = Net((1, 224, 224, 3))
    x = net.max_pool(net.conv(net.input, 64, 7, 2, RELU))
    for channels, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for block in range(blocks):
            y = net.conv(x, channels, 1, 1 if block else stride, RELU)
            y = net.conv(net.conv(y, channels, 3, 1, RELU), 4 * channels, gain=0.4)
            x = net.add(y, x if block else net.conv(x, 4 * channels, 1, stride, gain=1), RELU)
    return net.classify(x)


def large_output():
    """Three layers on a 512 x 512 picture, with a 16 MiB result."""
    net = Net((1, 512, 512, 3))
    return net.finish(net.conv(net.conv(net.conv(net.input, 16, 3, 1, RELU), None, 3), 16))


def tiny():
    net = Net((1, 8, 8, 3))
    return net.classify(net.conv(net.input, 8, 3, 1, RELU))


ARCHITECTURES = {make.__name__: make for make in (mobilenet_v2, resnet50, large_output, tiny)}
