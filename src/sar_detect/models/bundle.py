"""The weights that come with the package."""

from pathlib import Path

BUNDLED = Path(__file__).parent / "bundled"
THERMAL_MODELS = ("thermal",)


def bundled_model(name: str) -> Path:
    """The file of "scout", "sieve", "expert", "expert_large", "judge" or "thermal"."""
    return BUNDLED / f"{name}.onnx"
