"""The stridenet architecture. Each of its four branches outputs a unit vector for each of 16 horizontal body parts.

A part's receptive field extends only slightly beyond its rows. A whole-body receptive field would overfit to the
training subjects and be sensitive to coats.

Submodule and parameter attributes are ONNX weight names and cannot be renamed; see `training.layers`.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.features.contour_patches import (
    LONG_TERM_EXTRACTOR,
    ROW_COUNT,
    SHORT_TERM_EXTRACTOR,
    ContourPatchExtractor,
)
from gaitprint.features.motion_signals import MotionPatchExtractor
from gaitprint.features.phase_maps import PHASE_MAP_CHANNELS
from gaitprint.features.resampling import FRAME_WIDTH
from gaitprint.training.layers import PART_COUNT, GroupedLinear, PartHead, make_conv_block
from gaitprint.training.stridenet.whitening import LowRankWhitening, PartWhitening

_COMPONENTS_PER_PART = 24
_BRANCH_WEIGHTS = (1, 1, 1, 0.7)
"""The motion branch has more within-subject variance. At weight 1 it would cause more false rejections."""
_PART_WEIGHT_RANGE = (0.8, 1.2)
"""Weights of the top and bottom parts, interpolated linearly in between. Clothing affects the legs least."""

type PatchExtractor = ContourPatchExtractor | MotionPatchExtractor


class _PatchNetDims(NamedTuple):
    """Feature dimensions of a patch, of a part, of a part at temporal pooling, and of a part's output."""

    patch: int
    part: int
    pooled: int
    output: int


_CONTOUR_DIMS = _PatchNetDims(patch=96, part=192, pooled=640, output=64)
_MOTION_DIMS = _PatchNetDims(patch=64, part=128, pooled=384, output=48)


