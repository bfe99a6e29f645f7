"""Camera pose estimation over a faint texture."""

import cv2
import numpy as np

from gaitprint.preprocessing.background.camera_motion import CameraMotionEstimator


def test_estimate_pose_follows_jolts_over_fine_texture():
    rng = np.random.default_rng(0)
    texture = cv2.GaussianBlur(rng.normal(128, 12, (160, 200)).astype(np.uint8), (3, 3), 0)
    offsets_xy = np.vstack([[0, 0], rng.integers(-6, 7, (30, 2))])
    estimator = CameraMotionEstimator()
    for index, (x, y) in enumerate(offsets_xy):
        image = cv2.cvtColor(texture[20 + y : 140 + y, 20 + x : 180 + x], cv2.COLOR_GRAY2BGR)
        assert np.allclose(estimator.estimate_pose(image, index / 25)[:2, 2], (x, y), atol=0.5)
