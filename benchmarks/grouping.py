"""Clustering accuracy on real data: python -m benchmarks.grouping VIDEO CASIA_B CASIA_C [CHECK...]

VIDEO is as for benchmarks.footage, with PETS09-S2L1.people.csv next to the clip. CASIA_B and CASIA_C are datasets, or
the output of `gaitprint extract` for them.
"""

import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.footage import PETS_FPS, SILENT_READ_OPTIONS
from gaitprint import Workers, group
from gaitprint.clustering.groups import Grouping, cluster_summaries
from gaitprint.clustering.summaries import WalkSummary
from gaitprint.datasets.entries import Entry
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.loading import load_entries, resolve_read_options
from gaitprint.media.video_reader import read_video
from gaitprint.media.video_writer import write_video
from gaitprint.utils.parallel import get_cpu_count

_MAX_CENTER_DISTANCE_HEIGHTS = 0.25

# Returns the ground-truth subject of a walk, or None if the walk has no label.
type LabelGetter = Callable[[WalkSummary], object]


def compute_clustering_scores(grouping: Grouping, get_label: LabelGetter) -> tuple[float, float]:
    """Return the adjusted Rand index and the pairwise precision of `grouping`, over usable walks with a label."""
    pairs = [
        (label, cluster.number)
        for cluster in grouping
        for walk in cluster.walks
        if (label := get_label(walk)) is not None
    ]
    labels, cluster_numbers = map(np.array, zip(*pairs, strict=True))
    is_same_cluster = np.triu(cluster_numbers[:, None] == cluster_numbers, 1)
    return adjusted_rand_score(labels, cluster_numbers), (labels[:, None] == labels)[is_same_cluster].mean()


def format_clustering_scores(grouping: Grouping, get_label: LabelGetter) -> str:
    rand_index, precision = compute_clustering_scores(grouping, get_label)
    subject_count = len({get_label(walk) for walk in grouping.walks} - {None})
    counts = f"{len(grouping.walks)} walks of {subject_count} subjects in {len(grouping)} groups"
    return f"{counts}; adjusted Rand index {rand_index:.2f}, pairwise precision {precision:.1%}"


def cluster_pets(directory: Path) -> tuple[Grouping, LabelGetter]:
    """Cluster the PETS09 clip in `directory`, and label each walk by majority vote of the nearest ground-truth box."""
    ground_truth = np.loadtxt(directory / "PETS09-S2L1.gt.txt", delimiter=",")
    subject_by_track = dict(np.loadtxt(directory / "PETS09-S2L1.people.csv", delimiter=",", skiprows=1))

    def get_label(walk: WalkSummary) -> object:
        votes: Counter[float] = Counter()
        for time_s, left, top, right, bottom in walk.route:
            rows = ground_truth[ground_truth[:, 0] == round(PETS_FPS * time_s) + 1]
            center = [(left + right) / 2, (top + bottom) / 2]
            distances = np.linalg.norm(rows[:, 2:4] + rows[:, 4:6] / 2 - center, axis=1)
            if distances.min() < _MAX_CENTER_DISTANCE_HEIGHTS * (bottom - top):
                votes[subject_by_track[rows[distances.argmin(), 1]]] += 1
        return votes.most_common(1)[0][0] if votes else None

    return group(directory / "PETS09-S2L1.mp4", reading=SILENT_READ_OPTIONS), get_label


def evaluate_kth(directory: Path) -> str:
    """Write each d1 pass in `directory` as a separate clip, cluster the clips and return the formatted scores."""
    with tempfile.TemporaryDirectory() as clip_directory:
        for entry in open_dataset(directory).entries:
            if entry.condition != "d1":
                continue
            start_s, end_s = entry.span_s
            frames = (
                replace(frame, time_s=frame.time_s - start_s)
                for frame in read_video(entry.path, "", None, print)
                if start_s <= frame.time_s <= end_s
            )
            write_video(Path(clip_directory, f"{entry.name}-{entry.labels['pass']}.mp4"), frames)
        grouping = group(clip_directory, reading=SILENT_READ_OPTIONS, workers=Workers(get_cpu_count()))
    return format_clustering_scores(grouping, lambda walk: Path(walk.source).name[: len("person01")])


