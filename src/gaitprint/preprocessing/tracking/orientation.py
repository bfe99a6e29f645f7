"""Diagnosis of a rotated or overhead camera from the detector's response to rotated frames."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gaitprint.media.frames import Frame
from gaitprint.preprocessing.locomotion import NOT_UPRIGHT
from gaitprint.preprocessing.rejection_reasons import RejectionReason, make_rotation_reason
from gaitprint.preprocessing.segmentation.detector import Detector

_DETECTOR_PIXELS = 320 * 240
_SAMPLE_INTERVAL_S = 0.5
_MAX_SAMPLES = 8
_MIN_CONFIDENCE = 0.65  # foliage reaches about 0.62 in some rotation
_MIN_VOTES = 2
_MIN_VOTE_RATIO = 2  # relative to the votes for 0 degrees
_MAX_ISOTROPIC_CONFIDENCE_GAP = 0.17
"""An upright person loses at least 0.25 of confidence when turned sideways; one seen from above loses little."""
_MAX_CENTER_OFFSET_HEIGHTS = 0.5
_MIN_ISOTROPIC_FRACTION = 0.3


@dataclass(frozen=True)
class OrientationVote:
    """The clockwise rotation of a frame in which the detector is most confident of a person.

    Attributes:
        is_isotropic: whether that person is detected about as confidently after a further quarter turn.
    """

    degrees: int
    is_isotropic: bool


class OrientationEstimator:
    """Votes on the rotation at which `detector` finds people. The detector runs only when the reason is requested."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._samples: list[Frame] = []
        self._votes: list[OrientationVote | None] = []

    def add_sample(self, frame: Frame) -> None:
        """Store `frame`, in which tracking failed, unless there are enough samples or the last one is too recent."""
        is_due = not self._samples or frame.time_s - self._samples[-1].time_s >= _SAMPLE_INTERVAL_S
        if is_due and len(self._samples) < _MAX_SAMPLES:
            self._samples.append(frame)

    def get_reason(self) -> RejectionReason | None:
        """Return a reason if the samples show an overhead camera or a rotated video. Each is evaluated once."""
        self._votes += [_compute_vote(frame, self._detector) for frame in self._samples[len(self._votes) :]]
        return _count_votes([vote for vote in self._votes if vote])


def _compute_vote(frame: Frame, detector: Detector) -> OrientationVote | None:
    """Return the vote of `frame`, or None if no rotation of it shows a person."""
    detections = []  # (confidence, degrees, offset from the center of the unrotated frame, height)
    for degrees in (0, 90, 180, 270):
        image = frame.rotate_clockwise(degrees).image
        for confidence, location in detector(image, _DETECTOR_PIXELS):
            offset = complex(location.x - image.shape[1] / 2, location.y - len(image) / 2)
            detections.append((confidence, degrees, offset * np.exp(-1j * np.radians(degrees)), location.height))
    best = max(detections, key=lambda detection: detection[0], default=None)
    if best is None or best[0] < _MIN_CONFIDENCE:
        return None
    best_confidence, best_degrees, best_offset, best_height = best
    is_isotropic = any(
        (degrees - best_degrees) % 180
        and confidence > best_confidence - _MAX_ISOTROPIC_CONFIDENCE_GAP
        and abs(offset - best_offset) < _MAX_CENTER_OFFSET_HEIGHTS * best_height
        for confidence, degrees, offset, _ in detections
    )
    return OrientationVote(best_degrees, is_isotropic)


def _count_votes(votes: Sequence[OrientationVote]) -> RejectionReason | None:
    """Return a reason if `votes` indicate an overhead camera, or agree on a nonzero rotation."""
    if sum(vote.is_isotropic for vote in votes) >= max(_MIN_VOTES, _MIN_ISOTROPIC_FRACTION * len(votes)):
        return NOT_UPRIGHT
    counts = Counter(vote.degrees for vote in votes)
    for degrees, count in counts.most_common(1):
        if degrees and count >= max(_MIN_VOTES, _MIN_VOTE_RATIO * counts[0]):
            return make_rotation_reason(degrees)
    return None
