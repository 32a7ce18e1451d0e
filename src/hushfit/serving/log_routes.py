"""A caller's own part of the inference log."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from hushfit.serving.gate import Gate, documented
from hushfit.serving.refusals import Refusal


def log_routes(gate: Gate) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/log", openapi_extra=documented())
    async def read_log(
        request: Request,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    ) -> dict[str, Any]:
        """This key's entries, newest first."""
        return {"entries": await gate.log.read(gate.admit(request).key.id, limit, offset)}

    @router.delete("/v1/log", openapi_extra=documented())
    async def erase_log(request: Request) -> dict[str, int]:
        """Erases all of this key's entries."""
        return {"erased": await gate.log.erase(gate.admit(request).key.id)}

    @router.delete("/v1/log/{entry}", openapi_extra=documented())
    async def erase_entry(request: Request, entry: str) -> dict[str, int]:
        """Erases one of this key's entries."""
        if not (erased := await gate.log.erase(gate.admit(request).key.id, entry)):
            raise Refusal(404, "no_entry", "This key has no such entry. GET /v1/log lists them.")
        return {"erased": erased}

    return router
