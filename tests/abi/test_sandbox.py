import types

import pytest

from tflite_gpu_cffi.abi import ffi, libc, sandbox
from tflite_gpu_cffi.abi.callbacks import call_native
from tflite_gpu_cffi.abi.context import DYNAMIC, FLOAT32, malloc_ints


@pytest.mark.parametrize(("function", "field"), [("free", "dims"), ("realloc", "data")])
def test_ctrl_c_in_a_resize_leaves_no_pointer_to_freed_memory(monkeypatch, function, field):
    tensor = ffi.new("TfLiteTensor*", {"type": FLOAT32, "allocation_type": DYNAMIC})
    tensor.dims, tensor.data = malloc_ints([1]), libc.malloc(4)
    old, released = getattr(tensor, field), []

    def interrupted(pointer, *_):
        released.append(pointer)
        raise KeyboardInterrupt  # as when the signal came while C ran

    functions = {"free": libc.free, "realloc": libc.realloc, function: interrupted}
    monkeypatch.setattr(sandbox, "libc", types.SimpleNamespace(**functions))
    with pytest.raises(KeyboardInterrupt):
        call_native(sandbox._resize, ffi.NULL, tensor, malloc_ints([1000]))
    assert [pointer for pointer in released if pointer] == [old]  # the retry starts from NULL
    assert getattr(tensor, field) != old
