"""The latency, memory use and provisional decisions of `StreamRecognizer`.

Usage: python -m benchmarks.stream              latency and memory, on synthetic walkers with boxes and masks
       python -m benchmarks.stream KTH_DIRECTORY  time to a name, and strangers named, on the d1 clips
"""

import re
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from itertools import count, cycle, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.tracked_scene import Sprite, TrackedScene
from gaitprint import Gallery, Reading, StreamRecognizer, Walk, assess, find_walks
from gaitprint.scoring.error_rates import DEFAULT_FAR
from gaitprint.scoring.results import Match
from gaitprint.scoring.sequential import TrackEvidence, Window
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.masks import render_masks

type Searches = list[tuple[Window, bool]]
"""The `window` and `is_main_search` of each provisional search of one track."""

_FPS = 25
_SUBJECT_COUNT = 5
_PASS_FRAMES = 100
_GAP_FRAMES = 10
_LATENCY_FRAMES = 1000
_MEMORY_FRAMES, _MEMORY_TRACKS = 100_000, 5_000
_TRACK_LENGTHS = [_PASS_FRAMES, *[20] * 4, *[4] * 45]
"""The frame counts of the memory run's tracks, which repeat: a walk, rejected tracks and brief detections."""
_TARGET_DELAY_S = 2.5
_GALLERY_SIZES = (1, 3, 9)
_TRIALS_PER_SIZE = 18


@cache
def _render_pass(subject_index: int, height_px: int) -> np.ndarray:
    return render_masks(Walker.from_seed(subject_index), _PASS_FRAMES / _FPS, _FPS, height_px=height_px)


def _iter_pass(track_id: int, height_px: int, size: tuple[int, int], lane: float) -> Iterator[Sprite]:
    """Yield the sprites of a leftward pass through a frame of `size`. `lane` is 0 at its top and 1 at its bottom."""
    masks = _render_pass(track_id % _SUBJECT_COUNT, height_px)
    max_left, max_top = np.subtract(size, len(masks[0]))
    step_px = min(max_left / _PASS_FRAMES, 0.8 * height_px / _FPS)
    for index, mask in enumerate(masks):
        yield Sprite(track_id, mask, round(max_left - step_px * index), round(lane * max_top))


