"""The local engine. This light process holds the lock and watches; a child runs the DAG."""

import contextlib
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable

import yaml

from components.artifacts.plan import RunPlan
from components.artifacts.result import RESULT_FILE, RunResult
from components.config.train import MANAGED
from components.errors import EverlensError, InvalidError
from components.io import ownership, progress, storage
from components.io.root import Root
from components.plan.planning import make_plan, new_run_id, record_plan
from components.runs import outcomes, presence, tracking
from components.runs.clean import clean_after_run
from components.runs.outcomes import recorded_result, unfinished_result
from components.settings import Settings
from components.train import data_service
from pipeline import install
from pipeline.engines.local.child import Failure, Request
from pipeline.engines.local.lock import exclusive_use
from pipeline.engines.local.paths import plain_path, workspace
from pipeline.engines.local.supervisor import Child, supervised, termination_as_interrupt
from pipeline.engines.local.workspace import DATABASE_NAME, trim_workspace

LOG_NAME = "run.log"
CONFIG_NAME = "config.yaml"
_RESERVE_BYTES = 1 << 16
_DISK_FULL = re.compile(r"No space left on device|disk is full|Disk quota exceeded")
INTERRUPTED = "Interrupted. Run the same command again to go on from the last checkpoint."
# On this process's import path: `python -m` would let a pipeline.py in the current folder shadow the package.
_START_CHILD = (
    "import sys; sys.path[:], sys.argv[1:] = sys.argv[1:], []; "
    "from pipeline.engines.local.child import main; main()"
)
_CHILD_VARIABLES = {"PYTHONUNBUFFERED": "1", "PYTHONSAFEPATH": "1"}


def run(settings: Settings, *, force: bool = False) -> RunResult:
    """Runs the pipeline once. Whatever happens once the lock is held is recorded, and returned."""
    install.require_supported_platform()
    root = Root(settings.root)
    run_id = new_run_id()
    with termination_as_interrupt(), exclusive_use(root, run_id):
        result = _Attempt(settings, run_id, force).carry_out()
    if result.reason != INTERRUPTED:
        tracking.update(root, settings.name, warn=result.warnings.append)
    return result


def _child_failure(child: Child, stage: str) -> Failure:
    status = child.process.returncode
    if failure := Failure.find(child.tail):
        return failure
    if status == -signal.SIGKILL:
        hint = "If memory ran out, lower train.batch_size or set train.cache to disk."
        return Failure(reason=f"The pipeline's process was killed during {stage}. {hint}")
    if status < 0:
        how = f"died of {signal.strsignal(-status)}"
    else:
        how = f"ended with status {status} and no verdict"
    last_line = child.tail.decode(errors="replace").strip().rpartition("\n")[2][-300:]
    return Failure(reason=f"The pipeline's process {how} during {stage}. Its last words: {last_line}")


