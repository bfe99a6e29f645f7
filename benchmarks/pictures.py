"""Render the figures in docs/methods.md from a synthetic subject: python -m benchmarks.pictures"""

from pathlib import Path

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gaitprint import Walk, WalkFinder, load_method
from gaitprint.features.cycles import compute_leg_signal, find_gait_cycles
from gaitprint.features.phase_maps import compute_phase_maps
from gaitprint.features.resampling import FRAME_HEIGHT, FRAME_WIDTH, SAMPLE_RATE_HZ, resample_walk
from gaitprint.media.frames import Frame
from gaitprint.preprocessing.background.estimator import BackgroundEstimator
from gaitprint.preprocessing.segmentation.crops import PersonLocation, crop_frame
from gaitprint.preprocessing.segmentation.segmenters import load_segmenters
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.video import Pass, render_video

_DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
_TEMPLATE_METHODS = ("gei", "geni", "gvi", "msi", "seim", "svim", "msct-sst")
_CHANNEL_TITLES = {0: "mean", 1: "entropy", 2: "change", 3: "leftward", 4: "rightward", 6: "phase 1", 9: "phase 4"}
_FONT_SIZE_PT = 10
_DPI = 90


def plot_image(axes: Axes, title: str, image: np.ndarray) -> None:
    """Draw `image`, which is grayscale or BGR, on `axes`."""
    axes.imshow(image[..., ::-1] if image.ndim == 3 else image, cmap="gray")
    axes.set_title(title, fontsize=_FONT_SIZE_PT)
    axes.set_axis_off()


def plot_pipeline_stages(frames: list[Frame], walk: Walk) -> Figure:
    estimator = BackgroundEstimator()
    contexts = [context for frame in frames for context in estimator.push_frame(frame)] + list(estimator.flush())
    center_index = walk.frames // 2
    context = contexts[round(walk.times_s[center_index] * SAMPLE_RATE_HZ)]
    left, top, right, bottom = walk.boxes_xyxy[center_index]
    location = PersonLocation((left + right) / 2, (top + bottom) / 2, bottom - top)
    logits = load_segmenters().select_segmenter(context)(context, location)[0]
    figure = Figure((10, 4.6), layout="constrained")
    panels = figure.subplot_mosaic("abcd;eeee;ffff", width_ratios=[4, 4, 4, 3], height_ratios=[3, 2, 2])
    plot_image(panels["a"], "frame", context.pyramid.frame.image)
    plot_image(panels["b"], "background", context.background.sample_region(np.eye(3), context.pyramid.frame.size))
    plot_image(panels["c"], "motion", context.foreground_mask)
    mask = cv2.cvtColor((logits > 0) * np.uint8(255), cv2.COLOR_GRAY2BGR)
    plot_image(panels["d"], "crop, mask", np.hstack([crop_frame(context, location), mask]))
    silhouettes = resample_walk(walk)
    cycle = find_gait_cycles(silhouettes)[0]
    plot_image(panels["e"], "aligned silhouettes: every second one of a cycle", np.hstack(silhouettes[cycle][::2]))
    panels["f"].plot(np.arange(len(silhouettes)) / SAMPLE_RATE_HZ, compute_leg_signal(silhouettes), color="black")
    panels["f"].axvspan(cycle.start / SAMPLE_RATE_HZ, cycle.stop / SAMPLE_RATE_HZ, alpha=0.2)
    panels["f"].set(xlabel="seconds", ylabel="pixels")
    panels["f"].set_title("the body's area in the lower half, with that cycle shaded", fontsize=_FONT_SIZE_PT)
    return figure


def plot_templates(walk: Walk) -> Figure:
    figure = Figure((10, 6), layout="constrained")
    template_row, frieze_row, phase_map_row = figure.subfigures(3)
    template_axes = template_row.subplots(1, 7, width_ratios=[1] * 6 + [2])
    for axes, method_name in zip(template_axes, _TEMPLATE_METHODS, strict=True):
        templates = load_method(method_name).describe(walk)[0].reshape(-1, FRAME_HEIGHT, FRAME_WIDTH)
        plot_image(axes, method_name, np.hstack(templates))
    for axes, method_name in zip(frieze_row.subplots(1, 2), ("frieze", "svb-frieze"), strict=True):
        pattern = load_method(method_name).describe(walk)[0].reshape(-1, FRAME_HEIGHT + FRAME_WIDTH)
        plot_image(axes, f"{method_name}: row sums, then column sums; time runs down", pattern)
    phase_maps = compute_phase_maps(resample_walk(walk))
    phase_map_row.suptitle("stridenet: seven of its sixteen phase maps", fontsize=_FONT_SIZE_PT)
    for axes, (channel, title) in zip(phase_map_row.subplots(1, 7), _CHANNEL_TITLES.items(), strict=True):
        plot_image(axes, title, phase_maps[channel])
    return figure


if __name__ == "__main__":
    frames = list(render_video([Pass(Walker.from_seed(7), Palette.from_seed(7))]))
    finder = WalkFinder()
    (walk,) = [walk for frame in frames for walk in finder.push(frame)] + finder.finish()
    plot_pipeline_stages(frames, walk).savefig(_DOCS_DIRECTORY / "stages.png", dpi=_DPI, bbox_inches="tight")
    plot_templates(walk).savefig(_DOCS_DIRECTORY / "templates.png", dpi=_DPI, bbox_inches="tight")
