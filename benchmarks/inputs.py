"""Synthetic datasets and galleries for the speed benchmarks."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from gaitprint import Gallery, Walk, load_method
from gaitprint.gallery.embedding_cache import write_features
from gaitprint.media.walk_file import dump_walks
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.masks import render_masks

COHORT_TAKE_COUNT = 3
MASK_TAKE_COUNT = 6
_FIRST_COHORT_SUBJECT_INDEX = 100
_TAKE_OFFSET_S = 0.31  # starts each take at a different gait phase
_WALKS_PER_RANDOM_SUBJECT = 4


@cache
def make_walk(subject_index: int, take_index: int = 0, duration_s: float = 3.2) -> Walk:
    masks = render_masks(Walker.from_seed(subject_index), duration_s, start_s=_TAKE_OFFSET_S * take_index)
    return Walk.from_silhouettes(masks)


def write_walks(path: Path, walks: list[Walk]) -> Path:
    path.write_bytes(dump_walks(walks))
    return path


@cache
def create_gallery(directory: Path, method: str = "stridenet", model: Path | None = None) -> Path:
    """Create a gallery for `method` in `directory`, with two walks for each of the subjects p0 to p9."""
    path = directory / f"{method}.gait"
    with Gallery.open(path, create=True, method=method, model=model) as gallery:
        for subject_index in range(10):
            gallery.enroll(f"p{subject_index}", [make_walk(subject_index, take_index) for take_index in range(2)])
    return path


def create_random_gallery(directory: Path, walk_count: int) -> Path:
    """Create a gallery of `walk_count` random embeddings, four per subject, by writing directly to the database."""
    path = directory / f"random-{walk_count}.gait"
    rng = np.random.default_rng(0)
    with Gallery.open(path, create=True) as gallery:
        gallery.enroll("first", make_walk(0))
        config = gallery.matcher_config
    embedding_size = len(load_method().encode(make_walk(0)))
    with closing(sqlite3.connect(path)) as connection, connection:
        for walk_id in range(2, walk_count + 1):
            subject_id = f"p{walk_id // _WALKS_PER_RANDOM_SUBJECT}"
            connection.execute("INSERT INTO walks VALUES (?, ?, ?, '', 0, 3, 0)", (walk_id, subject_id, walk_id))
            connection.execute("INSERT INTO contents SELECT ?, saved FROM contents WHERE walk = 1", (walk_id,))
            embedding = rng.standard_normal((1, embedding_size), "f") / embedding_size**0.5
            write_features(connection, walk_id, config, (embedding.astype("<f2"),))
    return path


@cache
def write_cohort(directory: Path, subject_count: int) -> Path:
    """Write a dataset of .walk files for `subject_count` subjects that `create_gallery` does not enroll."""
    root = directory / f"cohort-{subject_count}"
    for subject_index in range(_FIRST_COHORT_SUBJECT_INDEX, _FIRST_COHORT_SUBJECT_INDEX + subject_count):
        subject_directory = root / f"s{subject_index}"
        subject_directory.mkdir(parents=True)
        for take_index in range(COHORT_TAKE_COUNT):
            write_walks(subject_directory / f"{take_index}.walk", [make_walk(subject_index, take_index)])
    return root


@cache
def write_mask_dataset(directory: Path, subject_count: int) -> Path:
    """Write a dataset with `MASK_TAKE_COUNT` directories of 320x240 PNG masks for each of `subject_count` subjects."""
    root = directory / f"masks-{subject_count}"
    for subject_index in range(subject_count):
        for take_index in range(MASK_TAKE_COUNT):
            take_directory = root / f"p{subject_index}" / f"take{take_index}"
            take_directory.mkdir(parents=True)
            masks = render_masks(Walker.from_seed(subject_index), start_s=_TAKE_OFFSET_S * take_index)
            for frame_index, mask in enumerate(masks):
                Image.fromarray(np.pad(mask, ((48, 49), (88, 89)))).save(take_directory / f"{frame_index}.png")
    return root
