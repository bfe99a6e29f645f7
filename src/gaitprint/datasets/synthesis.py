"""Writing a labeled dataset of synthetic subjects, in the layout `synthetic`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError, UsageError
from gaitprint.media.walk_file import WALK_SUFFIX, dump_walks
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.distributions import sample_parameters
from gaitprint.synthetic.masks import render_masks
from gaitprint.synthetic.outfit import Load, Palette, Top
from gaitprint.synthetic.population import perturb_view, sample_subject
from gaitprint.synthetic.video import Pass, render_video
from gaitprint.utils.files import StrPath, write_bytes_atomically
from gaitprint.utils.parallel import Workers

MAX_SUBJECTS = 1_000_000
_SEED_STREAM = 1
"""Keeps these subjects apart from those of `train --synthetic` and of the demo, whatever the seed."""
_DURATION_S = 3.0
_VIDEO_SIZE = (320, 240)
_VIDEO_HEIGHT_FRACTION, _VIDEO_FLOOR_FRACTION = 0.5, 0.82
_PALETTE_SEED_LIMIT = 1 << 32


@dataclass(frozen=True)
class Recording:
    """One clip of each subject. As in CASIA-B, `condition` starts with nm (normal), bg (bag) or cl (coat)."""

    condition: str
    view_deg: int = 90


DEFAULT_RECORDINGS = (
    *(Recording(condition) for condition in ("nm-01", "nm-02", "nm-03", "bg-01", "cl-01")),
    Recording("nm-04", view_deg=54),
)
"""The clips that the protocol `synthetic` uses."""


def synthesize_dataset(
    output_directory: StrPath,
    subject_count: int,
    video: bool = False,
    seed: int = 0,
    workers: Workers | None = None,
    recordings: Sequence[Recording] = DEFAULT_RECORDINGS,
) -> int:
    """Write `recordings` of `subject_count` subjects into the new or empty `output_directory`.

    Each clip is a walk file, or with `video` an MP4 file. Returns the number of clips.
    """
    if not 1 <= subject_count <= MAX_SUBJECTS:
        raise UsageError(
            "--subjects", f"must be in [1, {MAX_SUBJECTS:,}], got {subject_count:,}", "use 100 for a trial"
        )
    root = Path(output_directory)
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise InputError(root, "exists and is not an empty directory", "choose a new directory")
    write_subject = partial(_write_subject, root.absolute(), recordings, video, seed)
    return sum((workers or Workers()).map(write_subject, range(1, subject_count + 1)))


def _write_subject(root: Path, recordings: Sequence[Recording], video: bool, seed: int, subject_number: int) -> int:
    rng = np.random.default_rng([seed, subject_number, _SEED_STREAM])
    subject = sample_subject(rng)
    directory = root / f"synthetic-{subject_number:04}"
    directory.mkdir(parents=True)
    for recording in recordings:
        walker = _apply_condition(subject.sample_walk(rng), recording.condition, rng)
        camera = perturb_view(Camera(recording.view_deg), rng)
        # Colors differ in every clip, so that they do not reveal the subject.
        palette = Palette.from_seed(int(rng.integers(_PALETTE_SEED_LIMIT)))
        stem = f"{recording.condition}-{recording.view_deg:03}"
        if video:
            _write_video_clip(directory / f"{stem}.mp4", walker, palette, camera)
        else:
            walk = Walk.from_silhouettes(render_masks(walker, _DURATION_S, camera=camera))
            write_bytes_atomically(directory / f"{stem}{WALK_SUFFIX}", dump_walks([walk]))
    return len(recordings)


def _apply_condition(walker: Walker, condition: str, rng: np.random.Generator) -> Walker:
    if condition.startswith("bg"):
        bag_flags = ("has_backpack", "has_shoulder_bag", "has_handbag")
        flags = dict.fromkeys(bag_flags, False) | {str(rng.choice(bag_flags)): True}
        return replace(walker, load=sample_parameters(Load, rng, **flags))
    if condition.startswith("cl"):
        return replace(walker, outfit=replace(walker.outfit, top=sample_parameters(Top, rng, has_jacket=True)))
    return walker


def _write_video_clip(path: Path, walker: Walker, palette: Palette, camera: Camera) -> None:
    from gaitprint.media.video_writer import write_video  # PyAV is slow to import, and silhouettes do not need it

    crossing = Pass(walker, palette, height=_VIDEO_HEIGHT_FRACTION, floor=_VIDEO_FLOOR_FRACTION, camera=camera)
    write_video(path, render_video([crossing], _VIDEO_SIZE))
