"""Compressed video to frames that know whether they are damaged. Recorded and live video share this."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

DAMAGED, FROZEN = "the picture is damaged", "the picture is frozen"
LONGEST_PAUSE_S = 0.5  # between a file's frames, or before its stated end; more means that some are missing
# A failing card returns sectors of zeros. These codecs never write such a run, yet may decode one in silence.
_NO_ZERO_RUNS, _SECTOR = ("h264", "hevc"), bytes(500)
_THUMBNAIL_PX = 400  # its longer side is from this to twice this
_PLAIN_LUMA = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "nv12")
_BT709, _UNSPECIFIED, _FULL_RANGE = 1, 2, 2  # FFmpeg's AVColorSpace and AVColorRange


@dataclass(eq=False)
class Frame:
    """One upright picture. Most frames are never searched, so pixels are converted only when asked for."""

    picture: av.VideoFrame
    quarter_turns: int  # anticlockwise, to stand it upright
    damaged: bool
    number: int = 0
    time_s: float = 0.0
    # Set by a `FreezeWatch`.
    frozen: bool = False
    still_since_s: float | None = None  # the time of an earlier frame that shows the very same ground

    @property
    def fault(self) -> str | None:
        """Why it scans no ground, whatever it shows."""
        return DAMAGED if self.damaged else FROZEN if self.frozen else None

    @property
    def stored_wh(self) -> tuple[int, int]:
        return self.picture.width, self.picture.height

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.stored_wh[::-1] if self.quarter_turns % 2 else self.stored_wh

    @cached_property
    def rgb(self) -> np.ndarray:
        picture = self.picture
        is_hd = picture.colorspace == _BT709 or (picture.colorspace == _UNSPECIFIED and picture.height >= 720)
        is_full = picture.color_range == _FULL_RANGE or picture.format.name.startswith("yuvj")
        # PyAV 12 heeds the colour space only when it is told all of this.
        converted = VideoReformatter().reformat(
            picture,
            format="rgb24",
            src_colorspace=Colorspace.ITU709 if is_hd else Colorspace.ITU601,
            dst_colorspace=Colorspace.ITU601,
            src_color_range="JPEG" if is_full else "MPEG",
            dst_color_range="JPEG",
        )
        return np.ascontiguousarray(np.rot90(converted.to_ndarray(), self.quarter_turns))

    @cached_property
    def thumbnail(self) -> np.ndarray:
        """Small and grey, for measuring motion."""
        picture = self.picture
        if picture.format.name not in _PLAIN_LUMA:
            picture = VideoReformatter().reformat(picture, format="gray")
        plane: Any = picture.planes[0]
        rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
        luma: np.ndarray = rows[: picture.height, : picture.width]
        # Halving is OpenCV's quickest resize.
        while max(luma.shape) >= 2 * _THUMBNAIL_PX and min(luma.shape) > 1:
            luma = cv2.resize(luma, (luma.shape[1] // 2, luma.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
        return np.rot90(luma, self.quarter_turns).copy()


class Decoder:
    """Decoders paper over lost data, and the damage spreads until the next key frame. This follows it."""

    def __init__(self, stream: av.video.stream.VideoStream, frame_threads: bool) -> None:
        self._codec = stream.codec_context
        # Slice threads would switch off H.264's reports of damage; frame threads delay each picture.
        self._codec.thread_type = "FRAME"
        self._codec.thread_count = 0 if frame_threads else 1
        if self._codec.name == "hevc":  # it flags no frame as damaged, so have it refuse them
            self._codec.options = {"err_detect": "explode"}
        self._stream_rotation_deg = getattr(stream, "side_data", {}).get("DISPLAYMATRIX", 0)  # PyAV 12
        self._damage_pts: int | None = None
        self.is_damaged = False

    def decode(self, packet: av.Packet) -> list[Frame]:
        if packet.is_corrupt or (self._codec.name in _NO_ZERO_RUNS and _SECTOR in bytes(packet).strip(b"\0")):
            self.note_loss(packet.pts)
        elif packet.is_keyframe and (packet.pts or 0) < (
            self._damage_pts or 0
        ):  # the clock has started again
            self._damage_pts = None
        try:
            return [self._frame(picture) for picture in self._codec.decode(packet)]
        except av.FFmpegError:
            self.note_loss(packet.pts)
            return []

    def note_loss(self, pts: int | None) -> None:
        """Distrust all pictures until a key frame after `pts`."""
        self.is_damaged, self._damage_pts = True, pts

    def _frame(self, picture: av.VideoFrame) -> Frame:
        if picture.is_corrupt:
            self.note_loss(picture.pts)
        elif self.is_damaged and picture.key_frame:
            pts, damage_pts = picture.pts, self._damage_pts
            self.is_damaged = pts is not None and damage_pts is not None and pts <= damage_pts
            self._damage_pts = None  # so that a clock that restarts cannot leave it damaged for good
        rotation_deg = getattr(picture, "rotation", self._stream_rotation_deg)
        return Frame(picture, round(rotation_deg / 90) % 4, self.is_damaged)


def video_stream(container: av.container.InputContainer) -> av.video.stream.VideoStream:
    """The largest picture, since cameras add previews. Raises ValueError if there is none."""
    streams = [stream for stream in container.streams.video if stream.codec_context is not None]
    if not streams:
        raise ValueError("it holds no video that can be decoded")
    return max(streams, key=_rank)


def _rank(stream: av.video.stream.VideoStream) -> tuple[bool, int, int]:
    codec = stream.codec_context
    is_cover = codec.name in ("mjpeg", "png") and not stream.average_rate  # it may be the larger
    return not is_cover, codec.width * codec.height, stream.frames


def explain(error: Exception) -> str:
    """FFmpeg's errors end with the address, which may hold a password; this leaves it out."""
    text = str(getattr(error, "strerror", None) or error)
    return text[:1].lower() + text[1:]
