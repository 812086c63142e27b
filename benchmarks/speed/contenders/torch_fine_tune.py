"""A plain timm fine-tune: `torch_fine_tune MANIFEST PRECISION [NETWORK SIZE EPOCHS ONNX_FILE RATE]`.

It prints the test accuracy.
"""

import csv
import json
import os
import sys

import timm
import torch
from PIL import Image
from torchvision import transforms

BATCH = 32


class Photos(torch.utils.data.Dataset):
    def __init__(self, rows: list[dict[str, str]], classes: list[str], view: transforms.Compose) -> None:
        self.rows = rows
        self.classes = classes
        self.view = view

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        row = self.rows[index]
        return self.view(Image.open(row["path"]).convert("RGB")), self.classes.index(row["label"])


def main(
    manifest: str,
    precision: str,
    name: str = "resnet18.a1_in1k",
    size: str = "224",
    epochs: str = "3",
    onnx_file: str = "",
    rate: str = "0.001",
) -> None:
    with open(manifest, newline="") as file:
        rows = list(csv.DictReader(file))
    classes = sorted({row["label"] for row in rows})
    options = {"img_size": int(size)} if name.startswith("vit_") else {}
    network = timm.create_model(name, pretrained=True, num_classes=len(classes), **options)
    network = network.to(memory_format=torch.channels_last)
    data_config = timm.data.resolve_model_data_config(network) | {"input_size": (3, int(size), int(size))}

    def loader(split: str) -> torch.utils.data.DataLoader:
        training = split == "train"
        view = timm.data.create_transform(
            **data_config, is_training=training, scale=(0.35, 1), color_jitter=None
        )
        photos = Photos([row for row in rows if row["split"] == split], classes, view)
        workers = len(os.sched_getaffinity(0))
        return torch.utils.data.DataLoader(photos, BATCH, training, num_workers=workers, drop_last=training)

    def logits(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            return network(images.to(memory_format=torch.channels_last)).float()

    batches = loader("train")
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, float(rate), total_steps=int(epochs) * len(batches)
    )
    for _ in range(int(epochs)):
        for images, labels in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits(images), labels, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    network.eval()
    with torch.inference_mode():
        right = torch.cat([logits(images).argmax(1) == labels for images, labels in loader("test")])
    if onnx_file:
        image = torch.zeros(1, *data_config["input_size"])
        torch.onnx.export(network, (image,), onnx_file, input_names=["image"], dynamo=False)
    print(json.dumps({"accuracy": right.float().mean().item()}))


if __name__ == "__main__":
    torch.manual_seed(0)
    main(*sys.argv[1:])
