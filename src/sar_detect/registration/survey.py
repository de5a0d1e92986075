"""All the pictures of a results folder, with their features and ties, kept on the disk.

So a stopped run goes on, a later card ties to an earlier one, and memory does not grow with the card. The
file holds nothing that cannot be made again from the pictures.
"""

from __future__ import annotations

import sqlite3
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Collection, Iterable, Iterator

import numpy as np

from sar_detect.geo.measurement import Measurement
from sar_detect.registration.features import Features
from sar_detect.registration.following import follow
from sar_detect.registration.neighbours import find_ties
from sar_detect.registration.threads import one_thread
from sar_detect.registration.ties import Tie, View

_TABLES = """
pragma synchronous = off;
create table if not exists views (number integer primary key, key text, sensor text, lat real, lon real);
create table if not exists features (number integer primary key, packed blob);
create table if not exists unsettled (number integer primary key);
create table if not exists ties (second integer, first integer, on_plane integer, spots blob);
create table if not exists followers (key text primary key, leader text, motion blob);
create index if not exists by_second on ties (second);
create index if not exists by_leader on followers (leader);
"""
_EARTH_M = 6_371_000.0
_WHOLE, _PART, _RIM = 180, 120, 50  # views solved at once: a whole flight; or a part, and those round it
_SENSORS = ("colour", "thermal")


