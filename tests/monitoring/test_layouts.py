from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitprint import UsageError
from gaitprint.gallery.recordings import FileState
from gaitprint.media.video_probe import VideoInfo
from gaitprint.monitoring.layouts import RecorderLayout, validate_time_format
from gaitprint.utils.clock_times import parse_clock_time

BERLIN = ZoneInfo("Europe/Berlin")
COPY_TIME = datetime(2027, 1, 1, tzinfo=UTC)
TEN_SECONDS = VideoInfo(duration_s=10, creation_time=None, is_finalized=True)


def make_layout(time_format=None, directory="/srv/20250101-120000/recordings"):
    warnings = []
    return RecorderLayout(directory, time_format, BERLIN, warnings.append), warnings


def read_start_time(layout, path, modified=COPY_TIME, info=TEN_SECONDS):
    start_time = layout.get_start_time(FileState(path, 1, round(modified.timestamp() * 1e9)), lambda: info)
    return datetime.fromtimestamp(start_time.timestamp, UTC)


@pytest.mark.parametrize(
    ("path", "camera"),
    [
        ("2026-03-28/05/door/59.55.mp4", "door"),
        ("2026-03/28/06/door/59.55.mp4", "door"),
        ("2026-03-28/002/dav/06/06.59.55-07.00.10[M][0@0][0].dav", "ch002"),
        ("2026-03-28/event12-06:59:55.mkv", ""),
        ("2-17-20260328065955.mkv", "2"),
        ("192.168.0.64_01_20260328065955939_MOTION.mp4", "192.168.0.64_01"),
        ("clip_01_20260328065955.mp4", ""),
        ("yard/2026-03-28_06-59-55-123456.mp4", "yard"),
        ("20260328065955.mp4", ""),
        ("2026-03-28_06-59-55.mkv", ""),
        ("2026-03-28T05:59:55Z.ts", ""),
        ("2026-03-28T075955+0200.ts", ""),
        ("20260328015955-0400.mp4", ""),
        ("20260328065955-0001.mp4", ""),
        ("2026/03/28/065955.mp4", ""),
        ("ch01_20260328_065955.mp4", "ch01"),
        ("NVR_ch2_main_20260328065955_20260328070955.dav", "ch2"),
        ("17-20260328065955.mkv", ""),
        ("VID_20260328_065955.mp4", ""),
        ("2026-03-28 at 06.59.55 AM.mov", ""),
        ("back_door-2026-03-28-06-59-55.mp4", "back_door"),
        ("door-2/2026-03-28/20260328-065955.mp4", "door-2"),
    ],
)
def test_layout_gives_camera_and_start_time(path, camera):
    layout, warnings = make_layout()
    assert read_start_time(layout, path) == datetime(2026, 3, 28, 5, 59, 55, tzinfo=UTC)
    assert (layout.get_camera_label(path), warnings) == (camera, [])


def test_frigate_layout_is_recognized_from_within():
    layout, _ = make_layout(directory="/media/2026-03-28/05/door")
    assert (read_start_time(layout, "59.55.mp4").hour, layout.get_camera_label("59.55.mp4")) == (5, "door")


@pytest.mark.parametrize("time_format", ["%d.%m.%y/take-%H%M%S.mp4", "%d.%m.%y/take-%H%M%S"])
def test_time_format_applies_to_relative_path(time_format):
    layout, _ = make_layout(time_format)
    path = "yard/28.03.26/take-065955.mp4"
    assert read_start_time(layout, path) == datetime(2026, 3, 28, 6, 59, 55, tzinfo=BERLIN)
    assert layout.get_camera_label(path) == "yard"


@pytest.mark.parametrize("time_format", ["%H%M%S", "%Y%m%d", "%Y%m%d%H%Q", "%Y%m%d/%Y%m%d%H"])
def test_invalid_time_format_is_refused(time_format):
    with pytest.raises(UsageError, match="--time-format"):
        validate_time_format(time_format)


def test_untimed_name_uses_creation_time_then_modification_time():
    layout, warnings = make_layout()
    created = datetime(2026, 3, 28, tzinfo=UTC)
    assert read_start_time(layout, "a.mp4", info=VideoInfo(10, created.timestamp(), True)) == created
    assert warnings == []
    for path in ("b.mp4", "20260230120000.mp4"):
        assert read_start_time(layout, path) == COPY_TIME - timedelta(seconds=10)
    assert len(warnings) == 1


@given(
    st.sampled_from([datetime(2026, 3, 29, tzinfo=UTC), datetime(2026, 10, 25, tzinfo=UTC)]), st.integers(-3600, 9000)
)
def test_local_names_give_true_time_across_daylight_saving_change(midnight, offset_s):
    start_time = midnight + timedelta(seconds=offset_s)
    path = f"{start_time.astimezone(BERLIN):%Y%m%d%H%M%S}.mp4"
    assert read_start_time(make_layout()[0], path, modified=start_time + timedelta(seconds=10)) == start_time


def test_repeated_hour_without_metadata_follows_order_of_arrival():
    layout, _ = make_layout()
    start_times = [datetime(2026, 10, 24, 23, 50, tzinfo=UTC) + timedelta(minutes=25 * index) for index in range(7)]
    paths = [f"{start_time.astimezone(BERLIN):%Y%m%d%H%M%S}.mp4" for start_time in start_times]
    assert [read_start_time(layout, path) for path in paths] == start_times


def test_skipped_hour_continues_earlier_offset_with_warning():
    layout, warnings = make_layout()
    before, skipped = (read_start_time(layout, f"20260329{clock}.mp4") for clock in ("015955", "020005"))
    assert (skipped - before, len(warnings)) == (timedelta(seconds=10), 1)


def test_parse_clock_time_accepts_local_and_relative_times():
    assert parse_clock_time("2026-03-29T12:00", BERLIN) == parse_clock_time("2026-03-29T10:00Z", BERLIN)
    assert (datetime.now(UTC) - parse_clock_time("2h")).total_seconds() == pytest.approx(7200, abs=60)
    assert parse_clock_time("yesterday", UTC) + timedelta(1) == parse_clock_time("today", UTC)
    with pytest.raises(UsageError, match="not a valid time"):
        parse_clock_time("28/03/2026")
