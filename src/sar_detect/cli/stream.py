"""`sar-detect stream`, and the checks of `doctor --preflight`, which set up the same parts."""

from __future__ import annotations

import argparse
import faulthandler
import math
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Callable, Iterator

from sar_detect.checks import Check
from sar_detect.cli.detector_options import detector_from
from sar_detect.cli.geo_options import locator_from
from sar_detect.cli.stream_options import add_stream_arguments, with_config
from sar_detect.errors import SarError

if TYPE_CHECKING:
    from sar_detect.onboard.navigation import Navigation
    from sar_detect.onboard.outbox import Destination
    from sar_detect.onboard.search import LiveSearch
    from sar_detect.sources.background import Background, Self

add_arguments = add_stream_arguments

_STARTING_S, _TURN_S = 300, 60  # after which a program that has not come round is stuck
_STDERR = 2


class _Watchdog:
    """Ends a program that hangs where the search cannot notice, so that its service starts it again.

    That is while a device is opened or closed, or in a call that holds Python's lock, which faulthandler's
    timer does not need.
    """

    def __enter__(self) -> _Watchdog:
        self._fed_s = -math.inf
        faulthandler.dump_traceback_later(_STARTING_S, file=_STDERR, exit=True)
        return self

    def __exit__(self, *_: object) -> None:
        faulthandler.cancel_dump_traceback_later()

    def feed(self) -> None:
        if time.monotonic() - self._fed_s > 1:  # each call starts a thread
            self._fed_s = time.monotonic()
            faulthandler.dump_traceback_later(_TURN_S, file=_STDERR, exit=True)


def main(args: argparse.Namespace) -> int:
    stop = threading.Event()
    handlers = {kind: signal.signal(kind, lambda *_: stop.set()) for kind in (signal.SIGTERM, signal.SIGINT)}
    try:
        with _Watchdog() as watchdog:
            return _stream(with_config(args), stop, watchdog.feed)
    finally:
        for kind, handler in handlers.items():
            signal.signal(kind, handler)


def _stream(args: argparse.Namespace, stop: threading.Event, on_turn: Callable[[], None]) -> int:
    from sar_detect.onboard.alerts import default_alert_score
    from sar_detect.onboard.annotation import AnnotatedVideo, Screen, VideoFile
    from sar_detect.onboard.destinations import JsonLines, StatusLine
    from sar_detect.onboard.ground_video import GroundVideo
    from sar_detect.onboard.outbox import Outbox
    from sar_detect.onboard.page_screen import PageScreen
    from sar_detect.onboard.recorder import Recorder
    from sar_detect.onboard.search import LiveSearch

    locator = locator_from(args)
    with ExitStack() as stack:
        navigation, links, threads = _connect(args, stack)
        search = LiveSearch(navigation, locator, on_turn)
        stack.push(lambda _, error, __: _exit_if_hung(search, error))
        # The heartbeats start before anything that is slow, or may fail.
        destinations: list[Destination] = [StatusLine(links), *links, *[JsonLines()] * args.alert_json]
        outboxes = [stack.enter_context(Outbox(destination, search.health)) for destination in destinations]
        search.watch(*threads, *outboxes)
        detector = detector_from(args)
        stack.callback(lambda: None if search.is_hung else detector.close())
        recorder = stack.enter_context(Recorder(args.out, args.max_disk_gb * 1e9))
        screens: list[Screen] = [link.screen for link in links if isinstance(link, GroundVideo)]
        screens.append(stack.enter_context(PageScreen(args.out, search.health)))
        if args.annotate:
            screens.append(stack.enter_context(VideoFile(args.out / f"{search.id}.mp4", recorder)))
        video = stack.enter_context(AnnotatedVideo(screens))
        least = args.alert_score or default_alert_score(detector)
        print(f"Alerts go out from a score of {least:g}.", file=sys.stderr)
        search.run(detector, recorder, [outbox.post for outbox in outboxes], stop, video, least, args.colour)
    print(
        f"\nFrames searched: {search.searched}, failed: {search.failed}, dropped: {search.dropped}. "
        f"Gaps, NOT searched: {search.gaps}. Alerts: {search.alerts}. "
        f"Weaker finds, to review: {search.weaker_finds}.\n"
        f"Results: {args.out}{f' ({recorder.failure})' if recorder.failure else ''}",
        file=sys.stderr,
    )
    # A live signal comes and goes, and a search that outlasts that has not failed.
    has_holes = navigation.camera.has_ended and (search.gaps or search.failed)
    return 1 if not search.searched or recorder.failure or has_holes else 0


