"""Library workloads. Each `prepare_` function does the untimed setup and returns the callable to time."""

import tempfile
from collections import deque
from functools import partial
from pathlib import Path

import gaitprint
from benchmarks.measure import Workload
from gaitprint import Gallery, Reading, Workers, find_walks, transfer
from gaitprint.datasets.extraction import extract_dataset
from gaitprint.datasets.layouts import open_dataset
from gaitprint.media.video_reader import read_video
from gaitprint.reports.overlay import render_matches
from gaitprint.utils.parallel import get_cpu_count

_WORKERS = Workers(get_cpu_count())
_READ_FPS = 25


def make_output_path(directory: Path) -> Path:
    """Return a path that does not exist yet, in a new subdirectory of `directory`."""
    return Path(tempfile.mkdtemp(dir=directory), "out")


def prepare_read(clip: Path) -> Workload:
    return lambda: deque(read_video(clip, "", _READ_FPS, print), maxlen=0)


def prepare_find_walks(clip: Path) -> Workload:
    return lambda: list(find_walks(clip))


def prepare_enroll(output_directory: Path, clip: Path) -> Workload:
    return lambda: Gallery.open(make_output_path(output_directory), create=True).enroll("ada", clip)


def prepare_identify(gallery_path: Path, clip: Path) -> Workload:
    gallery = Gallery.open(gallery_path)
    gallery.identify(clip)  # warm-up: the first search also loads the index and computes the threshold
    return partial(gallery.identify, clip)


def prepare_verify(gallery_path: Path, subject_id: str, clip: Path) -> Workload:
    return partial(Gallery.open(gallery_path).verify, subject_id, clip)


def prepare_render(gallery_path: Path, clip: Path) -> Workload:
    identify_clip = prepare_identify(gallery_path, clip)
    return lambda: render_matches(clip, identify_clip(), make_output_path(gallery_path.parent))


def prepare_extract(output_directory: Path, dataset_path: Path) -> Workload:
    def extract_walks() -> None:
        list(extract_dataset(open_dataset(dataset_path), make_output_path(output_directory), Reading(), _WORKERS))

    return extract_walks


def prepare_enroll_from(output_directory: Path, dataset_path: Path) -> Workload:
    def enroll_dataset() -> None:
        gallery = Gallery.open(make_output_path(output_directory), create=True)
        transfer.enroll_from(gallery, dataset_path, print, workers=_WORKERS)

    return enroll_dataset


def prepare_group(dataset_path: Path) -> Workload:
    return partial(gaitprint.group, sorted(dataset_path.glob("*/*.walk")), workers=_WORKERS)


def prepare_find(dataset_path: Path) -> Workload:
    query_path, *search_paths = sorted(dataset_path.glob("*/*.walk"))
    return partial(gaitprint.find, query_path, search_paths, workers=_WORKERS)


def prepare_calibrate(gallery_path: Path, dataset_path: Path) -> Workload:
    return partial(transfer.calibrate, Gallery.open(gallery_path), dataset_path, print, workers=_WORKERS)


def prepare_evaluate(dataset_path: Path) -> Workload:
    return partial(gaitprint.evaluate, dataset_path, workers=_WORKERS)


def prepare_train(dataset_path: Path, step_count: int) -> Workload:
    from gaitprint.training import jobs  # imported lazily, or torch would add to every other workload's memory

    settings = jobs.Settings(steps=step_count, held_out=0)
    return lambda: jobs.train(dataset_path, make_output_path(dataset_path.parent), settings)
