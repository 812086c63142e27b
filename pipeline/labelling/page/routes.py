"""The page's routes. They all lie below its token, and name an image only by its key in the list."""

import importlib.resources
import json
from collections.abc import Callable
from typing import Any, TypeVar

import pydantic
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from components.artifacts.task import NO_TAGS
from components.errors import EverlensError, InvalidError
from components.io import pages
from pipeline.labelling.page.desk import AnswerChange, Desk
from pipeline.labelling.page.guard import Guard
from pipeline.labelling.page.pictures import SIZES, PagePictures
from pipeline.labelling.page.sitting import ListedImage

_PACKAGE = "pipeline.labelling.page"
_SCRIPTS = ("main.js", "answers.js", "chooser.js", "grid.js", "single.js")
_NOUNS = {"single": "class", "multi": "tag", "anomaly": "kind"}
_LARGEST_BODY = 8 << 20
Body = TypeVar("Body", bound=pydantic.BaseModel)


class _Changes(pydantic.BaseModel):
    changes: list[AnswerChange]


class _NewClass(pydantic.BaseModel):
    name: str


def _json(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    return _json({"error": str(error)}, 400 if isinstance(error, InvalidError) else 500)


async def _body(request: Request, kind: type[Body]) -> Body:
    # No other site can send this type without asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, as application/json.")
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > _LARGEST_BODY:
            raise HTTPException(413, "The request is too large. Send fewer answers at a time.")
    try:
        return kind.model_validate_json(bytes(content))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "body"
        raise HTTPException(
            400, f"The request's {place} is not as the page sends it: {problem['msg']}."
        ) from None


class PageRoutes:
    def __init__(
        self, name: str, desk: Desk, pictures: PagePictures, token: str, finish: Callable[[], None]
    ) -> None:
        self._name = name
        self._desk = desk
        self._pictures = pictures
        self._finish = finish
        routes = [
            Route("/", self._page),
            Route("/scripts/{name}", self._script),
            Route("/list", self._list),
            Route("/answers", self._answers),
            Route("/answers", self._save, methods=["POST"]),
            Route("/classes", self._add_class, methods=["POST"]),
            Route("/finish", self._end, methods=["POST"]),
            Route("/images/{key}/heat", self._heat),
            Route("/images/{key}/nearest", self._nearest),
            Route("/images/{key}/{size}", self._picture),
        ]
        handlers: dict[Any, Any] = dict.fromkeys((HTTPException, EverlensError, OSError), _refusal)
        self.app = Guard(
            Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers), token
        )

    def _page(self, request: Request) -> Response:
        task = self._desk.sitting.task
        return HTMLResponse(
            pages.render(_PACKAGE, "label.html", name=self._name, task=task, noun=_NOUNS[task.name])
        )

    def _script(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in _SCRIPTS:
            raise HTTPException(404, "The page has no such script.")
        script = (importlib.resources.files(_PACKAGE) / "scripts" / name).read_bytes()
        return Response(script, media_type="text/javascript")

    def _list(self, request: Request) -> Response:
        sitting = self._desk.sitting
        shown = {"path", "kind", "guess", "filed_as", "reason"}
        images = [
            {"key": key, "blind": image.is_blind, **image.model_dump(include=shown)}
            for key, image in self._desk.images.items()
        ]
        about = {"sitting": sitting.name, "task": sitting.task.name, "stop": sitting.stop, "no_tags": NO_TAGS}
        return _json({**about, "desk": self._desk.name, "images": images, **self._desk.state()})

    def _answers(self, request: Request) -> Response:
        known = request.query_params.get("revision", "")
        return _json(self._desk.state(int(known) if known.isdecimal() and len(known) < 19 else None))

    async def _save(self, request: Request) -> Response:
        body = await _body(request, _Changes)
        refused = await run_in_threadpool(self._desk.apply, body.changes)
        return _json({"refused": refused, **await run_in_threadpool(self._desk.state)})

    async def _add_class(self, request: Request) -> Response:
        body = await _body(request, _NewClass)
        name = await run_in_threadpool(self._desk.add_class, body.name)
        return _json({"name": name, **await run_in_threadpool(self._desk.state)})

    def _end(self, request: Request) -> Response:
        self._finish()
        return _json(self._desk.result().model_dump())

    def _image(self, request: Request) -> ListedImage:
        image = self._desk.images.get(request.path_params["key"])
        if image is None:
            raise HTTPException(404, "That image is not in this list.")
        return image

    def _explained_image(self, request: Request) -> ListedImage:
        image = self._image(request)
        if image.is_blind:
            raise HTTPException(404, "An image for the test set is shown without the model's view of it.")
        return image

    def _picture(self, request: Request) -> Response:
        size = SIZES.get(request.path_params["size"])
        if size is None:
            raise HTTPException(404, f"The sizes are {' and '.join(SIZES)}.")
        content, media_type = self._pictures.encoded(self._image(request), size)
        return Response(content, headers={"Cache-Control": "private, max-age=3600"}, media_type=media_type)

    def _heat(self, request: Request) -> Response:
        return _json(self._pictures.heat(self._explained_image(request)))

    def _nearest(self, request: Request) -> Response:
        return _json(self._pictures.nearest(self._explained_image(request)))
