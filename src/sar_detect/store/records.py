"""The lines of a results folder. msgspec reads these annotations at run time, so they keep to Python 3.8."""

import math
import zlib
from datetime import datetime
from typing import Any, Dict, List, Literal, Optional, Tuple, Union

import msgspec
import numpy as np
from msgspec import Struct, field

from sar_detect.detections import Detections
from sar_detect.geo.camera import Datum, Lens, Pose
from sar_detect.geo.grid import Grid
from sar_detect.geo.measurement import Hint, Measurement
from sar_detect.store.journal import Line

Status = Literal["searched", "partial", "skipped", "failed"]
Label = Literal["person", "clue", "not", "unsure"]
Box = Tuple[float, float, float, float]
Sensor = Literal["colour", "thermal"]
# The colour models, the thermal model, plain thermal contrast, the colour finder, and a reviewer's mark.
Finder = Literal["person", "thermal", "hotspot", "colour", "reviewer"]
CUT_CLEARANCE = 0.15  # a box nearer to the edge may show only part of somebody


class Sighting(Struct, omit_defaults=True, gc=False):
    """One box in one photo or frame."""

    box: Box  # x1, y1, x2, y2, in pixels of the upright, full-size picture
    score: float
    lat: Optional[float] = None
    lon: Optional[float] = None
    error_m: Optional[float] = None  # a 90% radius
    spread_m: Optional[Tuple[float, float, float]] = None  # for merging; see geo.projection.Position
    on_terrain: bool = False  # placed on an elevation model or on measured ground, not on level ground
    no_position: Optional[str] = None  # why lat and lon are absent
    track: Optional[int] = None  # in video, shared by the sightings of one person under one record id
    picture: Optional[str] = None  # relative to the results folder
    marked: bool = False  # drawn by a reviewer, not found by the detector
    id: str = ""  # what verdicts refer to; set by the record
    find: Optional[int] = None  # the number of the find in which the search put it
    also: Tuple[int, ...] = ()  # numbers that it had before its find merged with another
    colours: Optional[bytes] = None  # see mission.appearance, for both
    embedding: Optional[bytes] = None
    finder: Optional[Finder] = None  # the record fills it in for earlier releases
    matches: Optional[Dict[str, float]] = None  # how well it matches each wanted colour that it has, 0 to 1
    twin: Optional[str] = None  # the id of the same thing in the other sensor's photo
    size_m: Optional[float] = (
        None  # the square root of the box's area on the ground, where the scale is known
    )
    evidence: Optional[float] = None  # the score, weighed by the other photos that show its spot
    looks: int = 0  # how many those are

    @property
    def is_clue(self) -> bool:
        return self.finder == "colour"

    @property
    def colour(self) -> Optional[str]:
        """The wanted colour that it matches best. One with a name says more than "unusual"."""
        matches = self.matches
        return max(matches, key=lambda name: (name != "unusual", matches[name])) if matches else None


def boxes_of(sightings: List[Sighting]) -> np.ndarray:
    return np.reshape([sighting.box for sighting in sightings], (-1, 4))


class Mask(Struct, array_like=True, gc=False):
    """A coarse mask over a picture."""

    rows: int
    columns: int
    bits: bytes

    def __post_init__(self) -> None:
        try:
            is_whole = 0 < self.rows * self.columns <= 8 * len(zlib.decompress(self.bits))
        except zlib.error:
            is_whole = False
        if not is_whole:
            raise ValueError("the mask is damaged")

    @classmethod
    def of(cls, cells: np.ndarray) -> "Mask":
        return cls(cells.shape[0], cells.shape[1], zlib.compress(np.packbits(cells).tobytes()))

    @property
    def cells(self) -> np.ndarray:
        bits = np.unpackbits(np.frombuffer(zlib.decompress(self.bits), np.uint8))
        return bits[: self.rows * self.columns].reshape(self.rows, self.columns) > 0


class Placement(Struct, frozen=True, omit_defaults=True):
    """What a picture is placed with besides its tags. The fields are `mission.locating.Locator`'s options."""

    dem: Tuple[Tuple[str, str], ...] = ()  # the path and the content's id of each tile
    dem_datum: Optional[Datum] = None
    takeoff: Optional[Tuple[float, float]] = None
    height_m: Optional[float] = None
    pitch_deg: Optional[float] = None
    heading_deg: Optional[float] = None
    fov_deg: Optional[float] = None
    # Of a flight that may not have begun at `takeoff`: how much higher it did, and the error of that.
    takeoff_rise_m: Tuple[float, float] = (0.0, 0.0)
    trust_tags: Optional[bool] = None


