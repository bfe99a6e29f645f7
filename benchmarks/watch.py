"""Measure `watch` and `visits` through the command line, on synthetic recordings. Linux only.

Usage: python -m benchmarks.watch [cameras|rescan|query|memory|kills]...    The default is the first three.
       python -m benchmarks.watch kth DIR    Compares KTH's clips in DIR, as segments, with the whole clips.
"""

import json
import math
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.measure import measure_command, print_header, print_row
from gaitprint import Gallery, Walk
from gaitprint.gallery.recordings import FileState, Recording
from gaitprint.media.video_reader import read_video
from gaitprint.synthetic.body_model import Walker
from gaitprint.synthetic.masks import render_masks
from gaitprint.synthetic.recorder import get_segment_path, write_segments
from gaitprint.synthetic.video import Pass, render_video

_START_TIME = datetime(2026, 3, 28, tzinfo=UTC)
_SEGMENT_S = 10
_SMALL_SIZE, _SMALL_FPS = (256, 128), 12
_ENROLLED_COUNT = 3
_KILL_COUNT = 100
_MAX_KILL_CPU_S = 3.0
"""A run is killed after a random CPU time up to this, so that the load of the machine does not matter."""
_CYCLES_PER_BATCH = 6
_CLIP_INTERVAL = timedelta(minutes=61)


def create_gallery(path: Path) -> Path:
    with Gallery.open(path, create=True) as gallery:
        for seed in range(_ENROLLED_COUNT):
            gallery.enroll(f"p{seed}", Walk.from_silhouettes(render_masks(Walker.from_seed(seed), 3)))
    return path


def render_segments(directory: Path, size: tuple[int, int], fps: float, start_s: float, count: int) -> list[Path]:
    """Write `count` segments in which one person enters at `start_s`."""
    frames = render_video([Pass(Walker.from_seed(1), start_s=start_s)], size, fps, count * _SEGMENT_S)
    return write_segments(Path(tempfile.mkdtemp(dir=directory)), "door", _START_TIME, frames, _SEGMENT_S, fps)


def link_segments(directory: Path, camera: str, sources: Iterable[Path], first_index: int = 0) -> list[Path]:
    """Link `sources` into `directory` as consecutive segments of `camera`."""
    paths = []
    for index, source in enumerate(sources, first_index):
        paths.append(get_segment_path(directory, camera, _START_TIME + timedelta(seconds=index * _SEGMENT_S)))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        paths[-1].hardlink_to(source)
    return paths


def count_visits(gallery_path: Path) -> int:
    with Gallery.open(gallery_path) as gallery:
        return len(gallery.list_visits())


