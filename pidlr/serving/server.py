"""The HTTP interface of a `Recommender`. See `docs/server.md`."""

import json
import logging
import secrets
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, Path, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field
from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from pidlr.errors import UserError
from pidlr.serving import requests
from pidlr.serving.arguments import (
    ID_PREFIX,
    Count,
    Event,
    ItemNames,
    NewItem,
    RecommendArguments,
    SimilarArguments,
    format_validation_errors,
)
from pidlr.serving.catalogue import UnknownItemError
from pidlr.serving.recommender import Recommender
from pidlr.serving.results import Recommendation
from pidlr.serving.text import embed_texts

MAX_BODY_BYTES = 2**20
MAX_TOP = 1000
MAX_LIST_LENGTH = 10_000
MAX_HEADER_NAME_LENGTH = 40
RELOAD_INTERVAL_SECONDS = 1.0
UNKNOWN_HEADER = "Pidlr-Unknown"
PUBLIC_PATHS = ("/health", "/openapi.json")
LOOPBACK_HOSTS = ["localhost", "127.0.0.1", "[::1]"]

logger = logging.getLogger("uvicorn.error")  # the server's general log


def _limit_field(name: str, **limits: Any) -> Any:
    """Return the field `name` of `RecommendArguments` with these `limits`."""
    field = RecommendArguments.model_fields[name]
    return Field(field.default, description=field.description, **limits)


class RecommendRequest(RecommendArguments):
    """A request for recommendations."""

    top: Count = _limit_field("top", le=MAX_TOP)
    history: ItemNames | None = _limit_field("history", max_length=MAX_LIST_LENGTH)
    candidates: ItemNames | None = _limit_field("candidates", max_length=MAX_LIST_LENGTH)
    exclude: ItemNames | None = _limit_field("exclude", max_length=MAX_LIST_LENGTH)


class SimilarRequest(SimilarArguments):
    """A request for the items that are most similar to `item`."""

    top: Count = _limit_field("top", le=MAX_TOP)
    exclude: ItemNames | None = _limit_field("exclude", max_length=MAX_LIST_LENGTH)


class EventsResponse(BaseModel):
    """The number of events that were accepted, and the items of those that were skipped."""

    event_count: int
    unknown_items: list[str]


class HealthResponse(BaseModel):
    """The id of the loaded export, and the number of items that can be returned."""

    status: Literal["ok"]
    export: str
    item_count: int


class ErrorResponse(BaseModel):
    """The cause of a refusal."""

    detail: str


