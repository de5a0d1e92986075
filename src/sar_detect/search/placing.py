"""Places pictures anew from what is stored of them, when options or tags have changed."""

from __future__ import annotations

import math
from collections import defaultdict
from datetime import datetime
from typing import Iterator, Mapping

import numpy as np
from msgspec.structs import asdict, replace

from sar_detect.errors import SarError
from sar_detect.geo.ground import AROUND_TAKEOFF_M, LEVEL_SIGMA_M
from sar_detect.geo.projection import Z90
from sar_detect.geo.terrain import Terrain, relief_around
from sar_detect.mission.locating import Locator, locator_for
from sar_detect.mission.mission import Mission
from sar_detect.sources.tags import Tags
from sar_detect.store.folder import Writer
from sar_detect.store.records import PictureRecord, Placement, WindowRecord

_SAME_TAKEOFF_M = 3.0  # altitude less height varies this much within one flight
_WEATHER_M_AN_HOUR = 4.0  # half a hectopascal
_SAME_OUTING_H = 3.0
_MOST_DOUBT_M = 30.0  # a barometer is often further off than this, which then says nothing of the take-off
_NEARBY_M = np.meshgrid(np.linspace(-100, 100, 9), np.linspace(-100, 100, 9))


def place_anew(
    mission: Mission, named: Mapping[str, Tags | None], locator: Locator, reset: bool
) -> Iterator[PictureRecord]:
    """A copy of each picture whose tags or placement have changed, placed as it now should be.

    `named` has the keys of a run's pictures, with their tags if those were read again. They take the run's
    options over their earlier ones. The folder's other pictures take only an elevation model that they lack.
    A mosaic's windows take nothing: their grid places them.
    """
    given, wanted = locator.placement, {}
    pictures = [record for record in mission.pictures if not isinstance(record, WindowRecord)]
    for record in pictures:
        placement = record.placement
        if record.key in named:
            placement = given if reset else _overlaid(record, given)
        elif not placement.dem and any(covers(tile, record) for tile in locator.tiles):
            placement = replace(placement, dem=given.dem, dem_datum=given.dem_datum)
        wanted[record.key] = placement
    if given.takeoff:
        wanted.update(_by_flight(pictures, wanted, named, locator))
    for record in pictures:
        placement, tags = wanted[record.key], named.get(record.key)
        has_new_tags = tags is not None and (tags.pose, tags.lens) != (record.tagged_pose, record.lens)
        if placement != record.placement or has_new_tags:
            whole = mission.whole(record)
            _locator_for(placement).locate(whole, tags)
            yield whole


def place_again(record: PictureRecord) -> None:
    """With the options that it has."""
    _locator_for(record.placement).locate(record)


def rewrite(writer: Writer, record: PictureRecord, durable: bool = False) -> None:
    """A later line for a record that has one. It withdraws nothing a second time."""
    writer.append(replace(record, replaces=[]), durable)


def save_numbers(mission: Mission, writer: Writer) -> None:
    mission.refresh()
    keys, mission.catalogue.unsaved = list(mission.catalogue.unsaved), {}
    for key in keys:
        if isinstance(record := mission.records.get(key), PictureRecord):
            rewrite(writer, mission.whole(record), durable=key == keys[-1])
    mission.refresh()


def place_like(record: PictureRecord, earlier: PictureRecord) -> None:
    """A picture that is searched again keeps the options that it was placed with, under the run's own."""
    if (placement := _overlaid(earlier, record.placement)) != record.placement:
        _locator_for(placement).locate(record)


def locator_like(earlier: PictureRecord, given: Placement) -> Locator:
    return _locator_for(_overlaid(earlier, given))


def _locator_for(placement: Placement) -> Locator:
    try:
        return locator_for(placement)
    except SarError as error:
        raise type(error)(f"{error}; give it again with --dem, or use --reset-positions") from None


