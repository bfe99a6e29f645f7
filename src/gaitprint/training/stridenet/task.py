"""Losses and batch sampling for stridenet's branches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.errors import TrainingError
from gaitprint.features.motion_signals import MotionPatchExtractor
from gaitprint.features.phase_maps import compute_phase_maps
from gaitprint.methods.stridenet import sample_patches
from gaitprint.training.flow_cnn.strip_network import StripEncoder
from gaitprint.training.layers import PART_COUNT
from gaitprint.training.loop import compute_warmup_decay_factor
from gaitprint.training.optimizers import create_muon_and_adamw
from gaitprint.training.stridenet.augment import apply_strong_augmentation, sample_augmented_window
from gaitprint.training.stridenet.dataset import WalkDataset
from gaitprint.training.stridenet.network import PatchExtractor, PatchNet, PhaseNet
from gaitprint.training.synthetic_data import GROUP_LABEL

_SUBJECTS_PER_BATCH = 16
_WALKS_PER_SUBJECT = 4
_MIXUP_PROBABILITY = 0.35
_MIXUP_WEIGHT_RANGE = (0.35, 0.65)
_POSES_PER_WALK = 4
_POSE_SPAN_FRAMES = 26  # about one gait cycle
_MAX_PHASE_WINDOW_S = 2.3
_MAX_MOTION_WINDOW_S = 2.0
_MAX_CONTOUR_WINDOW_S = 1.6
_CONTRASTIVE_LOGIT_SCALE = 10
_SOFTMAX_LOGIT_SCALE = 16
_LABEL_SMOOTHING = 0.1
_MIN_EMBEDDING_STD = 1e-3
"""A lower standard deviation across a batch indicates representation collapse."""
_CLASS_CENTER_NORM = 1.5
"""The loss depends only on a center's direction, but a smaller norm would increase its effective learning rate."""


@dataclass(frozen=True)
class Stage:
    """Hyperparameters of one training stage, which apply to every branch.

    Attributes:
        lr_scale: the multiplier of the learning rates.
        simulated_fraction: the fraction of walks augmented with `SimulatedCamera.sample_typical`.
        from_scratch: whether the branch starts from random weights.
        fine_tuning: whether to regularize against catastrophic forgetting, for datasets with few subjects.
        synthetic: whether the subjects are rendered in groups that share their sites.
    """

    name: str
    step_count: int
    lr_scale: float
    simulated_fraction: float
    from_scratch: bool = False
    fine_tuning: bool = False
    synthetic: bool = False


