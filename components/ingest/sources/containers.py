"""What IDX and TFRecord files have in common: many images in a file that may be gzipped."""

import contextlib
import gzip
import re
import zlib
from collections.abc import Iterator
from typing import IO, cast

from components import records, storage
from components.errors import InvalidError
from components.ingest.record_files import DamagedRecords
from components.ingest.sources.entry import SPLIT_NAMES


@contextlib.contextmanager
def opened(location: str) -> Iterator[IO[bytes]]:
    """Unzips by content, since a browser may unzip a download and keep its name."""
    try:
        with storage.open_binary(location) as file:
            is_zipped = file.read(3) == b"\x1f\x8b\x08"
            file.seek(0)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_zipped else file
    except (DamagedRecords, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidError(f"{location} cannot be read: {error}. Copy it again, or remove it.") from None


def split_in(path: str) -> str:
    """The split that a name such as `train-00003-of-01024` or `t10k-images` speaks of, if any."""
    names = SPLIT_NAMES | {"t10k": records.TEST}
    words = re.findall(r"t10k|[a-z]+", path.lower())
    return next((names[word] for word in reversed(words) if word in names), "")
