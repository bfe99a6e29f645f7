"""The page in Chromium, at desktop and phone width. One module, so that all tests share one browser."""

import re
import shutil
from dataclasses import replace
from datetime import datetime, timedelta

import av
import helpers
import pytest
from page_helpers import (
    STRANGER_INDEX,
    assert_groups,
    assert_playing,
    click_button,
    confirm_dialog,
    enroll_group,
    get_card,
    get_checkbox,
    get_group,
    hold_requests,
    open_page,
    submit_name,
    transcode_clip,
    upload_clip,
)
from playwright.sync_api import expect
from server_helpers import MAX_UPLOAD_MB, run_server_thread
from visit_helpers import log_visit

import gaitprint
from gaitprint.media.video_writer import write_video
from gaitprint.synthetic.video import render_video

pytestmark = pytest.mark.slow
phone_only = pytest.mark.parametrize("viewport_width", [390])

MARKUP_NAME = '<script>alert(1)</script> "O\'Neil" 步态'
LONG_NAME = "Bartholomew" * 8
STRANGER_WALK = (STRANGER_INDEX, 0)
VISIT_TIME = datetime(2026, 3, 2, 7, 15).astimezone()


def enroll_subject(gallery, name, subject_index, take_indices=(0,)):
    gallery.enroll(name, [helpers.make_walk(subject_index, take_index) for take_index in take_indices], insist=True)


def open_subject(page, name):
    page.locator("#subject-list").get_by_role("button", name=name).first.click()
    expect(page.locator("#subject-title")).to_have_text(name)
    return page.locator("#subject-dialog")


@pytest.fixture(scope="module")
def avi_content(clips, tmp_path_factory):
    """Return a clip in a format that browsers cannot play."""
    return transcode_clip(clips["p0"], tmp_path_factory.mktemp("avi") / "old.avi", "mpeg4").read_bytes()


@pytest.fixture(scope="module")
def logged_walks(clips):
    return list(gaitprint.find_walks(clips["p1"]))


# Names and undo


def test_walk_gets_its_own_name_and_undo_reverts_one_step(page, server, analyzer):
    analyzer.set_clusters("hall.mp4", [STRANGER_WALK, (0, 0), (0, 1), (0, 2)])
    card = upload_clip(page, "hall.mp4")
    get_checkbox(card, 1).check()
    enroll_group(card, 2, "Wendy")
    assert_groups(card, {"Wendy": [1, 2, 3, 4]})
    get_checkbox(card, 1).check()
    enroll_group(card, 1, "Paul")
    assert_groups(card, {"1. Paul": [1], "2. Wendy": [2, 3, 4]})
    assert server.get_walk_counts() == {"Paul": 1, "Wendy": 3}

    card.get_by_role("button", name="Undo").dblclick()
    assert_groups(card, {"Wendy": [1, 2, 3, 4]})
    assert server.get_walk_counts() == {"Wendy": 4}
    click_button(card, "Undo")
    expect(card.get_by_role("button", name="Undo")).to_be_hidden()
    assert server.get_walk_counts() == {}


def test_enrolled_clip_offers_no_undo_when_uploaded_again(page, server, analyzer):
    analyzer.set_clusters("ada.mp4", [(0, 0)])
    enroll_group(upload_clip(page, "ada.mp4"), 1, "Ada")
    click_button(page, "Dismiss ada.mp4")
    confirm_dialog(page)
    expect(page.locator(".clip")).to_have_count(0)
    card = upload_clip(page, "ada.mp4")
    expect(card).to_contain_text("1 walk enrolled as Ada")
    expect(card.get_by_role("button", name="Undo")).to_be_hidden()
    assert server.get_walk_counts() == {"Ada": 1}


def test_double_click_on_add_enrolls_one_walk(page, server, analyzer, served_gallery):
    enroll_subject(served_gallery, "Ada", 0)
    analyzer.set_clusters("ada.mp4", [(0, 2)])
    card = upload_clip(page, "ada.mp4")
    expect(card).to_contain_text("Matches Ada.")
    card.get_by_role("button", name="Add to Ada").hover()
    for click_count in (1, 2):  # the second click arrives after the first has changed the buttons
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        expect(card.get_by_role("button", name="Add to Ada")).to_be_hidden()
    page.wait_for_function("() => !document.querySelector('[aria-busy]')")
    expect(card.locator(".undo-bar")).to_contain_text("1 walk enrolled as Ada")
    assert server.get_walk_counts() == {"Ada": 2}


