"""Find lost people in drone photos and video."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from sar_detect.errors import DeviceError, SarError, UsageError

if TYPE_CHECKING:
    from sar_detect.detections import Detections
    from sar_detect.detector import Detector
    from sar_detect.geo.camera import Lens, Pose
    from sar_detect.mission.locating import Locator
    from sar_detect.mission.mission import Mission
    from sar_detect.onboard.embedding import search_live
    from sar_detect.search.files import add_colours, search_files

__all__ = [
    "Detections",
    "Detector",
    "DeviceError",
    "Lens",
    "Locator",
    "Mission",
    "Pose",
    "SarError",
    "UsageError",
    "add_colours",
    "search_files",
    "search_live",
]
_MODULES = {
    "Detections": "detections",
    "Detector": "detector",
    "Lens": "geo.camera",
    "Locator": "mission.locating",
    "Mission": "mission.mission",
    "Pose": "geo.camera",
    "add_colours": "search.files",
    "search_files": "search.files",
    "search_live": "onboard.embedding",
}

# ONNX Runtime reports to Microsoft unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` does not wait for NumPy."""
    if name in _MODULES:
        return getattr(importlib.import_module(f"sar_detect.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
