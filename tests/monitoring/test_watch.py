import csv
import os
import shutil
import sys
from datetime import UTC, datetime, timedelta
from functools import cache

import helpers
import pytest

from gaitprint import Gallery, GalleryError, find_walks
from gaitprint.gallery.visit_writer import VisitWriter
from gaitprint.media.video_writer import write_video
from gaitprint.monitoring import camera_reader, directory_watcher, session
from gaitprint.monitoring.directory_watcher import DirectoryWatcher
from gaitprint.monitoring.session import WatchOptions, WatchSession
from gaitprint.preprocessing.options import Reading
from gaitprint.synthetic.recorder import write_segments
from gaitprint.synthetic.video import render_video

START_TIME = datetime(2026, 3, 28, 6, 59, 57, tzinfo=UTC)
FPS = 12
SEGMENT_S = 2
FRAME_SIZE = (256, 128)
CONTRACT_KEYS = {
    "visit_id", "camera", "start_time", "end_time", "source", "start_s", "name", "possibly", "chance", "confirmed",
    "walk_count", "direction",
}  # fmt: skip


@cache
def render_walk():
    """Return six seconds of frames in which one walk spans all three segments."""
    return list(render_video([helpers.make_pass(1, start_s=0.8)], FRAME_SIZE, duration_s=3 * SEGMENT_S, fps=FPS))


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    write_segments(directory / "recordings", "door", START_TIME, render_walk(), SEGMENT_S)
    write_video(directory / "whole.mp4", render_walk())
    with Gallery.open(directory / "site.gait", create=True) as gallery:
        gallery.enroll("p0", helpers.make_walk(0))
    return directory


@pytest.fixture(scope="module")
def whole_walk(template_directory):
    (walk,) = find_walks(template_directory / "whole.mp4")
    assert walk.start_s < SEGMENT_S < 2 * SEGMENT_S < walk.end_s
    return walk


class Site:
    """A gallery and a recorder's directory with three segments."""

    def __init__(self, root, run_cli):
        self.root, self.run_cli = root, run_cli
        self.gallery_path, self.directory = root / "site.gait", root / "recordings"
        self.segments = sorted(self.directory.rglob("*.mp4"))

    def watch(self, *arguments, exit_code=0):
        return self.run_cli(
            "watch", self.gallery_path, self.directory, "--once", "--json", *arguments, exit_code=exit_code
        )

    def list_visits(self, *arguments):
        return self.run_cli("visits", self.gallery_path, "--json", *arguments).records


@pytest.fixture
def site(template_directory, tmp_path, run_cli, monkeypatch):
    monkeypatch.setattr(directory_watcher, "_MIN_SETTLE_S", 0.05)
    return Site(shutil.copytree(template_directory, tmp_path / "site"), run_cli)


@pytest.fixture
def follower(site, monkeypatch):
    """Yield a watcher that is polled by hand, and the list of the visits, errors and warnings that it reports."""
    monkeypatch.setattr(camera_reader, "_MAX_ARCHIVE_DELAY_S", 0)
    monkeypatch.setattr(session, "_RETRY_INTERVAL_S", 0)
    events = []
    options = WatchOptions(read_options=Reading(note=lambda _, message: events.append(message)))
    with (
        Gallery.open(site.gallery_path) as gallery,
        WatchSession(gallery, options, events.append, events.append) as own,
    ):
        yield DirectoryWatcher(own, str(site.directory)), events


def assert_covers_walk(record, walk):
    start_s, end_s = (
        (datetime.fromisoformat(record[key]) - START_TIME).total_seconds() for key in ("start_time", "end_time")
    )
    assert (start_s, end_s) == pytest.approx((walk.start_s, walk.end_s), abs=0.6)
    assert record["walk_count"] == 1


@pytest.mark.slow
def test_segments_give_visit_of_whole_clip_once(site, whole_walk):
    (site.segments[0].parent / "snapshot.jpg").write_text("not a video")
    (record,) = site.watch("--timezone", "Europe/Berlin").records
    assert record.keys() >= CONTRACT_KEYS
    assert_covers_walk(record, whole_walk)
    assert (record["camera"], record["source"], record["start_time"][-6:]) == ("door", str(site.segments[0]), "+01:00")
    assert record["start_s"] == pytest.approx(whole_walk.start_s, abs=0.2)
    repeated = site.watch()
    assert (repeated.stdout, repeated.stderr) == ("", "")
    assert site.list_visits("--timezone", "Europe/Berlin") == [record]

    site.directory = shutil.copytree(site.directory, site.root / "new disk", copy_function=shutil.copyfile)
    assert site.watch().records == []
    with Gallery.open(site.gallery_path) as gallery:
        clips = gallery.get_visit_clips(record["visit_id"])
    assert [clip.path for clip in clips] == sorted(site.directory.rglob("*.mp4"))


