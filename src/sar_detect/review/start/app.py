"""The start screen's routes. msgspec reads these annotations at run time, so they keep to Python 3.8."""

import re
from typing import Any, Callable, Dict, Iterable, Literal, Optional, Tuple

from flask import Flask, Response, abort, request
from msgspec import Struct, field
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from sar_detect.colour.names import NAMES, swatch
from sar_detect.errors import SarError
from sar_detect.review.start.browsing import drives, given_path, list_folder, places
from sar_detect.review.start.library import Library
from sar_detect.review.start.managed import ManagedSearch
from sar_detect.review.web import as_json, given, guarded_app
from sar_detect.store.identity import printable


class _Choice(Struct):
    path: str = ""
    colour: str = ""
    takeoff: Optional[Tuple[float, float]] = None
    camera: Dict[Literal["height", "pitch", "heading", "fov"], Optional[float]] = field(default_factory=dict)


_DEEDS: Dict[str, Callable[[ManagedSearch, _Choice], None]] = {
    "card": lambda search, choice: search.add_card(given_path(choice.path)),
    "area": lambda search, choice: search.add_area(given_path(choice.path)),
    "map": lambda search, choice: search.add_map(given_path(choice.path)),
    "dem": lambda search, choice: search.add_dem(given_path(choice.path), choice.takeoff),
    "colour": lambda search, choice: search.add_colour(choice.colour),
    "camera": lambda search, choice: search.add_camera(choice.camera),
    "stop": lambda search, _: search.stop(),
    "resume": lambda search, _: search.resume(),
    "skip": lambda search, _: search.skip(),
}


def create_start_app(library: Library, on_quit: Callable[[], None]) -> Callable[..., Iterable[bytes]]:
    """Each search's review is under /search/ID/, so a page left open never acts on another search."""
    app = _start_screen(library, on_quit)

    def serve(environ: Dict[str, Any], start_response: Any) -> Iterable[bytes]:
        match = re.match(r"/search/(\w+)(?=/)", environ["PATH_INFO"])
        try:
            search = match and library.get(match[1])
        except (SarError, OSError):  # the search's own screen says why
            search = None
        mounts: Dict[str, Any] = {match[0]: search.review} if match and search else {}
        return DispatcherMiddleware(app, mounts)(environ, start_response)

    return serve


def _start_screen(library: Library, on_quit: Callable[[], None]) -> Flask:
    app = guarded_app("start.html")

    def search_with(id_: str) -> ManagedSearch:
        return library.get(id_) or abort(404, "This search is no longer there. Was its drive taken out?")

    @app.get("/api/start")
    def start() -> Response:
        cards = [drive for drive in drives() if drive["is_card"]]
        return as_json({"searches": library.listed(), "cards": cards, "home": printable(library.home)})

    @app.get("/api/colours")
    def colours() -> Response:
        return as_json({name: swatch(name) for name in NAMES})

    @app.get("/api/folder")
    def folder() -> Response:
        every = places()
        path = given_path(request.args.get("path") or every[0]["path"])
        return as_json({**list_folder(path, request.args.get("suffixes", "").split()), "places": every})

    @app.post("/api/searches")
    def begin() -> Response:
        return as_json({"id": library.begin(given_path(given(_Choice).path))})

    @app.get("/api/searches/<id_>")
    def state(id_: str) -> Response:
        return as_json(search_with(id_).state())

    @app.post(f"/api/searches/<id_>/<any({', '.join(_DEEDS)}):deed>")
    def do(id_: str, deed: str) -> Response:
        _DEEDS[deed](search_with(id_), given(_Choice))
        return state(id_)

    @app.post("/api/quit")
    def quit_() -> Response:
        answer = as_json({})
        answer.call_on_close(on_quit)
        return answer

    return app
