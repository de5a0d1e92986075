"""The stand-in's engines and execution contexts. As real ones do, they log a failure and return."""

import copy
import ctypes
import json
from math import prod

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

MAGIC = b"ftrt"
SCRATCH_BYTES = 256


def data_type(trt, element_type):
    names = {TensorProto.FLOAT: "FLOAT", TensorProto.FLOAT16: "HALF", TensorProto.UINT8: "UINT8"}
    return trt.DataType[names.get(element_type, "INT32")]


def declared_shape(value):
    return tuple(dimension.dim_value or -1 for dimension in value.type.tensor_type.shape.dim)


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        trt = self._trt

        def refuse(reason):
            self._logger.log(trt.ILogger.Severity.ERROR, reason)

        if not serialized_engine.startswith(MAGIC):
            return refuse("Serialization assertion magicTagRead == kMAGIC_TAG failed.")
        header, _, model = serialized_engine[len(MAGIC) :].partition(b"\n")
        header = json.loads(header)
        if header["version"] != trt.__version__:
            return refuse("Version tag does not match.")
        if tuple(header["compute"]) != trt._machine.compute_capability:
            return refuse("The engine plan file is generated on an incompatible device.")
        return trt.ICudaEngine(header, model, refuse)


class ICudaEngine:
    num_optimization_profiles = property(lambda self: max(len(self._header["profiles"]), 1))
    num_io_tensors = property(lambda self: len(self._ends))
    num_bindings = property(lambda self: len(self._ends) * self.num_optimization_profiles)
    device_memory_size = device_memory_size_v2 = SCRATCH_BYTES

    def __init__(self, header, model, refuse):
        self._taken_profiles = set()
        self._trt._machine.hold(self)
        self._header, self._model, self._refuse = header, onnx.load_from_string(model), refuse
        self._ends = [*self._model.graph.input, *self._model.graph.output]
        self._names = [end.name for end in self._ends]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def __del__(self):
        self._trt._machine.release(self)

    def create_execution_context(self, strategy):
        assert strategy == self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        return self._trt.IExecutionContext(self)

    def create_execution_context_without_device_memory(self):
        return self._trt.IExecutionContext(self)

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_mode(self, name):
        return self._trt.TensorIOMode(min(self._names.index(name), 1))

    def get_tensor_dtype(self, name):
        return data_type(self._trt, self._ends[self._names.index(name)].type.tensor_type.elem_type)

    def get_tensor_shape(self, name):
        return declared_shape(self._ends[self._names.index(name)])

    def get_tensor_profile_shape(self, name, profile_index):
        assert name == self._names[0]
        return self._header["profiles"][profile_index]

    def get_binding_name(self, index):
        profile, end = divmod(index, len(self._ends))
        return self._names[end] + (f" [profile {profile}]" if profile else "")

    def get_binding_index(self, name):
        return self._names.index(name)

    def binding_is_input(self, index):
        return index % len(self._ends) == 0

    def get_binding_dtype(self, index):
        return data_type(self._trt, self._ends[index % len(self._ends)].type.tensor_type.elem_type)

    def get_binding_shape(self, index):
        return declared_shape(self._ends[index % len(self._ends)])

    def get_profile_shape(self, profile_index, binding):
        assert binding == profile_index * len(self._ends)
        return self._header["profiles"][profile_index]

    def _shapes_for(self, shape):
        model = copy.deepcopy(self._model)
        for dimension, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape):
            dimension.dim_value = size
        outputs = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph.output
        return [tuple(shape), *map(declared_shape, outputs)]


