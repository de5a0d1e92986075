"""Searches that began and did not end. Photos never reached have no line, so this is their only trace."""

from pathlib import Path
from typing import Dict, List, Sequence

from sar_detect.mission.identity import printable
from sar_detect.mission.journal import Line, append_to_journal, read_journal

SEARCHES_FILE = "searches.jsonl"


class SearchNote(Line):
    """The start or the end of one search."""

    inputs: str
    sizes: Dict[str, List[int]]  # the files' sizes, by their names
    finished: bool = False

    @classmethod
    def of(cls, inputs: Sequence[str], files: Sequence[Path]) -> "SearchNote":
        sizes: Dict[str, List[int]] = {}
        for path in files:
            sizes.setdefault(printable(path.name), []).append(_size(path))
        return cls(printable(inputs[0]) + (" and more" if len(inputs) > 1 else ""), sizes)

    def covers(self, other: "SearchNote") -> bool:
        """True of a moved folder, even with some files mended, but not of a second card's namesakes."""
        if any(len(self.sizes.get(name, ())) < len(sizes) for name, sizes in other.sizes.items()):
            return False
        # Each size counts once: a camera's RAW files may all have the same.
        every = {size for sizes in other.sizes.values() for size in sizes}
        unchanged = {
            size for name, sizes in other.sizes.items() for size in sizes if size in self.sizes[name]
        }
        return len(unchanged) >= len(every) / 2


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # the search gives such a file its own line
        return 0


def note_search(folder: Path, note: SearchNote) -> None:
    append_to_journal(folder / SEARCHES_FILE, note)


def unfinished_searches(folder: Path) -> List[str]:
    """The inputs of each search that is still running, or was stopped and has not been run again."""
    unfinished: List[SearchNote] = []
    for note in read_journal(folder / SEARCHES_FILE, SearchNote):
        unfinished = [earlier for earlier in unfinished if not note.covers(earlier)]
        if not note.finished:
            unfinished.append(note)
    return [note.inputs for note in unfinished]
