"""Turns the Q/DQ pairs on a model's activations into OpenVINO's own FakeQuantize.

Left to itself, OpenVINO (2024.4 and 2026.5 alike) loses the scale of a signed pair that leads into a Concat,
and silently rounds the activations to whole numbers. Its kernels also take any zero point, so an
activation with a known floor gets all 256 levels above that floor: steps half as large, and no slower.

On x86 without VNNI, its kernels add pairs of int8 products in 16 bits, which saturate and ruin the scores.
There each activation keeps to the lower 128 levels, whose products always fit.
"""

from __future__ import annotations

import platform
from typing import Any

import cv2
import numpy as np

_PAIR = ("FakeQuantize", "Convert", "Convert", "Subtract", "Multiply")  # as OpenVINO reads it from ONNX
_STEPS = 255
_SILU_FLOOR = -0.2785
_SILU_REACH = 1.25  # its long tail is worth some of the levels gained: clipping it lowers a YOLO's scores


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def int8_overflows() -> bool:
    features = filter(cv2.checkHardwareSupport, range(512))  # all of its feature numbers
    return is_x86() and not any("VNNI" in cv2.getHardwareFeatureName(feature) for feature in features)


def join_pairs(model: Any) -> None:
    """Rewrite an `openvino.Model` in place, for this CPU."""
    steps = _STEPS / 2 if int8_overflows() else _STEPS
    for last in model.get_ordered_ops():
        first = _start_of_pair(last)
        if first is None:
            continue
        source, low, high = (value.get_node() for value in first.input_values()[:3])
        if source.get_type_name() == "Constant" or low.get_type_name() != "Constant":
            continue
        floor, bottom, ceiling = _floor(source), low.get_data(), high.get_data()
        if floor is not None and (bottom < floor).all():
            ceiling = ceiling * np.asarray(_SILU_REACH if floor else 1, ceiling.dtype)
            steps_below = np.ceil(steps * floor / (floor - ceiling))  # zero must be one of the levels
            bottom = -ceiling * steps_below / (steps - steps_below)
        top = ceiling + (ceiling - bottom) * (_STEPS / steps - 1)
        # The class of constants moves between OpenVINO's versions.
        low, high = (type(low)(np.asarray(limit, ceiling.dtype)) for limit in (bottom, top))
        for port, limit in zip(first.inputs()[1:], (low, high, low, high)):
            port.replace_source_output(limit.output(0))
        last.output(0).replace(first.output(0))


def _start_of_pair(node: Any) -> Any:
    for kind in _PAIR[:0:-1]:
        if node.get_type_name() == kind:
            node = node.input_value(0).get_node()
        elif kind != "Subtract":  # absent where the zero point is
            return None
    return node if node.get_type_name() == _PAIR[0] else None


def _floor(node: Any) -> float | None:
    """The least value that the operator can give, where that is known."""
    while node.get_type_name() in ("Transpose", "Convert"):
        node = node.input_value(0).get_node()
    if node.get_type_name() == "Relu" or node.get_output_element_type(0).get_type_name() == "u8":
        return 0.0
    if node.get_type_name() == "Multiply":
        gate = node.input_value(1).get_node()
        if gate.get_type_name() == "Sigmoid" and gate.input_value(0) == node.input_value(0):
            return _SILU_FLOOR
    return None
