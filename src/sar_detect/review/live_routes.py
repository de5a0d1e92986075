"""The state and the newest picture of a live search that is writing to the folder."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from flask import Blueprint, Response, abort, request

from sar_detect.review.web import as_json
from sar_detect.store.live import LiveFiles, LiveState

_WATCH_S, _LONGEST_WAIT_S = 0.03, 0.8
_SILENT_S, _STALE_S = 3.0, 2.0


def live_routes(folder: Path) -> Blueprint:
    routes, files = Blueprint("live", __name__), LiveFiles(folder)

    @routes.get("/api/live")
    def state() -> Response:
        """Waits for a newer state than `after`, since a browser slows the timers of a tab that is hidden."""
        end_s, after = time.monotonic() + _LONGEST_WAIT_S, request.args.get("after", type=float)
        while (live := files.read()) and live.unix_s == after and time.monotonic() < end_s:
            time.sleep(_WATCH_S)
        if live and not live.has_ended and "pictures" in request.args:
            files.watch()
        return as_json(live and _described(live))

    @routes.get("/live.jpg")
    def picture() -> Response:
        try:
            return Response(files.picture.read_bytes(), mimetype="image/jpeg")
        except OSError:
            abort(404, "There is no live picture.")

    return routes


def _described(live: LiveState) -> dict[str, Any]:
    """Ages are worked out here, since a guest's clock may be wrong."""
    now_s = time.time()
    is_silent = abs(now_s - live.unix_s) > _SILENT_S and not live.has_ended
    age_s = None if live.picture_unix_s is None else now_s - live.picture_unix_s
    return {
        "unix_s": live.unix_s,
        "trouble": "the search has stopped answering" if is_silent else live.trouble,
        "has_ended": live.has_ended,
        "is_over": live.has_ended or is_silent,
        "warnings": live.warnings,
        "fps": live.fps,
        "alerts": live.alerts,
        "picture": live.picture_unix_s,
        "stale_s": round(abs(age_s)) if age_s and abs(age_s) > _STALE_S else None,
    }