class PhaseNet(nn.Module):
    """A CNN from phase maps (batch, 16, 64, 44) to part embeddings (batch, 16, 48).

    Each row of the final 16x11 feature map is one part.
    """

    output_dim = 48

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            make_conv_block(PHASE_MAP_CHANNELS, 32),
            make_conv_block(32, 64, stride=2),
            make_conv_block(64, 64),
            make_conv_block(64, 128, stride=2),
            make_conv_block(128, 192, kernel_size=1),
        )
        self.head = PartHead(192 * FRAME_WIDTH // 4, self.output_dim)

    def forward(self, maps: Tensor) -> Tensor:
        features = self.trunk(maps.contiguous(memory_format=torch.channels_last))
        return self.head(features.permute(0, 2, 3, 1))


class PatchNet(nn.Module):
    """An MLP from patches (batch, 2, 32, poses, features) to part embeddings (batch, 16, dims.output).

    Poses are encoded independently and average-pooled before the head.

    Args:
        group_count: the number of body regions, from head to feet, that have separate weights.
        mix_neighbors: whether to add a residual layer over each part and its two neighbors.
    """

    def __init__(self, extractor: PatchExtractor, group_count: int, mix_neighbors: bool, dims: _PatchNetDims) -> None:
        super().__init__()
        self.extractor = extractor
        self.output_dim = dims.output
        self.edges = GroupedLinear(2 * group_count, extractor.feature_count, dims.patch)
        self.across = GroupedLinear(group_count, 2 * 4 * dims.patch, dims.part)  # two contours, four rows each
        self.along = GroupedLinear(group_count, 3 * dims.part, dims.part) if mix_neighbors else None
        self.wide = GroupedLinear(group_count, dims.part, dims.pooled)
        self.head = PartHead(dims.pooled, dims.output)

    def forward(self, patches: Tensor) -> Tensor:
        x = self.edges(patches.permute(1, 2, 0, 3, 4).flatten(2, 3).flatten(0, 1))
        left, right = x[:ROW_COUNT], x[ROW_COUNT:]
        x = self.across(torch.cat(_gather_neighbor_rows(left, 2) + _gather_neighbor_rows(right, 2), dim=2))
        if self.along:
            x = x + self.along(torch.cat(_gather_neighbor_rows(x, 1), dim=2))
        pooled = self.wide(x).unflatten(1, (-1, patches.shape[3])).mean(dim=2)
        return self.head(pooled.transpose(0, 1))


def _gather_neighbor_rows(rows: Tensor, rows_per_part: int) -> list[Tensor]:
    """Return `rows_per_part` + 2 slices of the zero-padded `rows`: above, within and below each part."""
    padded = functional.pad(rows, (0, 0, 0, 0, 1, 1))
    row_count = PART_COUNT * rows_per_part
    return [padded[offset : offset + row_count : rows_per_part] for offset in range(rows_per_part + 2)]


class StrideNet(nn.Module):
    """A four-branch network from the features of one window to a unit embedding of 1,536 dimensions.

    The branches differ in input and architecture in order to decorrelate their errors.

    Attributes:
        phases: the branch for phase maps.
        brief: the branch for short-term contour patches.
        long: the branch for long-term contour patches.
        swings: the branch for motion patches.
        common: attenuates the principal axes of the concatenated parts.
        site: a `DomainAdapter` after fine-tuning, otherwise the identity.
    """

    def __init__(self) -> None:
        super().__init__()
        self.phases = PhaseNet()
        self.brief = PatchNet(SHORT_TERM_EXTRACTOR, group_count=1, mix_neighbors=True, dims=_CONTOUR_DIMS)
        self.long = PatchNet(LONG_TERM_EXTRACTOR, group_count=4, mix_neighbors=False, dims=_CONTOUR_DIMS)
        self.swings = PatchNet(MotionPatchExtractor(), group_count=4, mix_neighbors=True, dims=_MOTION_DIMS)
        self.whitenings = nn.ModuleList(
            PartWhitening(PART_COUNT, branch.output_dim, _COMPONENTS_PER_PART) for branch in self.branches
        )
        # Most between-subject variance lies on a few axes, such as body build, which every part encodes redundantly.
        embedding_dim = len(self.branches) * PART_COUNT * _COMPONENTS_PER_PART
        self.common = LowRankWhitening(embedding_dim, rank=32, regularization=0.1)
        self.site: nn.Module = nn.Identity()

    @property
    def branches(self) -> tuple[PhaseNet, PatchNet, PatchNet, PatchNet]:
        return self.phases, self.brief, self.long, self.swings

    def forward(self, maps: Tensor, brief: Tensor, long: Tensor, swings: Tensor) -> Tensor:
        fused = self._fuse_branches(self.encode_parts(maps, brief, long, swings))
        return self.site(functional.normalize(self.common(fused)))

    def encode_parts(self, *inputs: Tensor) -> list[Tensor]:
        """Return the part embeddings of each branch for its tensor in `inputs`."""
        return [branch(x) for branch, x in zip(self.branches, inputs, strict=True)]

    def _fuse_branches(self, branch_outputs: list[Tensor]) -> Tensor:
        """Whiten, weight and concatenate `branch_outputs` into shape (batch, 1536)."""
        part_weights = torch.linspace(*_PART_WEIGHT_RANGE, PART_COUNT)[:, None]
        weighted = [
            branch_weight * part_weights * whitening(parts)
            for branch_weight, whitening, parts in zip(_BRANCH_WEIGHTS, self.whitenings, branch_outputs, strict=True)
        ]
        return torch.cat(weighted, dim=1).flatten(1)

    @torch.no_grad()
    def fit_whitening(self, branch_outputs: list[Tensor], labels: Tensor) -> None:
        """Fit `whitenings` and `common` to the result of `encode_parts` and the integer subject `labels`."""
        for whitening, parts in zip(self.whitenings, branch_outputs, strict=True):
            whitening.fit(parts, labels)  # type: ignore[operator]
        self.common.fit(self._fuse_branches(branch_outputs), torch.zeros_like(labels))
