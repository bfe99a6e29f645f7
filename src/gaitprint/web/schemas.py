"""Request and response bodies. The class and field names appear in the OpenAPI schema, so they are public."""

from typing import Literal

from pydantic import BaseModel, Field

from gaitprint.gallery.store import Enrolment
from gaitprint.scoring.results import Candidate, Verdict
from gaitprint.utils.limits import MAX_NAME_LENGTH

Action = Literal["enroll", "exclude"]


class Problem(BaseModel):
    detail: str
    doubt: bool = Field(default=False, description="Whether the request failed a check that `insist` overrides.")


class Advice(BaseModel):
    advice: str


class NewName(BaseModel):
    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)


class Measures(BaseModel):
    cycles: float
    height_px: float | None
    steadiness: float
    occlusion: float
    direction: str


class FoundWalk(BaseModel):
    source: str
    walk: int
    start_s: float
    end_s: float
    frames: int
    warnings: list[str]
    usable: bool
    quality: Measures
    track: int
    box_xyxy: list[float] | None
    steps_per_min: float | None
    stride_heights: float | None
    heights_per_s: float | None
    portrait: str | None = Field(default=None, description="The mean silhouette, as a data URL.")


class Comparison(BaseModel):
    name: str
    score: float
    portrait: str
    difference: str
    parts: dict[str, float]


class Answer(FoundWalk):
    name: str | None = Field(description="The identified subject, or null with a `reason`.")
    score: float | None
    likeness: float | None
    threshold: float | None
    chance: float | None = Field(description="The estimated FPIR at this score.")
    possibly: str | None = Field(description="The top candidate, if it is slightly below the threshold.")
    reason: str | None
    advice: str | None
    pooled: int
    candidates: list[Candidate]
    comparisons: list[Comparison] = Field(default=[], description="Images of the top candidates, with `explain`.")


class EnrolledWalk(BaseModel):
    id: int
    source: str
    start_s: float
    end_s: float
    direction: str
    portrait: str


class JobState(BaseModel):
    """The progress and result of an identify, enroll or verify job."""

    id: str
    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    progress: float = 0.0
    notes: list[str] = []
    detail: str | None = Field(default=None, description="The error message, if the job failed.")
    matches: list[Answer] | None = None
    enrolment: Enrolment | None = None
    verdict: Verdict | None = None
    choices: list[FoundWalk] | None = Field(
        default=None, description="The walks of a clip with several subjects. Resubmit it with `walk`."
    )
    doubt: bool = Field(default=False, description="Whether the enrollment failed a check that `insist` overrides.")
    video: bool = Field(default=False, description="Whether an annotated video is available.")


class ReadOptions(BaseModel):
    speed: float = Field(default=1.0, description="The ratio of playback to real duration: 4 for 4x slow motion.")
    rotate: int = Field(default=0, description="The clockwise rotation to apply: 0, 90, 180 or 270 degrees.")


class ClipState(ReadOptions):
    """The processing state of a queued clip."""

    id: str
    filename: str
    title: str = Field(description="`filename`, with a number if another queued clip has the same.")
    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    progress: float = 0.0
    detail: str | None = Field(default=None, description="The error message, if processing or rendering failed.")
    video: Literal["none", "making", "ready"] = "none"
    video_progress: float = 0.0
    revision: str = Field(default="", description="Fetch the result again when this changes.")


class ShownWalk(FoundWalk):
    picture: str = Field(description="A color crop, or else the mean silhouette, as a data URL.")
    route: list[list[float]] = Field(description="Boxes as [time_s, left, top, right, bottom], a few per second.")
    sure: bool = Field(default=False, description="Whether track or gait, not only appearance, links it to the group.")
    selected: bool = Field(default=False, description="Whether the page shows it as checked.")
    name: str | None = None
    possibly: str | None = None
    enrolled_as: str | None = None
    enrolled_id: int | None = None


class Walker(BaseModel):
    """All of a clip's walks that have one `name`, or a cluster of walks that have none."""

    number: int
    name: str | None
    possibly: str | None
    split_from: str | None = Field(description="The subject with whose walks these had been clustered.")
    reason: str | None
    advice: str | None
    chance: float | None
    candidates: list[Candidate]
    walks: list[ShownWalk]


class TrackWithoutWalk(BaseModel):
    """A person who was tracked but gave no walk."""

    number: int
    start_s: float
    end_s: float
    reason: str
    picture: str | None = Field(description="A color crop, as a data URL.")
    route: list[list[float]]


class UndoStep(BaseModel):
    """A step that enrolled `walk_count` walks as `name`, or excluded `name` for them."""

    id: int
    action: Action
    name: str
    walk_count: int


class ClipResult(BaseModel):
    people: list[Walker]
    unusable: list[ShownWalk]
    tracks_without_walk: list[TrackWithoutWalk]
    notes: list[str]
    warnings: list[str] = Field(description="The `notes` that do not describe one of `tracks_without_walk`.")
    shows: list[str] = Field(description="Deleting any of these subjects also deletes the clip.")
    undo: UndoStep | None = Field(description="The latest step that can be undone.")


class NamedWalks(NewName):
    walks: list[int] = Field(min_length=1, description="The numbers of the walks to enroll.")
    insist: bool = False
    move: bool = Field(default=False, description="Whether walks that are enrolled under another name move to `name`.")


class ExcludedName(NewName):
    walks: list[int] = Field(min_length=1, description="The numbers of the walks that are not of `name`.")


class WalkSelection(BaseModel):
    walks: list[int] = Field(min_length=1)
    selected: bool


class Visit(BaseModel):
    """One person's presence before one camera, with the keys of `visits --json`."""

    visit_id: int
    camera: str
    start_time: str = Field(description="ISO 8601, with the UTC offset of the server's time zone.")
    end_time: str
    source: str
    start_s: float
    name: str | None
    possibly: str | None
    chance: float | None
    confirmed: bool
    walk_count: int
    direction: str | None
    reason: str | None
    enrolled_walk_count: int = Field(description="The number of walks that its confirmation enrolled.")


class VisitDetails(Visit):
    retained_walk_count: int = Field(description="The number of walks that have not expired, and can be enrolled.")


class VisitName(BaseModel):
    name: str | None = Field(min_length=1, max_length=MAX_NAME_LENGTH, description="Null means nobody known.")
    enroll: bool = Field(default=True, description="Whether to enroll the visit's retained walks as `name`.")
    insist: bool = False
