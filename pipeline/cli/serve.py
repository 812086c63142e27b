"""`everlens serve`."""

import functools
import logging
from typing import Annotated

import typer

from components.errors import InvalidError
from components.io.root import Root
from pipeline.cli.command import Invocation, Reply
from pipeline.cli.demo import invocation_to_read
from pipeline.inference.capture.limits import CaptureLimits
from pipeline.inference.server.limits import Limits


def serve(
    invocation: Invocation,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 means all.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8501,
    max_body_mb: Annotated[
        float, typer.Option(min=0.001, max=1000, help="A larger request gets 413.")
    ] = Limits.body_megabytes,
    max_megapixels: Annotated[
        float, typer.Option(min=0.001, max=256, help="A larger image gets 400.")
    ] = Limits.megapixels,
    max_queue: Annotated[int, typer.Option(min=1, help="With more requests in hand, 503.")] = Limits.queue,
    capture: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Keep unsure, unfamiliar and random images there.")
    ] = None,
    capture_share: Annotated[
        float, typer.Option(min=0, max=1, help="The share of all images that is kept at random.")
    ] = CaptureLimits.share,
    capture_max_files: Annotated[
        int, typer.Option(min=1, help="Beyond it, the oldest unlabelled images go.")
    ] = CaptureLimits.files,
    capture_max_mb: Annotated[
        float, typer.Option(min=0.001, help="The same for their size.")
    ] = CaptureLimits.megabytes,
    shadow: Annotated[
        str | None, typer.Option(metavar="RUN", help="Also ask that run's candidate, and compare.")
    ] = None,
) -> Reply:
    """Answer over HTTP with the served model, and follow its promotions and rollbacks."""
    from pipeline.inference.server import listener
    from pipeline.inference.server.observers import Observers

    bounds = CaptureLimits(capture_share, capture_max_files, capture_max_mb)
    if capture is None and bounds != CaptureLimits():
        raise InvalidError("The options of capture need a folder. Name one with --capture FOLDER.")
    settings = invocation_to_read(invocation).settings(needs_source=False)
    log = logging.getLogger("everlens.serve")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    limits = Limits(max_body_mb, max_megapixels, max_queue)
    make_observers = functools.partial(Observers, settings, capture, bounds, shadow)
    version = listener.serve(Root(settings.root), settings.name, host, port, limits, make_observers)
    return Reply({"outcome": "stopped", "version": version}, "The server has stopped.")
