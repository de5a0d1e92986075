"""The backend for TensorRT engines."""

from __future__ import annotations

import logging
import threading
import weakref
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Iterable, Iterator

import numpy as np

from sar_detect.errors import SarError, UsageError
from sar_detect.models.spec import METADATA_KEY
from sar_detect.runtime.backends.base import Backend, TensorInfo
from sar_detect.runtime.backends.tensorrt.engine_file import EngineCard, read_engine
from sar_detect.runtime.backends.tensorrt.gpu import Gpu, open_gpu
from sar_detect.runtime.backends.tensorrt.routing import Router
from sar_detect.runtime.backends.tensorrt.session import Job, Session
from sar_detect.runtime.backends.tensorrt.versions import Bindings, Shape, TensorRT, load_tensorrt


class TensorRTBackend(Backend):
    """Takes batches of any length, splitting and padding them to what the engine was built for."""

    name = "tensorrt"
    on_gpu = True

    def __init__(self, path: Path | str) -> None:
        self._path = Path(path)
        plan, card = read_engine(self._path)
        if card.verified is False:
            logging.getLogger(__name__).warning("%s is %s", path, card.check)
        self.precision, self.metadata = card.precision, card.metadata
        self._lock = threading.Lock()
        self._gpu, tensorrt = open_gpu(), load_tensorrt()
        with self._gpu.current():
            bindings = self._load(tensorrt, plan, card)
            self._session = Session(tensorrt, self._gpu.cuda, bindings)
        self._release = weakref.finalize(self, _release, self._gpu, self._session)
        try:
            self._describe(bindings)
            with self._turn() as session:
                session.allocate()
        except SarError as error:
            self.close()
            raise type(error)(f"{path}: {error}") from error

    def infer(self, batches: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        ahead = None
        for batch in batches:
            jobs = self._submit(batch)
            if ahead:
                yield self._outputs(ahead)
            ahead = jobs
        if ahead:
            yield self._outputs(ahead)

    def longest_batch(self, picture: Shape) -> int | None:
        return max(map(self._router.length, self._router.fitting(picture)), default=None)

    def close(self) -> None:
        with self._lock:
            self._release()

    def _load(self, tensorrt: TensorRT, plan: bytes, card: EngineCard) -> Bindings:
        engine = tensorrt.trt.Runtime(tensorrt.logger).deserialize_cuda_engine(plan)
        if engine is None:
            origin = f"was built for {card.built_for}" if card.built_for else "may come from another machine"
            raise SarError(
                f"TensorRT {tensorrt.version} on this {self._gpu.name} cannot load {self._path}, "
                f"which {origin}. An engine runs only with the TensorRT version and the kind of GPU that "
                "built it: build it here from its ONNX model, with `sar-detect build`. "
                f"TensorRT said: {tensorrt.take_errors()}"
            )
        return tensorrt.bindings(engine)

    def _describe(self, bindings: Bindings) -> None:
        tensors = bindings.inputs + bindings.outputs
        if len(bindings.inputs) != 1 or len(tensors[0][2]) != 4 or any(t[1] is None for t in tensors):
            raise UsageError(
                "it is not a detector that takes pictures and gives floats: export it without NMS"
            )
        self.outputs = tuple(
            TensorInfo(name, np.dtype(dtype), tuple(None if size < 0 else size for size in shape))
            for name, dtype, shape in bindings.outputs
        )
        self._limits = [(profile.smallest, profile.largest) for profile in self._session.profiles]
        self._router = Router(self._session.profiles)
        # A size that the graph leaves free is fixed all the same if the profiles allow only one.
        allowed = zip(*(shape for limits in self._limits for shape in limits))
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in allowed)
        name, dtype, declared = bindings.inputs[0]
        shape = (None if declared[0] < 0 else shape[0], *shape[1:])
        # Our models take bytes. On TensorRT 8.2 they are widened on their way to the GPU.
        self.input = TensorInfo(name, np.dtype(np.uint8 if METADATA_KEY in self.metadata else dtype), shape)
        low, high = max(self._limits, key=lambda limits: prod(limits[1][1:]))
        x, y = (3, 2) if high[1] == 3 else (2, 1)
        self.min_wh, self.max_wh = (low[x], low[y]), (high[x], high[y])

    def _submit(self, batch: np.ndarray) -> list[Job]:
        self._check(batch)
        jobs = []
        with self._turn() as session:
            for profile, count in self._router.split(len(batch), batch.shape[1:]):
                jobs.append(session.submit(batch[:count], profile))
                batch = batch[count:]
        return jobs

    def _outputs(self, jobs: list[Job]) -> list[np.ndarray]:
        # The wait is outside the lock, so that another frame's batch can queue up behind this one.
        with self._gpu.current():
            jobs[-1].wait()
        with self._turn() as session:
            parts = [session.result(job) for job in jobs]
        return parts[0] if len(parts) == 1 else [np.concatenate(output) for output in zip(*parts)]

    def _check(self, batch: np.ndarray) -> None:
        is_pictures = batch.dtype == self.input.dtype and batch.ndim == 4 and len(batch)
        if is_pictures and self._router.fitting(batch.shape[1:]):
            return
        ranges = (f"{_words(low[1:])} to {_words(high[1:])}" for low, high in self._limits)
        sizes = " or ".join(dict.fromkeys(ranges))
        raise UsageError(
            f"{self._path} takes {self.input.dtype} pictures of {sizes}, "
            f"not {batch.dtype} ones of {_words(batch.shape[1:])}"
        )

    @contextmanager
    def _turn(self) -> Iterator[Session]:
        with self._lock:
            if not self._release.alive:
                raise UsageError(f"{self._path} has been closed")
            with self._gpu.current():
                yield self._session


def _release(gpu: Gpu, session: Session) -> None:
    # A GPU that has failed refuses even to free memory, and its first error is the one worth reading.
    with suppress(SarError), gpu.current():
        session.close()


def _words(shape: Shape) -> str:
    return "x".join(map(str, shape))
