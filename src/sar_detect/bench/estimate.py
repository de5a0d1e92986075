"""Projections for a device that is not at hand, from FLOPs and the paper's times."""

from __future__ import annotations

from typing import Any, Sequence

from sar_detect.bench.report import row_cells, row_json
from sar_detect.bench.row_setup import RowSetup, expected_gflops, gflops_of
from sar_detect.bench.rows import PAPER_PX, TABLE_7, Row
from sar_detect.errors import UsageError
from sar_detect.evaluation.tables import figure, table

# Dense fp16 on the GPU alone, worked out from tensor cores and clocks.
XAVIER_NX_TFLOPS, ORIN_NX_TFLOPS, AGX_ORIN_TFLOPS = 6.8, 15, 43


def estimate(rows: Sequence[Row], row_setup: RowSetup, device: str) -> tuple[str, dict[str, Any]]:
    """As text and as JSON. Nothing is timed; a preset runs once, to count its FLOPs."""
    least, most, method = _ms_a_gflop(device)
    cells, entries = [], []
    for row in rows:
        if row.precision and not row.paper_ms:  # the method knows nothing of precision
            continue
        gflops, paper_ms = expected_gflops(row) or _counted_gflops(row, row_setup), row.paper_ms.get(device)
        range_ms = [round(gflops * least, 1), round(gflops * most, 1)]
        figures = {
            "precision": row.precision,
            "gflops": gflops,
            "estimated_ms": range_ms,
            "paper_ms": paper_ms,
        }
        entries.append({**row_json(row), **figures})
        cells.append(
            {
                **row_cells(row),
                "Precision": row.precision,
                "GFLOPs": figure(gflops, 0),
                "ESTIMATED ms a frame": " to ".join(figure(ms, 0) for ms in range_ms),
                "Paper's ms": figure(paper_ms, 1),
            }
        )
    text = f"ESTIMATE for {device}: nothing here was measured on one.\n\n{table(cells)}\n\nMethod: {method}"
    return text, {"estimate": True, "method": method, "rows": entries}


def _counted_gflops(row: Row, row_setup: RowSetup) -> float:
    with row_setup.open(row) as detector:
        gflops = gflops_of(row, detector.search(row_setup.frames(row, detector.sensor)[0]).model_pixels)
    if gflops is None:
        raise UsageError("an estimate counts FLOPs in ONNX files: give the model, not its engine")
    return gflops


def _ms_a_gflop(device: str) -> tuple[float, float, str]:
    """The least and the most, and how they were reached."""
    measured_on = "xavier-nx" if device == "orin" else device
    # The paper does not say which views its TTA has, so only these rows have a known cost.
    plain = [row for row in TABLE_7 if row.paper_ms and row.models == ("s",) and not row.has_tta]
    times_ms, gflops = [row.paper_ms[measured_on] for row in plain], expected_gflops(plain[0]) or 1
    least, most = min(times_ms) / gflops, max(times_ms) / gflops
    method = (
        f"Each row's FLOPs at the paper's rate on {measured_on}, where its network s at {PAPER_PX} px "
        f"({gflops:.0f} GFLOPs) took {min(times_ms):g} to {max(times_ms):g} ms a frame."
    )
    if device == "orin":
        least, most = least * XAVIER_NX_TFLOPS / AGX_ORIN_TFLOPS, most * XAVIER_NX_TFLOPS / ORIN_NX_TFLOPS
        method += (
            f" That is scaled by peak fp16 rates, from its {XAVIER_NX_TFLOPS} TFLOPS to the {ORIN_NX_TFLOPS} "
            f"of an Orin NX and the {AGX_ORIN_TFLOPS} of an AGX Orin."
        )
    limits = (
        " It leaves out JPEG decoding, and flatters the presets, whose small networks keep a GPU less busy."
    )
    return least, most, method + limits
