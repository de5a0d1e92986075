"""Reads the `.pt` files of YOLOv5 v6 and v7, which are pickles of Ultralytics' own classes.

None of their code runs. Every class or function that a file names is replaced by an inert record of its
attributes, and the network is rebuilt from those with our own layers.
"""

from __future__ import annotations

import pickle
import zipfile
from pathlib import Path
from typing import Any, Sequence

import torch
from torch import Tensor, nn

from sar_detect.errors import UsageError
from sar_detect.models.classes import class_advice, class_indices, person_classes
from sar_detect.models.spec import ModelSpec
from sar_detect.networks.yolo import CrossStage, PyramidPooling, Residual

BOX_AND_OBJECTNESS = 5


class _Pickled:
    """Stands in for whatever a checkpoint names, and only holds what it is given."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            for fields in (state, *(state.get(key, {}) for key in ("_modules", "_parameters", "_buffers"))):
                vars(self).update(fields)


class _Concatenate(nn.Module):
    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat(maps, 1)


class _Layers(nn.Module):
    """A list of layers that each name the earlier ones they read, which fits P5, P6 and home-made necks."""

    def __init__(self, layers: Sequence[Any], heads: Sequence[nn.Conv2d]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_rebuild(layer) for layer in layers[:-1])
        self.heads = nn.ModuleList(heads)
        self.sources = [[layer.f] if isinstance(layer.f, int) else layer.f for layer in layers]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.layers[0](images)]
        for layer, sources in zip(self.layers[1:], self.sources[1:]):
            maps.append(layer(*(maps[source] for source in sources)))
        return [head(maps[source]) for head, source in zip(self.heads, self.sources[-1])]


def load_yolov5(path: Path, classes: Sequence[str] = ()) -> tuple[nn.Module, ModelSpec, list[str]]:
    """The network with only its person classes, or those in `classes`; its spec; and the names kept."""
    checkpoint = _unpickle(path)
    try:
        model = (checkpoint.get("ema") or checkpoint["model"]) if isinstance(checkpoint, dict) else checkpoint
        layers = _children(model.model)
        head = layers[-1]
        if type(head).__name__ != "Detect" or not hasattr(head, "m"):
            raise _not_yolov5(head)
        names = getattr(model, "names", range(head.nc))
        names = [str(names[index]) for index in range(head.nc)]
        kept = _chosen_classes(names, classes)
        network = _Layers(layers, [_head(conv, head.na, kept) for conv in _children(head.m)]).eval()
        strides = [int(stride) for stride in head.stride]
        anchors_wh = tuple(
            tuple((w * stride, h * stride) for w, h in cells)
            for cells, stride in zip(head.anchors.tolist(), strides)
        )
        with torch.no_grad():
            network(torch.zeros(1, 3, max(strides), max(strides)))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(
            f"{path} does not hold a whole YOLOv5 v6 or v7 detector for RGB ({error!r})"
        ) from error
    return network, ModelSpec(tuple(strides), anchors_wh), [names[index] for index in kept]


def _unpickle(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path} is not a PyTorch checkpoint, or it ends early: copy it again")
    try:
        stand_ins = [
            (type(name.rpartition(".")[2], (_Pickled,), {"__qualname__": name}), name)
            for name in torch.serialization.get_unsafe_globals_in_checkpoint(path)
        ]
        with torch.serialization.safe_globals(stand_ins):  # type: ignore[arg-type]
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
        # PyTorch's own message advises loading the file unsafely, so it is left out.
        raise UsageError(
            f"{path} cannot be read as plain weights: it is damaged, is TorchScript, or holds code, "
            "which is never run. Give the best.pt or last.pt that YOLOv5's training wrote"
        ) from error


def _chosen_classes(names: list[str], classes: Sequence[str]) -> list[int]:
    for choice in classes:
        if not class_indices(names, choice):
            raise UsageError(f"there is no class {choice!r}. {class_advice(names)}")
    kept = sorted({index for each in classes for index in class_indices(names, each)}) or person_classes(
        names
    )
    if not kept:
        raise UsageError(f"none of its classes is known to be a person. {class_advice(names)}")
    return kept


def _head(pickled: Any, anchors: int, classes: Sequence[int]) -> nn.Conv2d:
    conv = _convolution(pickled)
    columns = [*range(BOX_AND_OBJECTNESS), *(BOX_AND_OBJECTNESS + index for index in classes)]
    rows = torch.arange(conv.out_channels).view(anchors, -1)[:, columns].flatten()
    head = nn.Conv2d(conv.in_channels, len(rows), 1)
    head.load_state_dict({name: values[rows] for name, values in conv.state_dict().items()})
    return head


def _rebuild(pickled: Any) -> nn.Module:
    kind = type(pickled).__name__
    if kind in ("Conv", "DWConv", "Sequential"):
        return nn.Sequential(*(_rebuild(child) for child in _children(pickled)))
    if kind == "Bottleneck":
        return (Residual if pickled.add else nn.Sequential)(_rebuild(pickled.cv1), _rebuild(pickled.cv2))
    if kind == "C3":
        through = nn.Sequential(_rebuild(pickled.cv1), *(_rebuild(block) for block in _children(pickled.m)))
        return CrossStage(through, _rebuild(pickled.cv2), _rebuild(pickled.cv3))
    if kind == "SPPF":
        return PyramidPooling(_rebuild(pickled.cv1), _rebuild(pickled.cv2), pickled.m.kernel_size)
    if kind == "SPP" and [pool.kernel_size for pool in _children(pickled.m)] == [5, 9, 13]:
        return PyramidPooling(_rebuild(pickled.cv1), _rebuild(pickled.cv2))
    if kind == "Concat":
        return _Concatenate()
    if kind == "Upsample":
        return nn.Upsample(scale_factor=pickled.scale_factor, mode=pickled.mode)
    if kind == "Conv2d":
        return _convolution(pickled)
    if kind == "BatchNorm2d":
        return _with_weights(nn.BatchNorm2d(pickled.num_features, pickled.eps), pickled)
    if kind == "LeakyReLU":
        return nn.LeakyReLU(pickled.negative_slope)
    if kind in ("SiLU", "ReLU", "ReLU6", "Hardswish", "Identity"):
        return getattr(nn, kind)()
    raise _not_yolov5(pickled)


def _not_yolov5(layer: Any) -> UsageError:
    return UsageError(
        f"its layer {type(layer).__qualname__} is not one of a YOLOv5 v6 or v7 detector. "
        "Export it to ONNX with the code that trained it, and give that file to --engine"
    )


def _convolution(pickled: Any) -> nn.Conv2d:
    outputs, inputs, *kernel = pickled.weight.shape
    geometry = (pickled.stride, pickled.padding, pickled.dilation, pickled.groups)
    conv = nn.Conv2d(
        inputs * pickled.groups, outputs, tuple(kernel), *geometry, bias=pickled.bias is not None
    )
    return _with_weights(conv, pickled)


def _with_weights(module: Any, pickled: Any) -> Any:
    module.load_state_dict({name: getattr(pickled, name) for name in module.state_dict()})
    return module


def _children(pickled: Any) -> list[Any]:
    return list(pickled._modules.values())
