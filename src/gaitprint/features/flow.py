"""Optical flow around a pedestrian at the scale of Castro 2016: 60 rows at 25 fps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError
from gaitprint.features.resampling import SAMPLE_RATE_HZ, center_silhouettes, resample_values

PAPER_FLOW_SIZE = 60
CUBOID_FRAMES = 25
CUBOID_STRIDE = 5
CUBOID_AUGMENTATIONS = [((x, y), mirror) for x, y, mirror in product((0, -5, 5), (0, -5, 5), (False, True))]
"""(shift_xy, mirror) pairs: the centered window and its eight shifts, each with and without mirroring."""
_PATCH_SIDE_HEIGHTS = 2.0
_MAX_PATCH_SIDE_PX = 256
_DEFAULT_SPEED = 0.025  # window heights per frame
_PERSON_HEIGHT_RATIO = 0.75
"""The person's height relative to the window, unless the window spans the full frame height."""
_FULL_FRAME_HEIGHT_RATIO = 0.5
"""If the person's height exceeds this fraction of the frame height, the window spans the full frame height."""
_MAX_FRAME_INTERVAL_S = 0.2  # across a longer interval, the previous flow field is repeated
_SMOOTHING_SIGMA_PX = 0.8
# The height and top margin of a rendered silhouette, relative to the window.
_SILHOUETTE_HEIGHT_RATIO = 0.9
_SILHOUETTE_MARGIN_RATIO = 0.05


class MissingFlowError(InputError):
    """A method requires optical flow that a walk does not contain."""


@dataclass(frozen=True, slots=True, eq=False)
class FlowPatch:
    """A grayscale crop around a person in one frame. It is discarded after the flow is computed.

    Attributes:
        to_world: 3x3 transform from patch to world coordinates.
        person_location: (x, y, height) of the person in world coordinates.
        frame_extent: (center y, height) of the full frame in world coordinates.
    """

    gray: np.ndarray
    to_world: np.ndarray
    person_location: tuple[float, float, float]
    frame_extent: tuple[float, float]


