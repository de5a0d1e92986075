"""The network that training starts with: fresh, or from a checkpoint or an exported model."""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from sar_detect.errors import SarError, UsageError
from sar_detect.export.onnx_model import read_weights
from sar_detect.export.tracing import GraphWriter
from sar_detect.models.graphs import load_model, metadata_of
from sar_detect.models.spec import SCORING_ROLES, ModelSpec
from sar_detect.networks.checkpoint import load_checkpoint
from sar_detect.networks.detector import Network, make_body
from sar_detect.networks.judge import Judge
from sar_detect.training.loss import fit_anchors
from sar_detect.training.recipe import ModelRecipe
from sar_detect.training.sampler import CropSampler

BOXES_FOR_ANCHORS = 500
MOST_BATCHES_FOR_ANCHORS = 200


def check_architecture(name: str, recipe: ModelRecipe, architecture: dict[str, Any]) -> None:
    """Find out now, and not after hours of training, whether it can be built and exported."""
    try:
        if recipe.role == "judge":
            GraphWriter(Judge(architecture).eval(), [], fp16_weights=False)
            return
        body = make_body(architecture).eval()
        with torch.no_grad():
            sides = [features.shape[-1] for features in body(torch.zeros(1, 3, 64, 64))]
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise UsageError(f"{name}: the architecture {architecture} cannot be built: {error}") from error
    if [side * stride for side, stride in zip(sides, body.strides)] != [64] * len(sides):
        raise UsageError(f"{name}: the architecture {architecture} has no stage at that stride")
    if recipe.crop_px % max(body.strides) or recipe.distil_margin_px % max(body.strides):
        raise UsageError(f"{name}: crop_px and distil_margin_px must be multiples of {max(body.strides)}")
    if recipe.role != "teacher":
        try:
            GraphWriter(body, [], fp16_weights=False)
        except ValueError as error:
            raise UsageError(f"{name} can only have the role teacher: {error}") from error


def declared_spec(path: Path) -> ModelSpec | None:
    """What a checkpoint says of itself, or an ONNX file if it is one of ours."""
    if path.suffix.lower() != ".onnx":
        return load_checkpoint(path)[1]
    return ModelSpec.from_metadata(metadata_of(load_model(path)))


def trainable_spec(path: Path) -> ModelSpec:
    spec = declared_spec(path)
    if spec and spec.role in SCORING_ROLES:
        raise UsageError(f"training cannot start from {path}, because it is a {spec.role}")
    if not spec or not {"backbone", "yolo"} & set(spec.architecture):
        raise UsageError(f"training cannot start from {path}, because sar-train did not make it")
    return spec


def fresh_network(recipe: ModelRecipe, sampler: CropSampler, teacher: Network | None) -> Network:
    """A student takes its teacher's anchors, so that their outputs line up."""
    strides = make_body(recipe.architecture).strides
    anchors_wh = teacher.anchors_wh if teacher else fit_anchors(_sample_sides(sampler), len(strides))
    try:
        return Network(recipe.architecture, anchors_wh, recipe.pretrained)
    except OSError as error:
        raise SarError(
            f"cannot download the weights of {recipe.architecture}: go online, or use the recipe fine-tune"
        ) from error


def trained_network(path: Path, sampler: CropSampler) -> Network:
    if path.suffix.lower() != ".onnx":
        return cast(Network, load_checkpoint(path)[0])  # `trainable_spec` has refused a judge
    spec = trainable_spec(path)
    network = Network(spec.architecture, spec.anchors_wh)
    unfold_into(network, read_weights(path), sampler[0].floats())
    return network


@torch.no_grad()
def unfold_into(network: Network, weights: dict[str, Tensor], images: Tensor) -> None:
    """Load convolutions that have their batch norms folded in, so that the network computes the same.

    Each batch norm is set to undo its own normalisation of `images`, and to add the folded bias.
    """
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    network.eval().load_state_dict(
        {n: weights[n].view(shapes[n]) for n in shapes if n in weights}, strict=False
    )
    names = {module: name for name, module in network.named_modules()}
    last_bias: list[Tensor] = []

    def note_bias(conv: Any, inputs: Any) -> None:
        bias = weights[f"{names[conv]}.bias"]
        last_bias[:] = [bias if conv.bias is None else torch.zeros_like(bias)]

    def set_norm(norm: Any, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
        norm.weight.copy_((variance + norm.eps).sqrt())
        norm.bias.copy_(mean + last_bias.pop())

    hooks = [
        module.register_forward_pre_hook(note_bias if isinstance(module, nn.Conv2d) else set_norm)
        for module in names
        if isinstance(module, (nn.Conv2d, nn.BatchNorm2d))
    ]
    network(images)
    for hook in hooks:
        hook.remove()


def _sample_sides(sampler: CropSampler) -> np.ndarray:
    sides = np.empty((0, 2))
    for step in range(MOST_BATCHES_FOR_ANCHORS):
        sides = np.concatenate([sides, sampler[step].boxes[:, 2:]])
        if len(sides) >= BOXES_FOR_ANCHORS:
            return sides
    if len(sides) < 10:
        raise UsageError(f"the labelled people cannot be scaled to person_px {sampler.recipe.person_px}")
    return sides
