"""The bundled flow network: the four convolutions of Castro 2016, then a projection for each horizontal strip.

Fully connected layers mix the whole body, and transfer badly from rendered to real video. Strided convolutions replace
the paper's pooling, which leaves 16 rows and divides the cost of conv1 by four.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.features.flow import CUBOID_FRAMES
from gaitprint.training.layers import PART_COUNT, PartHead, make_conv_block
from gaitprint.training.stridenet.whitening import LowRankWhitening, PartWhitening

BODY_COLUMNS = slice(8, 52)
"""The columns of a cuboid that the limbs reach."""
_TEMPORAL_COMPONENT_COUNT = 12
"""Covers five harmonics of the gait cycle. Higher frequencies are mostly noise."""
_COMPONENTS_PER_PART = 32


def _build_temporal_basis() -> Tensor:
    """Return the lowest orthonormal DCT components of x and y flow, shape (24, 50)."""
    angles = np.pi / CUBOID_FRAMES * np.outer(np.arange(_TEMPORAL_COMPONENT_COUNT), np.arange(CUBOID_FRAMES) + 0.5)
    basis = np.cos(angles) / np.linalg.norm(np.cos(angles), axis=1, keepdims=True)
    return torch.tensor(np.kron(basis, np.eye(2)), dtype=torch.float32)


TEMPORAL_BASIS = _build_temporal_basis()


class StripEncoder(nn.Module):
    """A CNN from (batch, `channel_count`, 60, 44) to part embeddings (batch, 16, 48).

    It is trained on cuboids that are projected on `TEMPORAL_BASIS`, which halves the cost of conv1.
    """

    output_dim = 48

    def __init__(self, channel_count: int = len(TEMPORAL_BASIS)) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channel_count, 48, 7, stride=2, padding=3, bias=False)
        self.trunk = nn.Sequential(
            nn.BatchNorm2d(48),
            nn.ReLU(inplace=True),
            make_conv_block(48, 80, stride=2, kernel_size=5),
            make_conv_block(80, 96),
            nn.ZeroPad2d((0, 0, 1, 1)),
            make_conv_block(96, 144, kernel_size=2),
        )
        self.head = PartHead(144 * 10, self.output_dim)

    def forward(self, cuboids: Tensor) -> Tensor:
        features = self.trunk(self.conv1(cuboids.contiguous(memory_format=torch.channels_last)))
        return self.head(features.permute(0, 2, 3, 1))


class StripNet(StripEncoder):
    """The trained `encoder` as a network from cuboids (batch, 50, 60, 60) to unit embeddings of 512 dimensions."""

    def __init__(self, encoder: StripEncoder) -> None:
        super().__init__(2 * CUBOID_FRAMES)
        kernels = torch.einsum("okyx,kc->ocyx", encoder.conv1.weight, TEMPORAL_BASIS)
        self.load_state_dict(encoder.state_dict() | {"conv1.weight": kernels})
        self.whitening = PartWhitening(PART_COUNT, self.output_dim, _COMPONENTS_PER_PART)
        self.common = LowRankWhitening(PART_COUNT * _COMPONENTS_PER_PART, rank=32, regularization=0.1)
        self.eval()

    def forward(self, cuboids: Tensor) -> Tensor:
        return functional.normalize(self.common(self.whitening(self.encode_parts(cuboids)).flatten(1)))

    def encode_parts(self, cuboids: Tensor) -> Tensor:
        return super().forward(cuboids[..., BODY_COLUMNS])

    def fit_whitening(self, parts: Tensor, labels: Tensor) -> None:
        """Fit `whitening` and `common` to the result of `encode_parts` and the integer subject `labels`."""
        self.whitening.fit(parts, labels)
        self.common.fit(self.whitening(parts).flatten(1), torch.zeros_like(labels))
