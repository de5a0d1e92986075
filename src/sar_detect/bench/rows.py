"""What is timed: our presets, the paper's Table 7, and a few rows that fill its gaps."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Mapping, Sequence

from sar_detect.models.bundle import THERMAL_MODELS, bundled_model
from sar_detect.runtime.presets import PRESETS

METHODS = ("preset", "baseline", "tta", "ensemble", "wbf", "batch", "precision")
PAPER_DEVICES = ("tx2", "xavier-nx", "v100")
PAPER_PX = 1536
THERMAL_WH = (640, 512)


@dataclass(frozen=True)
class Row:
    method: str
    models: tuple[str | Path, ...]  # files, or sizes of the paper's network to run with random weights
    batch: int | None = None
    frame_px: int | None = None
    precision: str | None = None
    preset: str = "paper"
    is_thermal: bool = False  # the bundled thermal model's own row
    paper_ms: Mapping[str, float] = field(default_factory=dict, compare=False)  # a frame's time, by device

    @property
    def has_random_weights(self) -> bool:
        return isinstance(self.models[0], str)

    @property
    def has_tta(self) -> bool:
        return self.method in ("tta", "ensemble", "wbf")

    @property
    def name(self) -> str:
        if self.method == "preset":
            return "thermal" if self.is_thermal else f"preset {self.preset}"
        return {"tta": "TTA", "ensemble": "TTA+ensemble", "wbf": "TTA+ensemble+WBF"}.get(
            self.method, self.method
        )

    @property
    def model_names(self) -> str:
        return "+".join(Path(model).stem for model in self.models)


def _row(
    method: str, sizes: str, batch: int, frame_px: int, *paper_ms: float, precision: str | None = None
) -> Row:
    return Row(method, tuple(sizes), batch, frame_px, precision, paper_ms=dict(zip(PAPER_DEVICES, paper_ms)))


# The last three numbers are the paper's milliseconds. Rows without them are not in its table.
TABLE_7 = (
    _row("baseline", "s", 2, 1536, 283.4, 75.4, 10.1),
    _row("tta", "s", 2, 1600, 596.5, 148.6, 23.7),
    _row("tta", "s", 2, 1920, 612.3, 173.2, 27.8),
    _row("tta", "s", 2, 2400, 814.9, 246.5, 37.2),
    _row("tta", "s", 2, 3200, 1473.1, 522, 59.1),
    _row("ensemble", "sm", 2, 1536, 588.7, 139.5, 21.7),
    _row("ensemble", "sl", 2, 1536, 606.5, 166.9, 28.8),
    _row("ensemble", "sx", 2, 1536, 923.8, 304.7, 44.5),
    _row("ensemble", "sx", 2, 2400, 5129.6, 1508.9, 204.9),
    _row("ensemble", "sml", 2, 1536, 867.4, 272.9, 41.2),
    _row("ensemble", "smx", 2, 1536, 1369.5, 481.2, 57.6),
    _row("wbf", "sm", 1, 1536),
    _row("wbf", "sx", 2, 1536, 1583.7, 678.9, 62.1),
    _row("wbf", "sx", 2, 2400, 6492.3, 2225.1, 257.6),
    _row("wbf", "smx", 2, 1536, 1979.5, 611.2, 83.7),
    _row("wbf", "slx", 2, 1536, 2647, 806.3, 101.9),
    _row("batch", "s", 1, 1536),
    _row("batch", "s", 4, 1536, 219.1, 49.6, 7),
    _row("batch", "s", 8, 1536, 178.8, 33.4, 5.8),
    _row("precision", "s", 1, 1536, precision="fp32"),
    _row("precision", "s", 1, 1536, precision="fp16"),
    _row("precision", "s", 1, 1536, precision="int8"),
    _row("precision", "s", 4, 1536, 208.3, 47.4, 4.8, precision="fp16"),
    _row("precision", "s", 8, 1536, 171.2, 32, 4.2, precision="fp16"),
    _row("precision", "sx", 8, 2400, 3842.5, 1124.9, 166.5, precision="fp16"),
)


def choose_rows(engines: Sequence[Path], detectors: Sequence[Path], has_labels: bool) -> list[Row]:
    """A user's models take the place of the bundled ones, and the `detectors` among them of the paper's."""
    rows = [
        Row("preset", tuple(engines) or tuple(map(bundled_model, preset.models)), preset=name)
        for name, preset in PRESETS.items()
    ]
    if engines:
        return rows + _with_models(TABLE_7, detectors)
    rows.append(Row("preset", tuple(map(bundled_model, THERMAL_MODELS)), preset="balanced", is_thermal=True))
    if has_labels:  # random weights have no AP, so the bundled ones show what each method gains
        ladder = [
            _row("baseline", "s", 1, PAPER_PX),
            _row("tta", "s", 1, PAPER_PX),
            _row("ensemble", "sm", 1, PAPER_PX),
        ]
        rows += _with_models(ladder, [bundled_model(name) for name in PRESETS["paper"].models])
    return rows + list(TABLE_7)


def _with_models(rows: Sequence[Row], paths: Sequence[Path]) -> list[Row]:
    """The first model stands for a lone network, and all of them for an ensemble."""
    replaced = (
        replace(row, models=tuple(paths if len(row.models) > 1 else paths[:1]), paper_ms={})
        for row in rows
        if len(paths) >= min(len(row.models), 2)
    )
    return list(dict.fromkeys(replaced))
