"""A delegate written in Python on the structs: numpy takes over every RELU."""

import blazeface
import numpy as np

import tflite_gpu_cffi as tg

try:
    from ai_edge_litert.interpreter import Interpreter
except ImportError:
    from tflite_runtime.interpreter import Interpreter


class NumpyRelu:
    def __init__(self, nodes):
        self.nodes = nodes

    def invoke(self, context):
        for _, (source,), (result,) in self.nodes:
            context.set_tensor(result, np.maximum(context.get_tensor(source), 0))


def prepare(context, delegate):
    relus = [index for index in context.execution_plan() if context.node(index)[0] == "RELU"]
    print(f"Taking {len(relus)} nodes")
    # The params are borrowed: what the kernel needs later is read from them now.
    context.replace_nodes(relus, lambda p: NumpyRelu([context.node(i) for i in p.nodes_to_replace]))


def scores(delegates):
    interpreter = Interpreter(str(blazeface.MODEL), experimental_delegates=delegates)
    interpreter.allocate_tensors()
    image = np.linspace(-1, 1, 128 * 128 * 3, dtype=np.float32).reshape(1, 128, 128, 3)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[1]["index"])


delegate = tg.TfLiteDelegate()
delegate.prepare = prepare
print("Same answer:", np.allclose(scores([delegate]), scores([]), atol=1e-2))
