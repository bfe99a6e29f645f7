"""End-to-end demo on synthetic video: enroll five subjects, identify a probe video, and log a day of visits."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gaitprint.errors import InputError
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.visits import LoggedVisit
from gaitprint.media.overwrite_policy import (
    ANNOTATED_VIDEO,
    DEMO_CLIP,
    DEMO_CLIP_COMMENT,
    HTML_PAGE,
    validate_output_paths,
)
from gaitprint.media.video_writer import write_video
from gaitprint.monitoring.directory_watcher import DirectoryWatcher
from gaitprint.monitoring.session import WatchOptions, WatchSession
from gaitprint.reports.matches import write_match_report
from gaitprint.reports.overlay import render_matches
from gaitprint.reports.timeline import write_timeline
from gaitprint.scoring.results import Match
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.outfit import Palette
from gaitprint.synthetic.recorder import get_segment_path, write_segments
from gaitprint.synthetic.video import Pass, render_video
from gaitprint.utils.files import StrPath

# A subject's index in this list is also the seed of their body model.
_SUBJECT_IDS = [f"synthetic-{letter}" for letter in "abcde"]
_IMPOSTOR_INDEX = len(_SUBJECT_IDS)
_PROBE_SUBJECT_INDICES = (1, _IMPOSTOR_INDEX, 3)
_FRAME_SIZE = (480, 270)
# Added to a subject's seed so that their probe clothing differs from their enrollment clothing.
_PROBE_PALETTE_SEED_OFFSET = 50
_PROBE_SCENE_SEED = 99
_PROBE_HEIGHT_FRACTION = 0.58
_PROBE_GAP_S = 0.3
_DAY_START_TIME = datetime(2026, 3, 27, tzinfo=UTC)
_DAY_VISITS = {
    _DAY_START_TIME + timedelta(hours=hour, minutes=minute): subject_index
    for hour, minute, subject_index in ((7, 42, 1), (8, 55, 3), (11, 20, _IMPOSTOR_INDEX), (13, 5, 0), (18, 31, 1))
}
"""The subject index of the recording at each start time."""
_DAY_CAMERA = "door"
_DAY_FPS = 15


@dataclass(frozen=True)
class DemoResult:
    """Results and output files of `run_demo`.

    Attributes:
        true_subject_ids: ground truth for each item of `matches`; `None` for the impostor.
        visits: the log of the synthetic day.
    """

    matches: list[Match]
    true_subject_ids: list[str | None]
    gallery_path: Path
    report_path: Path
    video_path: Path
    visits: list[LoggedVisit]
    timeline_path: Path


def run_demo(
    output_directory: StrPath, on_status: Callable[[str], None] = lambda message: None, overwrite: bool = False
) -> DemoResult:
    """Run the demo through the standard pipeline; write its clips, gallery, video and pages to `output_directory`."""
    root = Path(output_directory)
    gallery_path = root / "demo.gait"
    report_path = root / "report.html"
    video_path = root / "visitors-annotated.mp4"
    probe_path = root / "visitors.mp4"
    enrollment_paths = {subject_id: root / f"{subject_id}.mp4" for subject_id in _SUBJECT_IDS}
    timeline_path, recordings_directory = root / "timeline.html", root / "recordings"
    segment_paths = [get_segment_path(recordings_directory, _DAY_CAMERA, start_time) for start_time in _DAY_VISITS]
    clip_outputs = [(path, DEMO_CLIP) for path in (*enrollment_paths.values(), probe_path, *segment_paths)]
    other_outputs = [(report_path, HTML_PAGE), (timeline_path, HTML_PAGE), (video_path, ANNOTATED_VIDEO)]
    validate_output_paths([*clip_outputs, *other_outputs], overwrite=overwrite)

    for seed, (subject_id, path) in enumerate(enrollment_paths.items()):
        on_status(f"rendering {subject_id}")
        frames = render_video([Pass(Walker.from_seed(seed), Palette.from_seed(seed))], _FRAME_SIZE, seed=seed)
        write_video(path, frames, comment=DEMO_CLIP_COMMENT)
    on_status("rendering the probe video: two enrolled subjects in different clothing, and one impostor")
    probe_passes = _create_probe_passes()
    write_video(probe_path, render_video(probe_passes, _FRAME_SIZE, seed=_PROBE_SCENE_SEED), comment=DEMO_CLIP_COMMENT)

    with Gallery.open(gallery_path, create=True) as gallery:
        if other_subject_ids := {subject.name for subject in gallery.people()} - set(_SUBJECT_IDS):
            cause = f"contains {len(other_subject_ids)} subject(s) that the demo did not enroll"
            raise InputError(gallery_path, cause, "pass a different --out directory")
        for subject_id, path in enrollment_paths.items():
            on_status(f"enrolling {subject_id}")
            gallery.enroll(subject_id, path)
        on_status("identifying the probe walks")
        matches = gallery.identify(probe_path, provisional=True)
        on_status("writing the report")
        write_match_report(report_path, gallery, matches)
        on_status("recording and watching a synthetic day")
        visits = _watch_synthetic_day(gallery, recordings_directory, on_status)
    write_timeline(timeline_path, visits, UTC, subtitle="A synthetic day")
    render_matches(probe_path, matches, video_path)
    true_subject_ids = [_get_true_subject_id(probe_passes, match.walk.start_s) for match in matches]
    return DemoResult(matches, true_subject_ids, gallery_path, report_path, video_path, visits, timeline_path)


def _watch_synthetic_day(gallery: Gallery, directory: Path, on_status: Callable[[str], None]) -> list[LoggedVisit]:
    """Record `_DAY_VISITS` in `directory` as a motion-triggered recorder would, and return the log that they give."""
    for seed, (start_time, subject_index) in enumerate(_DAY_VISITS.items(), _PROBE_SCENE_SEED):
        crossing = Pass(Walker.from_seed(subject_index), Palette.from_seed(seed), height=_PROBE_HEIGHT_FRACTION)
        frames = render_video([crossing], _FRAME_SIZE, _DAY_FPS, seed=_PROBE_SCENE_SEED)
        write_segments(directory, _DAY_CAMERA, start_time, frames, fps=_DAY_FPS, comment=DEMO_CLIP_COMMENT)
    options = WatchOptions(camera=_DAY_CAMERA, is_single_pass=True)
    with WatchSession(gallery, options, lambda visit: None, lambda error: on_status(str(error))) as session:
        DirectoryWatcher(session, str(directory)).read_backlog()
    return gallery.list_visits()


def _create_probe_passes() -> list[Pass]:
    """Return consecutive passes of the subjects in `_PROBE_SUBJECT_INDICES`; the impostor walks leftward."""
    aspect_ratio = _FRAME_SIZE[0] / _FRAME_SIZE[1]
    passes = []
    start_s = 0.0
    for subject_index in _PROBE_SUBJECT_INDICES:
        palette = Palette.from_seed(_PROBE_PALETTE_SEED_OFFSET + subject_index)
        is_impostor = subject_index == _IMPOSTOR_INDEX
        passes.append(
            Pass(Walker.from_seed(subject_index), palette, start_s, leftward=is_impostor, height=_PROBE_HEIGHT_FRACTION)
        )
        start_s = passes[-1].compute_end_s(aspect_ratio) + _PROBE_GAP_S
    return passes


def _get_true_subject_id(probe_passes: list[Pass], time_s: float) -> str | None:
    """Return the subject of the last of `probe_passes` that starts by `time_s`, or `None` for the impostor."""
    pass_index = max(index for index, probe_pass in enumerate(probe_passes) if probe_pass.start_s <= time_s)
    subject_index = _PROBE_SUBJECT_INDICES[pass_index]
    return None if subject_index == _IMPOSTOR_INDEX else _SUBJECT_IDS[subject_index]
