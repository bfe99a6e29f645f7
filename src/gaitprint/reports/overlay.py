"""Rendering of a clip with each subject's contour and label overlaid."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gaitprint.core.silhouettes import SILHOUETTE_SIZE
from gaitprint.core.walk import Walk
from gaitprint.errors import InputError
from gaitprint.media.frames import Frame
from gaitprint.media.images import ImageSequence
from gaitprint.media.overwrite_policy import ANNOTATED_VIDEO_COMMENT
from gaitprint.media.video_writer import write_video
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.sources import open_image_sequence, open_video
from gaitprint.reports.text_rendering import BgrColor, render_label
from gaitprint.scoring.results import Match
from gaitprint.utils.files import StrPath

IDENTIFIED_COLOR: BgrColor = (90, 160, 20)
UNKNOWN_COLOR: BgrColor = (20, 110, 225)
PENDING_COLOR: BgrColor = (110, 110, 110)

_PENDING_TEXT = "..."
# An answer that comes at or after the end of its walk stays for this long at the subject's last position.
_MIN_ANSWER_DISPLAY_S = 1.0
_TIME_TOLERANCE_S = 1e-4
_ENCODER_PRESET = "superfast"
_MAX_DISPLAY_PIXELS = 1280 * 720
# A contour is drawn only on frames that have a silhouette within this time offset.
_MAX_CONTOUR_OFFSET_S = 0.045
_VELOCITY_RADIUS_FRAMES = 4
_CONTOUR_UPSCALE_FACTOR = 4
_CONTOUR_BLUR_KERNEL_PX = (5, 5)
# Fractional bits of the fixed-point coordinates passed to `cv2.polylines`.
_SUBPIXEL_BITS = 4
_FRAME_HEIGHT_PER_LINE_WIDTH = 300
# A label's x coordinate is the mean box center within this time radius.
_LABEL_SMOOTHING_RADIUS_S = 0.25
_MIN_FONT_SIZE_PX = 11
_FRAME_SIZE_PER_FONT_SIZE = 28
# Distance from the head up to the top of its label, and the further offsets tried to avoid overlap, in label heights.
_LABEL_BASE_OFFSET = 1.25
_LABEL_EXTRA_OFFSETS = (0, 1.1, 2.2, 3.3, -1.1, -2.2, -3.3)


@dataclass(frozen=True)
class WalkLabel:
    """The `text` above the subject of `walk`.

    Attributes:
        is_identified: None if there is no answer yet.
        interval_s: the times from which and until which the label is shown. None is the duration of `walk`.
    """

    walk: Walk
    text: str
    is_identified: bool | None
    interval_s: tuple[float, float] | None = None

    @property
    def start_s(self) -> float:
        return self.interval_s[0] if self.interval_s else self.walk.start_s

    @property
    def end_s(self) -> float:
        return self.interval_s[1] if self.interval_s else self.walk.end_s

    @property
    def color(self) -> BgrColor:
        return {True: IDENTIFIED_COLOR, False: UNKNOWN_COLOR, None: PENDING_COLOR}[self.is_identified]


def build_match_labels(matches: Sequence[Match]) -> list[WalkLabel]:
    """Return the labels of `matches`, in the order of `identify`, with each answer from the time it was known."""
    labels = []
    next_starts_s: dict[int, float] = {}
    for match in reversed(matches):
        labels += _build_timeline_labels(match, next_starts_s.get(match.walk.track, math.inf))
        next_starts_s[match.walk.track] = match.walk.start_s
    return sorted(labels, key=lambda label: (label.start_s, label.walk.number))


def _build_timeline_labels(match: Match, next_walk_start_s: float) -> list[WalkLabel]:
    """Return consecutive labels for `match`, the last of which ends before the next walk of its track starts."""
    walk = match.walk
    if not match.timeline:
        return [WalkLabel(walk, match.answer, bool(match.name))]
    changes: list[tuple[float, str, bool | None]] = [(-math.inf, _PENDING_TEXT, None)]
    for entry in match.timeline:
        if entry.answer != changes[-1][1]:
            changes.append((entry.time_s, entry.answer, bool(entry.name)))
    end_s = min(max(walk.end_s, changes[-1][0] + _MIN_ANSWER_DISPLAY_S), next_walk_start_s - _TIME_TOLERANCE_S)
    stops_s = [time_s - _TIME_TOLERANCE_S for time_s, _, _ in changes[1:]]
    labels = [
        WalkLabel(walk, text, is_identified, (max(time_s, walk.start_s), min(stop_s, end_s)))
        for (time_s, text, is_identified), stop_s in zip(changes, [*stops_s, end_s], strict=True)
    ]
    return [label for label in labels if label.start_s <= label.end_s]


def is_renderable(clip: StrPath) -> bool:
    """Return whether `clip` has frames that can be read again, unlike stdin, pickles and .walk files."""
    return str(clip) != "-" and Path(clip).suffix.lower() not in (".pkl", ".pickle", ".walk")


def validate_renderable(clip: StrPath) -> None:
    if not is_renderable(clip):
        raise InputError(clip, "cannot be rendered", "use --render with a video file or a directory of frames")


def read_display_frames(clip: StrPath, read_options: Reading, skip_until_s: float = 0.0) -> Generator[Frame]:
    """Return the frames of `clip` at a resolution of at most 720p. Those before `skip_until_s` may be omitted."""
    validate_renderable(clip)
    if Path(clip).is_dir():
        return open_image_sequence(ImageSequence.from_directory(Path(clip), str(clip)), read_options).frames
    return open_video(Path(clip), str(clip), read_options, _MAX_DISPLAY_PIXELS, skip_until_s=skip_until_s).frames


def render_matches(
    clip: StrPath, matches: Sequence[Match], output_path: StrPath, read_options: Reading | None = None
) -> None:
    """Write `clip`, annotated with `matches`, to `output_path` as a browser-compatible MP4 without audio."""
    render_labels(clip, build_match_labels(matches), output_path, read_options)


def render_labels(
    clip: StrPath, labels: Sequence[WalkLabel], output_path: StrPath, read_options: Reading | None = None
) -> None:
    """Write `clip`, annotated with `labels`, to `output_path` as a browser-compatible MP4 without audio."""
    read_options = read_options or Reading()
    pending_labels = sorted(labels, key=lambda label: -label.start_s)

    def annotate_frames() -> Iterator[Frame]:
        active_labels: list[WalkLabel] = []
        for frame in read_display_frames(clip, read_options):
            while pending_labels and pending_labels[-1].start_s <= frame.time_s:
                active_labels.append(pending_labels.pop())
            active_labels = [label for label in active_labels if frame.time_s <= label.end_s]
            head_positions = [_draw_contour(frame, label) for label in active_labels]
            _draw_labels(frame.image, active_labels, head_positions)
            yield frame

    write_video(output_path, annotate_frames(), read_options.effective_fps, ANNOTATED_VIDEO_COMMENT, _ENCODER_PRESET)


def _draw_contour(frame: Frame, label: WalkLabel) -> tuple[float, float]:
    """Draw the contour of `label.walk` on `frame`, and return the (x, y) position of the head in pixels.

    While the subject is occluded, the position is interpolated and no contour is drawn.
    """
    walk = label.walk
    if walk.boxes_xyxy is None:
        return 0, 0
    offsets_s = np.abs(walk.times_s - frame.time_s)
    source_box_xyxy = np.array([np.interp(frame.time_s, walk.times_s, side) for side in walk.boxes_xyxy.T])
    box_xyxy = source_box_xyxy / frame.downscale_factor
    if offsets_s.min() < _MAX_CONTOUR_OFFSET_S:
        index = int(offsets_s.argmin())
        # The box's width changes with the stride, so a skipped frame moves the nearest box at the mean velocity.
        nearby = [max(index - _VELOCITY_RADIUS_FRAMES, 0), min(index + _VELOCITY_RADIUS_FRAMES, walk.frames - 1)]
        first_x, last_x = walk.boxes_xyxy[nearby, ::2].mean(axis=1)
        duration_s = max(np.ptp(walk.times_s[nearby]), _MAX_CONTOUR_OFFSET_S)
        shift_px = (last_x - first_x) * (frame.time_s - walk.times_s[index]) / duration_s
        contour_box = np.add(walk.boxes_xyxy[index], (shift_px, 0, shift_px, 0)) / frame.downscale_factor
        contours = _compute_contours(walk, index, contour_box)
        line_width_px = max(1, round(len(frame.image) / _FRAME_HEIGHT_PER_LINE_WIDTH))
        cv2.polylines(frame.image, contours, True, label.color, line_width_px, cv2.LINE_AA, _SUBPIXEL_BITS)
    in_window = offsets_s < _LABEL_SMOOTHING_RADIUS_S
    if in_window.any():
        return walk.boxes_xyxy[in_window, ::2].mean() / frame.downscale_factor, box_xyxy[1]
    return box_xyxy[::2].mean(), box_xyxy[1]


def _draw_labels(image: np.ndarray, labels: Sequence[WalkLabel], head_positions: Sequence[tuple[float, float]]) -> None:
    """Draw `labels` on `image` above their `head_positions`, shifting each vertically to avoid earlier labels."""
    image_height, image_width = image.shape[:2]
    font_size_px = max(_MIN_FONT_SIZE_PX, min(image_height, image_width) // _FRAME_SIZE_PER_FONT_SIZE)
    drawn_extents: list[tuple[int, int, int]] = []  # (left, right, top)
    for label, (head_x, head_y) in zip(labels, head_positions, strict=True):
        label_image = render_label(label.text, label.color, font_size_px)[:image_height, :image_width]
        height, width = label_image.shape[:2]
        left = int(np.clip(head_x - width / 2, 0, image_width - width))
        right = left + width
        candidate_tops = [
            int(np.clip(head_y - (_LABEL_BASE_OFFSET + offset) * height, 0, image_height - height))
            for offset in _LABEL_EXTRA_OFFSETS
        ]
        occupied_tops = [
            drawn_top
            for drawn_left, drawn_right, drawn_top in drawn_extents
            if drawn_left < right and left < drawn_right
        ]
        free_tops = [top for top in candidate_tops if all(abs(top - other) >= height for other in occupied_tops)]
        top = (free_tops or candidate_tops)[0]
        image[top : top + height, left:right] = label_image
        drawn_extents.append((left, right, top))


def _compute_contours(walk: Walk, frame_index: int, box_xyxy: np.ndarray) -> list[np.ndarray]:
    """Return the contours of `walk.silhouettes[frame_index]` mapped to `box_xyxy`, as int32 in units of 1/16 pixel."""
    mask = walk.silhouettes[frame_index, :, :: -1 if walk.mirrored else 1].astype(np.uint8) * 255
    upscaled = cv2.resize(mask, None, fx=_CONTOUR_UPSCALE_FACTOR, fy=_CONTOUR_UPSCALE_FACTOR)
    smoothed = cv2.blur(upscaled, _CONTOUR_BLUR_KERNEL_PX)
    contours, _ = cv2.findContours((smoothed > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    left, _, width, _ = cv2.boundingRect(mask)
    scale = (box_xyxy[3] - box_xyxy[1]) / SILHOUETTE_SIZE / _CONTOUR_UPSCALE_FACTOR
    origin_x = box_xyxy[::2].mean() - (left + width / 2) * _CONTOUR_UPSCALE_FACTOR * scale
    origin = np.array([origin_x, box_xyxy[1]]) - 0.5
    return [np.rint(((contour + 0.5) * scale + origin) * 2**_SUBPIXEL_BITS).astype(np.int32) for contour in contours]
