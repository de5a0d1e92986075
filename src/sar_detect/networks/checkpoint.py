"""Our checkpoints: safetensors files, which hold tensors and text and so cannot run code."""

from __future__ import annotations

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from sar_detect.errors import UsageError
from sar_detect.files import write_atomically
from sar_detect.models.spec import METADATA_KEY, ModelSpec
from sar_detect.networks.detector import Network
from sar_detect.networks.judge import Judge
from sar_detect.networks.sieve import Sieve

_SCORERS: dict[str | None, type[Judge | Sieve]] = {"judge": Judge, "sieve": Sieve}


def save_checkpoint(network: Network | Judge | Sieve, spec: ModelSpec, path: Path) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    write_atomically(path, save(tensors, metadata={METADATA_KEY: spec.to_json()}))


def load_checkpoint(path: Path) -> tuple[Network | Judge | Sieve, ModelSpec]:
    try:
        with safe_open(path, framework="pt") as file:
            spec = ModelSpec.from_json((file.metadata() or {})[METADATA_KEY])
            scorer = _SCORERS.get(spec.role)
            network = scorer(spec.architecture) if scorer else Network(spec.architecture, spec.anchors_wh)
            network.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise UsageError(f"{path} is not a whole checkpoint from sar-train ({error})") from error
    return network.eval(), spec
