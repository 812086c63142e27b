import keras
import pytest


@pytest.fixture(autouse=True)
def float32_policy():
    """Training sets Keras's global policy."""
    yield
    keras.config.set_dtype_policy("float32")
