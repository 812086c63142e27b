"""timm's embeddings, from JPEG bytes: `torch_embedding BACKBONE SIZE FOLDER PRECISION eager|compiled`."""

import io
import itertools
import pathlib
import sys
from collections.abc import Callable, Sequence

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks.speed.contenders.turns import serve
from components.config.backbones import BACKBONES

BATCH = 16


def embedder(name: str, size: int, precision: str, mode: str) -> Callable[[Sequence[bytes]], torch.Tensor]:
    """Returns a function of a full batch. A transformer gives its class token beside its mean patch."""
    backbone = BACKBONES[name]
    dtype = getattr(torch, precision)
    is_transformer = backbone.is_transformer
    options = {"img_size": size} if is_transformer else {}
    network = timm.create_model(backbone.repository.removeprefix("timm/"), True, num_classes=0, **options)
    network = network.eval().to(dtype).to(memory_format=torch.channels_last)
    mean = torch.tensor(backbone.mean)
    deviation = torch.tensor(backbone.deviation)

    def forward(pixels: torch.Tensor) -> torch.Tensor:
        features = network.forward_features(((pixels - mean) / deviation).to(dtype).permute(0, 3, 1, 2))
        if is_transformer:
            return torch.cat([features[:, 0], features[:, 1:].mean(1)], 1).float()
        return network.forward_head(features).float()

    if mode == "compiled":
        forward = torch.compile(forward, options={"freezing": True})

    @torch.no_grad()
    def embed(files: Sequence[bytes]) -> torch.Tensor:
        images = (Image.open(io.BytesIO(file)).convert("RGB") for file in files)
        pixels = np.stack([image.resize((size, size), Image.Resampling.BICUBIC) for image in images])
        return forward(torch.from_numpy(pixels))

    return embed


if __name__ == "__main__":
    name, size, folder, precision, mode = sys.argv[1:]
    embed = embedder(name, int(size), precision, mode)
    photos = itertools.cycle(file.read_bytes() for file in sorted(pathlib.Path(folder).glob("*")))
    serve(lambda: len(embed(list(itertools.islice(photos, BATCH)))))