@pytest.mark.slow
@pytest.mark.parametrize("late_index", [0, 1, 2])
def test_late_segment_updates_visit_and_keeps_confirmation(site, whole_walk, late_index):
    site.segments[late_index].rename(site.root / "late")
    visit_id = site.watch().records[-1]["visit_id"]
    site.run_cli("confirm", site.gallery_path, visit_id, "ada")
    (site.root / "late").rename(site.segments[late_index])
    (record,) = site.watch().records
    assert (record["visit_id"], record["name"], record["confirmed"]) == (visit_id, "ada", True)
    assert_covers_walk(record, whole_walk)
    assert site.list_visits() == [record]


@pytest.mark.slow
def test_visit_is_repeated_under_same_id_after_crash(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(WatchSession, "save_checkpoint", lambda _: None)
        first_records = site.watch().records
    assert site.watch().records == first_records == site.list_visits()


@pytest.mark.slow
def test_simultaneous_people_remain_two_visits_when_read_again(site):
    passes = (
        helpers.make_pass(3, height=0.45, floor=0.95),
        helpers.make_pass(4, height=0.36, floor=0.46, leftward=False),
    )
    shutil.rmtree(site.directory)
    frames = render_video(passes, helpers.FRAME_SIZE, duration_s=6, fps=FPS)
    last_path = write_segments(site.directory, "door", START_TIME, frames, segment_s=4)[-1]
    last_path.rename(site.root / "late")
    first_directions = {record["visit_id"]: record["direction"] for record in site.watch().records}
    (site.root / "late").rename(last_path)
    site.watch()
    assert {record["visit_id"]: record["direction"] for record in site.list_visits()} == first_directions
    assert sorted(first_directions.values()) == ["left", "right"]


def test_person_without_usable_walk_is_visit_with_reason(site):
    shutil.rmtree(site.directory)
    frames = render_video([helpers.make_pass(1, height=0.9, floor=1.15)], FRAME_SIZE, fps=FPS)
    write_segments(site.directory, "door", START_TIME, frames)
    (record,) = site.watch().records
    assert (record["name"], record["walk_count"]) == (None, 0)
    assert "frame edge" in record["reason"]


@pytest.mark.slow
def test_change_of_frame_size_starts_new_stream(site):
    for path in site.segments[1:]:
        path.unlink()
    frames = render_video([helpers.make_pass(2)], helpers.FRAME_SIZE, fps=FPS)
    (path,) = write_segments(site.directory, "door", START_TIME + timedelta(seconds=SEGMENT_S), frames)
    *earlier_records, record = site.watch().records
    assert (record["source"], record["walk_count"]) == (str(path), 1)
    assert [earlier["walk_count"] for earlier in earlier_records] in ([], [0])
    assert site.watch().records == []


@pytest.mark.slow
def test_untimed_copies_with_equal_modification_time_are_separate_visits(site):
    shutil.rmtree(site.directory)
    site.directory.mkdir()
    for name in ("a.mp4", "b.mp4"):
        shutil.copy2(site.root / "whole.mp4", site.directory / name)
    result = site.watch()
    assert [record["camera"] for record in site.list_visits()] == ["recordings"] * 2
    assert result.stderr.count("modification time") == 1
    site.directory = site.directory.rename(site.root / "moved")
    assert site.watch().records == []


def test_damaged_files_get_one_line_each_and_are_read_once_repaired(site, whole_walk):
    content = site.segments[1].read_bytes()
    site.segments[1].write_bytes(content[:40])
    site.segments[2].with_name("30.00.mp4").symlink_to("deleted")
    # A file that is younger than `_MIN_SETTLE_S` is deferred to the second poll, which changes the order of the errors.
    os.utime(site.segments[1], (START_TIME.timestamp(),) * 2)
    errors = site.watch(exit_code=1).stderr.splitlines()
    assert len(errors) == 2 and str(site.segments[1]) in errors[0] and "deleted" in errors[1]
    site.segments[2].with_name("30.00.mp4").unlink()
    assert site.watch().stderr == ""
    site.segments[1].write_bytes(content)
    site.watch()
    (record,) = site.list_visits()
    assert_covers_walk(record, whole_walk)


@pytest.mark.slow
def test_camera_option_selects_among_several_and_names_one(site):
    site.segments[0].parent.with_name("garden").mkdir()
    shutil.copy(site.root / "whole.mp4", garden_path := site.segments[0].parent.with_name("garden") / "00.00.mp4")
    assert "door, garden" in site.watch("--camera", "yard", exit_code=2).stderr
    assert [record["camera"] for record in site.watch("--camera", "garden").records] == ["garden"]
    garden_path.unlink()
    assert [record["camera"] for record in site.watch("--camera", "porch").records] == ["porch"]


def test_follower_waits_for_complete_file_and_survives_outages(site, follower, whole_walk, monkeypatch):
    watcher, events = follower
    contents = [path.read_bytes() for path in site.segments]
    for path in site.segments:
        path.write_bytes(contents[0][:100])
    watcher.read_backlog()
    watcher.poll_once()
    assert events == []
    assert "already watching" in site.watch(exit_code=1).stderr
    assert "already watching camera door" in site.watch("--camera", "door", exit_code=1).stderr

    site.directory.rename(site.root / "unmounted")
    watcher.poll_once()
    watcher.poll_once()
    assert len(events) == 1 and "unmounted" in events.pop()
    (site.root / "unmounted").rename(site.directory)

    failures = [GalleryError("site.gait", "the disk is full", "free disk space")] * 3
    write_visit = VisitWriter.write_visit

    def write_after_failures(*arguments):
        if failures:
            raise failures.pop()
        return write_visit(*arguments)

    monkeypatch.setattr(VisitWriter, "write_visit", write_after_failures)
    for path, content in zip(site.segments, contents, strict=True):
        path.write_bytes(content)
    watcher.poll_once()
    error, visit = events
    assert (error.fault, visit.walk_count) == ("the disk is full", 1)
    assert_covers_walk(*site.list_visits(), whole_walk)

    site.segments[0].rename(site.segments[0].with_suffix(".mov"))
    watcher.poll_once()
    assert len(events) == 2


def test_follower_reports_deleted_pending_file_but_not_renamed_one(site, follower):
    watcher, events = follower
    temporary_path = site.segments[0].rename(site.segments[0].with_suffix(".part.mp4"))
    for path in (temporary_path, *site.segments[1:]):
        path.write_bytes(path.name.encode())
    watcher.read_backlog()
    temporary_path.rename(site.segments[0]).write_bytes(bytes(100))
    site.segments[1].unlink()
    watcher.poll_once()
    assert [(error.source, error.fault) for error in events] == [
        (str(site.segments[1]), "was deleted before it was read")
    ]


def test_standard_input_is_logged_at_present_time(site, monkeypatch):
    with (site.root / "whole.mp4").open() as video:
        monkeypatch.setattr(sys, "stdin", video)
        (record,) = site.run_cli("watch", site.gallery_path, "-", "--camera", "hall", "--json").records
    assert (record["camera"], record["source"], record["walk_count"]) == ("hall", "-", 1)
    assert abs(datetime.fromisoformat(record["start_time"]) - datetime.now(UTC)) < timedelta(minutes=10)


def test_visits_command_exports_and_deletes(site):
    (record,) = site.watch().records
    name = "=<b>ada</b>"
    assert "1 walk(s) enrolled" in site.run_cli("confirm", site.gallery_path, record["visit_id"], name).stderr
    site.run_cli("confirm", site.gallery_path, record["visit_id"], exit_code=2)
    assert site.list_visits("--unknown") == site.list_visits("--until", "2026-03-28T07:59", "--timezone", "CET") == []
    for _ in range(2):
        site.list_visits("--name", name, "--csv", site.root / "log.csv", "--report", site.root / "log.html")
    with (site.root / "log.csv").open(encoding="utf-8-sig") as table:
        assert [row["name"] for row in csv.DictReader(table)] == [f"'{name}"]
    page = (site.root / "log.html").read_text()
    assert "=&lt;b&gt;ada" in page and name not in page

    site.watch("--retention-days", 0)
    with Gallery.open(site.gallery_path) as gallery:
        assert gallery.load_visit_walks(record["visit_id"]) == []
    assert len(site.list_visits("--delete")) == 1
    assert site.watch().records == site.list_visits() == []
