"""Puts pictures on the ground: the aircraft's place, each sighting's position and the ground scanned."""

from __future__ import annotations

import glob
import math
import os
import re
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Sequence

import numpy as np
from msgspec.structs import replace

from sar_detect.errors import SarError, UsageError
from sar_detect.geo.camera import Datum, Lens, Pose
from sar_detect.geo.ground import LEAST_HEIGHT_M, Ground, ground_under, measured_ground
from sar_detect.geo.measurement import Hint, Measurement
from sar_detect.geo.projection import SMALLEST_PERSON_PX, Position, Projection
from sar_detect.geo.terrain import Terrain, relief_around
from sar_detect.mission.places import as_wkt, give_positions, give_sizes, locate_window, place_on_grid
from sar_detect.registration.ties import View
from sar_detect.sources.photos import read_photo_size
from sar_detect.sources.tags import Tags, read_tags
from sar_detect.store.identity import file_id, printable, stored_path
from sar_detect.store.records import (
    FrameRecord,
    PictureRecord,
    Placement,
    Record,
    Sighting,
    WindowRecord,
)

# The errors of angles that a person reads off a screen and gives for a whole flight.
_GIVEN_PITCH_SIGMA_DEG = 2.0
_GIVEN_HEADING_SIGMA_DEG = 10.0
_STRAIGHT_DOWN_DEG = 2.0
_TOO_NEAR = "too near the ground for the sizes that were searched (see --again and --person-px)"
_BY_PLACEMENT = re.compile(r"(^|; )(too (far from|near) the ground|\d+% of the picture is sky,)[^;]*")