class Record(Line, kw_only=True, tag_field="kind"):
    """One line of detections.jsonl. Its subclass says what it is about."""

    source: str  # as the user named it
    status: Status
    reason: Optional[str] = None  # for every status but "searched"
    path: Optional[str] = None  # absolute; where the file was last seen
    id: str = ""  # a digest of the file's content, or a name for one live session
    replaces: List[str] = field(default_factory=list)  # keys of failed records that this one makes good
    run: str = ""  # the run that searched it
    fingerprint: Optional[str] = None  # of the input that is dealt with once this line is written

    @property
    def key(self) -> str:
        """Of several lines with one key, the last counts."""
        return self.id or self.source

    @property
    def file_id(self) -> str:
        """What all the records of one file share."""
        return self.id

    @property
    def sightings(self) -> List[Sighting]:
        return []

    @property
    def was_searched(self) -> bool:
        """The detector was run on it, though perhaps it saw too little to count the ground as scanned."""
        return self.status in ("searched", "partial")


class FileRecord(Record, kw_only=True, tag="file"):
    """A file that was not searched as a picture, or a video that was not searched to its end."""


class GapRecord(Record, kw_only=True, tag="gap"):
    """A stretch of video that was not searched."""

    time_s: float
    end_s: Optional[float] = None  # without it, it lasted until the search ended

    @property
    def key(self) -> str:
        return f"{self.id or self.source}-t{self.time_s}"


class PictureRecord(Record, kw_only=True):
    width: Optional[int] = None
    height: Optional[int] = None
    detections: List[Sighting] = field(default_factory=list)
    weak: List[Sighting] = field(default_factory=list)  # candidates under the minimum score, for review
    person_px: Optional[Tuple[float, float]] = None  # the sizes searched
    unseen: Optional[Mask] = None  # the parts that would not show a person
    taken_at: Optional[str] = None  # ISO 8601, by the camera's clock
    aircraft: Optional[Pose] = None  # the camera's own place and angles, never a person's
    tagged: Optional[Pose] = (
        None  # the same as the tags give it, where `placement` or `measured` overrules them
    )
    lens: Optional[Lens] = None
    placement: Placement = Placement()
    measured: Optional[Measurement] = None  # by its overlap with other pictures
    hint: Optional[Hint] = None  # if it was not, from its neighbours that were
    ground: Optional[Literal["level", "terrain"]] = None  # "terrain" if measured, or all on a model
    footprint: Optional[str] = None  # the ground scanned, as WKT in longitude and latitude
    picture: Optional[str] = None  # kept whole, relative to the results folder
    sensor: Sensor = "colour"
    colours: Tuple[str, ...] = ()  # those that it has been searched for
    twins: List[str] = field(default_factory=list)  # keys of the other sensor's photos taken with it

    def __post_init__(self) -> None:
        if self.taken_at:
            datetime.fromisoformat(self.taken_at)  # its ValueError marks the line as damaged
        for sighting in self.sightings:
            sighting.id = sighting.id or self.sighting_id(sighting.box)
            sighting.finder = sighting.finder or "person"
            if abs(sighting.lat or 0) > 90 or abs(sighting.lon or 0) > 180:
                raise ValueError(f"{sighting.lat}, {sighting.lon} is no latitude and longitude")

    @property
    def sightings(self) -> List[Sighting]:
        return self.detections + self.weak

    @property
    def tagged_pose(self) -> Pose:
        return self.tagged or self.aircraft or Pose()

    @property
    def place(self) -> Optional[Tuple[float, float]]:
        """The latitude and longitude at which a map shows the picture itself."""
        return self.aircraft.fix if self.aircraft else None

    @property
    def view(self) -> str:
        """Two sightings in one view are two things."""
        return self.key

    def sighting_id(self, box: Box) -> str:
        return "{}-{:.0f}-{:.0f}-{:.0f}-{:.0f}".format(self.key, *box)

    def clearance(self, sighting: Sighting) -> float:
        """From a box to the picture's nearest edge, in lengths of the box."""
        left, top, right, bottom = sighting.box
        nearest_px = min(left, top, (self.width or math.inf) - right, (self.height or math.inf) - bottom)
        return nearest_px / max(right - left, bottom - top, 1)

    def add_fault(self, reason: Optional[str]) -> None:
        """Make it "partial", if there is a reason."""
        if reason and reason not in (self.reason or ""):
            self.status, self.reason = "partial", f"{self.reason}; {reason}" if self.reason else reason

    def add_detections(self, detections: Detections, min_score: float) -> List[Sighting]:
        """Those at `min_score` or over go to `detections`, and the rest to `weak`. Returns all, in order."""
        is_strong = (detections.scores >= min_score).tolist()
        boxes, added = detections.xyxy.astype(float).round(1).tolist(), []
        for box, score, strong in zip(boxes, detections.scores.tolist(), is_strong):
            added.append(Sighting(tuple(box), round(score, 4), id=self.sighting_id(box), finder="person"))
            (self.detections if strong else self.weak).append(added[-1])
        return added

    def promote(self, sighting: Sighting) -> None:
        """Make a weak candidate a detection, on other evidence than its score."""
        if any(each is sighting for each in self.weak):
            self.weak = [each for each in self.weak if each is not sighting]
            self.detections.append(sighting)