def measure_cameras(root: Path) -> None:
    """Four 720p cameras at 15 fps, each with a person in view for a tenth of the time."""
    occupied, empty = render_segments(root, (1280, 720), 15, start_s=3, count=2)
    in_view_s = Pass(Walker.from_seed(1)).compute_end_s(1280 / 720)
    sources = [empty] * max(1, math.floor(10 * in_view_s / _SEGMENT_S))
    sources[len(sources) // 2] = occupied
    for camera in "abcd":
        link_segments(root / "recordings", camera, sources * 2)
    gallery_path = create_gallery(root / "site.gait")
    measurement = measure_command("watch", gallery_path, root / "recordings", "--once")
    footage_s = 2 * len(sources) * _SEGMENT_S
    print_row(
        f"watch, 4 cameras, {footage_s} s each, {count_visits(gallery_path)} visits", measurement, real_time=footage_s
    )


def measure_rescan(root: Path, file_count: int = 100_000) -> None:
    """A second pass over `file_count` files. They are marked as read, without decoding."""
    sources = [root / name for name in "abc"]  # a file has at most 65,000 links
    for source in sources:
        source.write_bytes(b"not a video, so that reading it again would fail")
    directory = (root / "recordings").resolve()
    paths = link_segments(directory, "door", islice(cycle(sources), file_count))
    gallery_path = create_gallery(root / "site.gait")
    with Gallery.open(gallery_path) as gallery:
        files = (
            FileState(str(path)[len(str(directory)) + 1 :], (s := path.stat()).st_size, s.st_mtime_ns) for path in paths
        )
        gallery.recordings.save_recordings(
            Recording(
                "door", str(directory), file, b"", _START_TIME.timestamp() + index * _SEGMENT_S, False, _SEGMENT_S, True
            )
            for index, file in enumerate(files)
        )
    measurement = measure_command("watch", gallery_path, directory, "--once")
    print_row(f"watch --once, {file_count:,} files already read", measurement, start_up=_measure_start_up(gallery_path))


def measure_query(root: Path, visit_count: int = 1_000_000) -> None:
    """The last day of a log with a visit every 100 s."""
    gallery_path = create_gallery(root / "site.gait")
    with closing(sqlite3.connect(gallery_path)) as connection, connection:
        connection.execute(
            """WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)
            INSERT INTO visits (camera, start_time, end_time, name, far, route)
            SELECT 'door', :last - 100 * (:count - n), :last - 100 * (:count - n) + 5, 'p' || (n % 3), 0.01,
            zeroblob(160) FROM numbers""",
            {"count": visit_count, "last": _START_TIME.timestamp()},
        )
    since = (_START_TIME - timedelta(days=1)).isoformat()
    measurement = measure_command("visits", gallery_path, "--since", since, "--json")
    print_row(f"visits --since, a day of {visit_count:,} visits", measurement, start_up=_measure_start_up(gallery_path))


def measure_memory(root: Path) -> None:
    """One uninterrupted stream with a visit every 30 minutes. Its idle segments have a frame every 3 s."""
    (occupied,) = render_segments(root, _SMALL_SIZE, _SMALL_FPS, start_s=3, count=1)
    (empty,) = render_segments(root, _SMALL_SIZE, 1 / 3, start_s=_SEGMENT_S, count=1)
    for hour_count in (2, 24):
        directory, gallery_path = root / f"{hour_count}", create_gallery(root / f"{hour_count}.gait")
        link_segments(directory, "door", [*[empty] * 90, occupied, *[empty] * 89] * 2 * hour_count)
        measurement = measure_command("watch", gallery_path, directory, "--once")
        print_row(f"watch, {hour_count} h of footage, {count_visits(gallery_path)} visits", measurement)


def check_kills(root: Path) -> None:
    """Kill `watch` at random moments on a growing stream in which each walk spans two segments."""
    sources = render_segments(root, _SMALL_SIZE, _SMALL_FPS, start_s=_SEGMENT_S - 2.5, count=2) * _CYCLES_PER_BATCH
    directory, gallery_path = root / "recordings", create_gallery(root / "site.gait")
    command = [shutil.which("gaitprint") or "gaitprint", "watch", gallery_path, directory, "--once", "--json"]
    rng = random.Random(0)
    segment_count = kill_count = 0
    is_caught_up = True
    with (root / "output.jsonl").open("w+") as output:
        while kill_count < _KILL_COUNT:
            if is_caught_up:
                segment_count += len(link_segments(directory, "door", sources, segment_count))
            with subprocess.Popen(command, stdout=output) as process:
                is_caught_up = not _kill_after_cpu_time(process, rng.uniform(0, _MAX_KILL_CPU_S))
            kill_count += not is_caught_up
        subprocess.run(command, stdout=output, check=True)
        output.seek(0)
        printed_ids = [json.loads(line)["visit_id"] for line in output]
    with Gallery.open(gallery_path) as gallery:
        visits = gallery.list_visits()
    counts = Counter((visit.start_time - _START_TIME) // timedelta(seconds=2 * _SEGMENT_S) for visit in visits)
    expected_count = segment_count // 2
    print(
        f"{kill_count} kills: {sum(counts[index] == 1 for index in range(expected_count))} of {expected_count} visits "
        f"logged exactly once, {len(visits)} in the log; {len(printed_ids)} lines printed, "
        f"{len(set(printed_ids) ^ {visit.visit_id for visit in visits})} ID(s) printed or logged but not both"
    )


def compare_kth(root: Path, clip_directory: Path) -> None:
    """Count the visits of the whole clips that their segments give exactly once, with both times within a second."""
    (root / "whole").mkdir()
    clips = sorted(clip_directory.resolve().glob("*.mp4"))
    for index, clip in enumerate(clips):
        start_time = _START_TIME + index * _CLIP_INTERVAL
        (root / "whole" / f"{start_time:%Y%m%d%H%M%S}Z.mp4").symlink_to(clip)
        write_segments(root / "segments", "door", start_time, read_video(clip, str(clip), None, print))
    spans = []
    for name in ("whole", "segments"):
        measure_command("watch", root / f"{name}.gait", root / name, "--once")
        with Gallery.open(root / f"{name}.gait") as gallery:
            spans.append(
                [(visit.start_time.timestamp(), visit.end_time.timestamp()) for visit in gallery.list_visits()]
            )
    errors_s = np.abs(np.array(spans[0])[:, None] - spans[1]).max(axis=2)
    is_found = (errors_s <= 1).sum(axis=1) == 1
    offsets_s = [
        np.divmod(np.subtract(item, _START_TIME.timestamp()), _CLIP_INTERVAL.total_seconds()) for item in spans
    ]
    for index in np.unique(offsets_s[0][0][~is_found, 0]).astype(int):
        whole, segments = (times_s[indices[:, 0] == index].round(1).tolist() for indices, times_s in offsets_s)
        print(f"{clips[index].name}: whole {whole}, segments {segments}")
    print(f"{is_found.sum()} of {len(spans[0])} visits found once; the segments gave {len(spans[1])}")


def _kill_after_cpu_time(process: subprocess.Popen[bytes], cpu_s: float) -> bool:
    """Send SIGKILL once `process` has used `cpu_s`. Return False if it exits first, which must be without error."""
    while process.poll() is None:
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        if (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK") >= cpu_s:
            process.kill()
            return True
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return False


def _measure_start_up(gallery_path: Path) -> float:
    return measure_command("people", gallery_path).duration_s


_CHECKS = {
    "cameras": measure_cameras,
    "rescan": measure_rescan,
    "query": measure_query,
    "memory": measure_memory,
    "kills": check_kills,
}


def main(names: Sequence[str]) -> None:
    if names and names[0] == "kth":
        with tempfile.TemporaryDirectory() as directory:
            compare_kth(Path(directory), Path(names[1]))
        return
    print_header()
    for name in names or list(_CHECKS)[:3]:
        with tempfile.TemporaryDirectory() as directory:
            _CHECKS[name](Path(directory))


if __name__ == "__main__":
    main(sys.argv[1:])
