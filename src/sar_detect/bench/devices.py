"""Which machine this is, and whether it is the device that was asked for."""

from __future__ import annotations

import platform
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

from sar_detect.errors import UsageError
from sar_detect.hardware import desktop_gpu, read_board
from sar_detect.runtime.backends.choice import fastest_cpu_backend
from sar_detect.runtime.workers import CORES

CPU_BACKENDS = ("openvino", "onnxruntime", "torch")


def describe_machine() -> dict[str, Any]:
    board = read_board()
    return {
        "system": platform.platform(),
        "python": platform.python_version(),
        "cores": CORES,
        "gpu": None if board else desktop_gpu(),
        "board": asdict(board) if board else None,
    }


def choose_backend(machine: dict[str, Any], device: str | None, backend: str | None) -> str | None:
    """Refuse a device that this is not, so that no other hardware's times can pass for that device's."""
    board, gpu = machine["board"], machine["gpu"]
    if device == "cpu":
        backend = backend or fastest_cpu_backend()
    elif device and not (
        device == (board or {}).get("device") or (device == "v100" and "V100" in (gpu or ""))
    ):
        this = board["name"] if board else f"a machine with {gpu or 'no NVIDIA GPU'}"
        raise UsageError(
            f"this is {this}, not the {device} asked for. Leave out --device to time this machine, "
            "or add --estimate for a projection"
        )
    if backend is None and (board or gpu) and find_spec("tensorrt"):
        return "tensorrt"
    if device and backend is None:
        raise UsageError("TensorRT is not installed: run `sar-detect doctor`, or name another GPU --backend")
    if device and (backend in CPU_BACKENDS) != (device == "cpu"):
        raise UsageError(f"the backend {backend} does not run on the {'CPU' if device == 'cpu' else 'GPU'}")
    return backend
