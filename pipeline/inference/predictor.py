"""Classifies files with an exported model, through the signature that a model server uses."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from components.artifacts.model_card import ModelCard
from components.errors import EverlensError
from components.images.decoding import UnreadableImage, for_serving
from components.images.file_kinds import why_ignored
from components.io import storage
from components.io.storage import disk
from components.io.storage.backend import File
from pipeline.engines.local.paths import plain_path

BATCH_FILES = 32
BATCH_BYTES = 32 << 20


class _Upload(NamedTuple):
    path: str
    content: bytes = b""
    error: str | None = None


def _counts(file: File) -> bool:
    # Reading a pipe or a device could take for ever.
    return not why_ignored(file.path) and file.problem not in (disk.NOT_A_FILE, disk.LOOPING_FOLDER)


def files_under(paths: Iterable[str]) -> Iterator[str]:
    """A folder stands for all files below it, less those that ingest would ignore by their names."""
    for path in paths:
        if storage.is_folder(path):
            yield from (storage.join(path, file.path) for file in storage.walk(path) if _counts(file))
        else:
            yield path


def _read(path: str) -> _Upload:
    try:
        return _Upload(path, for_serving(storage.read_bytes(path)))
    except UnreadableImage as error:
        return _Upload(path, error=str(error))
    except OSError as error:
        return _Upload(path, error=error.strerror or type(error).__name__)


def _batches(files: Iterable[_Upload]) -> Iterator[list[_Upload]]:
    batch: list[_Upload] = []
    for file in files:
        batch.append(file)
        if len(batch) == BATCH_FILES or sum(len(member.content) for member in batch) >= BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


class Predictor:
    def __init__(self, model_dir: str) -> None:
        import tensorflow as tf

        self._classes = ModelCard.of(model_dir).classes
        self._tf = tf
        with storage.local_folder(model_dir) as folder:
            try:
                self._model = tf.saved_model.load(plain_path(os.path.abspath(folder)))
            except Exception as error:
                raise EverlensError(
                    f"The served model {model_dir} cannot be loaded ({error}). "
                    "Restore it from a backup, or serve an earlier version with `everlens rollback`."
                ) from error

    def classify(self, paths: Iterable[str]) -> Iterator[dict[str, Any]]:
        """One answer a path, in order: `{path, label, probabilities}` or `{path, error}`."""
        for batch in _batches(map(_read, paths)):
            answers = iter(self._answers([file.content for file in batch if file.error is None]))
            for file in batch:
                yield {"path": file.path, **(next(answers) if file.error is None else {"error": file.error})}

    def _answers(self, contents: list[bytes]) -> list[dict[str, Any]]:
        if not contents:
            return []
        try:
            outputs = self._model.signatures["serving_default"](image_bytes=self._tf.constant(contents))
        except self._tf.errors.InvalidArgumentError:
            if len(contents) == 1:
                return [{"error": "the model cannot decode this file"}]
            # One file must not cost the others their answers.
            return [answer for content in contents for answer in self._answers([content])]
        return [
            {"label": label.decode(), "probabilities": dict(zip(self._classes, row.tolist(), strict=True))}
            for label, row in zip(outputs["labels"].numpy(), outputs["probabilities"].numpy(), strict=True)
        ]
