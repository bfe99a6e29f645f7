import json
import os
from dataclasses import dataclass

# The suite runs one process per core, so per-core thread pools in the libraries would oversubscribe the CPU.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import helpers
import pytest
from hypothesis import settings

from gaitprint import Gallery
from gaitprint.cli import main

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Run the slow modules first, so that the workers finish at about the same time."""
    items.sort(key=lambda item: not item.getparent(pytest.Module).get_closest_marker("slow"))


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        """`stdout` parsed as JSON Lines."""
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def run_cli(capfd):
    """Return a function that runs the CLI in this process and asserts that it exits with `exit_code`."""

    def invoke_cli(*arguments, exit_code=0):
        argv = [str(argument) for argument in arguments]
        with pytest.raises(SystemExit) as exit_info:
            main(argv)
        result = CliResult(exit_info.value.code, *capfd.readouterr())
        assert result.exit_code == exit_code, (
            f"expected exit code {exit_code} from {argv}, got {result.exit_code}; stderr:\n{result.stderr}"
        )
        return result

    return invoke_cli


@pytest.fixture
def gallery(tmp_path):
    """Yield an open gallery of subjects p0 to p5, with two walks each."""
    with Gallery.open(tmp_path / "lab.gait", create=True) as gallery:
        for subject_index in range(6):
            walks = [helpers.make_walk(subject_index, take_index) for take_index in range(2)]
            gallery.enroll(f"p{subject_index}", walks)
        yield gallery


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Return paths of synthetic videos by name.

    `p0` to `p2` show one subject each, `p1-again` shows subject 1 in different clothing, `pair` shows two subjects
    simultaneously, and `nobody` shows only the background.
    """
    directory = tmp_path_factory.mktemp("clips")
    passes_by_name = {f"p{subject_index}": [helpers.make_pass(subject_index)] for subject_index in range(3)}
    passes_by_name["p1-again"] = [
        helpers.make_pass(1, palette=helpers.Palette.from_seed(9), leftward=False, height=0.66)
    ]
    passes_by_name["pair"] = [
        helpers.make_pass(3, height=0.45, floor=0.95),
        helpers.make_pass(4, height=0.36, floor=0.46, leftward=False),
    ]
    paths = {
        name: helpers.write_synthetic_video(directory / f"{name}.mp4", *passes)
        for name, passes in passes_by_name.items()
    }
    paths["nobody"] = helpers.write_synthetic_video(directory / "nobody.mp4", duration_s=2)
    return paths


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    """Return a dataset with subject directories p0 to p4, each containing four pickled mask sequences."""
    root = tmp_path_factory.mktemp("people")
    for subject_index in range(5):
        for take_index in range(4):
            helpers.write_pickle(root / f"p{subject_index}" / f"take{take_index}.pkl", subject_index, take_index)
    return root
