"""Define the review's web application, which answers only its own page on this machine."""

import threading
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from owsmith.pipeline.review.folder import ReviewedFolder
from owsmith.pipeline.review.ledger import Query, Table
from owsmith.pipeline.review.session import Decision, NotFound, Session
from owsmith.schemas.errors import UserError

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # a takedown could not reach the browser's cache
}


async def _same_origin_only(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Refuse what a page of another origin asks for. Only a link to the first page may come from elsewhere."""
    own_origin = f"http://{request.headers['host']}"
    origin = request.headers.get("origin", own_origin if request.method in ("GET", "HEAD") else None)
    is_foreign = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if origin != own_origin or (is_foreign and request.url.path != "/"):
        return PlainTextResponse("Only the review's own page may ask for this.", 403)
    response = await call_next(request)
    response.headers.update(_HEADERS)
    return response


def _json(content: Any) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")


class Review:
    """The review of a folder. It opens the ledger again whenever that has been written again."""

    def __init__(self, path: str, media: list[str]) -> None:
        self._path, self._media, self._lock = path, media, threading.Lock()
        self._session = Session(ReviewedFolder.at(path, media))

    @property
    def session(self) -> Session:
        with self._lock:
            if self._session.folder.version != self._session.version:
                old, self._session = self._session, Session(ReviewedFolder.at(self._path, self._media))
                old.close()
            return self._session

    def close(self) -> None:
        self._session.close()

    def _table(self, request: Request) -> Response:
        table = msgspec.convert(request.path_params["table"], Table)
        return _json(self.session.page(table, msgspec.convert(dict(request.query_params), Query, strict=False)))

    def _recording(self, request: Request) -> Response:
        return _json(self.session.recording(request.query_params.get("id", "")))

    def _audio(self, request: Request) -> Response:
        return FileResponse(self.session.audio(request.query_params.get("id", "")), media_type="audio/wav")

    async def _decide(self, request: Request) -> Response:
        decision = msgspec.json.decode(await request.body(), type=Decision)
        return _json(await run_in_threadpool(lambda: self.session.decide(decision)))

    def app(self) -> Starlette:
        """Return the ASGI application."""
        style = resources.files("owsmith.pipeline.audit") / "page" / "page.css"
        routes = [
            Route("/api/overview", lambda _: _json(self.session.overview())),
            Route("/api/tables/{table}", self._table),
            Route("/api/recording", self._recording),
            Route("/api/audio", self._audio),
            Route("/api/spot-check", lambda _: _json(self.session.spot_check())),
            Route("/api/decisions", self._decide, methods=["POST"]),
            Route("/report.css", lambda _: Response(style.read_bytes(), media_type="text/css")),
            Mount("/", StaticFiles(packages=[("owsmith.pipeline.review", "page")], html=True)),
        ]
        middleware = [
            Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False),
            Middleware(BaseHTTPMiddleware, dispatch=_same_origin_only),
        ]
        handlers: dict[Any, Any] = {
            NotFound: lambda _, error: PlainTextResponse(str(error), 404),
            UserError: lambda _, error: PlainTextResponse(str(error), 409),
            OSError: lambda _, error: PlainTextResponse(f"A file could not be used ({error}).", 409),
            ValueError: lambda _, error: PlainTextResponse(f"That cannot be done: {error}.", 400),
        }
        return Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)
