"""A stand-in for `tensorrt` in each generation of its API. A name that a generation lacks is absent."""

import enum

from tests.engines.doubles import building, running
from tests.engines.doubles.driver import as_module

VERSIONS = {"8.2": "8.2.0.6", "8.5": "8.5.2.2", "10": "10.3.0", "11": "11.4.0.106"}

_UP_TO_8, _UP_TO_10 = ("8.2", "8.5"), ("8.2", "8.5", "10")
_FROM_8_5, _FROM_10 = ("8.5", "10", "11"), ("10", "11")
_GENERATIONS_WITH = {
    _UP_TO_8: """BuilderFlag.STRICT_TYPES IBuilderConfig.max_workspace_size ICudaEngine.num_bindings
        ICudaEngine.get_binding_name ICudaEngine.get_binding_index ICudaEngine.binding_is_input
        ICudaEngine.get_binding_dtype ICudaEngine.get_binding_shape ICudaEngine.get_profile_shape
        IExecutionContext.set_binding_shape IExecutionContext.get_binding_shape
        IExecutionContext.execute_async_v2""",
    _UP_TO_10: """BuilderFlag.FP16 BuilderFlag.INT8 NetworkDefinitionCreationFlag.EXPLICIT_BATCH
        ILayer.precision ILayer.set_output_type TacticSource.CUBLAS TacticSource.CUBLAS_LT TacticSource.CUDNN
        ICudaEngine.device_memory_size ICudaEngine.create_execution_context_without_device_memory""",
    ("8.5", "10"): "BuilderFlag.OBEY_PRECISION_CONSTRAINTS",
    _FROM_8_5: """DataType.UINT8 MemoryPoolType TensorIOMode IBuilderConfig.set_memory_pool_limit
        ICudaEngine.num_io_tensors ICudaEngine.get_tensor_name ICudaEngine.get_tensor_mode
        ICudaEngine.get_tensor_dtype ICudaEngine.get_tensor_shape ICudaEngine.get_tensor_profile_shape
        IExecutionContext.set_input_shape IExecutionContext.get_tensor_shape
        IExecutionContext.set_tensor_address IExecutionContext.execute_async_v3""",
    _FROM_10: """IProgressMonitor IBuilderConfig.progress_monitor NetworkDefinitionCreationFlag.STRONGLY_TYPED
        ExecutionContextAllocationStrategy
        ICudaEngine.device_memory_size_v2 IExecutionContext.set_device_memory""",
}
_ENUMS = {
    "DataType": "FLOAT HALF INT32 UINT8",
    "BuilderFlag": "FP16 INT8 TF32 STRICT_TYPES OBEY_PRECISION_CONSTRAINTS",
    "NetworkDefinitionCreationFlag": "EXPLICIT_BATCH STRONGLY_TYPED",
    "MemoryPoolType": "WORKSPACE",
    "TensorIOMode": "INPUT OUTPUT",
    "TacticSource": "CUBLAS CUBLAS_LT CUDNN",
    "ExecutionContextAllocationStrategy": "USER_MANAGED",
}


def absent_names(generation):
    return {
        name for has, names in _GENERATIONS_WITH.items() if generation not in has for name in names.split()
    }


def make_tensorrt(machine, generation):
    trt = as_module("tensorrt", __version__=VERSIONS[generation], _machine=machine, _generation=generation)
    absent = absent_names(generation)
    for name, members in _ENUMS.items():
        present = [member for member in members.split() if f"{name}.{member}" not in absent]
        setattr(trt, name, enum.IntEnum(name, present, start=0))
    for template in (*building.CLASSES, *running.CLASSES):
        name = template.__name__
        members = {key: value for key, value in vars(template).items() if f"{name}.{key}" not in absent}
        del members["__dict__"], members["__weakref__"]
        setattr(trt, name, type(name, (), {**members, "_trt": trt, "__setattr__": _set_known_attribute}))
    if generation in _UP_TO_8:  # there it takes no strategy, and so cannot share memory
        del trt.ICudaEngine.create_execution_context
    for name in absent.intersection(vars(trt)):
        delattr(trt, name)
    return trt


def _set_known_attribute(self, name, value):
    """pybind11's classes take no new attributes, so a name from another version cannot pass unnoticed."""
    if not name.startswith("_") and not hasattr(type(self), name):
        raise AttributeError(f"{type(self).__name__} has no attribute {name}")
    object.__setattr__(self, name, value)
