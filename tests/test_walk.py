import helpers
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import InputError, UsageError, Walk
from gaitprint.core.silhouettes import compute_head_offsets


def test_silhouettes_are_64_rows_tall_and_head_centered():
    silhouettes = helpers.make_walk(0).silhouettes
    assert silhouettes.shape == (65, 64, 64)
    assert silhouettes[:, :2].any(axis=(1, 2)).all()
    assert silhouettes[:, -2:].any(axis=(1, 2)).all()
    assert np.abs(compute_head_offsets(silhouettes)).max() < 0.7


def test_from_silhouettes_mirrors_rightward_walk():
    walk = Walk.from_silhouettes(helpers.make_masks(0)[:, :, ::-1])
    assert walk.mirrored
    assert not helpers.make_walk(0).mirrored
    assert np.mean(walk.silhouettes != helpers.make_walk(0).silhouettes) < 0.002


@pytest.mark.parametrize(
    "convert_masks",
    [
        lambda masks: masks > 0,
        lambda masks: masks // 255,
        lambda masks: 255 - masks,
        lambda masks: masks.astype("u2") * 257,
        lambda masks: masks / 255,
        list,
    ],
)
def test_from_silhouettes_is_invariant_to_value_range_and_polarity(convert_masks):
    assert Walk.from_silhouettes(convert_masks(helpers.make_masks(0))).digest == helpers.make_walk(0).digest


@given(st.integers(0, 40), st.integers(0, 40))
def test_from_silhouettes_is_invariant_to_translation(y_offset, x_offset):
    translated_masks = np.pad(helpers.make_masks(0)[:12], ((0, 0), (y_offset, 0), (x_offset, 0)))
    assert np.array_equal(Walk.from_silhouettes(translated_masks).silhouettes, helpers.make_walk(0).silhouettes[:12])


def test_from_silhouettes_ignores_isolated_noise_pixels():
    masks = helpers.make_masks(0).copy()
    masks[:, 1, 3] = masks[:, 2, 60] = masks[:, -1, -1] = 255
    assert Walk.from_silhouettes(masks).digest == helpers.make_walk(0).digest


def test_from_silhouettes_includes_disconnected_head_in_box():
    masks = helpers.make_masks(0).copy()
    masks[:, 29:34] = 0
    assert np.array_equal(Walk.from_silhouettes(masks).boxes_xyxy[:, 1::2], helpers.make_walk(0).boxes_xyxy[:, 1::2])


def test_from_silhouettes_drops_and_counts_blank_and_truncated_frames():
    masks = helpers.make_masks(0).copy()
    masks[:3] = 0
    masks[3:5] = np.pad(masks[3:5, :, 65:], ((0, 0), (0, 0), (0, 65)))
    walk = Walk.from_silhouettes(masks)
    assert (walk.frames, walk.start_s) == (60, 0.2)
    assert walk.warnings == ("3 blank or unreadable frame(s) left out", "2 partly seen frame(s) left out")


def test_from_silhouettes_reports_fault_for_second_person():
    assert "two people" in Walk.from_silhouettes(np.dstack([helpers.make_masks(0), helpers.make_masks(1)])).faults[0]


@pytest.mark.parametrize(
    "masks",
    [np.zeros((5, 9, 9)), np.ones((9, 9)), np.full((3, 9, 9), np.nan), np.array([[["a"]]]), [np.eye(9), np.eye(8)], []],
)
def test_from_silhouettes_rejects_invalid_masks(masks):
    with pytest.raises(InputError):
        Walk.from_silhouettes(masks)


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf")])
def test_from_silhouettes_rejects_invalid_fps(fps):
    with pytest.raises(UsageError, match="fps"):
        Walk.from_silhouettes(helpers.make_masks(0), fps)