def test_override_of_warning_uses_current_name(page, server, analyzer, served_gallery):
    enroll_subject(served_gallery, "Ada", 0)
    analyzer.set_clusters("other.mp4", [STRANGER_WALK])
    card = upload_clip(page, "other.mp4")
    expect(card).to_contain_text("Matches nobody who is enrolled.")
    submit_name(card, "ada")
    expect(card).to_contain_text("Not enrolled: ada: differs from the enrolled Ada")
    card.get_by_role("combobox").first.fill("Ada Smith")
    click_button(card, "Go on anyway")
    assert_groups(card, {"Ada Smith": [1]})
    assert server.get_walk_counts() == {"Ada": 1, "Ada Smith": 1}


def test_group_joined_by_clothing_splits_by_name(page, analyzer, served_gallery):
    enroll_subject(served_gallery, "Ada", 0)
    analyzer.set_clusters("hall.mp4", [(0, 2), (0, 3), (STRANGER_INDEX, 2)])
    card = upload_clip(page, "hall.mp4")
    assert_groups(card, {"1. Ada": [1, 2], "2. unknown": [3]})
    expect(get_group(card, 3)).to_contain_text("Was grouped with Ada")
    enroll_subject(served_gallery, "Bo", STRANGER_INDEX)
    assert_groups(card, {"1. Ada": [1, 2], "2. Bo": [3]})


def test_unchecked_walk_stays_out_after_reload(page, server, analyzer):
    analyzer.set_clusters("hall.mp4", [(0, 0), (0, 1), (0, 2)])
    card = upload_clip(page, "hall.mp4")
    with page.expect_response(re.compile("/selection")):
        get_checkbox(card, 2).uncheck()
    page.reload()
    expect(get_checkbox(card, 1)).to_be_checked()
    expect(get_checkbox(card, 2)).not_to_be_checked()
    enroll_group(card, 1, "Ada")
    assert_groups(card, {"1. Ada": [1, 3], "2. unknown": [2]})
    assert server.get_walk_counts() == {"Ada": 2}


def test_subject_in_two_clusters_gets_one_lane(page, analyzer):
    analyzer.set_clusters("hall.mp4", [(0, 0)], [STRANGER_WALK], [(0, 1)])
    card = upload_clip(page, "hall.mp4")
    enroll_group(card, 1, "Cleo")
    assert_groups(card, {"1. Cleo": [1, 3], "2. unknown": [2]})
    expect(card).to_contain_text("2 people")
    get_checkbox(card, 3).check()
    click_button(get_group(card, 3), "Not Cleo")
    assert_groups(card, {"1. Cleo": [1], "2. unknown": [2], "3. unknown": [3]})


@phone_only
def test_partly_enrolled_group_checks_no_walk_and_adds_all(page, server, analyzer):
    analyzer.set_clusters("hall.mp4", [(0, 0)], [(0, 1), (0, 2)])
    card = upload_clip(page, "hall.mp4")
    enroll_group(card, 1, "Cleo")
    submit_name(card, "Paul")
    expect(card).to_contain_text("Tick at least one walk")
    click_button(card, "Add to Cleo")
    expect(card.locator(".undo-bar")).to_contain_text("2 walks enrolled as Cleo")
    assert server.get_walk_counts() == {"Cleo": 3}


def test_name_of_simultaneous_person_is_refused(page, server, analyzer):
    analyzer.set_clusters("campus.mp4", [(0, 0)], [(1, 0)], walk_interval_s=1)
    card = upload_clip(page, "campus.mp4")
    enroll_group(card, 1, "Ada")
    submit_name(get_group(card, 2), "Ada")
    expect(card.get_by_text("walks 1 and 2 are in view at the same time")).to_be_in_viewport()
    assert server.get_walk_counts() == {"Ada": 1}


def test_enrollment_shows_busy_state_and_keeps_focus(page, server, analyzer):
    analyzer.set_clusters("hall.mp4", [(0, 0)], [(1, 0)])
    card = upload_clip(page, "hall.mp4")
    next_field = get_group(card, 2).get_by_role("combobox")
    with hold_requests(page, re.compile("/name")):
        get_group(card, 1).get_by_role("combobox").fill("Ada")
        click_button(get_group(card, 1), "Enrol")
        expect(get_group(card, 1).locator("form")).to_have_attribute("aria-busy", "true")
        next_field.click()
        page.keyboard.type("Bo King")
        page.keyboard.press("Home")
    assert_groups(card, {"1. Ada": [1], "2. unknown": [2]})
    expect(page.locator("#subject-list b")).to_have_text(["Ada"])
    page.keyboard.type("Dr ")
    expect(next_field).to_have_value("Dr Bo King")


