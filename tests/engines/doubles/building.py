"""The stand-in's parser and builder. A plan is a header of JSON and the ONNX model that was parsed."""

import enum
import json

import onnx

from tests.engines.doubles.parser_rules import refusals
from tests.engines.doubles.running import MAGIC, data_type, declared_shape


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE", start=0)

    def log(self, severity, msg):
        raise NotImplementedError


class IProgressMonitor:
    def phase_start(self, phase_name, parent_phase, num_steps):
        raise NotImplementedError

    def step_complete(self, phase_name, step):
        raise NotImplementedError

    def phase_finish(self, phase_name):
        raise NotImplementedError


class ITensor:
    name = dtype = None


class ILayer:
    precision = None
    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]

    def set_output_type(self, index, dtype):
        assert self._outputs[index].dtype == dtype
        self._pinned.append(self._outputs[index].name)


class INetworkDefinition:
    num_layers = property(lambda self: len(self._layers))

    def get_layer(self, index):
        return self._layers[index]


class OnnxParser:
    num_errors = property(lambda self: len(self._errors))

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        trt, model = self._trt, onnx.load_from_string(model)
        self._errors = list(refusals(model, trt._generation))
        if self._errors:
            return False
        graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
        types = {
            v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.input, *graph.output)
        }

        def tensor(name):
            made = trt.ITensor()
            made.name, made.dtype = name, data_type(trt, types.get(name))
            return made if name else None

        self._network._model, self._network._layers = model, []
        for node in graph.node:
            layer = trt.ILayer()
            layer._inputs, layer._outputs = list(map(tensor, node.input)), list(map(tensor, node.output))
            layer._pinned = []
            self._network._layers.append(layer)
        return True

    def get_error(self, index):
        return self._errors[index]


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        if not all(0 < a <= b <= c for a, b, c in zip(min, opt, max)):
            raise RuntimeError("Shape provided for opt is inconsistent with other shapes.")
        self._input, self._shapes = input, [list(min), list(opt), list(max)]


class ITimingCache:
    def serialize(self):
        return memoryview(self._content)


class IBuilderConfig:
    max_workspace_size = progress_monitor = None

    def __init__(self):
        self._flags, self._profiles, self._workspace, self._timings = {"TF32"}, [], None, None
        self._sources = 0b11111 if self._trt._generation.startswith("8") else 0b11000

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def clear_flag(self, flag):
        self._flags.discard(flag.name)

    def get_tactic_sources(self):
        return self._sources

    def set_tactic_sources(self, tactic_sources):
        self._sources = tactic_sources
        return True

    def set_memory_pool_limit(self, pool, pool_size):
        self._workspace = pool_size

    def add_optimization_profile(self, profile):
        self._profiles.append(profile)
        return len(self._profiles) - 1

    def create_timing_cache(self, serialized_timing_cache):
        if serialized_timing_cache and not serialized_timing_cache.startswith(b"timed"):
            return None
        cache = self._trt.ITimingCache()
        cache._content = serialized_timing_cache
        return cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        return True


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags=0):
        explicit_batch = not self._trt._generation.startswith("8") or flags & 1
        self._trt._machine.require(explicit_batch, "the ONNX parser needs an explicit batch")
        return self._trt.INetworkDefinition()

    def create_builder_config(self):
        return self._trt.IBuilderConfig()

    def create_optimization_profile(self):
        return self._trt.IOptimizationProfile()

    def build_serialized_network(self, network, config):
        trt, graph = self._trt, network._model.graph
        machine, shape = trt._machine, declared_shape(graph.input[0])
        workspace = config._workspace or getattr(config, "max_workspace_size", None)
        machine.require(workspace and workspace <= machine.memory_bytes / 4, "the workspace is not capped")
        machine.require(config._profiles or -1 not in shape, "a dynamic input needs a profile")
        for profile in config._profiles:
            fits = all(fixed in (-1, size) for each in profile._shapes for fixed, size in zip(shape, each))
            machine.require(
                fits and profile._input == graph.input[0].name, "a profile does not fit the input"
            )
        quantized = any(node.op_type == "QuantizeLinear" for node in graph.node)
        if quantized and hasattr(trt.BuilderFlag, "INT8") and "INT8" not in config._flags:
            self._logger.log(
                trt.ILogger.Severity.ERROR, "Int8 precision has been set for a layer, but no flag"
            )
            return None

        libraries = sorted(source.name for source in trt.TacticSource if config._sources >> source & 1)
        if not machine.needed_libraries.issubset(libraries):
            self._logger.log(trt.ILogger.Severity.ERROR, "Could not find any implementation for node")
            return None

        monitor = getattr(config, "progress_monitor", None)
        if monitor:
            monitor.phase_start("Timing kernels", None, 1)
            machine.require(monitor.step_complete("Timing kernels", 0) is True, "the build was cancelled")
            monitor.phase_finish("Timing kernels")
        if config._timings:
            config._timings._content += b"timed"
        obeyed = config._flags & {"OBEY_PRECISION_CONSTRAINTS", "STRICT_TYPES"}
        header = {
            "version": trt.__version__,
            "compute": list(machine.compute_capability),
            "profiles": [profile._shapes for profile in config._profiles],
            "libraries": libraries,
            "flags": sorted(config._flags),
            "fp32": [name for layer in network._layers for name in layer._pinned if obeyed],
        }
        return memoryview(MAGIC + json.dumps(header).encode() + b"\n" + network._model.SerializeToString())


CLASSES = (ILogger, IProgressMonitor, ITensor, ILayer, INetworkDefinition, OnnxParser, IOptimizationProfile)
CLASSES += (ITimingCache, IBuilderConfig, Builder)