class BranchTrainingModule(nn.Module):
    """A branch with two losses per part: contrastive within the batch, and cosine softmax over all subjects."""

    def __init__(self, network: PhaseNet | PatchNet | StripEncoder, subject_count: int, fine_tuning: bool) -> None:
        super().__init__()
        self.network = network
        # The attribute name is a checkpoint key.
        self.centres = nn.Parameter(torch.randn(PART_COUNT, network.output_dim, subject_count) * 0.1)
        self._fine_tuning = fine_tuning

    @torch.no_grad()
    def initialize_class_centers(self, batches: Iterable[Sequence[Tensor]]) -> None:
        """Move each class center to the subject's mean direction in `batches`.

        Gradients from random centers would degrade a pretrained network.
        """
        for inputs, labels in batches:
            is_real = labels >= 0
            self.centres.index_add_(2, labels[is_real], self.network(inputs)[is_real].permute(1, 2, 0))
        self.centres.copy_(_CLASS_CENTER_NORM * functional.normalize(self.centres, dim=1))

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Return the loss for `inputs`. Negative `labels` denote subjects that have no softmax class."""
        if self._fine_tuning:  # freeze the batch norm statistics, which a few subjects would bias
            self.network.eval()
        parts = self.network(inputs).transpose(0, 1)
        if parts.std(dim=1).mean() < _MIN_EMBEDDING_STD:
            cause = "collapsed: all walks in a batch have the same embedding"
            raise TrainingError("training", cause, "check that the training clips are not duplicates")
        with torch.autocast(inputs.device.type, enabled=False):
            contrastive_loss = _compute_contrastive_loss(parts, labels)
            if self._fine_tuning:  # omit the softmax loss, which would overfit to a few subjects
                return contrastive_loss + 0 * self.centres.sum()
            return contrastive_loss + self._compute_softmax_loss(parts, labels)

    def _compute_softmax_loss(self, parts: Tensor, labels: Tensor) -> Tensor:
        logits = (_SOFTMAX_LOGIT_SCALE * parts @ functional.normalize(self.centres, dim=1)).flatten(0, 1)
        targets = labels.clamp(min=-1).repeat(len(parts))
        loss_sum = functional.cross_entropy(
            logits, targets, ignore_index=-1, reduction="sum", label_smoothing=_LABEL_SMOOTHING
        )
        return loss_sum / (targets >= 0).sum().clamp(min=1)


def _compute_contrastive_loss(parts: Tensor, labels: Tensor) -> Tensor:
    """Return the mean InfoNCE loss over the positive pairs in `parts`, shape (parts, batch, features)."""
    is_same_subject = labels[:, None] == labels
    is_positive = is_same_subject & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    logits = _CONTRASTIVE_LOGIT_SCALE * parts @ parts.transpose(1, 2)
    negative_logits = logits.masked_fill(is_same_subject, -1e4).logsumexp(dim=2, keepdim=True)
    return functional.softplus(negative_logits - logits)[:, is_positive].mean()


class _BranchTask:
    """Base class for tasks with subject-balanced batches and rank-1 validation on held-out subjects."""

    weight_decay = 0.05

    def __init__(self, dataset: WalkDataset, stage: Stage) -> None:
        self._dataset = dataset
        self._stage = stage

    def _load_window(self, index: int, simulated: bool, rng: np.random.Generator, max_duration_s: float) -> np.ndarray:
        packed = self._dataset.load_packed_frames(index, simulated)
        return sample_augmented_window(packed.unpack_silhouettes(), packed.times_s, rng, max_duration_s)

    def create_optimizers(self, module: BranchTrainingModule) -> list[torch.optim.Optimizer]:
        return create_muon_and_adamw(module, self._stage.lr_scale, self.weight_decay)

    def compute_lr_factor(self, step: int, step_count: int, scores: Sequence[float]) -> float:
        return compute_warmup_decay_factor(step, step_count)


class PhaseTask(_BranchTask):
    """The task of `PhaseNet`. Some subjects in a batch are a mixup of two subjects with the same covariates."""

    def validate_module(self, module: BranchTrainingModule) -> float | None:
        return self._dataset.evaluate_rank1(module.network, lambda frames: [compute_phase_maps(frames)[None]])

    def sample_batch(self, rng: np.random.Generator, step: int) -> Sequence[Tensor]:
        dataset = self._dataset
        maps, labels = [], []
        for label in dataset.sample_subjects(_SUBJECTS_PER_BATCH, rng):
            mixup_label = int(rng.integers(dataset.subject_count))
            mixup_weight = rng.uniform(*_MIXUP_WEIGHT_RANGE)
            indices = dataset.sample_walks(dataset.indices_by_subject[label], _WALKS_PER_SUBJECT, rng).tolist()
            candidates_per_walk = [dataset.find_matching_walks(mixup_label, index) for index in indices]
            can_mix = mixup_label != label and all(candidates_per_walk) and not self._stage.fine_tuning
            use_mixup = rng.random() < _MIXUP_PROBABILITY and can_mix
            for index, candidates in zip(indices, candidates_per_walk, strict=True):
                simulated = rng.random() < self._stage.simulated_fraction and not use_mixup
                walk_maps = self._load_phase_maps(index, simulated, rng)
                if use_mixup:
                    mixup_maps = self._load_phase_maps(int(rng.choice(candidates)), simulated, rng)
                    walk_maps = mixup_weight * walk_maps + (1 - mixup_weight) * mixup_maps
                maps.append(walk_maps)
            labels += [-1 - label if use_mixup else label] * _WALKS_PER_SUBJECT
        return jitter_feature_maps(torch.from_numpy(np.stack(maps))), torch.tensor(labels)

    def _load_phase_maps(self, index: int, simulated: bool, rng: np.random.Generator) -> np.ndarray:
        return compute_phase_maps(self._load_window(index, simulated, rng, _MAX_PHASE_WINDOW_S))


class PatchTask(_BranchTask):
    """The task of `PatchNet`. All subjects in a batch share four views, and each walk contributes four poses."""

    weight_decay = 0.15

    def __init__(self, dataset: WalkDataset, stage: Stage, extractor: PatchExtractor) -> None:
        super().__init__(dataset, stage)
        self._extractor = extractor

    def validate_module(self, module: BranchTrainingModule) -> float | None:
        return self._dataset.evaluate_rank1(module.network, lambda frames: [sample_patches([frames], self._extractor)])

    def sample_batch(self, rng: np.random.Generator, step: int) -> Sequence[Tensor]:
        dataset = self._dataset
        labels = dataset.sample_subjects(_SUBJECTS_PER_BATCH, rng)
        views = rng.choice(dataset.views, _WALKS_PER_SUBJECT)
        patches = []
        for label in labels:
            subject_indices = dataset.indices_by_subject[label]
            subject_views = dataset.views[subject_indices]
            for view in views:
                view_indices = np.compress(subject_views == view, subject_indices).tolist()
                (index,) = dataset.sample_walks(view_indices or subject_indices, 1, rng)
                patches.append(self._sample_walk_patches(index, rng))
        return torch.from_numpy(np.stack(patches)), torch.from_numpy(labels.repeat(_WALKS_PER_SUBJECT))

    def _sample_walk_patches(self, index: int, rng: np.random.Generator) -> np.ndarray:
        simulated = rng.random() < self._stage.simulated_fraction
        if isinstance(self._extractor, MotionPatchExtractor):
            # Motion patches span most of a gait cycle and contain no body shape to overfit to.
            frames = self._load_window(index, simulated, rng, _MAX_MOTION_WINDOW_S)
        else:
            frames = apply_strong_augmentation(self._load_window(index, simulated, rng, _MAX_CONTOUR_WINDOW_S), rng)
        return _sample_pose_patches(frames, self._extractor, rng)


class SiteGroupTask(_BranchTask):
    """The task of any branch on synthetic subjects. A batch is one group, whose subjects share their sites.

    Subjects are too many to overfit to, so there is no softmax loss, mixup, strong augmentation or validation.
    """

    def __init__(self, dataset: WalkDataset, stage: Stage, branch: PhaseNet | PatchNet) -> None:
        super().__init__(dataset, stage)
        self._extractor = branch.extractor if isinstance(branch, PatchNet) else None
        self._groups = dataset.group_by_label(GROUP_LABEL)

    def validate_module(self, module: BranchTrainingModule) -> None:
        return None

    def sample_batch(self, rng: np.random.Generator, step: int) -> Sequence[Tensor]:
        indices, labels = zip(*self._groups[rng.integers(len(self._groups))], strict=True)
        inputs = torch.from_numpy(np.stack([self._sample_input(index, rng) for index in indices]))
        return inputs if self._extractor else jitter_feature_maps(inputs), -1 - torch.tensor(labels)

    def _sample_input(self, index: int, rng: np.random.Generator) -> np.ndarray:
        if not self._extractor:
            return compute_phase_maps(self._load_window(index, False, rng, _MAX_PHASE_WINDOW_S))
        is_motion = isinstance(self._extractor, MotionPatchExtractor)
        frames = self._load_window(index, False, rng, _MAX_MOTION_WINDOW_S if is_motion else _MAX_CONTOUR_WINDOW_S)
        return _sample_pose_patches(frames, self._extractor, rng)


def _sample_pose_patches(frames: np.ndarray, extractor: PatchExtractor, rng: np.random.Generator) -> np.ndarray:
    """Return the patches of a stratified random sample of `frames` from one gait cycle."""
    span = min(len(frames), _POSE_SPAN_FRAMES)
    start = rng.uniform(0, len(frames) - span)
    offsets = (np.arange(_POSES_PER_WALK) + rng.random(_POSES_PER_WALK)) * span / _POSES_PER_WALK
    return extractor.extract_patches(frames, (start + offsets).astype(int))


def jitter_feature_maps(maps: Tensor) -> Tensor:
    """Apply a small random affine transform to each of `maps`, to simulate a different lens or camera tilt."""
    std = torch.tensor([[0.015, 0.02, 0.01], [0.01, 0.006, 0.006]])
    transforms = torch.eye(2, 3) + torch.randn(len(maps), 2, 3) * std
    grid = functional.affine_grid(transforms, list(maps.shape), align_corners=False)
    return functional.grid_sample(maps, grid, align_corners=False)
