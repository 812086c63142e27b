"""Makes the import of TFX, a run's largest fixed cost, cheaper."""

import contextlib
import gc
import sys
from collections.abc import Iterator

# Keras, Beam and TFX each try these and do without them: plots, notebooks, audio, and unused components.
_UNUSED = (
    "matplotlib",
    "IPython",
    "ipywidgets",
    "scipy.signal",
    "pymongo",
    "kubernetes",
    "keras_tuner",
    "sklearn",
)
_CLOUD_RUNNERS_ONLY = ("google.cloud.pubsub", "google.cloud.bigquery", "google.cloud.dataflow")


@contextlib.contextmanager
def lean_imports(*, local_beam: bool) -> Iterator[None]:
    """Inside, optional packages that a run never calls look absent. Afterwards they import as usual."""
    hidden = [
        name for name in _UNUSED + (_CLOUD_RUNNERS_ONLY if local_beam else ()) if name not in sys.modules
    ]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    # The imports make millions of objects that stay, and the collector would walk them again and again.
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
