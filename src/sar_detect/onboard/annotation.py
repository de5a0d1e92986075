"""The frames that were searched, with their finds marked: drawn once, for every screen that shows them."""

from __future__ import annotations

import logging
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from queue import Empty, Full, Queue
from threading import Event
from typing import Any, Iterator, Protocol, Sequence, Tuple, TypeVar

import av
import cv2
import numpy as np

from sar_detect.onboard.recorder import Recorder
from sar_detect.sources.background import Background
from sar_detect.sources.frames import explain
from sar_detect.store.records import Box

_Picture = Tuple[float, np.ndarray, Sequence[Tuple[Box, str]], str]  # time, RGB, marks and caption
Item = TypeVar("Item")

_MARK_RGB = (255, 214, 10)
_MOST_SIDE_PX, _MARGIN_PX = 1280, 5
_MILLISECOND = Fraction(1, 1000)
# A fragmented MP4 plays up to wherever a power cut ends it.
_MP4_OPTIONS = {"movflags": "empty_moov+default_base_moof", "frag_duration": "500000", "flush_packets": "1"}
_X264_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "26"}


class Screen(Protocol):
    @property
    def is_wanted(self) -> bool:
        """Whether it would take a frame now."""

    @property
    def failure(self) -> str | None:
        """For the heartbeats."""

    def show(self, time_s: float, rgb: np.ndarray) -> None:
        """It must neither block nor write to `rgb`, which the other screens have too."""


class AnnotatedVideo(Background):
    """Draws on a thread of its own, and leaves frames out sooner than slow the search."""

    def __init__(self, screens: Sequence[Screen]) -> None:
        super().__init__("annotated video", patience_s=1)
        self._screens = screens
        self._waiting: Queue[_Picture] = Queue(2)
        self._size_wh: tuple[int, int] | None = None

    @property
    def failure(self) -> str | None:
        return self.mishap or next(filter(None, (screen.failure for screen in self._screens)), None)

    def add(
        self, time_s: float, rgb: np.ndarray, marks: Sequence[tuple[Box, str]], caption: str = ""
    ) -> None:
        self._size_wh = _shown_size_wh(rgb)
        if any(screen.is_wanted for screen in self._screens):
            _offer(self._waiting, (time_s, rgb, marks, caption))

    def add_gap(self, time_s: float, reason: str) -> None:
        """Or players would go on showing the last frame, as if that ground were being watched."""
        if self._size_wh:
            self.add(time_s, np.zeros((*self._size_wh[::-1], 3), np.uint8), [], f"NOT SEARCHING: {reason}")

    def _work(self) -> None:
        for time_s, rgb, marks, caption in _until_stopped(self._waiting, self._stop):
            picture = _draw(rgb, marks, caption)
            for screen in self._screens:
                if screen.is_wanted:
                    screen.show(time_s, picture)


class VideoFile(Background):
    """A screen that writes an MP4, on its own thread, so that a slow disk holds up no other."""

    def __init__(self, path: Path, recorder: Recorder) -> None:
        super().__init__("video file", patience_s=3)
        self.failure: str | None = None
        self._path, self._recorder = path, recorder
        self._waiting: Queue[tuple[float, np.ndarray]] = Queue(2)

    @property
    def is_wanted(self) -> bool:
        return self._recorder.has_room_for_large_files and self.failure is None

    def show(self, time_s: float, rgb: np.ndarray) -> None:
        _offer(self._waiting, (time_s, rgb))

    def _work(self) -> None:
        try:
            with av.open(str(self._path.absolute()), "w", options=_MP4_OPTIONS) as container:
                stream, last_pts = None, -1
                for time_s, rgb in _until_stopped(self._waiting, self._stop):
                    stream = stream or add_h264(container, _shown_size_wh(rgb), _MILLISECOND, g="30")
                    frame = video_frame(cv2.resize(rgb, (stream.width, stream.height)))
                    frame.pts = last_pts = max(round(time_s / _MILLISECOND), last_pts + 1)
                    frame.time_base = _MILLISECOND
                    container.mux(stream.encode(frame))
                    self._recorder.count_growth(self._path)
        except Exception as error:  # starting again would write over the file, and the search can do without
            self.failure = "annotated video stopped"
            logging.getLogger(__name__).warning("the annotated video stopped (%s)", explain(error))


def add_h264(container: Any, size_wh: tuple[int, int], time_base: Fraction, **options: str) -> Any:
    stream = container.add_stream("libx264", rate=15, options={**_X264_OPTIONS, **options})
    stream.width, stream.height = size_wh
    stream.codec_context.time_base = time_base
    stream.codec_context.colorspace = 6  # BT.601, by which OpenCV converts from RGB
    return stream


def video_frame(rgb: np.ndarray) -> av.VideoFrame:
    yuv: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    return av.VideoFrame.from_ndarray(yuv, format="yuv420p")


def put_text(rgb: np.ndarray, text: str, origin_xy: tuple[int, int], scale: float = 0.6) -> None:
    """On a dark plate, so that it shows on snow and sand."""
    if text:
        (x, y), ((width, height), _) = origin_xy, cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 2)
        cv2.rectangle(rgb, (x - 2, y - height - 2), (x + width + 2, y + 4), (0, 0, 0), cv2.FILLED)
        cv2.putText(rgb, text, origin_xy, cv2.FONT_HERSHEY_SIMPLEX, scale, _MARK_RGB, 2, cv2.LINE_AA)


def _offer(queue: Queue[Item], item: Item) -> None:
    """The oldest gives way, since the newest may be the last for a long time."""
    if queue.full():
        with suppress(Empty):
            queue.get_nowait()
    with suppress(Full):
        queue.put_nowait(item)


def _until_stopped(queue: Queue[Item], stop: Event) -> Iterator[Item]:
    while not (stop.is_set() and queue.empty()):
        with suppress(Empty):
            yield queue.get(timeout=0.1)


def _shown_size_wh(rgb: np.ndarray) -> tuple[int, int]:
    scale = min(1, _MOST_SIDE_PX / max(rgb.shape))
    height, width = (2 * max(round(side * scale / 2), 1) for side in rgb.shape[:2])
    return width, height


def _draw(rgb: np.ndarray, marks: Sequence[tuple[Box, str]], caption: str) -> np.ndarray:
    size_wh = _shown_size_wh(rgb)
    picture = cv2.resize(rgb, size_wh)
    labels = [(caption, (12, 32))]
    for box, label in marks:
        corners = np.reshape(box, (2, 2)) * size_wh / rgb.shape[1::-1] + [[-_MARGIN_PX], [_MARGIN_PX]]
        (left, top), (right, bottom) = corners.astype(int).tolist()
        cv2.rectangle(picture, (left, top), (right, bottom), _MARK_RGB, 2)
        labels.append((label, (left, max(top - 6, 16))))
    for text, origin in labels:
        put_text(picture, text, origin)
    return picture
