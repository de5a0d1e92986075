"""A loaded model: pixels in, boxes out, whatever its layout, head and backend."""

from __future__ import annotations

import re
from typing import Iterable, Iterator, Sequence

import cv2
import numpy as np

from sar_detect.errors import DeviceError, SarError, UsageError
from sar_detect.models.classes import class_indices
from sar_detect.models.spec import SCORING_ROLES, SENSORS, ModelSpec
from sar_detect.runtime.backends.base import Backend
from sar_detect.runtime.heads import AnchorHead, Decoded, ForeignHead, ScoreHead
from sar_detect.runtime.heat import heat_planes
from sar_detect.runtime.windows import InputSizes

_UNLIMITED = 1 << 16
# A CPU is quickest on batches that stay in its cache, and a GPU on batches that fill it. Short batches
# also have few lengths, for each of which OpenVINO keeps up to 5 MB of kernels.
_CPU_BATCH_PIXELS = 8 * 96 * 96
_GPU_BATCH_PIXELS = 4 * 1024 * 1024
_PROBE_PX = 320  # small, yet with enough cells for a graph that picks its best 300 boxes
# As CUDA, cuDNN, ONNX Runtime, OpenVINO, PyTorch and NumPy say it. An "illegal memory access" is not this.
_OUT_OF_MEMORY = re.compile(r"out of memory|(to|can't|cannot) allocate|bad.alloc|alloc_failed", re.IGNORECASE)


