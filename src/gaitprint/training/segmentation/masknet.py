"""masknet: a small U-Net that segments the centered person of a crop by its difference from the background."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.training.layers import make_conv_block


class MaskNet(nn.Module):
    """Maps a crop and its background, (batch, 6, 96, 64) in [0, 255], to mask logits (batch, 2, 96, 64).

    For speed, all feature maps have at most half the input resolution.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            [
                _make_encoder_stage(8, 16, kernel_size=4),
                _make_encoder_stage(16, 32),
                _make_encoder_stage(32, 64),
                _make_encoder_stage(64, 96, depth=2),
            ]
        )
        self.narrow = nn.ModuleList(
            make_conv_block(*channels, kernel_size=1) for channels in [(96, 64), (64, 32), (32, 16)]
        )
        self.up = nn.ModuleList(make_conv_block(channels, channels) for channels in (64, 32, 16))
        self.head = nn.Conv2d(16, 8, 3, padding=1)

    def forward(self, pair: Tensor) -> Tensor:
        difference = pair[:, :3] - pair[:, 3:]
        magnitude = difference.abs().mean(dim=1, keepdim=True)
        # The difference relative to the background brightness is uniform within a shadow.
        ratio = difference.mean(dim=1, keepdim=True) / (pair[:, 3:].mean(dim=1, keepdim=True) + 20)
        features = [pair[:, :3] / 64 - 2, difference / (magnitude + 16) * 2, magnitude / (magnitude + 16) * 3, ratio]
        x = torch.cat(features, dim=1)
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        for projection, stage, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            x = stage(functional.interpolate(projection(x), scale_factor=2.0) + skip)
        return functional.pixel_shuffle(self.head(x), 2)


def _make_encoder_stage(in_channels: int, out_channels: int, kernel_size: int = 3, depth: int = 1) -> nn.Sequential:
    """Return a stride-2 convolution block followed by `depth` stride-1 blocks."""
    downsampling = make_conv_block(in_channels, out_channels, 2, kernel_size)
    return nn.Sequential(downsampling, *(make_conv_block(out_channels, out_channels) for _ in range(depth)))
