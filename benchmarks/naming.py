"""Open-set identification under distortions.

Usage: python -m benchmarks.naming CASIA_B CASIA_C KTH [CHECK...]

Each path is a dataset, or the output of `gaitprint extract` for it. `gaitprint evaluate --enrolled` measures the
undistorted cases.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import cv2
import numpy as np

from gaitprint import Reading, Walk, Workers, assess
from gaitprint.core.silhouettes import align_silhouette, extract_person_mask
from gaitprint.datasets.entries import Entry
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.loading import load_entries, resolve_read_options
from gaitprint.datasets.protocol import Selection
from gaitprint.methods import load_matcher_config
from gaitprint.scoring.error_rates import DEFAULT_FAR
from gaitprint.scoring.search_index import GallerySnapshot, SearchIndex

type WalksByEntry = dict[Entry, Walk]
type Distortion = Callable[[np.ndarray], np.ndarray]

_BODY_SIZE_PX = 128
_PADDING_PX = 40
_CENTER_PX = _PADDING_PX + _BODY_SIZE_PX // 2
_MATCHER_CONFIG = load_matcher_config()
_extract_features = cache(_MATCHER_CONFIG.extract_features)


def _make_rectangle_fill(rows: slice, columns: slice, value: int = 255) -> Distortion:
    def fill_rectangle(mask: np.ndarray) -> np.ndarray:
        mask[rows, columns] = value
        return mask

    return fill_rectangle


def _make_rotation(degrees: float) -> Distortion:
    transform = cv2.getRotationMatrix2D((_CENTER_PX, _CENTER_PX), degrees, 1)
    return lambda mask: cv2.warpAffine(mask, transform, mask.shape)


def _make_x_scaling(factor: float) -> Distortion:
    return lambda mask: cv2.resize(mask, None, fx=factor, fy=1, interpolation=cv2.INTER_AREA)


def _draw_umbrella(mask: np.ndarray) -> np.ndarray:
    cv2.ellipse(mask, (100, 38), (36, 16), 0, 180, 360, 255, -1)
    return cv2.line(mask, (93, 38), (93, 70), 255)


# Coordinates refer to a 208x208 mask in which the body spans rows and columns 40 to 168.
# The camera simulation used in training includes neither of the last two distortions.
SHAPE_DISTORTIONS = {
    "half width": _make_x_scaling(0.5),
    "rolled by 10 degrees": _make_rotation(10),
    "shins hidden": _make_rectangle_fill(slice(140, None), slice(None), 0),
    "umbrella": _draw_umbrella,
    "briefcase": _make_rectangle_fill(slice(108, 140), slice(90, 125)),
    "box in the arms": _make_rectangle_fill(slice(70, 98), slice(62, 100)),
}
CAMERA_DISTORTIONS = {
    "undistorted": _make_x_scaling(1),
    "leaning forwards by 5 degrees": _make_rotation(5),
    "leaning back by 5 degrees": _make_rotation(-5),
    "15% narrower": _make_x_scaling(0.85),
    "15% wider": _make_x_scaling(1.15),
}


@cache
def load_usable_walks(dataset_path: str, **filters: str) -> WalksByEntry:
    """Return the first walk, if usable, of each entry in `dataset_path` that matches `Selection(**filters)`."""
    dataset = open_dataset(dataset_path)
    entries = Selection(**filters).select_entries(dataset.entries)
    loaded_entries = load_entries(entries, replace, resolve_read_options(dataset, Reading()), Workers())
    return {loaded.entry: walk for loaded in loaded_entries for walk in loaded.results[:1] if assess(walk).usable}


def distort_walk(walk: Walk, distortion: Distortion) -> Walk:
    silhouettes = []
    for silhouette in walk.silhouettes:
        mask = np.pad(cv2.resize(silhouette * np.uint8(255), (_BODY_SIZE_PX, _BODY_SIZE_PX)), _PADDING_PX)
        body = extract_person_mask((distortion(mask) > 127).view(np.uint8))
        silhouettes.append(align_silhouette(body.mask))
    return Walk(np.array(silhouettes), walk.times_s)


def sample_galleries(
    target_walks: WalksByEntry, distractor_walks: WalksByEntry, subject_count: int, round_count: int
) -> Iterator[tuple[str, set[str], SearchIndex]]:
    """Yield (target ID, distractor IDs, index) for `round_count` random galleries per subject of `target_walks`.

    Each gallery has `subject_count` subjects. The walks of all but the target come from `distractor_walks`.
    """
    rng = np.random.default_rng(0)
    subject_ids = sorted({entry.name for entry in target_walks})
    for target_id in subject_ids * round_count:
        other_ids = [subject_id for subject_id in subject_ids if subject_id != target_id]
        distractor_ids = set(rng.choice(other_ids, subject_count - 1, replace=False))
        samples = [(entry.name, walk) for entry, walk in target_walks.items() if entry.name == target_id]
        samples += [(entry.name, walk) for entry, walk in distractor_walks.items() if entry.name in distractor_ids]
        snapshot = GallerySnapshot.from_feature_sets(
            [subject_id for subject_id, _ in samples], [_extract_features(walk) for _, walk in samples]
        )
        yield target_id, distractor_ids, SearchIndex(_MATCHER_CONFIG, snapshot)


def _identify_walk(index: SearchIndex, walk: Walk) -> str | None:
    return index.identify([_extract_features(walk)], 1, DEFAULT_FAR).subject_id


def measure_fpir(
    target_walks: WalksByEntry, distractor_walks: WalksByEntry, probes: WalksByEntry, subject_count: int
) -> float:
    """Return the fraction of non-mated `probes` that are accepted by random galleries of `subject_count` subjects."""
    outcomes = []
    galleries = sample_galleries(target_walks, distractor_walks, subject_count, round_count=1)
    for target_id, distractor_ids, index in galleries:
        enrolled_ids = {target_id, *distractor_ids}
        non_mated_probes = (walk for entry, walk in probes.items() if entry.name not in enrolled_ids)
        outcomes += [_identify_walk(index, walk) is not None for walk in non_mated_probes]
    return float(np.mean(outcomes))


def measure_tpir(gallery_walks: WalksByEntry, probes: WalksByEntry) -> float:
    """Return the fraction of `probes` that are correctly identified, each in ten random galleries of five subjects."""
    outcomes = []
    for target_id, _, index in sample_galleries(gallery_walks, gallery_walks, subject_count=5, round_count=10):
        mated_probes = (walk for entry, walk in probes.items() if entry.name == target_id)
        outcomes += [_identify_walk(index, walk) == target_id for walk in mated_probes]
    return float(np.mean(outcomes))


def report_camera_distortions(casia_b: str) -> None:
    print("true-positive identification rate, %, when only the probe is distorted")
    gallery_walks = load_usable_walks(casia_b, people="100..124", view="090", condition="nm-0[12]")
    probes = load_usable_walks(casia_b, people="100..124", view="090", condition="nm-0[3-6]")
    for label, distortion in CAMERA_DISTORTIONS.items():
        distorted_probes = {entry: distort_walk(walk, distortion) for entry, walk in probes.items()}
        print(f"{label} | {100 * measure_tpir(gallery_walks, distorted_probes):.0f}")


def report_walking_directions(kth: str) -> None:
    print("true-positive identification rate, %, with one pass of the same clip enrolled")
    walks = load_usable_walks(kth, condition="d1")
    gallery_walks = {entry: walk for entry, walk in walks.items() if entry.labels["pass"] == "1"}
    mirrored_by_subject = {entry.name: walk.mirrored for entry, walk in gallery_walks.items()}
    remaining_walks = {entry: walk for entry, walk in walks.items() if entry not in gallery_walks}
    for label, is_same_direction in {"same direction": True, "opposite direction": False}.items():
        probes = {
            entry: walk
            for entry, walk in remaining_walks.items()
            if (walk.mirrored == mirrored_by_subject.get(entry.name)) == is_same_direction
        }
        print(f"{label} | {100 * measure_tpir(gallery_walks, probes):.0f}")


def report_shared_distortions(casia_c: str) -> None:
    print("FPIR, %: galleries of 1, 5 and 15 with all subjects distorted; of 5 and 15 with one subject distorted")

    def select_conditions(walks: WalksByEntry, *conditions: str) -> WalksByEntry:
        return {entry: walk for entry, walk in walks.items() if entry.condition in conditions}

    clean_walks = select_conditions(load_usable_walks(casia_c), "fn00", "fn01", "fn02")
    clean_gallery = select_conditions(clean_walks, "fn00", "fn01")
    for label, distortion in SHAPE_DISTORTIONS.items():
        distorted_walks = {entry: distort_walk(walk, distortion) for entry, walk in clean_walks.items()}
        distorted_gallery = select_conditions(distorted_walks, "fn00", "fn01")
        probes = select_conditions(distorted_walks, "fn02")
        cases = [(distorted_gallery, count) for count in (1, 5, 15)] + [(clean_gallery, count) for count in (5, 15)]
        rates = (measure_fpir(distorted_gallery, distractors, probes, count) for distractors, count in cases)
        print(label, *(f"{100 * rate:.1f}" for rate in rates), sep=" | ", flush=True)


if __name__ == "__main__":
    casia_b, casia_c, kth, *check_names = sys.argv[1:]
    checks = {
        "mountings": partial(report_camera_distortions, casia_b),
        "directions": partial(report_walking_directions, kth),
        "distortions": partial(report_shared_distortions, casia_c),
    }
    for check_name in check_names or checks:
        checks[check_name]()
