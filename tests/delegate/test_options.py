import copy
import ctypes
import gc
import os
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.abi import address_of
from tflite_gpu_cffi.delegate.options import to_struct

from ..abi.layout import INCLUDES
from ..conftest import compile_c
from ..graphs import assert_close, run, small_net

READER = """
#include <stdio.h>
const char* describe(const TfLiteGpuDelegateOptionsV2* o) {
  static char text[4096];
  sprintf(text, "%d %d %d %d %d %d %d %s|%s", o->is_precision_loss_allowed, o->inference_preference,
          o->inference_priority1, o->inference_priority2, o->inference_priority3,
          (int)o->experimental_flags, o->max_delegated_partitions,
          o->serialization_dir ? o->serialization_dir : "", o->model_token ? o->model_token : "");
  return text;
}
"""
TEXT = st.text(
    st.characters(blacklist_categories=["Cs"], blacklist_characters="\0"), min_size=1, max_size=40
)


@pytest.fixture(scope="module")
def describe(tmp_path_factory):
    target = tmp_path_factory.mktemp("reader") / "reader.so"
    function = ctypes.CDLL(str(compile_c(INCLUDES + READER, target, "-shared", "-fPIC"))).describe
    function.argtypes, function.restype = [ctypes.c_void_p], ctypes.c_char_p
    return function


@given(
    loss=st.booleans(),
    quantized=st.booleans(),
    preference=st.integers(0, 2),
    limit=st.none() | st.integers(1, 2**31 - 1) | st.just(2**31 - 1),
    names=st.none() | st.tuples(TEXT, TEXT),
    only=st.sampled_from([("opencl", 2), ("opengl", 4)]),
)
def test_c_reads_what_python_set(describe, loss, quantized, preference, limit, names, only):
    options = (
        tg.Options(max_delegated_partitions=limit)
        .set_precision_loss_allowed(loss)
        .set_quantized_models_allowed(quantized)
        .set_inference_preference(preference)
        .set_serialization_params(*(names or (None, None)))
    )
    assert pickle.loads(pickle.dumps(options)) == options == eval(repr(options), vars(tg))
    struct = to_struct(options, only[0])
    del options
    flags = only[1] + quantized + 8 * bool(names)
    priorities = "2 3 1" if loss else "1 0 0"
    expected = f"-1 {preference} {priorities} {flags} {limit or 1} {'|'.join(names or ('', ''))}"
    assert describe(address_of(struct)) == os.fsencode(expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("precision_loss_allowed", "no"),
        ("quantized_models_allowed", 1),
        ("inference_preference", 3),
        ("inference_preference", True),
        ("inference_preference", tg.GpuBackend.OPENCL),
        ("inference_priorities", (0, 1, 2)),
        ("inference_priorities", (1, 1, 0)),
        ("inference_priorities", (1, 0, 2)),
        ("force_backend", "vulkan"),
        ("force_backend", None),
        ("model_token", "a\0b"),
        ("serialization_dir", ""),
        ("serialization_dir", 3),
        ("max_delegated_partitions", 0),
        ("max_delegated_partitions", 2**31),
        ("max_delegated_partitions", 1.0),
        ("device", -1),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(tg.OptionError, match=name):
        tg.Options(**{name: value})


def test_defaults_and_constants():
    options = tg.GpuDelegateFactory.Options()
    assert (options.is_precision_loss_allowed(), options.are_quantized_models_allowed()) == (
        False,
        True,
    )
    assert (
        options.get_inference_preference() == options.INFERENCE_PREFERENCE_FAST_SINGLE_ANSWER == 0
    )
    assert options.INFERENCE_PREFERENCE_SUSTAINED_SPEED == 1
    assert options.get_force_backend() is options.GpuBackend.UNSET
    assert (options.get_serialization_dir(), options.get_model_token()) == (None, None)
    assert copy.copy(options).set_cache(False) != options


def test_the_old_options_class_warns_and_works():
    with pytest.warns(DeprecationWarning, match="GpuDelegateFactory.Options"):
        options = tg.GpuDelegate.Options().set_force_backend(tg.GpuBackend.OPENGL)
    assert tg.GpuDelegate(options).options == tg.Options(force_backend="opengl")


def test_the_factory_and_the_delegate_copy_their_options(backend):
    options = tg.Options(force_backend=backend)
    factory = tg.GpuDelegateFactory(options)
    options.set_device("no such device")
    delegate = factory.create(tg.RuntimeFlavor.APPLICATION)
    assert isinstance(factory, tg.DelegateFactory)
    assert isinstance(delegate, tg.Delegate)
    assert delegate.report.backend == backend
    with pytest.raises(tg.OptionError, match="SYSTEM"):
        factory.create(tg.RuntimeFlavor.SYSTEM)


@pytest.mark.parametrize(
    "settings",
    [
        {"precision_loss_allowed": True, "inference_preference": 1},
        {"inference_priorities": (3, 1, 2), "inference_preference": 2},
    ],
)
def test_the_delegate_accepts_other_priorities(backend, settings, no_leaks):
    case = small_net()
    interpreter = tg.Interpreter(
        None, case.content, options=tg.Options(force_backend=backend, **settings)
    )
    assert_close(run(interpreter, case.inputs), case.expected, 2e-2)
    assert interpreter.report.gpu_nodes == 3
    del interpreter
    gc.collect()
