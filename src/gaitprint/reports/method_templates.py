"""Each method's representation of a walk, as an image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.cycles import find_gait_cycles
from gaitprint.features.flow import PAPER_FLOW_SIZE, WalkFlow, compute_silhouette_flow, get_video_flow
from gaitprint.features.resampling import FRAME_HEIGHT, FRAME_WIDTH, resample_walk
from gaitprint.methods.base import Method
from gaitprint.methods.published.flow_cnn import compute_network_flow
from gaitprint.methods.published.rsm import GABOR_IMAGE_SHAPE
from gaitprint.methods.published.sdl import compute_shape_features

_PHASE_COUNT = 4
"""The number of frames that represent a cycle, evenly spaced over its first step."""


@dataclass(frozen=True)
class TemplateView:
    """How to draw the representation of one method.

    Attributes:
        compute_image: maps the method and a walk to a float image in [0, 1] of a constant shape.
    """

    title: str
    description: str
    compute_image: Callable[[Method, Walk], np.ndarray]


def compute_mean_silhouette(walk: Walk) -> np.ndarray:
    return resample_walk(walk).mean(axis=0)


def _compute_method_flow(method: Method, walk: Walk) -> WalkFlow:
    """Return the optical flow that `method`, a variant of flow-cnn or pfm, reads from `walk`."""
    if method.network:
        return compute_network_flow(method.network, walk)
    return (get_video_flow if walk.from_video else compute_silhouette_flow)(walk, method.flow_size)


def _normalize_peak(image: np.ndarray) -> np.ndarray:
    return image / max(float(image.max()), 1e-9)


def _compute_mean_template(shape: tuple[int, int], method: Method, walk: Walk) -> np.ndarray:
    """Return the mean of the per-cycle descriptors of `method`, as one or more panels of `shape`, side by side."""
    panels = method.describe(walk).mean(axis=0).reshape(-1, *shape)
    return np.hstack([_normalize_peak(panel) for panel in panels])


def _compute_frieze_image(method: Method, walk: Walk) -> np.ndarray:
    """Return the mean frieze pattern of `walk`: row sums, then column sums, each with time on the x axis."""
    pattern = method.describe(walk).mean(axis=0).reshape(-1, FRAME_HEIGHT + FRAME_WIDTH).T
    return np.hstack([_resize_panel(_normalize_peak(sums)) for sums in np.split(pattern, [FRAME_HEIGHT])])


def _resize_panel(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (FRAME_WIDTH, FRAME_HEIGHT), interpolation=cv2.INTER_LINEAR)


def _select_first_cycle(walk: Walk) -> np.ndarray:
    frames = resample_walk(walk)
    return frames[find_gait_cycles(frames)[0]]


def _compute_stance_image(method: Method, walk: Walk) -> np.ndarray:
    cycle = _select_first_cycle(walk)
    return np.hstack(list(cycle[np.arange(_PHASE_COUNT) * len(cycle) // (2 * _PHASE_COUNT)]))


def _compute_shape_feature_image(method: Method, walk: Walk) -> np.ndarray:
    return _resize_panel((compute_shape_features(_select_first_cycle(walk)).T / FRAME_WIDTH).clip(0, 1))


def _compute_flow_image(method: Method, walk: Walk) -> np.ndarray:
    """Return the standard deviation over time of the x and the y flow of `walk`, side by side."""
    components = _compute_method_flow(method, walk).flow.astype(np.float32).std(axis=0).transpose(2, 0, 1)
    size = (PAPER_FLOW_SIZE, PAPER_FLOW_SIZE)
    return np.hstack([_normalize_peak(cv2.resize(image, size, interpolation=cv2.INTER_AREA)) for image in components])


def _make_cycle_view(
    title: str, description: str, shape: tuple[int, int] = (FRAME_HEIGHT, FRAME_WIDTH)
) -> TemplateView:
    return TemplateView(title, f"{description}, averaged over the gait cycles", partial(_compute_mean_template, shape))


_MEAN_SILHOUETTE_VIEW = TemplateView(
    "Mean silhouette",
    "the mean of the silhouettes that the method reads",
    lambda method, walk: compute_mean_silhouette(walk),
)
_FRIEZE_AXES = "row sums (left) and column sums (right) over a cycle, with time on the x axis"
_STANCE_VIEW = TemplateView(
    "Stances", f"{_PHASE_COUNT} frames of one step; the method compares every frame", _compute_stance_image
)
_FLOW_VIEW = TemplateView(
    "Optical flow",
    "the standard deviation over time of the x flow (left) and y flow (right) that the method reads",
    _compute_flow_image,
)
_VIEWS_BY_METHOD = {
    "geni": _make_cycle_view("Gait Entropy Image", "each pixel's entropy, which is highest where the body moves"),
    "gei": _make_cycle_view("Gait Energy Image", "the fraction of frames in which each pixel is foreground"),
    "gvi": _make_cycle_view("Gait Variance Image", "each pixel's variance"),
    "msi": _make_cycle_view("Motion Silhouette Image", "how recently each pixel was foreground"),
    "seim": _make_cycle_view("Skeleton Energy Image", "the mean skeleton"),
    "svim": _make_cycle_view("Skeleton Variance Image", "each pixel's variance in the skeletons"),
    "msct-sst": _make_cycle_view("Contour and static templates", "the mean contour (left) and static pixels (right)"),
    "rsm": _make_cycle_view(
        "Gabor responses", "the filtered energy image by scale (rows) and orientation (columns)", GABOR_IMAGE_SHAPE
    ),
    "frieze": TemplateView("Frieze pattern", f"the silhouettes' {_FRIEZE_AXES}", _compute_frieze_image),
    "svb-frieze": TemplateView(
        "SVB frieze pattern", f"the differences from a key frame, as {_FRIEZE_AXES}", _compute_frieze_image
    ),
    "sdl": TemplateView(
        "Shape measurements",
        "the body's widths, area and centroid (rows) over one cycle (columns)",
        _compute_shape_feature_image,
    ),
    **dict.fromkeys(("sarkar", "hmm"), _STANCE_VIEW),
    **dict.fromkeys(("flow-cnn", "flow-cnn-paper", "pfm", "pfm-cuboid"), _FLOW_VIEW),
}


def get_template_view(method: Method) -> TemplateView:
    """Return the view of `method`. A method that reads raw silhouettes, such as stridenet, gets their mean."""
    return _VIEWS_BY_METHOD.get(method.name, _MEAN_SILHOUETTE_VIEW)
