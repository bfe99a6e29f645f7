from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import Walk
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.camera import Camera
from gaitprint.synthetic.masks import render_masks
from gaitprint.synthetic.outfit import Load, Outfit, Palette, Top
from gaitprint.synthetic.population import sample_subject, sample_visit
from gaitprint.synthetic.rasterizer import rasterize_masks
from gaitprint.synthetic.video import Pass, draw_walker

seeds = st.integers(0, 2**32)


def sample_walker(seed):
    rng = np.random.default_rng(seed)
    return sample_visit(sample_subject(rng), rng, outfit_change_probability=0.5)


def compute_signed_distances(circles, size):
    """Return each pixel's distance to the union of densely sampled circles along the cones `circles`."""
    samples = np.linspace(circles[:, 0], circles[:, 1], 100).reshape(-1, 3)
    x, y, radius = samples.T[..., None, None]
    rows, columns = np.ogrid[:size, :size]
    return (np.hypot(columns - x, rows - y) - radius).min(axis=0)


@given(seeds)
def test_rasterize_masks_matches_signed_distance(seed):
    circles = np.random.default_rng(seed).uniform((-10, -10, 0.5), (42, 42, 9), (2, 3, 2, 3))
    circles[0, 0, 1, :2] = circles[0, 0, 0, :2]  # concentric circles have no common tangent
    for mask, frame_circles in zip(rasterize_masks(circles, 32, 32), circles, strict=True):
        distances = compute_signed_distances(frame_circles, 32)
        assert (mask[distances < -0.1] == 255).all()
        assert (mask[distances > 0.1] == 0).all()


@given(seeds)
def test_walker_stands_on_floor_with_unit_stature(seed):
    walker = sample_walker(seed)
    cones = walker.compute_cones(np.linspace(0, 2, 20))
    heights = cones.centers[..., 2]
    assert (heights - cones.radii).min(axis=(1, 2)) == pytest.approx(0, abs=0.04)
    assert (heights + cones.radii).max(axis=(1, 2)) == pytest.approx(1, abs=0.13)
    assert 0.35 < walker.speed < 1.4


@given(seeds)
def test_render_masks_is_seeded_and_keeps_walker_inside_frame(seed):
    camera = Camera.from_rng(np.random.default_rng(seed))
    masks = render_masks(sample_walker(seed), 0.4, camera=camera, height_px=60)
    assert np.array_equal(masks, render_masks(sample_walker(seed), 0.4, camera=camera, height_px=60))
    assert masks.any(axis=(1, 2)).all()
    assert not masks[:, [0, -1]].any()
    assert not masks[:, :, [0, -1]].any()


@pytest.mark.parametrize(("view_deg", "expected_mirrored"), [(54, False), (90, False), (270, True), (306, True)])
def test_view_angle_sets_walking_direction(view_deg, expected_mirrored):
    masks = render_masks(Walker.from_seed(0), camera=Camera(view_deg))
    assert Walk.from_silhouettes(masks).mirrored == expected_mirrored


@pytest.mark.parametrize(
    "changes", [{"load": Load(has_backpack=True)}, {"outfit": Outfit(Top(has_jacket=True, is_long=True))}]
)
def test_load_and_coat_enlarge_torso_only(changes):
    walker = Walker.from_seed(0)
    original, changed = (
        render_masks(variant, 1, height_px=100) > 0 for variant in (walker, replace(walker, **changes))
    )
    assert changed[:, 35:65].sum() > 1.15 * original[:, 35:65].sum()
    assert np.array_equal(changed[:, 100:], original[:, 100:])


def test_pace_changes_speed_and_cadence():
    walker = Walker.from_seed(0)
    slow, fast = (replace(walker, gait=walker.gait.sample_walk(np.random.default_rng(0), pace)) for pace in (0.8, 1.2))
    assert fast.speed / slow.speed == pytest.approx(1.5, rel=0.1)
    assert fast.gait.cycle_s < walker.gait.cycle_s < slow.gait.cycle_s


def test_draw_walker_changes_only_pixels_near_reported_body():
    canvas = np.zeros((160, 120, 3), np.uint8)
    rows, columns = draw_walker(canvas, Walker.from_seed(0), (60, 145), 130, 0, palette=Palette(top=(0, 0, 200))).T
    assert np.ptp(rows) == pytest.approx(130, rel=0.07)
    assert canvas[rows, columns].any(axis=1).all()
    assert canvas.any(axis=2).sum() < 1.3 * len(rows)
    top_pixels = canvas[(canvas[..., 2] > 100) & (canvas[..., 0] == 0)]
    assert top_pixels[:, 2].std() > 10  # texture and shading


def test_pass_casts_shadow_and_is_invisible_outside_its_interval():
    crossing = Pass(Walker.from_seed(0))
    end_s = crossing.compute_end_s(2)

    def render_frame(subject_pass, time_s):
        canvas = np.full((90, 180, 3), 200, np.uint8)
        subject_pass.draw_frame(canvas, time_s)
        return canvas.astype(int)

    assert (render_frame(crossing, end_s + 0.1) == 200).all()
    unlit = replace(crossing, lighting=replace(crossing.lighting, shadow_opacity=0))
    shadow_rows = np.nonzero(render_frame(unlit, end_s / 2) - render_frame(crossing, end_s / 2) > 5)[0]
    assert shadow_rows.mean() == pytest.approx(crossing.floor * 90, abs=5)
