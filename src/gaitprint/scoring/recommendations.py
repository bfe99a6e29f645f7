"""Recommendations for capture and enrollment when a usable walk is not identified."""

from collections.abc import Sequence

from gaitprint.preprocessing.quality import Quality
from gaitprint.utils.advice import select_advice

_RECOMMENDED_PROBE_CYCLES = 1.5
_RECOMMENDED_ENROLLED_WALKS = 6


def recommend_for_probe(quality: Quality, enrolled_qualities: Sequence[Quality], subject_id: str) -> str:
    """Return a recommendation for an unidentified probe of the given `quality`.

    Args:
        enrolled_qualities: the quality of each enrolled walk of `subject_id`, the top candidate.
    """
    directions = {enrolled.direction for enrolled in enrolled_qualities}
    condition = f"if this is {subject_id}"
    if quality.direction not in directions:
        if quality.direction == "frontal":
            return f"{condition}, also enroll a walk toward the camera, or record this person from the side"
        view = "from the side" if directions == {"frontal"} else f"going {quality.direction}"
        return f"{condition}, also enroll a walk {view}"
    if quality.cycles < _RECOMMENDED_PROBE_CYCLES:
        alternative = select_advice(command_line=", or pass several walks of this subject with --one-person", web="")
        return f"record a longer walk{alternative}"
    alternative = select_advice(command_line=", or pass more walks with --one-person", web="")
    return f"{condition}, enroll a walk with this view angle and clothing{alternative}"


def recommend_enrollment(enrolled_qualities: Sequence[Quality]) -> str:
    """Return a recommendation for the next walk to enroll, given the `enrolled_qualities` of a subject's walks."""
    directions = {enrolled.direction for enrolled in enrolled_qualities}
    if directions == {"frontal"}:
        return "add a walk recorded from the side"
    if missing_directions := {"left", "right"} - directions:
        return f"add a walk in the opposite direction, going {min(missing_directions)}"
    if len(enrolled_qualities) < _RECOMMENDED_ENROLLED_WALKS:
        return "add a walk from another day, in different clothing"
    if "frontal" not in directions:
        return "add a walk toward the camera, if they will be recorded from the front"
    return "add a walk for each new camera or clothing with which identification fails"
