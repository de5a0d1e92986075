"""A file that is searched in many parts, such as frames or windows, and so may be stopped half-way."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Iterable, Iterator

from msgspec.structs import replace

from sar_detect.errors import SarError, failure_reason
from sar_detect.search.ledger import Ledger
from sar_detect.store.identity import file_id
from sar_detect.store.records import FileRecord, PictureRecord, Record


class Parts:
    """Until the file's last line is written, `file` stands for it, so a stopped one never looks done."""

    def __init__(self, ledger: Ledger, path: Path, file: FileRecord) -> None:
        self.ledger, self.path, self.file = ledger, path, file
        self._earlier = ledger.records_of(file.id)
        self.done = [r for r in self._earlier if isinstance(r, PictureRecord) and r.was_searched]
        self._failures = {record.key for record in self._earlier if not record.was_searched}
        ledger.named.update(dict.fromkeys(record.key for record in self.done))

    @property
    def is_finished(self) -> bool:
        """Earlier runs have left nothing to do."""
        is_whole = self.done and not (self._failures or self.ledger.mission.is_damaged)
        return bool(is_whole) and all(map(self.ledger.is_done, self.done))

    def pass_over(self) -> Record:
        return self.ledger.pass_over(self.path, self.done[-1])

    def write(self, records: Iterable[Record]) -> Iterator[Record]:
        ledger, path = self.ledger, self.path
        if ledger.detector is None:  # colours neither finish a search for people, nor undo one
            yield from (ledger.append(record) for record in records if record.was_searched)
            ledger.tally.files, ledger.tally.within = ledger.tally.files + 1, ""
            return
        ledger.note_move(path, self._earlier[:1])
        ledger.append(replace(self.file, replaces=ledger.resumption.made_good_by(path)))
        last: Record | None = None  # each waits for the next, since the last of all must withdraw `file`
        for record in records:
            yield from [ledger.append(last)] if last else []
            last = record
            self._failures.discard(record.key)
        if not (last or self.done):
            raise SarError("it holds no picture")
        ledger.originals[self.file.id] = path
        # Any failure that is left did not happen again: it was a fault of the card's reader, say.
        withdrawn = sorted({self.file.key, *self._failures})
        yield ledger.close(path, last or ledger.mission.whole(self.done[-1]), withdrawn)


def search_in_parts(
    ledger: Ledger, path: Path, noun: str, search: Callable[[Parts], Iterable[Record]]
) -> Iterator[Record]:
    """Whatever goes wrong in `search` fails only this file."""
    if ledger.detector is None:
        yield from _add_colours(ledger, path, search)
        return
    unfinished = f"the search of this {noun} has not reached its end"
    try:
        file = FileRecord(**ledger.about(path), id=file_id(path), status="failed", reason=unfinished)
    except OSError as error:
        yield ledger.leave(path, "failed", f"the file cannot be read ({str(error.strerror).lower()})")
        return
    if file.id in ledger.originals:
        yield ledger.leave_copy(path, file.id)
        return
    try:
        yield from search(Parts(ledger, path, file))
    except Exception as error:
        reason = failure_reason(error, path)
        # Under the file's own id, the failure has a later run go on from the parts that are done.
        if any(record.was_searched for record in ledger.records_of(file.id)):
            yield ledger.close(path, replace(file, reason=reason))
        else:
            yield ledger.leave(path, "failed", reason, replaces=[file.key])


def _add_colours(ledger: Ledger, path: Path, search: Callable[[Parts], Iterable[Record]]) -> Iterator[Record]:
    try:
        parts = Parts(ledger, path, FileRecord(**ledger.about(path), id=file_id(path), status="searched"))
        if not parts.done:
            raise SarError("it is now another file")
        yield from search(parts)
    except Exception as error:
        failure_reason(error, path)  # which raises what must end the run, such as a full disk
        ledger.miss(path)
