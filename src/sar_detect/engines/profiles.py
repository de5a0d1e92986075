"""The batch shapes that an engine is built for."""

from __future__ import annotations

from typing import Tuple

import onnx

from sar_detect.errors import UsageError
from sar_detect.models.graphs import metadata_of
from sar_detect.models.spec import SCORING_ROLES, ModelSpec
from sar_detect.runtime.backends.tensorrt.versions import Profile, Shape

# Batch length, height and width: the usual, for which TensorRT picks its kernels, and the largest, which
# sets the memory that the engine holds. Each profile takes one length, to which batches are padded.
_Use = Tuple[Shape, Shape]
_TILE_PX, _PAPER_FRAME_PX = 1024, 1536
_WINDOW_PX, _LARGEST_WINDOW_PX = 80, 128
_HD_TILES_HW = ((720, 688), (240, 416), (80, 128))  # at each scale of a live 1080p frame
_THERMAL_TILES_HW = ((512, 640), (160, 208))
# A live frame's few windows, and a crowd's many.
_LENGTHS = {"sieve": (16, 64), "expert": (8, 32), "large expert": (4, 16), "judge": (4, 16)}
_FOREIGN_STRIDE = 64  # YOLOv5 P6's, the largest


def profiles_for(model: onnx.ModelProto, largest_batch: Shape | None = None) -> list[Profile]:
    """None for a model of fixed shape. Otherwise one for each shape that a live frame needs of it.

    `largest_batch`, a length, a height and a width, replaces them with one profile for such batches.
    """
    declared = [dimension.dim_value for dimension in model.graph.input[0].type.tensor_type.shape.dim]
    if len(model.graph.input) != 1 or len(declared) != 4:
        raise UsageError("it is not a detector with one input, a batch of pictures")
    if min(declared) > 0:
        return []
    metadata = metadata_of(model)
    spec = ModelSpec.from_metadata(metadata)
    stride = max(*spec.strides, 16) if spec else int(metadata.get("stride", _FOREIGN_STRIDE))

    def shape(count: int, *sides: int) -> Shape:
        height, width = (side + -side % stride for side in sides)
        free = (count, height, width, 3) if spec else (count, 3, height, width)
        return tuple(fixed if fixed > 0 else size for fixed, size in zip(declared, free))

    if largest_batch:
        return [Profile(shape(1, stride, stride), shape(*largest_batch), shape(*largest_batch))]
    profiles = [
        Profile(shape(usual[0], stride, stride), shape(*usual), shape(*largest))
        for usual, largest in _uses(spec)
    ]
    return list(dict.fromkeys(profiles))


def _uses(spec: ModelSpec | None) -> list[_Use]:
    if spec and spec.role in SCORING_ROLES:
        side = spec.strides[0]
        return [((count, side, side), (count, side, side)) for count in _LENGTHS[spec.role]]
    # A network that enlarges its input gets smaller tiles, or it would fill a 4 GB board.
    side = _TILE_PX // spec.zoom if spec else _TILE_PX
    if spec and spec.role == "expert":
        lengths = _LENGTHS["large expert" if spec.zoom > 1 else "expert"]
        windows = [
            ((n, _WINDOW_PX, _WINDOW_PX), (n, _LARGEST_WINDOW_PX, _LARGEST_WINDOW_PX)) for n in lengths
        ]
        return [*windows, ((1, side * 3 // 4, side * 3 // 4), (1, side, side))]
    if spec and spec.sensor == "thermal":
        return [((1, min(h, side), min(w, side)), (1, side, side)) for h, w in _THERMAL_TILES_HW]
    if spec and spec.role == "scout":
        return [((1, min(h, side), min(w, side)), (1, side, side)) for h, w in _HD_TILES_HW]
    # The paper's kind of model, which also runs on whole frames.
    return [((1, 576, _TILE_PX), (1, _PAPER_FRAME_PX, _PAPER_FRAME_PX))]
