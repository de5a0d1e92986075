"""Names, dealing and sharing. msgspec reads these annotations at run time, so they keep to Python 3.8."""

import io
from typing import List

from flask import Blueprint, Response, abort, request
from msgspec import Struct

from sar_detect.mission.mission import Mission
from sar_detect.mission.reviews import HOST
from sar_detect.review.guard import is_guest, refuse_guests
from sar_detect.review.opened import Opened, tidy_name
from sar_detect.review.sharing import Sharing
from sar_detect.review.web import as_json, given


class _Name(Struct):
    name: str
    device: str
    is_returning: bool = False  # they have said that the earlier reviewer of that name is they


class _Seat(Struct):
    by: str
    device: str
    wanted: List[str]  # "find" or "photo", a space and a key, in the order that the page would show them


class _Share(Struct):
    on: bool


def team_routes(opened: Opened, sharing: Sharing) -> Blueprint:
    routes, listing, dealer = Blueprint("team", __name__), opened.listing, opened.dealer

    @routes.post("/api/name")
    def name() -> Response:
        """Two people under one name would change and undo each other's verdicts."""
        wish = given(_Name)
        with listing.lock:
            verdicts, name = listing.mission.verdicts, tidy_name(wish.name)
            known = {each.casefold(): each for each in (*verdicts.names, *dealer.names)}
            name = known.get(name.casefold(), name)
            if name.casefold() == HOST.casefold():
                abort(409, "Give your own name.")
            if is_guest():
                opened.reviewer_name(name)
            elif name == verdicts.host:
                return as_json({"name": name})
            if dealer.device_of(name) not in (None, wish.device):
                abort(409, f"Someone is reviewing as {name} now. Add a letter of your surname.")
            if name in verdicts.names and not wish.is_returning:
                return as_json({"name": name, "is_known": True})
            dealer.leave(wish.device)
            dealer.deal(name, wish.device, [])
            if not is_guest():
                listing.mission.reviewer(name).become_host()
        return as_json({"name": name})

    @routes.post("/api/seat")
    def seat() -> Response:
        seat = given(_Seat)
        with listing.lock:
            mission, name = listing.mission, opened.reviewer_name(seat.by)
            wanted = [key for key in seat.wanted if _is_open(mission, key)]
            return as_json(
                {
                    "hand": dealer.deal(name, seat.device, wanted),
                    "taken": dealer.held_from(name),
                    "others": [other for other in dealer.names if other != name],
                    "can_undo": bool(mission.verdicts.last_of(name)),
                    "is_shared": bool(sharing.links),
                }
            )

    @routes.route("/api/share", methods=["GET", "POST"])
    def share() -> Response:
        refuse_guests()
        if request.method == "POST":
            (sharing.start if given(_Share).on else sharing.stop)()
        return as_json({"links": sharing.links})

    @routes.get("/share/<int:index>.svg")
    def code(index: int) -> Response:
        import segno

        refuse_guests()
        picture = io.BytesIO()
        for link in sharing.links[index : index + 1] or abort(404):
            segno.make_qr(link, error="m").save(picture, kind="svg", scale=8, light="#fff", omitsize=True)
        return Response(picture.getvalue(), mimetype="image/svg+xml")

    return routes


def _is_open(mission: Mission, wanted: str) -> bool:
    """A page may not yet have heard that another reviewer has just dealt with it."""
    kind, _, key = wanted.partition(" ")
    if kind == "photo":
        return key not in mission.verdicts.looked
    find = mission.catalogue.finds.get(int(key) if key.isdecimal() else key)
    return bool(find and not all(each.is_judged for each in find.members))
