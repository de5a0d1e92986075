"""All that differs between TensorRT 8.2, 8.5, 10 and 11, found by asking the bindings what they have."""

from __future__ import annotations

import ctypes
import importlib
import logging
from abc import ABC, abstractmethod
from collections import deque
from functools import lru_cache
from typing import Any, Callable, NamedTuple, Sequence, Tuple

import numpy as np

from sar_detect.errors import SarError

Shape = Tuple[int, ...]

# trt.nptype is of no use: before 8.6 it raises under NumPy 1.24.
_DTYPES = {"FLOAT": np.float32, "HALF": np.float16, "UINT8": np.uint8}


class Profile(NamedTuple):
    """The batches that an execution context takes. TensorRT picks its kernels for the usual one."""

    smallest: Shape
    usual: Shape
    largest: Shape


class TensorRT:
    """The installed bindings, `trt`, and the one logger that a process may give them."""

    def __init__(self, trt: Any) -> None:
        self.trt = trt
        self.version: str = trt.__version__
        self.takes_uint8 = hasattr(trt.DataType, "UINT8")
        self.strongly_typed = not hasattr(trt.BuilderFlag, "FP16")  # the graph's own types set the precision
        # Version 8 loads these for their kernels, and so takes hundreds of megabytes. Later ones do not.
        self.libraries = ("CUDNN", "CUBLAS", "CUBLAS_LT") if hasattr(trt.BuilderFlag, "STRICT_TYPES") else ()
        self._errors: deque[str] = deque(maxlen=4)
        self.logger = _logger(trt, self._errors)

    def take_errors(self) -> str:
        """Why the last call failed: TensorRT returns None or False, and tells only its logger."""
        errors = "; ".join(self._errors) or "it gave no reason"
        self._errors.clear()
        return errors

    def create_network(self, builder: Any) -> Any:
        flags = self.trt.NetworkDefinitionCreationFlag
        return builder.create_network(
            1 << int(flags.STRONGLY_TYPED if self.strongly_typed else flags.EXPLICIT_BATCH)
        )

    def limit_workspace(self, config: Any, size_bytes: int) -> None:
        if hasattr(config, "set_memory_pool_limit"):
            config.set_memory_pool_limit(self.trt.MemoryPoolType.WORKSPACE, size_bytes)
        else:
            config.max_workspace_size = size_bytes

    def allow_library(self, config: Any, name: str, is_allowed: bool) -> None:
        bit, sources = 1 << int(getattr(self.trt.TacticSource, name)), config.get_tactic_sources()
        config.set_tactic_sources(sources | bit if is_allowed else sources & ~bit)

    def set_precision(self, config: Any, precision: str, fp32_layers: Sequence[Any]) -> None:
        flags = self.trt.BuilderFlag
        if precision == "fp32":
            config.clear_flag(flags.TF32)
        if precision == "fp32" or self.strongly_typed:
            return
        config.set_flag(flags.FP16)
        if precision == "int8":
            config.set_flag(flags.INT8)
        for layer in fp32_layers:
            layer.precision = self.trt.DataType.FLOAT
            for index in range(layer.num_outputs):
                layer.set_output_type(index, self.trt.DataType.FLOAT)
        if fp32_layers:
            # The TX2's bindings for Python 3.8 are those of 8.2.0, which has only the older name.
            has_obey = hasattr(flags, "OBEY_PRECISION_CONSTRAINTS")
            config.set_flag(flags.OBEY_PRECISION_CONSTRAINTS if has_obey else flags.STRICT_TYPES)

    def report_phases(self, config: Any, report: Callable[[str], None]) -> None:
        """Before version 10 a build says nothing until it ends."""
        if hasattr(self.trt, "IProgressMonitor"):
            config.progress_monitor = _monitor(self.trt, report)

    def bindings(self, engine: Any) -> Bindings:
        return (NamedBindings if hasattr(engine, "num_io_tensors") else IndexedBindings)(self.trt, engine)


class Bindings(ABC):
    """An engine's tensors, and an execution context for each profile.

    `inputs` and `outputs` hold (name, dtype, shape).
    """

    def __init__(self, trt: Any, engine: Any) -> None:
        self.trt, self.engine = trt, engine
        self.contexts: list[Any] = []
        self.profile_count: int = engine.num_optimization_profiles
        self.inputs: list[tuple[str, Any, Shape]] = []
        self.outputs: list[tuple[str, Any, Shape]] = []
        for name, is_input, dtype, shape in self._tensors():
            (self.inputs if is_input else self.outputs).append((name, _DTYPES.get(dtype.name), tuple(shape)))
        self._is_sized = hasattr(trt.IExecutionContext, "set_device_memory")  # from 10.1 on
        self.scratch_bytes: int = (
            engine.device_memory_size_v2 if self._is_sized else engine.device_memory_size
        )

    def add_context(self, scratch_address: int, stream_handle: int) -> bool:
        """For the next profile. The contexts take turns on one stream, so they share scratch memory."""
        if self._is_sized:
            strategy = self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
            self.contexts.append(self.engine.create_execution_context(strategy))
        else:
            self.contexts.append(self.engine.create_execution_context_without_device_memory())
        profile, context = len(self.contexts) - 1, self.contexts[-1]
        if context is None:
            return False
        if self._is_sized:
            context.set_device_memory(scratch_address, self.scratch_bytes)
        else:
            context.device_memory = self._pointer(scratch_address)
        if profile:
            context.set_optimization_profile_async(profile, stream_handle)  # raises when it fails
        return True

    def _pointer(self, address: int) -> Any:
        return address

    @abstractmethod
    def _tensors(self) -> list[tuple[str, bool, Any, Any]]: ...

    @abstractmethod
    def profile(self, profile: int) -> Profile: ...

    @abstractmethod
    def set_input_shape(self, profile: int, shape: Shape) -> bool: ...

    @abstractmethod
    def output_shapes(self, profile: int) -> list[Shape]: ...

    @abstractmethod
    def enqueue(self, profile: int, addresses: dict[str, int], stream_handle: int) -> bool: ...


