import numpy as np
import pytest

from components.artifacts.decisions import softmax
from components.artifacts.head import Head
from components.train.fit.learner import Scores
from components.train.fit.refit import refit_classes


@pytest.fixture
def embeddings():
    """Channels of unlike sizes around a large mean, and one that is never on."""
    values = np.random.default_rng(0).normal(5, [1, 10, 0.5, 0], (20_000, 4))
    return values.astype(np.float32)


def test_a_students_head_starts_as_unsure_as_its_teacher(embeddings):
    probabilities = softmax((embeddings[:, :2] - 5) * np.float32([0.5, 0.1]))
    scores = Scores(None, embeddings, probabilities, np.arange(len(embeddings)))
    head = refit_classes(Head(np.zeros((4, 2), np.float32), np.zeros(2, np.float32)), scores, None)
    np.testing.assert_allclose(softmax(head.logits(embeddings)), probabilities, atol=0.02)
