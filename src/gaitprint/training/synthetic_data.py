"""The data of `train --synthetic`, rendered into a directory of walk files."""

import shutil
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.datasets.entries import Entry
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.synthesis import Recording, synthesize_dataset
from gaitprint.media.walk_file import WALK_SUFFIX, dump_walks
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.masks import render_masks
from gaitprint.synthetic.population import perturb_view, sample_subject, sample_visit
from gaitprint.training.camera_simulation import SimulatedCamera
from gaitprint.utils.files import write_bytes_atomically
from gaitprint.utils.parallel import Workers

GROUP_LABEL = "group"
"""The key in `Entry.labels` that is equal for the walks that were recorded at the same sites."""
SUBJECTS_PER_GROUP, SITES_PER_GROUP = 16, 4
_SEED_STREAM = 2
_DURATION_S = 2.0
_HEIGHT_RANGE_PX = (72, 120)
OUTFIT_CHANGE_PROBABILITY = 0.55
_SHARED_CAMERA_PROBABILITY, _SHARED_VIEW_STD_DEG = 0.5, 12.0
"""Similar views teach fine distinctions, and unrelated views teach invariance to the view."""
_DISTORTION_PROBABILITY = 0.65
_ROLL_SCALE, _MAX_CONTOUR_NOISE, _WARP_STD, _WALK_CONTOUR_OFFSET_STD = 0.7, 0.18, 0.004, 0.15
"""Rendered masks are perfect, so they get more contour errors than the real masks that `sample_typical` is for."""
_MULTI_VIEW_RECORDINGS = [
    Recording(condition, view_deg)
    for condition in ("nm-01", "nm-02", "nm-03", "nm-04", "bg-01", "cl-01", "cl-02")
    for view_deg in range(18, 180, 24)
]
_MULTI_VIEW_SEED_OFFSET = 1 << 32
"""Keeps the calibration subjects apart from those that `synthesize` writes for the same seed."""


@dataclass(frozen=True)
class _Site:
    """A camera position, and the distortions and mask errors that all subjects share there."""

    camera: Camera
    distortion: SimulatedCamera | None

    def record_walk(self, walker: Walker, rng: np.random.Generator) -> Walk:
        camera = perturb_view(self.camera, rng)
        masks = render_masks(walker, _DURATION_S, camera=camera, height_px=int(rng.integers(*_HEIGHT_RANGE_PX)))
        walk = Walk.from_silhouettes(masks)
        if not self.distortion:
            return walk
        offsets = rng.normal(self.distortion.contour_offsets, _WALK_CONTOUR_OFFSET_STD)
        return replace(self.distortion, contour_offsets=offsets).simulate_capture(walk, rng)


def render_site_groups(directory: Path, group_count: int, seed: int, workers: Workers) -> list[Entry]:
    """Render `group_count` groups of subjects into `directory`, except those that are already there.

    Every subject of a group walks once at each of the group's sites. An impostor at the same site is therefore a hard
    negative, and a mated walk always comes from another site.
    """
    groups = workers.map(partial(_render_group, directory.absolute(), seed), range(group_count))
    return [entry for entries in groups for entry in entries]


def render_multi_view_subjects(directory: Path, subject_count: int, seed: int, workers: Workers) -> list[Entry]:
    """Render undistorted walks of `subject_count` subjects in several conditions and views into `directory`, once."""
    final_directory = directory / f"seed-{seed}-subjects-{subject_count}"
    if not final_directory.exists():
        partial_directory = directory / "partial"
        shutil.rmtree(partial_directory, ignore_errors=True)
        seed += _MULTI_VIEW_SEED_OFFSET
        synthesize_dataset(partial_directory, subject_count, False, seed, workers, _MULTI_VIEW_RECORDINGS)
        partial_directory.rename(final_directory)
    return list(open_dataset(final_directory).entries)


def _render_group(root: Path, seed: int, group_index: int) -> list[Entry]:
    directory = root / f"seed-{seed}-group-{group_index}"
    entries = [
        Entry(
            directory / f"{subject_index}-{site_index}{WALK_SUFFIX}",
            name=f"{group_index}-{subject_index}",
            condition=f"site-{site_index}",
            labels={GROUP_LABEL: str(group_index)},
        )
        for subject_index, site_index in product(range(SUBJECTS_PER_GROUP), range(SITES_PER_GROUP))
    ]
    if entries[-1].path.exists():
        return entries
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng([seed, group_index, _SEED_STREAM])
    sites = [_Site(camera, _sample_distortion(rng)) for camera in _sample_cameras(rng)]
    subjects = [sample_subject(rng) for _ in range(SUBJECTS_PER_GROUP)]
    for entry, (subject, site) in zip(entries, product(subjects, sites), strict=True):
        walk = site.record_walk(sample_visit(subject, rng, OUTFIT_CHANGE_PROBABILITY), rng)
        write_bytes_atomically(entry.path, dump_walks([walk]))
    return entries


def _sample_cameras(rng: np.random.Generator) -> list[Camera]:
    if rng.random() >= _SHARED_CAMERA_PROBABILITY:
        return [Camera.from_rng(rng) for _ in range(SITES_PER_GROUP)]
    shared = Camera.from_rng(rng)
    cameras = [perturb_view(shared, rng, _SHARED_VIEW_STD_DEG) for _ in range(SITES_PER_GROUP)]
    return [camera.mirror_view() if rng.random() < 0.5 else camera for camera in cameras]


def _sample_distortion(rng: np.random.Generator) -> SimulatedCamera | None:
    if rng.random() >= _DISTORTION_PROBABILITY:
        return None
    typical = SimulatedCamera.sample_typical(rng)
    return replace(
        typical,
        roll_deg=_ROLL_SCALE * typical.roll_deg,
        contour_noise=rng.uniform(0, _MAX_CONTOUR_NOISE),
        warp=rng.normal(0, _WARP_STD, typical.warp.shape),
    )