class NamedBindings(Bindings):
    """From 8.5 on."""

    def _tensors(self) -> list[tuple[str, bool, Any, Any]]:
        engine = self.engine
        return [
            (
                name,
                engine.get_tensor_mode(name) == self.trt.TensorIOMode.INPUT,
                engine.get_tensor_dtype(name),
                engine.get_tensor_shape(name),
            )
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
        ]

    def profile(self, profile: int) -> Profile:
        return Profile(*map(tuple, self.engine.get_tensor_profile_shape(self.inputs[0][0], profile)))

    def set_input_shape(self, profile: int, shape: Shape) -> bool:
        return self.contexts[profile].set_input_shape(self.inputs[0][0], shape)

    def output_shapes(self, profile: int) -> list[Shape]:
        return [tuple(self.contexts[profile].get_tensor_shape(name)) for name, _, _ in self.outputs]

    def enqueue(self, profile: int, addresses: dict[str, int], stream_handle: int) -> bool:
        context = self.contexts[profile]
        placed = all(context.set_tensor_address(name, address) for name, address in addresses.items())
        return placed and context.execute_async_v3(stream_handle)


class IndexedBindings(Bindings):
    """Before 8.5. Each profile has its own copy of every binding, numbered on from the last profile's."""

    def _tensors(self) -> list[tuple[str, bool, Any, Any]]:
        engine = self.engine
        return [
            (
                engine.get_binding_name(index),
                engine.binding_is_input(index),
                engine.get_binding_dtype(index),
                engine.get_binding_shape(index),
            )
            for index in range(engine.num_bindings // self.profile_count)
        ]

    def profile(self, profile: int) -> Profile:
        shapes = self.engine.get_profile_shape(profile, self._index(self.inputs[0][0], profile))
        return Profile(*map(tuple, shapes))

    def set_input_shape(self, profile: int, shape: Shape) -> bool:
        return self.contexts[profile].set_binding_shape(self._index(self.inputs[0][0], profile), shape)

    def output_shapes(self, profile: int) -> list[Shape]:
        indices = [self._index(name, profile) for name, _, _ in self.outputs]
        return [tuple(self.contexts[profile].get_binding_shape(index)) for index in indices]

    def enqueue(self, profile: int, addresses: dict[str, int], stream_handle: int) -> bool:
        bindings = [0] * self.engine.num_bindings
        for name, address in addresses.items():
            bindings[self._index(name, profile)] = address
        return self.contexts[profile].execute_async_v2(bindings, stream_handle)

    def _index(self, name: str, profile: int) -> int:
        return self.engine.get_binding_index(name) + profile * (len(self.inputs) + len(self.outputs))

    def _pointer(self, address: int) -> Any:
        """These bindings declare a `void*`, which pybind11 takes from a capsule but not from a number."""
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        return signature(("PyCapsule_New", ctypes.pythonapi))(address, None, None)


def load_tensorrt() -> TensorRT:
    try:
        trt = importlib.import_module("tensorrt")
    except ImportError as error:
        raise SarError(
            f"TensorRT's Python bindings cannot be imported ({error}). On a Jetson they come from "
            "`sudo apt install python3-libnvinfer`, and a virtual environment sees them only if it was made "
            "with `--system-site-packages`; `sar-detect doctor` has the cure for this machine."
        ) from error
    return _shared_tensorrt(trt)


_shared_tensorrt = lru_cache(maxsize=None)(TensorRT)


def _logger(trt: Any, errors: deque[str]) -> Any:
    class Logger(trt.ILogger):
        def log(self, severity: Any, msg: str) -> None:
            logging.getLogger(__name__).debug("%s", msg)
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                errors.append(msg.strip())

    return Logger()


def _monitor(trt: Any, report: Callable[[str], None]) -> Any:
    steps: dict[str, int] = {}

    class Monitor(trt.IProgressMonitor):
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            steps[phase_name] = num_steps

        def step_complete(self, phase_name: str, step: int) -> bool:
            report(f"{phase_name} {step + 1}/{steps[phase_name]}")
            return True

        def phase_finish(self, phase_name: str) -> None:
            pass

    return Monitor()
