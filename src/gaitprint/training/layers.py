"""Layers that several networks share.

In every exported module of this package, attribute names are ONNX weight names, by which `train --init` loads a
model, and the parameter names of `forward` are ONNX input names. Renaming an attribute breaks existing model files.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

PART_COUNT = 16
"""The number of horizontal strips of the body."""


def make_conv_block(
    in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3, relu: bool = True
) -> nn.Sequential:
    """Return a padded convolution without bias, followed by batch norm and, if `relu` is true, a ReLU."""
    padding = (kernel_size - 1) // 2
    block = nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False), nn.BatchNorm2d(out_channels)
    )
    if relu:
        block.append(nn.ReLU(inplace=True))
    return block


class GroupedLinear(nn.Module):
    """A linear layer, batch norm and ReLU, with separate weights for each of `group_count` equal groups of rows.

    Maps (rows, samples, in_features) to (rows, samples, out_features).
    """

    def __init__(self, group_count: int, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(group_count, in_features, out_features) / (3 * in_features) ** 0.5)
        self.norms = nn.ModuleList(nn.BatchNorm1d(out_features) for _ in range(group_count))

    def forward(self, x: Tensor) -> Tensor:
        # Use indexing: `chunk` and `unbind` export as ONNX sequences, which ONNX Runtime copies twice.
        groups = x.reshape(len(self.norms), -1, x.shape[2])
        outputs = [norm(groups[index] @ self.weight[index]).relu_() for index, norm in enumerate(self.norms)]
        return torch.cat(outputs).unflatten(0, (x.shape[0], -1))


class PartHead(nn.Module):
    """A separate projection per part, from (batch, 16, in_features) to unit vectors (batch, 16, out_features)."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.before = nn.BatchNorm1d(PART_COUNT * in_features, affine=False)
        self.after = nn.BatchNorm1d(PART_COUNT * out_features, affine=False)
        self.strips = nn.Parameter(torch.randn(PART_COUNT, in_features, out_features) / in_features**0.5)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            x = self.before(x.flatten(1).float()).unflatten(1, (PART_COUNT, -1))
            x = x.transpose(0, 1) @ self.strips
            x = self.after(x.transpose(0, 1).flatten(1)).unflatten(1, (PART_COUNT, -1))
            return functional.normalize(x, dim=2)
