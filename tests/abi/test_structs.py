import ctypes
import gc
from collections.abc import Sequence

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tflite_gpu_cffi as tg
from tflite_gpu_cffi import Pointer, TfLiteDelegate, TfLiteDelegateParams, TfLiteIntArray

from ..graphs import Graph, assert_close, run, stock

INT32 = st.integers(-(2**31), 2**31 - 1)


@given(st.lists(INT32), st.integers(-9, 9))
def test_an_int_array_acts_like_a_list_and_is_laid_out_as_in_c(values, index):
    array = TfLiteIntArray(values)
    assert isinstance(array, Sequence)
    assert (list(array), array[::-2], array.size) == (values, values[::-2], len(values))
    assert np.asarray(array).tolist() == values
    assert list((ctypes.c_int * (len(values) + 1)).from_address(array.address)) == [
        len(values),
        *values,
    ]
    if -len(values) <= index < len(values):
        array[index] = values[index] = 7
        assert list(array) == values
    else:
        with pytest.raises(IndexError):
            array[index]


@pytest.mark.parametrize("bad", [[2**31], [-(2**31) - 1], -1])
def test_values_that_do_not_fit_are_refused(bad):
    with pytest.raises(tg.PointerError):
        TfLiteIntArray(bad)


def test_a_view_outlives_close_and_then_lets_go():
    gc.collect()
    count, size = Pointer.total_count(), Pointer.total_bytes()
    array = TfLiteIntArray([4, 5, 6])
    view = array.data
    view[0] = 3
    assert array[0] == 3
    array.close()
    array.close()
    assert array.is_null()
    assert (Pointer.total_count(), Pointer.total_bytes()) == (count + 1, size + 16)
    assert view.tolist() == [3, 5, 6]
    with pytest.raises(tg.ClosedError):
        array[0]
    del view
    assert Pointer.total_count() == count


def test_a_struct_keeps_its_fields_alive():
    params = TfLiteDelegateParams()
    assert (params.delegate, params.nodes_to_replace) == (None, None)
    with TfLiteIntArray([1, 2]) as nodes:
        params.nodes_to_replace = nodes
    params.delegate = TfLiteDelegate()
    params.delegate.flags = 4
    params.nodes_to_replace.close()
    twin = TfLiteDelegateParams().put(params)
    params.close()
    gc.collect()
    assert (list(twin.nodes_to_replace), twin.delegate.flags) == ([1, 2], 4)
    with pytest.raises(tg.ClosedError):
        _ = params.delegate
    with pytest.raises(TypeError, match="input_tensors"):
        twin.input_tensors = [1]


@given(st.integers(1, 6), st.integers(-3, 8))
def test_positions_are_bounded(size, index):
    params = TfLiteDelegateParams.array(size)
    for place, element in enumerate(params):
        element.input_tensors = TfLiteIntArray([place])
    if 0 <= index < size:
        assert list(params[index].input_tensors) == [index]
        params.position = index
        assert list(params.input_tensors) == [index]
        assert len(params.as_byte_buffer()) == (size - index) * params.sizeof()
        assert params.get_pointer(-index) == TfLiteDelegateParams.cast(params.address, size)
    else:
        with pytest.raises(IndexError):
            params.get_pointer(index)
        with pytest.raises(IndexError):
            params.position = index


OPERATIONS = {
    "close": lambda p, n: p.close(),
    "null": lambda p, n: p.set_null(),
    "fill": lambda p, n: p.fill(n),
    "position": lambda p, n: setattr(p, "position", n),
    "limit": lambda p, n: setattr(p, "limit", n),
    "capacity": lambda p, n: setattr(p, "capacity", n),
    "offset": lambda p, n: p.offset_address(n),
    "set": lambda p, n: setattr(p, "nodes_to_replace", TfLiteIntArray([n])),
    "read": lambda p, n: list(p.nodes_to_replace or ()),
    "scribble": lambda p, n: p.nodes_to_replace and Pointer(p.nodes_to_replace).fill(n),
    "as ints": lambda p, n: list(TfLiteIntArray.cast(p)),
    "as delegate": lambda p, n: TfLiteDelegate.cast(p).data_,
    "put": lambda p, n: p.put(p.get_pointer(n)),
}


