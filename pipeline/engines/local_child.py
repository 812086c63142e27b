"""The process that runs the DAG. It reads a `Request` on standard input."""

import contextlib
import importlib
import logging
import os
import re
import signal
import sys
import traceback
from typing import Literal

import pydantic

from components import lifeline
from components.errors import EverlensError, InvalidError
from components.settings import Settings
from pipeline.engines.local_imports import lean_imports

_FAILURE_MARK = "everlens-failure: "
_LONGEST_REASON = 2000


class Request(pydantic.BaseModel):
    settings: Settings
    run: str
    force: bool
    pipeline_root: str
    database: str


class Failure(pydantic.BaseModel):
    """The child's last line of output. It needs no disk."""

    outcome: Literal["failed", "invalid"] = "failed"
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        # Beam wraps errors, so the one that was written for the user may lie further down.
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, EverlensError):
            cause = cause.__cause__ or cause.__context__
        reason = str(cause) if cause else f"{type(error).__name__}: {error}"
        reason = re.sub(r" \[while running '.*?'\]", "", reason).strip()[:_LONGEST_REASON]
        return cls(
            outcome="invalid" if isinstance(cause, InvalidError) else "failed",
            reason=reason.encode(errors="backslashreplace").decode(),
        )

    @classmethod
    def find(cls, output: bytes) -> "Failure | None":
        found = re.findall(rb"%s(\{.*\})\n" % _FAILURE_MARK.encode(), output)
        return cls.model_validate_json(found[-1]) if found else None


def _run(request: Request) -> None:
    from components.train.launcher import JOB_MODULE
    from components.train.native import share_gpus, use_onednn

    use_onednn()
    share_gpus()
    local_beam = not request.settings.beam_args
    with lean_imports(local_beam=local_beam):
        importlib.import_module("components.train.loop")
        from components.evaluate.serving_check import PROBE_MODULE, PROBE_VARIABLES
    # Both start from TensorFlow as imported here, and neither ever holds TFX.
    lifeline.stand_by(JOB_MODULE)
    lifeline.stand_by(PROBE_MODULE, PROBE_VARIABLES)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    with lean_imports(local_beam=local_beam):
        importlib.import_module("tfx.orchestration.beam.beam_dag_runner")
    # Beam would load it just to ask whether this is a notebook.
    sys.modules["IPython"] = None  # type: ignore[assignment]
    from pipeline.engines.local_runner import run_dag

    run_dag(request.settings, request.run, request.force, request.pipeline_root, request.database)


def _exit_after_children(number: int, frame: object) -> None:
    """They got the signal too, and would die with this process before training had saved its checkpoint."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(128 + number)


def main() -> None:
    signal.signal(signal.SIGTERM, _exit_after_children)
    status = 0
    try:
        _run(Request.model_validate_json(sys.stdin.buffer.read()))
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        print(f"\n{_FAILURE_MARK}{Failure.of(error).model_dump_json()}", file=sys.stderr)
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    # Unloading TensorFlow takes seconds. The parent ends the other processes and removes temporary files.
    os._exit(status)
