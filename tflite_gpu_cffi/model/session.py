"""One interpreter with our delegate on it."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import threading
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, Sequence

from ..abi.library import Library
from ..check.probes import probe
from ..delegate.options import Options
from ..delegate.program import Filler, NeedsCpu, Program
from ..devices.base import Device, process
from ..errors import ClosedError, Error, InputError, ModelError, OptionError
from ..graph.source import Array, Graph, Shape
from ..proxy.partitioner import Partitioner, Placement
from ..proxy.report import Report
from ..proxy.runner import PartitionRunner
from .adapter import SubgraphAdapter, keep_in_forks
from .arrays import fit_sample
from .files import Content, MappedFile, as_arguments, unreadable
from .runtime import find_runtime


@dataclass(frozen=True)
class SessionSettings:
    """All that is needed to make a session. Without a device it runs on the CPU."""

    name: str
    content: Content = field(repr=False)
    signature: str | None = None
    options: Options = field(default_factory=Options)
    library: Library | None = None
    device: Device | None = None
    threads: int | None = None

    def check_file(self) -> None:
        if isinstance(self.content, MappedFile):
            self.content.check_unchanged()


@contextlib.contextmanager
def translate_errors(name: str) -> Iterator[None]:
    """Turn the runtime's errors into ours."""
    try:
        yield
    except Error:
        raise
    except MemoryError:
        raise ModelError(f"{name} needs more memory than there is.") from None
    except (RuntimeError, ValueError, IndexError, SystemError) as error:
        message = " ".join(str(error).split())
        custom = re.search(r"unresolved custom op: (\S+?)\.(?: |$)", message)
        if custom and "edgetpu" in custom[1]:
            message = "it is compiled for the Edge TPU. Use the file without _edgetpu in its name."
        elif custom:
            message = f"it has the custom op {custom[1]}, which neither the runtime nor we have."
        raise ModelError(f"{name} cannot run: {message}") from None


def _interpreter(settings: SessionSettings, plain: bool) -> Any:
    runtime = find_runtime()
    resolvers = runtime.module.OpResolverType
    resolver = resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES if plain else resolvers.AUTO
    settings.check_file()
    try:
        interpreter = runtime.module.Interpreter(
            *as_arguments(settings.content),
            num_threads=settings.threads,
            experimental_op_resolver_type=resolver,
        )
    except (ValueError, RuntimeError, SystemError) as error:
        raise unreadable(settings.name, error) from None
    keep_in_forks(interpreter)
    return interpreter


