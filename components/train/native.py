"""Settings that TensorFlow reads once, as it loads."""

import os
import platform


def use_onednn() -> None:
    """TensorFlow turns oneDNN on only for processors with AVX-512, but it is faster with AVX2 too."""
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
