"""The outliner: a U-Net that segments the centered person of a crop by appearance alone, for moving cameras."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.training.layers import make_conv_block
from gaitprint.training.segmentation.backbone import Backbone


class AppearanceSegmenter(nn.Module):
    """Maps BGR crops, (batch, 3, 192, 128) in [0, 255], to mask logits (batch, 2, 96, 64).

    Attributes:
        narrow: the decoder's channel projections.
        beside: the lateral connections.
        places: coordinate channels for the bottleneck, which distinguish the centered person from other people.
    """

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(pretrained)
        self.edges = make_conv_block(3, 16, stride=4, kernel_size=6)
        self.deepest = nn.Sequential(make_conv_block(96 + 2, 96, kernel_size=1), make_conv_block(96, 96))
        self.narrow = nn.ModuleList(
            make_conv_block(*channels, kernel_size=1) for channels in [(96, 64), (64, 48), (48, 16)]
        )
        self.beside = nn.ModuleList(
            make_conv_block(*channels, kernel_size=1) for channels in [(48, 64), (24, 48), (16, 16)]
        )
        self.up = nn.ModuleList(make_conv_block(channels, channels) for channels in (64, 48, 16))
        self.head = nn.Sequential(make_conv_block(32, 16), nn.Conv2d(16, 8, 3, padding=1))
        y, x = torch.meshgrid(torch.linspace(-2, 2, 6), torch.linspace(-2, 2, 4), indexing="ij")
        self.places = nn.Parameter(torch.stack([y, x])[None], requires_grad=False)

    def forward(self, pictures: Tensor) -> Tensor:
        *skips, x = self.backbone(pictures)
        coordinates = self.places.to(x.dtype).expand(x.shape[0], -1, -1, -1)
        x = self.deepest(torch.cat([x, coordinates], dim=1))
        for projection, lateral, stage in zip(self.narrow, self.beside, self.up, strict=True):
            x = stage(functional.interpolate(projection(x), scale_factor=2.0) + lateral(skips.pop()))
        edge_features = self.edges(pictures / 64 - 2)
        return functional.pixel_shuffle(self.head(torch.cat([x, edge_features], dim=1)), 2)
