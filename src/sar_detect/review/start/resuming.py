"""The steps that finish what was begun outside the app, with the options that it was begun with."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, Mapping

from sar_detect.mission.plan import Step
from sar_detect.mission.runs import Runs
from sar_detect.runtime.presets import PRESETS
from sar_detect.store.identity import stored_path

_AS_NAMED = ("preset", "min_score", "sensor", "precision", "fusion", "frame_px", "dense")
_POSITIONS = {
    "dem_datum": "dem_datum",
    "height": "height_m",
    "pitch": "pitch_deg",
    "heading": "heading_deg",
    "fov": "fov_deg",
    "trust_tags": "trust_tags",
}


def steps_to_finish(runs: Runs) -> Iterator[Step]:
    for run in runs.to_finish:
        paths = [file.path for file in run.files] or [run.inputs]  # release 0.1.0 noted no paths
        yield Step(f"Searching what is left of {run.inputs}", paths, _options(runs.settings.get(run.id, {})))
    if runs.adding:
        yield Step(f"Looking for {', '.join(runs.adding)}", options=colour_options(runs.adding))


def colour_options(colours: Iterable[str]) -> list[str]:
    return [f"--colour={colour}" for colour in colours]


def _options(settings: Mapping[str, Any]) -> list[str]:
    geo, given = settings.get("geo") or {}, settings.get("given") or {}
    dem, engines = geo.get("dem") or [], given.get("engines") or []
    tiles = [dem] if isinstance(dem, str) else [path for path, _ in dem]  # release 0.1.0 took one
    preset, views = PRESETS.get(settings.get("preset", "")), settings.get("plain_views", ())
    has_own_views = preset and (tuple(settings["views"]), tuple(views)) != (preset.views, preset.plain_views)
    pairs = [
        *((name, settings.get(name)) for name in _AS_NAMED),
        *((name, geo.get(key)) for name, key in _POSITIONS.items()),
        *((name, given.get(name)) for name in ("again", "reset_positions")),
        *(("dem", stored_path(path)) for path in tiles),
        *(("engine", stored_path(path)) for path in engines),
        *(("class", name) for name in settings.get("classes", ()) if engines),
        *(("weight", weight) for weight in settings.get("weights") or ()),
        ("person_px", "-".join(map(str, settings.get("person_px") or ())) or None),
        ("views", ",".join(views) if has_own_views else None),
    ]
    options = [
        f"--{name.replace('_', '-')}" + f"={value}" * (value is not True)
        for name, value in pairs
        if value is not None and value is not False
    ]
    takeoff = ["--takeoff", *(f"{at:.10f}" for at in geo["takeoff"])] if geo.get("takeoff") else []
    return options + takeoff + colour_options(settings.get("colours", ()))
