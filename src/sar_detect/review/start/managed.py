"""One search as the start screen runs it: its steps, one at a time, and its review."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any, Mapping, Sequence

from flask import Flask

from sar_detect.errors import SarError, UsageError
from sar_detect.files import write_atomically
from sar_detect.mission.plan import Step, read_plan
from sar_detect.review.app import create_app
from sar_detect.review.opened import Opened
from sar_detect.review.start.progress import files_without_camera, progress_of
from sar_detect.review.start.resuming import colour_options, steps_to_finish
from sar_detect.review.start.worker import Command, Worker
from sar_detect.store.identity import printable, stored_path

LOG_FILE = "search.log"


class ManagedSearch:
    """Any thread may use it. The steps are on the disk until they are done, so a kill loses none."""

    def __init__(self, folder: Path, command: Command) -> None:
        self.folder, self._command, self._plan = folder, command, read_plan(folder)
        self.review: Flask = create_app(folder)
        self._opened: Opened = self.review.extensions["opened"]
        self._turn = threading.RLock()
        self._worker: Worker | None = None
        self._waiter: threading.Thread | None = None
        self._problem: str | None = None
        self._open_additions()

    @property
    def is_running(self) -> bool:
        return self._worker is not None

    @property
    def is_in_use(self) -> bool:
        return bool(self._worker or self.review.extensions["sharing"].links)

    def state(self) -> dict[str, Any]:
        listing, plan = self._opened.listing, self._plan
        with self._turn, listing.lock:  # so that it cannot end between one figure and the next
            is_running, steps = self.is_running, [step.title for step in plan.steps]
            listing.catch_up()
            mission = listing.mission
            progress = progress_of(mission, plan, is_running)
        return {
            **progress,
            "name": mission.name,
            "folder": printable(self.folder),
            "is_running": is_running,
            "steps": steps,
            "problem": self._problem,
            **{name: getattr(plan, name) for name in ("cards", "area", "maps", "dem", "colours")},
        }

    def add_card(self, path: Path) -> None:
        with self._turn:
            card = printable(path)
            self._plan.cards = list(dict.fromkeys([*self._plan.cards, card]))
            self._add(Step(f"Searching {card}", [card]))

    def add_area(self, path: Path) -> None:
        """It is copied, since it often comes on a stick that goes on to the next team."""
        from sar_detect.geo.areas import read_area

        area = read_area(path)
        with self._turn:
            write_atomically(self.folder / "area" / path.name, path.read_bytes())
            self._plan.area, self._opened.area = printable(path.name), area
            self._plan.save(self.folder)

    def add_map(self, path: Path) -> None:
        from sar_detect.reports.basemap import open_basemap

        basemap = open_basemap(path)
        with self._turn:
            if printable(path) not in self._plan.maps:
                self._plan.maps.append(printable(path))
                self._plan.save(self.folder)
                self._opened.basemaps = [*self._opened.basemaps, basemap]

    def add_dem(self, path: Path, takeoff: Sequence[float] | None) -> None:
        from sar_detect.mission.locating import Locator

        Locator(path, takeoff=takeoff)  # it refuses a wrong file now, and not after the search
        options = [
            f"--dem={printable(path)}",
            *(["--takeoff", *(f"{at:f}" for at in takeoff)] if takeoff else []),
        ]
        with self._turn:
            self._plan.dem = printable(path)
            self._add(Step("Placing the finds on the elevation model", options=options))

    def add_colour(self, text: str) -> None:
        from sar_detect.colour.names import parse_colours

        colours = parse_colours(text)
        with self._turn:
            self._plan.colours = list(dict.fromkeys([*self._plan.colours, *colours]))
            self._add(Step(f"Looking for {', '.join(colours)}", options=colour_options(colours)))

    def add_camera(self, given: Mapping[Any, float | None]) -> None:
        """Any of `height`, `pitch`, `heading` and `fov`. Pictures that are placed without them stay so."""
        from sar_detect.mission.locating import Locator

        height, pitch, heading, fov = map(given.get, ("height", "pitch", "heading", "fov"))
        Locator(height_m=height, pitch_deg=pitch, heading_deg=heading, fov_deg=fov)  # it refuses a wrong one
        options = [f"--{name}={value}" for name, value in given.items() if value is not None]
        with self._turn, self._opened.listing.lock:
            paths = files_without_camera(self._opened.listing.mission)
            if not (options and paths):
                raise UsageError("Give at least one value." if paths else "No picture needs these values.")
            self._add(Step("Placing the pictures that have no position", paths, options))

    def resume(self) -> None:
        """A search that the command line began goes on with its own files and options."""
        with self._turn, self._opened.listing.lock:
            self._plan.steps = self._plan.steps or list(steps_to_finish(self._opened.listing.mission.runs))
            self._start()

    def skip(self) -> None:
        """Give up the step that is held up. Files that it had noted still count as not searched."""
        with self._turn, self._opened.listing.lock:
            plan, noted = self._plan, self._opened.listing.mission.runs.files
            if self._worker or not plan.steps:
                return
            step, self._problem = plan.steps.pop(0), None
            # What has had no effect must not stay ticked as added.
            if not any(file.path.startswith(tuple(step.inputs)) for own in noted.values() for file in own):
                plan.cards = [card for card in plan.cards if card not in step.inputs]
            if f"--dem={plan.dem}" in step.options:
                plan.dem = None
            plan.save(self.folder)
            self._start()

    def stop(self) -> None:
        with self._turn:
            worker, waiter, self._worker = self._worker, self._waiter, None
            if worker:
                worker.stop()
        if waiter:
            waiter.join()

    def close(self) -> None:
        self.stop()
        self.review.extensions["sharing"].stop()

    def _open_additions(self) -> None:
        from sar_detect.geo.areas import read_area
        from sar_detect.reports.basemap import open_basemap

        try:
            if self._plan.area:
                self._opened.area = read_area(self.folder / "area" / stored_path(self._plan.area).name)
        except SarError as error:
            self._plan.area, self._problem = None, f"{error}. Add the area again."
        for path in list(self._plan.maps):
            try:
                self._opened.basemaps = [*self._opened.basemaps, open_basemap(stored_path(path))]
            except SarError as error:
                self._plan.maps.remove(path)
                self._problem = f"{error}. Add the map again."

    def _add(self, step: Step) -> None:
        """It goes before a step that is held up, such as that of a card which now has another letter."""
        steps = self._plan.steps
        if self._worker:
            steps += [step] * (step not in steps[1:])
        else:
            rest = [each for each in steps if each != step]
            steps[:] = [step, *rest] if step.inputs or self._problem else [*rest, step]
        self._plan.save(self.folder)
        self._start()

    def _start(self) -> None:
        if self._worker or not self._plan.steps:
            return
        step, plan = self._plan.steps[0], self._plan
        # A take-off is not handed on: the next card may be from another.
        # An elevation model whose stick has gone must not hold up a card.
        has_dem = bool(plan.dem and os.path.exists(stored_path(plan.dem)))  # noqa: PTH110  (it never raises)
        usual = [f"--dem={plan.dem}"] * has_dem + colour_options(plan.colours) if step.inputs else []
        inputs = [str(stored_path(path)) for path in step.inputs]
        arguments = ["run", *inputs, f"--out={self.folder}", *usual, *step.options]
        try:
            worker = Worker(self._command, arguments, self.folder / LOG_FILE)
        except OSError as error:
            raise UsageError(f"Cannot write to {printable(self.folder)} ({error.strerror}).") from None
        self._worker, self._problem = worker, None
        self._waiter = threading.Thread(target=self._finish, args=(worker,), daemon=True)
        self._waiter.start()

    def _finish(self, worker: Worker) -> None:
        problem = worker.wait()
        with self._turn:
            if self._worker is not worker:  # it was stopped
                return
            self._worker, self._problem = None, problem
            if problem:
                return
            self._plan.steps.pop(0)
            try:
                self._plan.save(self.folder)
                self._start()
            except (SarError, OSError) as error:  # such as a full disk
                self._problem = printable(str(error))
