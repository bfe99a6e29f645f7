import shutil

import pytest
from page_helpers import StubAnalyzer, open_page, transcode_clip
from playwright.sync_api import expect, sync_playwright
from server_helpers import run_server_thread

from gaitprint import Gallery
from gaitprint.scoring import results
from gaitprint.scoring.error_rates import DEFAULT_FAR
from gaitprint.web import jobs

_EXPECT_TIMEOUT_MS = 60_000


@pytest.fixture(scope="module")
def served_gallery(tmp_path_factory):
    with Gallery.open(tmp_path_factory.mktemp("gallery") / "web.gait", create=True) as gallery:
        yield gallery


@pytest.fixture(scope="module")
def module_server(served_gallery, tmp_path_factory):
    with run_server_thread(served_gallery, tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def server(module_server):
    """Yield the module's server, and leave it with no subjects, visits or clips."""
    yield module_server
    module_server.delete_all_data()


@pytest.fixture
def analyzer(monkeypatch):
    stub_analyzer = StubAnalyzer()
    monkeypatch.setattr(jobs, "analyze_clip", stub_analyzer.analyze_clip)
    # Synthetic strangers are often near matches. With this limit, only an ambiguous match is one.
    monkeypatch.setattr(results, "MAX_POSSIBLE_MATCH_FPIR", DEFAULT_FAR)
    return stub_analyzer


@pytest.fixture(scope="session")
def camera_feed(clips, tmp_path_factory):
    return transcode_clip(clips["p1-again"], tmp_path_factory.mktemp("camera") / "camera.y4m", "wrapped_avframe")


@pytest.fixture(scope="module")
def browser(camera_feed):
    if not (executable_path := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=_EXPECT_TIMEOUT_MS)
    camera_flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    rendering_flags = [
        "--disable-gpu",
        "--in-process-gpu",
        "--disable-software-rasterizer",
        "--disable-smooth-scrolling",
    ]
    flags = ["--disable-quic", *rendering_flags, *camera_flags, f"--use-file-for-fake-video-capture={camera_feed}"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable_path, args=flags)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def browser_tab(browser):
    """Return a tab that the tests of a module share, because a new renderer process costs more than most tests."""
    return browser.new_context(locale="en-GB", reduced_motion="reduce").new_page()


@pytest.fixture(params=[1280, 390])
def viewport_width(request):
    return request.param


@pytest.fixture
def page(browser_tab, server, analyzer, viewport_width):
    with open_page(browser_tab, server, viewport_width):
        yield browser_tab