class Survey:
    """Pictures go by their records' keys. Use it from one thread at a time, but for `in`. Raises OSError."""

    def __init__(self, path: Path) -> None:
        """The file is made when the first picture is added."""
        self._path, self._is_on_disk = path, path.exists()
        try:
            self._open()
        except (sqlite3.Error, ValueError, IndexError):  # a power cut may have damaged it
            self._file.close()
            path.unlink()
            self._is_on_disk = False
            self._open()

    def __contains__(self, key: str) -> bool:
        return key in self._numbers or key in self._leaders

    def close(self) -> None:
        self._file.close()

    def add(self, key: str, fix: tuple[float, float], sensor: str, packed: bytes) -> None:
        """Tie a picture to the earlier ones. `packed` is from `Features.pack`."""
        if key in self._numbers:
            return
        if not self._is_on_disk:
            self._file.close()
            self._is_on_disk = True
            with _as_os_errors(self._path):
                self._open()
        number, place = len(self._keys), _place(*fix, sensor)
        offsets = self._places[:number] - place
        distances_m = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        with self._writing(), one_thread():
            ties = list(find_ties(Features.unpack(packed), distances_m, self._features, self._tied))
            rows = [(number, other, tie.on_plane, tie.spots.astype("<f4").tobytes()) for other, tie in ties]
            self._file.execute("insert into views values (?, ?, ?, ?, ?)", (number, key, sensor, *fix))
            self._file.execute("insert into features values (?, ?)", (number, packed))
            self._file.executemany("insert into ties values (?, ?, ?, ?)", rows)
            self._file.execute("insert into unsettled values (?)", (number,))
        self._take(key, place)
        for other, _ in ties:
            self._link(number, other)

    def add_follower(self, key: str, leader: str, motion: np.ndarray) -> None:
        """A frame of video, with the motion to it from one that has been added, in shares of the picture."""
        if leader not in self._numbers:
            return
        with self._writing():
            self._file.execute(
                "insert into followers values (?, ?, ?)", (key, leader, motion.astype("<f8").tobytes())
            )
            self._file.execute("insert or ignore into unsettled values (?)", (self._numbers[leader],))
        self._leaders[key] = leader

    def unsettle(self, keys: Iterable[str]) -> None:
        """Their tags or options have changed."""
        numbers = (self._numbers[self._leaders.get(key, key)] for key in keys if key in self)
        with self._writing():
            self._file.executemany("insert or ignore into unsettled values (?)", zip(numbers))

    def settle(self) -> None:
        """All that follows from `measure` has been written."""
        with self._writing():
            self._file.execute("delete from unsettled")

    def measure(
        self, view_of: Callable[[str], View | None], only: Collection[str] | None = None
    ) -> Iterator[tuple[str, Measurement | None]]:
        """Each picture that an unsettled one bears on. With `only`, just those, quickly and less well."""
        with self._writing():
            unsettled = {number for (number,) in self._file.execute("select number from unsettled")}
        if only is None:
            parts = [part for part in self._parts(unsettled) if not unsettled.isdisjoint(part)]
        else:
            parts = [[self._numbers[key] for key in only if key in self._numbers]]
        for part in parts:
            beside = Counter(other for number in part for other in self._tied[number])
            rim = [number for number, _ in beside.most_common() if number not in part]
            numbers = sorted(part + rim[: _RIM if only is None else _RIM // 3])
            views = {number: view for number in numbers if (view := view_of(self._keys[number]))}
            measured = self._measured(views, set(part) if rim else None)
            for number in part:
                key, leader = self._keys[number], measured.get(number)
                yield key, leader
                with self._writing():
                    rows = self._file.execute(
                        "select key, motion from followers where leader = ?", (key,)
                    ).fetchall()
                for other, motion in rows:
                    view, homography = view_of(other), np.frombuffer(motion, "<f8").reshape(3, 3)
                    yield other, follow(leader, views[number], view, homography) if leader and view else None

    def _measured(self, views: dict[int, View], wanted: set[int] | None) -> dict[int, Measurement]:
        ties = {}
        with self._writing():
            for second in views:
                query = "select first, on_plane, spots from ties where second = ?"
                for first, on_plane, spots in self._file.execute(query, (second,)):
                    if first in views:
                        ties[first, second] = Tie(np.frombuffer(spots, "<f4").reshape(-1, 4), on_plane)
        if not ties:
            return {}
        from sar_detect.registration.measuring import measure  # SciPy is slow to load

        return measure(views, ties, wanted)

    def _parts(self, seeds: Iterable[int]) -> Iterator[list[int]]:
        """All that is tied to the seeds, in parts of a size that keeps the work linear."""
        reached: set[int] = set()
        for seed in sorted(seeds):
            if seed in reached:
                continue
            whole = [seed]
            reached.add(seed)
            for number in whole:
                whole += (fresh := [other for other in self._tied[number] if other not in reached])
                reached.update(fresh)
            yield from self._halved(np.sort(whole), _WHOLE)

    def _halved(self, numbers: np.ndarray, most: int) -> Iterator[list[int]]:
        if len(numbers) <= most:
            yield numbers.tolist()
            return
        places = self._places[numbers] - self._places[numbers].mean(axis=0)
        order = np.argsort(places @ np.linalg.eigh(places.T @ places)[1][:, -1], kind="stable")
        for half in np.array_split(numbers[order], 2):
            yield from self._halved(np.sort(half), _PART)

    def _features(self, number: int, length: int | None) -> bytes:
        query = "select substr(packed, 1, ?) from features where number = ?"
        return self._file.execute(query, (length or 2**30, number)).fetchone()[0] or b""

    def _open(self) -> None:
        self._keys: list[str] = []
        self._numbers: dict[str, int] = {}
        self._tied: list[list[int]] = []
        self._leaders: dict[str, str] = {}
        self._places = np.empty((64, 3))
        self._file = sqlite3.connect(self._path if self._is_on_disk else ":memory:", check_same_thread=False)
        self._file.executescript(_TABLES)
        for key, sensor, lat, lon in self._file.execute(
            "select key, sensor, lat, lon from views order by number"
        ):
            self._take(key, _place(lat, lon, sensor))
        for second, first in self._file.execute("select second, first from ties"):
            self._link(second, first)
        self._leaders = dict(self._file.execute("select key, leader from followers"))

    def _take(self, key: str, place: np.ndarray) -> None:
        number = self._numbers[key] = len(self._keys)
        if number == len(self._places):
            self._places = np.vstack([self._places, self._places])
        self._places[number] = place
        self._keys.append(key)
        self._tied.append([])

    def _link(self, a: int, b: int) -> None:
        self._tied[a].append(b)
        self._tied[b].append(a)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """One transaction."""
        with _as_os_errors(self._path), self._file:
            yield


@contextmanager
def _as_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise OSError(0, f"{path.name}: {error}; it is safe to delete that file") from error


def _place(lat: float, lon: float, sensor: str) -> np.ndarray:
    """In metres from the Earth's middle. Each sensor has a sphere of its own, since they never match."""
    north, east = np.radians([lat, lon])
    direction = np.array([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    return direction * (_EARTH_M + 10_000 * _SENSORS.index(sensor))
