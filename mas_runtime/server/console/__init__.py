"""Serves the web console: static files, whose scripts call the same routes as any other client."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse
from starlette.staticfiles import StaticFiles

_FOLDER = Path(__file__).with_name("static")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",  # Or a browser could mix the modules of two releases.
}

CONSOLE_PATHS = ("/console", "/console/", *(f"/console/{file.name}" for file in _FOLDER.iterdir()))
"""They hold no data, and need no key: a browser must load them before it can ask for one."""

router = APIRouter(prefix="/console", include_in_schema=False)
_files = StaticFiles(directory=_FOLDER, follow_symlink=True)  # Some installers link a package's files.


@router.api_route("", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    return await static_file("index.html", request)


@router.get("/")
@router.get("/index.html")
async def redirect_to_page() -> Response:
    """The page's URLs are relative, so that it works below a proxy's path prefix. They resolve only from /console."""
    return RedirectResponse("../console")


@router.get("/{name}")
async def static_file(name: str, request: Request) -> Response:
    response = await _files.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response
