"""From a network's outputs to boxes, in fp32: our own raw maps, and the exports of YOLOv5 and Ultralytics."""

from __future__ import annotations

import ast
import re
from typing import Mapping, NamedTuple, Sequence

import numpy as np

from sar_detect.boxes import from_centres
from sar_detect.errors import UsageError
from sar_detect.models.classes import CHOICE_KEY, class_advice, class_indices, person_classes
from sar_detect.models.spec import ModelSpec

_HALF_NANS = 1023  # of each sign


class Decoded(NamedTuple):
    """The boxes of one batch, in input pixels."""

    window: np.ndarray  # each box's place in the batch
    xyxy: np.ndarray
    scores: np.ndarray
    lost_score: float = 0.0  # the best score that a cap on boxes, inside the model, may have cut off
    embeddings: np.ndarray = np.empty((0, 0), np.float32)  # a judge's, a row for each box


class AnchorHead:
    """Our models' logits, as `ModelSpec` describes them."""

    def __init__(self, spec: ModelSpec) -> None:
        self._anchors_wh = {s: np.array(wh, np.float32) for s, wh in zip(spec.strides, spec.anchors_wh)}

    def decode(self, outputs: Sequence[np.ndarray], input_wh: tuple[int, int], floor: float) -> Decoded:
        parts = []
        for logits in outputs:
            stride = input_wh[0] // logits.shape[-1]
            anchors_wh = self._anchors_wh.get(stride)
            if anchors_wh is None or logits.ndim != 4 or logits.shape[1] % len(anchors_wh):
                raise UsageError(
                    f"its output of shape {logits.shape} does not fit the anchors that it declares"
                )
            logits = logits.reshape(len(logits), len(anchors_wh), -1, *logits.shape[2:])
            window, anchor, row, column = _above(logits[:, :, 4], np.log(floor / (1 - floor)))
            values = 0.5 + 0.5 * np.tanh(logits[window, anchor, :, row, column].astype(np.float32) / 2)
            centres = (2 * values[:, :2] - 0.5 + np.stack([column, row], 1).astype(np.float32)) * stride
            xyxy = from_centres(centres, (2 * values[:, 2:4]) ** 2 * anchors_wh[anchor])
            parts.append((window, xyxy, values[:, 4] * (values[:, 5:].max(1) if values.shape[1] > 5 else 1)))
        window, xyxy, scores = map(np.concatenate, zip(*parts))
        return Decoded(window, xyxy, scores)


class ScoreHead:
    """A logit and an embedding for the box in the middle of each window, whatever the floor."""

    def __init__(self, spec: ModelSpec) -> None:
        self._xyxy = from_centres(np.full(2, spec.strides[0] / 2), np.array(spec.anchors_wh[0][0]))

    def decode(self, outputs: Sequence[np.ndarray], input_wh: tuple[int, int], floor: float) -> Decoded:
        rows = outputs[0].reshape(len(outputs[0]), -1).astype(np.float32)
        scores, embeddings = 0.5 + 0.5 * np.tanh(rows[:, 0] / 2), rows[:, 1:]
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-9)
        return Decoded(np.arange(len(rows)), np.tile(self._xyxy, (len(rows), 1)), scores, 0, embeddings)


