import numpy as np
import pytest

from components.artifacts.decisions import softmax
from components.artifacts.head import Head
from components.train.fit.imitation import Imitation
from components.train.fit.learner import Scores
from components.train.fit.refit import refit_classes


@pytest.fixture
def embeddings():
    """Channels of unlike sizes around a large mean, and one that is never on."""
    values = np.random.default_rng(0).normal(5, [1, 10, 0.5, 0], (20_000, 4))
    return values.astype(np.float32)


def test_the_imitation_starts_from_all_that_the_embeddings_tell(embeddings):
    teachers = (embeddings[:, :3] - 5) / np.float32([1, 10, 0.5]) / 3**0.5
    imitation = Imitation(4, 3)
    before = np.mean(imitation.image_losses(teachers, embeddings))
    imitation.fit(teachers[:, ::-1], embeddings)
    assert np.mean(imitation.image_losses(teachers[:, ::-1], embeddings)) < before / 2


def test_a_teacher_without_embeddings_adds_no_loss(embeddings):
    imitation = Imitation(4, 0)
    imitation.fit(embeddings[:, :0], embeddings)
    assert not np.any(imitation.image_losses(embeddings[:, :0], embeddings))


def test_a_students_head_starts_as_unsure_as_its_teacher(embeddings):
    probabilities = softmax((embeddings[:, :2] - 5) * np.float32([0.5, 0.1]))
    scores = Scores(None, embeddings, probabilities, np.arange(len(embeddings)))
    head = refit_classes(Head(np.zeros((4, 2), np.float32), np.zeros(2, np.float32)), scores, None)
    np.testing.assert_allclose(softmax(head.logits(embeddings)), probabilities, atol=0.02)