class IExecutionContext:
    """As on version 8, each needs a profile of its own, and only the first is given one."""

    def __init__(self, engine):
        self._machine = self._trt._machine
        self._machine.hold(self)
        self._engine, self._profile, self._addresses, self._last_run = engine, None, {}, (0, 0)
        self._scratch = None
        if not engine._taken_profiles:
            self._take(0)
        shape = declared_shape(engine._ends[0])
        self._shapes = None if -1 in shape else engine._shapes_for(shape)

    def __del__(self):
        self._machine.release(self)

    def set_optimization_profile_async(self, profile_index, stream_handle):
        self._require_idle()
        assert 0 <= profile_index < self._engine.num_optimization_profiles
        self._take(profile_index)
        self._shapes = None

    def set_device_memory(self, memory, size):
        assert type(memory) is int and size >= SCRATCH_BYTES
        self._scratch = memory

    def _point_to(self, memory):
        if self._trt._generation == "8.2":
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            memory = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(memory, None)
        assert type(memory) is int
        self._scratch = memory

    device_memory = property(None, _point_to)

    def _take(self, profile):
        self._machine.require(profile not in self._engine._taken_profiles, "another context has the profile")
        self._engine._taken_profiles ^= {self._profile, profile} - {None}
        self._profile = profile

    def set_input_shape(self, name, shape):
        assert name == self._engine._names[0]
        return self._reshape(shape)

    def get_tensor_shape(self, name):
        return self._shapes[self._engine._names.index(name)]

    def set_tensor_address(self, name, memory):
        assert name in self._engine._names and type(memory) is int
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        return self._run([self._addresses[name] for name in self._engine._names], stream_handle)

    def set_binding_shape(self, binding, shape):
        self._machine.require(self._end(binding) == 0, "only an input takes a shape")
        return self._reshape(shape)

    def get_binding_shape(self, binding):
        return self._shapes[self._end(binding)]

    def execute_async_v2(self, bindings, stream_handle):
        count = len(self._engine._ends)
        self._machine.require(len(bindings) == self._engine.num_bindings, "a binding is missing")
        assert all(type(address) is int for address in bindings)
        return self._run(bindings[self._profile * count :][:count], stream_handle)

    def _end(self, binding):
        profile, end = divmod(binding, len(self._engine._ends))
        self._machine.require(profile == self._profile, "the binding belongs to another profile")
        return end

    def _require_idle(self):
        self._machine.call("reshape")
        self._machine.require(self._machine.has_finished(*self._last_run), "reshaped a running context")

    def _reshape(self, shape):
        self._require_idle()
        self._machine.history.append("reshape")
        low, _, high = self._engine._header["profiles"][self._profile]
        if len(shape) != len(low) or not all(a <= size <= b for a, size, b in zip(low, shape, high)):
            self._engine._refuse(f"{shape} is outside the profile")
            return False
        self._shapes = self._engine._shapes_for(shape)
        return True

    def _run(self, addresses, stream_handle):
        machine, engine = self._machine, self._engine
        machine.require(stream_handle in machine.streams, "ran on the default stream")
        machine.require(self._shapes, "ran with no input shape")
        queue = machine.streams[stream_handle].begin("compute")
        machine.require(
            queue.clock.get(self._last_run[0], 0) >= self._last_run[1], "one context ran twice at once"
        )
        self._last_run = (stream_handle, queue.clock[stream_handle])

        machine.require(self._scratch, "ran with no scratch memory")
        machine.use(queue, self._scratch, SCRATCH_BYTES, writes=True)

        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(engine._ends[0].type.tensor_type.elem_type))
        size = prod(self._shapes[0]) * dtype.itemsize
        pixels = machine.use(queue, addresses[0], size, writes=False)
        machine.require(machine.memory[addresses[0]].filled == size, "the input has another size or dtype")
        outputs = engine._session.run(None, {engine._names[0]: pixels.view(dtype).reshape(self._shapes[0])})
        for name, address, output in zip(engine._names[1:], addresses[1:], outputs):
            if "FP16" in engine._header["flags"] and name not in engine._header["fp32"]:
                output = output.astype(np.float16).astype(output.dtype)  # the flag lets any layer do so
            output = machine.distort(output)
            machine.use(queue, address, output.nbytes, writes=True)[:] = output.reshape(-1).view(np.uint8)
        return True


CLASSES = (Runtime, ICudaEngine, IExecutionContext)
