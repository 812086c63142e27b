"""Beam's runner for one machine, with its servers on loopback. Beam imports it by name."""

from typing import Any
from unittest import mock

import grpc
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

_make_server = grpc.server


def _loopback_server(*arguments: Any, **options: Any) -> Any:
    server = _make_server(*arguments, **options)
    add_port = server.add_insecure_port
    server.add_insecure_port = lambda address: add_port(address.replace("[::]", "localhost"))
    return server


class LoopbackRunner(FnApiRunner):
    """With several workers, Beam opens four ports on `[::]`, and has no flag for the address.

    They ask for no password, and one of them hands out any file. The workers connect to `localhost`.
    """

    def run_pipeline(self, pipeline: Any, options: Any) -> Any:
        with mock.patch.object(grpc, "server", _loopback_server):
            return super().run_pipeline(pipeline, options)
