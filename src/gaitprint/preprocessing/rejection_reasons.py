"""Reasons for which a clip, track or walk is rejected."""

from dataclasses import dataclass

from gaitprint.utils.advice import select_advice


@dataclass(frozen=True)
class RejectionReason:
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.remedy}"


def make_rotation_reason(degrees: int) -> RejectionReason:
    """Return the reason for a video that is upright after a clockwise rotation by `degrees`."""
    orientation = "upside down" if degrees == 180 else "sideways"
    remedy = select_advice(command_line=f"pass --rotate {degrees}", web=f"set rotate to {degrees} degrees")
    return RejectionReason(f"the video is stored {orientation}", remedy)


TRUNCATED = RejectionReason("the person is truncated by the frame edge", "keep head and feet inside the frame")
TOO_SHORT = RejectionReason("no person is fully visible and unoccluded for long enough", "record at least four steps")
NOT_WALKING = RejectionReason("the detected motion is not walking", "record a person walking steadily")
NO_MOTION = RejectionReason("no motion was detected", "record a person walking past the camera")
NO_PERSON = RejectionReason("no person was detected", "record a person walking, with head and feet inside the frame")
NO_STATIC_BACKGROUND = RejectionReason(
    "the camera moves, which requires the research-only detector and outliner that the synthetic models exclude",
    "use a static camera, or pass your own --masks or --segmenter",
)
