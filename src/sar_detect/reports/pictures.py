"""The pictures that reports show of a find."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from sar_detect.errors import SarError
from sar_detect.reports.contents import Entry, Report, counted
from sar_detect.sources.photos import decode_photo
from sar_detect.store.pictures import PICTURE_PX, crop_jpeg, encode_jpeg, find_picture, whole_rgb

UNREVIEWED_PICTURES = 100  # the other unreviewed finds are listed without any, which keeps the file sendable
_MIDDLE = slice(PICTURE_PX // 4, -PICTURE_PX // 4, 2)


class Picture(NamedTuple):
    jpeg: bytes
    caption: str
    shows_other_sensor: bool

    def small(self) -> Picture:
        return self._replace(jpeg=encode_jpeg(decode_photo(self.jpeg, self.caption)[_MIDDLE, _MIDDLE]))


class Pictures(NamedTuple):
    shown: Picture | None  # of the sighting that gives its position
    others: list[Picture]  # any of the other sensor's first
    no_picture: str | None


def pictured_entries(report: Report) -> list[Entry]:
    reviewed = sum(entry.verdict != "unreviewed" for entry in report.entries)
    return report.entries[: reviewed + UNREVIEWED_PICTURES]


def pictures_of(report: Report, entry: Entry) -> Pictures:
    """One for each observation: until a reviewer has seen them all, any may be the person."""
    folder, sensor, pictures, no_picture = report.mission.folder, entry.record.sensor, [], None
    for record, sighting in (each.shown for each in entry.find.observations):
        try:
            caption = f"Seen in {record.sensor}"
            pictures.append(Picture(crop_jpeg(folder, record, sighting), caption, record.sensor != sensor))
        except SarError as error:
            no_picture = str(error) if sighting is entry.sighting else no_picture
    shown = None if no_picture else pictures.pop(0)
    for record, box in report.mission.twin_views(entry.find):
        with suppress(SarError):  # the card has gone
            caption = f"Same place, in {record.sensor}"
            pictures.append(Picture(find_picture(whole_rgb(folder, record), box), caption, True))
    return Pictures(shown, sorted(pictures, key=lambda each: not each.shows_other_sensor), no_picture)


def lacking(every: list[Pictures]) -> list[str]:
    missing = [pictures.no_picture for pictures in every if pictures.no_picture]
    return [f"No picture for {counted(len(missing), 'find')}: {missing[0]}"] if missing else []
