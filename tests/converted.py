"""Converts real architectures with TensorFlow: ``python -m tests.converted FOLDER``.

It needs the tensorflow package, so it is outside the quick tests. ``tflite-gpu check`` then
compares each file's answers. Weights are seeded noise, with batch statistics fitted to noise,
so that the outputs depend on the input.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.keras import applications, layers

SIDE = 96


def classifier(make, **options):
    shape = (SIDE, SIDE, 3)
    return lambda: make(input_shape=shape, weights=None, classifier_activation=None, **options)


def u_net():
    x = image = layers.Input((64, 64, 3))
    skips = []
    for channels in (8, 16, 32):
        skips.append(layers.Conv2D(channels, 3, padding="same", activation="relu")(x))
        x = layers.MaxPool2D()(skips[-1])
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 3, 2, padding="same")(x)
        x = layers.Conv2D(skip.shape[-1], 3, padding="same", activation="relu")(
            layers.Concatenate()([x, skip])
        )
    return tf.keras.Model(image, layers.Conv2D(3, 1, activation="softmax")(x))


def yolo_head():
    x = image = layers.Input((SIDE, SIDE, 3), batch_size=1)
    maps = []
    for channels in (8, 16, 32, 64):
        x = layers.Conv2D(channels, 3, 2)(layers.ZeroPadding2D(((1, 0), (1, 0)))(x))
        x = layers.Activation("swish")(layers.BatchNormalization()(x))
        maps.append(x)
    boxes = []
    for features in (x, layers.Concatenate()([layers.UpSampling2D()(x), maps[-2]])):
        cells = features.shape[1]
        grid = np.mgrid[:cells, :cells].transpose(1, 2, 0)[None, :, :, None].astype("f4")
        raw = layers.Reshape((cells, cells, 3, 7))(
            layers.Conv2D(21, 1, activation="sigmoid")(features)
        )
        parts = [(raw[..., :2] * 2 - 0.5 + grid) / cells, (raw[..., 2:4] * 2) ** 2, raw[..., 4:]]
        boxes.append(layers.Reshape((-1, 7))(layers.Concatenate()(parts)))
    return tf.keras.Model(image, layers.Concatenate(1)(boxes))


def transformer_block():
    tokens = layers.Input((23, 64), batch_size=1)
    x = layers.LayerNormalization()(tokens)
    x = tokens + layers.MultiHeadAttention(4, 16)(x, x)
    y = layers.Dense(128, "gelu")(layers.LayerNormalization()(x))
    return tf.keras.Model(tokens, x + layers.Dense(64)(y))


def lstm(unroll):
    steps = layers.Input((8, 16), batch_size=1)
    x = layers.LSTM(24, unroll=unroll)(layers.Dense(16, "tanh")(steps))
    return tf.keras.Model(steps, layers.Dense(5)(x))


MODELS = {
    "mobilenet_v3": classifier(applications.MobileNetV3Small, include_preprocessing=False),
    "efficientnet": classifier(applications.EfficientNetV2B0, include_preprocessing=False),
    "u_net": u_net,
    "yolo_head": yolo_head,
    "transformer_block": transformer_block,
    "lstm": lambda: lstm(False),
    "lstm_unrolled": lambda: lstm(True),
}


def convert(model, kind, samples):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [] if kind == "fp32" else [tf.lite.Optimize.DEFAULT]
    if kind == "fp16":
        converter.target_spec.supported_types = [tf.float16]
    if kind == "int8":
        converter.representative_dataset = lambda: ([x[None]] for x in samples)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or MODELS:
        tf.keras.utils.set_random_seed(0)
        model = MODELS[name]()
        samples = np.random.uniform(-1, 1, (16, *model.input_shape[1:])).astype("f4")
        for layer in model.layers:
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.0
        model(samples[: model.input_shape[0]], training=True)
        for kind in ("fp32", "fp16", "dynamic", "int8"):
            (folder / f"{name}_{kind}.tflite").write_bytes(convert(model, kind, samples))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
