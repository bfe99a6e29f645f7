"""stridenet's training set: the subject-disjoint validation split, walk sampling and rank-1 validation."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.core.walk import Walk
from gaitprint.features.resampling import PackedFrames, center_silhouettes, pack_valid_frames, resample_values
from gaitprint.training.camera_simulation import SimulatedCamera
from gaitprint.training.dataset_cache import DatasetCache, get_condition_type
from gaitprint.training.stridenet.validation import compute_validation_rank1

_MAX_VALIDATION_WALKS = 3_000
_CONDITION_WEIGHT_EXPONENT = -0.45
"""Exponent on a condition's walk count. It moderately oversamples rare conditions, such as wearing a coat."""
type _InputBuilder = Callable[[np.ndarray], Sequence[np.ndarray]]


@dataclass(frozen=True, eq=False)
class AugmentedPair:
    """The frames of one walk, unaugmented and as captured by a random `SimulatedCamera`."""

    original: PackedFrames
    simulated: PackedFrames


def build_augmented_pair(walk: Walk) -> AugmentedPair | None:
    """Return the `AugmentedPair` of `walk`, or None if it has too few valid frames for training."""
    original = pack_valid_frames(walk)
    if not original:
        return None
    rng = np.random.default_rng(int(walk.digest, 16))
    camera = SimulatedCamera.sample_typical(rng)
    simulated_walk = camera.simulate_capture(Walk(original.unpack_silhouettes(), original.times_s), rng)
    return AugmentedPair(original, pack_valid_frames(simulated_walk) or original)


def build_unaugmented_pair(walk: Walk) -> AugmentedPair | None:
    """As `build_augmented_pair`, for a `walk` that already has simulated distortions."""
    original = pack_valid_frames(walk)
    return AugmentedPair(original, original) if original else None


class WalkDataset:
    """Training and validation walks, identified by their indices in `cache`.

    Attributes:
        indices_by_subject: the walk indices of each training subject, indexed by subject label.
        validation_indices: the walk indices of the held-out subjects.
        views: the view of each walk.
    """

    def __init__(self, cache: DatasetCache[AugmentedPair], validation_fraction: float, seed: int) -> None:
        self._cache = cache
        indices_by_id: dict[str, list[int]] = {}
        for index, entry in enumerate(cache.entries):
            indices_by_id.setdefault(entry.name, []).append(index)
        subject_ids = np.random.default_rng(seed).permutation(sorted(indices_by_id))
        subjects = [indices_by_id[subject_id] for subject_id in subject_ids]
        split = round(validation_fraction * len(subjects))
        has_mated_pair = any(len(indices) > 1 for indices in subjects[:split])
        if not (2 <= split <= len(subjects) - 2 and has_mated_pair):
            split = 0
        self.indices_by_subject = subjects[split:]
        self.validation_indices = [index for indices in subjects[:split] for index in indices][:_MAX_VALIDATION_WALKS]
        self.views = np.array([entry.view for entry in cache.entries])
        conditions = [get_condition_type(entry.condition) for entry in cache.entries]
        self._covariates = [(condition, entry.view) for condition, entry in zip(conditions, cache.entries, strict=True)]
        counts = Counter(conditions)
        self._sampling_weights = np.array([counts[condition] for condition in conditions]) ** _CONDITION_WEIGHT_EXPONENT

    @property
    def subject_count(self) -> int:
        return len(self.indices_by_subject)

    def sample_subjects(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return up to `count` distinct labels of training subjects."""
        return rng.choice(self.subject_count, min(count, self.subject_count), replace=False)

    def sample_walks(self, indices: Sequence[int], count: int, rng: np.random.Generator) -> np.ndarray:
        """Return a weighted sample of `count` of `indices`, with replacement only if there are too few."""
        weights = self._sampling_weights[indices]
        return rng.choice(indices, count, replace=len(indices) < count, p=weights / weights.sum())

    def find_matching_walks(self, label: int, reference_index: int) -> list[int]:
        """Return the walks of subject `label` that have the condition type and view of walk `reference_index`."""
        covariates = self._covariates[reference_index]
        return [index for index in self.indices_by_subject[label] if self._covariates[index] == covariates]

    def group_by_label(self, key: str) -> list[list[tuple[int, int]]]:
        """Return the walk index and subject label of each training walk, grouped by the entry label `key`."""
        groups: dict[str, list[tuple[int, int]]] = {}
        for label, indices in enumerate(self.indices_by_subject):
            for index in indices:
                groups.setdefault(self._cache.entries[index].labels[key], []).append((index, label))
        return list(groups.values())

    def load_packed_frames(self, index: int, simulated: bool) -> PackedFrames:
        pair = self._cache[index]
        return pair.simulated if simulated else pair.original

    def load_frames(self, index: int) -> np.ndarray:
        """Return the unaugmented frames of walk `index`, centered and resampled."""
        packed = self._cache[index].original
        return resample_values(center_silhouettes(packed.unpack_silhouettes()), packed.times_s)

    def compute_embeddings(self, network: nn.Module, build_inputs: _InputBuilder, indices: Sequence[int]) -> Tensor:
        """Return, for each walk in `indices`, the mean output of `network` over the batch from `build_inputs`."""
        device = next(network.parameters()).device
        embeddings = []
        for index in indices:
            inputs = [torch.from_numpy(array).to(device) for array in build_inputs(self.load_frames(index))]
            embeddings.append(network(*inputs).float().mean(dim=0).flatten())
        return torch.stack(embeddings)

    def evaluate_rank1(self, network: nn.Module, build_inputs: _InputBuilder) -> float | None:
        """Return the rank-1 accuracy of `network` in percent, or None if there is no validation set."""
        if not self.validation_indices:
            return None
        embeddings = self.compute_embeddings(network, build_inputs, self.validation_indices)
        normalized = functional.normalize(embeddings).cpu().numpy()
        entries = [self._cache.entries[index] for index in self.validation_indices]
        return compute_validation_rank1(normalized @ normalized.T, entries)
