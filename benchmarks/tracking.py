"""HOTA and IDF1 of the built-in tracker, and of ByteTrack on its boxes: python -m benchmarks.tracking MOT15

MOT15 contains NAME.mp4 and NAME.gt.txt for each sequence. This requires the `trackers` package.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

from gaitprint import WalkFinder
from gaitprint.media.video_reader import read_video
from gaitprint.preprocessing.background.model import FrameContext
from gaitprint.preprocessing.tracking.tracker import MaskTracker
from gaitprint.utils.onnx_model import OnnxModel

_SEGMENTER_NAMES = ("masknet", "outliner")


@contextmanager
def count_model_calls() -> Iterator[Counter[str]]:
    """Count the inference calls in this context by the model's file name."""
    counts: Counter[str] = Counter()
    run_model = OnnxModel.__call__

    def run_and_count(model: OnnxModel, *batches: np.ndarray) -> np.ndarray:
        counts[Path(model.source).stem] += 1
        return run_model(model, *batches)

    with patch.object(OnnxModel, "__call__", run_and_count):
        yield counts


def track_clip(clip: Path) -> tuple[np.ndarray, float, float]:
    """Return the rows (frame, track, left, top, right, bottom), the fps, and the segmenter calls per kept frame."""
    rows = []
    update_tracks = MaskTracker.update_tracks

    def update_and_record(tracker: MaskTracker, context: FrameContext) -> list:
        ended_tracks = update_tracks(tracker, context)
        frame = context.pyramid.frame
        boxes = tracker.get_boxes(frame.time_s)
        numbers = [state.track.number for state in tracker.track_states if state.track.confirmed and not state.is_lost]
        rows.extend((frame.number, number, *boxes[number]) for number in numbers if number in boxes)
        return ended_tracks

    finder, walks = WalkFinder(), []
    with count_model_calls() as counts, patch.object(MaskTracker, "update_tracks", update_and_record):
        for frame in read_video(clip, str(clip), None, print):
            walks += finder.push(frame)
        walks += finder.finish()
    calls_per_frame = sum(counts[name] for name in _SEGMENTER_NAMES) / sum(walk.frames for walk in walks)
    return np.array(rows), (frame.number - 1) / frame.time_s, calls_per_frame


def run_bytetrack(rows: np.ndarray, fps: float) -> np.ndarray:
    """Return `rows` with the track numbers of ByteTrack, without the boxes that it leaves unassigned."""
    import supervision
    from trackers import ByteTrackTracker

    tracker, output_rows = ByteTrackTracker(frame_rate=fps), []
    for frame_number in range(1, int(rows[-1, 0]) + 1):
        boxes = rows[rows[:, 0] == frame_number, 2:]
        tracked = tracker.update(supervision.Detections(boxes, confidence=np.ones(len(boxes))))
        pairs = zip(tracked.tracker_id, tracked.xyxy, strict=True)
        output_rows += [(frame_number, number + 1, *box) for number, box in pairs if number >= 0]
    return np.array(output_rows)


def compute_tracking_metrics(rows: np.ndarray, ground_truth_path: Path) -> tuple[float, float]:
    """Return the HOTA and IDF1 of `rows` in percent."""
    from trackers.eval import evaluate_mot_sequence

    # MOT15 stores world coordinates where later editions have the class and the visibility.
    ground_truth = np.loadtxt(ground_truth_path, delimiter=",")[:, :7]
    predicted = np.column_stack([rows[:, :4], rows[:, 4:] - rows[:, 2:4], np.ones(len(rows))])
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "truth.txt"), Path(directory, "predicted.txt")
        for path, table in zip(paths, (ground_truth, predicted), strict=True):
            np.savetxt(path, np.pad(table, ((0, 0), (0, 2)), constant_values=1), "%g", ",")
        result = evaluate_mot_sequence(*paths, ["HOTA", "Identity"])
    return 100 * result.HOTA.HOTA, 100 * result.Identity.IDF1


if __name__ == "__main__":
    print("| sequence | HOTA | IDF1 | ByteTrack's HOTA | ByteTrack's IDF1 | segmenter calls per frame of a walk |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for clip_path in sorted(Path(sys.argv[1]).glob("*.mp4")):
        tracked_rows, clip_fps, call_ratio = track_clip(clip_path)
        metrics = [
            f"{metric:.1f}"
            for table_rows in (tracked_rows, run_bytetrack(tracked_rows, clip_fps))
            for metric in compute_tracking_metrics(table_rows, clip_path.with_suffix(".gt.txt"))
        ]
        print(f"| {clip_path.stem} | {' | '.join(metrics)} | {call_ratio:.2f} |", flush=True)