class Locator:
    """Thread-safe. `height_m` (above the ground), `pitch_deg`, `heading_deg` and `fov_deg` overrule the tags.

    `dem` is an elevation model: a GeoTIFF file, a folder or glob of tiles, or a list of these. `takeoff`, as
    latitude and longitude, ties heights above take-off to it. `fov_deg` is that of the lens without digital
    zoom. `heading_deg` yields where the camera cannot pan.

    What overlapping pictures measure overrules all four, unless `trust_tags`.
    """

    def __init__(
        self,
        dem: str | os.PathLike | Sequence[str | os.PathLike] | None = None,
        dem_datum: Datum | None = None,
        takeoff: Sequence[float] | None = None,
        height_m: float | None = None,
        pitch_deg: float | None = None,
        heading_deg: float | None = None,
        fov_deg: float | None = None,
        trust_tags: bool = False,
    ) -> None:
        _check_range("the height", height_m, LEAST_HEIGHT_M, 10_000, "m")
        _check_range("the pitch (-90 is straight down)", pitch_deg, -90, 0, "degrees")
        _check_range("the heading", heading_deg, -360, 360, "degrees")
        _check_range("the field of view", fov_deg, 0.1, 150, "degrees")
        if dem_datum not in (None, "sea-level", "ellipsoid"):
            raise UsageError(f"the model's datum must be sea-level or ellipsoid, not {dem_datum!r}")
        names = [dem] if isinstance(dem, (str, os.PathLike)) else dem or []
        if not names and (takeoff is not None or dem_datum is not None):
            raise UsageError("--takeoff and --dem-datum need an elevation model; give one with --dem")
        self.tiles = [Terrain(path, dem_datum) for name in names for path in _tiles_in(Path(name))]
        tiles = tuple((printable(tile.path.resolve()), file_id(tile.path)) for tile in self.tiles)
        point = None if takeoff is None else (float(takeoff[0]), float(takeoff[1]))
        height_m, pitch_deg, heading_deg, fov_deg = (
            None if each is None else float(each) for each in (height_m, pitch_deg, heading_deg, fov_deg)
        )
        self._use(
            Placement(
                tiles,
                dem_datum,
                point,
                height_m,
                pitch_deg,
                heading_deg,
                fov_deg,
                trust_tags=trust_tags or None,
            )
        )
        if self.takeoff_m is not None and math.isnan(self.takeoff_m):
            where = ", ".join(map(str, names))
            raise UsageError(f"{where} has no height at the take-off, {takeoff}; give the latitude first")

    def _use(self, placement: Placement) -> None:
        self.placement, self.takeoff_m = placement, None
        if placement.takeoff:
            relief = relief_around(self.tiles, *placement.takeoff)
            self.takeoff_m = relief.beneath_m if relief else math.nan

    def locate_in_photo(self, path: str | os.PathLike, x: float, y: float) -> Position:
        """The place of a pixel of the upright photo, by its tags. Raises SarError if it has none."""
        size_wh, tags = read_photo_size(path), read_tags(path)
        return self.locate_pixel(tags.pose, tags.lens, size_wh, x, y)

    def locate_pixel(
        self, pose: Pose, lens: Lens | None, size_wh: tuple[int, int], x: float, y: float
    ) -> Position:
        """The same for any camera."""
        if not (0 <= x <= size_wh[0] and 0 <= y <= size_wh[1]):
            raise UsageError(f"the pixel {x:g}, {y:g} is outside the picture of {size_wh[0]}x{size_wh[1]}")
        (position,) = self.projection(pose, lens, size_wh).locate(np.array([[x, y]], float))
        if isinstance(position, str):
            raise SarError(f"the pixel has no position: {position}")
        return position

    def extra_person_px(
        self, tags: Tags, size_wh: tuple[int, int], like: Measurement | None = None
    ) -> tuple[float, float] | None:
        """The sizes of person to search for besides the default ones. None if the pose does not tell.

        `like` is the measurement of a picture shortly before, which tells how far off the tags' height is.
        """
        tagged = self.projection(tags.pose, tags.lens, size_wh)
        if like is None or self.placement.trust_tags or tagged.is_on_terrain:
            return tagged.person_px()
        if tagged.pose.pitch_deg is None or tags.pose.height_m is None or like.pose.height_m is None:
            return Projection(like.pose, like.lens, size_wh, measured_ground(like), like.scatter).person_px()
        ground = Ground(max(like.height_m + tags.pose.height_m - like.pose.height_m, LEAST_HEIGHT_M))
        return Projection(tagged.pose, like.lens, size_wh, ground, like.scatter).person_px()

    def locate(self, record: PictureRecord, tags: Tags | None = None) -> float:
        """Place a record, for the first time or anew. Without `tags`, those that it stores are used.

        Returns the share of the picture that is too far or near to show a person; any makes it "partial".
        """
        if isinstance(record, WindowRecord):
            return locate_window(record)
        pose = tags.pose if tags else record.tagged_pose
        if tags:
            record.lens = tags.lens
            record.taken_at = tags.taken_at.isoformat() if tags.taken_at else record.taken_at
        record.measured = record.measured if pose.can_be_measured and not self.placement.trust_tags else None
        record.hint = None if record.measured or self.placement.trust_tags else record.hint
        overruled = record.measured.pose if record.measured else self._overruled(pose)
        for sighting in () if record.measured else record.detections:
            sighting.evidence, sighting.looks = None, 0
        record.aircraft = overruled if overruled != Pose() else None
        record.tagged = pose if pose != overruled else None
        record.placement, record.ground, record.footprint = self.placement, None, None
        if not (record.was_searched and record.width and record.height):
            return 0.0
        record.reason = _BY_PLACEMENT.sub("", record.reason or "").lstrip("; ") or None
        record.status = "partial" if record.reason else "searched"
        projection = self.projection_of(record)
        if projection.ground and not projection.problem:
            record.ground = "terrain" if record.measured or projection.is_on_terrain else "level"
        give_positions(record.sightings, projection.locate)
        give_sizes(record.sightings, projection.metres_a_pixel)
        unseen = record.unseen.cells if record.unseen else None
        if record.reason if unseen is None else unseen.all():
            return 0.0
        if record.person_px and projection.is_too_near(record.person_px[1]):
            record.add_fault(_TOO_NEAR)
            return 1.0
        footprint = projection.footprint(
            record.person_px[0] if record.person_px else SMALLEST_PERSON_PX, unseen
        )
        record.footprint = as_wkt(footprint.outline)
        if footprint.too_far == 1:
            record.add_fault("too far from the ground to show a person")
        elif footprint.too_far:
            share = math.ceil(100 * footprint.too_far)
            record.add_fault(f"{share}% of the picture is sky, or ground too far away to show a person")
        return footprint.too_far

    def place(self, record: PictureRecord, sightings: Sequence[Sighting]) -> None:
        """Give positions to more boxes on a record that has been located."""
        if isinstance(record, WindowRecord):
            place_on_grid(sightings, record)
        elif sightings and record.width and record.height:
            give_positions(sightings, self.projection_of(record).locate)

    def projection_of(self, record: PictureRecord) -> Projection:
        size_wh = record.width or 1, record.height or 1
        return self.projection(record.tagged_pose, record.lens, size_wh, record.measured, record.hint)

    def projection(
        self,
        pose: Pose,
        lens: Lens | None,
        size_wh: tuple[int, int],
        measured: Measurement | None = None,
        hint: Hint | None = None,
    ) -> Projection:
        given = self.placement
        pose, lens = (
            (measured.pose, measured.lens) if measured else (self._overruled(pose), self._lens(pose, lens))
        )
        relief = relief_around(self.tiles, *pose.fix) if pose.fix else None
        rise_m, sigma_m = given.takeoff_rise_m
        takeoff = None if self.takeoff_m is None else (self.takeoff_m + rise_m, sigma_m)
        ground = ground_under(pose, relief, takeoff, given.height_m)
        if measured:
            return Projection(
                pose, lens, size_wh, measured_ground(measured, ground, relief), measured.scatter
            )
        if hint and hint.yaw_sigma_deg:
            pose = replace(pose, yaw_sigma_deg=max(pose.yaw_sigma_deg, hint.yaw_sigma_deg))
        if hint and hint.height_m and not (ground and ground.relief):
            ground = Ground(hint.height_m[0], level_sigma_m=hint.height_m[1])
        return Projection(pose, lens, size_wh, ground)

    def view(self, record: PictureRecord, tags: Tags) -> View | None:
        """What registration starts from. None for a picture that it is not to measure."""
        pose, given = self._overruled(tags.pose), self.placement
        if given.trust_tags or not (pose.can_be_measured and record.width and record.height):
            return None
        if pose.altered:  # its angles are those of another frame, which shares only a view straight down
            looks_down = pose.pitch_deg is not None and abs(pose.pitch_deg + 90) < _STRAIGHT_DOWN_DEG
            pose = replace(pose, yaw_deg=None, pitch_deg=-90.0 if looks_down else None, roll_deg=0.0)
        lens, size_wh = self._lens(pose, tags.lens), (record.width, record.height)
        if isinstance(record, FrameRecord):
            return View(pose, lens, size_wh, record.time_s, given.height_m, record.id)
        since = tags.taken_at.replace(tzinfo=None) - datetime(2000, 1, 1) if tags.taken_at else None
        return View(pose, lens, size_wh, None if since is None else since.total_seconds(), given.height_m)

    def _lens(self, pose: Pose, lens: Lens | None) -> Lens | None:
        if not self.placement.fov_deg or pose.altered not in (None, "tilted"):
            return lens
        orientation = lens.orientation if lens else pose.orientation
        return replace(Lens.from_fov(self.placement.fov_deg).zoomed(pose.zoom), orientation=orientation)

    def _overruled(self, pose: Pose) -> Pose:
        pitch_deg, heading_deg = self.placement.pitch_deg, self.placement.heading_deg
        if pitch_deg is None and heading_deg is None:
            return pose
        if abs(pose.roll_deg) > 90 and pose.yaw_deg is not None and pose.pitch_deg is not None:
            # A gimbal tilted past the vertical is stored as rolled over and facing backwards.
            yaw, pitch, roll = (pose.yaw_deg + 180) % 360, -180 - pose.pitch_deg, pose.roll_deg % 360 - 180
            pose = replace(pose, yaw_deg=yaw, pitch_deg=pitch, roll_deg=roll)
        if pitch_deg is not None:
            tilt_sigma_deg = max(pose.tilt_sigma_deg, _GIVEN_PITCH_SIGMA_DEG)
            pose = replace(pose, pitch_deg=pitch_deg, tilt_sigma_deg=tilt_sigma_deg)
        # One heading cannot hold for every leg of a flight whose camera turns with the aircraft.
        if heading_deg is not None and not pose.follows_nose:
            pose = replace(pose, yaw_deg=heading_deg, yaw_sigma_deg=_GIVEN_HEADING_SIGMA_DEG)
        return pose


