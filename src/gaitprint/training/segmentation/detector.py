"""The person detector, its loss and its training samples.

For each 8x8 cell of an image, it predicts whether the cell contains an upright person's center, the offset to that
center, and the person's height.
"""

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from gaitprint.preprocessing.segmentation.detector import ANCHOR_HEIGHT_PX, OUTPUT_STRIDE_PX
from gaitprint.training.layers import make_conv_block
from gaitprint.training.segmentation.backbone import Backbone
from gaitprint.training.segmentation.composites import Compositor, Placement, sample_camera_distortion
from gaitprint.training.segmentation.degradations import degrade_image

_SIDE_PX = 160
_IMAGE_SIZE = (_SIDE_PX, _SIDE_PX)
_PERSON_HEIGHT_RANGE_PX = (26, 135)
_GRID_SIZE = _SIDE_PX // OUTPUT_STRIDE_PX
_CELL_Y, _CELL_X = (np.mgrid[:_GRID_SIZE, :_GRID_SIZE] + 0.5) * OUTPUT_STRIDE_PX
_HEATMAP_LOSS_WEIGHT = 3
_PHOTO_PROBABILITY = 0.35
_DISTRACTOR_PROBABILITY = 0.25
_ROTATED_PERSON_PROBABILITY = 0.15
_REFLECTION_PROBABILITY = 0.12


class Detector(nn.Module):
    """A feature pyramid network from BGR images in [0, 255] to the maps of `preprocessing.segmentation.detector`.

    The image height and width must be multiples of 32. `beside` holds the lateral connections.
    """

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(pretrained)
        self.beside = nn.ModuleList(make_conv_block(channels, 48, kernel_size=1) for channels in (96, 48, 24))
        self.up = nn.ModuleList(make_conv_block(48, 48) for _ in self.beside)
        self.head = nn.Conv2d(48, 4, 3, padding=1)

    def forward(self, pictures: Tensor) -> Tensor:
        features = self.backbone(pictures)
        x = self.up[0](self.beside[0](features.pop()))
        for lateral, stage in zip(self.beside[1:], self.up[1:], strict=True):
            x = stage(functional.interpolate(x, scale_factor=2.0) + lateral(features.pop()))
        return self.head(x)


def compute_detection_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the quality focal loss (Li et al. 2020) on the heatmap of `outputs`, plus an L1 loss on the boxes."""
    heatmap, cell_weights = targets[:, 0], targets[:, 4]
    cross_entropy = functional.binary_cross_entropy_with_logits(outputs[:, 0], heatmap, reduction="none")
    # The focal term downweights easy cells, which make up almost all of an image.
    heatmap_loss = (cross_entropy * (outputs[:, 0].sigmoid() - heatmap).square() * cell_weights).sum()
    box_loss = ((outputs[:, 1:] - targets[:, 1:4]).abs().sum(dim=1) * heatmap).sum()
    return (_HEATMAP_LOSS_WEIGHT * heatmap_loss + box_loss) / heatmap.sum().clamp(min=1)


def sample_detector_example(compositor: Compositor, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a uint8 image (3, 160, 160) and its target (5, 20, 20): four output maps and the cell weights."""
    roll_deg, x_scale = sample_camera_distortion(rng)
    cell_weights = np.ones_like(_CELL_X)

    def sample_placement() -> Placement:
        height = float(np.exp(rng.uniform(*np.log(_PERSON_HEIGHT_RANGE_PX))))
        x = rng.uniform(4, _SIDE_PX - 4)
        y = rng.uniform(0.35 * height, _SIDE_PX - 0.35 * height)
        return Placement(x, y, height, roll_deg, x_scale)

    if compositor.photos.instance_groups and rng.random() < _PHOTO_PROBABILITY:
        placement = sample_placement()
        placements = [placement]
        composite = compositor.sample_photo(placement, _IMAGE_SIZE, rng)
        # Photographs may contain unlabeled people, so only the cells near this person contribute to the loss.
        cell_weights *= np.abs(_CELL_X - placement.x) < 0.2 * placement.height + 4
        cell_weights *= np.abs(_CELL_Y - placement.y) < 0.6 * placement.height
    else:
        composite = compositor.sample_empty_composite(_IMAGE_SIZE, rng, zoom=0.7)
        if rng.random() < _DISTRACTOR_PROBABILITY:
            composite.paste_cutout(compositor.cutouts.sample_distractor(rng), sample_placement(), rng)
        if rng.random() < _ROTATED_PERSON_PROBABILITY:
            upright = sample_placement()
            rotated = Placement(upright.x, upright.y, upright.height, int(rng.choice([90, 180, 270])))
            composite.paste_cutout(compositor.cutouts.sample_person(rng), rotated, rng)
        placements = [sample_placement() for _ in range(rng.integers(5))]
        placements.sort(key=lambda placement: placement.height)
        reflectance = rng.uniform(0.1, 0.9) if rng.random() < _REFLECTION_PROBABILITY else 0.0
        for placement in placements:
            composite.paste_cutout(compositor.cutouts.sample_person(rng), placement, rng, reflectance)
    image = degrade_image(composite.image, rng, min_scale=0.6)
    return image.transpose(2, 0, 1), np.vstack([_encode_targets(placements), cell_weights[None]])


def _encode_targets(placements: list[Placement]) -> np.ndarray:
    """Return the heatmap, x offset, y offset and log height maps for `placements`."""
    targets = np.zeros((4, *_CELL_X.shape))
    for placement in placements:
        offset_x, offset_y = placement.x - _CELL_X, placement.y - _CELL_Y
        sigma_x, sigma_y = 0.05 * placement.height + 3, 0.09 * placement.height + 3
        squared_distance = (offset_x / sigma_x) ** 2 + (offset_y / sigma_y) ** 2
        heatmap = np.exp((squared_distance.min() - squared_distance) / 2)
        log_height = np.full_like(heatmap, 2 * np.log(placement.height / ANCHOR_HEIGHT_PX))
        person_targets = [heatmap, offset_x / OUTPUT_STRIDE_PX, offset_y / OUTPUT_STRIDE_PX, log_height]
        targets = np.where(heatmap > targets[0], person_targets, targets)
    return targets
