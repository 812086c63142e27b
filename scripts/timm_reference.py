"""Writes timm's outputs for one real photo, which the tests compare the Keras backbones with.

Run it in `.venv-peers`, with the path of the china.jpg that scikit-learn ships.
"""

import sys

import numpy as np
import timm
import torch
from PIL import Image

from components.config.backbones import BACKBONES, Backbone

TARGET = "tests/components/train/models/timm-outputs.npz"


def _outputs(backbone: Backbone, photo: Image.Image) -> dict[str, np.ndarray]:
    """Returns, by height and width: the pooled output, then a few channels at each position."""
    is_transformer = backbone.is_transformer
    options = {"dynamic_img_size": True} if is_transformer else {}
    name = f"hf-hub:{backbone.repository}@{backbone.revision}"
    network = timm.create_model(name, pretrained=True, num_classes=0, **options).eval()
    _, patch = backbone.stages[0]
    strip = (8 * patch, 18 * patch) if is_transformer else (96, 384)
    outputs = {}
    for height, width in ((224, 224), strip):
        pixels = np.asarray(photo.resize((width, height), Image.Resampling.BICUBIC))
        image = torch.tensor((pixels - backbone.mean) / backbone.deviation, dtype=torch.float32)
        features = network.forward_features(image.permute(2, 0, 1)[None])
        positions = features[0, 1:] if is_transformer else features[0].flatten(1).T
        if backbone.family == "convnext":
            positions = network.head.norm(features)[0].flatten(1).T
        outputs[f"{height} {width} pooled"] = network.forward_head(features)[0].numpy()
        outputs[f"{height} {width} patches"] = positions[:, ::96].numpy()
    return outputs


if __name__ == "__main__":
    with torch.inference_mode():
        photo = Image.open(sys.argv[1])
        arrays = {}
        for name, backbone in BACKBONES.items():
            # The ResNets are compared by their logits, elsewhere.
            if backbone.family != "resnet":
                arrays |= {f"{name} {key}": values for key, values in _outputs(backbone, photo).items()}
    np.savez(TARGET, **arrays)
