"""PyTorch's training step, channels-last: `torch_step NETWORK BATCH PRECISION eager|compiled`."""

import sys

import timm
import torch
from torch import nn

from benchmarks.speed.contenders.turns import serve


def mnist_network() -> nn.Module:
    stack: list[nn.Module] = []
    for inputs, outputs in ((1, 32), (32, 64)):
        stack += [nn.Conv2d(inputs, outputs, 5, padding=2), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    head = [nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Linear(1024, 10)]
    return nn.Sequential(*stack, *head)


def main(name: str, batch: int, precision: str, mode: str) -> None:
    is_mnist = name == "mnist"
    network = mnist_network() if is_mnist else timm.create_model(name, num_classes=10)
    network = network.to(memory_format=torch.channels_last)
    optimizer = (
        torch.optim.Adam(network.parameters(), 1e-6, fused=True)
        if is_mnist
        else torch.optim.SGD(network.parameters(), 1e-6, momentum=0.9, weight_decay=5e-4, fused=True)
    )
    images = torch.randn(batch, *((1, 28, 28) if is_mnist else (3, 224, 224)))
    images = images.to(memory_format=torch.channels_last)
    labels = torch.arange(batch) % 10
    forward = torch.compile(network) if mode == "compiled" else network

    def step() -> int:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            loss = nn.functional.cross_entropy(forward(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return batch

    serve(step)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
