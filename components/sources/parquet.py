"""Parquet files as Hugging Face writes them: image files in one column, and class names in the schema."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from components.artifacts.dataset import IGNORED, REJECTED
from components.errors import InvalidError
from components.io import storage
from components.io.storage.backend import File
from components.io.text import class_name
from components.io.wording import listed, printable
from components.sources import manifest
from components.sources.entry import Entry, content_digest
from components.sources.manifest import columns
from components.sources.manifest.table import Table, Unreadable, from_objects
from components.sources.split_names import split_in

_IMAGES_AT_ONCE = 16


@contextlib.contextmanager
def _opened(location: str) -> Iterator[pq.ParquetFile]:
    with storage.open_binary(location) as file:
        start = f"{printable(location)} cannot be read"
        if file.read(64).startswith(b"version https://git-lfs"):
            raise InvalidError(f"{start}: it is a Git LFS pointer. Fetch the data with `git lfs pull`.")
        try:
            # With a buffer, Arrow holds a page at a time, and not a whole row group.
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise InvalidError(f"{start}: {error} Copy it again, or remove it.") from None
        except Unreadable as error:
            raise InvalidError(f"{start}: {error}") from None


def _is_image(field: pa.Field) -> bool:
    is_struct = pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
    return is_struct or pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)


def holds_images(location: str) -> bool:
    with _opened(location) as file:
        return any(map(_is_image, file.schema_arrow))


def _image_column(file: pq.ParquetFile, chosen: str | None) -> str:
    names = [field.name for field in file.schema_arrow if _is_image(field)]
    if (name := chosen or ("image" if len(names) != 1 else names[0])) in names:
        return name
    raise Unreadable(f"its columns of images are [{listed(names)}]. Choose one with data.columns.path.")


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """By column. A list of labels has its names one level down."""
    try:
        features = (
            json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        )
        inner = {column: it.get("feature", it) for column, it in features.items() if isinstance(it, dict)}
        found = {column: list(it["names"]) for column, it in inner.items() if "names" in it}
    except (ValueError, AttributeError, TypeError):
        raise Unreadable("its description of the features is damaged. Export it again.") from None
    # Two classes with one name would merge in silence.
    return {
        column: names if len(set(names)) == len(names) else [f"{at} {name}" for at, name in enumerate(names)]
        for column, names in found.items()
    }


def _named(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_named(member, names) for member in value]
    # -1 says that the label is withheld.
    return (names[value] if 0 <= value < len(names) else None) if isinstance(value, int) else value


def _table(file: pq.ParquetFile) -> Table:
    """All but the images. Of lists it keeps the labels, since the others may be whole embeddings."""
    names = _class_names(file.schema_arrow)
    wanted = [
        field.name
        for field in file.schema_arrow
        if field.name in (*names, "label", "labels")
        or not (_is_image(field) or pa.types.is_nested(field.type))
    ]
    rows = (
        row for batch in file.iter_batches(columns=wanted, use_threads=False) for row in batch.to_pylist()
    )
    marked = [column for column in names if column in wanted]
    named = (row | {column: _named(row[column], names[column]) for column in marked} for row in rows)
    found = from_objects("Parquet", enumerate(named, 1), marked)
    return found if found.rows else Table("Parquet", wanted, [], tuple(marked))


def table(location: str) -> Table:
    with _opened(location) as file:
        return _table(file)


def read_images(location: str, chosen: str | None) -> Iterator[bytes]:
    """Each row's image file. It is empty where the row holds only a path."""
    with _opened(location) as file:
        column = _image_column(file, chosen)
        for batch in file.iter_batches(_IMAGES_AT_ONCE, columns=[column], use_threads=False):
            for value in batch[column].to_pylist():
                yield (value["bytes"] if isinstance(value, dict) else value) or b""


def _columns(location: str, chosen: columns.Chosen) -> tuple[Table, dict[str, columns.Column]]:
    with _opened(location) as file:
        found = _table(file)
        group = columns.group(found, chosen)
        split = columns.split(found, chosen, set(group.places))
        label = columns.label(found, chosen, {*group.places, *split.places})
    return found, {"label": label, "split": split, "group": group}


def describe(location: str, chosen: columns.Chosen) -> str:
    return manifest.describe(*_columns(location, chosen))


def entries(folder: str, file: File, chosen: columns.Chosen) -> Iterator[Entry]:
    location = storage.locate(folder, file.path)
    if not holds_images(location):
        yield Entry(file, status=IGNORED, reason="it holds no images")
        return
    label, split, group = _columns(location, chosen)[1].values()
    in_name = split_in(file.path, on_hub=True)
    rows = zip(
        read_images(location, chosen.get("path")), label.values, split.values, group.values, strict=True
    )
    for number, (content, name, part, tie) in enumerate(rows):
        entry = Entry(
            file,
            class_name(name),
            part or in_name,
            class_name(tie),
            record=number,
            size=len(content),
            row=number + 1,
        )
        problem = "the row holds no image" if not content else "" if entry.label else "the row has no label"
        yield entry._replace(digest=content_digest(content), status=REJECTED * bool(problem), reason=problem)
