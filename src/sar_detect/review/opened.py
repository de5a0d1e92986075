"""A search that is open for review."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

from flask import abort, request

from sar_detect.errors import UsageError
from sar_detect.review.dealing import Dealer
from sar_detect.review.guard import is_guest
from sar_detect.review.listing import Listing
from sar_detect.store.identity import content_id, printable

_LONGEST_NAME = 40


def tidy_name(text: str) -> str:
    name = " ".join(text.split())
    if not 0 < len(name) <= _LONGEST_NAME or any(letter < " " for letter in name):
        raise UsageError(f"Give a name of up to {_LONGEST_NAME} letters.")
    return name


def folder_id(folder: Path) -> str:
    return content_id(printable(folder.resolve()).encode())[:10]


class Opened:
    """`area` is what `geo.areas.read_area` gives. Hold `listing.lock` to use the mission or the dealer."""

    def __init__(self, folder: Path, area: Any = None, basemaps: Sequence[Any] = ()) -> None:
        self.id, self.listing, self.dealer = folder_id(folder), Listing(folder), Dealer()
        self.area, self.basemaps = area, basemaps

    def reviewer_name(self, claimed: str) -> str:
        """Whoever sits at this computer is the host, and no guest can be."""
        host = self.listing.mission.verdicts.host
        if not is_guest():
            return host
        if (name := tidy_name(claimed)).casefold() == host.casefold():
            abort(409, f"{host} is reviewing at the computer that holds the search. Choose another name.")
        return name

    def refuse_other_pages(self) -> None:
        """One left open on an earlier search at this address must not act on this one."""
        if request.headers.get("Search", self.id) != self.id:
            abort(409, "Another search is now open at this address. Reload the page to see it.")