class ForeignHead:
    """Boxes that a YOLOv5 or Ultralytics export has decoded itself, of which only people are kept."""

    def __init__(self, metadata: Mapping[str, str], classes: Sequence[str] = ()) -> None:
        self._task = metadata.get("task")
        if self._task not in (None, "detect", "segment", "pose"):
            raise UsageError(f"its task is {self._task!r}, which gives no upright boxes")
        self.names = _class_names(metadata["names"]) if "names" in metadata else None
        classes = classes or _class_names(metadata.get(CHOICE_KEY, "[]"))
        self._people = None
        if classes:
            self._people = sorted({index for each in classes for index in class_indices(self.names, each)})
        elif self.names is not None:
            self._people = person_classes(self.names)
        if self._people == []:
            wanted = " or ".join(map(repr, classes)) or "known to be a person"
            raise UsageError(f"none of its classes is {wanted}. {self.class_advice}")
        self.has_nms = bool(re.search(r"nms['\"]: true", metadata.get("args", ""), re.IGNORECASE))

    @property
    def class_advice(self) -> str:
        return class_advice(self.names)

    def decode(self, outputs: Sequence[np.ndarray], input_wh: tuple[int, int], floor: float) -> Decoded:
        table = next((output for output in outputs if output.ndim == 3), None)
        if table is None:
            raise UsageError(
                "it neither describes itself nor gives boxes as YOLOv5 and Ultralytics do; "
                "an engine of a sar-detect model needs that model's JSON file beside it"
            )
        cells = _cell_counts(input_wh)
        if table.shape[2] in cells:  # Ultralytics: x, y, w, h, then the classes, in columns
            scores = table[:, 4 + self._person_classes(table.shape[1] - 4)].max(1)
            window, row = _above(scores, floor)
            xywh, scores = table[window, :4, row].astype(np.float32), scores[window, row]
        elif self._task is None and table.shape[1] / 3 in cells:  # YOLOv5: the same with objectness, in rows
            window, row = _above(table[..., 4], floor)
            rows = table[window, row].astype(np.float32)
            xywh, scores = (
                rows[:, :4],
                rows[:, 4] * rows[:, 5 + self._person_classes(rows.shape[1] - 5)].max(1),
            )
        elif table.shape[2] == 6 or (self._task in ("segment", "pose") and 6 < table.shape[2] <= 256):
            # End to end: x1, y1, x2, y2, score and class in rows, then any masks or joints.
            window, row = _above(table[..., 4], floor)
            rows = table[window, row].astype(np.float32)
            people = np.isin(rows[:, 5], self._person_classes(None))
            return Decoded(window[people], rows[people, :4], rows[people, 4], table[..., 4].min(1).max())
        else:
            raise UsageError(f"its output of shape {table.shape} is in no layout of YOLOv5 or Ultralytics")
        return Decoded(window, from_centres(xywh[:, :2], xywh[:, 2:]), scores)

    def _person_classes(self, count: int | None) -> np.ndarray:
        if self._people is not None:
            if count is not None and max(self._people) >= count:
                if self.names is None:
                    raise UsageError(f"it has no class {max(self._people)}: give --class 0 to {count - 1}")
                raise UsageError("it names more classes than it gives scores for")
            return np.array(self._people)
        if count in (1, 80):  # a lone class, or COCO's
            return np.array([0])
        raise UsageError(f"which of its classes are people is unknown. {self.class_advice}")


def _above(values: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
    """The indices of the values that reach the threshold, and of any NaN, lest it pass for an empty scene."""
    if values.dtype == np.float16 and threshold < 0:
        # NumPy compares halves slowly. Their bits rise as they fall, and the sum wraps negative NaN to 0.
        limit = int(np.float16(threshold).view(np.uint16)) + 1 + _HALF_NANS
        passed = values.view(np.uint16) + np.uint16(_HALF_NANS) <= np.uint16(limit)
    else:
        passed = ~(values < threshold)
    return np.unravel_index(np.flatnonzero(passed), values.shape)


def _cell_counts(input_wh: tuple[int, int]) -> set[int]:
    """How many grid cells a YOLO head has on this input, for each usual run of strides."""
    cells = [-(-input_wh[0] // stride) * -(-input_wh[1] // stride) for stride in (4, 8, 16, 32, 64)]
    return {sum(cells[:4]), sum(cells[1:4]), sum(cells[1:]), sum(cells[2:4])}


def _class_names(text: str) -> list[str]:
    try:
        names = ast.literal_eval(text)
        listed = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
        return [str(name) for name in listed]
    except (ValueError, SyntaxError, TypeError) as error:
        raise UsageError(f"its class names cannot be read: {text[:80]!r}") from error
