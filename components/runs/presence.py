"""Signs of life from runs that share a root and no lock.

With them, runs that start together ingest one after the other, and a run that was stopped without
a word gets its result. No safety rests on them, so a sign that cannot be read or written is passed over.
"""

import contextlib
import datetime
import threading
import time
from collections.abc import Callable, Iterator

import pydantic

from components.errors import EverlensError
from components.io import ownership, progress, storage
from components.io.documents import Document, now
from components.io.root import Root
from components.runs import outcomes

FOLDER = "presence"
RENEWAL_SECONDS = 20.0
POLL_SECONDS = 2.0
# How long others wait for a run that is silent in a task, and for one whose next task has not started.
WAIT_FOR_TASK = datetime.timedelta(minutes=2)
WAIT_BETWEEN_TASKS = datetime.timedelta(minutes=10)
# After this silence in a task, the run counts as stopped. A retry would have begun by then.
_STOPPED_AFTER = datetime.timedelta(minutes=30)
_DATA_CHECK = "DataCheck"
_AFTER_DATA_CHECK = ("Transform", "Trainer", "Evaluator", "Pusher")


class SignOfLife(Document):
    stage: str
    # False between a cluster's tasks, when nothing renews the sign.
    is_working: bool = True
    is_on_cluster: bool
    # When the run gave its first sign, which decides whose turn comes first.
    joined: datetime.datetime
    time: datetime.datetime = pydantic.Field(default_factory=now)

    @property
    def may_change_the_ledger(self) -> bool:
        if self.stage == _DATA_CHECK:
            return self.is_working
        return self.stage not in _AFTER_DATA_CHECK

    @property
    def is_worth_waiting_for(self) -> bool:
        return now() - self.time < (WAIT_FOR_TASK if self.is_working else WAIT_BETWEEN_TASKS)

    @property
    def has_stopped(self) -> bool:
        return now() - self.time > (_STOPPED_AFTER if self.is_working else outcomes.LONGEST_RUN)


def location(root: Root, run: str) -> str:
    return root.work(FOLDER, f"{run}.json")


def _read(root: Root, run: str) -> SignOfLife | None:
    with contextlib.suppress(EverlensError, OSError):
        return SignOfLife.load(location(root, run))
    return None


def _signs(root: Root) -> dict[str, SignOfLife]:
    names = storage.list_names(root.work(FOLDER))
    runs = [name.removesuffix(".json") for name in names if name.endswith(".json")]
    return {run: sign for run in runs if (sign := _read(root, run))}


def _remove(root: Root, run: str) -> None:
    ownership.remove(location(root, run))
    storage.remove_empty_folders(root.work(FOLDER))


@contextlib.contextmanager
def announced(root: Root, run: str, stage: Callable[[], str], *, on_cluster: bool) -> Iterator[None]:
    """Renews the run's sign during the block. On a cluster it then stays, unless the run has ended."""
    earlier = _read(root, run)
    joined = earlier.joined if earlier else now()
    is_over = threading.Event()

    def write(*, is_working: bool) -> None:
        sign = SignOfLife(stage=stage(), is_working=is_working, is_on_cluster=on_cluster, joined=joined)
        with contextlib.suppress(EverlensError, OSError):
            sign.save(location(root, run))

    def renew() -> None:
        while not is_over.wait(RENEWAL_SECONDS):
            write(is_working=True)

    write(is_working=True)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    is_stopped = False
    try:
        yield
    except KeyboardInterrupt:
        is_stopped = True
        raise
    finally:
        is_over.set()
        renewer.join()
        with contextlib.suppress(EverlensError, OSError):
            if on_cluster and not outcomes.has_ended(root, run):
                # A stopped task may have no successor, so its silence counts as a killed one's does.
                write(is_working=is_stopped)
            else:
                _remove(root, run)


def _run_ahead(root: Root, run: str) -> str | None:
    """Returns a run that came first, and whose data is still to be checked."""
    signs = _signs(root)
    joined = signs[run].joined if run in signs else now()
    for other, sign in signs.items():
        is_ahead = (sign.joined, other) < (joined, run) and sign.may_change_the_ledger
        if is_ahead and sign.is_worth_waiting_for and not outcomes.has_ended(root, other):
            return other
    return None


def wait_for_turn(root: Root, run: str, say: Callable[[str], None] = progress.note) -> None:
    """Returns once this run may ingest. Of two that built on one ledger, only one could be accepted."""
    awaited = None
    while other := _run_ahead(root, run):
        if other != awaited:
            say(f"Run {other} started first, so this one waits until that one's data is checked.")
        awaited = other
        time.sleep(POLL_SECONDS)


def close_stopped_runs(root: Root) -> None:
    """Records the end of each run on a cluster that has given no sign for long."""
    for run, sign in _signs(root).items():
        if not sign.has_stopped:
            continue
        if sign.is_on_cluster and not outcomes.has_ended(root, run):
            reason = (
                f"The run gave its last sign of life in {sign.stage}, on {sign.time:%Y-%m-%d at %H:%M} UTC. "
                "It was cancelled or killed, or its machine was taken away."
            )
            outcomes.finish(root, outcomes.unfinished_result(root, run, "failed", reason))
        _remove(root, run)