def crop_flow_patch(image: np.ndarray, to_world: np.ndarray, x: float, y: float, height: float) -> FlowPatch:
    """Crop the BGR `image` around a person centered at (`x`, `y`) with the given `height`, all in pixels.

    Args:
        to_world: 3x3 transform from `image` to world coordinates.
    """
    radius = _PATCH_SIDE_HEIGHTS * height / 2
    left, top = max(int(x - radius), 0), max(int(y - radius), 0)
    gray = cv2.cvtColor(image[top : int(y + radius) + 1, left : int(x + radius) + 1], cv2.COLOR_BGR2GRAY)
    factor = max(1.0, 2 * radius / _MAX_PATCH_SIDE_PX)
    gray = cv2.resize(gray, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    patch_to_image = np.array([[factor, 0, left + (factor - 1) / 2], [0, factor, top + (factor - 1) / 2], [0, 0, 1]])
    world_scale = float(np.hypot(*to_world[0, :2]))
    world_x, world_y, _ = to_world @ [x, y, 1]
    frame_center_y = (to_world @ [x, (len(image) - 1) / 2, 1])[1]
    return FlowPatch(
        gray,
        to_world @ patch_to_image,
        person_location=(world_x, world_y, height * world_scale),
        frame_extent=(frame_center_y, len(image) * world_scale),
    )


def compute_farneback_flow(
    previous: np.ndarray, current: np.ndarray, smooth: bool = False, initial_x_px: float = 0
) -> np.ndarray:
    """Return the dense flow in pixels from `previous` to `current` (uint8), as float32 of shape (height, width, 2).

    Args:
        smooth: whether to blur the images and use a larger averaging window.
        initial_x_px: the horizontal flow from which the iterations start.
    """
    if smooth:
        previous, current = (cv2.GaussianBlur(image, (0, 0), _SMOOTHING_SIGMA_PX) for image in (previous, current))
        window_size = 9
    else:
        window_size = 5 if len(previous) <= 64 else 7
    initial = np.zeros((*previous.shape, 2), np.float32)
    initial[..., 0] = initial_x_px
    return cv2.calcOpticalFlowFarneback(
        previous, current, initial, pyr_scale=0.5, levels=2, winsize=window_size, iterations=2, poly_n=5,
        poly_sigma=1.1, flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )  # fmt: skip


def compute_patch_flow(patches: Sequence[FlowPatch], times_s: np.ndarray, size: int, mirrored: bool) -> np.ndarray:
    """Return the flow between consecutive `patches` in a square window centered on the person.

    Returns:
        float16, shape (frame_count, size, size, 2), in window pixels per 1/25 s. The flow is relative to the world,
        so it includes the person's translation.
    """
    windows = np.array([patch.person_location for patch in patches])
    frame_extents = np.array([patch.frame_extent for patch in patches])
    heights = windows[:, 2]
    height_ratios: np.ndarray = heights / frame_extents[:, 1]
    if np.median(height_ratios) > _FULL_FRAME_HEIGHT_RATIO:
        windows[:, 1:] = frame_extents
    elif len(patches) > 1:
        fitted_heights = np.polyval(np.polyfit(times_s, heights, 1), times_s).clip(heights.min(), heights.max())
        windows[:, 2] = fitted_heights / _PERSON_HEIGHT_RATIO
    flows = compute_window_flow(patches, times_s, windows, size)
    return (mirror_flow(flows) if mirrored else flows).astype(np.float16)


def compute_window_flow(
    patches: Sequence[FlowPatch], times_s: np.ndarray, windows: np.ndarray, size: int, predict_motion: bool = False
) -> np.ndarray:
    """Return the flow of `compute_patch_flow` as float32, unmirrored.

    Args:
        windows: one row of (center x, center y, side) in world coordinates per patch.
        predict_motion: whether to start from the window's velocity, which halves the distance to a swinging foot's.
    """
    flows = np.zeros((len(patches), size, size, 2), np.float32)
    for index, interval_s in enumerate(np.diff(times_s)):
        scale = windows[index, 2] / (2 * size)
        origin = windows[index, :2] - scale * (size - 0.5)
        window_to_world = np.array([[scale, 0, origin[0]], [0, scale, origin[1]], [0, 0, 1]])
        previous, current = (_sample_window(patch, window_to_world, size) for patch in patches[index : index + 2])
        if interval_s < _MAX_FRAME_INTERVAL_S:
            initial_x_px = (windows[index + 1, 0] - windows[index, 0]) / (2 * scale) if predict_motion else 0
            flow = compute_farneback_flow(previous, current, initial_x_px=initial_x_px)
            flows[index] = flow / (interval_s * SAMPLE_RATE_HZ)
        else:
            flows[index] = flows[index - 1]
    if len(flows) > 1:
        flows[-1] = flows[-2]
    return flows


def mirror_flow(flow: np.ndarray) -> np.ndarray:
    """Flip `flow`, shape (..., height, width, 2), horizontally and negate its x component."""
    return np.stack([-flow[..., ::-1, 0], flow[..., ::-1, 1]], axis=-1)


def _sample_window(patch: FlowPatch, window_to_world: np.ndarray, size: int) -> np.ndarray:
    """Resample `patch` to `size` x `size` with 2x supersampling. `window_to_world` maps the supersampled grid."""
    window_to_patch = (np.linalg.inv(patch.to_world) @ window_to_world)[:2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    supersampled = cv2.warpAffine(
        patch.gray, window_to_patch, (2 * size, 2 * size), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return cv2.resize(supersampled, (size, size), interpolation=cv2.INTER_AREA)


@dataclass(frozen=True, eq=False)
class WalkFlow:
    """The optical flow of a walk at 25 fps, in a window that tracks the person.

    Attributes:
        flow: shape (frame_count, size, size, 2).
        window_steps: the x displacement of the window after each frame, in window pixels, shape (frame_count,).
        fixed_cuboids: whether cuboids are stationary in the scene, as in Castro 2016, rather than tracking the person.
    """

    flow: np.ndarray
    window_steps: np.ndarray
    fixed_cuboids: bool = True

    @property
    def cuboid_starts(self) -> range:
        """The start indices of the 25-frame cuboids, which overlap by 80%. A shorter walk has one, zero-padded."""
        return range(0, max(len(self.flow) - CUBOID_FRAMES, 0) + 1, CUBOID_STRIDE)

    def extract_cuboid(self, start: int, shift_xy: tuple[int, int] = (0, 0), mirror: bool = False) -> np.ndarray:
        """Return 25 flow fields from index `start`, in a window centered on the person in the 13th frame.

        Args:
            shift_xy: an additional translation in pixels.
            mirror: whether to flip the result horizontally.

        Returns:
            float32, shape (50, size, size), with x and y channels interleaved.
        """
        flow = self.flow[start : start + CUBOID_FRAMES]
        steps = self.window_steps[start : start + CUBOID_FRAMES]
        size = flow.shape[1]
        window_positions = (np.cumsum(steps) - steps) * self.fixed_cuboids
        center_index = min(CUBOID_FRAMES // 2, len(window_positions) - 1)
        x_offsets = np.rint(window_positions - window_positions[center_index]).astype(int) + shift_xy[0]
        cuboid = np.zeros((CUBOID_FRAMES, size, size, 2), np.float32)
        target_rows, source_rows = _compute_shift_slices(shift_xy[1], size)
        for index, x_offset in enumerate(x_offsets.clip(-size, size)):
            target_columns, source_columns = _compute_shift_slices(x_offset, size)
            cuboid[index, target_rows, target_columns] = flow[index, source_rows, source_columns]
        return stack_cuboid_channels(mirror_flow(cuboid) if mirror else cuboid)


def stack_cuboid_channels(flow: np.ndarray) -> np.ndarray:
    """Reshape `flow` from (frames, size, size, 2) to (2 * frames, size, size), with x and y channels interleaved."""
    return flow.transpose(0, 3, 1, 2).reshape(-1, *flow.shape[1:3])


def _compute_shift_slices(shift: int, size: int) -> tuple[slice, slice]:
    """Return the (target, source) slices that translate an axis of length `size` by `shift`."""
    return slice(max(shift, 0), size + min(shift, 0)), slice(max(-shift, 0), size - max(shift, 0))


def get_video_flow(walk: Walk, size: int) -> WalkFlow:
    """Return `walk.flow` resampled to 25 fps. Raise `MissingFlowError` unless it was computed from video at `size`."""
    if walk.flow is None or walk.boxes_xyxy is None or walk.flow.shape[1] != size:
        cause = f"this method requires optical flow of size {size} from the video, which the walk does not contain"
        raise MissingFlowError(walk.source, cause, "process the original video clip with this method selected")
    flow = resample_values(walk.flow.astype(np.float32), walk.times_s)
    # The x flow of the torso equals the velocity of the window.
    torso_flow = flow[:, size * 3 // 10 : size * 5 // 10, size * 9 // 20 : size * 11 // 20, 0]
    window_steps = np.median(torso_flow.reshape(len(flow), -1), axis=1)
    return WalkFlow(flow.astype(np.float16), window_steps)


def compute_silhouette_flow(walk: Walk, size: int, smooth: bool = False) -> WalkFlow:
    """Compute flow from the silhouettes of `walk`, translated at `_DEFAULT_SPEED` since a static torso has no flow.

    Args:
        size: the side of the square window in pixels.
        smooth: whether to blur the silhouettes and double the speed, so that body motion dominates contour noise.
    """
    step_px = _DEFAULT_SPEED * size * (2 if smooth else 1)
    frames = resample_values(center_silhouettes(walk.silhouettes), walk.times_s) * 255
    scale = _SILHOUETTE_HEIGHT_RATIO * size / frames.shape[1]
    left, top = (size - scale * frames.shape[2]) / 2, _SILHOUETTE_MARGIN_RATIO * size

    def render_window(frame: np.ndarray, leftward_shift_px: float) -> np.ndarray:
        frame_to_window = np.array([[scale, 0, left - leftward_shift_px], [0, scale, top]])
        return cv2.warpAffine(frame, frame_to_window, (size, size)).astype(np.uint8)

    flows = []
    for previous, current in zip(frames, frames[1:] if len(frames) > 1 else frames, strict=False):
        previous_window = render_window(previous, 0)
        flow = compute_farneback_flow(previous_window, render_window(current, step_px), smooth)
        # Mask the flow, because Farneback propagates it far into a textureless background.
        flows.append(flow * (previous_window / np.float32(255))[..., None])
    return WalkFlow(np.stack(flows).astype(np.float16), np.full(len(flows), -step_px), fixed_cuboids=False)