def measure_latency(gallery: Gallery, person_count: int) -> None:
    """Print the duration of `update` at 720p, with `person_count` people who enter one after another."""
    size, track_ids = (1280, 720), count()

    def iter_lane(lane_index: int) -> Iterator[Sprite | None]:
        yield from [None] * (lane_index * _PASS_FRAMES // person_count)
        while True:
            yield from _iter_pass(next(track_ids), 300, size, (lane_index + 0.5) / person_count)
            yield from [None] * _GAP_FRAMES

    scene, recognizer = TrackedScene(size), StreamRecognizer(gallery, color_order="bgr")
    durations_ms, durations_per_person_ms, copy_durations_ms = [], [], []
    for sprites in islice(zip(*map(iter_lane, range(person_count)), strict=True), _LATENCY_FRAMES):
        frame, detections = scene.draw_frame(filter(None, sprites))
        start_s = time.perf_counter()
        recognizer.update(frame, detections)
        copy_start_s = time.perf_counter()
        frame.copy()
        copy_durations_ms.append(1000 * (time.perf_counter() - copy_start_s))
        durations_ms.append(1000 * (copy_start_s - start_s))
        if len(detections.xyxy):
            durations_per_person_ms.append(durations_ms[-1] / len(detections.xyxy))
    median_ms = np.median(durations_per_person_ms)
    print(
        f"{person_count} at once: median {median_ms:.2f} ms per person (target 2; "
        f"{median_ms / np.median(copy_durations_ms):.1f} x a copy of the frame), "
        f"99th percentile {np.percentile(durations_ms, 99):.1f} ms per frame (target 40)",
        flush=True,
    )


def measure_memory(gallery: Gallery) -> None:
    """Print the resident memory after each fifth of a long stream of small frames. A third show a person."""
    size = (160, 96)
    scene, recognizer = TrackedScene(size), StreamRecognizer(gallery, color_order="bgr")
    empty_frame = scene.draw_frame([])
    frame_count, resident_mb = 0, []
    for track_id, length in zip(range(_MEMORY_TRACKS), cycle(_TRACK_LENGTHS)):
        for sprite in islice(_iter_pass(track_id, 56, size, 0.5), length):
            recognizer.update(*scene.draw_frame([sprite]))
            frame_count += 1
        while frame_count < (track_id + 1) * _MEMORY_FRAMES // _MEMORY_TRACKS:
            recognizer.update(*empty_frame)
            frame_count += 1
        if (track_id + 1) % (_MEMORY_TRACKS // 5) == 0:
            resident_mb.append(int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3)
    sizes = ", ".join(f"{size_mb:.1f}" for size_mb in resident_mb)
    print(f"resident MB after each fifth of {frame_count:,} frames and {_MEMORY_TRACKS:,} tracks: {sizes}")


def _create_gallery(path: Path, walks_by_subject: dict[str, list[Walk]]) -> Gallery:
    gallery = Gallery.open(path, create=True)
    for subject_id, walks in walks_by_subject.items():
        gallery.enroll_walks(subject_id, walks, insist=True)
    return gallery


def _identify_and_record(gallery: Gallery, clip: Path) -> tuple[list[Match], list[Searches]]:
    """Return the matches of `clip` and the provisional searches of its tracks, which any gallery can repeat."""
    with patch.object(TrackEvidence, "add_window", autospec=True, side_effect=TrackEvidence.add_window) as add_window:
        matches = gallery.identify(clip, provisional=True, reading=Reading(note=lambda *_: None))
    searches: dict[TrackEvidence, Searches] = {}
    for (evidence, window, _), keywords in add_window.call_args_list:
        searches.setdefault(evidence, []).append((window, keywords["is_main_search"]))
    return matches, list(searches.values())


def _is_ever_named(gallery: Gallery, searches: Searches) -> bool:
    evidence, index = TrackEvidence(DEFAULT_FAR), gallery.get_index()
    for window, is_main_search in searches:
        evidence.add_window(window, index, is_main_search)
        if evidence.decision.name:
            return True
    return False


def _print_delays(label: str, matches: list[Match]) -> None:
    delays_s = np.array(
        [
            next(entry.time_s for entry in match.timeline if entry.name == match.name) - match.walk.start_s
            for match in matches
            if match.name
        ]
    )
    print(
        f"{label}: identify names {len(delays_s)} of {len(matches)} walks; {(delays_s <= _TARGET_DELAY_S).sum()} "
        f"within {_TARGET_DELAY_S} s of the first complete silhouette, median {np.median(delays_s):.2f} s"
    )


def measure_kth(kth_directory: Path, gallery_directory: Path) -> None:
    """Enroll two passes of each d1 clip and stream the whole clips, then search random smaller galleries."""
    clips = {path.name[:8]: path for path in sorted(kth_directory.glob("person*_walking_d1*"))}
    walks = {name: [walk for walk in find_walks(clip) if assess(walk).usable] for name, clip in clips.items()}
    searches = {}
    # Enrolling the later passes makes the probes start with the stream, during the background's warm-up.
    for label, enrolled in (("passes 3-4", slice(None, 2)), ("passes 1-2", slice(2, None))):
        matches = []
        enrolled_walks = {name: subject_walks[enrolled] for name, subject_walks in walks.items()}
        with _create_gallery(gallery_directory / label, enrolled_walks) as gallery:
            for name, clip in clips.items():
                clip_matches, searches[name] = _identify_and_record(gallery, clip)
                enrolled_numbers = [walk.number for walk in enrolled_walks[name]]
                matches += [match for match in clip_matches if match.walk.number not in enrolled_numbers]
        _print_delays(label, matches)

    rng = np.random.default_rng(0)
    for size in _GALLERY_SIZES:
        results = []
        for trial in range(_TRIALS_PER_SIZE):
            names = rng.permutation(list(clips)).tolist()
            enrolled_walks = {name: walks[name][:2] for name in names[:size]}
            with _create_gallery(gallery_directory / f"{size}-{trial}", enrolled_walks) as gallery:
                results += [_is_ever_named(gallery, track) for name in names[size:] for track in searches[name]]
        print(f"{size} enrolled: {sum(results)} of {len(results)} strangers' tracks get a provisional name", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        if len(sys.argv) > 1:
            measure_kth(Path(sys.argv[1]), Path(directory))
            return
        # The last subject is a stranger.
        walks = {f"p{index}": [Walk.from_silhouettes(_render_pass(index, 100))] for index in range(_SUBJECT_COUNT - 1)}
        with _create_gallery(Path(directory, "site.gait"), walks) as gallery:
            for person_count in (1, 3, 5):
                measure_latency(gallery, person_count)
            measure_memory(gallery)


if __name__ == "__main__":
    main()
