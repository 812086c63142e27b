"""timm's training loader at 224 px: `torch_input CLASS_FOLDERS`."""

import os
import sys

import timm.data
import torch

from benchmarks.speed.contenders.turns import serve

if __name__ == "__main__":
    images = timm.data.ImageDataset(sys.argv[1])
    images.reader.samples *= 1000
    loader = timm.data.create_loader(
        images,
        (3, 224, 224),
        batch_size=32,
        is_training=True,
        color_jitter=None,
        interpolation="bilinear",
        num_workers=len(os.sched_getaffinity(0)),
        device=torch.device("cpu"),
    )
    batches = iter(loader)
    serve(lambda: len(next(batches)[1]))
