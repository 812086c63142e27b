"""Work that the server does in rounds beside its requests, and that can neither hold up nor fail one."""

import logging
import math
import threading
import time
from collections.abc import Callable

from components.io.wording import printable

_log = logging.getLogger("everlens.serve")
# With the time for the requests in hand, it is less than the 30 seconds that Kubernetes gives a pod.
_LAST_ROUND_SECONDS = 3


class SideWorker:
    def __init__(
        self,
        work: Callable[[], None],
        failure: str,
        *,
        pause: float,
        share: float = 1.0,
        clock: Callable[[], float] = time.thread_time,
        requests: Callable[[], int] | None = None,
    ) -> None:
        """Rounds are `pause` seconds apart, or so far that by the `clock` they take that `share` of the time.

        That limit lapses while the count of `requests` stands still. `failure` starts the log's line about a
        round that raised.
        """
        self._work = work
        self._failure = failure
        self._pause = pause
        self._share = share
        self._clock = clock
        self._requests = requests
        self._problem = ""
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def _round(self) -> None:
        try:
            self._work()
        except Exception as error:  # noqa: BLE001 - whatever the cause, the server goes on
            # An OSError names its file, which is another in each round.
            problem = printable(getattr(error, "strerror", None) or f"{type(error).__name__}: {error}")
            if problem != self._problem:
                _log.warning("%s: %s", self._failure, problem)
            self._problem = problem

    def _rest(self, spent: float) -> bool:
        """Waits until the next round is due, and returns False if it is to be the last."""
        pauses = max(math.ceil((spent / self._share - spent) / self._pause), 1)
        for _ in range(pauses):
            before = self._requests() if self._requests else None
            if self._stopped.wait(self._pause):
                return False
            if self._requests and self._requests() == before:
                break
        return True

    def _run(self) -> None:
        spent = 0.0
        while self._rest(spent):
            began = self._clock()
            self._round()
            spent = self._clock() - began
        self._round()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Waits a little for one last round."""
        self._stopped.set()
        self._thread.join(_LAST_ROUND_SECONDS)
