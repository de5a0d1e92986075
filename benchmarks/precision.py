"""What each precision costs in AP50 on the validation sets pooled, and the time that int8 saves.

python benchmarks/precision.py FOLDER_OF_SETS [--preset balanced] [--row int8]
"""

from __future__ import annotations

import argparse
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import onnx
from accuracy import SETS, score_sets
from onnx import TensorProto, helper, numpy_helper

from sar_detect import Detector
from sar_detect.evaluation.tables import figure, table
from sar_detect.models.bundle import bundled_model
from sar_detect.models.graphs import fold_constants, load_model, save_model
from sar_detect.runtime.backends import openvino_int8
from sar_detect.runtime.backends.choice import open_backend
from sar_detect.runtime.presets import PRESETS

ROWS = {
    "fp32": ("openvino", "fp32"),
    "fp16-rounded": ("onnxruntime", "fp32"),
    "bf16": ("openvino", "bf16"),
    "int8": ("openvino", "int8"),
    "int8-no-vnni": ("openvino", "int8"),  # the arithmetic of an older x86, on any CPU
    "int8-signed": ("onnxruntime", "int8"),  # the file exactly as it is written, as TensorRT also reads it
}
MOST_AP50_LOSS = {"fp16-rounded": 0.003, "int8": 0.01, "int8-no-vnni": 0.01, "int8-signed": 0.01}
TIMED_BATCHES = {
    "expert": (8, 80, 80, 3),
    "scout": (1, 768, 1024, 3),
    "judge": (5, 112, 112, 3),
    "sieve": (32, 48, 48, 3),
}


def rounded_to_fp16(path: Path, folder: Path) -> Path:
    """A copy whose weights, biases and every operator's result are rounded to fp16."""
    model = load_model(path)
    fold_constants(model)
    graph = model.graph
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16).astype(values.dtype), tensor.name))
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        (name,) = node.output
        node.output[0] = f"{name}/exact"
        nodes += [
            node,
            helper.make_node("Cast", node.output, [f"{name}/fp16"], to=TensorProto.FLOAT16),
            helper.make_node("Cast", [f"{name}/fp16"], [name], to=TensorProto.FLOAT),
        ]
    del graph.node[:]
    graph.node.extend(nodes)
    save_model(model, folder / path.name)

    with closing(open_backend(folder / path.name, "onnxruntime")) as backend:
        side_px = backend.input.shape[1] or 112
        logits = next(backend.infer([np.full((1, side_px, side_px, 3), 99, np.uint8)]))[0]
    assert (logits == logits.astype(np.float16)).all(), "ONNX Runtime optimised the rounding away"
    return folder / path.name


def accuracy_table(models: list[Path], preset: str, folder: Path, names: list[str]) -> str:
    rows, reference = [], None
    for name in dict.fromkeys(["fp32", *names]):
        backend, precision = ROWS[name]
        overflows = name == "int8-no-vnni" or openvino_int8.int8_overflows()
        as_that_cpu = patch.object(openvino_int8, "int8_overflows", return_value=overflows)
        with TemporaryDirectory() as scratch, as_that_cpu:
            paths = [rounded_to_fp16(m, Path(scratch)) for m in models] if name == "fp16-rounded" else models
            with Detector(paths, preset, backend=backend, precision=precision) as detector:
                scores = score_sets(detector, folder, list(SETS))
        pooled = scores["pooled"]
        reference = reference or pooled
        target = MOST_AP50_LOSS.get(name)
        verdict = "met" if reference.ap50 - pooled.ap50 <= (target or 0) else "MISSED"
        rows.append(
            {
                "Precision": name,
                "Runtime": backend,
                "AP50 pooled": figure(pooled.ap50, 4),
                "Change": f"{pooled.ap50 - reference.ap50:+.4f}",
                "Target": target and f"-{target}, {verdict}",
                "Found pooled": figure(pooled.found, 3),
                **{f"AP50 {set_name}": figure(scores[set_name].ap50, 3) for set_name in SETS},
            }
        )
    return table(rows)


def speed_table(models: list[Path]) -> str:
    """The networks alone on all cores: the best of 15 turns, taken alternately."""
    rows = []
    for model in models:
        backends = {name: open_backend(model, "openvino", name) for name in ("fp32", "bf16", "int8")}
        shape = TIMED_BATCHES[model.stem.partition("_")[0]]
        batches = [np.random.default_rng(0).integers(0, 256, shape, np.uint8)] * 12
        best_ms = dict.fromkeys(backends, np.inf)
        for name in list(backends) * 15:
            start = time.perf_counter()
            count = sum(1 for _ in backends[name].infer(batches))
            best_ms[name] = min(best_ms[name], (time.perf_counter() - start) * 1000 / count)
        rows.append(
            {
                "Model": model.stem,
                "Batch": " x ".join(map(str, shape[:3])),
                **{f"{name} ms": figure(ms, 2) for name, ms in best_ms.items()},
                "int8 against bf16": f"{best_ms['bf16'] / best_ms['int8']:.2f}x",
            }
        )
    return table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help=f"holds the COCO files {', '.join(SETS)}")
    parser.add_argument("--preset", choices=PRESETS, default="balanced")
    parser.add_argument("--row", action="append", choices=[*ROWS, "speed"], help="repeatable (default: all)")
    args = parser.parse_args()

    models = [bundled_model(name) for name in PRESETS[args.preset].models]
    wanted = args.row or [*ROWS, "speed"]
    if precisions := [name for name in wanted if name in ROWS]:
        print(accuracy_table(models, args.preset, args.folder, precisions), end="\n\n", flush=True)
    if "speed" in wanted:
        print(speed_table(models))


if __name__ == "__main__":
    main()
