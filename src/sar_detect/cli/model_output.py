"""Where the commands that make a model write it, and how to search with it."""

from __future__ import annotations

from pathlib import Path

from sar_detect.errors import UsageError


def output_path(asked: Path | None, default_name: str, source: Path) -> Path:
    """Only a file that the user named is replaced: every training run calls its checkpoint `best`."""
    if asked is None:
        if Path(default_name).exists():
            raise UsageError(f"{default_name} exists: choose a name with --out, or the same to replace it")
        return Path(default_name)
    if asked.suffix.lower() != ".onnx" or asked.is_dir():
        raise UsageError(f"--out must name an .onnx file, not {asked}")
    if asked.resolve() == source.resolve():
        raise UsageError(f"--out would replace the input, {source}: choose another name")
    return asked


def search_advice(model: Path, made: Path) -> str:
    """How to search with what was made of an ONNX model. A part of a cascade is never advised alone."""
    from sar_detect.models.folders import model_files
    from sar_detect.models.graphs import spec_in

    role = getattr(spec_in(model), "role", None)
    try:
        cascade = model_files([model.parent]) if role else []
    except UsageError:
        cascade = []
    files = [made if file.resolve() == model.resolve() else file for file in cascade]
    files = files if made in files else [made]
    command = "sar-detect run PHOTOS " + " ".join(f'--engine "{file}"' for file in files)
    if role == "scout" and len(files) == 1:
        return f"A scout only proposes places, so search with an expert too: {command} --engine EXPERT.onnx"
    if role == "expert" and len(files) == 1:
        return f"An expert is slow without a scout. Search with both: {command} --engine SCOUT.onnx"
    return f"Search with it: {command}"
