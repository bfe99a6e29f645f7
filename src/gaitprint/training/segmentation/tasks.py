"""Training tasks for masknet, the outliner and the detector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.training.loop import compute_warmup_decay_factor
from gaitprint.training.optimizers import create_muon_and_adamw
from gaitprint.training.segmentation.composites import Compositor
from gaitprint.training.segmentation.crops import sample_masknet_example, sample_outliner_example
from gaitprint.training.segmentation.detector import Detector, compute_detection_loss, sample_detector_example
from gaitprint.training.segmentation.masknet import MaskNet
from gaitprint.training.segmentation.outliner import AppearanceSegmenter

_VALIDATION_IMAGE_COUNT = 192
_BACKBONE_LR = 1.5e-3
_WEIGHT_DECAY = 0.02
_IOU_SMOOTHING_PX = 30
_IOU_LOSS_WEIGHT = 0.15
_OTHER_OBJECTS_LOSS_WEIGHT = 0.4


def compute_mask_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the binary cross-entropy on both channels of `logits`, plus a soft IoU loss on the centered person."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    predicted, expected = logits[:, 0].sigmoid(), targets[:, 0]
    intersection = (predicted * expected).sum(dim=(1, 2))
    union = (predicted + expected).sum(dim=(1, 2)) - intersection
    iou = (intersection + _IOU_SMOOTHING_PX) / (union + _IOU_SMOOTHING_PX)
    pixel_loss = cross_entropy[:, 0].mean() + _OTHER_OBJECTS_LOSS_WEIGHT * cross_entropy[:, 1].mean()
    return pixel_loss + _IOU_LOSS_WEIGHT * (1 - iou).mean()


@dataclass(frozen=True)
class TaskConfig:
    """The architecture, data, loss and default schedule of one network.

    Attributes:
        create_network: takes whether to load ImageNet weights into the backbone.
        sample_example: returns one input and its target.
    """

    create_network: Callable[[bool], nn.Module]
    sample_example: Callable[[Compositor, np.random.Generator], tuple[np.ndarray, np.ndarray]]
    compute_loss: Callable[[Tensor, Tensor], Tensor]
    step_count: int
    batch_size: int


TASK_CONFIGS = {
    "masknet": TaskConfig(
        lambda _: MaskNet(), sample_masknet_example, compute_mask_loss, step_count=8_000, batch_size=32
    ),
    "outliner": TaskConfig(
        AppearanceSegmenter, sample_outliner_example, compute_mask_loss, step_count=9_000, batch_size=24
    ),
    "detector": TaskConfig(Detector, sample_detector_example, compute_detection_loss, step_count=3_000, batch_size=24),
}


class ImageTrainingModule(nn.Module):
    """The network of `config` combined with its loss."""

    def __init__(self, config: TaskConfig, pretrained: bool) -> None:
        super().__init__()
        self.network = config.create_network(pretrained)
        self._compute_loss = config.compute_loss

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        outputs = self.network(images.contiguous(memory_format=torch.channels_last))
        return self._compute_loss(outputs.float(), targets)


class CompositeTask:
    """A training task on images from `compositor`.

    The validation images have the same sources, so the score measures convergence, not accuracy on real video.
    """

    def __init__(self, config: TaskConfig, compositor: Compositor, seed: int) -> None:
        self._config = config
        self._compositor = compositor
        self.validation_batch = self._sample_examples(np.random.default_rng(seed), _VALIDATION_IMAGE_COUNT)

    def sample_batch(self, rng: np.random.Generator, step: int) -> Sequence[Tensor]:
        return self._sample_examples(rng, self._config.batch_size)

    def _sample_examples(self, rng: np.random.Generator, count: int) -> list[Tensor]:
        examples = (self._config.sample_example(self._compositor, rng) for _ in range(count))
        return [torch.from_numpy(np.stack(arrays)).float() for arrays in zip(*examples, strict=True)]

    def create_optimizers(self, module: ImageTrainingModule) -> list[torch.optim.Optimizer]:
        """Return the optimizers of `module`. The backbone uses AdamW: Muon would destroy its pretrained weights."""
        submodules = dict(module.network.named_children())
        backbone = submodules.pop("backbone", None)
        optimizers = create_muon_and_adamw(nn.ModuleList(submodules.values()), weight_decay=_WEIGHT_DECAY)
        if backbone:
            optimizers.append(
                torch.optim.AdamW(backbone.parameters(), _BACKBONE_LR, weight_decay=_WEIGHT_DECAY, fused=True)
            )
        return optimizers

    def compute_lr_factor(self, step: int, step_count: int, scores: Sequence[float]) -> float:
        return compute_warmup_decay_factor(step, step_count)

    def validate_module(self, module: ImageTrainingModule) -> float:
        """Return the IoU of the first output channel of `module` on `validation_batch`, in percent."""
        device = next(module.parameters()).device
        images, targets = (tensor.to(device) for tensor in self.validation_batch)
        predicted, expected = module.network(images)[:, 0] > 0, targets[:, 0] > 0.5
        return float(100 * (predicted & expected).sum() / (predicted | expected).sum())
