"""Asks a published version about images. It writes nothing in the root."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from components.artifacts.embeddings import EmbeddingCache
from components.artifacts.records import StoredImage
from components.io import progress
from components.io.root import Root
from components.registry.loading import LoadedModel


class TeacherAnswers(NamedTuple):
    """Each field has a row for each image."""

    probabilities: np.ndarray
    # They have no columns if the version gives none.
    embeddings: np.ndarray
    unfamiliar: np.ndarray

    def where(self, chosen: np.ndarray) -> "TeacherAnswers":
        return TeacherAnswers(*(column[chosen] for column in self))

    @classmethod
    def joined(cls, parts: Iterable["TeacherAnswers"]) -> "TeacherAnswers":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Teacher:
    def __init__(self, model: LoadedModel, root: Root) -> None:
        self.model = model
        self.card = model.card
        self._root = root

    def _of_batch(self, contents: list[bytes]) -> TeacherAnswers:
        answers = self.model.answer_files(contents)
        embeddings = np.zeros((len(contents), 0)) if answers.embeddings is None else answers.embeddings
        return TeacherAnswers(answers.probabilities, embeddings.astype(np.float16), answers.unfamiliar)

    def of_files(self, contents: Iterable[bytes], count: int) -> TeacherAnswers:
        """Returns the answers on that many files, of which there is at least one."""
        parts = []
        for number, part in enumerate(self.model.in_batches(self._of_batch, contents), 1):
            parts.append(part)
            progress.advance(min(number * len(parts[0].unfamiliar), count), count)
        return TeacherAnswers.joined(parts)

    def _stored(self, ids: np.ndarray) -> tuple[np.ndarray, TeacherAnswers] | None:
        """Returns the ids that stored embeddings answer for, and those answers."""
        stored = self.model.stored_answers(self._root, ids.tolist())
        by_id: dict[int, np.ndarray] = {}
        for found, values in EmbeddingCache(self._root).read(
            self.card.embeddings, "mean", stored.ids.tolist()
        ):
            by_id.update(zip(found.tolist(), values, strict=True))
        if not by_id:
            return None
        is_whole = np.isin(stored.ids, list(by_id))
        embeddings = np.stack([by_id[image_id] for image_id in stored.ids[is_whole].tolist()])
        answers = TeacherAnswers(stored.probabilities[is_whole], embeddings, stored.unfamiliar[is_whole])
        return stored.ids[is_whole], answers

    def of_root(self, ids: np.ndarray, read: Callable[[np.ndarray], Iterable[StoredImage]]) -> TeacherAnswers:
        """Returns a row for each of at least one id, from stored embeddings where there are some."""
        stored = self._stored(ids) if self.card.is_frozen else None
        answered = stored[0].tolist() if stored else []
        parts = [stored[1]] if stored else []
        missing = np.setdiff1d(ids, answered)

        def contents() -> Iterable[bytes]:
            for image in read(missing):
                answered.append(image.id)
                yield image.content

        if len(missing):
            parts.append(self.of_files(contents(), len(missing)))
        row_of = {image_id: row for row, image_id in enumerate(answered)}
        return TeacherAnswers.joined(parts).where(np.array([row_of[image_id] for image_id in ids.tolist()]))
