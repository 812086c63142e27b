"""Parses large JSON requests in a process of its own.

Python's parser holds the interpreter's lock to the end, so in a thread it would stop the server all the same.
"""

import asyncio
import concurrent.futures
import contextlib
import pickle
import signal
import subprocess
import sys

from components.io import processes
from pipeline.inference.server.predict_request import PredictRequest, parse_request

# Fewer are parsed in a millisecond or two. A file in Base64 is one value.
_MANY_VALUES = 10_000


class ParserDiedError(Exception):
    """The process ended in the middle of a request. The next one gets a new process."""


class RequestParser:
    def __init__(self) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._process: processes.Child | None = None

    async def parse(self, body: bytes) -> PredictRequest:
        """Returns what `parse_request` does, and raises what it raises."""
        if body.count(b",") < _MANY_VALUES:
            return parse_request(body)
        return await asyncio.wrap_future(self._thread.submit(self._ask, body))

    def _ask(self, body: bytes) -> PredictRequest:
        if self._process is None or self._process.poll() is not None:
            self._process = processes.start_module(__name__, stdout=subprocess.PIPE)
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump(body, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            process.kill()
            processes.stop(process)
            raise ParserDiedError from error
        if isinstance(answer, Exception):
            raise answer
        return answer


def _answer(body: bytes) -> PredictRequest | Exception:
    try:
        return parse_request(body)
    except (ValueError, TypeError, OverflowError) as error:
        return error


def _answer_until_the_server_ends() -> None:
    # These may go to the server's whole group, and the server still answers the requests in hand.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            pickle.dump(_answer(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _answer_until_the_server_ends()
