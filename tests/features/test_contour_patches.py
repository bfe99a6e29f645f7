import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint.features.contour_patches import LONG_TERM_EXTRACTOR, SHORT_TERM_EXTRACTOR
from gaitprint.features.motion_signals import MotionPatchExtractor
from gaitprint.methods.stridenet import build_network_inputs, sample_patches, sample_windows


def make_bar_frames(left, right, frame_count=12):
    frames = np.zeros((frame_count, 64, 44), np.float32)
    frames[:, :, left:right] = 1
    return frames


def get_patch_pixels(patches):
    """Return the pixel features of `patches`, shape (side, row, frame, 8, 14, channel)."""
    return patches[..., :-12].reshape(*patches.shape[:3], 8, 14, -1)


@pytest.mark.parametrize("extractor", [SHORT_TERM_EXTRACTOR, LONG_TERM_EXTRACTOR])
@given(left=st.integers(0, 38))
def test_contour_patch_starts_4_pixels_outside_edge_at_any_position(extractor, left):
    patches = extractor.extract_patches(make_bar_frames(left, left + 6), np.array([5]))
    pixel_rows = get_patch_pixels(patches)[:, 16, 0, 3, :, 0]
    assert pixel_rows.tolist() == [[0] * 4 + [1] * 6 + [0] * 4] * 2
    np.testing.assert_allclose(patches[:, 16, 0, -12] * 3 + 22, [left, left + 6], atol=1e-4)


def test_contour_patch_of_empty_row_is_centered():
    assert not SHORT_TERM_EXTRACTOR.extract_patches(make_bar_frames(0, 0), np.array([5]))[..., -12].any()


def test_short_term_filters_compute_value_velocity_and_acceleration():
    frames = make_bar_frames(0, 44, 20) * np.arange(20, dtype=np.float32)[:, None, None] ** 2
    responses = SHORT_TERM_EXTRACTOR.apply_temporal_filters(frames, np.array([7]))
    np.testing.assert_allclose(responses[0, 0, 0], [49.5, 28, 56, 4])


def test_long_term_filters_append_mean_frame():
    frames = np.concatenate([make_bar_frames(0, 44, 3), make_bar_frames(0, 0, 9)])
    responses = LONG_TERM_EXTRACTOR.apply_temporal_filters(frames, np.array([0, 11]))
    np.testing.assert_allclose(responses[..., -1], 2 * 0.25 - 1)


@given(st.integers(1, 2000))
def test_sample_windows_spans_walk_with_bounded_window_count(frame_count):
    windows = sample_windows(np.arange(frame_count))
    assert windows[0][0] == 0
    assert windows[-1][-1] >= frame_count - 2
    assert 3 <= len(windows) <= 8
    assert len({len(window) for window in windows}) == 1


@given(st.integers(1, 70))
def test_network_inputs_have_fixed_shapes_for_any_frame_count(frame_count):
    frames = np.random.default_rng(frame_count).random((frame_count, 64, 44), np.float32)
    inputs = build_network_inputs(sample_windows(frames))
    extractors = SHORT_TERM_EXTRACTOR, LONG_TERM_EXTRACTOR, MotionPatchExtractor
    expected_shapes = [(16, 64, 44), *((2, 32, 8, extractor.feature_count) for extractor in extractors)]
    assert [batch.shape[1:] for batch in inputs] == expected_shapes
    assert all(batch.dtype == np.float32 and np.isfinite(batch).all() for batch in inputs)


def test_sample_patches_selects_distinct_frames_from_identical_windows():
    # The pixel value encodes the frame index.
    frames = make_bar_frames(0, 44, 24) * (0.5 + np.arange(24, dtype=np.float32) / 64)[:, None, None]
    patches = sample_patches(sample_windows(frames), SHORT_TERM_EXTRACTOR)
    values = get_patch_pixels(patches[:, 0])[:, 16, :, 3, 13, 0]
    assert sorted((64 * (values.ravel() - 0.5)).round()) == list(range(24))
