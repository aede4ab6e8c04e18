"""The review's page, served on loopback to whoever has its token."""

import logging
import secrets
import threading
from typing import Any

import flask
from werkzeug import serving

from upr import errors, pages
from upr.review.session import Session

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def make_app(session: Session, token: str, finished: threading.Event) -> flask.Flask:
    """Every address begins with the token. A picture is named by its row, never by a path."""
    app, turn = flask.Flask(__name__, static_folder=None), threading.Lock()
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=1024)

    @app.url_value_preprocessor
    def check_token(_: str | None, values: dict[str, Any] | None) -> None:
        if not secrets.compare_digest((values or {}).pop("token", "").encode(), token.encode()):
            flask.abort(403)

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(OSError)
    @app.errorhandler(errors.InputError)
    def explain(error: Exception) -> tuple[dict[str, Any], int]:
        return {"error": errors.explained(error)}, 500

    @app.get("/<token>/", defaults={"name": "page.html"})
    @app.get("/<token>/<any('page.js', 'page.css'):name>")
    def page(name: str) -> flask.Response:
        return flask.send_from_directory(app.root_path, name)

    @app.get("/<token>/picture/<int:row>")
    def picture(row: int) -> flask.Response:
        image = session.picture(row)
        kind, content = flask.abort(404) if image is None else pages.encoded(image)
        return flask.Response(content, mimetype=kind)

    @app.get("/<token>/state")
    def state() -> dict[str, Any]:
        with turn:
            return session.state()

    @app.post("/<token>/answer")
    def answer() -> dict[str, Any]:
        given = flask.request.get_json()
        if not isinstance(given, dict) or given.get("label") not in (None, *range(len(session.labels))):
            flask.abort(400)
        with turn:
            if session.queue and given.get("row") == session.queue[0].row:  # Another tab may be behind.
                session.answer(None if given.get("label") is None else int(given["label"]))
            return session.state()

    @app.post("/<token>/undo")
    def undo() -> dict[str, Any]:
        with turn:
            session.undo()
            return session.state()

    @app.post("/<token>/finish")
    def finish() -> flask.Response:
        response = flask.jsonify({})
        response.call_on_close(finished.set)
        return response

    return app


class Server:
    """Serves on a thread from the start. `finished` is set when the person says so."""

    def __init__(self, session: Session, port: int = 0) -> None:
        token, self.finished = secrets.token_urlsafe(24), threading.Event()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)  # Its line for each request would show the token.
        self._server = serving.make_server("127.0.0.1", port, make_app(session, token, self.finished), threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}/{token}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
