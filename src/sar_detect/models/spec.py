"""What one of our model files declares, as JSON: in the ONNX metadata, or in a file beside an engine."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Mapping

from sar_detect.errors import UsageError

METADATA_KEY = "sar_detect"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelSpec:
    """The contract between a model and the runtime.

    The input is RGB, (N, H, W, 3) uint8, with H and W multiples of 16 and of each stride. There is one
    output for each stride, (N, anchors * (5 + classes), H / stride, W / stride), holding raw logits: for each
    anchor x, y, w, h, objectness, then one for each person class, if it has classes. The runtime decodes
    them in fp32, as YOLOv5 does.
    """

    strides: tuple[int, ...]
    anchors_wh: tuple[tuple[tuple[float, float], ...], ...]  # for each stride, in input pixels
    person_px: tuple[float, float] | None = None  # the sizes that it knows, in input pixels
    role: Literal["scout", "expert"] | None = None
    architecture: dict[str, Any] = field(default_factory=dict)  # lets training start from the exported file
    format_version: int = FORMAT_VERSION

    @property
    def zoom(self) -> int:
        """How many times the network enlarges its input."""
        return self.architecture.get("zoom", 1)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> ModelSpec | None:
        """None for another tool's model."""
        return cls.from_json(metadata[METADATA_KEY]) if METADATA_KEY in metadata else None

    @classmethod
    def from_json(cls, text: str | bytes) -> ModelSpec:
        try:
            fields = json.loads(text)
            if fields["format_version"] > FORMAT_VERSION:
                raise ValueError("a later sar-detect made it, so upgrade this one")
            strides = tuple(int(stride) for stride in fields["strides"])
            anchors = tuple(tuple((float(w), float(h)) for w, h in level) for level in fields["anchors_wh"])
            if len(anchors) != len(strides) or min(strides) < 1 or not all(anchors):
                raise ValueError("each stride needs its anchors")
            person_px = None
            if fields.get("person_px") is not None:
                smallest, largest = map(float, fields["person_px"])
                if not 0 < smallest < largest < float("inf"):
                    raise ValueError("person_px must be a smallest and a largest size")
                person_px = (smallest, largest)
            if fields.get("role") not in ("scout", "expert", None):
                raise ValueError("the role must be scout, expert or null")
            spec = cls(strides, anchors, person_px, fields.get("role"), dict(fields.get("architecture", {})))
            if not isinstance(spec.zoom, int) or spec.zoom < 1:
                raise ValueError("the zoom must be a whole number, 1 or more")
            return spec
        except (ValueError, TypeError, KeyError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"the model's description cannot be used: {cause}") from error
