"""The ways to run a model that are compared. Each takes an array and returns new arrays."""

import types

import numpy as np

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.abi import address_of
from tflite_gpu_cffi.delegate.gpu_delegate import resolve
from tflite_gpu_cffi.delegate.options import to_struct
from tflite_gpu_cffi.devices.choice import open_context


def peer(content):
    """ai-edge-litert's CompiledModel on its GPU accelerator, in fp32, with buffers reused."""
    from ai_edge_litert import compiled_model as litert

    gpu = litert.GpuOptions(enforce_f32=True)
    options = litert.Options(hardware_accelerators=litert.HardwareAccelerator.GPU, gpu_options=gpu)
    model = litert.CompiledModel.from_buffer(content, options=options)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    shapes = [buffer.get_tensor_details()["shape"] for buffer in outputs]
    sizes = [int(np.prod(shape)) for shape in shapes]

    def run(x):
        inputs[0].write(x)
        model.run_by_index(0, inputs, outputs)
        return [y.read(n, np.float32).reshape(shape) for y, n, shape in zip(outputs, sizes, shapes)]

    return run


def through(interpreter):
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    results = [details["index"] for details in interpreter.get_output_details()]

    def run(x):
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


def stock(content, **arguments):
    from ai_edge_litert.interpreter import Interpreter

    return through(Interpreter(model_content=content, **arguments))


def _options(backend):
    return tg.Options(force_backend=backend, inference_preference="SUSTAINED_SPEED")


def drop_in(content, backend):
    return through(tg.Interpreter(model_content=content, options=_options(backend)))


def bare_delegate(backend, library=None, options=None):
    """The library's own delegate for a stock interpreter, and the context to use it in."""
    options = options or tg.Options(force_backend=backend, library=library)
    library, device = resolve(options)
    context, functions = open_context(device, any_thread=True), library.functions
    if backend == "opencl" and library.patched:
        functions.TfLiteGpuDelegateUseOpenCl(device.handle, context.handle)
    native = functions.TfLiteGpuDelegateV2Create(to_struct(options, backend))
    return types.SimpleNamespace(_get_native_delegate_pointer=lambda: address_of(native)), context


def bare(content, backend):
    """Our build of the delegate with no Python in between. Call it through its ``context``."""
    delegate, context = bare_delegate(backend, options=_options(backend))
    run = context.call(lambda: stock(content, experimental_delegates=[delegate]))
    run.context = context
    return run


def batched_model(content, frames):
    """The model with a batch of ``frames``, for the peer: each activation's first size grows."""
    from ai_edge_litert import schema_py_generated as schema

    data = bytearray(content)
    model = schema.Model.GetRootAs(data)
    graph = model.Subgraphs(0)
    live, done = set(graph.InputsAsNumpy()), set()
    for op in map(graph.Operators, range(graph.OperatorsLength())):
        if not live.isdisjoint(op.InputsAsNumpy()):
            live.update(op.OutputsAsNumpy())
            code = model.OperatorCodes(op.OpcodeIndex())
            if code.DeprecatedBuiltinCode() == schema.BuiltinOperator.RESHAPE:
                if op.InputsLength() > 1:
                    buffer = graph.Tensors(op.Inputs(1)).Buffer()
                    target = model.Buffers(buffer).DataAsNumpy().view(np.int32)
                else:
                    options, buffer = schema.ReshapeOptions(), None
                    options.Init(op.BuiltinOptions().Bytes, op.BuiltinOptions().Pos)
                    target = options.NewShapeAsNumpy()
                if buffer not in done and target[0] != -1:
                    target[0] *= frames
                done.update({buffer} - {None})
    for index in live:
        graph.Tensors(index).ShapeAsNumpy()[0] *= frames
    return bytes(data)
