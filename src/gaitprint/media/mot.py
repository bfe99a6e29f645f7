"""Export of tracks in MOTChallenge format: frame, track, left, top, width, height, then unused columns."""

from collections.abc import Iterable

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError


def format_mot(walks: Iterable[Walk], pixel_size_xy: tuple[float, float] = (1.0, 1.0)) -> str:
    """Format the per-frame boxes of `walks` as MOT text, with `Walk.track` as the track ID.

    Coordinates are in stored pixels; see `Frame.pixel_size_xy`.
    """
    rows = []
    for walk in walks:
        if walk.boxes_xyxy is None or walk.frame_numbers is None:
            raise InputError(walk.source, "has no boxes to write", "provide the video or uncropped masks")
        boxes_xyxy = walk.boxes_xyxy / (*pixel_size_xy, *pixel_size_xy)
        rows += [(frame, walk.track, *box) for frame, box in zip(walk.frame_numbers, boxes_xyxy, strict=True)]
    return "".join(
        f"{frame},{track_id},{left + 1:.1f},{top + 1:.1f},{right - left:.1f},{bottom - top:.1f},1,-1,-1,-1\n"
        for frame, track_id, left, top, right, bottom in sorted(rows)
    )
