"""The contract that every inference runtime meets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Iterable, Iterator, Mapping

import numpy as np


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...]  # None where the model takes any size


class Backend(ABC):
    """One loaded model file. It knows tensors, and nothing of boxes. Any number of threads may call it."""

    name: str  # such as "openvino"
    precision: str  # the arithmetic in use: "fp32", "fp16", "bf16" or "int8"
    on_gpu = False
    max_wh: tuple[int, int] | None = None  # where a free width and height have limits, as in an engine
    min_wh: tuple[int, int] = (1, 1)
    input: TensorInfo
    outputs: tuple[TensorInfo, ...]
    metadata: Mapping[str, str]  # the file's own key-value pairs

    @abstractmethod
    def infer(self, batches: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Yield each batch's outputs in order. It may read ahead, so that transfers overlap compute.

        The arrays yielded are valid until the next are asked for.
        """

    def longest_batch(self, picture: tuple[int, ...]) -> int | None:
        """How many pictures of this shape it runs at once, where that is limited, as in an engine."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Free all that it holds. Closing twice is harmless."""


def is_quantised(onnx_content: bytes) -> bool:
    return b"DequantizeLinear" in onnx_content