class _Attempt:
    def __init__(self, settings: Settings, run_id: str, force: bool) -> None:
        self.settings = settings
        self.run_id = run_id
        self.force = force
        self.root = Root(settings.root)
        self.log = workspace(self.root).runs(run_id, LOG_NAME)
        # Freed at the end, so that a full disk has room for the result that says so.
        self.reserve = workspace(self.root).runs(run_id, ".reserve")
        self.stages: dict[str, float] = {}
        self.warnings: list[str] = []
        self.key: str | None = None
        self.stage: Callable[[], str] = lambda: "Plan"

    def _announced(self) -> contextlib.AbstractContextManager[None]:
        """Shows this run to those on other machines, which a bucket's lock does not keep out."""
        if not storage.is_remote(self.root.location):
            return contextlib.nullcontext()
        return presence.announced(self.root, self.run_id, lambda: self.stage(), on_cluster=False)

    def carry_out(self) -> RunResult:
        try:
            with self._announced():
                failure = self._work()
        except KeyboardInterrupt:
            failure = Failure(reason=INTERRUPTED)
        except Exception as error:  # noqa: BLE001 - with nobody watching, only a recorded failure is seen
            if not isinstance(error, EverlensError | OSError):
                traceback.print_exc()
            failure = Failure.of(error)
        return self._conclude(failure)

    def _work(self) -> Failure | None:
        began = time.monotonic()
        plain_root = plain_path(self.root.location)
        plan = make_plan(self.settings, self.run_id, force=self.force)
        self.key = plan.key
        configuration = yaml.safe_dump(
            self.settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True
        )
        storage.write_bytes(self.root.runs(self.run_id, CONFIG_NAME), configuration.encode())
        self.stages["Survey"] = round(time.monotonic() - began, 2)
        if plan.decision == "unchanged":
            record_plan(plan)
            return None
        install.require_tfx()
        service = self.settings.train.tf_data_service
        if service and service != MANAGED and self.settings.cloud.training is None:
            # The Trainer would find out only after ingest.
            data_service.wait_for_workers(service)
        storage.write_bytes(self.reserve, os.urandom(_RESERVE_BYTES))
        return self._run_child(self._request(plain_root), plan)

    def _request(self, plain_root: str) -> Request:
        local = Root(plain_path(workspace(self.root).location))
        # Workers on other machines must reach the artifacts. On S3, where TFX cannot, the stages see to that.
        works_elsewhere = self.settings.cloud.training or self.settings.has_remote_workers
        is_shared = works_elsewhere and storage.tensorflow_can_open(plain_root)
        artifacts_root = Root(plain_root) if is_shared else local
        return Request(
            settings=self.settings.model_copy(update={"root": plain_root}),
            run=self.run_id,
            force=self.force,
            pipeline_root=artifacts_root.tfx(self.run_id),
            database=local.tfx(DATABASE_NAME),
        )

    def _run_child(self, request: Request, plan: RunPlan) -> Failure | None:
        # An unchanged run need not wait for NumPy and Rich.
        from pipeline.engines.local import estimate
        from pipeline.engines.local.display import Display

        forecast = None
        # An old result that cannot be read is no reason to lose a run.
        with contextlib.suppress(EverlensError, OSError):
            forecast = estimate.forecast(plan, estimate.gigaflops_a_second())
        with (
            tempfile.TemporaryDirectory(prefix="everlens-", ignore_cleanup_errors=True) as scratch,
            open(os.path.join(scratch, "progress"), "x+b") as events,
        ):
            display = Display(events)
            self.stage = lambda: display.stage
            if forecast:
                display.say(forecast)
            succeeded = False
            try:
                presence.wait_for_turn(self.root, self.run_id, display.say)
                with supervised(
                    [sys.executable, "-c", _START_CHILD, *sys.path],
                    request.model_dump_json().encode(),
                    log=self.log,
                    scratch=scratch,
                    environment={progress.FILE_VARIABLE: events.name, **_CHILD_VARIABLES},
                ) as child:
                    while child.copy_output(0.1) and child.process.poll() is None:
                        display.follow()
                    child.process.wait()
                succeeded = child.process.returncode == 0
            finally:
                display.close(succeeded=succeeded)
                self.stages |= display.stages
                self.warnings = display.warnings
        if succeeded and recorded_result(self.root, self.run_id):
            return None
        return _child_failure(child, display.stage)

    def _explained(self, reason: str) -> str:
        if _DISK_FULL.search(reason):
            reason = f"The disk is full. Free some space (`everlens clean` helps) and run again. ({reason})"
        if os.path.exists(self.log) and reason != INTERRUPTED:
            reason += f"\nThe log is {self.log}"
        return reason

    def _failed_result(self, failure: Failure) -> RunResult:
        if failure.outcome == "invalid" and not self.key and not storage.exists(self.root.state()):
            # A mistyped first command starts no history.
            raise InvalidError(failure.reason)
        result = unfinished_result(self.root, self.run_id, failure.outcome, self._explained(failure.reason))
        result.key = self.key
        return result

    def _conclude(self, failure: Failure | None) -> RunResult:
        storage.remove(self.reserve)
        # A verdict stands, even if the process was stopped just after it.
        result = recorded_result(self.root, self.run_id)
        is_recorded = result is not None
        if result is None:
            assert failure is not None
            result = self._failed_result(failure)
        result.stages = self.stages
        result.warnings = list(dict.fromkeys([*self.warnings, *result.warnings]))
        self._name_the_real_root(result)
        try:
            if is_recorded:
                result.save(self.root.runs(self.run_id, RESULT_FILE))
            else:
                outcomes.finish(self.root, result)
                clean_after_run(self.settings, result)
            if storage.is_remote(self.root.location) and os.path.exists(self.log):
                storage.copy_file(self.log, self.root.runs(self.run_id, LOG_NAME))
            self._write_receipts()
            trim_workspace(self.root, self.settings.operations.keep)
        except (EverlensError, OSError) as error:
            result.warnings.append(f"The result could not be saved under {self.root.location}: {error}")
        return result

    def _write_receipts(self) -> None:
        """Lets cleaning tell whether anyone has changed this run's files since."""
        local = workspace(self.root)
        for folder in {self.root.runs(self.run_id), local.runs(self.run_id), local.tfx(self.run_id)}:
            ownership.record_folder(folder)

    def _name_the_real_root(self, result: RunResult) -> None:
        """Rewrites the result's paths, since the child may have known the root by a link."""
        if result.version is not None:
            result.model_dir = self.root.serving(result.version)
        if result.report:
            result.report = self.root.runs(self.run_id, result.report.rpartition(f"/{self.run_id}/")[2])
