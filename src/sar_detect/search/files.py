"""The search of cards and folders: one run, from its inputs to its last line."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Sequence

from sar_detect.colour.names import parse_colours
from sar_detect.detector import Detector
from sar_detect.errors import UsageError
from sar_detect.mission.locating import Locator
from sar_detect.mission.mission import Mission
from sar_detect.mission.numbers import highest_reserved
from sar_detect.mission.runs import ADDING_COLOURS
from sar_detect.search.ledger import Ledger, Tally, lacks_colours, min_score_of
from sar_detect.search.mosaics import search_mosaic
from sar_detect.search.photos import search_photos
from sar_detect.search.pipeline import run_settings
from sar_detect.search.placing import covers, place_anew, rewrite, save_numbers
from sar_detect.search.recordings import search_recording
from sar_detect.search.registering import Registrar
from sar_detect.search.resuming import Resumption
from sar_detect.search.second_look import look_again
from sar_detect.search.true_sizes import search_at_true_sizes
from sar_detect.sources.discovery import Inputs, discover
from sar_detect.sources.tags import Tags
from sar_detect.store.folder import RECORDS_FILE, Writer, new_run
from sar_detect.store.identity import printable, stored_path
from sar_detect.store.pictures import FINDS_FOLDER, FRAMES_FOLDER
from sar_detect.store.records import FrameRecord, PhotoRecord, Record, Run, WindowRecord
from sar_detect.store.thumbnails import THUMBNAILS_FOLDER


def search_files(
    inputs: str | os.PathLike | Sequence[str | os.PathLike],
    folder: str | os.PathLike,
    detector: Detector | None = None,
    locator: Locator | None = None,
    *,
    again: bool = False,
    colours: str | Iterable[str] = (),
    on_record: Callable[[Record], None] | None = None,
) -> Mission:
    """Search photos, mosaics and videos into a results folder, as `sar-detect run` does. See docs/api.md."""
    names = [os.fspath(name) for name in ([inputs] if isinstance(inputs, (str, os.PathLike)) else inputs)]
    locator, colours = locator or Locator(), parse_colours(colours)
    found = find_inputs(names, locator)
    with ExitStack() as stack:
        detector = detector or stack.enter_context(Detector())
        search = FileSearch(stack.enter_context(Writer(Path(folder))), locator)
        for record in search.search(names, found, detector, again, colours):
            if on_record:
                on_record(record)
    return search.mission


def add_colours(
    folder: str | os.PathLike,
    colours: str | Iterable[str],
    on_record: Callable[[Record], None] | None = None,
) -> Mission:
    """Search the pictures of a results folder for more colours, but not for people again. See docs/api.md."""
    if not (colours := parse_colours(colours)):
        raise UsageError("name a colour")
    if not (Path(folder) / RECORDS_FILE).is_file():
        raise UsageError(f"{folder} has no {RECORDS_FILE}; name the --out folder of `sar-detect run`")
    with Writer(Path(folder)) as writer:
        search = FileSearch(writer, Locator())
        for record in search.search([search.mission.name], search.lacking(colours), None, colours=colours):
            if on_record:
                on_record(record)
    return search.mission


def find_inputs(names: Sequence[str], locator: Locator) -> Inputs:
    """What the files, folders and globs hold, but for the elevation model and our own pictures of finds."""

    def is_ours(path: Path) -> bool:
        is_pictures = (
            path.name in (FINDS_FOLDER, FRAMES_FOLDER, THUMBNAILS_FOLDER)
            and (path.parent / RECORDS_FILE).exists()
        )
        return is_pictures or (bool(tiles) and path.resolve() in tiles)

    tiles = {tile.path.resolve() for tile in locator.tiles}
    inputs = discover(names, is_ours)
    inputs.sort_out_maps()
    if inputs.photos or inputs.raws or inputs.mosaics or inputs.videos:
        return inputs
    faults = [f"{path}: {reason}" for path, reason in inputs.unreadable.items()]
    faults += [f"{path} is an elevation model; give it with --dem" for path in inputs.elevations]
    raise UsageError(printable("\n".join(faults) or f"there are no photos or videos in {' '.join(names)}"))


class FileSearch:
    """One run. With `reset`, the pictures that it names lose the position options of earlier runs."""

    def __init__(self, writer: Writer, locator: Locator, reset: bool = False) -> None:
        self.mission, self.tally = Mission(writer.folder), Tally()
        self.mission.catalogue.reserve(highest_reserved(writer.folder))
        self._writer, self._locator, self._reset = writer, locator, reset
        self._named: dict[str, Tags | None] = {}  # this run's pictures, with the tags of those done before

    def lacking(self, colours: Sequence[str]) -> Inputs:
        """The files, where they were last seen, that have not been searched for all these colours."""
        inputs = Inputs()
        lists = {PhotoRecord: inputs.photos, WindowRecord: inputs.mosaics, FrameRecord: inputs.videos}
        kinds = {r.path: type(r) for r in self.mission.pictures if lacks_colours(r, colours)}
        for path, kind in kinds.items():
            if path:  # live video has none
                lists[kind].append(stored_path(path))
        return inputs

    def search(
        self,
        names: Sequence[str],
        inputs: Inputs,
        detector: Detector | None,
        again: bool = False,
        colours: tuple[str, ...] = (),
        **settings: Any,
    ) -> Iterator[Record]:
        """Each record is on the disk when it is yielded. `names` are what the user called the inputs.

        With no detector, it only adds `colours` to pictures that have been searched.
        """
        resumption = Resumption(inputs, self.mission)
        stopped = [each.id for each in self.mission.runs.to_finish]
        name = printable(names[0]) + " and more" * (len(names) > 1)
        if detector:
            run = new_run(
                name, {**run_settings(detector, colours), "geo": self._locator.placement, **settings}
            )
            run.files = list(resumption.noted.values())
        else:
            run = new_run(name, {"min_score": min_score_of(self.mission), "colours": colours}, ADDING_COLOURS)
        self._writer.append(run)
        save_numbers(self.mission, self._writer)
        with closing(Registrar(self.mission, self._writer, self._locator)) as registrar:
            ledger = Ledger(
                run.id,
                self.mission,
                self._writer,
                detector,
                self._locator,
                resumption,
                registrar,
                self.tally,
                self._named,
                again,
                self._reset,
                colours,
            )
            yield from (ledger.leave(path, "failed", reason) for path, reason in inputs.unreadable.items())
            yield from search_photos(ledger, inputs.photos, inputs.raws)
            for path in inputs.mosaics:
                yield from search_mosaic(ledger, path)
            for path in inputs.videos:
                yield from search_recording(ledger, path)
            measured = self._place(registrar, everything=detector is None)
            yield from search_at_true_sizes(ledger, measured, {run.id, *stopped})
            self._conclude(registrar, measured, detector)
        self._writer.append(Run(inputs=name, id=run.id, finished=True))
        self.mission.refresh()

    def place(self) -> None:
        """Place all of the folder's pictures by this run's options."""
        with closing(Registrar(self.mission, self._writer, self._locator)) as registrar:
            self._conclude(registrar, self._place(registrar, everything=True), None)

    def _place(self, registrar: Registrar, everything: bool) -> list[str]:
        """This run's pictures or all, by its options, their latest tags and their ties. See `measure`."""
        mission = self.mission
        named = dict.fromkeys(mission.records) if everything else self._named
        save_numbers(mission, self._writer)
        for record in place_anew(mission, named, self._locator, self._reset):
            registrar.unsettle([record.key])
            rewrite(self._writer, record)
            self.tally.placed += 1
        pictures = [record for record in mission.pictures if record.key in named]
        self.tally.unused_tiles = [
            tile.path for tile in self._locator.tiles if not any(covers(tile, record) for record in pictures)
        ]
        return registrar.measure()

    def _conclude(self, registrar: Registrar, measured: Sequence[str], detector: Detector | None) -> None:
        mission = self.mission
        mission.refresh()
        if measured:
            min_score = detector.min_score if detector else min_score_of(mission)
            look_again(mission, self._writer, measured, detector, min_score)
        if self.tally.placed or measured:
            mission.catalogue.regroup()
        save_numbers(mission, self._writer)
        registrar.settle()
