"""What the start screen's server and the review's have in common."""

from __future__ import annotations

import mimetypes
from typing import Any, TypeVar

import msgspec
from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from sar_detect.errors import SarError, UsageError
from sar_detect.review.guard import guard
from sar_detect.store.identity import printable

Given = TypeVar("Given")

# Windows' registry may give other types, which browsers then refuse.
mimetypes.add_type("text/html", ".html")
mimetypes.add_type("text/css", ".css")
mimetypes.add_type("text/javascript", ".js")
mimetypes.add_type("image/svg+xml", ".svg")


def guarded_app(page: str) -> Flask:
    app = Flask(__name__, static_folder="page")
    guard(app)
    for kind in (HTTPException, SarError, OSError, msgspec.DecodeError):
        app.register_error_handler(kind, _explain)
    app.add_url_rule("/", "page", lambda: app.send_static_file(page))
    return app


def given(kind: type[Given]) -> Given:
    return msgspec.json.decode(request.data, type=kind)


def as_json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), mimetype="application/json")


def _explain(error: Exception) -> Response:
    """As plain text, which the page shows as it is."""
    if isinstance(error, HTTPException):
        return Response(error.description, error.code, mimetype="text/plain")
    status = 400 if isinstance(error, (UsageError, msgspec.DecodeError)) else 500
    text = f"{error.strerror}." if isinstance(error, OSError) else printable(str(error))
    return Response(text, status, mimetype="text/plain")