def covers(tile: Terrain, record: PictureRecord) -> bool:
    """It has some of the ground within about 100 m of the aircraft."""
    fix = record.aircraft and record.aircraft.fix
    relief = fix and tile.around(*fix)
    return bool(relief and np.isfinite(relief.heights_m(*_NEARBY_M)).any())


def _overlaid(record: PictureRecord, given: Placement) -> Placement:
    """Its own options under those `given`. Tiles of other ground take neither its model nor its take-off."""
    earlier = record.placement
    is_replaced = earlier.dem and given.dem and earlier.dem != given.dem and record.ground
    if is_replaced and not any(covers(tile, record) for tile in _locator_for(given).tiles):
        given = replace(given, dem=(), dem_datum=None, takeoff=None)
    options = {name: value for name, value in asdict(given).items() if value not in (None, (), (0, 0))}
    if given.dem:
        options["dem_datum"] = given.dem_datum
    if given.takeoff:  # an earlier --height would overrule it
        options.update(height_m=given.height_m, takeoff_rise_m=(0.0, 0.0))
    return replace(earlier, **options)


def _by_flight(
    pictures: list[PictureRecord],
    wanted: Mapping[str, Placement],
    named: Mapping[str, object],
    locator: Locator,
) -> dict[str, Placement]:
    """One take-off may be given for flights that had several. Altitudes tell how much higher each began.

    It belongs to the flight whose altitude at take-off is the model's height there, or else to the first.
    """
    flown = defaultdict(list)  # the hour, the altitude at take-off and the key, by datum
    for record in pictures:
        pose = record.tagged_pose
        is_given = wanted[record.key].takeoff == locator.placement.takeoff
        is_given &= not pose.height_is_over_ground
        if is_given and pose.altitude_m is not None and pose.height_m is not None:
            flown[pose.datum].append((_hour(record), pose.altitude_m - pose.height_m, record.key))
    placements = {}
    for every in flown.values():
        hours = [hour for hour, _, key in every if key in named]
        if not hours:
            continue
        first, last = min(hours) - _SAME_OUTING_H, max(hours) + _SAME_OUTING_H
        outing = [each for each in every if first <= each[0] <= last]
        takeoff_m = locator.takeoff_m or 0
        start_h, start_m, _ = min(
            outing, key=lambda each: (abs(each[1] - takeoff_m) > _SAME_TAKEOFF_M, each[0])
        )
        doubt_m = _doubt_m(locator, start_m)
        for hour, altitude_m, key in outing:
            rise_m = round(altitude_m - start_m)
            rise, hours_apart = (
                (0.0, doubt_m / Z90),
                abs(hour - start_h) if math.isfinite(hour - start_h) else 0,
            )
            # Another aircraft's barometer, or the weather, could do the same, so the radius allows for both.
            if abs(rise_m) > _SAME_TAKEOFF_M + _WEATHER_M_AN_HOUR * hours_apart:
                rise = rise_m, abs(rise_m) / Z90
            elif abs(rise_m) > _SAME_TAKEOFF_M:
                rise = 0.0, min(abs(rise_m) / Z90, LEVEL_SIGMA_M)
            placements[key] = replace(wanted[key], takeoff_rise_m=rise)
    return placements


def _doubt_m(locator: Locator, altitude_m: float) -> float:
    """How far the altitude at take-off is from the place given, if there is ground that high nearby."""
    relief = locator.placement.takeoff and relief_around(locator.tiles, *locator.placement.takeoff)
    doubt_m = abs(altitude_m - (locator.takeoff_m or 0))
    if not (relief and _SAME_TAKEOFF_M < doubt_m <= _MOST_DOUBT_M):
        return 0.0
    is_near = np.abs(relief.heights_m(*AROUND_TAKEOFF_M) - altitude_m) <= _SAME_TAKEOFF_M
    return round(doubt_m) * float(is_near.any())


def _hour(record: PictureRecord) -> float:
    """Infinite if unknown, as for recorded video."""
    return datetime.fromisoformat(record.taken_at).timestamp() / 3600 if record.taken_at else math.inf
