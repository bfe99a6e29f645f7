"""Runs each script in examples/ unmodified, on synthetic walkers."""

import re
import runpy
import sys
from pathlib import Path

import av
import helpers
import pytest

from gaitprint import Gallery

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.slow


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES_DIRECTORY / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Return a directory with first.mp4, a gallery in which it is enrolled as ada, and second.mp4 of her."""
    directory = tmp_path_factory.mktemp("site")
    helpers.write_synthetic_video(directory / "first.mp4", helpers.make_pass(1))
    helpers.write_synthetic_video(directory / "second.mp4", helpers.make_pass(1, start_s=1.3, height=0.66))
    with Gallery.open(directory / "site.gait", create=True) as gallery:
        gallery.enroll("ada", directory / "first.mp4")
    return directory


def test_opencv_loop_prints_provisional_and_final_name(run_example, site_directory):
    output = run_example("opencv_loop.py", site_directory / "site.gait", site_directory / "second.mp4")
    assert re.fullmatch(r"track (\d+), at \d\.\d s: ada\ntrack \1, final: ada\n", output)


def test_supervision_bytetrack_names_track_and_writes_video(run_example, site_directory, tmp_path):
    arguments = site_directory / "site.gait", site_directory / "second.mp4", tmp_path / "out.mp4"
    assert re.search(r"track \d+, final: ada\n", run_example("supervision_bytetrack.py", *arguments))
    with av.open(arguments[1]) as source, av.open(arguments[2]) as annotated:
        assert annotated.streams.video[0].frames == source.streams.video[0].frames


def test_custom_method_is_evaluated_beside_gei(run_example, dataset_directory):
    output = run_example("custom_method.py", dataset_directory)
    assert float(re.search(r"width\\_profile \| ([\d.]+)", output)[1]) >= 80  # Chance level is 20%.


def test_compare_clips_gives_one_verdict_from_clips_and_embeddings(run_example, site_directory):
    output = run_example("compare_clips.py", site_directory / "first.mp4", site_directory / "second.mp4")
    assert re.fullmatch(r"clips: same=True, .*\nembeddings: same=True, .*\n", output)