@lru_cache(maxsize=64)
def locator_for(placement: Placement) -> Locator:
    """Raises SarError if a tile of its elevation model has gone or changed."""
    locator = Locator()
    locator.tiles = [_stored_tile(*tile, placement.dem_datum) for tile in placement.dem]
    locator._use(placement)
    return locator


def projection_of(record: PictureRecord) -> Projection:
    """A photo or frame as it is placed now, but without an elevation model that has gone."""
    try:
        return locator_for(record.placement).projection_of(record)
    except SarError:
        return _without_model(record.placement).projection_of(record)


def view_of(record: Record | None) -> View | None:
    if not isinstance(record, PictureRecord) or not record.was_searched:
        return None
    taken_at = datetime.fromisoformat(record.taken_at) if record.taken_at else None
    return _without_model(record.placement).view(record, Tags(record.tagged_pose, record.lens, taken_at))


def _without_model(placement: Placement) -> Locator:
    return locator_for(replace(placement, dem=(), takeoff=None))


def locate_mark(record: PictureRecord, *marks: Sighting) -> None:
    """As their picture is placed now."""
    try:
        locator_for(record.placement).place(record, marks)
    except SarError:  # the elevation model may have stayed on another computer
        rest = [mark for mark in marks if not mark.on_terrain]
        _without_model(record.placement).place(record, rest)


@lru_cache(maxsize=64)
def _stored_tile(path: str, id_: str, datum: Datum | None) -> Terrain:
    tile = Terrain(stored_path(path), datum)
    if file_id(tile.path) != id_:
        raise UsageError(f"{path} is no longer the elevation model that the pictures were placed on")
    return tile


def _tiles_in(path: Path) -> list[Path]:
    pattern = glob.escape(str(path)) + "/*.[tT][iI][fF]*" if path.is_dir() else str(path)
    matches = [] if path.is_file() else map(Path, sorted(glob.glob(pattern)))  # noqa: PTH207
    return [match for match in matches if match.suffix.lower() in (".tif", ".tiff")] or [path]


def _check_range(what: str, value: float | None, least: float, most: float, unit: str) -> None:
    if value is not None and not least <= value <= most:
        raise UsageError(f"{what} must be from {least:g} to {most:g} {unit}, not {value:g}")
