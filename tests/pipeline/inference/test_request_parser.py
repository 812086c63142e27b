import asyncio
import json

import numpy as np
import psutil
import pytest

from pipeline.inference.server.request_parser import ParserDiedError, RequestParser
from tests.support.processes import has_unread_input, wait_for

PIXELS = np.random.default_rng(0).random((20, 28, 28), np.float32)
BODY = json.dumps({"signature_name": "classify", "instances": PIXELS.tolist()}).encode()


@pytest.fixture
def parser():
    parser = RequestParser()
    yield parser
    for process in helpers():
        process.kill()
        process.wait()


def helpers():
    children = psutil.Process().children()
    running = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in running if RequestParser.__module__ in child.cmdline()]


def test_a_small_request_starts_no_process_and_a_large_one_loads_no_tensorflow(parser):
    assert asyncio.run(parser.parse(b'{"instances": [{"b64": "QQ=="}]}')).images[0].content == b"A"
    assert helpers() == []
    np.testing.assert_array_equal(asyncio.run(parser.parse(BODY)).images, PIXELS)
    [helper] = helpers()
    assert not [library.path for library in helper.memory_maps() if "tensorflow" in library.path]


@pytest.mark.parametrize(
    ("body", "words"),
    [(BODY[:-1], "not JSON"), (BODY.replace(b"]]]}", b", 1]]]}"), "inhomogeneous")],
    ids=[1, 2],
)
def test_a_large_request_is_refused_in_the_same_words(parser, body, words):
    with pytest.raises(ValueError, match=words):
        asyncio.run(parser.parse(body))


def test_a_process_that_dies_costs_one_request(parser):
    async def parse_while_it_dies():
        await parser.parse(BODY)
        [helper] = helpers()
        helper.suspend()
        asked = asyncio.create_task(parser.parse(BODY))
        await asyncio.to_thread(wait_for, lambda: has_unread_input(helper))
        helper.kill()
        with pytest.raises(ParserDiedError):
            await asked
        return await parser.parse(BODY)

    np.testing.assert_array_equal(asyncio.run(parse_while_it_dies()).images, PIXELS)
