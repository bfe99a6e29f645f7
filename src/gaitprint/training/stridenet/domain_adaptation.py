"""Closed-form adaptation of embeddings to one capture site, from a few subjects and without overfitting to them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.training.stridenet.whitening import LowRankWhitening

_CENTERING_PER_SUBJECT = 1 / 12
_MAX_CENTERING = 0.5
"""The mean of a few subjects reflects their identities as well as the site, so only a fraction of it is subtracted."""
_MIN_SEPARATION = 0.05


class DomainAdapter(nn.Module):
    """A map between unit embeddings that improves the separation of subjects at one site.

    It subtracts part of the site's mean, weights each branch and part by its discriminability, and attenuates the
    principal within-subject axes.

    Args:
        part_embeddings: embeddings of the site's walks, shape (walks, branches, parts, features).
        labels: integer subject labels, shape (walks,).
    """

    def __init__(self, part_embeddings: Tensor, labels: Tensor) -> None:
        super().__init__()
        centering = min(_CENTERING_PER_SUBJECT * len(labels.unique()), _MAX_CENTERING)
        mean = centering * part_embeddings.mean(dim=0)
        weights = _estimate_part_separations(part_embeddings - mean, labels).sqrt()
        self.mean = nn.Parameter(mean.flatten())
        self.weights = nn.Parameter(weights[..., None].expand_as(mean).flatten())
        self.own = LowRankWhitening(mean.numel(), rank=32, regularization=0.02)
        self.own.fit(self._apply_weights(part_embeddings.flatten(1)), labels)

    def forward(self, embeddings: Tensor) -> Tensor:
        return functional.normalize(self.own(self._apply_weights(embeddings)))

    def _apply_weights(self, embeddings: Tensor) -> Tensor:
        return functional.normalize((embeddings - self.mean) * self.weights)


def _estimate_part_separations(part_embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return the separation of mated from non-mated scores, shape (branches, parts), normalized to a mean of 1.

    Individual estimates are noisy, so the result is the outer product of the per-branch and per-part means.
    """
    is_same_subject = labels[:, None] == labels
    is_mated_pair = is_same_subject & ~torch.eye(len(labels), dtype=torch.bool)
    if is_mated_pair.sum() < len(labels):
        return torch.ones(part_embeddings.shape[1:3])

    def compute_separation(part: Tensor) -> Tensor:
        scores = part @ part.T
        mated, non_mated = scores[is_mated_pair], scores[~is_same_subject]
        return (mated.mean() - non_mated.mean()) / (mated.std() + non_mated.std() + 1e-9)

    separations = torch.stack([compute_separation(part) for part in part_embeddings.flatten(1, 2).unbind(1)])
    separations = separations.clamp(min=_MIN_SEPARATION).reshape(part_embeddings.shape[1:3])
    return separations.mean(dim=0) * separations.mean(dim=1, keepdim=True) / separations.mean() ** 2
