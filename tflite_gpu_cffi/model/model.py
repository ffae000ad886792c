"""The object that ``load()`` returns."""

from __future__ import annotations

import functools
import operator
import threading
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..abi import libc
from ..devices.base import process
from ..errors import ClosedError, InputError, OptionError
from ..graph.source import Array
from ..proxy.report import Report
from ..stream.pipeline import Stream
from ..threads import Worker
from .arrays import (
    Outputs,
    TensorInfo,
    as_dtype,
    as_shape,
    in_order,
    is_batch,
    outputs_type,
    places_by_name,
    shape_error,
    split_item,
)
from .session import Session
from .shapes import OtherShapes
from .streaming import StreamTarget

if TYPE_CHECKING:
    from concurrent.futures import Future

    from .metadata import Metadata
    from .pictures.picture import Picture
    from .pictures.reader import PictureReader


class Model:
    """A loaded model. Any number of threads may use it at once."""

    def __init__(
        self, session: Session, samples: Sequence[Any], recipe: Callable[[], Model]
    ) -> None:
        self.inputs: tuple[TensorInfo, ...] = session.inputs
        self.outputs: tuple[TensorInfo, ...] = session.outputs
        self.signatures: tuple[str, ...] = session.signatures
        self.report: Report = session.report()
        self._samples = samples
        self._recipe: Callable[[], Model] | None = recipe
        self._shapes = [info.shape for info in self.inputs]
        self._result = outputs_type(tuple(places_by_name(self.outputs).items()))
        self._use(session)
        self._worker: Worker | None = None  # for ``submit``
        self._lock = threading.RLock()
        self._closed = False
        self._pictures: PictureReader | None = None

    def _use(self, session: Session) -> None:
        self._session, self._others = session, OtherShapes(session)
        self._stream_target = StreamTarget(session, self._result)

    def _close_session(self) -> None:
        self._stream_target.close()
        self._others.close()
        self._session.close()

    def reset(self) -> None:
        """Forget what earlier runs have left in the model's variables, if it has any."""
        with self._lock:
            self._check_open()
            if self._session.has_state:
                fresh = Session(self._session.settings, self._shapes, self._samples)
                self._close_session()
                self._use(fresh)

    @functools.cached_property
    def metadata(self) -> Metadata:
        """What the file says about the model."""
        from .metadata import read_metadata

        settings = self._session.settings
        if self._closed:
            raise ClosedError("The model is closed. Read its metadata and labels before that.")
        settings.check_file()
        return read_metadata(settings.name, settings.content, self._session.subgraph)

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes' names that the file holds, if any."""
        return self.metadata.labels

    def _take_pictures(self, picture: Picture) -> None:
        from .pictures.reader import PictureReader

        self._pictures = PictureReader(picture, self.inputs, self.metadata)

    def __call__(self, /, *arrays: Any, **named: Any) -> Outputs:
        """Run the model. Arrays with a leading batch give outputs with a leading batch."""
        if self._pictures:
            return self._call_on_picture(self._pictures, in_order(self.inputs, arrays, named)[0])
        return self._call(arrays, named)

    def _call_on_picture(self, pictures: PictureReader, source: Any) -> Outputs:
        levels, origin = pictures.levels(source)
        results = self._session.run_filled(functools.partial(pictures.scale, levels))
        return origin.attach(self._result(results or self._session.run([pictures.scale(levels)])))

    def _call(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> Outputs:
        if named or not self._fit_exactly(arrays):
            return self._run_converted(self._checked(arrays, named))
        return self._result(self._session.run(arrays))

    def _fit_exactly(self, arrays: Sequence[Any]) -> bool:
        for x, info in zip(arrays, self.inputs):
            if type(x) is not np.ndarray or x.shape != info.shape or x.dtype != info.dtype:
                return False
            if not x.flags.c_contiguous:
                return False
        return len(arrays) == len(self.inputs)

    def _checked(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
        self._check_open()
        frame = list(map(as_dtype, self.inputs, in_order(self.inputs, arrays, named)))
        for info, x in zip(self.inputs, frame):
            if as_shape(info, x) is None and not is_batch(info, x):
                raise shape_error(info, x)
        return frame

    def _shaped(self, arrays: list[Array]) -> list[Array] | None:
        shaped = [x for x in map(as_shape, self.inputs, arrays) if x is not None]
        return shaped if len(shaped) == len(arrays) else None

    def _run_converted(self, arrays: list[Array]) -> Outputs:
        shaped = self._shaped(arrays)
        if shaped is None:
            return self._run_leading_batch(arrays)
        shapes = [x.shape for x in shaped]
        if shapes == self._shapes:
            return self._result(self._session.run(shaped))
        if self._others.should_split(tuple(shapes)):
            return self._run_leading_batch(shaped)
        return self._result(self._others.run(shaped))

    def _run_leading_batch(self, arrays: list[Array]) -> Outputs:
        if len({x.shape[:1] for x in arrays}) > 1 or not all(map(is_batch, self.inputs, arrays)):
            shapes = [list(x.shape) for x in arrays]
            raise InputError(f"The inputs' shapes, {shapes}, have different leading batches.")
        batch: list[Array] = []
        for place, result in enumerate(
            self._stream(iter(list(zip(*arrays))), True, None, len(arrays[0]))
        ):
            frames = [y[0] if y.shape[:1] == (1,) else y for y in result]
            batch = batch or [np.empty((len(arrays[0]), *y.shape), y.dtype) for y in frames]
            for rows, y in zip(batch, frames):
                if rows.shape[1:] != y.shape:
                    raise InputError("The frames' outputs differ in shape: use model.map(frames).")
                rows[place] = y
        return self._result(batch)

    def fit(self, item: Any) -> list[Array]:
        """The input arrays that an item of ``map`` stands for. Raises if it does not fit."""
        if self._pictures:
            return [self._pictures.read_call(*split_item(item, 1))[0]]
        return self._fit_arrays(item)

    def _fit_arrays(self, item: Any) -> list[Array]:
        arrays, named = split_item(item, len(self.inputs))
        exact = not named and self._fit_exactly(arrays)
        return list(arrays) if exact else self._checked(arrays, named)

    def _shaped_frame(self, item: Any) -> list[Array]:
        """As ``fit``, with a missing batch of 1 added."""
        frame = self._fit_arrays(item)
        return frame if [x.shape for x in frame] == self._shapes else self._shaped(frame) or frame

    def map(self, frames: Iterable[Any], *, batch: int | None = None) -> Iterator[Outputs]:
        """The result for each item, in order. An item is an array, or a tuple or dict of them.

        A long stream moves to batches by itself, if they prove faster, and then reads ahead.
        ``batch=1`` forbids that; a larger ``batch`` makes them first, and always uses them.
        """
        self._check_open()
        if batch is not None and not (isinstance(batch, int) and batch > 0):
            raise OptionError(f"batch must be None or a positive integer, not {batch!r}.")
        if batch and batch > 1 and self._stream_target.pool:
            self._stream_target.pool.request(batch)
        stream = functools.partial(
            self._stream,
            in_memory=isinstance(frames, (list, tuple, np.ndarray)),
            batch=batch,
            in_sight=operator.length_hint(frames),
        )
        return self._pictures.stream(frames, stream) if self._pictures else stream(iter(frames))

    def _stream(
        self, items: Iterator[Any], in_memory: bool, batch: int | None, in_sight: int
    ) -> Iterator[Outputs]:
        def run(frame: list[Array]) -> Outputs:
            return self._call(frame, {})

        frames = map(self._shaped_frame, items)
        return iter(Stream(self._stream_target, run, frames, in_memory, batch, in_sight))

    def submit(self, /, *arrays: Any, **named: Any) -> Future[Outputs]:
        """Start a run. The inputs are copied, so the caller may reuse them at once."""
        from concurrent.futures import Future  # slow to import

        origin = None
        if self._pictures:
            array, origin = self._pictures.read_call(arrays, named)
            copies = [array]
        else:
            copies = [x.copy() for x in self._checked(arrays, named)]

        future: Future[Outputs] = Future()

        def run() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                outputs = self._call(copies, {})
                result = origin.attach(outputs) if origin else outputs
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(result)

        with self._lock:
            self._check_open()
            if not (self._worker and self._worker.started):
                self._worker = Worker(self, "tflite-gpu-submit")
                self._worker.start()
            self._worker.post(run)
        return future

    async def acall(self, /, *arrays: Any, **named: Any) -> Outputs:
        """``await model.acall(x)`` runs the model without blocking the event loop."""
        import asyncio

        return await asyncio.wrap_future(self.submit(*arrays, **named))

    def _check_open(self) -> None:
        if self.report.backend != "cpu":
            process.enter()
        if self._closed:
            raise ClosedError("The model is closed. Load it again.")

    def close(self) -> None:
        """Let submitted runs finish, then free everything. It can be repeated, from any thread."""
        if process.inherited_gpu:
            return
        with self._lock:
            worker = self._worker
        if worker:
            worker.stop()
        self._closed = True
        self._close_session()
        self._recipe, self._samples = None, ()
        libc.malloc_trim(0)

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        from .pickling import restore

        if self._closed:
            raise ClosedError("The model is closed, and holds nothing to pickle. Load it again.")
        return restore, (self._recipe,)

    def __repr__(self) -> str:
        return f"<Model: {self.report.summary()}{', closed' if self._closed else ''}>"
