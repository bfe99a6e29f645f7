import shutil
from fractions import Fraction
from importlib.resources import files

import av
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
FPS = 10
READ_GRAY_LEVEL = """() => {
    const context = document.createElement("canvas").getContext("2d");
    context.drawImage(document.querySelector("video"), 0, 0);
    return context.getImageData(8, 8, 1, 1).data[0];
}"""


def encode_gray_ramp(path, first_timestamp_s):
    """Encode 4 s of video whose gray level is 50 times the seconds since its first frame."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, width=64, height=48)
        for index in range(4 * FPS):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 50 * index // FPS, np.uint8), format="rgb24")
            frame.pts, frame.time_base = first_timestamp_s * FPS + index, Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.slow
def test_player_counts_segment_times_from_first_frame(tmp_path):
    templates = files("gaitprint.reports") / "templates"
    dialog, script = ((templates / name).read_text("utf-8") for name in ("player.html", "player.js"))
    (tmp_path / "page.html").write_text(f"{dialog}<script>{script}</script>", "utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--allow-file-access-from-files"]
        )
        page = browser.new_page()
        page.goto((tmp_path / "page.html").as_uri())
        for file_name, first_timestamp_s in [("whole.mp4", 0), ("cut.mkv", 20)]:
            encode_gray_ramp(tmp_path / file_name, first_timestamp_s)
            page.evaluate("video => playSegment({video, start: 2, end: 2.1}, '', () => {})", file_name)
            page.wait_for_function("(video = document.querySelector('video')).played.length && video.paused")
            # Playback stops at 2.4 s, or later on a busy machine.
            assert page.evaluate(READ_GRAY_LEVEL) / 50 > 2.1
