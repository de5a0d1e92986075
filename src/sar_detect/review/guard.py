"""Keeps out other web pages, which can reach loopback too, and on a shared review all who lack its secret."""

from __future__ import annotations

import secrets
from typing import Any

from flask import Flask, Response, abort, redirect, request

SECRET = "sar_detect.secret"  # in the WSGI environment of a guest's request, where no header can put it
_HOSTS = ("127.0.0.1", "localhost")
_COOKIE_S = 7 * 24 * 3600  # a phone may close its browser; the secret itself ends with the sharing
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def guard(app: Flask) -> None:
    app.before_request(_refuse_strangers)
    app.after_request(_add_headers)


def is_guest() -> bool:
    return SECRET in request.environ


def refuse_guests() -> None:
    if is_guest():
        abort(403, "Only the computer that holds the search can do this.")


def _refuse_strangers() -> Any:
    if is_guest():
        cookie = f"sar-detect-{request.environ['SERVER_PORT']}"  # browsers share cookies between ports
        if request.path == "/" and _is_secret(request.args.get("key", "")):
            answer = redirect("/")  # so that the address bar does not show it
            answer.set_cookie(cookie, request.args["key"], _COOKIE_S, httponly=True, samesite="Lax")
            return answer
        if not _is_secret(request.cookies.get(cookie, "")):
            abort(403, "Scan the QR code under Share, on the computer that holds the search.")
    # A page can point its own host name at 127.0.0.1, and the browser then takes us for that page's server.
    elif request.host.partition(":")[0] not in _HOSTS:
        abort(403, "Open this page as 127.0.0.1.")
    if request.method == "GET" and request.path == "/":  # it holds no data, and links may lead to it
        return None
    own_origin = f"http://{request.host}"
    is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
    if is_foreign or request.headers.get("Origin", own_origin) != own_origin:
        abort(403, "Only the review page may ask this.")
    # Even an old browser lets no other page send JSON without asking first.
    if request.method == "POST" and not request.is_json:
        abort(415, "Send JSON.")
    return None


def _is_secret(text: str) -> bool:
    return secrets.compare_digest(text.encode(), request.environ[SECRET].encode())


def _add_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response