# People


def test_removing_only_listed_walk_keeps_walk_added_elsewhere(page, server, served_gallery):
    enroll_subject(served_gallery, "Ada", 0)
    dialog = open_subject(page, "Ada")
    click_button(dialog, "Remove walk")
    enroll_subject(served_gallery, "Ada", 0, [1])
    confirm_dialog(page)
    expect(dialog.locator("figcaption")).to_have_text([re.compile(r"no\. \d+person0-take10:00–0:02going left")])  # noqa: RUF001
    assert server.get_walk_counts() == {"Ada": 1}


def test_forget_keeps_clip_with_only_a_near_match(page, analyzer, served_gallery):
    enroll_subject(served_gallery, LONG_NAME, 0, [0])
    enroll_subject(served_gallery, f"{LONG_NAME} twin", 0, [1])
    analyzer.set_clusters("near.mp4", [(0, 2)], [STRANGER_WALK])
    card = upload_clip(page, "near.mp4")
    lane_title = card.locator(".lane > span").first
    expect(lane_title).to_contain_text(f"1. possibly {LONG_NAME}")
    assert lane_title.evaluate("(element) => element.scrollWidth <= element.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert "--" not in card.inner_text()

    name = lane_title.inner_text().removeprefix("1. possibly ")
    analyzer.set_clusters("enrolled.mp4", [(0, int(name != LONG_NAME))])
    upload_clip(page, "enrolled.mp4")
    click_button(open_subject(page, name), "Forget this person")
    confirm_dialog(page)
    expect(page.locator(".clip h2")).to_have_text(["near.mp4"])


@phone_only
def test_rename_is_undone_and_join_asks_first(page, server, served_gallery):
    for subject_index, name in enumerate(("Ada", "Bo")):
        enroll_subject(served_gallery, name, subject_index)
    submit_name(open_subject(page, "Ada"), MARKUP_NAME)
    expect(page.locator("#subject-list b")).to_have_text([MARKUP_NAME, "Bo"])
    click_button(page.locator("#people"), "Undo")
    submit_name(open_subject(page, "Ada"), "Bo")
    expect(page.locator("#confirm-question")).to_contain_text("Make Ada and Bo one person")
    assert server.get_walk_counts() == {"Ada": 1, "Bo": 1}
    confirm_dialog(page)
    expect(page.locator("#subject-list button")).to_have_text(["Bo 2 walks"])


# Playback


def test_stopped_server_is_reported_in_viewport(browser_tab, analyzer, served_gallery, tmp_path, viewport_width):
    analyzer.set_clusters("hall.mp4", *([(index, 0)] for index in range(4)))
    with run_server_thread(served_gallery, tmp_path) as server, open_page(browser_tab, server, viewport_width) as page:
        card = upload_clip(page, "hall.mp4")
        server.stop()
        click_button(card, "Play walk 4")
        expect(page.locator("#player [role=alert]")).to_contain_text("The server has stopped")
        expect(page.locator("#player [role=alert]")).to_be_in_viewport()
        page.keyboard.press("Escape")
        expect(page.locator("#server-error")).to_contain_text("The server has stopped")
        expect(page.locator("#server-error")).to_be_in_viewport()


def test_closed_conversion_does_not_replace_next_clip(page, analyzer, clips, avi_content):
    for filename, content in (("old.avi", avi_content), ("new.mp4", clips["p1"].read_bytes())):
        analyzer.set_clusters(filename, [(0, 0)])
        upload_clip(page, filename, content)
    with hold_requests(page, re.compile(r"/walks/1/video")):
        click_button(get_card(page, "old.avi"), "Play walk 1")
        expect(page.locator("#player")).to_have_attribute("aria-busy", "true")
        page.keyboard.press("Escape")
        with page.expect_event("requestfinished", lambda request: "/original" in request.url):
            click_button(get_card(page, "new.mp4"), "Play walk 1")
    assert_playing(page)
    expect(page.locator("#player video")).to_have_attribute("src", re.compile("/original"))
    expect(page.locator("#player h2")).to_contain_text("new.mp4")

    page.keyboard.press("Escape")
    click_button(get_card(page, "old.avi"), "Play walk 1")
    assert_playing(page)


@phone_only
def test_player_keeps_scroll_position_and_people_are_one_link_away(page, analyzer, clips):
    analyzer.set_clusters("hall.mp4", *([(index, 0)] for index in range(4)))
    card = upload_clip(page, "hall.mp4", clips["p0"].read_bytes())
    get_checkbox(card, 4).focus()
    last_bar = card.locator(".bars > *").last
    last_bar.scroll_into_view_if_needed()
    scroll_y = page.evaluate("scrollY")
    last_bar.click()
    expect(page.locator("#player h2")).to_contain_text("walk 4")
    page.keyboard.press("Escape")
    expect(page.locator("#player")).to_be_hidden()
    assert page.evaluate("scrollY") == scroll_y
    page.get_by_role("link", name="People").click()
    expect(page.locator("#no-subjects")).to_be_in_viewport()


@pytest.fixture(scope="module")
def truncated_content(tmp_path_factory):
    """Return a clip of one person whose feet are outside the frame, and who therefore gives no walk."""
    path = tmp_path_factory.mktemp("truncated") / "counter.mp4"
    return helpers.write_synthetic_video(path, helpers.make_pass(0, height=0.9, floor=1.1)).read_bytes()


def test_person_without_walk_is_shown_and_played(page, truncated_content):
    card = upload_clip(page, "counter.mp4", truncated_content)
    expect(card.get_by_text("1 person gave no walk")).to_be_visible()
    expect(card.locator(".rejections figure")).to_contain_text("truncated by the frame edge")
    expect(card.locator(".rejections .marked img")).to_be_visible()
    expect(card).not_to_contain_text("(x ")
    click_button(card, "Play the person")
    expect(page.locator("#player .bounding-box")).to_be_visible()


@phone_only
def test_speed_and_rotation_apply_to_walks_playback_and_annotated_video(page, tmp_path):
    frames = render_video([helpers.make_pass(0)], helpers.FRAME_SIZE, duration_s=3.5)
    write_video(tmp_path / "sideways.mp4", (frame.rotate_clockwise(270) for frame in frames))
    card = upload_clip(page, "sideways.mp4", (tmp_path / "sideways.mp4").read_bytes())
    expect(card.locator(".walk-group")).to_have_count(0)
    assert "--" not in card.inner_text()
    card.get_by_label("Rotate").select_option("90")
    card.get_by_label("Speed").fill("1.1")
    click_button(card, "Look again")
    expect(card.locator(".walk-group .marked")).to_be_visible()
    click_button(card, "Play walk 1")
    assert_playing(page)
    page.keyboard.press("Escape")
    card.get_by_role("button", name="Make a video").press("Enter")
    expect(card.get_by_role("button", name="Play the video")).to_be_focused()
    page.keyboard.press("Enter")
    assert_playing(page)


@phone_only
def test_group_report_plays_walk_from_timeline(browser_tab, run_cli, clips, tmp_path, viewport_width):
    run_cli("group", clips["p0"], "--report", tmp_path / "report.html")
    browser_tab.set_viewport_size({"width": viewport_width, "height": 360})
    browser_tab.goto((tmp_path / "report.html").as_uri())
    browser_tab.locator(".bars > *").last.click()
    expect(browser_tab.locator("#player .bounding-box")).to_be_visible()
    browser_tab.keyboard.press("Escape")
    assert browser_tab.evaluate("scrollY") == 0


@pytest.mark.parametrize(("suffix", "first_timestamp_s"), [("mp4", 0), ("mp4", 100), ("mkv", 100)])
def test_visit_timeline_plays_from_start_of_visit(browser_tab, run_cli, clips, tmp_path, suffix, first_timestamp_s):
    clip = tmp_path / f"cut.{suffix}"
    with av.open(clips["p1"]) as source, av.open(clip, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux(video=0)):
            offset = int(first_timestamp_s / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
            target.mux(packet)
    walk = helpers.make_walk(1)
    walk = replace(walk, times_s=walk.times_s + 3)
    with gaitprint.Gallery.open(tmp_path / "site.gait", create=True) as gallery:
        log_visit(gallery, [walk], VISIT_TIME, path=clip)
    run_cli("visits", gallery.path, "--report", tmp_path / "timeline.html")
    browser_tab.goto((tmp_path / "timeline.html").as_uri())
    browser_tab.evaluate("addEventListener('playing', ({ target }) => (window.startS ??= target.currentTime), true)")
    browser_tab.get_by_role("link", name="play").click()
    played_from_s = browser_tab.wait_for_function("() => window.startS").json_value()
    assert played_from_s - first_timestamp_s == pytest.approx(walk.start_s, abs=0.5)


# Uploads


@phone_only
def test_uploads_get_distinct_titles_and_failures_are_dismissed(page, server, analyzer, tmp_path):
    analyzer.set_clusters("a.mp4", [(0, 0)])
    for name in ("monday/a.mp4", "tuesday/a.mp4", "junk.mp4", "Thumbs.db"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("junk")
    (tmp_path / "large.mp4").write_bytes(bytes((MAX_UPLOAD_MB << 20) + 1))
    page.set_input_files("#directory-input", tmp_path)
    expect(page.locator("#drop-error")).to_contain_text("1 file")
    expect(page.locator(".clip h2")).to_have_text(["large.mp4", "junk.mp4", "a.mp4 (2)", "a.mp4"])
    expect(get_card(page, "junk.mp4")).to_contain_text(re.compile("not a video.*; upload a complete video."))
    expect(page.get_by_role("button", name="Dismiss large.mp4")).to_be_visible()
    click_button(page, "Dismiss all")
    confirm_dialog(page)
    expect(page.locator(".clip")).to_have_count(0)
    assert server.list_stored_files() == []


@phone_only
def test_recording_survives_double_click_and_escape(page, server):
    click_button(page, "Record with the camera")
    page.get_by_role("button", name="Start recording").dblclick()
    for _ in range(2):
        page.keyboard.press("Escape")
        expect(page.locator("#confirm-question")).to_have_text("Discard this recording?")
        page.keyboard.press("Escape")
    click_button(page, "Stop and look")
    expect(page.locator(".clip[aria-label]").get_by_role("button", name="Dismiss")).to_be_visible()
    assert [clip["state"] for clip in server.client.get("/api/clips").json()] == ["done"]
    assert page.evaluate("document.querySelector('#camera-dialog video').srcObject") is None


# Visits


@phone_only
def test_visits_are_reviewed_corrected_and_undone(page, server, served_gallery):
    page.get_by_role("link", name="Visits").click()
    expect(page.locator("#empty-log")).to_be_visible()
    enroll_subject(served_gallery, "Ada", 0)
    for minutes, walks in enumerate(([helpers.make_walk(0, 2)], [helpers.make_walk(STRANGER_INDEX)], [])):
        log_visit(served_gallery, walks, VISIT_TIME + timedelta(minutes=minutes))
    visits = page.locator(".visit")
    expect(visits.locator("h4")).to_have_text(["Ada", "unknown", "unknown"])
    expect(visits.locator("time")).to_contain_text(["07:15:00", "07:16:00", "07:17:00"])

    click_button(visits.first, "Confirm Ada")
    expect(visits).to_have_count(2)
    submit_name(visits.first, "Bo")
    expect(visits).to_have_count(1)
    assert server.get_walk_counts() == {"Ada": 2, "Bo": 1}
    page.get_by_label("By day").check()
    expect(visits.locator("h4")).to_have_text(["unknown", "Bo", "Ada"])
    click_button(visits.last, "Clear the name")
    expect(visits.locator("h4")).to_have_text(["unknown", "Bo", "unknown"])
    assert server.get_walk_counts() == {"Ada": 1, "Bo": 1}

    click_button(page, "Undo")
    expect(visits.last).to_contain_text("Confirmed, with 1 walk enrolled")
    click_button(page, "Undo")
    expect(visits.locator("h4")).to_have_text(["unknown", "unknown", "Ada"])
    assert server.get_walk_counts() == {"Ada": 2}


@pytest.mark.parametrize("viewport_width", [1280])
def test_visits_are_filtered_and_played(page, served_gallery, clips, logged_walks, tmp_path):
    visit = log_visit(served_gallery, logged_walks, VISIT_TIME, path=shutil.copy(clips["p1"], tmp_path))
    served_gallery.confirm_visit(visit.visit_id, "Bo")
    log_visit(served_gallery, [], VISIT_TIME + timedelta(days=1))
    page.get_by_role("link", name="Visits").click()
    page.get_by_label("By day").check()
    expect(page.locator("#visit-list h3")).to_contain_text(["3 March 2026", "2 March 2026"])
    expect(page.locator(".visit .thumbnail").first).to_have_text("No video")
    page.get_by_label("Day", exact=True).fill("2026-03-03")
    expect(page.locator(".visit h4")).to_have_text(["unknown"])
    page.get_by_label("By person").check()
    page.locator("#visit-filter select").select_option("Bo")
    expect(page.locator(".visit h4")).to_have_text(["Bo"])
    expect(page.locator(".visit .thumbnail img")).to_have_js_property("naturalWidth", 128)
    click_button(page, "Play visit")
    assert_playing(page)
