import copy

import numpy as np
import pytest
import torch

from sar_detect.errors import UsageError
from sar_detect.export.onnx_model import export_network
from sar_detect.models.graphs import fold_constants, load_model
from sar_detect.models.quantization import quantizable_layers, scale_groups
from sar_detect.models.spec import ModelSpec
from sar_detect.networks.checkpoint import load_checkpoint
from sar_detect.networks.convnext import PlainBlock, make_blocks_plain
from sar_detect.networks.detector import Network
from sar_detect.runtime.backends.choice import open_backend
from sar_detect.training.pruning import pruned
from tests.training.drawn import run_fit

ARCHITECTURE = {"backbone": "convnext_atto", "width": 16, "zoom": 2}
ANCHORS = [[(10, 14), (20, 20), (30, 26)]]


@pytest.fixture
def network():
    """A new ConvNeXt's branches are scaled to nothing, and its norms change nothing. A trained one's do."""
    torch.manual_seed(0)
    network = Network(ARCHITECTURE, ANCHORS).eval().requires_grad_(False)
    for name, weights in network.named_parameters():
        if name.endswith(("gamma", "norm.weight", "norm.bias")):
            weights.uniform_(0.5, 4)
    return network


def error(network, other, images):
    with torch.no_grad():
        (ours,), (theirs,) = network.body(images), other.body(images)
    return float((ours - theirs).std() / ours.std())


def exported(network, path):
    make_blocks_plain(network.body)
    export_network(network, ModelSpec(network.strides, network.anchors_wh), path, fp16_weights=False)
    return path


def test_plain_blocks_compute_what_timms_do(network):
    plain = copy.deepcopy(network)
    assert len(make_blocks_plain(plain.body)) == 10
    assert error(network, plain, torch.rand(2, 3, 32, 48)) < 1e-5


def test_pruning_loses_far_less_on_other_pictures_than_dropping_channels_does(network):
    narrow = pruned(network, 0.5, list(torch.rand(4, 16, 3, 64, 64)))
    cut = copy.deepcopy(network)
    for block in make_blocks_plain(cut.body):
        block.keep(torch.arange(block.expand.out_channels // 2))
    assert [p.shape for p in narrow.parameters()] == [p.shape for p in cut.parameters()]
    images = torch.rand(4, 3, 64, 64)
    assert error(network, narrow, images) < error(network, cut, images) / 3


def test_only_a_convnext_is_pruned():
    with pytest.raises(UsageError, match="only a ConvNeXt"):
        pruned(Network({"backbone": "test_resnet"}, ANCHORS), 0.5, [])


def test_a_recipe_prunes_its_teacher_into_a_model_that_is_exported(drawn, tmp_path, monkeypatch):
    monkeypatch.setattr("sar_detect.training.run.PRUNING_PIXELS", 8 * 64**2)
    models = {
        "teacher": {"architecture": ARCHITECTURE, "role": "teacher"},
        "narrow": {"start_from": "teacher", "prune_to": 0.5},
    }
    assert run_fit(drawn / "labels.json", tmp_path / "run", models=models) == 0
    narrow, spec = load_checkpoint(tmp_path / "run/narrow.safetensors")
    blocks = [module for module in narrow.modules() if isinstance(module, PlainBlock)]
    assert {block.expand.out_channels / block.mix.out_channels for block in blocks} == {2}
    assert spec.architecture["hidden_share"] == 0.5 and (tmp_path / "run/narrow.onnx").exists()


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"start_from": "narrow", "prune_to": 0.75}, "prune_to cannot be above 0.5"),
        ({"start_from": "teacher"}, "last can only have the role teacher"),
    ],
)
def test_a_model_that_could_not_be_saved_is_refused_before_training(drawn, tmp_path, capsys, last, message):
    models = {
        "teacher": {"architecture": ARCHITECTURE, "role": "teacher"},
        "narrow": {"start_from": "teacher", "prune_to": 0.5},
        "last": last,
    }
    assert run_fit(drawn / "labels.json", tmp_path / "run", models=models) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_running_sum_whose_squares_overflow_fp16_is_still_normalised(network, tmp_path):
    network.body.backbone.stages[1].blocks[-1].mlp.fc2.bias[0] = 200  # times its gamma
    network.body.backbone.stages[1].blocks[-1].gamma[0] = 4
    path, pixels = exported(network, tmp_path / "m.onnx"), torch.randint(256, (1, 32, 32, 3)).byte().numpy()
    ((exact,),), ((half,),) = (open_backend(path, "torch", kind).infer([pixels]) for kind in ("fp32", "fp16"))
    assert np.abs(half - exact).max() < 0.02 * exact.std()


def test_int8_leaves_the_running_sum_in_float(network, tmp_path):
    model = load_model(exported(network, tmp_path / "m.onnx"))
    fold_constants(model)
    kinds = [layer.input[1].split(".")[-2] for layer in quantizable_layers(model.graph).values()]
    assert kinds.count("expand") == kinds.count("reduce") == 10 and "mix" not in kinds
    mixed = {
        node.input[0] for node in model.graph.node if node.op_type == "Conv" and ".mix." in node.input[1]
    }
    assert len(mixed) == 10 and not mixed & set().union(*scale_groups(model.graph))
