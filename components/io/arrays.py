"""Named NumPy arrays in an .npz file, on a local path or in a bucket."""

import io
import math
import tempfile
import zipfile
from collections.abc import Iterator, Mapping

import numpy as np

from components.io import storage

_MOST_BYTES_IN_MEMORY = 64 << 20
_BLOCK_BYTES = 1 << 20
_VALUES_A_BLOCK = 4_000_000


def save_arrays(location: str, arrays: Mapping[str, np.ndarray]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    storage.write_bytes(location, buffer.getvalue())


def load_arrays(location: str) -> dict[str, np.ndarray]:
    """Returns the arrays, or raises ValueError for a torn file. Each array has a checksum."""
    content = storage.read_bytes(location)
    try:
        # NumPy trusts an array's header, and may stop reading before the checksum is compared.
        if name := zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise ValueError(f"{location} is damaged: the checksum of {name} does not hold")
        with np.load(io.BytesIO(content)) as archive:
            return dict(archive)
    except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
        raise ValueError(f"{location} is damaged: {error}") from error


def large_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Returns zeros. Many lie in a temporary file, so that the system can take their memory back.

    Fill them in order. Scattered writes make the system write the same pages again and again.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= _MOST_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(prefix="everlens-") as file:
        # A full disk raises an error here. Behind a sparse file, it would kill the process later.
        try:
            for _ in range(math.ceil(size / _BLOCK_BYTES)):
                file.write(bytes(_BLOCK_BYTES))
        except OSError as error:
            folder = tempfile.gettempdir()
            remedy = f"A temporary file of {size / 1e9:.1f} GB is needed. Make room, or set TMPDIR"
            raise OSError(error.errno, f"{error.strerror}. {remedy}", folder) from error
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def row_blocks(rows: int, values_a_row: int) -> Iterator[slice]:
    """Yields slices that cover the rows, each with a few million values at most, or else one row."""
    rows_a_block = max(_VALUES_A_BLOCK // max(values_a_row, 1), 1)
    return (slice(start, start + rows_a_block) for start in range(0, rows, rows_a_block))