class Model:
    """`label` names it in errors. `classes` are the people among another tool's."""

    def __init__(self, backend: Backend, label: str = "the model", classes: Sequence[str] = ()) -> None:
        self.backend = backend
        self.label = label
        try:
            self._read_declarations(classes)
        except UsageError as error:
            raise UsageError(f"{label}: {error}") from error

    def _read_declarations(self, classes: Sequence[str]) -> None:
        metadata, tensor = self.backend.metadata, self.backend.input
        spec = ModelSpec.from_metadata(metadata)
        self.role = spec.role if spec else None
        self.only_scores = self.role in SCORING_ROLES
        self.sensor = spec.sensor if spec else metadata.get("sensor")  # None if it does not say
        if self.sensor not in (None, *SENSORS):
            raise UsageError(f"its sensor must be colour or thermal, not {self.sensor!r}")
        self.takes_heat = spec is not None and spec.sensor == "thermal" and bool(spec.architecture)
        self.person_px = spec.person_px if spec else None
        self._zoom = spec.zoom if spec else 1
        own_head = ScoreHead if self.only_scores else AnchorHead
        self._head = own_head(spec) if spec else ForeignHead(metadata, classes)
        if spec and self.only_scores:
            self.window_people = spec.strides[0] / spec.anchors_wh[0][0][0]
            self.embedding_size = (self.backend.outputs[0].shape[1] or 1) - 1

        if len(tensor.shape) != 4 or 3 not in (tensor.shape[1], tensor.shape[3]):
            raise UsageError(f"its input has the shape {tensor.shape}, which is no batch of RGB pictures")
        self._planar = tensor.shape[1] == 3
        self._gain = 1 if spec or tensor.dtype == np.uint8 else 1 / 255
        axes = (0, 3, 2) if self._planar else (0, 2, 1)
        self._fixed_batch, width, height = (tensor.shape[axis] for axis in axes)
        step = max(*spec.strides, 16) if spec else int(metadata.get("stride", 64))
        widest, tallest = (limit // step * step for limit in self.backend.max_wh or (_UNLIMITED, _UNLIMITED))
        narrowest, lowest = (max(limit + -limit % step, 2 * step) for limit in self.backend.min_wh)
        self.sizes = InputSizes(
            step, (width or narrowest, height or lowest), (width or widest, height or tallest)
        )

    @property
    def probe_wh(self) -> tuple[int, int]:
        """A small input that it takes."""
        return self.sizes.holding(_PROBE_PX, 0), self.sizes.holding(_PROBE_PX, 1)

    def batch_size(self, input_wh: tuple[int, int], wanted: int | None) -> int:
        if isinstance(self._head, ForeignHead) and self._head.has_nms:
            wanted = 1  # such a graph gives no boxes for pictures past the batch that it was traced with
        pixels = _GPU_BATCH_PIXELS if self.backend.on_gpu else _CPU_BATCH_PIXELS // self._zoom
        # Cutting no more than an engine runs at once lets it compute while the next batch is cut.
        width, height = input_wh
        longest = self.backend.longest_batch((3, height, width) if self._planar else (height, width, 3))
        return self._fixed_batch or wanted or longest or max(pixels // (width * height), 1)

    def find(
        self, batches: Iterable[np.ndarray], input_wh: tuple[int, int], floor: float
    ) -> Iterator[Decoded]:
        """Yield the boxes of each (N, H, W, 3) uint8 batch. All that score `floor` or more are among them.

        A short batch for a model of fixed batch size is filled with black, in which boxes may be found too.
        """
        try:
            for outputs in self._infer(batches):
                decoded = self._head.decode(outputs, input_wh, floor)
                if np.isnan(decoded.scores).any() or np.isnan(decoded.xyxy).any():
                    raise SarError("it gives values that are not numbers: try --precision fp32")
                yield decoded
        except SarError as error:
            raise type(error)(f"{self.label}: {error}") from error

    def as_input(self, batch: np.ndarray) -> np.ndarray:
        """An (N, H, W, 3) uint8 batch in the layout, type and range that the backend takes."""
        if self.takes_heat:
            planes = [heat_planes(cv2.extractChannel(window, 1)) for window in batch]
            batch = planes[0][None] if len(planes) == 1 else np.stack(planes)
        if self._fixed_batch and len(batch) < self._fixed_batch:
            batch = np.pad(batch, [(0, self._fixed_batch - len(batch)), (0, 0), (0, 0), (0, 0)])
        if self._planar:
            batch = batch.transpose(0, 3, 1, 2)
        if self._gain != 1:
            batch = np.multiply(batch, np.float32(self._gain), dtype=np.float32, order="C")
        return np.ascontiguousarray(batch, self.backend.input.dtype)

    def _infer(self, batches: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        try:
            yield from self.backend.infer(map(self.as_input, batches))
        except UsageError:
            raise
        except Exception as error:  # the runtimes' errors share no narrower base
            if self._device_works():
                raise
            raise DeviceError(
                f"{self.backend.name} has stopped working, and fails even on a blank picture: {error}"
            ) from error

    def _device_works(self) -> bool:
        """No runtime says whether an error will last, as CUDA's worst do. So a small picture is tried."""
        width, height = self.probe_wh
        try:
            list(self.backend.infer([self.as_input(np.zeros((1, height, width, 3), np.uint8))]))
        except Exception as error:  # another thread's large picture may hold the memory for now
            return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
        return True


def check_classes(models: Sequence[Model], classes: Sequence[str]) -> None:
    """Each must be some model's, or a misspelt one would leave its people unsought."""
    heads = {model.label: model._head for model in models if isinstance(model._head, ForeignHead)}
    if classes and not heads:
        raise UsageError(
            "--class is for another tool's model, given with --engine. Ours hold only people: "
            "choose a YOLOv5 checkpoint's with `sar-detect export --class`"
        )
    for choice in classes:
        if not any(class_indices(head.names, choice) for head in heads.values()):
            advice = "; ".join(f"{label}: {head.class_advice}" for label, head in heads.items())
            raise UsageError(f"there is no class {choice!r}. {advice}")
    # Only its output tells how many unnamed classes a model has, and it must not fail once for each photo.
    for model in models:
        if model.label in heads and heads[model.label].names is None:
            width, height = model.probe_wh
            list(model.find([np.zeros((1, height, width, 3), np.uint8)], (width, height), 0.5))
