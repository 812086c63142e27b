"""`everlens data-service`."""

import enum
from typing import Annotated

import typer

from components.config.section import absolute
from components.config.train import check_service_address
from components.errors import InvalidError
from components.io.credentials import without_credentials
from components.train import data_service
from components.train.environment import limit_read_buffers
from pipeline import install
from pipeline.cli.command import Invocation, Reply

_STOPPED = Reply({"stopped": True}, "")


class Host(str, enum.Enum):
    this_machine = data_service.THIS_MACHINE
    every_interface = data_service.EVERY_INTERFACE


HostOption = Annotated[
    Host,
    typer.Option(help="0.0.0.0 lets other machines in. There is no password, so keep the network private."),
]


def dispatcher(
    invocation: Invocation,
    work_dir: Annotated[str, typer.Option(metavar="FOLDER", help="Where its journal outlives a restart.")],
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5050,
    host: HostOption = Host.this_machine,
) -> Reply:
    """Run the dispatcher until SIGTERM."""
    install.require_supported_platform()
    data_service.serve_dispatcher(port, absolute(work_dir), host.value)
    return _STOPPED


def worker(
    invocation: Invocation,
    dispatcher: Annotated[str, typer.Option(metavar="URI", help="Such as grpc://host:5050.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any free port.")] = 0,
    advertise: Annotated[
        str | None,
        typer.Option(
            metavar="HOST",
            help="How trainers reach it. Default: localhost, or with --host 0.0.0.0 this host's name.",
        ),
    ] = None,
    host: HostOption = Host.this_machine,
) -> Reply:
    """Run one worker until SIGTERM."""
    install.require_supported_platform()
    try:
        check_service_address(dispatcher)
    except ValueError as error:
        raise InvalidError(f"--dispatcher: {error}; got {without_credentials(dispatcher)!r}.") from None
    limit_read_buffers()
    data_service.serve_worker(dispatcher, port, advertise, host.value)
    return _STOPPED
