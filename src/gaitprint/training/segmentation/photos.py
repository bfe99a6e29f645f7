"""Loading of the `--photos` directory: photographs of people and backgrounds. See docs/training.md for its layout."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from gaitprint.errors import InputError
from gaitprint.training.segmentation.pseudo_labels import generate_pseudo_labels
from gaitprint.utils.files import compute_content_digest, open_atomic_write

_MIN_PERSON_HEIGHT_PX = 70
_MIN_ASPECT_RATIO = 1.4  # height over width
_MIN_AREA_RATIO, _MAX_AREA_RATIO = 0.08, 0.32  # mask area over squared height
_MAX_CONTOURS = 5  # the outer contour, and the gaps under the arms and between the legs


@dataclass(frozen=True, eq=False)
class PersonInstance:
    """One full-body person in a BGR `image`: the pixels where `label_map` equals `label`. Label 0 is background."""

    image: np.ndarray
    label_map: np.ndarray
    label: int
    box_xywh: tuple[int, int, int, int]


@dataclass(frozen=True)
class PhotoDataset:
    """People and backgrounds. `instance_groups` holds up to two lists: with supplied masks, then with pseudo-labels."""

    instance_groups: list[list[PersonInstance]] = field(default_factory=list)
    backgrounds: list[np.ndarray] = field(default_factory=list)


def load_photos(directory: Path, cache_directory: Path, on_progress: Callable[[int, int], None]) -> PhotoDataset:
    """Load masked.zip, scenes.zip and the optional unmasked.zip from `directory`.

    The pseudo-labels for unmasked.zip are cached in `cache_directory`.
    """
    masked_path, unmasked_path = directory / "masked.zip", directory / "unmasked.zip"
    groups = [_extract_instances(_read_zip_images(masked_path, ".jpg"), _read_zip_images(masked_path, ".png"))]
    if unmasked_path.exists():
        images = _read_zip_images(unmasked_path, ".jpg")
        labels_path = cache_directory / f"teacher-labels-{compute_content_digest(unmasked_path)[:12]}.zip"
        if not labels_path.exists():
            label_maps = generate_pseudo_labels(list(images.values()), on_progress)
            with open_atomic_write(labels_path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
                for stem, label_map in zip(images, label_maps, strict=True):
                    archive.writestr(f"{stem}.png", cv2.imencode(".png", label_map)[1].tobytes())
        groups.append(_extract_instances(images, _read_zip_images(labels_path, ".png")))
    backgrounds = list(_read_zip_images(directory / "scenes.zip", ".jpg").values())
    return PhotoDataset([group for group in groups if group], backgrounds)


def _read_zip_images(path: Path, suffix: str) -> dict[str, np.ndarray]:
    """Return the members of `path` that end in `suffix`, keyed by stem: BGR for '.jpg', single-channel for '.png'."""
    flags = cv2.IMREAD_COLOR if suffix == ".jpg" else cv2.IMREAD_GRAYSCALE
    remedy = "see docs/training.md for the layout of --photos"
    try:
        with zipfile.ZipFile(path) as archive:
            images = {
                name.removesuffix(suffix): cv2.imdecode(np.frombuffer(archive.read(name), np.uint8), flags)
                for name in sorted(archive.namelist())
                if name.endswith(suffix)
            }
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(path, "cannot be read as a zip file", remedy) from error
    if not images:
        raise InputError(path, f"contains no {suffix} files", remedy)
    for stem, image in images.items():
        if image is None:
            raise InputError(path, f"contains {stem}{suffix}, which cannot be decoded", remedy)
    return images


def _extract_instances(images: dict[str, np.ndarray], label_maps: dict[str, np.ndarray]) -> list[PersonInstance]:
    """Return the instances in `label_maps` that are upright, large enough and not fragmented."""
    instances = []
    for stem in sorted(images.keys() & label_maps.keys()):
        label_map = label_maps[stem]
        for label in np.unique(label_map)[1:]:
            mask = (label_map == label).view(np.uint8)
            box_xywh = cv2.boundingRect(mask)
            width, height = box_xywh[2:]
            area_ratio = mask.sum() / height**2
            is_upright = height > _MIN_ASPECT_RATIO * width and _MIN_AREA_RATIO < area_ratio < _MAX_AREA_RATIO
            is_large = height > max(_MIN_PERSON_HEIGHT_PX, 0.6 * min(len(mask), 190))
            contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            if is_upright and is_large and len(contours) <= _MAX_CONTOURS:
                instances.append(PersonInstance(images[stem], label_map, int(label), box_xywh))
    return instances
