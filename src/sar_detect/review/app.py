"""The server of one search's review page."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any, Sequence

from flask import Flask, Response, abort, request

from sar_detect.geo.coordinates import coordinate_formats
from sar_detect.mission.finds import Find
from sar_detect.review.action_routes import action_routes
from sar_detect.review.guard import is_guest
from sar_detect.review.live_routes import live_routes
from sar_detect.review.map_routes import map_routes
from sar_detect.review.opened import Opened
from sar_detect.review.serving import usual_port
from sar_detect.review.sharing import Sharing
from sar_detect.review.team_routes import team_routes
from sar_detect.review.web import as_json, guarded_app
from sar_detect.store.pictures import crop_jpeg, find_picture, whole_jpeg, whole_rgb

_WATCH_S, _LONGEST_WAIT_S = 0.025, 0.8
_MOST_LOOK_ALIKES = 48


def create_app(folder: Path, area: Any = None, basemaps: Sequence[Any] = ()) -> Flask:
    """Its `extensions` hold the `opened` search and its `sharing`."""
    opened, app = Opened(folder, area, basemaps), guarded_app("index.html")
    listing, sharing = opened.listing, Sharing(app, usual_port(folder))
    app.extensions.update(opened=opened, sharing=sharing)
    app.before_request(opened.refuse_other_pages)
    for routes in (
        action_routes(opened),
        team_routes(opened, sharing),
        map_routes(opened),
        live_routes(folder),
    ):
        app.register_blueprint(routes)

    def threshold() -> float:
        return request.args.get("min_score", listing.mission.runs.min_score, float)

    def asked_find() -> Find:
        each = listing.mission.observation(request.args["id"]) or abort(400, "There is no such find.")
        return listing.mission.catalogue.finds[each.key]

    @app.get("/api/wait")
    def wait() -> Response:
        """Answers as soon as there is news, so that the page need not keep asking."""
        end_s = time.monotonic() + _LONGEST_WAIT_S
        while (is_current := listing.is_current(request.args["since"])) and time.monotonic() < end_s:
            time.sleep(_WATCH_S)
        return as_json({"has_news": not is_current})

    @app.get("/api/mission")
    def changes() -> Response:
        with listing.lock:
            listing.hold_weak_from(threshold())
            answer = listing.since(request.args.get("since", ""), threshold())
        where = {"id": opened.id, "is_guest": is_guest(), "is_in_app": bool(request.script_root)}
        return as_json({**answer, **where})

    @app.get("/api/alike")
    def look_alikes() -> Response:
        with listing.lock:
            find = asked_find()
            is_rejected = find.verdict == "not"  # what looks like a disputed find may be people
            keys = listing.learner.look_alikes(find.key, threshold(), _MOST_LOOK_ALIKES)
        return as_json(keys if is_rejected else [])

    @app.get("/api/coordinates")
    def coordinates() -> Response:
        lat, lon = request.args.get("lat", type=float), request.args.get("lon", type=float)
        if lat is None or lon is None or not (abs(lat) <= 90 and abs(lon) <= 180):
            abort(400, "Give a latitude and a longitude.")
        return as_json(coordinate_formats(lat, lon))

    @app.get("/crop")
    def crop() -> Response:
        with listing.lock:
            seen = listing.mission.sighting(request.args["id"])
        jpeg = crop_jpeg(folder, *seen)
        return Response(jpeg, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=86400"})

    @app.get("/api/twins")
    def twins() -> Response:
        with listing.lock:
            views = listing.mission.twin_views(asked_find())
        return as_json([{"key": record.key, "sensor": record.sensor} for record, _ in views])

    @app.get("/twin")
    def twin() -> Response:
        """The find's place in a photo that the other sensor took at the same moment."""
        with listing.lock:
            views = {view[0].key: view for view in listing.mission.twin_views(asked_find())}
        record, box = views.get(request.args["key"]) or abort(400, "There is no such photo.")
        return Response(find_picture(whole_rgb(folder, record), box), mimetype="image/jpeg")

    @app.get("/photo")
    def photo() -> Response:
        record = listing.mission.records.get(request.args["key"]) or abort(400, "There is no such photo.")
        return Response(whole_jpeg(folder, record), mimetype="image/jpeg")

    return app
