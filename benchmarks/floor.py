"""The least time that a model's launches could take on a card, with perfect kernels.

Each kernel gives way to one that loads a value, does the same number of multiply-adds in
registers, evenly on all cores, and stores a value. Only the copies at the ends stay as they are.
"""

import dataclasses
from unittest import mock

import tflite_gpu_cffi as tg
from tflite_gpu_cffi.delegate import building
from tflite_gpu_cffi.kernels.code import Code
from tflite_gpu_cffi.kernels.languages import Binding, kernel_source

THREADS = 256
SUMS = 8  # that do not wait for each other
UNROLL = 16


def ideal_launch(launch, hardware):
    bindings = [Binding(f"a{place}", [1], False) for place in range(len(launch.inputs))]
    bindings += [Binding(f"b{place}", [1], True) for place in range(len(launch.outputs))]
    bindings += [Binding("c", [1], False)] if launch.constants else []
    code = Code()
    code.line(f"int place = TO_INT(GROUP_X) * {THREADS} + TO_INT(THREAD);")
    word = f"a0_1[min(place, {launch.inputs[0].words - 1})]" if launch.inputs else "place"
    code.line(f"float x = AS_FLOAT({word});")
    sums = [code.declare("float", f"x + {place}.0f") for place in range(SUMS)]
    turns = launch.work // (hardware.cores * THREADS * SUMS)
    if turns:
        with code.loop(turns, UNROLL):
            for total in sums:
                code.line(f"{total} = {total} * x + 1.0f;")
    # The frame is 0, which the compiler cannot know. A guard that is not 0 would end the run.
    result = f"AS_INT({' + '.join(sums)}) & TO_INT(FRAME)"
    for place, buffer in enumerate(launch.outputs):
        code.line(f"if (place < {buffer.words}) b{place}_1[place] = {result};")
    source = kernel_source(hardware.language, code.lines, bindings, THREADS, (0, 0))
    return dataclasses.replace(launch, source=source, groups=(hardware.cores, 1), threads=THREADS)


def ideal_listing(listing):
    ends = {*listing.inputs.values(), *listing.outputs.values()}

    def is_a_copy(launch):
        return launch.name == "expression" and ends.intersection((*launch.inputs, *launch.outputs))

    launches = [x if is_a_copy(x) else ideal_launch(x, listing.hardware) for x in listing.launches]
    return dataclasses.replace(listing, launches=launches)


def floor_of(path, backend):
    """A call of the model, or None if the CPU runs a part of it."""
    real = building.list_launches
    with mock.patch.object(building, "list_launches", lambda *given: ideal_listing(real(*given))):
        model = tg.load(path, backend=backend, verify=False)
    if not model._session.is_whole:
        return None
    return lambda *arrays: model._session.first.program.run(model._session.first_inputs(arrays))
