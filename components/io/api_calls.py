"""Calls to a cluster's API: passing faults are retried, and lasting ones get a plain message."""

import dataclasses
import re
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from components.errors import EverlensError

Answer = TypeVar("Answer")

NO_ANSWER = 0
RETRY_SECONDS = (1.0, 2.0, 4.0, 8.0, 16.0)
POLL_SECONDS = 10.0
# How long a service may be down before whoever follows a job gives up. The job itself goes on.
OUTAGE_SECONDS = 600.0
REQUEST_SECONDS = 60
_PASSING = (NO_ANSWER, 408, 429, 500, 502, 503, 504)


class ServiceError(EverlensError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclasses.dataclass(frozen=True)
class Service:
    name: str
    address: str
    # The HTTP status and the service's own words for one of its client's errors; None for other errors.
    read_error: Callable[[Exception], tuple[int, str] | None]
    # What to do about a status.
    advice: Mapping[int, str]

    def _explain(self, status: int, words: str) -> ServiceError:
        words = " ".join(words.split())[:500].rstrip(".")
        if status == NO_ANSWER:
            cause = "the connection was refused" if "Connection refused" in words else words
            text = f"Cannot reach {self.name} at {self.address}: {cause}."
        elif status == 429 and "quota" in words.lower():
            # Other quotas count requests, and no machine is small enough for those.
            counts_machines = re.search(r"[cgt]pus?\b", words, re.IGNORECASE)
            remedy = "choose a smaller machine" if counts_machines else "try again later"
            return ServiceError(f"{self.name} is out of quota: {words}. Ask for more, or {remedy}.", status)
        else:
            what = {401: "did not accept the credentials", 403: "denied permission"}.get(
                status, "is not available" if status in _PASSING else "refused the request"
            )
            text = f"{self.name} {what} ({status}): {words}."
        advice = self.advice.get(status, "Try again later." if status in _PASSING else "")
        return ServiceError(f"{text} {advice}".strip(), status)

    def call(self, request: Callable[[], Answer]) -> Answer:
        """For a request that does no harm when it is repeated."""
        delays = iter(RETRY_SECONDS)
        while True:
            try:
                return request()
            except Exception as error:
                fault = self.read_error(error)
                if fault is None:
                    raise
                # Nobody listens there, which a few seconds rarely change.
                passing = fault[0] in _PASSING and "Connection refused" not in fault[1]
                if not passing or (delay := next(delays, None)) is None:
                    raise self._explain(*fault) from error
            time.sleep(delay)

    def create_once(self, create: Callable[[], Answer], find: Callable[[], Answer | None]) -> Answer:
        """An error does not prove that nothing was created, so every further try looks first."""
        tried = False

        def request() -> Answer:
            nonlocal tried
            if tried and (existing := find()) is not None:
                return existing
            tried = True
            return create()

        try:
            return self.call(request)
        except ServiceError as error:
            unsure = error.status == 409 or error.status in _PASSING
            try:
                existing = find() if unsure else None
            except Exception:  # noqa: BLE001 - the first error is the one to report.
                existing = None
            if existing is None:
                raise
            return existing


def follow(look: Callable[[], Answer], is_over: Callable[[Answer], bool]) -> Answer:
    """Polls until a job is over, riding out an outage of the service."""
    last_answer = time.monotonic()
    while True:
        try:
            answer = look()
        except ServiceError as error:
            if error.status not in _PASSING or time.monotonic() - last_answer > OUTAGE_SECONDS:
                raise
        else:
            if is_over(answer):
                return answer
            last_answer = time.monotonic()
        time.sleep(POLL_SECONDS)
