"""The live search inside another program."""

from __future__ import annotations

import os
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Callable, Iterable

from sar_detect.colour.names import parse_colours
from sar_detect.detector import Detector
from sar_detect.errors import SarError, UsageError
from sar_detect.mission.locating import Locator
from sar_detect.onboard.alerts import Health
from sar_detect.onboard.annotation import AnnotatedVideo
from sar_detect.onboard.destinations import Callbacks
from sar_detect.onboard.navigation import Navigation
from sar_detect.onboard.outbox import Outbox
from sar_detect.onboard.page_screen import PageScreen
from sar_detect.onboard.recorder import Recorder
from sar_detect.onboard.search import LiveSearch
from sar_detect.sources.mavlink_reports import Wanted
from sar_detect.sources.telemetry import Angles
from sar_detect.store.records import Alert


def search_live(
    source: str | os.PathLike,
    folder: str | os.PathLike,
    on_alert: Callable[[Alert], object],
    detector: Detector | None = None,
    locator: Locator | None = None,
    *,
    on_health: Callable[[Health], object] = lambda _: None,
    stop: threading.Event | None = None,
    telemetry: str | None = None,
    telemetry_offset_s: float | None = None,
    video_delay_s: float = 0.0,
    mount: Angles | None = None,
    mavlink_system: int | None = None,
    mavlink_camera: int | None = None,
    alert_score: float | None = None,
    max_disk_gb: float = 10.0,
    colours: str | Iterable[str] = (),
) -> None:
    """Search until `stop` is set or a file ends, as `sar-detect stream` does. See docs/api.md."""
    colours = parse_colours(colours)
    locator = locator or Locator()
    wanted = Wanted.of(mavlink_system, mavlink_camera, knows_fov=locator.placement.fov_deg is not None)
    navigation = Navigation.of(os.fspath(source), telemetry, telemetry_offset_s, video_delay_s, mount, wanted)
    search = LiveSearch(navigation, locator)
    with ExitStack() as stack:
        outbox = stack.enter_context(Outbox(Callbacks(on_alert, on_health), search.health))
        search.watch(outbox, *[stack.enter_context(navigation.autopilot)] if navigation.autopilot else [])
        if detector is None:
            detector = own = Detector(preset="live")
            stack.callback(lambda: None if search.is_hung else own.close())
        if alert_score is not None and not detector.min_score <= alert_score < 1:
            raise UsageError(
                f"the alert score must be from {detector.min_score:g} to under 1, not {alert_score:g}"
            )
        recorder = stack.enter_context(Recorder(Path(folder), max_disk_gb * 1e9))
        page = stack.enter_context(PageScreen(Path(folder), search.health))
        video = stack.enter_context(AnnotatedVideo([page]))
        search.run(detector, recorder, [outbox.post], stop or threading.Event(), video, alert_score, colours)
    if recorder.failure:
        raise SarError(f"the results in {folder} are not whole: {recorder.failure}")
