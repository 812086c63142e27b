"""One record for each pretrained network. Its layers are in `components.train.models.<family>`."""

import dataclasses
from typing import Literal

IMAGENET_MEAN = [123.675, 116.28, 103.53]
IMAGENET_DEVIATION = [58.395, 57.12, 57.375]


@dataclasses.dataclass(frozen=True)
class Backbone:
    family: str
    # Its weights on huggingface.co, under timm's names.
    repository: str
    revision: str
    licence: str
    million_weights: float
    # For one image of 224 x 224 px.
    gigaflops: float
    # Where it can be cut: after each stage, the channels, and the pixels between two positions.
    stages: tuple[tuple[int, int], ...]
    # The sizes that the search may try.
    sizes: tuple[int, ...]
    # Whether `model.name: auto` tries it. Each one that does lengthens every first run.
    in_auto_search: Literal["always", "under a latency limit", "never"] = "never"
    # The evaluation crop that the weights were published with.
    crop_fraction: float = 0.875
    # AdamW's peak rate at batch 32, for fine-tuning.
    fine_tuning_rate: float = 2e-3
    mean: tuple[float, ...] = tuple(IMAGENET_MEAN)
    deviation: tuple[float, ...] = tuple(IMAGENET_DEVIATION)
    # Whether a transformer's blocks scale their outputs by learnt factors.
    has_layer_scale: bool = True

    @property
    def is_transformer(self) -> bool:
        return self.family == "vit"

    def gigaflops_at(self, image_size: int) -> float:
        return self.gigaflops * (image_size / 224) ** 2

    def activation_values(self, image_size: int, stages: int) -> float:
        """Returns how many numbers one image is after that many stages."""
        channels, stride = self.stages[stages - 1]
        return channels * (image_size / stride) ** 2


def _resnet(depth: int, revision: str, million_weights: float, gigaflops: float) -> Backbone:
    width = 64 if depth < 50 else 256
    return Backbone(
        family="resnet",
        repository=f"timm/resnet{depth}.a1_in1k",
        revision=revision,
        licence="Apache-2.0",
        million_weights=million_weights,
        gigaflops=gigaflops,
        stages=((width, 4), (2 * width, 8), (4 * width, 16), (8 * width, 32)),
        sizes=(128, 160, 224),
        crop_fraction=0.95,
    )


BACKBONES = {
    "dinov2_small": Backbone(
        family="vit",
        repository="timm/vit_small_patch14_dinov2.lvd142m",
        revision="4610ca143709d58a633b6397a74412c2c3842454",
        licence="Apache-2.0",
        million_weights=21.6,
        gigaflops=12.2,
        stages=((384, 14),) * 4,
        sizes=(112, 168, 224, 336, 448),
        in_auto_search="always",
        fine_tuning_rate=2e-5,
    ),
    "dinov2_base": Backbone(
        family="vit",
        repository="timm/vit_base_patch14_dinov2.lvd142m",
        revision="4685c99dabffe5affac90bd99dbffd25801ae58d",
        licence="Apache-2.0",
        million_weights=85.7,
        gigaflops=46.3,
        stages=((768, 14),) * 4,
        sizes=(112, 168, 224, 336, 448),
        in_auto_search="always",
        fine_tuning_rate=1e-5,
    ),
    "vit_tiny": Backbone(
        family="vit",
        repository="timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        revision="7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106",
        licence="Apache-2.0",
        million_weights=5.5,
        gigaflops=2.5,
        stages=((192, 16),) * 4,
        sizes=(128, 160, 224, 320, 448),
        crop_fraction=0.9,
        fine_tuning_rate=1.5e-4,
        mean=(127.5,) * 3,
        deviation=(127.5,) * 3,
        has_layer_scale=False,
    ),
    "convnext_tiny": Backbone(
        family="convnext",
        repository="timm/convnext_tiny.fb_in22k",
        revision="342f2588bb2ea79d793d0712c9be16ec6ae0149a",
        licence="Apache-2.0",
        million_weights=27.8,
        gigaflops=8.9,
        stages=((96, 4), (192, 8), (384, 16), (768, 32)),
        sizes=(128, 160, 224, 320, 448),
        in_auto_search="always",
        fine_tuning_rate=2e-4,
    ),
    "mobilenetv3_large": Backbone(
        family="mobilenet",
        repository="timm/mobilenetv3_large_100.ra_in1k",
        revision="96f46a1c52932f27492dff66c72378eb99b443a7",
        licence="Apache-2.0",
        million_weights=4.2,
        gigaflops=0.44,
        stages=((24, 4), (40, 8), (112, 16), (960, 32)),
        sizes=(128, 160, 224, 320, 448),
        # It is for small devices, and far less accurate.
        in_auto_search="under a latency limit",
        fine_tuning_rate=1e-3,
    ),
    "mobilenetv4_small": Backbone(
        family="mobilenet_v4",
        repository="timm/mobilenetv4_conv_small.e2400_r224_in1k",
        revision="331fb803779522b685cf942e15f914fb6741c1eb",
        licence="Apache-2.0",
        million_weights=2.5,
        gigaflops=0.37,
        stages=((32, 4), (64, 8), (96, 16), (960, 32)),
        sizes=(128, 160, 224, 320, 448),
        fine_tuning_rate=3e-4,
    ),
    "resnet18": _resnet(18, "491b427b45c94c7fb0e78b5474cc919aff584bbf", 11.2, 3.6),
    "resnet34": _resnet(34, "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf", 21.3, 7.3),
    "resnet50": _resnet(50, "767268603ca0cb0bfe326fa87277f19c419566ef", 23.5, 8.2),
    # No revision of these two has been compared with timm, so none is pinned.
    "resnet101": _resnet(101, "main", 42.5, 15.6),
    "resnet152": _resnet(152, "main", 58.1, 23.1),
}
