"""The batch shapes that an engine is built for."""

from __future__ import annotations

from typing import NamedTuple

import onnx

from sar_detect.errors import UsageError
from sar_detect.models.graphs import metadata_of
from sar_detect.models.spec import ModelSpec
from sar_detect.runtime.backends.tensorrt.versions import Shape

# Batch length, height and width: the usual, for which TensorRT picks its kernels, and the largest, which
# sets the memory that the engine holds.
_WINDOWS: tuple[Shape, Shape] = ((32, 80, 80), (64, 128, 128))
_TILES: tuple[Shape, Shape] = ((2, 896, 896), (2, 1536, 1536))  # holds a frame of the preset "paper"
_EXPERT_TILES: tuple[Shape, Shape] = ((1, 896, 896), (1, 1536, 1536))  # seldom used, so kept small
_SCORED_BOXES = {"sieve": (64, 256), "judge": (8, 32)}
_FOREIGN_STRIDE = 64  # YOLOv5 P6's, the largest


class Profile(NamedTuple):
    smallest: Shape
    usual: Shape
    largest: Shape


def profiles_for(model: onnx.ModelProto, largest_batch: Shape | None = None) -> list[Profile]:
    """None for a model of fixed shape. An expert has two: for windows round candidates, and for tiles.

    `largest_batch`, a length, a height and a width, replaces them with one profile for such batches.
    """
    declared = [dimension.dim_value for dimension in model.graph.input[0].type.tensor_type.shape.dim]
    if len(model.graph.input) != 1 or len(declared) != 4:
        raise UsageError("it is not a detector with one input, a batch of pictures")
    if min(declared) > 0:
        return []
    metadata = metadata_of(model)
    spec = ModelSpec.from_metadata(metadata)
    if spec:
        stride = max(*spec.strides, 16)
        # A network that enlarges its input gets smaller tiles, or a 4 GB board could not build it.
        usual, largest = (
            (count, height // spec.zoom, width // spec.zoom)
            for count, height, width in (_EXPERT_TILES if spec.role == "expert" else _TILES)
        )
        uses = [_WINDOWS] * (spec.role == "expert") + [(usual, largest)]
        if spec.role in _SCORED_BOXES:
            few, many = _SCORED_BOXES[spec.role]
            uses = [((few, stride, stride), (many, stride, stride))]
    else:
        stride, uses = int(metadata.get("stride", _FOREIGN_STRIDE)), [_TILES]

    def shape(count: int, *sides: int) -> Shape:
        height, width = (side + -side % stride for side in sides)
        free = (count, height, width, 3) if spec else (count, 3, height, width)
        return tuple(fixed if fixed > 0 else size for fixed, size in zip(declared, free))

    if largest_batch:
        uses = [(largest_batch, largest_batch)]
    return [Profile(shape(1, stride, stride), shape(*usual), shape(*largest)) for usual, largest in uses]
