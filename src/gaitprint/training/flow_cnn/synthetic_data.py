"""Flow cuboids from rendered video, in groups of subjects who share their sites."""

from itertools import product
from pathlib import Path

import numpy as np

from gaitprint.features.body_flow import compute_body_flow, extract_cuboids, select_cuboid_frames
from gaitprint.features.flow import CUBOID_FRAMES, stack_cuboid_channels
from gaitprint.features.resampling import SAMPLE_RATE_HZ
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.flow_scenes import FlowScene
from gaitprint.synthetic.population import sample_subject, sample_visit
from gaitprint.training.synthetic_data import OUTFIT_CHANGE_PROBABILITY, SITES_PER_GROUP, SUBJECTS_PER_GROUP
from gaitprint.utils.files import open_atomic_write

GROUP_LABELS = np.arange(SUBJECTS_PER_GROUP).repeat(SITES_PER_GROUP)
"""The subject of each cuboid of a group."""
MID_SWING_PHASE = 0.265
"""The gait phase in cycles that `find_mid_swings` detects. Rendering only around it saves a third of the frames."""
_MID_SWING_STD_S = 0.035
_STEPS_PER_PIXEL = 16  # of the int8 values in a group's file
_SEED_STREAM = 3
_WALK_TIMES_S = np.arange(3 * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ


def render_group(directory: Path, seed: int, group_index: int) -> Path:
    """Render one cuboid of each subject at each site of a group into a file in `directory`, unless it exists."""
    path = directory / f"seed-{seed}-flow-{group_index}.npy"
    if not path.exists():
        rng = np.random.default_rng([seed, group_index, _SEED_STREAM])
        scenes = [FlowScene.from_rng(rng) for _ in range(SITES_PER_GROUP)]
        subjects = [sample_subject(rng) for _ in range(SUBJECTS_PER_GROUP)]
        cuboids = [
            _render_cuboid(sample_visit(subject, rng, OUTFIT_CHANGE_PROBABILITY), scene, rng)
            for subject, scene in product(subjects, scenes)
        ]
        with open_atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, np.rint(_STEPS_PER_PIXEL * np.stack(cuboids)).astype(np.int8))
    return path


def load_group(path: Path) -> np.ndarray:
    """Return the float32 cuboids in the file `path` of `render_group`, in the order of `GROUP_LABELS`."""
    return np.multiply(np.load(path), np.float32(1 / _STEPS_PER_PIXEL))


def render_walk_cuboids(walker: Walker, scene: FlowScene, rng: np.random.Generator) -> np.ndarray:
    """Return the cuboids that inference would select from a three-second walk of `walker` in `scene`."""
    flow = _render_flow(walker, scene, _WALK_TIMES_S, rng)
    return extract_cuboids(flow, select_cuboid_frames(flow))


def _render_cuboid(walker: Walker, scene: FlowScene, rng: np.random.Generator) -> np.ndarray:
    center_phase = MID_SWING_PHASE + rng.integers(2) / 2
    center_s = rng.normal((center_phase - walker.gait.start_phase) * walker.gait.cycle_s, _MID_SWING_STD_S)
    times_s = center_s + (np.arange(CUBOID_FRAMES + 1) - CUBOID_FRAMES // 2) / SAMPLE_RATE_HZ
    return stack_cuboid_channels(_render_flow(walker, scene, times_s, rng)[:CUBOID_FRAMES])


def _render_flow(walker: Walker, scene: FlowScene, times_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return compute_body_flow(scene.render_patches(walker, times_s, rng), times_s, scene.is_rightward)
