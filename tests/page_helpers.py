"""Locators, actions and prepared clip results for the tests of the page."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import av
import helpers
from playwright.sync_api import expect
from summary_helpers import RED

from gaitprint import Reading
from gaitprint.clustering.agglomerative import create_backend
from gaitprint.clustering.groups import Group, Grouping
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.methods import load_method
from gaitprint.utils.files import compute_content_digest
from gaitprint.web.clip_analysis import ClipAnalysis, analyze_clip
from gaitprint.web.review import ClipReview

VIEWPORT_HEIGHT_PX = 760
WALK_INTERVAL_S = 3
STRANGER_INDEX = 2


@cache
def _summarize_walk(subject_index, take_index, number, start_s):
    walk = helpers.make_walk(subject_index, take_index)
    return WalkSummary.from_walk(replace(walk, number=number, track=number, times_s=walk.times_s + start_s))


class StubAnalyzer:
    """Replaces `analyze_clip`. A clip gets the clusters that are set for its filename, or its cached real analysis."""

    _cached_analyses = {}  # noqa: RUF012 - shared by all tests

    def __init__(self):
        self._clusters_by_filename = {}

    def set_clusters(self, filename, *clusters, walk_interval_s=WALK_INTERVAL_S):
        """Give `filename` the `clusters` of (subject_index, take_index), numbered in order and in equal clothing."""
        walks = []
        for subject_index, take_index in (key for cluster in clusters for key in cluster):
            summary = _summarize_walk(subject_index, take_index, len(walks) + 1, walk_interval_s * len(walks))
            walks.append(replace(summary, source=filename, colours=RED))
        remaining_walks = iter(walks)
        backend = create_backend(walks, load_method())
        groups = tuple(
            Group(number, tuple(next(remaining_walks) for _ in cluster), backend=backend)
            for number, cluster in enumerate(clusters, 1)
        )
        self._clusters_by_filename[filename] = Grouping(groups, walks)

    def analyze_clip(self, path, gallery, read_options):
        if clusters := self._clusters_by_filename.get(read_options.name):
            return ClipAnalysis(clusters.walks, ClipReview(clusters, gallery, read_options.name), Reading(), [], [])
        key = compute_content_digest(path), read_options.name, read_options.speed, read_options.rotate
        if key not in self._cached_analyses:
            self._cached_analyses[key] = analyze_clip(path, gallery, read_options)
        analysis = self._cached_analyses[key]
        return replace(analysis, review=ClipReview(analysis.review._clusters, gallery, read_options.name))


@contextmanager
def open_page(page, server, width_px):
    """Open the page of `server`, and assert that it has no overflow, errors, native dialogs or external requests."""
    unexpected_events, request_urls = [], []
    listeners = {
        "dialog": lambda dialog: unexpected_events.append(dialog),
        "pageerror": lambda error: unexpected_events.append(error),
        "request": lambda request: request_urls.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    page.set_viewport_size({"width": width_px, "height": VIEWPORT_HEIGHT_PX})
    page.goto(server.url)
    try:
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width_px
    finally:
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        page.unroute_all(behavior="ignoreErrors")
        page.evaluate("() => document.querySelectorAll('dialog').forEach((dialog) => dialog.close())")
    assert unexpected_events == []
    assert all(url.startswith((server.url.split("?")[0], "data:", "blob:")) for url in request_urls)


@contextmanager
def hold_requests(page, url_pattern):
    """Delay the requests that match `url_pattern` until the block ends."""
    routes = []
    page.route(url_pattern, lambda route: routes.append(route))
    yield
    for route in routes:
        route.continue_()
    page.unroute(url_pattern)


def transcode_clip(clip, output_path, codec, fps=25):
    width, height = helpers.FRAME_SIZE
    with av.open(clip) as source, av.open(output_path, "w") as target:
        stream = target.add_stream(codec, fps, width=width, height=height, bit_rate=2_000_000)
        for index, frame in enumerate(source.decode(video=0)):
            frame.pts = index
            frame.time_base = 1 / stream.codec_context.framerate
            target.mux(stream.encode(frame))
        target.mux(stream.encode())
    return output_path


def get_card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def upload_clip(page, filename, content=b"not decoded", title=None):
    """Upload `content` as `filename`, and return its card once the clip has been processed."""
    page.set_input_files("#file-input", {"name": filename, "mimeType": "video/mp4", "buffer": content})
    card = get_card(page, title or filename)
    expect(card.locator(".walk-group, .warning, [role=alert]:not(:empty)").first).to_be_visible()
    return card


def get_group(card, walk_number):
    checkbox = card.page.get_by_role("checkbox", name=f"walk {walk_number}", exact=True)
    return card.locator(".walk-group").filter(has=checkbox)


def get_checkbox(card, walk_number):
    return card.get_by_role("checkbox", name=f"walk {walk_number}", exact=True)


def submit_name(container, name):
    container.get_by_role("combobox").first.fill(name)
    container.get_by_role("combobox").first.press("Enter")


def enroll_group(card, walk_number, name):
    """Enroll the checked walks of the group that contains `walk_number` as `name`."""
    submit_name(get_group(card, walk_number), name)
    expect(card.locator(".undo-bar")).to_contain_text(f"enrolled as {name}.")


def click_button(container, name):
    container.get_by_role("button", name=name).first.click()


def confirm_dialog(page):
    page.locator("#confirm-button").click()


def assert_groups(card, expected_groups):
    """Assert that `card` shows `expected_groups`, which maps each heading to its walk numbers."""
    expect(card.locator("h3")).to_have_text(list(expected_groups))
    for index, walk_numbers in enumerate(expected_groups.values()):
        labels = card.locator(".walk-group").nth(index).locator("figcaption label")
        expect(labels).to_have_text([f"walk {number}" for number in walk_numbers])
    expect(card.locator(".lane:has(.bars) > span")).to_have_text(
        list(expected_groups) if len(expected_groups) > 1 else []
    )


def assert_playing(page, width_px=helpers.FRAME_SIZE[0]):
    expect(page.locator("#player video")).to_have_js_property("videoWidth", width_px)
