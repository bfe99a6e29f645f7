"""Verification decisions and enrollment checks: python -m benchmarks.evidence CASIA_B CASIA_C KTH VIDEO [CHECK...]

The first three paths are datasets, or the output of `gaitprint extract` for them. VIDEO is as for benchmarks.footage.
"""

import sys
import tempfile
from collections.abc import Iterable
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.footage import SILENT_READ_OPTIONS
from benchmarks.naming import load_usable_walks
from gaitprint import Gallery, InputError, Verdict, Walk
from gaitprint.gallery.duplicate_subjects import DuplicateSubjectDetector
from gaitprint.methods import load_matcher_config
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.error_rates import DEFAULT_FAR, compute_z_threshold
from gaitprint.scoring.identity_consistency import ClipEmbeddings, cluster_clips_by_subject
from gaitprint.scoring.search_index import GallerySnapshot, SearchIndex
from gaitprint.utils.linalg import l2_normalize

type ClipsBySubject = dict[str, list[ClipEmbeddings]]

_CONFIG = load_matcher_config()
_METHOD = _CONFIG.methods[0]
_encode_walk = cache(_METHOD.encode)
_GALLERY_SUBJECTS = 15


def embed_walks(walks: list[Walk]) -> ClipEmbeddings:
    return ClipEmbeddings(walks, np.array(list(map(_encode_walk, walks))))


def load_clips(dataset_path: str, **filters: str) -> ClipsBySubject:
    """Return the clips of each subject in `dataset_path` that match `Selection(**filters)`."""
    walks_by_subject: dict[str, dict[str, list[Walk]]] = {}
    for entry, walk in load_usable_walks(dataset_path, **filters).items():
        walks_by_subject.setdefault(entry.name, {}).setdefault(entry.source, []).append(walk)
    return {subject_id: list(map(embed_walks, walks.values())) for subject_id, walks in walks_by_subject.items()}


def load_casia_b_clips(casia_b: str, condition: str, view: str = "090") -> ClipsBySubject:
    return load_clips(casia_b, people="100..124", view=view, condition=condition)


def stack_embeddings(clips_by_subject: ClipsBySubject) -> tuple[np.ndarray, np.ndarray]:
    """Return the subject ID and the embedding of every walk in `clips_by_subject`."""
    embeddings = {key: np.vstack([clip.embeddings for clip in clips]) for key, clips in clips_by_subject.items()}
    return np.repeat(list(embeddings), list(map(len, embeddings.values()))), np.vstack(list(embeddings.values()))


def format_rate(outcomes: Iterable[bool]) -> str:
    outcomes = list(outcomes)
    return f"{np.mean(outcomes):.1%} of {len(outcomes)}"


def is_rejected(clips: Iterable[ClipEmbeddings]) -> bool:
    return len(cluster_clips_by_subject(list(clips), _METHOD)) > 1


def report_decisions(casia_b: str, casia_c: str, kth: str) -> None:
    print("% of pairs of single walks: mated same, inconclusive, different | non-mated same, inconclusive, different")
    casia_b_references = load_casia_b_clips(casia_b, "nm-0[12]")
    cells = {
        "CASIA-B, normal": (casia_b_references, load_casia_b_clips(casia_b, "nm-0[56]")),
        "CASIA-B, bag": (casia_b_references, load_casia_b_clips(casia_b, "bg-*")),
        "CASIA-B, coat": (casia_b_references, load_casia_b_clips(casia_b, "cl-*")),
        "CASIA-B, 54 degrees": (casia_b_references, load_casia_b_clips(casia_b, "nm-0[56]", "054")),
        "CASIA-C, normal": (load_clips(casia_c, condition="fn0[01]"), load_clips(casia_c, condition="fn0[23]")),
        "CASIA-C, slow, quick and bag": (
            load_clips(casia_c, condition="fn*"),
            load_clips(casia_c, condition="f[sqb]*"),
        ),
        "KTH, other clothes": (load_clips(kth, condition="d1"), load_clips(kth, condition="d3")),
        "KTH, indoors": (load_clips(kth, condition="d1"), load_clips(kth, condition="d4")),
    }
    backend = ScoreBackend.create(_METHOD)
    for label, sides in cells.items():
        (reference_ids, references), (probe_ids, probes) = map(stack_embeddings, sides)
        comparisons = backend.compare(list(probes[:, None]), list(references[:, None]))
        decisions = np.vectorize(lambda same, score, log10_lr: Verdict(same, score, log10_lr=log10_lr).decision, "O")(
            comparisons.z_scores >= compute_z_threshold(DEFAULT_FAR, 1),
            l2_normalize(probes) @ l2_normalize(references).T,
            comparisons.log10_lrs,
        )
        is_mated = probe_ids[:, None] == reference_ids
        columns = (
            ", ".join(f"{100 * np.mean(decisions[mask] == name):.1f}" for name in ("same", "inconclusive", "different"))
            for mask in (is_mated, ~is_mated)
        )
        print(label, *columns, sep=" | ", flush=True)


