"""Synthetic inputs and utilities shared by the tests."""

import pickle
import time
from functools import cache
from pathlib import Path

from PIL import Image

from gaitprint import Walk, find_walks
from gaitprint.media.video_writer import write_video
from gaitprint.preprocessing.options import Reading
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.masks import render_masks
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.video import Pass, render_video

FRAME_SIZE = (320, 180)
DARK_PALETTE = Palette(top=(40, 40, 40), skin=(50, 50, 60))
_PASS_GAP_S = 0.3


@cache
def make_masks(subject_index, take_index=0, duration_s=2.6, fps=25, view_deg=90):
    """Render silhouettes of subject `subject_index`; `take_index` varies the gait phase and the height in pixels."""
    return render_masks(
        Walker.from_seed(subject_index),
        duration_s,
        fps,
        Camera(view_deg),
        start_s=0.37 * take_index,
        height_px=100 + 3 * take_index,
    )


@cache
def make_walk(subject_index, take_index=0):
    return Walk.from_silhouettes(
        make_masks(subject_index, take_index), source=f"person{subject_index}-take{take_index}"
    )


def make_pass(subject_index, **overrides):
    return Pass(Walker.from_seed(subject_index), **{"palette": Palette.from_seed(subject_index)} | overrides)


def make_next_pass(previous_pass, subject_index, **overrides):
    """Return a pass of subject `subject_index` that starts shortly after `previous_pass` ends."""
    start_s = previous_pass.compute_end_s(FRAME_SIZE[0] / FRAME_SIZE[1]) + _PASS_GAP_S
    return make_pass(subject_index, start_s=start_s, **overrides)


def write_synthetic_video(path, *passes, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, render_video(passes, FRAME_SIZE, **options))
    return path


def render_rgb_frames(*passes, **options):
    return [frame.image[..., ::-1] for frame in render_video(passes, FRAME_SIZE, **options)]


def find_walks_with_warnings(clip, **options):
    """Return the walks in `clip` and the warning messages emitted while reading it."""
    warnings = []
    read_options = Reading(note=lambda _, message: warnings.append(message), **options)
    return list(find_walks(clip, read_options)), warnings


def write_threshold_segmenter(path):
    """Write to `path` an ONNX segmenter that labels pixels with mean intensity below 0.4 as person."""
    from onnx import parser, save

    model_text = """<ir_version: 9, opset_import: ["": 13]> dark (float[1,3,192,128] rgb)
        => (float[1,1,192,128] person) {
        mean = ReduceMean<axes=[1]>(rgb)  threshold = Constant<value=float {0.4}>()  less = Less(mean, threshold)
        person = Cast<to=1>(less) }"""
    save(parser.parse_model(model_text), path)
    return path


def write_pickle(path, subject_index, take_index=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(pickle.dumps(make_masks(subject_index, take_index)))
    return path


def write_frames(directory, frames, name_template="{}.png"):
    directory.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, 1):
        image = frame if isinstance(frame, Image.Image) else Image.fromarray(frame)
        image.save(directory / name_template.format(number))
    return directory


def wait_until(predicate, timeout_s=60.0, interval_s=0.05):
    """Poll `predicate` every `interval_s` and return its first truthy result; fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"predicate was still false after timeout_s={timeout_s}"
        time.sleep(interval_s)
    return result
