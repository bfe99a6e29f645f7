"""Extraction and clustering of the walks in a queued clip."""

from dataclasses import dataclass, replace
from pathlib import Path

from gaitprint.clustering.groups import cluster_summaries
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.gallery.gallery import Gallery
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.pipeline import create_walk_finder, iter_track_events
from gaitprint.preprocessing.sequences.builder import RejectedTrack
from gaitprint.web.review import ClipReview


@dataclass(frozen=True)
class ClipAnalysis:
    """The result of reading a clip once.

    Attributes:
        display_options: the speed and rotation with which the clip was read, to which all times and boxes refer.
        rejected_tracks: the tracked people who gave no walk, in order of appearance.
        warnings: all warnings from reading, including one per rejected track.
    """

    walks: list[WalkSummary]
    review: ClipReview
    display_options: Reading
    rejected_tracks: list[RejectedTrack]
    warnings: list[str]


def analyze_clip(path: Path, gallery: Gallery, read_options: Reading) -> ClipAnalysis:
    """Read the clip at `path`, and cluster its walks for a review against `gallery`."""
    method = gallery.network_method
    warnings: list[str] = []
    walks: list[WalkSummary] = []
    rejected_tracks: list[RejectedTrack] = []
    read_options = replace(read_options, note=lambda _, message: warnings.append(message))
    for events in iter_track_events(path, gallery.resolve_read_options(read_options), create_walk_finder):
        walks += (WalkSummary.from_walk(walk, method) for walk in events.walks)
        rejected_tracks += events.rejected_tracks
    return ClipAnalysis(
        walks=walks,
        review=ClipReview(cluster_summaries(walks, method), gallery, read_options.name or path.name),
        display_options=Reading(name=read_options.name, speed=read_options.speed, rotate=read_options.rotate),
        rejected_tracks=sorted(rejected_tracks, key=lambda track: track.start_s),
        warnings=warnings,
    )
