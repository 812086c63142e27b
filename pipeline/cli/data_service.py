"""`everlens data-service`."""

from typing import Annotated

import typer

from components.config.section import absolute
from components.config.train import check_service_address
from components.errors import InvalidError
from components.train import data_service
from components.train.environment import limit_read_buffers
from pipeline import install
from pipeline.cli.command import Invocation, Reply

_STOPPED = Reply({"stopped": True}, "")


def dispatcher(
    invocation: Invocation,
    work_dir: Annotated[str, typer.Option(metavar="FOLDER", help="Where its journal outlives a restart.")],
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5050,
) -> Reply:
    """Run the dispatcher until SIGTERM."""
    install.require_supported_platform()
    data_service.serve_dispatcher(port, absolute(work_dir))
    return _STOPPED


def worker(
    invocation: Invocation,
    dispatcher: Annotated[str, typer.Option(metavar="URI", help="Such as grpc://host:5050.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any free port.")] = 0,
    advertise: Annotated[
        str | None, typer.Option(metavar="HOST", help="How trainers reach it. Default: this host's name.")
    ] = None,
) -> Reply:
    """Run one worker until SIGTERM."""
    install.require_supported_platform()
    try:
        check_service_address(dispatcher)
    except ValueError as error:
        raise InvalidError(f"--dispatcher: {error}; got {dispatcher!r}.") from None
    limit_read_buffers()
    data_service.serve_worker(dispatcher, port, advertise)
    return _STOPPED
