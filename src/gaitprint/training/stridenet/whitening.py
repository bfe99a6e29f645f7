"""Whitening layers that attenuate the directions of highest variance in embeddings."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.utils.linalg import compute_within_class_axes


class LowRankWhitening(nn.Module):
    """Shrinks features (batch, feature_count) along the `rank` axes of highest within-class variance.

    Args:
        regularization: a fraction of the total within-class variance. Axes with much less are almost unchanged.
    """

    def __init__(self, feature_count: int, rank: int, regularization: float) -> None:
        super().__init__()
        # The leading axis makes `export_onnx` quantize this parameter to int8.
        self.directions = nn.Parameter(torch.zeros(1, feature_count, rank))
        self._regularization = regularization

    def forward(self, features: Tensor) -> Tensor:
        return features - features @ self.directions[0] @ self.directions[0].T

    @torch.no_grad()
    def fit(self, features: Tensor, labels: Tensor) -> None:
        rank = self.directions.shape[2]
        axes, shrinkage = compute_within_class_axes(features.numpy(), labels.numpy(), rank, self._regularization)
        self.directions.zero_()
        self.directions[0, :, : len(shrinkage)] = torch.from_numpy(axes * shrinkage**0.5)


class PartWhitening(nn.Module):
    """Joint whitening of all parts, followed by PCA and L2 normalization per part.

    Parts are trained independently, but their errors are correlated: a coat or a view change shifts them all. The
    whitening is low-rank, strongly regularized within-class covariance normalization (Hatch, Kajarekar and Stolcke
    2006). Maps (batch, part_count, feature_count) to (batch, part_count, component_count).
    """

    def __init__(self, part_count: int, feature_count: int, component_count: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(part_count, feature_count))
        self.own = LowRankWhitening(part_count * feature_count, rank=128, regularization=0.004)
        self.components = nn.Parameter(torch.zeros(part_count, feature_count, component_count))

    def forward(self, parts: Tensor) -> Tensor:
        return functional.normalize(self._whiten_parts(parts) @ self.components, dim=2).transpose(0, 1)

    def _whiten_parts(self, parts: Tensor) -> Tensor:
        """Return the centered and whitened `parts`, shape (part_count, batch, feature_count)."""
        return self.own((parts - self.mean).flatten(1)).unflatten(1, self.mean.shape).transpose(0, 1)

    @torch.no_grad()
    def fit(self, parts: Tensor, labels: Tensor) -> None:
        """Fit the mean, the whitening and the principal components to `parts` and the integer subject `labels`."""
        self.mean.copy_(parts.mean(dim=0))
        self.own.fit(parts.flatten(1), labels)
        whitened = self._whiten_parts(parts)
        eigenvectors = torch.linalg.eigh(whitened.mT @ whitened).eigenvectors
        self.components.copy_(eigenvectors[:, :, -self.components.shape[2] :])
