"""Batch sampling, optimizer and learning rate schedule of Castro 2016."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gaitprint.features.flow import CUBOID_AUGMENTATIONS, WalkFlow
from gaitprint.training.dataset_cache import DatasetCache
from gaitprint.training.flow_cnn.network import FlowTrainingModule

BATCH_SIZE = 150
_AUGMENTATION_COUNT = len(CUBOID_AUGMENTATIONS)
_EPOCH_COUNT = 2
_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 5e-4
_PLATEAU_VALIDATIONS = 2
_MAX_GRADIENT_NORM = 5.0
"""Without gradient clipping, training at the paper's learning rate can diverge in the first steps."""


class Curriculum:
    """The order of the training samples. A sample is a cuboid with one augmentation, generated on demand.

    The samples are divided into subsets that are balanced by walking condition. Training cycles through the subsets
    twice, so every sample is used at least twice. Within a subset, batches are stratified by subject.

    Args:
        labels: the subject label of each cuboid.
        conditions: the condition type of each cuboid.
    """

    def __init__(self, labels: np.ndarray, conditions: Sequence[str], seed: int) -> None:
        self._labels = labels
        self._seed = seed
        rng = np.random.default_rng(seed)
        self._indices_by_condition = [
            rng.permutation(np.flatnonzero(np.array(conditions) == condition)) for condition in sorted(set(conditions))
        ]
        cuboid_counts = [len(indices) for indices in self._indices_by_condition]
        self._cuboids_per_condition = min(cuboid_counts)
        self.subset_count = math.ceil(max(cuboid_counts) / self._cuboids_per_condition)
        samples_per_subset = self._cuboids_per_condition * len(cuboid_counts) * _AUGMENTATION_COUNT
        self.batches_per_subset = math.ceil(samples_per_subset / BATCH_SIZE)
        self.step_count = _EPOCH_COUNT * self.subset_count * self.batches_per_subset
        self._cached_pass_index = -1
        self._cached_order = np.empty(0, int)

    def get_batch(self, step: int) -> list[tuple[int, int]]:
        """Return the (cuboid index, augmentation index) pairs of the batch at `step`."""
        pass_index, batch_index = divmod(step, self.batches_per_subset)
        if pass_index != self._cached_pass_index:
            self._cached_order = self._shuffle_subset(pass_index)
            self._cached_pass_index = pass_index
        positions = np.arange(batch_index * BATCH_SIZE, (batch_index + 1) * BATCH_SIZE)
        return [divmod(int(sample), _AUGMENTATION_COUNT) for sample in self._cached_order.take(positions, mode="wrap")]

    def _shuffle_subset(self, pass_index: int) -> np.ndarray:
        """Return the samples of the subset for `pass_index`, with each subject's samples evenly spaced."""
        rng = np.random.default_rng([self._seed, pass_index])
        start = pass_index % self.subset_count * self._cuboids_per_condition
        positions = np.arange(start, start + self._cuboids_per_condition)
        cuboid_indices = np.concatenate([group.take(positions, mode="wrap") for group in self._indices_by_condition])
        samples = (cuboid_indices[:, None] * _AUGMENTATION_COUNT + np.arange(_AUGMENTATION_COUNT)).ravel()
        samples = rng.permutation(samples)
        labels = self._labels[samples // _AUGMENTATION_COUNT]
        sort_keys = np.empty(len(samples))
        for label in np.unique(labels):
            count = np.count_nonzero(labels == label)
            sort_keys[labels == label] = (np.arange(count) + rng.random()) / count
        return samples[np.argsort(sort_keys)]


@dataclass
class FlowTask:
    """The training task for one stage of flow-cnn.

    Attributes:
        training_cuboids: rows of (walk index, start frame, subject label), as in `validation_cuboids`.
        step_offset: the curriculum step at which the stage starts.
        clip_gradients: whether to clip the gradient norm, which the paper does not do.
    """

    flows: DatasetCache[WalkFlow]
    training_cuboids: np.ndarray
    validation_cuboids: np.ndarray
    curriculum: Curriculum
    step_offset: int = 0
    clip_gradients: bool = True

    def sample_batch(self, rng: np.random.Generator, step: int) -> Sequence[Tensor]:
        """Return the batch at `step`, or this process's shard of it in a distributed run."""
        samples = self.curriculum.get_batch(self.step_offset + step)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            samples = samples[torch.distributed.get_rank() :: torch.distributed.get_world_size()]
        cuboids = self.training_cuboids[[cuboid_index for cuboid_index, _ in samples]]
        return self.load_batch(cuboids, [augmentation_index for _, augmentation_index in samples])

    def load_batch(self, cuboids: np.ndarray, augmentation_indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return the augmented flow tensors and the subject labels for the rows of `cuboids`."""
        inputs = [
            self.flows[walk_index].extract_cuboid(start, *CUBOID_AUGMENTATIONS[augmentation_index])
            for (walk_index, start, _), augmentation_index in zip(cuboids, augmentation_indices, strict=True)
        ]
        return torch.from_numpy(np.stack(inputs)), torch.from_numpy(cuboids[:, 2])

    def create_optimizers(self, module: FlowTrainingModule) -> list[torch.optim.Optimizer]:
        optimizer = torch.optim.SGD(
            module.parameters(), _LEARNING_RATE, module.network.stage.momentum, weight_decay=_WEIGHT_DECAY, fused=True
        )

        def clip_gradient_norm(*_: object) -> None:
            torch.nn.utils.clip_grad_norm_(module.parameters(), _MAX_GRADIENT_NORM)

        if self.clip_gradients:
            optimizer.register_step_pre_hook(clip_gradient_norm)
        return [optimizer]

    def compute_lr_factor(self, step: int, step_count: int, scores: Sequence[float]) -> float:
        """Return 0.1 ** n, where n counts the plateaus in `scores`: two consecutive scores without improvement."""
        factor, best_score, plateau_length = 1.0, -np.inf, 0
        for score in scores:
            if score > best_score:
                best_score, plateau_length = score, 0
            else:
                plateau_length += 1
            if plateau_length == _PLATEAU_VALIDATIONS:
                factor /= 10
                plateau_length = 0
        return factor

    def validate_module(self, module: FlowTrainingModule) -> float | None:
        """Return the classification accuracy on `validation_cuboids` in percent, or None if there are none."""
        cuboid_count = len(self.validation_cuboids)
        if not cuboid_count:
            return None
        correct_count = 0
        for cuboids in np.array_split(self.validation_cuboids, math.ceil(cuboid_count / BATCH_SIZE)):
            inputs, labels = self.load_batch(cuboids, [0] * len(cuboids))
            predictions = module.compute_logits(inputs.to(module.softmax.weight.device)).argmax(1).cpu()
            correct_count += int((predictions == labels).sum())
        return 100 * correct_count / cuboid_count
