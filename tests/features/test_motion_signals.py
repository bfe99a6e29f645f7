import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gaitprint.features.motion_signals import MotionPatchExtractor

FRAME_INDICES = np.array([12, 20, 31])


def extract_bar_patches(width_px=10, amplitude_px=3, foot_lag_frames=0):
    """Return the patches of a bar that oscillates every 24 frames. Its lowest quarter lags by `foot_lag_frames`."""
    times = np.arange(48)[:, None] - foot_lag_frames * (np.arange(64) >= 48)
    centers = 21.5 + amplitude_px * np.sin(2 * np.pi * times / 24)
    frames = np.clip(width_px / 2 + 0.5 - np.abs(np.arange(44) - centers[..., None]), 0, 1).astype(np.float32)
    return MotionPatchExtractor().extract_patches(frames, FRAME_INDICES)


def get_edge_signals(patches):
    """Return the edge signal of the center row of `patches`, shape (side, row, frame, 11 frame offsets)."""
    return patches[..., :99].reshape(2, 32, len(FRAME_INDICES), 3, 11, 3)[..., 1, :, 0]


@given(st.integers(4, 15))
def test_edge_signal_is_invariant_to_body_width(half_width_px):
    wide, narrow = (get_edge_signals(extract_bar_patches(width_px)) for width_px in (2 * half_width_px, 6))
    np.testing.assert_allclose(wide, narrow, atol=1e-3)
    assert np.ptp(wide) > 1


def test_motion_patches_are_equal_for_static_bodies():
    wide, narrow = (extract_bar_patches(width_px, amplitude_px=0) for width_px in (20, 6))
    np.testing.assert_allclose(wide, narrow, atol=1e-3)


def test_edge_signal_is_centered_on_selected_frame():
    signal = get_edge_signals(extract_bar_patches())[0, 5, 0]
    assert np.sign(signal.round(2)).tolist() == [1] * 5 + [0] + [-1] * 5


def test_head_patch_encodes_foot_phase():
    in_phase, lagging = (extract_bar_patches(foot_lag_frames=lag) for lag in (0, 6))
    np.testing.assert_allclose(get_edge_signals(in_phase)[:, 0], get_edge_signals(lagging)[:, 0], atol=1e-4)
    assert np.abs(in_phase - lagging)[:, 0].max() > 1
