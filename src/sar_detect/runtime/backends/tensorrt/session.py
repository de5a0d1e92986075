"""One engine on the GPU: its buffers and streams, and the order of work on them."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Sequence

import numpy as np

from sar_detect.errors import SarError
from sar_detect.runtime.backends.tensorrt.versions import Bindings, Profile, Shape, TensorRT


@dataclass
class Job:
    """One batch on its way. `outputs` is set once it has come back."""

    count: int
    output_shapes: list[Shape]
    lane: Lane
    outputs: list[np.ndarray] | None = None

    def wait(self) -> None:
        """Needs no lock."""
        downloaded = vars(self.lane).get("downloaded")  # a closed lane has none
        if downloaded and self.outputs is None:
            downloaded.synchronize()


class Buffer(NamedTuple):
    """Device memory, with the pinned host buffer that lets a copy run while the GPU computes."""

    host: np.ndarray
    device: Any

    def view(self, shape: Shape) -> np.ndarray:
        return self.host[: prod(shape)].reshape(shape)


class Lane:
    """Room for one batch. While the GPU computes in one lane, the other uploads or downloads."""

    def __init__(self, cuda: Any) -> None:
        self.buffers: dict[str, Buffer] = {}
        self.stream = cuda.Stream()
        # A blocking wait sleeps, which leaves a Jetson's few cores to decode pictures.
        flags = cuda.event_flags.BLOCKING_SYNC | cuda.event_flags.DISABLE_TIMING
        self.uploaded, self.computed, self.downloaded = (cuda.Event(flags) for _ in range(3))
        self.job: Job | None = None


class Session:
    """Its caller holds a lock and makes the GPU's context current around every call."""

    def __init__(self, tensorrt: TensorRT, cuda: Any, bindings: Bindings) -> None:
        self._tensorrt, self._cuda, self._bindings = tensorrt, cuda, bindings
        self._compute = cuda.Stream()
        self._lanes = [Lane(cuda), Lane(cuda)]
        self._allocations: list[Any] = []
        self._input_name, _, shape = bindings.inputs[0]
        self._dynamic = -1 in shape
        profiles = range(bindings.profile_count)
        self.profiles = [bindings.profile(p) if self._dynamic else Profile(*[shape] * 3) for p in profiles]
        self._shapes: list[Shape | None] = [None for _ in profiles]  # that each one's context is set to
        self._output_shapes: list[list[Shape]] = [[] for _ in profiles]

    def allocate(self) -> None:
        """Make every context and buffer, once, large enough for any profile."""
        self._allocations.append(self._cuda.mem_alloc(max(self._bindings.scratch_bytes, 1)))
        largest = []
        for number, profile in enumerate(self.profiles):
            if not self._bindings.add_context(int(self._allocations[0]), self._compute.handle):
                raise SarError(
                    "the GPU has no room for it. Close other programs that use it. "
                    f"TensorRT said: {self._tensorrt.take_errors()}"
                )
            self._reshape(number, profile.largest)
            largest.append([prod(shape) for shape in (profile.largest, *self._output_shapes[number])])
        tensors = self._bindings.inputs + self._bindings.outputs
        for lane in self._lanes:
            for (name, dtype, _), sizes in zip(tensors, zip(*largest)):
                host = self._cuda.pagelocked_empty(max(sizes), dtype)
                self._allocations.append(host.base)
                self._allocations.append(self._cuda.mem_alloc(host.nbytes))
                lane.buffers[name] = Buffer(host, self._allocations[-1])

    def submit(self, batch: np.ndarray, profile: int) -> Job:
        """Copy the batch, and queue its upload, its computation and its download."""
        lane = self._lanes[0]
        self._collect(lane)  # for its owner, who may be another thread
        shape = (max(len(batch), self.profiles[profile].smallest[0]), *batch.shape[1:])
        source = lane.buffers[self._input_name]
        pixels = source.view(shape)
        pixels[: len(batch)] = batch
        pixels[len(batch) :] = 0
        self._cuda.memcpy_htod_async(source.device, pixels, lane.stream)
        lane.uploaded.record(lane.stream)
        try:
            self._reshape(profile, shape)
            self._compute.wait_for_event(lane.uploaded)
            addresses = {name: int(buffer.device) for name, buffer in lane.buffers.items()}
            if not self._bindings.enqueue(profile, addresses, self._compute.handle):
                raise SarError(f"the GPU failed to run the engine: {self._tensorrt.take_errors()}")
        except SarError:
            lane.stream.synchronize()  # or the next batch would overwrite the one being uploaded
            raise
        lane.computed.record(self._compute)
        lane.stream.wait_for_event(lane.computed)
        for buffer, output_shape in self._outputs(lane, self._output_shapes[profile]):
            self._cuda.memcpy_dtoh_async(buffer.view(output_shape), buffer.device, lane.stream)
        lane.downloaded.record(lane.stream)
        lane.job = Job(len(batch), self._output_shapes[profile], lane)
        self._lanes.reverse()
        return lane.job

    def result(self, job: Job) -> list[np.ndarray]:
        if job.outputs is None:
            self._collect(job.lane)
        assert job.outputs is not None
        return job.outputs

    def close(self) -> None:
        for lane in self._lanes:
            lane.stream.synchronize()
            vars(lane).clear()
        self._compute.synchronize()
        for allocation in self._allocations:
            allocation.free()
        # Streams, events and TensorRT's objects go with their last reference: contexts before their engine.
        self._bindings.contexts.clear()
        self._bindings.engine = None
        vars(self).clear()

    def _collect(self, lane: Lane) -> None:
        if lane.job:
            lane.downloaded.synchronize()
            # A copy frees the lane. It also leaves pinned memory, which a TX2's CPU does not cache.
            outputs = self._outputs(lane, lane.job.output_shapes)
            lane.job.outputs = [buffer.view(shape)[: lane.job.count].copy() for buffer, shape in outputs]
            lane.job = None

    def _outputs(self, lane: Lane, shapes: Sequence[Shape]) -> list[tuple[Buffer, Shape]]:
        return [(lane.buffers[name], shape) for (name, _, _), shape in zip(self._bindings.outputs, shapes)]

    def _reshape(self, profile: int, shape: Shape) -> None:
        if shape == self._shapes[profile]:
            return
        self._shapes[profile] = None
        if self._dynamic:
            # NVIDIA does not promise that a context may be reshaped while it runs.
            self._lanes[1].computed.synchronize()
            if not self._bindings.set_input_shape(profile, shape):
                raise SarError(f"the engine refused a batch of shape {shape}: {self._tensorrt.take_errors()}")
        self._output_shapes[profile] = self._bindings.output_shapes(profile)
        if any(size < 0 for output in self._output_shapes[profile] for size in output):
            raise SarError("the size of its output depends on the picture: export the model without NMS")
        self._shapes[profile] = shape
