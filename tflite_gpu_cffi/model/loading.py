"""``load()``: from a file and a few choices to a checked model."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import os
import statistics
from typing import Any, Iterable, Sequence

from ..cache import Cache, digest
from ..delegate.gpu_delegate import copied, resolve
from ..delegate.options import InferencePreference, Options, PathLike, flag
from ..devices.choice import BACKENDS
from ..errors import LibraryNotFoundError, NoDeviceError, NothingDelegatedError, OptionError
from ..graph.rules import Rule
from ..graph.source import Array, Shape
from .accuracy import TOLERANCE, probe_inputs
from .arrays import as_dtype, as_shape, in_order, shape_error, split_item
from .files import ModelSource, read_model
from .model import Model
from .session import Session, Setup
from .timing import sample_times
from .verdict import Verdict, memo_key, verified_session

BACKEND_CHOICES = ("auto", *BACKENDS, "cpu", "fastest")
_MAX_THREADS = 4

log = logging.getLogger("tflite_gpu_cffi")


def _choice(name: str, value: Any, choices: Iterable[str]) -> str:
    if not (isinstance(value, str) and value.lower() in choices):
        raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value.lower()


def _on(setup: Setup, backend: str, tune: bool) -> Setup:
    """The setup with the library and the device for a back end."""
    if backend == "cpu":
        return setup
    options = setup.options.copy()
    if backend != "auto":
        options.set_force_backend(backend)
    library, device = resolve(options)
    if tune and device.hardware:
        options.set_inference_preference(InferencePreference.SUSTAINED_SPEED)
    return dataclasses.replace(setup, options=options, library=library, device=device)


def _fastest(setup: Setup, shapes: Sequence[Shape] | None, tune: bool) -> Setup:
    candidates = [setup]
    for backend in BACKENDS:
        try:
            candidate = _on(setup, backend, tune)
        except (NoDeviceError, LibraryNotFoundError) as error:
            log.info("%s", error)
        else:
            candidates.append(candidate)

    def latency(candidate: Setup) -> float:
        with Session(candidate, shapes) as session:
            if candidate.device and not session.kernels:
                return float("inf")
            (sample,) = probe_inputs(session.inputs, 1)
            return statistics.median(sample_times(lambda: session.run(sample), 0.2))

    cache = Cache.default(setup.options.is_cache_enabled())
    key = digest("fastest", shapes, setup.threads, [memo_key(c) for c in candidates])
    best = cache.get_json(key)
    if best is None:
        best = min(range(len(candidates)), key=lambda place: latency(candidates[place]))
        cache.put_json(key, best)
    return candidates[int(best)]


def _fitted(session: Session, samples: list[Any]) -> list[list[Array]]:
    fitted = []
    for item in samples:
        arrays, named = split_item(item, len(session.inputs))
        frame = []
        for info, value in zip(session.inputs, in_order(session.inputs, arrays, named)):
            array = as_dtype(info, value)
            shaped = as_shape(dataclasses.replace(info, shape_signature=info.shape), array)
            if shaped is None:
                raise shape_error(info, array)
            frame.append(shaped)
        fitted.append(frame)
    return fitted


def _open(
    setup: Setup, shapes: Sequence[Shape] | None, verify: bool, samples: list[Any]
) -> tuple[Session, Verdict]:
    if not (verify and setup.device):
        return Session(setup, shapes), Verdict()
    if not samples:
        return verified_session(setup, shapes, lambda session: probe_inputs(session.inputs), "")
    import pickle

    key = digest(pickle.dumps(samples))
    return verified_session(setup, shapes, lambda session: _fitted(session, samples), key)


def _opencl_is_broken(session: Session) -> bool:
    report = session.report()
    failures = (Rule.BUILD.value.format(""), Rule.MISMATCH.value)
    failed = any(node.reason.startswith(failures) for node in report.reasons)
    return report.backend == "opencl" and failed and not report.gpu_nodes


def _shapes(input_shapes: Any) -> list[Shape] | None:
    try:
        shapes = None if input_shapes is None else [tuple(map(int, s)) for s in input_shapes]
        if all(0 < size < 1 << 31 for shape in shapes or () for size in shape):
            return shapes
    except (TypeError, ValueError):
        pass
    raise OptionError(f"input_shapes must be a list with a shape for each input: {input_shapes!r}.")


def load(
    model: ModelSource,
    *,
    backend: str = "auto",
    precision: str = "fp32",
    fallback: bool = False,
    verify: bool = True,
    samples: Iterable[Any] | None = None,
    signature: str | None = None,
    input_shapes: Sequence[Sequence[int]] | None = None,
    device: int | str | None = None,
    library: PathLike | None = None,
    cache: bool = True,
    num_threads: int | None = None,
    options: Options | None = None,
) -> Model:
    """Load a ``.tflite`` model, from a path or from bytes, for the GPU.

    backend: "auto" (the best GPU), "opencl", "opengl", "cpu", or "fastest" (timed once).
    precision: "fp32", or "fp16" where the device has it and the check allows it.
    fallback: run on the CPU, instead of raising, if no GPU or no node can be used.
    verify: compare with the CPU on the first load, and move nodes that differ to the CPU.
    samples: inputs for that check, as items of ``map``, in place of noise.
    signature: the one to run, for a model with several.
    input_shapes: a shape for each input, in place of the file's.
    device: a part of a GPU's name, or its index among the back end's devices.
    library: the path of your own build of the delegate.
    cache: whether compiled kernels, verdicts and timings are kept on disk.
    num_threads: for nodes on the CPU; by default the cores there are, up to 4.
    options: the delegate's other options.
    """
    backend = _choice("backend", backend, BACKEND_CHOICES)
    tune, chosen = options is None, copied(options)
    if _choice("precision", precision, TOLERANCE) == "fp16":
        chosen.set_precision_loss_allowed(True)
    chosen.set_device(chosen.get_device() if device is None else device)
    chosen.set_library(library or chosen.get_library())
    chosen.set_cache(flag("cache", cache) and chosen.is_cache_enabled())
    fallback, verify, shapes = (
        flag("fallback", fallback),
        flag("verify", verify),
        _shapes(input_shapes),
    )
    if num_threads is not None and not (isinstance(num_threads, int) and num_threads > 0):
        raise OptionError(f"num_threads must be None or a positive integer, not {num_threads!r}.")
    threads = num_threads or min(len(os.sched_getaffinity(0)), _MAX_THREADS)
    setup = Setup(*read_model(model), signature, chosen, threads=threads)
    try:
        setup = _fastest(setup, shapes, tune) if backend == "fastest" else _on(setup, backend, tune)
    except (NoDeviceError, LibraryNotFoundError) as error:
        if not fallback:
            raise
        log.warning("Running on the CPU. %s", error)

    own_samples = [] if samples is None else list(samples)
    session, verdict = _open(setup, shapes, verify, own_samples)
    if backend == "auto" and not chosen.get_force_backend() and _opencl_is_broken(session):
        with contextlib.suppress(NoDeviceError):
            other = _on(setup, "opengl", tune)
            if other.device and other.device.hardware:
                log.warning("OpenCL fails on %s, so OpenGL is used.", setup.device)
                session.close()
                setup, (session, verdict) = other, _open(other, shapes, verify, own_samples)
    if setup.device and not session.kernels:
        reasons = "; ".join(session.report().explanation())
        message = f"{setup.name} has no node that can run on the GPU. {reasons}."
        if not (fallback or backend == "fastest"):
            session.close()
            raise NothingDelegatedError(f"{message} With fallback=True it runs on the CPU.")
        log.warning("%s", message)

    recipe = functools.partial(
        load,
        setup.content,
        backend=backend,
        precision=precision,
        fallback=fallback,
        verify=verify,
        samples=own_samples,
        signature=signature,
        input_shapes=shapes,
        device=device,
        library=library,
        cache=cache,
        num_threads=num_threads,
        options=options and options.copy(),
    )
    return Model(session, verdict, lambda other: _open(setup, other, verify, [])[0], recipe)