def load_labeled_summaries(dataset_path: str, predicate: Callable[[Entry], bool]) -> dict[WalkSummary, str]:
    """Map the first walk of each entry in `dataset_path` that satisfies `predicate` to its subject ID."""
    dataset = open_dataset(dataset_path)
    entries = list(filter(predicate, dataset.entries))
    read_options = resolve_read_options(dataset, SILENT_READ_OPTIONS)
    loaded_entries = load_entries(entries, WalkSummary.from_walk, read_options, Workers(get_cpu_count()))
    return {
        replace(walk, recording=index): loaded.entry.name
        for index, loaded in enumerate(loaded_entries)
        for walk in loaded.results[:1]
    }


def evaluate_silhouettes(labels: dict[WalkSummary, str]) -> str:
    """Return the formatted scores for clustering all walks in `labels`, one subject's, and one each of several."""
    rng = np.random.default_rng(0)
    walks_by_subject = [
        [walk for walk, label in labels.items() if label == subject_id and walk.quality.usable]
        for subject_id in sorted(set(labels.values()))
    ]
    single_cluster_rate = np.mean([len(cluster_summaries(walks)) == 1 for walks in walks_by_subject])

    def measure_separation_rate(subject_count: int, min_group_count: int, trial_count: int) -> float:
        outcomes = []
        for _ in range(trial_count):
            subject_indices = rng.permutation(len(walks_by_subject))[:subject_count]
            walks = [rng.choice(walks_by_subject[index]) for index in subject_indices]
            outcomes.append(len(cluster_summaries(walks)) >= min_group_count)
        return float(np.mean(outcomes))

    return (
        f"{format_clustering_scores(cluster_summaries(list(labels)), labels.get)}; "
        f"one subject gives one group {single_cluster_rate:.0%}; "
        f"5 subjects give 5 groups {measure_separation_rate(5, 5, trial_count=300):.0%}; "
        f"20 subjects give at least 19 groups {measure_separation_rate(20, 19, trial_count=50):.0%}"
    )


def measure_scaling(walks: Sequence[WalkSummary]) -> str:
    """Return the time and memory to cluster 1,000 and 10,000 copies of `walks` with permuted embedding dimensions."""
    rng = np.random.default_rng(0)
    durations_s = []
    for walk_count in (1_000, 10_000):
        permutations = [rng.permutation(len(walks[0].embedding)) for _ in range(1 + walk_count // len(walks))]
        copies = [
            replace(walk, packed_signature=walk.embedding[permutation].tobytes())
            for permutation in permutations
            for walk in walks
        ]
        copies = [replace(walk, recording=index) for index, walk in enumerate(copies[:walk_count])]
        start_s = time.perf_counter()
        cluster_summaries(copies)
        durations_s.append(time.perf_counter() - start_s)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return f"1,000 walks in {durations_s[0]:.1f} s, 10,000 in {durations_s[1]:.1f} s and {peak_mb} MB"


def _is_side_view_test_entry(entry: Entry) -> bool:
    return entry.name >= "100" and entry.view == "090" and not entry.condition.startswith("cl")


if __name__ == "__main__":
    video_root, casia_b, casia_c = sys.argv[1:4]
    checks = {
        "pets": lambda: format_clustering_scores(*cluster_pets(Path(video_root, "mot15"))),
        "kth": lambda: evaluate_kth(Path(video_root, "kth")),
        "casia-b": lambda: evaluate_silhouettes(load_labeled_summaries(casia_b, _is_side_view_test_entry)),
        "casia-c": lambda: evaluate_silhouettes(load_labeled_summaries(casia_c, bool)),
        "scaling": lambda: measure_scaling(list(load_labeled_summaries(casia_b, _is_side_view_test_entry))),
    }
    for check_name in sys.argv[4:] or checks:
        print(f"{check_name}: {checks[check_name]()}", flush=True)