class PhotoRecord(PictureRecord, kw_only=True, tag="photo"):
    pass


class FrameRecord(PictureRecord, kw_only=True, tag="frame"):
    frame: int
    time_s: float
    still_since_s: Optional[float] = None  # the time of an earlier frame that shows the very same ground
    evidence: Dict[int, float] = field(default_factory=dict)  # by track, where this frame changed it
    dropped: int = 0  # live frames passed over since the one searched before
    age_ms: Optional[int] = None  # from a live frame's arrival to its result

    @property
    def key(self) -> str:
        return f"{self.id or self.source}-f{self.frame}"


class WindowRecord(PictureRecord, kw_only=True, tag="window"):
    """A part of an orthomosaic. Its id is the file's, then a dash and its place."""

    rect: Tuple[int, int, int, int]  # in the mosaic's pixels, of which the picture may be a resized copy
    own: Box  # the part of the picture that it answers for; its neighbours have the rest
    grid: Optional[Grid] = None  # absent if the file does not say where on Earth it is
    blank: Optional[Mask] = None  # where the file holds no picture

    @property
    def file_id(self) -> str:
        return self.id.partition("-")[0]

    @property
    def place(self) -> Optional[Tuple[float, float]]:
        return self.grid.middle if self.grid else None

    @property
    def view(self) -> str:
        return self.file_id

    @property
    def part(self) -> str:
        """Words that follow the file's name."""
        return "from pixel {}, {}".format(*self.rect[:2])


class _Head(Struct):
    kind: Optional[str] = None
    frame: Optional[int] = None
    time_s: Optional[float] = None
    status: Optional[str] = None
    width: Optional[int] = None
    aircraft: Any = None


_RECORDS = msgspec.json.Decoder(Union[FileRecord, GapRecord, PhotoRecord, FrameRecord, WindowRecord])


def decode_record(text: bytes, first_placement: Placement) -> Record:
    """Lines of release 0.1.0 name no kind, and were all placed with their folder's `first_placement`."""
    if text.startswith(b'{"kind":') or (head := msgspec.json.decode(text, type=_Head)).kind:
        return _RECORDS.decode(text)
    if head.frame is None and head.time_s is not None:
        return msgspec.json.decode(text, type=GapRecord)
    if head.status in ("failed", "skipped") and (head.frame, head.width, head.aircraft) == (None,) * 3:
        return msgspec.json.decode(text, type=FileRecord)
    record: PictureRecord = msgspec.json.decode(text, type=PhotoRecord if head.frame is None else FrameRecord)
    record.placement = first_placement
    return record


class Input(Struct, array_like=True, gc=False):
    """A file as it was noted before its search."""

    path: str
    size: int
    id: str  # of its record, if it cannot be searched
    fingerprint: str
    replaces: Tuple[str, ...] = ()  # the fingerprints that the same file had before it was repaired


class Run(Line, kw_only=True):
    """One line of searches.jsonl: the start of a run, or its end."""

    inputs: str  # as the user named them
    id: str = ""
    settings: Dict[str, Any] = field(default_factory=dict)
    files: List[Input] = field(default_factory=list)
    sizes: Dict[str, List[int]] = field(default_factory=dict)  # by name; release 0.1.0 noted no more
    finished: bool = False


class Move(Line):
    id: str
    path: str


class Alert(Line, kw_only=True):
    """One line of alerts.jsonl. A later alert with the same number replaces an earlier one."""

    number: int  # that of its find
    revision: int
    unix_s: float
    score: float  # the track's evidence
    lat: Optional[float] = None
    lon: Optional[float] = None
    error_m: Optional[float] = None
    ground: Optional[Literal["level", "terrain"]] = None  # on which the position and its radius rest
    no_position: Optional[str] = None
    aircraft_lat: Optional[float] = None
    aircraft_lon: Optional[float] = None
    id: str  # of the live session
    track: int
    frame: Optional[int] = None
    time_s: Optional[float] = None
    box: Box
    picture: Optional[str] = None
    finder: Optional[Finder] = None
    colour: Optional[str] = None  # the wanted colour that it matches best
