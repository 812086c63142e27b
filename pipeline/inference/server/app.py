"""The server's routes."""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import numpy as np
import prometheus_client
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from components.errors import InvalidError
from components.io import pages
from pipeline.inference.inputs import Upload
from pipeline.inference.predictor import Prediction, Predictor, as_row
from pipeline.inference.server import tf_serving
from pipeline.inference.server.batcher import Batcher
from pipeline.inference.server.follower import Follower
from pipeline.inference.server.limits import MOST_IMAGES, UPLOAD_SECONDS, Limits
from pipeline.inference.server.metrics import Metrics
from pipeline.inference.server.observers import Observers
from pipeline.inference.server.request_parser import RequestParser

# It works whatever the project is called.
DEFAULT_NAME = "everlens"
VERSION_HEADER = "Everlens-Version"
_TARGET = re.compile(
    r"(?P<name>.*?)(/versions/(?P<version>[0-9]{1,18}))?(?P<verb>:\w+|/metadata)?", re.DOTALL
)

Endpoint = Callable[[Request], Awaitable[Response]]


def _json(content: Any, status: int = 200, predictor: Predictor | None = None) -> Response:
    headers = {VERSION_HEADER: str(predictor.version)} if predictor else None
    return Response(json.dumps(content), status, headers, "application/json")


def _refusal(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return _json({"error": f"The server failed with {type(error).__name__}. Its log has the cause."}, 500)
    response = _json({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response


async def _files(request: Request, body: bytes) -> list[Upload]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return [Upload(None, body)]

    async def whole() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, whole(), max_files=MOST_IMAGES + 1)
    # A large file would go to a temporary one, which a full disk refuses.
    parser.spool_max_size = len(body)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"The multipart body cannot be read: {error}") from None
    files = []
    for _, field in form.multi_items():
        if isinstance(field, UploadFile):
            files.append(Upload(field.filename, await field.read()))
    await form.close()
    if not files:
        raise HTTPException(400, "The form holds no file. With curl, send one as -F image=@photo.jpg.")
    return files


def _require_few_images(count: int) -> None:
    if count > MOST_IMAGES:
        raise HTTPException(413, f"A request may hold {MOST_IMAGES:,} images. Send them in several.")


class Server:
    def __init__(
        self, follower: Follower, name: str, limits: Limits, observers: Observers | None = None
    ) -> None:
        self._follower = follower
        self._observers = observers
        self._name = name
        self._limits = limits
        self._batcher = Batcher(int(limits.megapixels * 10**6))
        self._parser = RequestParser()
        self._in_hand = 0
        self._metrics = Metrics(follower, lambda: self._in_hand)
        routes = [
            Route("/", self._page),
            Route("/healthz", self._health),
            Route("/metrics", self._metrics_page),
            Route("/predict", self._queued("predict", self._predict), methods=["POST"]),
            Route("/v1/models/{target:path}", self._queued("v1", self._predict_v1), methods=["POST"]),
            Route("/v1/models/{target:path}", self._describe_v1),
        ]
        self.app = Starlette(routes=routes, exception_handlers={HTTPException: _refusal, Exception: _refusal})

    def _queued(self, route: str, endpoint: Endpoint) -> Endpoint:
        """Returns the endpoint behind the queue. A full queue refuses a request before its body is read."""

        async def queued(request: Request) -> Response:
            began = time.perf_counter()
            status = 500
            self._in_hand += 1
            try:
                if self._in_hand > self._limits.queue:
                    text = f"The queue of {self._limits.queue:,} is full. Try again, or raise --max-queue."
                    raise HTTPException(503, text, {"Retry-After": "1"})
                response = await endpoint(request)
                status = response.status_code
                return response
            except HTTPException as error:
                status = error.status_code
                raise
            finally:
                self._in_hand -= 1
                self._metrics.count_request(route, status, time.perf_counter() - began)

        return queued

    async def _body(self, request: Request) -> bytes:
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise HTTPException(415, "A compressed body is not read. Send it without Content-Encoding.")
        limit = self._limits.body_megabytes

        def require_room(length: int) -> None:
            if length > limit * 10**6:
                raise HTTPException(413, f"The body is over {limit:g} MB. Send less, or raise --max-body-mb.")

        async def read() -> bytes:
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                require_room(len(body))
            return bytes(body)

        require_room(int(request.headers.get("content-length", 0)))
        try:
            return await asyncio.wait_for(read(), UPLOAD_SECONDS)
        except (asyncio.TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The body did not arrive within {UPLOAD_SECONDS} seconds.") from None

    async def _answers(self, predictor: Predictor, files: list[Upload]) -> list[Prediction]:
        predictions = await self._batcher.predict(predictor, files)
        self._metrics.count_predictions(predictions)
        self._observe(predictor, files, predictions)
        return predictions

    def _observe(self, predictor: Predictor, files: list[Upload], predictions: list[Prediction]) -> None:
        if self._observers:
            self._observers.see(predictor, files, predictions)

    async def _predict(self, request: Request) -> Response:
        files = await _files(request, await self._body(request))
        _require_few_images(len(files))
        predictor = self._follower.predictor
        predictions = await self._answers(predictor, files)
        status = 400 if all(prediction.error for prediction in predictions) else 200
        return _json(list(map(as_row, predictions)), status, predictor)

    def _target(self, request: Request, *verbs: str | None) -> tuple[Predictor, re.Match[str]]:
        target = _TARGET.fullmatch(request.path_params["target"])
        predictor = self._follower.predictor
        assert target
        is_loaded = target["version"] is None or int(target["version"]) == predictor.version
        if target["name"] not in (self._name, DEFAULT_NAME) or not is_loaded:
            served = f"/v1/models/{self._name}/versions/{predictor.version}"
            raise HTTPException(404, f"Servable not found for request. This server has {served}.")
        if target["verb"] not in verbs:
            raise HTTPException(400, "Use POST on :predict, or GET on the model and on its /metadata.")
        return predictor, target

    async def _predict_v1(self, request: Request) -> Response:
        body = await self._body(request)
        predictor, _ = self._target(request, ":predict")
        try:
            asked = await self._parser.parse(body)
            _require_few_images(len(asked.images))
            if isinstance(asked.images, np.ndarray):
                work = self._batcher.model_threads.submit(predictor.classify_pixels, asked.images)
                predictions = await asyncio.wrap_future(work)
                self._metrics.count_predictions(predictions)
                self._observe(predictor, [], predictions)
            else:
                predictions = await self._answers(predictor, asked.images)
            return _json(tf_serving.predict_response(asked, predictions), predictor=predictor)
        except (InvalidError, ValueError, TypeError, OverflowError) as error:
            raise HTTPException(400, f"{str(error).rstrip('.')}.") from None

    async def _describe_v1(self, request: Request) -> Response:
        predictor, target = self._target(request, None, "/metadata")
        if target["verb"]:
            return _json(tf_serving.metadata_response(predictor, target["name"]))
        return _json(tf_serving.status_response(predictor))

    async def _page(self, request: Request) -> Response:
        values = {"name": self._name, "predictor": self._follower.predictor}
        return HTMLResponse(pages.render("pipeline.inference.server", "drop.html", **values))

    async def _health(self, request: Request) -> Response:
        return _json({"status": "ok", "version": self._follower.predictor.version})

    async def _metrics_page(self, request: Request) -> Response:
        page = self._metrics.page() + (self._observers.metrics_page() if self._observers else b"")
        return Response(page, media_type=prometheus_client.CONTENT_TYPE_LATEST)
