"""What a page sends to be saved. msgspec reads these annotations at run time, so they keep to Python 3.8."""

from typing import Any, Dict, List, Optional, Type

from flask import Blueprint, Response
from msgspec import Struct

from sar_detect.mission.mission import Mission
from sar_detect.mission.reviewer import Reviewer
from sar_detect.review.opened import Opened
from sar_detect.review.web import as_json, given
from sar_detect.store.records import Box, Label


class _Request(Struct, kw_only=True):
    id: str = ""  # a page sends an action again until it has an answer
    by: str = ""

    def do(self, reviewer: Reviewer, mission: Mission) -> Optional[Dict[str, Any]]:
        raise NotImplementedError


class _Verdict(_Request):
    sightings: List[str]  # those that the reviewer could see: one that has just arrived is not judged
    verdict: Optional[Label]
    note: Optional[str] = None

    def do(self, reviewer: Reviewer, mission: Mission) -> None:
        if self.note is None:
            reviewer.decide([self.sightings], self.verdict)
        else:
            reviewer.judge(self.sightings, self.verdict, self.note)


class _NoteAlone(_Request):
    sightings: List[str]
    note: str

    def do(self, reviewer: Reviewer, mission: Mission) -> None:
        reviewer.note(self.sightings, self.note)


class _Rejection(_Request):
    finds: List[List[str]]

    def do(self, reviewer: Reviewer, mission: Mission) -> None:
        reviewer.decide(self.finds, "not")


class _Split(_Request):
    sighting: str

    def do(self, reviewer: Reviewer, mission: Mission) -> None:
        reviewer.split(self.sighting)


class _Join(_Request):
    sighting: str
    number: int

    def do(self, reviewer: Reviewer, mission: Mission) -> None:
        reviewer.join(self.sighting, self.number)


class _Mark(_Request):
    record: str
    box: Box

    def do(self, reviewer: Reviewer, mission: Mission) -> Dict[str, Any]:
        return {"id": reviewer.mark(self.record, self.box)}


class _Look(_Request):
    record: str
    looked: bool

    def do(self, reviewer: Reviewer, mission: Mission) -> None:
        reviewer.look(self.record, self.looked)


class _Undo(_Request):
    of: str = ""

    def do(self, reviewer: Reviewer, mission: Mission) -> Dict[str, Any]:
        undone = _described(mission, reviewer.name, self.of)
        return {**undone, "sightings": reviewer.undo(self.of)}


_REQUESTS: Dict[str, Type[_Request]] = {
    "verdict": _Verdict,
    "note": _NoteAlone,
    "reject": _Rejection,
    "split": _Split,
    "join": _Join,
    "mark": _Mark,
    "look": _Look,
    "undo": _Undo,
}


def action_routes(opened: Opened) -> Blueprint:
    routes = Blueprint("actions", __name__)

    @routes.post(f"/api/<any({', '.join(_REQUESTS)}):kind>")
    def act(kind: str) -> Response:
        action = given(_REQUESTS[kind])
        with opened.listing.lock:
            opened.listing.catch_up()
            mission = opened.listing.mission
            reviewer = Reviewer(mission, opened.reviewer_name(action.by), action.id)
            is_repeat = action.id and action.id in mission.verdicts.ids
            return as_json((not is_repeat and action.do(reviewer, mission)) or {})

    return routes


def _described(mission: Mission, by: str, action_id: str) -> Dict[str, Any]:
    """What the page needs to say which action an undo takes back."""
    lines = mission.verdicts.last_of(by, action_id)
    if not lines:
        return {}
    line = lines[0]
    if line.looked is not None:
        return {"kind": "look", "record": line.record, "looked": line.looked}
    kinds = {"reject": len(lines) > 1, "mark": line.mark, "split": line.apart, "join": line.join}
    kind = next((kind for kind, is_so in kinds.items() if is_so), "verdict" if line.verdict else "note")
    each = mission.observation(line.sightings[0]) if line.sightings else None
    number = mission.catalogue.finds[each.key].number if each else None
    return {"kind": kind, "verdict": line.verdict, "count": len(lines), "number": number}
