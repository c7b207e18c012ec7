"""The labeller's web server, which answers only its own page on the loopback interface."""

import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ellipsefit.detector import get_default_detector
from ellipsefit.errors import EllipseFitError
from ellipsefit.fitting.points import fit
from ellipsefit.labeller.project import Project
from ellipsefit.labeller.results import REPORT_FILE, TABLE_FILE
from ellipsefit.labeller.store import ConflictError, Coordinate, Edit, Shape, to_shapes

LOOPBACK = "127.0.0.1"
ALLOWED_HOSTS = (LOOPBACK, "localhost")  # On any port, so that a forwarded port works.
SECURITY_HEADERS = {"Referrer-Policy": "same-origin", "X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"}
NO_CACHE_HEADERS = {"Cache-Control": "no-store"}
MIN_ELLIPSE_POINTS = 5  # Fewer points are fitted with a circle.
type Index = Annotated[int, msgspec.Meta(ge=0)]


class Arguments(msgspec.Struct):
    """The request body of any API call. Each handler reads the fields that it needs."""

    key: str = ""
    edit: Edit = msgspec.field(default_factory=Edit)
    shape: Shape | None = None
    points: list[tuple[Coordinate, Coordinate]] = []
    name: str = ""


class TileQuery(msgspec.Struct):
    """A frame key, and the arguments of `DisplayFrame.render_tile`."""

    key: str
    level: Annotated[int, msgspec.Meta(ge=0, le=16)]
    column: Index
    row: Index
    black: float
    white: float


def _create_handlers(project: Project) -> dict[str, Callable[[Arguments], Any]]:
    """Create the API handlers, by the name in their URL."""

    def apply_edit(arguments: Arguments) -> dict[str, Any]:
        project.apply_edit(arguments.key, arguments.edit)
        return project.describe_frame(arguments.key)

    def find_rims(arguments: Arguments) -> list[Shape]:
        if len(arguments.points) != 1:
            raise EllipseFitError(f"points must hold one point, not {len(arguments.points)}")
        frame = project.images[arguments.key].frame
        return to_shapes(project.model.detector.detect(frame.pixels, at=arguments.points[0], gamma=frame.gamma))

    def snap_shape(arguments: Arguments) -> list[Shape]:
        if arguments.shape is None:
            raise EllipseFitError("shape is required")
        frame = project.images[arguments.key].frame
        snapped = get_default_detector().refine(frame.pixels, arguments.shape.to_ellipses(), gamma=frame.gamma)
        return to_shapes(snapped[snapped.scores > 0])

    return {
        "status": lambda _: project.get_status(),
        "overview": lambda _: project.get_overview(),
        "frame": lambda arguments: project.describe_frame(arguments.key),
        "suggestions": lambda arguments: to_shapes(project.get_suggestions(arguments.key)),
        "most-uncertain": lambda _: project.find_most_uncertain(),
        "edit": apply_edit,
        "add-class": lambda arguments: project.add_class(arguments.name),
        "rims": find_rims,
        "snap": snap_shape,
        "fit": lambda arguments: to_shapes(fit(arguments.points, circle=len(arguments.points) < MIN_ELLIPSE_POINTS)),
        "start-job": lambda arguments: project.start_job(arguments.name),
        "cancel-job": lambda _: project.job.cancel_event.set(),
    }


def _create_error_response(_: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 409 if isinstance(error, ConflictError) else 400)


def _add_access_control(app: ASGIApp, token: str) -> ASGIApp:
    """Wrap `app` to refuse requests that lack `token`, name another host, or come from another origin."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        is_same_origin = host.partition(":")[0] in ALLOWED_HOSTS and headers.get("origin") in (None, f"http://{host}")
        has_token = secrets.compare_digest(scope["path"].lstrip("/").partition("/")[0].encode(), token.encode())

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        forbidden = PlainTextResponse("Open the full URL that `ellipsefit label` printed.", 403)
        await (app if is_same_origin and has_token else forbidden)(scope, receive, send_with_headers)

    return handle_request


def create_app(project: Project, token: str) -> ASGIApp:
    """Create the application that serves the page and its API under ``/<token>/``."""

    def create_endpoint(handler: Callable[[Arguments], Any]) -> Callable[[Request], Awaitable[Response]]:
        async def handle_call(request: Request) -> Response:
            result = await run_in_threadpool(handler, msgspec.json.decode(await request.body(), type=Arguments))
            return Response(msgspec.json.encode(result), media_type="application/json")

        return handle_call

    def serve_tile(request: Request) -> Response:
        query = msgspec.convert(dict(request.query_params), TileQuery, strict=False)
        tile = project.images[query.key].render_tile(query.level, query.column, query.row, query.black, query.white)
        return Response(tile, media_type="image/png")

    def serve_result(request: Request) -> Response:
        return FileResponse(project.get_result_path(Path(request.url.path).name), headers=NO_CACHE_HEADERS)

    def serve_labels(_: Request) -> Response:
        if not project.store.path.exists():
            raise EllipseFitError(f"{project.store.path}: no labels have been saved yet")
        return FileResponse(project.store.path, headers=NO_CACHE_HEADERS)

    handlers = _create_handlers(project)
    routes = [
        *(Route(f"/api/{name}", create_endpoint(handler), methods=["POST"]) for name, handler in handlers.items()),
        Route("/tile", serve_tile),
        Route("/labels.csv", serve_labels),
        *(Route(f"/{name}", serve_result) for name in (TABLE_FILE, REPORT_FILE)),
        Mount("/viz", StaticFiles(packages=[("ellipsefit.viz", "web")])),
        Mount("/", StaticFiles(packages=[("ellipsefit.labeller", "web")], html=True)),
    ]
    error_handlers: Any = dict.fromkeys([EllipseFitError, msgspec.MsgspecError], _create_error_response)
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=error_handlers)
    return _add_access_control(app, token)


def serve(project: Project, port: int, on_listening: Callable[[str], object]) -> None:
    """Serve `project` until the process is interrupted. `on_listening` receives the page's URL."""
    token = secrets.token_urlsafe(18)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise EllipseFitError(f"`port=` {port} cannot be used: {error.strerror}") from None
    with listener:
        on_listening(f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/")
        config = uvicorn.Config(create_app(project, token), lifespan="off", ws="none", log_level="warning")
        uvicorn.Server(config).run([listener])