@given(st.lists(st.tuples(st.sampled_from(sorted(OPERATIONS)), st.integers(-1, 3) | st.just(127))))
def test_no_sequence_of_calls_leaves_the_memory(steps):
    params = TfLiteDelegateParams(3)
    start, end = params.address, params.address + 3 * params.sizeof()
    for name, number in steps:
        try:
            OPERATIONS[name](params, number)
        except tg.Error:
            continue
        assert params.is_null() or start <= params.address <= end - params.limit * params.sizeof()


def test_bytes_that_are_no_pointer_are_not_followed():
    with pytest.raises(tg.PointerError, match="not set through the field"):
        _ = TfLiteDelegateParams().fill(0x41).output_tensors
    with pytest.raises(IndexError, match="size field"):
        list(TfLiteIntArray([1]).fill(0x41))
    with pytest.raises(IndexError, match="too few"):
        TfLiteDelegate.cast(Pointer.array(8))
    with pytest.raises(tg.PointerError, match="null"):
        _ = TfLiteDelegate(Pointer()).flags


def test_reference_counts_and_deallocators():
    memory, freed = (ctypes.c_char * 32)(), []
    pointer = Pointer.cast(ctypes.addressof(memory), 32)
    pointer.close()  # it is borrowed
    assert (pointer.reference_count(), pointer.deallocator, bool(pointer)) == (-1, None, True)
    pointer.with_deallocator(lambda: freed.append(1)).retain_reference().fill(1)
    alias = TfLiteDelegateParams.cast(pointer)
    assert (alias.reference_count(), memory.raw) == (2, b"\1" * 32)
    assert not pointer.release_reference()
    assert alias.release_reference()
    pointer.deallocate()
    assert (freed, pointer.is_null()) == ([1], True)


def test_equality_sizes_and_offsets():
    params = TfLiteDelegateParams(2)
    assert params == params[0] != params[1]
    assert Pointer(params) == params
    assert len({params, params[0]}) == 1
    assert Pointer() == Pointer()
    assert params.offsetof("output_tensors") == 3 * ctypes.sizeof(ctypes.c_void_p)
    assert TfLiteDelegate.offsetof("prepare") == TfLiteDelegate.offsetof("Prepare")
    assert f"{params.address:#x}" in repr(params)


class Doubler:
    closed = 0

    def __init__(self, params):
        self.borrowed, self.view = params, params.input_tensors.data
        self.params = params.copy()

    def invoke(self, context):
        self.context = context
        (source,), (result,) = self.params.input_tensors, self.params.output_tensors
        context.set_tensor(result, 2 * context.get_tensor(source))

    def close(self):
        self.closed += 1


def negation():
    graph = Graph()
    return graph.case(graph.op("NEG", [graph.input([3])]))


def test_a_python_delegate_runs_and_what_it_borrowed_dies_with_the_callback():
    case, kernels, delegate = negation(), [], TfLiteDelegate()

    def make(params):
        kernels.append(Doubler(params))
        return kernels[-1]

    delegate.prepare = lambda context, _: context.replace_nodes(context.execution_plan(), make)
    interpreter = stock(case.content, experimental_delegates=[delegate])
    delegate.close()
    assert_close(run(interpreter, case.inputs), [2 * case.inputs[0]])
    (kernel,) = kernels
    assert (list(kernel.params.nodes_to_replace), kernel.view.tolist()) == ([0], [0])
    with pytest.raises(tg.ClosedError, match="borrowed in a callback"):
        _ = kernel.borrowed.nodes_to_replace
    with pytest.raises(tg.ClosedError):
        kernel.context.get_tensor(0)
    del interpreter
    assert kernel.closed == 1


def test_an_exception_in_prepare_fails_the_interpreter():
    delegate = TfLiteDelegate()
    delegate.prepare = lambda context, _: context.replace_nodes([99], Doubler)
    with pytest.raises(RuntimeError, match="Node 99 is not in the execution plan"):
        stock(negation().content, experimental_delegates=[delegate])
