"""The Java classes, with a stock interpreter."""

import blazeface
import numpy as np

import tflite_gpu_cffi as tg

try:
    from ai_edge_litert.interpreter import Interpreter
except ImportError:
    from tflite_runtime.interpreter import Interpreter

options = tg.GpuDelegateFactory.Options().set_force_backend(tg.GpuBackend.OPENGL)
with tg.GpuDelegateFactory(options).create(tg.RuntimeFlavor.APPLICATION) as delegate:
    interpreter = Interpreter(str(blazeface.MODEL), experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    (image,) = interpreter.get_input_details()
    interpreter.set_tensor(image["index"], np.zeros(image["shape"], np.float32))
    interpreter.invoke()
    print(delegate.report.summary())
    for output in interpreter.get_output_details():
        print(output["name"], interpreter.get_tensor(output["index"]).shape)
