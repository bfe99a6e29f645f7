import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import Walk
from gaitprint.features.cycles import compute_leg_signal, estimate_step_period, find_gait_cycles
from gaitprint.features.resampling import resample_walk
from gaitprint.features.templates import compute_binary_entropy, compute_energy_image, compute_entropy_image


def test_energy_and_entropy_images_match_analytic_values():
    cycle = np.array([[[0, 1, 1, 1]], [[0, 1, 1, 0]], [[0, 1, 0, 0]], [[0, 1, 0, 0]]], np.float32)
    assert compute_energy_image(cycle).tolist() == [[0, 1, 0.5, 0.25]]
    assert compute_entropy_image(cycle).tolist() == [[0, 0, 255, 207]]  # H(1/4) is 0.8113 bits


def test_binary_entropy_is_measured_in_bits():
    assert compute_binary_entropy(np.array([0.5, 0.25])) == pytest.approx([1, 0.8113], abs=1e-4)


@given(st.floats(0, 1))
def test_binary_entropy_is_symmetric_and_at_most_one_bit(probability):
    entropy, complement_entropy = compute_binary_entropy(np.array([probability, 1 - probability]))
    assert entropy == pytest.approx(complement_entropy, abs=1e-6)
    assert 0 <= entropy <= 1


@given(st.floats(9.5, 20), st.floats(0, 6), st.integers(0, 99))
def test_step_period_estimate_tolerates_noise(period_frames, phase, seed):
    noise = np.random.default_rng(seed).normal(0, 0.05, 90)
    signal = np.abs(np.sin(np.pi * np.arange(90) / period_frames + phase)) + noise
    assert estimate_step_period(signal) == pytest.approx(period_frames, rel=0.05)


@pytest.mark.parametrize("subject_index", range(4))
def test_gait_cycle_spans_two_steps(subject_index):
    frames = resample_walk(helpers.make_walk(subject_index))
    expected_length = pytest.approx(helpers.Walker.from_seed(subject_index).gait.cycle_s * 25, abs=1.5)
    assert 2 * estimate_step_period(compute_leg_signal(frames)) == expected_length
    assert np.median([len(frames[cycle]) for cycle in find_gait_cycles(frames)]) == expected_length


@pytest.mark.parametrize("fps", [15, 30, 60])
def test_resample_walk_is_invariant_to_frame_rate(fps):
    actual = resample_walk(Walk.from_silhouettes(helpers.make_masks(0, fps=fps), fps))
    expected = resample_walk(helpers.make_walk(0))
    assert abs(len(actual) - len(expected)) <= 1
    assert np.corrcoef(compute_leg_signal(actual[:60]), compute_leg_signal(expected[:60]))[0, 1] > 0.9
    assert np.abs(actual.mean(axis=0) - expected.mean(axis=0)).mean() < 0.01


def test_resample_walk_drops_frames_without_head():
    masks = helpers.make_masks(0).copy()
    masks[20:40, :45] = 0
    frames = resample_walk(Walk.from_silhouettes(masks[:, 10:118, 20:110]))
    assert frames[:, :8].sum(axis=(1, 2)).max() < 70