class _TokenMiddleware:
    """Refuses a request to `app` without the bearer `token`, before its body is read."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan" and scope["path"] not in PUBLIC_PATHS:
            scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
            is_valid = secrets.compare_digest(token.encode("latin-1"), self._token)
            if scheme.lower() != "bearer" or not is_valid:
                detail = "Send the server's token in the header `Authorization: Bearer TOKEN`."
                app = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)


def _handle_error(request: Request, error: Exception) -> JSONResponse:
    match error:
        case RequestValidationError():
            return JSONResponse({"detail": format_validation_errors(error.errors())}, 422)
        case UserError():
            status_code = 404 if isinstance(error, UnknownItemError) else 422
            return JSONResponse({"detail": str(error)}, status_code)
    logger.error("%s failed: %s", request.url.path, error)
    return JSONResponse({"detail": "A file operation failed, and nothing was changed."}, 503)


def _report_unknown(items: requests.Recommendations, response: Response) -> list[Recommendation]:
    """Return `items`, and list the first of their unknown names in a header of `response`."""
    if items.unknown:
        names = {
            kind: [name[:MAX_HEADER_NAME_LENGTH] for name in names[: requests.MAX_LISTED_NAMES]]
            for kind, names in vars(items.unknown).items()
        }
        response.headers[UNKNOWN_HEADER] = json.dumps(names).replace("\x7f", r"\u007f")
    return items


def _watch_directory(recommender: Recommender, stopped: threading.Event) -> None:
    """Reload `recommender` whenever its directory changes, until `stopped` is set."""
    while not stopped.wait(RELOAD_INTERVAL_SECONDS):
        try:
            if recommender.reload():
                logger.info("Loaded the export %s", recommender.snapshot.base.export.id)
        except Exception as error:
            logger.error("Still serving the previous export: %s", error)


def _create_lifespan(recommender: Recommender) -> Callable[[FastAPI], Any]:
    @asynccontextmanager
    async def run_watcher(app: FastAPI) -> AsyncIterator[None]:
        stopped = threading.Event()
        threading.Thread(target=_watch_directory, args=(recommender, stopped), daemon=True).start()
        yield
        stopped.set()

    return run_watcher


def create_app(recommender: Recommender, token: str | None, host: str = "localhost") -> FastAPI:
    """Return the application that serves `recommender` to clients that send `token`.

    Without a token it answers only requests that are addressed to loopback or to `host`, so that a
    web page cannot reach it by DNS rebinding.
    """
    requests.warm_up(recommender.snapshot, rerank=True)
    if encoder := recommender.snapshot.base.encoder:
        try:
            embed_texts(encoder, ["warm-up"])
        except UserError as error:
            logger.warning("Queries and new items will be refused. %s", error)
    app = FastAPI(
        title="pidlr",
        version=version("pidlr"),
        lifespan=_create_lifespan(recommender),
        docs_url=None,  # these two pages load scripts from a third party
        redoc_url=None,
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    if token:
        app.add_middleware(_TokenMiddleware, token=token)
    else:
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[*LOOPBACK_HOSTS, host])
    for error_class in (RequestValidationError, UserError, OSError):
        app.add_exception_handler(error_class, _handle_error)

    errors: dict[int | str, dict[str, Any]] = {
        status_code: {"model": ErrorResponse} for status_code in (400, 401, 404, 422, 503)
    }
    errors[413] = {"description": f"The body has more than {MAX_BODY_BYTES} bytes."}
    unknown_header = {
        "description": "JSON with the first unknown `users`, `items` and `attributes`, if any.",
        "schema": {"type": "string"},
    }
    # The dependency only documents the token, which the middleware checks.
    security = [Security(HTTPBearer(auto_error=False))] if token else []
    update_options: dict[str, Any] = {"responses": errors, "dependencies": security}
    list_options: dict[str, Any] = update_options | {
        "responses": errors | {200: {"headers": {UNKNOWN_HEADER: unknown_header}}}
    }

    @app.post("/recommend", **list_options)
    def recommend_items(request: RecommendRequest, response: Response) -> list[Recommendation]:
        """Return the best items for a user, a history or a query, with reasons."""
        return _report_unknown(requests.recommend_items(recommender.snapshot, request), response)

    @app.post("/similar", **list_options)
    def find_similar_items(request: SimilarRequest, response: Response) -> list[Recommendation]:
        """Return the items that are most similar to one item, with reasons."""
        return _report_unknown(requests.find_similar_items(recommender.snapshot, request), response)

    @app.post("/events", **update_options)
    def add_events(
        events: Annotated[list[Event], Body(max_length=MAX_LIST_LENGTH)],
    ) -> EventsResponse:
        """Add events to their users' histories. Those of unknown items are skipped."""
        unknown_items = recommender.add_events(events).items
        event_count = len(events) - len(unknown_items)
        return EventsResponse(event_count=event_count, unknown_items=unknown_items)

    @app.post("/items", status_code=204, **update_options)
    def add_item(item: NewItem) -> None:
        """Add a cold-start item, or restore a removed one."""
        recommender.add_item(**vars(item))

    @app.delete("/items/{item_id:path}", status_code=204, **update_options)
    def remove_item(item_id: Annotated[str, Path()]) -> None:
        """Never return the item with this id."""
        is_known = item_id in recommender.snapshot.catalogue.items_by_id
        recommender.remove_item(item_id if is_known else ID_PREFIX + item_id)

    @app.get("/health")
    async def get_health() -> HealthResponse:
        """Return which export is being served."""
        snapshot = recommender.snapshot
        item_count = snapshot.item_count - len(snapshot.removed_items)
        return HealthResponse(status="ok", export=snapshot.base.export.id, item_count=item_count)

    return app
