import numpy as np

from gaitprint.features.phase_maps import compute_phase_maps


def test_phase_maps_separate_leftward_and_rightward_edge_motion():
    frames = np.zeros((12, 64, 44), np.float32)
    for index, frame in enumerate(frames):
        frame[:, 30 - index : 36 - index] = 1
    leftward, rightward = compute_phase_maps(frames)[3:5]
    assert leftward.max() > 0.1
    assert not rightward.any()
    assert not compute_phase_maps(frames[::-1])[3].any()
