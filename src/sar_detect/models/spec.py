"""What one of our model files declares, as JSON: in the ONNX metadata, or in a file beside an engine.

msgspec reads the annotations at run time, so they keep to Python 3.8.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Dict, Literal, Mapping, Optional, Tuple, Union

import msgspec

from sar_detect.errors import UsageError

METADATA_KEY = "sar_detect"
FORMAT_VERSION = 1
Sensor = Literal["colour", "thermal"]
SENSORS: Tuple[Sensor, ...] = ("colour", "thermal")
SCORING_ROLES = ("sieve", "judge")  # they score the boxes of others, and find none


@dataclass(frozen=True)
class ModelSpec:
    """The contract between a model and the runtime.

    The input is RGB, (N, H, W, 3) uint8, with H and W multiples of 16 and of each stride. There is one
    output for each stride, (N, anchors * (5 + classes), H / stride, W / stride), holding raw logits: for each
    anchor x, y, w, h, objectness, then one for each person class, if it has classes. The runtime decodes
    them in fp32, as YOLOv5 does.

    A thermal model with an `architecture`, which is one from sar-train, takes the three planes of
    `runtime.heat.heat_planes` in place of red, green and blue.

    A sieve or a judge only scores boxes. Its one stride is the side of its window, and its one anchor is the
    box in the window's middle. Its output is (N, 1 + E, 1, 1): a logit, then a judge's embedding.
    """

    strides: Tuple[int, ...]
    anchors_wh: Tuple[Tuple[Tuple[float, float], ...], ...]  # for each stride, in input pixels
    person_px: Optional[Tuple[float, float]] = None  # the sizes that it knows, in input pixels
    role: Optional[Literal["scout", "sieve", "expert", "judge"]] = None
    architecture: Dict[str, Any] = field(default_factory=dict)  # lets training start from the exported file
    format_version: int = FORMAT_VERSION
    sensor: Sensor = "colour"

    def __post_init__(self) -> None:
        if len(self.anchors_wh) != len(self.strides) or min(self.strides) < 1 or not all(self.anchors_wh):
            raise ValueError("each stride needs its anchors")
        if self.person_px and not 0 < self.person_px[0] < self.person_px[1]:
            raise ValueError("person_px must be a smallest and a largest size")
        if not isinstance(self.zoom, int) or self.zoom < 1:
            raise ValueError("the zoom must be a whole number, 1 or more")

    @property
    def zoom(self) -> int:
        """How many times the network enlarges its input."""
        return self.architecture.get("zoom", 1)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "Optional[ModelSpec]":
        """None for another tool's model."""
        return cls.from_json(metadata[METADATA_KEY]) if METADATA_KEY in metadata else None

    @classmethod
    def from_json(cls, text: Union[str, bytes]) -> "ModelSpec":
        try:
            if msgspec.json.decode(text, type=_Version).format_version > FORMAT_VERSION:
                raise msgspec.ValidationError("a later sar-detect made it, so upgrade this one")
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise UsageError(f"the model's description cannot be used: {error}") from error


class _Version(msgspec.Struct):
    format_version: int
