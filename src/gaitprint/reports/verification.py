"""The HTML report of a one-to-one verification."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from gaitprint.core.walk import Walk
from gaitprint.features.body_parts import BODY_PART_ROWS, compute_body_part_overlap
from gaitprint.features.phase_alignment import align_cycles
from gaitprint.features.resampling import resample_walk
from gaitprint.features.templates import compute_entropy_image
from gaitprint.gallery.verification import Verification
from gaitprint.reports.html import create_plot, encode_figure_png, write_page
from gaitprint.reports.images import (
    encode_animation_url,
    encode_image_url,
    encode_template_url,
    render_difference,
    render_template,
)
from gaitprint.scoring.error_rates import compute_z_threshold
from gaitprint.scoring.pretrained import load_weights
from gaitprint.scoring.results import MAX_DIFFERENT_LOG10_LR, MAX_DIFFERENT_SIMILARITY
from gaitprint.scoring.weights import MAX_LOG10_LR
from gaitprint.utils.files import StrPath

_PHASE_COUNT = 24
_FRAME_DURATION_MS = 70  # about two thirds of walking speed
_STRIP_PHASE_STRIDE = 3
_MIN_AGREEING_OVERLAPS = dict(zip(BODY_PART_ROWS, (0.91, 0.90, 0.88, 0.89, 0.85), strict=True))
"""The 90th percentile of the overlap between different subjects of CASIA-B 075-099, in normal side-view walks."""
# Intensities (0-255, BGR) subtracted from a white background at full silhouette coverage.
_AGREEING_CONTRAST, _OTHER_CONTRAST = (195, 127, 235), (85, 90, 95)
_PLOT_LOG10_LRS = np.linspace(-1.5 * MAX_LOG10_LR, 1.5 * MAX_LOG10_LR, 241)
_MATED_COLOR, _NON_MATED_COLOR, _MARKER_COLOR = "#14803c", "#b4530a", "#1d2430"


def write_verification_report(path: StrPath, verification: Verification, warnings: Sequence[str] = ()) -> None:
    """Write a self-contained HTML report of `verification` to `path`. It contains silhouettes but no video frames."""
    has_walks = verification.reference_walks and verification.probe_walks
    write_page(
        path,
        "verification.html",
        verification=verification,
        verdict=verification.verdict,
        comparison=_compare_walks(*_select_displayed_walks(verification)) if has_walks else None,
        plot=None if verification.verdict.log10_lr is None else _plot_score_distributions(verification),
        max_log10_lr=MAX_LOG10_LR,
        max_different_similarity=MAX_DIFFERENT_SIMILARITY,
        warnings=warnings,
    )


def _select_displayed_walks(verification: Verification) -> tuple[Walk, Walk]:
    """Return the longest reference and probe walks that share a direction, if any do. Similarity plays no part."""
    return max(
        ((reference, probe) for reference in verification.reference_walks for probe in verification.probe_walks),
        key=lambda pair: (pair[0].mirrored == pair[1].mirrored, min(walk.end_s - walk.start_s for walk in pair)),
    )


def _compare_walks(first: Walk, second: Walk) -> dict[str, Any]:
    """Return the template context for the aligned cycles, entropy images and body parts of `first` and `second`."""
    first_frames, second_frames = resample_walk(first), resample_walk(second)
    cycles = align_cycles(first_frames, second_frames, _PHASE_COUNT)
    # Shape (3, phase_count, height, width, 3): the first walk, the second, and their difference.
    panels = np.array([*map(render_template, cycles), render_difference(*cycles)])
    entropy_images = [compute_entropy_image(frames) / 255 for frames in (first_frames, second_frames)]

    first_mean, second_mean = first_frames.mean(axis=0), second_frames.mean(axis=0)
    parts = []
    part_image = np.repeat((first_mean + second_mean)[..., None] / 2, 3, axis=2)
    for name, overlap in compute_body_part_overlap(first_mean, second_mean).items():
        min_overlap = _MIN_AGREEING_OVERLAPS[name]
        is_agreeing = round(overlap, 2) >= min_overlap
        part_image[BODY_PART_ROWS[name]] *= _AGREEING_CONTRAST if is_agreeing else _OTHER_CONTRAST
        parts.append({"name": name, "overlap": overlap, "min_overlap": min_overlap, "is_agreeing": is_agreeing})
    return {
        "walks": (first, second),
        "animation_url": encode_animation_url(np.concatenate(panels, axis=2), _FRAME_DURATION_MS),
        "strip_urls": [encode_image_url(np.hstack(panel[::_STRIP_PHASE_STRIDE])) for panel in panels[:2]],
        "entropy_urls": list(map(encode_template_url, entropy_images)),
        "entropy_difference_url": encode_image_url(render_difference(*entropy_images)),
        "parts": parts,
        "parts_url": encode_image_url(255 - part_image),
    }


def _plot_score_distributions(verification: Verification) -> bytes:
    """Return a PNG of the verdict's `log10_lr` among the mated and non-mated distributions of its method."""
    weights = load_weights(verification.method)
    intercept, slope = weights.log10_lr
    figure, axes = create_plot(7.4, 2.9)
    for label, z_distribution, color in (
        ("different subjects (non-mated)", NormalDist(), _NON_MATED_COLOR),
        ("same subject (mated)", NormalDist(*weights.mated_z), _MATED_COLOR),
    ):
        densities = list(map((intercept + slope * z_distribution).pdf, _PLOT_LOG10_LRS))
        axes.fill_between(_PLOT_LOG10_LRS, densities, color=color, alpha=0.3, linewidth=0, label=label)
    same_log10_lr = intercept + slope * compute_z_threshold(verification.target_fmr, 1)
    thresholds = [MAX_DIFFERENT_LOG10_LR, same_log10_lr]
    axes.vlines(
        thresholds,
        0,
        1,
        colors=_MARKER_COLOR,
        linestyles=":",
        label="decision thresholds",
        transform=axes.get_xaxis_transform(),
    )
    log10_lr = verification.verdict.log10_lr or 0
    bound = {MAX_LOG10_LR: " or more", -MAX_LOG10_LR: " or less"}.get(log10_lr, "")
    axes.axvline(log10_lr, color=_MARKER_COLOR, linewidth=2.5, label=f"this comparison: {log10_lr:.1f}{bound}")
    axes.set(xlabel="log10 likelihood ratio", ylabel="density", yticks=[], ylim=0, xmargin=0)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return encode_figure_png(figure)
