"""Leave-one-out audit of a gallery."""

from dataclasses import dataclass

import numpy as np

from gaitprint.scoring.error_rates import floor_chance
from gaitprint.scoring.search_index import MIN_Z_MARGIN, SearchIndex

_MAX_BLOCK_SCORES = 1 << 23
"""Approximate number of similarity scores computed per block, which bounds memory use."""


# The field names of these dataclasses are JSON keys of `gaitprint check`.
@dataclass(frozen=True)
class LookAlikes:
    """Subjects `first` and `second`, who have a pair of walks similar enough to cause a misidentification.

    Attributes:
        likeness: cosine similarity of that pair of walks.
        chance: estimated FPIR at that similarity.
    """

    first: str
    second: str
    likeness: float
    chance: float


@dataclass(frozen=True)
class Suspect:
    """A possibly mislabeled walk: enrolled as `name`, but as a probe it would be identified as `resembles`.

    Attributes:
        likeness: cosine similarity to the nearest walk of `resembles`.
        chance: estimated FPIR at that similarity.
    """

    walk_id: int
    name: str
    resembles: str
    likeness: float
    chance: float


@dataclass(frozen=True)
class Audit:
    """The result of a leave-one-out audit.

    Attributes:
        tested: number of walks whose subject has at least one other walk.
        correct: number of tested walks whose nearest neighbor belongs to the same subject.
    """

    tested: int
    correct: int
    look_alikes: list[LookAlikes]
    suspects: list[Suspect]


def audit_gallery(index: SearchIndex, target_fpir: float) -> Audit:
    """Compare each walk in `index` with all the others, and report impostor matches within `target_fpir`."""
    labels, subject_ids = index.matcher.labels, index.matcher.subject_ids
    walk_count = len(labels)
    block_count = min(walk_count, 1 + walk_count**2 // _MAX_BLOCK_SCORES)
    tested_count = correct_count = 0
    look_alikes: dict[tuple[int, int], LookAlikes] = {}
    suspects = []
    for block in np.array_split(np.arange(walk_count), block_count):
        similarities = index.cosine_scorer.score_gallery_walks(block)
        similarities[np.arange(len(block)), block] = -np.inf  # exclude self-matches
        subject_scores = index.matcher.reduce_by_subject(similarities)
        for walk_index, walk_similarities, scores in zip(block, similarities, subject_scores, strict=True):
            subject = int(labels[walk_index])
            mated_score = scores[subject]
            scores[subject] = -np.inf
            best_impostor = int(scores.argmax())
            tested_count += bool(mated_score > -np.inf)
            correct_count += bool(mated_score > scores[best_impostor])
            if len(subject_ids) == 1 or index.backend is None:
                continue

            probe = index.cosine_scorer.get_embeddings(np.array([walk_index]))
            impostor = index.calibrate_score(probe, walk_similarities, best_impostor)
            similarity = float(scores[best_impostor])
            fpir = floor_chance(impostor.estimate_fpir(len(subject_ids)), target_fpir)
            if -np.inf < mated_score < scores[best_impostor]:
                mated = index.calibrate_score(probe, walk_similarities, subject)
                if impostor.z_score > mated.z_score + MIN_Z_MARGIN:
                    walk_id = int(index.walk_ids[walk_index])
                    suspects.append(
                        Suspect(walk_id, subject_ids[subject], subject_ids[best_impostor], similarity, fpir)
                    )

            pair = min(subject, best_impostor), max(subject, best_impostor)
            previous = look_alikes.get(pair)
            if fpir <= target_fpir and (not previous or (fpir, -similarity) < (previous.chance, -previous.likeness)):
                look_alikes[pair] = LookAlikes(subject_ids[pair[0]], subject_ids[pair[1]], similarity, fpir)
    return Audit(tested_count, correct_count, sorted(look_alikes.values(), key=lambda pair: -pair.likeness), suspects)