def _exit_if_hung(search: LiveSearch, error: BaseException | None) -> None:
    """An ordinary exit waits for every thread of a pool, and then has the runtimes free the device."""
    if search.is_hung:
        print(f"\nsar-detect stream: {error}", file=sys.stderr, flush=True)
        os._exit(1)


def preflight(args: argparse.Namespace) -> Iterator[Check]:
    from sar_detect.onboard import preflight as trials
    from sar_detect.onboard.link_checks import check_mavlink
    from sar_detect.sources.mavlink import MavlinkLink

    args = with_config(args)
    locator = locator_from(args)
    with ExitStack() as stack:
        navigation, links, threads = _connect(args, stack)
        check, frame = trials.check_camera(stack.enter_context(navigation.camera), args.sensor)
        yield check
        yield trials.check_telemetry(navigation, locator)
        try:
            with detector_from(args) as detector:
                yield trials.check_engine(detector, frame)
        except SarError as error:
            yield Check("engine", str(error), "problem")
        try:
            yield trials.check_disk(args.out, args.max_disk_gb * 1e9)
        except (SarError, OSError) as error:
            yield Check("disk", str(error), "problem")
        yield from map(trials.check_link, links)
        yield from check_mavlink(thread for thread in threads if isinstance(thread, MavlinkLink))
        if not links:
            yield Check(
                "link", "no alert reaches the ground", "warning", "give --alert-mavlink or --alert-cot"
            )


def _connect(
    args: argparse.Namespace, stack: ExitStack
) -> tuple[Navigation, list[Destination], list[Background]]:
    """The camera, not yet started, with its telemetry; the links to the ground; and the threads of both."""
    from sar_detect.onboard.cot import CursorOnTarget, cot_channel
    from sar_detect.onboard.destinations import StatusText
    from sar_detect.onboard.ground_video import GroundVideo
    from sar_detect.onboard.navigation import Navigation
    from sar_detect.sources.mavlink import MavlinkLink
    from sar_detect.sources.mavlink_reports import Wanted

    threads: list[Background] = []

    def start(thread: Self) -> Self:
        threads.append(stack.enter_context(thread))
        return thread

    mount = args.mount and tuple(args.mount)
    wanted = Wanted.of(args.mavlink_system, args.mavlink_camera, knows_fov=bool(args.fov))
    navigation = Navigation.of(
        args.source, args.telemetry, args.telemetry_offset, args.video_delay, mount, wanted
    )
    autopilot = navigation.autopilot and start(navigation.autopilot)
    links: list[Destination] = []
    if autopilot and args.alert_mavlink and autopilot.channel.has_name(args.alert_mavlink):
        links.append(StatusText(autopilot))
    elif args.alert_mavlink:
        link = MavlinkLink(args.alert_mavlink, requests_rates=False, wanted=wanted, beside=autopilot)
        links.append(StatusText(start(link)))
    pictures = None if args.alert_text_only else args.out
    if args.alert_cot:
        links.append(CursorOnTarget(start(cot_channel(args.alert_cot)), args.callsign, pictures))
    if args.video_out:
        links.append(start(GroundVideo(args.video_out, args.video_kbps, pictures, args.source)))
    return navigation, links, threads
