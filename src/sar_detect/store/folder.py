"""The results folder: its one writer, and its one replay."""

from __future__ import annotations

import re
import secrets
import threading
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any, Dict, Iterator, Mapping

import msgspec
from filelock import FileLock, Timeout

from sar_detect.errors import SarError, UsageError
from sar_detect.files import write_atomically
from sar_detect.store.actions import VERDICTS_FILE, Action
from sar_detect.store.journal import Journal, Line, append_to_journal, encode_line
from sar_detect.store.records import Alert, Move, PictureRecord, Placement, Run, decode_record

RECORDS_FILE, RUNS_FILE, MOVES_FILE = "detections.jsonl", "searches.jsonl", "moves.jsonl"
ALERTS_FILE, SETTINGS_FILE = "alerts.jsonl", "settings.json"
SURVEY_FILE = "survey.sqlite"
_FILES = {Run: RUNS_FILE, Move: MOVES_FILE, Alert: ALERTS_FILE}


class _Settings(Line):
    settings: Dict[str, Any]  # noqa: UP006  (msgspec evaluates it, also on Python 3.8)


class Replay:
    """A folder's journals. Each gives the lines added since its last read, and passes over damaged ones."""

    def __init__(self, folder: Path) -> None:
        self.first_settings: dict[str, Any] = {}
        placement = Placement()
        # No search needs these settings.
        with suppress(OSError, ValueError, AttributeError, KeyError, msgspec.DecodeError):
            path = folder / SETTINGS_FILE
            self.first_settings = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Settings).settings
            geo = self.first_settings.get("geo", {})
            tiles = [(geo["dem"], geo["dem_id"])] if geo.get("dem_id") else []
            placement = msgspec.convert({**geo, "dem": tiles}, Placement)
        self.records = Journal(folder / RECORDS_FILE, partial(decode_record, first_placement=placement))
        self.runs = Journal(folder / RUNS_FILE, msgspec.json.Decoder(Run).decode)
        self.moves = Journal(folder / MOVES_FILE, msgspec.json.Decoder(Move).decode)
        self.alerts = Journal(folder / ALERTS_FILE, msgspec.json.Decoder(Alert).decode)
        self.actions = Journal(folder / VERDICTS_FILE, msgspec.json.Decoder(Action).decode)
        self._journals: list[Journal] = [self.records, self.runs, self.moves, self.alerts, self.actions]

    @property
    def has_news(self) -> bool:
        return any(journal.has_news for journal in self._journals)

    @property
    def damage(self) -> list[str]:
        return [f"line {at} of {journal.path.name}" for journal in self._journals for at in journal.damaged]

    def damaged_numbers(self) -> Iterator[int]:
        """The finds' numbers that can still be made out in damaged lines. They must not be given again."""
        for journal in self.records, self.alerts, self.actions:
            for text in journal.damaged.values():
                yield from map(int, re.findall(rb'"(?:find|number)": ?(\d{1,7})\b', text))

    def refuse_if_too_new(self) -> None:
        for journal in self._journals:
            if journal.is_too_new:
                raise SarError(f"{journal.path} has a later format; install a newer sar-detect")


def new_run(inputs: str, settings: Mapping[str, Any], prefix: str = "run") -> Run:
    id_ = f"{prefix}-{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    return Run(inputs=inputs, id=id_, settings=dict(settings))


class Writer:
    """Holds a results folder for one search, whatever it already has. Any thread may append."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._turn = threading.Lock()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / RECORDS_FILE).touch()
            self._lock = FileLock(folder / ".search.lock", timeout=0, thread_local=False)
            self._lock.acquire()
        except Timeout:
            raise UsageError(
                f"another search is writing to {folder}; wait for it, or use another --out"
            ) from None
        except OSError as error:
            raise UsageError(
                f"cannot write results to {folder} ({error.strerror}); use another --out"
            ) from None

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock.release()

    def append(self, line: Line, durable: bool = True) -> Path:
        """Returns the file, which a durable line has reached by then. After an OSError it is as before."""
        path = self.folder / _FILES.get(type(line), RECORDS_FILE)
        # An empty list says "searched, and saw nobody", so only records that were searched have one.
        is_searched = isinstance(line, PictureRecord) and line.was_searched and not line.detections
        with self._turn:
            if isinstance(line, Run) and line.settings and not (self.folder / SETTINGS_FILE).exists():
                write_atomically(self.folder / SETTINGS_FILE, encode_line(_Settings(line.settings)))
            append_to_journal(path, line, durable, **({"detections": []} if is_searched else {}))
        return path
