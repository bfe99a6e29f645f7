import cv2
import helpers
import numpy as np
import pytest

from gaitprint.core.silhouettes import extract_person_mask
from gaitprint.core.track import TrackObservation
from gaitprint.preprocessing.sequences.rectification import estimate_distortion


@pytest.mark.parametrize("drift_deg", [-4, 0, 4])
def test_level_path_has_no_roll_after_pose_drift(drift_deg):
    to_world = cv2.getRotationMatrix2D((0, 0), drift_deg, 1)[:, :2]
    camera_roll_deg = -np.degrees(np.arctan2(to_world[1, 0], to_world[0, 0]))
    observations = [
        TrackObservation.from_mask(
            extract_person_mask((mask > 0).view(np.uint8)),
            index / 25,
            index + 1,
            world_position=np.array([*to_world @ [300 - 3 * index, 80], 100]),
            camera_roll_deg=camera_roll_deg,
        )
        for index, mask in enumerate(helpers.make_masks(0))
    ]
    assert estimate_distortion(observations, from_video=True).roll_deg == 0