def report_mixed_enrollments(casia_c: str, kth: str) -> None:
    rng = np.random.default_rng(0)
    for dataset_path in (casia_c, kth):
        subjects = list(load_clips(dataset_path).values())
        for clip_count in (1, 2):
            rate = format_rate(
                is_rejected(clips[index] for clips in pair for index in rng.permutation(len(clips))[:clip_count])
                for pair in combinations(subjects, 2)
            )
            print(f"{dataset_path}, two subjects with {clip_count} clip(s) each: {rate} rejected")
        pair_rate = format_rate(is_rejected(pair) for clips in subjects for pair in combinations(clips, 2))
        print(f"{dataset_path}, one subject, two clips: {pair_rate} rejected")
        print(f"{dataset_path}, one subject, all clips: {format_rate(map(is_rejected, subjects))} rejected", flush=True)


def report_coat_enrollments(casia_b: str) -> None:
    normal_clips = load_casia_b_clips(casia_b, "nm-0[12]")
    for enrolled_count in (1, 2):
        rate = format_rate(
            is_rejected([coat_clip, *normal_clips[subject_id][:enrolled_count]])
            for subject_id, coat_clips in load_casia_b_clips(casia_b, "cl-*").items()
            for coat_clip in coat_clips
        )
        print(f"CASIA-B, a coat added to {enrolled_count} normal walk(s): {rate} rejected")


def report_circular_enrollments(video_root: str) -> None:
    def is_clip_rejected(clip_path: Path) -> bool:
        try:
            gallery.enroll(clip_path.stem.partition("-")[0], clip_path, reading=SILENT_READ_OPTIONS)
        except InputError:
            return True
        return False

    with tempfile.TemporaryDirectory() as directory, Gallery.open(Path(directory, "gallery"), create=True) as gallery:
        rate = format_rate(map(is_clip_rejected, sorted(Path(video_root, "following").glob("s*-take*.mp4"))))
    print(f"walking in circles: {rate} clips rejected")


def report_duplicate_names(casia_b: str, casia_c: str) -> None:
    """Enroll two normal walks of the first subjects, and then offer two other normal walks of each under a new name."""
    for label, references, probes in (
        ("CASIA-B", load_casia_b_clips(casia_b, "nm-0[12]"), load_casia_b_clips(casia_b, "nm-0[56]")),
        ("CASIA-C", load_clips(casia_c, condition="fn0[01]"), load_clips(casia_c, condition="fn0[23]")),
    ):
        rng = np.random.default_rng(0)
        outcomes: dict[bool, list[bool]] = {True: [], False: []}
        for _ in range(20):
            enrolled_ids = rng.permutation(list(references))[:_GALLERY_SUBJECTS].tolist()
            samples = [
                (subject_id, (clip.embeddings,)) for subject_id in enrolled_ids for clip in references[subject_id]
            ]
            index = SearchIndex(_CONFIG, GallerySnapshot.from_feature_sets(*zip(*samples, strict=True)))
            detector = DuplicateSubjectDetector(lambda index=index: index, object)
            for subject_id, clips in probes.items():
                match = detector.find_match(np.vstack([clip.embeddings for clip in clips]))
                outcomes[subject_id in enrolled_ids].append(match is not None)
        print(
            f"{label}, a new name rejected: enrolled {format_rate(outcomes[True])}, new {format_rate(outcomes[False])}"
        )


if __name__ == "__main__":
    casia_b, casia_c, kth, video_root, *check_names = sys.argv[1:]
    checks = {
        "decisions": partial(report_decisions, casia_b, casia_c, kth),
        "mixed": partial(report_mixed_enrollments, casia_c, kth),
        "coats": partial(report_coat_enrollments, casia_b),
        "circles": partial(report_circular_enrollments, video_root),
        "duplicates": partial(report_duplicate_names, casia_b, casia_c),
    }
    for check_name in check_names or checks:
        checks[check_name]()