class Session:
    """With ``plain``, the runtime's default delegate stays off. ``inspect`` is shown the graph."""

    def __init__(
        self,
        settings: SessionSettings,
        shapes: Sequence[Shape] | None = None,
        samples: Sequence[Any] = (),
        *,
        plain: bool = False,
        inspect: Callable[[Graph], None] | None = None,
    ) -> None:
        self.settings, self._lock = settings, threading.RLock()
        self._direct: Program | None = None  # that is run with the caller's arrays
        adapter = SubgraphAdapter(_interpreter(settings, plain), settings.signature)
        self._adapter: SubgraphAdapter | None = adapter
        try:
            with translate_errors(settings.name):
                self._attach(adapter, shapes, samples, inspect)
        except BaseException:
            del adapter  # which a traceback would keep alive
            self.close()
            raise
        if isinstance(settings.content, MappedFile) and settings.device:
            settings.content.release_pages()

    def _attach(
        self,
        adapter: SubgraphAdapter,
        shapes: Sequence[Shape] | None,
        samples: Sequence[Any],
        inspect: Callable[[Graph], None] | None,
    ) -> None:
        settings, count = self.settings, len(adapter.input_tensors)
        if shapes is not None and len(shapes) != count:
            raise OptionError(f"input_shapes has {len(shapes)} shapes for {count} inputs.")
        adapter.resize(shapes or ())
        self.signatures, self.subgraph, self.inputs = (
            adapter.signatures,
            adapter.index,
            adapter.inputs(),
        )
        self._shapes = [info.shape for info in self.inputs]
        self._partitioner = Partitioner(
            settings.options,
            settings.library,
            settings.device,
            any_thread=True,
            subgraph=self.subgraph,
            samples=[dict(zip(adapter.input_tensors, fit_sample(self.inputs, x))) for x in samples],
            inspect=inspect,
        )
        # Attached after the resize, so that nothing is compiled for the file's own shapes.
        self._struct = self._partitioner.new_struct()
        adapter.attach(self._struct.address)
        placement = self._partitioner.placements[self.subgraph]
        if placement.placeholder:
            inputs = ", ".join(
                f"{info.name!r} {list(info.shape_signature)}" for info in self.inputs
            )
            raise ModelError(
                f"{settings.name} cannot run at the shapes {list(map(list, self._shapes))}, where "
                f"a 1 may be only a placeholder. Give the real ones as input_shapes, or with "
                f"--input-shape on the command line. Its inputs are {inputs}."
            )
        adapter.allocate()
        self.outputs, self.has_state = adapter.outputs(), placement.has_state
        self._variables = placement.variables
        self._find_shortcuts(placement)

    def _find_shortcuts(self, placement: Placement) -> None:
        """``first`` is a partition that reads only the model's inputs, so a batch can run it.

        A call runs it past the interpreter too, where that takes fewer copies.
        """
        inputs, outputs = ([info.index for info in infos] for infos in (self.inputs, self.outputs))
        self.first: PartitionRunner | None = None
        self.is_whole = False
        self._input_places: list[int] = []
        self._output_places: list[int] = []
        self._only_for_first: set[int] = set()  # inputs
        runner = next(iter(self.runners), None)
        if not runner or not runner.program or not set(runner.program.inputs) <= set(inputs):
            return
        program, graph = runner.program, runner.graph
        self.first, self._input_places = runner, list(map(inputs.index, program.inputs))
        self.is_whole = not placement.reasons and sorted(outputs) == sorted(program.outputs)
        if self.is_whole:
            self._direct, self._output_places = program, list(map(program.outputs.index, outputs))
        elif not self.has_state:
            the_rest = set(placement.inputs) - set(runner.nodes)
            for_the_rest = [tensor for node in the_rest for tensor in placement.inputs[node]]
            self._only_for_first = set(program.inputs) - {*for_the_rest, *outputs}
            spared, added = (
                sum(graph.tensors[t].size for t in tensors)
                for tensors in (self._only_for_first, program.outputs)
            )
            self._direct = program if spared > added else None

    @property
    def runners(self) -> list[PartitionRunner]:
        return self._partitioner.placements[self.subgraph].live_runners()

    def report(self) -> Report:
        return self._partitioner.report(self.subgraph)

    def probe(self, turn: int) -> list[Array]:
        """Noise for each input."""
        limits = {t: x for r in self.runners if r.program for t, x in r.program.limits.items()}
        return [
            probe(
                info.shape, info.dtype, turn, place, bool(info.quantization), limits.get(info.index)
            )
            for place, info in enumerate(self.inputs)
        ]

    def first_inputs(self, arrays: Sequence[Array]) -> list[Array]:
        return [arrays[place] for place in self._input_places]

    def run(self, arrays: Sequence[Array], ready: Sequence[Array] | None = None) -> list[Array]:
        """``ready`` has the outputs of ``first``, if a batch has made them."""
        program = self._direct
        if program and not ready:
            try:
                ready = program.run([arrays[place] for place in self._input_places])
            except NeedsCpu:
                ready = None  # so the interpreter gets all the inputs
        if ready and self.is_whole:
            return [ready[place] for place in self._output_places]
        if self.settings.device:
            process.enter()
        self.settings.check_file()
        with self._lock, translate_errors(self.settings.name):
            adapter = self._adapter
            if adapter is None:
                raise ClosedError("The model is closed.")
            if self.has_state:
                self._follow_shapes(adapter, [x.shape for x in arrays])
            for info, array in zip(self.inputs, arrays):
                if ready and info.index in self._only_for_first:
                    continue
                try:
                    adapter.set_tensor(info.index, array)
                except ValueError as error:
                    raise InputError(f"Input {info}: {error}") from None
            if self.first:
                self.first.ready = ready
            adapter.invoke()
            return [adapter.get_tensor(info.index) for info in self.outputs]

    def run_filled(self, fill: Filler) -> list[Array] | None:
        """With the only input written straight to the GPU's memory. None if that cannot be."""
        program = self._direct
        if not program or not self.is_whole or program.has_guard or program.limits:
            return None
        results = program.run([fill] * len(self._input_places))
        return [results[place] for place in self._output_places]

    def _follow_shapes(self, adapter: SubgraphAdapter, shapes: list[Shape]) -> None:
        """State lives in the interpreter, so this one serves all shapes."""
        if shapes == self._shapes:
            return
        if self._shapes:  # the runtime clears variable tensors when it plans its memory anew
            self._saved = {tensor: adapter.get_tensor(tensor) for tensor in self._variables}
        self._shapes = []  # in case it refuses the new ones
        adapter.resize(shapes)
        adapter.allocate()
        for tensor, values in self._saved.items():
            if adapter.get_tensor(tensor).shape == values.shape:
                adapter.set_tensor(tensor, values)
        self._shapes = shapes

    def close(self) -> None:
        if process.inherited_gpu:  # the lock may be held by a thread that the fork left behind
            return
        with self._lock:
            self._direct = self._adapter = self.first = None
            self.settings = dataclasses.replace(self.settings, content=b"")

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
