from contextlib import closing

import av
import numpy as np
import pytest

from gaitprint import Reading
from gaitprint.core.track import Track
from gaitprint.reports.excerpts import ExcerptPart, write_excerpt
from gaitprint.reports.overlay import read_display_frames

FPS = 10
DURATION_S = 20


@pytest.fixture(params=["mp4", "ts", "avi"])
def ramp_video(tmp_path, request):
    """Return a video with a keyframe every second, whose gray level is its frame index."""
    path = tmp_path / f"ramp.{request.param}"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, width=64, height=48, options={"g": str(FPS), "crf": "5"})
        for index in range(FPS * DURATION_S):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), index, np.uint8))))
        container.mux(stream.encode())
    return path


def read_levels(path, **options):
    with closing(read_display_frames(path, Reading(), **options)) as frames:
        return {frame.time_s: int(np.median(frame.image)) for frame in frames}


def test_skipping_leading_frames_keeps_times_and_content(ramp_video):
    all_levels, late_levels = read_levels(ramp_video), read_levels(ramp_video, skip_until_s=15)
    assert late_levels == {time_s: level for time_s, level in all_levels.items() if time_s >= min(late_levels)}
    assert min(late_levels) <= 15
    assert min(late_levels) > 10 or ramp_video.suffix == ".avi"


def test_excerpt_concatenates_padded_parts(ramp_video, tmp_path):
    parts = [ExcerptPart(ramp_video, start_s, start_s + 1, []) for start_s in (15.05, 2.05)]
    write_excerpt(tmp_path / "excerpt.mp4", parts, Reading())
    levels = list(read_levels(tmp_path / "excerpt.mp4").values())
    assert levels == pytest.approx([*range(146, 166), *range(16, 36)], abs=6)


def test_track_route_is_bounded_and_covers_a_long_presence():
    track = Track(1)
    for time_s in np.arange(0, 3600, 0.2):
        track.record_detection(time_s, np.zeros(4), is_truncated=False)
    times_s = [time_s for time_s, _ in track.route]
    assert len(times_s) <= 200
    assert np.diff([0, *times_s, 3600]).max() < 180
