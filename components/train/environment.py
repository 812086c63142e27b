"""How to use this machine. It is settled before TensorFlow loads."""

import os
import pathlib
import platform

from components.config.train import Precision


def use_onednn() -> None:
    """TensorFlow turns oneDNN on only for the newer processors, but it is faster on older ones too."""
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def cpu_precision() -> Precision:
    """Without instructions for it, bfloat16 is emulated and slower than float32."""
    details = pathlib.Path("/proc/cpuinfo")
    flags = set(details.read_text().split()) if details.exists() else set()
    return "bfloat16" if flags & {"avx512_bf16", "amx_bf16"} else "float32"


def share_gpus() -> None:
    """Otherwise the first operation in the pipeline's process takes the memory that training needs."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def limit_read_buffers() -> None:
    """TensorFlow otherwise holds 64 MB for each open gs:// file, and the input has many open at once."""
    os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "8")
