"""Puts the routes that the operator asked for behind one gate."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import hushfit
from hushfit.runs.run import load_table_run
from hushfit.serving.api_keys import ApiKeys
from hushfit.serving.gate import Gate
from hushfit.serving.inference_log import InferenceLog
from hushfit.serving.log_routes import log_routes
from hushfit.serving.predict_routes import predict_routes
from hushfit.serving.refusals import Discreet, Refusal, refuse
from hushfit.serving.revocation import RevocationWatcher
from hushfit.serving.settings import Settings


def build_app(settings: Settings) -> FastAPI:
    """The ASGI application. Serve it from one process, which holds the rate limits."""
    gate = Gate(ApiKeys(), InferenceLog(settings.log_days), settings.rate_limit)
    watcher: RevocationWatcher | None = None

    @contextlib.asynccontextmanager
    async def running(_: FastAPI) -> AsyncIterator[None]:
        async with gate.log.running(), watcher.watching() if watcher else contextlib.nullcontext():
            yield

    app = FastAPI(
        title="Hushfit",
        version=hushfit.__version__,
        # FastAPI's own pages load scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=running,
        exception_handlers=dict.fromkeys((Refusal, HTTPException, RequestValidationError), refuse),
    )
    app.add_middleware(Discreet)
    if settings.run is not None:
        run = load_table_run(settings.run, identity=settings.identity)
        watcher = RevocationWatcher(gate, run.label.run)
        unless_revoked = [Depends(watcher.check)]
        app.include_router(predict_routes(gate, run, settings), dependencies=unless_revoked)
        if settings.encrypted:
            from hushfit.serving.encrypted_routes import encrypted_routes

            app.include_router(encrypted_routes(gate, run, settings), dependencies=unless_revoked)
    if settings.data is not None:
        from hushfit.serving.stats.routes import stats_routes
        from hushfit.serving.stats.service import StatsService

        app.include_router(stats_routes(gate, StatsService(settings)))
    if settings.chat_upstream is not None:
        from hushfit.serving.chat.routes import chat_routes

        app.include_router(chat_routes(gate, settings.chat_upstream, settings))
    app.include_router(log_routes(gate))

    @app.get("/health")
    async def health(response: Response) -> dict[str, str]:
        """Needs no key. The status is 503 if the served run is revoked, or its ledger has long been unreadable."""
        if watcher and watcher.status != "ok":
            response.status_code = 503
            return {"status": watcher.status}
        return {"status": "ok"}

    _complete(app.openapi())
    return app


def _complete(document: dict[str, Any]) -> None:
    """Adds what the routes' own entries refer to. FastAPI keeps the document, and serves this copy."""
    components = document.setdefault("components", {})
    components["securitySchemes"] = {"apiKey": {"type": "http", "scheme": "bearer"}}
    for path in document["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "A refusal: `error` has a `message` and a `code`."}
            for content in operation.get("requestBody", {}).get("content", {}).values():
                components["schemas"] |= content["schema"].pop("$defs", {})
