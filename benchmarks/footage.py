"""Segmentation and tracking accuracy on real video: python -m benchmarks.footage VIDEO CASIA_B KTH_WALKS [CHECK...]

VIDEO contains casia-b/, cdnet/, following/, mot15/ and kth/, as described in docs/benchmarks.md.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from gaitprint import Gallery, Reading, Walk, Workers, assess, find_walks
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.loading import load_entries
from gaitprint.media.video_reader import read_video
from gaitprint.preprocessing.background.estimator import BackgroundEstimator
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.segmentation.segmenters import load_segmenters
from gaitprint.preprocessing.tracking.tracker import MaskTracker
from gaitprint.utils.parallel import get_cpu_count

SILENT_READ_OPTIONS = Reading(note=lambda source, message: None)
PETS_FPS = 7
_MIN_MATCH_IOU = 0.5
_MIN_MOVING_HEIGHTS_PER_S = 0.1
_CDNET_FIRST_LABELED_INDEX = 299
_CDNET_STATIC, _CDNET_SHADOW, _CDNET_MOTION = 0, 50, 255
_TAKE_DURATION_S = 30
_WINDOW_SIZE_PX = (96, 120)
_JITTER_AMPLITUDE_PX = 3
_JITTER_RAD_PER_S = 2


def iter_frame_contexts(clip: Path) -> Iterator[FrameContext]:
    estimator = BackgroundEstimator()
    for frame in read_video(clip, str(clip), None, print):
        yield from filter(None, estimator.push_frame(frame))
    yield from estimator.flush()


def iter_frame_masks(clip: Path) -> Iterator[np.ndarray]:
    """Yield for each frame of `clip` the union of the tracked masks, as bool of shape (height, width)."""
    tracker = MaskTracker(load_segmenters(), keep_patches=False)
    for context in iter_frame_contexts(clip):
        tracker.update_tracks(context)
        width, height = context.pyramid.frame.size
        frame_mask = np.zeros((height, width), bool)
        time_s = context.pyramid.time_s
        detections = [state.last_detection for state in tracker.track_states if state.last_mask_s == time_s]
        for detection in detections:
            scale = detection.location.height / len(detection.body.mask)
            left, top = detection.box_xyxy[:2] + (scale - 1) / 2
            transform = np.array([[scale, 0, left], [0, scale, top]])
            frame_mask |= cv2.warpAffine(detection.body.mask, transform, (width, height)) > 127
        yield frame_mask


def compute_mask_iou(predicted: np.ndarray, expected: np.ndarray) -> float:
    return (predicted & expected).sum() / (predicted | expected).sum()


def measure_casia_iou(video_directory: Path, silhouette_directory: Path) -> tuple[float, int]:
    """Return the mean IoU and the count of the frames of subject 001 that have a mask in `silhouette_directory`."""
    ious = []
    for clip in sorted(video_directory.glob("001-??-??-090.avi")):
        for frame_number, mask in enumerate(iter_frame_masks(clip), 1):
            path = silhouette_directory / "001" / clip.stem[4:9] / "090" / f"{clip.stem}-{frame_number:03}.png"
            if path.exists() and (expected := cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) > 127).any():
                ious.append(compute_mask_iou(mask, expected))
    return float(np.mean(ious)), len(ious)


def measure_cdnet_scores(directory: Path) -> tuple[float, float, float]:
    """Return the pixel precision, recall and F-measure over frames 300-1099 of the clip in `directory`."""
    true_positive_count = predicted_count = expected_count = 0
    labels = np.load(directory / "pedestrians-truth.npz")["labels"]
    pairs = list(zip(iter_frame_masks(directory / "pedestrians.mp4"), labels, strict=True))
    for mask, label in pairs[_CDNET_FIRST_LABELED_INDEX:]:
        true_positive_count += (mask & (label == _CDNET_MOTION)).sum()
        predicted_count += (mask & np.isin(label, (_CDNET_STATIC, _CDNET_SHADOW, _CDNET_MOTION))).sum()
        expected_count += (label == _CDNET_MOTION).sum()
    f_measure = 2 * true_positive_count / (predicted_count + expected_count)
    return true_positive_count / predicted_count, true_positive_count / expected_count, f_measure


def measure_pets_tracking(directory: Path) -> tuple[int, int, int, float]:
    """Return the counts of walks that match one, several and no ground-truth tracks, and the recall of moving boxes."""
    # MOT columns: frame number, track ID, left, top, width, height.
    ground_truth = np.loadtxt(directory / "PETS09-S2L1.gt.txt", delimiter=",")
    matched_boxes = set()
    walk_counts = Counter()
    for walk in find_walks(directory / "PETS09-S2L1.mp4", SILENT_READ_OPTIONS):
        track_ids = set()
        for time_s, box in zip(walk.times_s, walk.boxes_xyxy, strict=True):
            rows = ground_truth[ground_truth[:, 0] == round(PETS_FPS * time_s) + 1]
            corners, sizes = rows[:, 2:4], rows[:, 4:6]
            extents = np.minimum(corners + sizes, box[2:]) - np.maximum(corners, box[:2])
            intersections = extents.clip(0).prod(axis=1)
            ious = intersections / (sizes.prod(axis=1) + (box[2:] - box[:2]).prod() - intersections)
            if ious.max() >= _MIN_MATCH_IOU:
                track_ids.add(rows[ious.argmax(), 1])
                matched_boxes.add(tuple(rows[ious.argmax(), :2]))
        walk_counts[min(len(track_ids), 2)] += 1
    moving_boxes = set()
    for track_id in np.unique(ground_truth[:, 1]):
        rows = ground_truth[ground_truth[:, 1] == track_id]
        centers = cv2.blur(rows[:, 2:4] + rows[:, 4:6] / 2, (1, PETS_FPS), borderType=cv2.BORDER_REPLICATE)
        speeds = np.linalg.norm(np.gradient(centers, axis=0), axis=1) * PETS_FPS / rows[:, 5]
        moving_boxes |= set(map(tuple, rows[speeds > _MIN_MOVING_HEIGHTS_PER_S, :2]))
    return walk_counts[1], walk_counts[2], walk_counts[0], len(matched_boxes & moving_boxes) / len(moving_boxes)


def measure_hike_iou(directory: Path) -> float:
    (ground_truth,) = np.load(directory / "hike-truth.npz").values()
    pairs = zip(iter_frame_masks(directory / "hike.mp4"), ground_truth > 0, strict=True)
    return float(np.mean([compute_mask_iou(mask, expected) for mask, expected in pairs]))


def measure_moving_camera_identification(directory: Path) -> tuple[int, int, int, int, float, float]:
    """Enroll take 1 of each subject in `directory`, and identify the usable walks of take 2.

    Return the counts of probes, rank-1 hits, correct identifications and misidentifications, followed by the minimum
    and the mean fraction of a take that usable walks cover.
    """
    walks_by_take = {
        clip.stem: [walk for walk in find_walks(clip, SILENT_READ_OPTIONS) if assess(walk).usable]
        for clip in sorted(directory.glob("s?-take?.mp4"))
    }
    coverages = [
        sum(walk.end_s - walk.start_s for walk in walks) / _TAKE_DURATION_S for walks in walks_by_take.values()
    ]
    results = []
    with tempfile.TemporaryDirectory() as temporary, Gallery.open(Path(temporary, "g"), create=True) as gallery:
        for stem, walks in walks_by_take.items():
            if stem.endswith("1"):
                gallery.enroll(stem[:2], walks, insist=True)
        for stem, walks in walks_by_take.items():
            if stem.endswith("2"):
                results += [(stem[:2], match) for match in gallery.identify(walks)]
    rank1_count = sum(match.candidates[0].name == subject_id for subject_id, match in results)
    correct_count = sum(match.name == subject_id for subject_id, match in results)
    misidentified_count = sum(bool(match.name) for _, match in results) - correct_count
    return len(results), rank1_count, correct_count, misidentified_count, min(coverages), float(np.mean(coverages))


def get_frame_count(walk: Walk) -> int:
    return walk.frames


def count_kth_walks_per_pass(directory: Path) -> Counter[tuple[str, int]]:
    """Count the KTH passes in `directory` by subject range ("01-09" or "10-18") and number of walks found."""
    entries = open_dataset(directory).entries
    passes = load_entries(entries, get_frame_count, SILENT_READ_OPTIONS, Workers(get_cpu_count()))
    return Counter(("01-09" if loaded.entry.name < "person10" else "10-18", len(loaded.results)) for loaded in passes)


def simulate_moving_camera(clip: Path, walk: Walk) -> list[np.ndarray]:
    """Return the frames of `clip` during `walk`, cropped to a window that tracks the subject with jitter."""
    frames = [frame for frame in read_video(clip, str(clip), None, print) if walk.start_s <= frame.time_s <= walk.end_s]
    times_s = np.array([frame.time_s for frame in frames])
    trajectory = np.polyfit(walk.times_s, walk.boxes_xyxy[:, ::2].mean(axis=1), 2)
    jitter = _JITTER_AMPLITUDE_PX * np.sin(_JITTER_RAD_PER_S * times_s)
    left_edges = np.polyval(trajectory, times_s) - _WINDOW_SIZE_PX[0] / 2 + jitter
    transforms = (np.array([[1, 0, -left], [0, 1, 0]]) for left in left_edges)
    return [
        cv2.warpAffine(frame.image, transform, _WINDOW_SIZE_PX, borderMode=cv2.BORDER_REPLICATE)
        for frame, transform in zip(frames, transforms, strict=True)
    ]


def measure_kth_moving_camera_rank1(video_directory: Path, walk_directory: Path) -> dict[str, str]:
    """Return the rank-1 percentage by KTH condition, for moving-camera probes against the unmodified d1 gallery."""
    passes = list(load_entries(open_dataset(walk_directory).entries, replace, SILENT_READ_OPTIONS, Workers()))
    hits_by_condition: dict[str, list[bool]] = {}
    with tempfile.TemporaryDirectory() as temporary, Gallery.open(Path(temporary, "g"), create=True) as gallery:
        for loaded in passes:
            if loaded.entry.condition == "d1" and loaded.results:
                config = gallery.matcher_config
                walk = loaded.results[0]
                gallery.add_walks([(loaded.entry.name, [(walk, config.extract_features(walk))])], config)
        for loaded in passes:
            if loaded.entry.condition == "d1":
                continue
            matches = []
            if loaded.results:
                frames = simulate_moving_camera(video_directory / loaded.entry.path.stem, loaded.results[0])
                matches = gallery.identify(frames, reading=SILENT_READ_OPTIONS)
            longest_match = max(matches, key=lambda match: match.walk.frames, default=None)
            is_hit = bool(longest_match) and longest_match.candidates[0].name == loaded.entry.name
            hits_by_condition.setdefault(loaded.entry.condition, []).append(is_hit)
    return {condition: f"{100 * np.mean(hits):.1f}" for condition, hits in sorted(hits_by_condition.items())}


if __name__ == "__main__":
    video_root, casia_b, kth_walks = map(Path, sys.argv[1:4])
    # Each check is a format string and a function that returns its arguments.
    checks = {
        "casia": ("mean IoU {:.3f} over {} frames", lambda: measure_casia_iou(video_root / "casia-b", casia_b)),
        "cdnet": ("precision {:.3f}, recall {:.3f}, F {:.3f}", lambda: measure_cdnet_scores(video_root / "cdnet")),
        "pets": (
            "{} walks match one subject, {} several, {} none; {:.1%} of moving boxes covered",
            lambda: measure_pets_tracking(video_root / "mot15"),
        ),
        "hike": ("mean IoU {:.3f}", lambda: [measure_hike_iou(video_root / "following")]),
        "following": (
            "of {} walks, {} at rank 1, {} identified, {} misidentified; coverage {:.0%} minimum, {:.0%} mean",
            lambda: measure_moving_camera_identification(video_root / "following"),
        ),
        "followed": ("KTH rank-1 {}", lambda: [measure_kth_moving_camera_rank1(video_root / "kth", kth_walks)]),
        "kth": (
            "passes by (subjects, walks found): {}",
            lambda: [dict(sorted(count_kth_walks_per_pass(video_root / "kth").items()))],
        ),
    }
    for check_name in sys.argv[4:] or checks:
        template, run_check = checks[check_name]
        print(f"{check_name}: {template.format(*run_check())}", flush=True)
