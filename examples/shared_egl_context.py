"""Runs a model in the application's own EGL context, between two draws. Needs moderngl."""

import blazeface
import moderngl
import numpy as np

import tflite_gpu_cffi as tg

application = moderngl.create_context(standalone=True, backend="egl", require=430)
canvas = application.simple_framebuffer((blazeface.SIZE, blazeface.SIZE))
canvas.use()

# A context is current now, so the delegate uses it, and needs it for every run.
interpreter = tg.Interpreter(blazeface.MODEL, options=tg.Options(force_backend="opengl"))
interpreter.allocate_tensors()
for shade in (0.2, 0.8):
    application.clear(shade, shade, shade)
    pixels = np.frombuffer(canvas.read(), np.uint8).reshape(*canvas.size, 3)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], blazeface.as_input(pixels))
    interpreter.invoke()
    scores = interpreter.get_tensor(interpreter.get_output_details()[1]["index"])
    print(f"Drew grey {pixels[0, 0, 0]}; the best logit for a face is {scores.max():.1f}")
