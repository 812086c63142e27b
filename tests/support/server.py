"""`everlens serve` as a process of its own."""

import contextlib
import re

import httpx

from tests import support
from tests.support.processes import Background


@contextlib.contextmanager
def serving(folder, *options):
    """Gives a client. SIGTERM must end the server well."""
    server = Background(support.command_line("serve", "--port", 0, "--json", *options), folder, {})
    try:
        [address] = server.wait_until(lambda: re.findall(r"at (http://\S+/)\n", server.said()))
        with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
            yield client
        server.process.terminate()
        status, answer = server.answer()
        assert (status, answer["outcome"]) == (0, "stopped") and "Traceback" not in server.said()
    finally:
        server.process.kill()
