"""The speed of reading video, relative to decoding: three suites of `benchmarks.speed`."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import baselines, calls, video_inputs
from benchmarks.measure import Measurement, measure_command, measure_library, measure_seconds, print_row
from benchmarks.tracking import track_clip
from benchmarks.video_inputs import DURATION_S, SIZE_4K, SIZE_720P, SIZE_1080P, write_repeated_clip

_MINUTE_REPEAT_COUNT = 10
_SPARSE_REPEAT_COUNT = 5
_COMMAND_RUN_COUNT = 3
_IMPORT_COMMAND = [sys.executable, "-c", "import numpy, av, cv2, onnxruntime"]


def _print_identification(label: str, gallery_path: Path, clip: Path, **baselines_s: float) -> None:
    measurement = measure_library(calls.prepare_identify, gallery_path, clip)
    print_row(f"identify, {label}", measurement, decoding=baselines.time_video_decoding(clip), **baselines_s)


def measure_targets(directory: Path, gallery_path: Path) -> None:
    """Print the headline rows. `directory` caches the clips."""
    write_clip = partial(video_inputs.write_single_subject_clip, directory)
    minute_clips = {
        size: write_repeated_clip(write_clip(size), _MINUTE_REPEAT_COUNT) for size in (SIZE_720P, SIZE_1080P)
    }
    for (_, height), clip in minute_clips.items():
        _print_identification(f"60 s of {height}p, one subject", gallery_path, clip)
    bystander_clip = video_inputs.write_bystander_clip(directory)
    _print_identification("6 s of 720p, two subjects and three bystanders", gallery_path, bystander_clip)
    print(f"| segmenter calls per frame of a walk, the same | | | {track_clip(bystander_clip)[2]:.2f} |")
    sparse_clip = video_inputs.write_sparse_clip(directory, _SPARSE_REPEAT_COUNT)
    _print_identification("10 minutes of 720p, 5% with a subject", gallery_path, sparse_clip)
    moving_clip = video_inputs.write_moving_camera_clip(directory)
    _print_identification("6 s of 720p from a following camera", gallery_path, moving_clip, its_duration=DURATION_S)

    clip = minute_clips[SIZE_720P]
    measurement = measure_library(calls.prepare_render, gallery_path, clip)
    print_row("identify and render, 60 s of 720p", measurement, transcoding=baselines.time_transcoding(clip))
    measurement = measure_command("identify", gallery_path, clip)
    print_row("identify, command, 60 s of 720p", measurement, decoding=baselines.time_video_decoding(clip))
    small_clip = write_clip((320, 240), 5)
    measurement = min(measure_command("identify", gallery_path, small_clip) for _ in range(_COMMAND_RUN_COUNT))
    import_s = measure_seconds(partial(subprocess.run, _IMPORT_COMMAND, check=True))
    print_row("identify, command, 5 s at 320x240", measurement, importing_its_libraries=import_s)


def measure_formats(directory: Path, gallery_path: Path) -> None:
    """Print a row for each kind of video that is harder than the headline clips."""
    write_clip = partial(video_inputs.write_single_subject_clip, directory)
    clips = {
        "6 s of 1080p HEVC": write_clip(SIZE_1080P, codec="libx265"),
        "6 s of 4K": write_clip(SIZE_4K),
        "6 s of 720p at 60 fps": write_clip(SIZE_720P, fps=60),
        "6 s of dark and noisy 720p": video_inputs.write_night_clip(directory),
        "2 minutes of 720p, 5% with a subject, 6 s GOPs": video_inputs.write_sparse_clip(directory, 1, True),
    }
    for label, clip in clips.items():
        _print_identification(label, gallery_path, clip)


def measure_alternative(directory: Path, gallery_path: Path) -> None:
    """Print the time of DETR, SAM 2.1 and ByteTrack on each frame, which downloads the first two."""
    clip = video_inputs.write_single_subject_clip(directory, SIZE_720P)
    duration_s = baselines.time_segmenter_and_bytetrack(clip)
    label = "DETR, SAM 2.1 and ByteTrack on each frame, 6 s of 720p"
    identify_s = measure_library(calls.prepare_identify, gallery_path, clip).duration_s
    print_row(label, Measurement(duration_s), decoding=baselines.time_video_decoding(clip), identify=identify_s)
