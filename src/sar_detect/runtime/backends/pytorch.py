"""PyTorch, on the CPU or a CUDA GPU. It suits machines that have PyTorch's CUDA build and no TensorRT."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterable, Iterator

import numpy as np
import onnx
import torch
from onnx import helper

from sar_detect.errors import SarError, UsageError
from sar_detect.models.graphs import load_model, metadata_of
from sar_detect.runtime.backends.base import Backend, TensorInfo
from sar_detect.runtime.backends.torch_graph import TorchGraph

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

# PyTorch plans each cuDNN convolution anew for each thread and each shape, which takes far longer than
# running it. So one lasting thread launches all GPU work, and batches of windows come in only a few sizes.
_GPU_THREAD = ThreadPoolExecutor(1, "torch-cuda")
_WINDOW_VALUES = 256 * 256 * 3  # larger inputs are tiles, whose number is the same from photo to photo


class TorchBackend(Backend):
    """By default fp16 on "cuda", and fp32 on "cpu"."""

    def __init__(self, path: Path, precision: str | None = None, device: str = "cpu") -> None:
        self.on_gpu = device == "cuda"
        if self.on_gpu and not torch.cuda.is_available():
            raise SarError(
                "PyTorch finds no CUDA GPU: check the driver, or choose the CPU with --backend torch"
            )
        self.name = "torch-cuda" if self.on_gpu else "torch"
        self.precision = precision or ("fp16" if self.on_gpu else "fp32")
        self._device = torch.device(device)
        if self.precision not in DTYPES:
            raise UsageError(f"the torch backend computes in {', '.join(DTYPES)}, not in {self.precision}")
        model = load_model(path)
        weights = {tensor.name for tensor in model.graph.initializer}
        self.input = next(_describe(tensor) for tensor in model.graph.input if tensor.name not in weights)
        self.outputs = tuple(_describe(tensor) for tensor in model.graph.output)
        self.metadata = metadata_of(model)
        self._graph: TorchGraph | None = TorchGraph(model, self._device, DTYPES[self.precision])
        self._uploads = torch.cuda.Stream(self._device) if self.on_gpu else None

    def infer(self, batches: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        tensors = (torch.from_numpy(np.require(batch, requirements=("C", "W"))) for batch in batches)
        if self._uploads is None:
            for tensor in tensors:
                yield self._arrays(self._run(tensor))
            return
        # One batch is always queued behind the one being waited for, so the GPU has work meanwhile.
        waiting = None
        for tensor in tensors:
            queued = _GPU_THREAD.submit(self._enqueue, tensor.pin_memory(), self._uploads).result()
            if waiting:
                yield self._collect(*waiting)
            waiting = queued
        if waiting:
            yield self._collect(*waiting)

    def close(self) -> None:
        self._graph = None
        if self.on_gpu:
            torch.cuda.empty_cache()

    def _run(self, batch: torch.Tensor) -> list[torch.Tensor]:
        if self._graph is None:
            raise SarError("the torch backend is closed")
        try:
            return [output.contiguous() for output in self._graph(batch)]
        except RuntimeError as error:
            raise SarError(
                f"PyTorch failed on {self._device}, given {tuple(batch.shape)}: {error}"
            ) from error

    def _enqueue(
        self, batch: torch.Tensor, uploads: torch.cuda.Stream
    ) -> tuple[list[torch.Tensor], torch.cuda.Event]:
        compute = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(uploads):
            uploaded = batch.to(self._device, non_blocking=True)
        compute.wait_stream(uploads)
        uploaded.record_stream(compute)
        count = len(batch)
        spare = (1 << (count - 1).bit_length()) - count
        if spare and self.input.shape[0] is None and batch[0].numel() <= _WINDOW_VALUES:
            padded = torch.cat([uploaded, uploaded.new_zeros((spare, *batch.shape[1:]))])
            outputs = [output[:count] for output in self._run(padded)]
        else:
            outputs = self._run(uploaded)
        pinned = [output.to("cpu", non_blocking=True) for output in outputs]
        return pinned, compute.record_event()

    def _collect(self, outputs: list[torch.Tensor], copied: torch.cuda.Event) -> list[np.ndarray]:
        copied.synchronize()
        return self._arrays(outputs)

    def _arrays(self, outputs: list[torch.Tensor]) -> list[np.ndarray]:
        return [output.numpy().astype(info.dtype, copy=False) for output, info in zip(outputs, self.outputs)]


def _describe(tensor: onnx.ValueInfoProto) -> TensorInfo:
    kind = tensor.type.tensor_type
    shape = tuple(dimension.dim_value or None for dimension in kind.shape.dim)
    return TensorInfo(tensor.name, helper.tensor_dtype_to_np_dtype(kind.elem_type), shape)
