"""The variance study's ResNet-50 for 32x32 images, with the names that its checkpoint uses."""

import torch
from torch import nn

STAGES = (3, 4, 6, 3)


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1, relu: bool = True) -> nn.Sequential:
    """Build a convolution followed by a batch norm and, unless `relu` is false, a ReLU."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


class Bottleneck(nn.Module):
    """A residual block of three convolutions, whose output has four times `width` channels."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.shortcut = _unit(inputs, 4 * width, 1, stride, relu=False) if inputs != 4 * width else nn.Identity()
        self.conv1 = _unit(inputs, width, 1)
        self.conv2 = _unit(width, width, 3, stride)
        self.conv3 = _unit(width, 4 * width, 1, relu=False)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.conv3(self.conv2(self.conv1(maps))) + self.shortcut(maps))


class _Classifier(nn.Module):
    """The head, which averages each feature map and applies one linear layer."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, classes)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """Turn (B, C, H, W) feature maps into (B, classes) logits."""
        logits: torch.Tensor = self.dense(maps.mean((2, 3)))
        return logits


def cifar_resnet50(num_classes: int = 100) -> nn.Sequential:
    """Build the untrained ResNet-50 for 32x32 images, with a stem of one 3x3 convolution."""
    network = nn.Sequential()
    network.add_module("layer0", _unit(3, 64, 3))
    inputs = 64
    for stage, count in enumerate(STAGES):
        width = 64 * 2**stage
        first = Bottleneck(inputs, width, 2 if stage else 1)
        inputs = 4 * width
        rest = (Bottleneck(inputs, width, 1) for _ in range(count - 1))
        network.add_module(f"layer{stage + 1}", nn.Sequential(first, *rest))
    network.add_module("classifier", nn.Sequential(_Classifier(inputs, num_classes)))
    return network
