"""Closed-set identification. Probes are scored in blocks, so that the full score matrix is never in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gaitprint.datasets.protocol import Protocol
from gaitprint.evaluation import metrics
from gaitprint.evaluation.results import FAILED_RANK, TRIAL_DTYPE, ProbeResult, Sample
from gaitprint.methods.matcher import Matcher, MatcherConfig

ScoreSink = Callable[[str, Mapping[str, np.ndarray]], None]
"""A callback for a block's name and arrays: `scores` (probe_count, subject_count), `people`, `probes` and `truth`."""

_MAX_SCORES_PER_BLOCK = 1 << 23
_MAX_IMPOSTOR_SCORES = 2_000_000
"""Per probe set. More scores are subsampled at a constant stride, to bound memory."""


def evaluate_identification(
    protocol: Protocol,
    config: MatcherConfig,
    config_index: int,
    samples: Sequence[Sample],
    gallery: Sequence[int],
    probes: Mapping[str, Sequence[int]],
    sink: ScoreSink | None = None,
) -> Iterator[ProbeResult]:
    """Yield a result for each probe set. It has no scored trials if none of the probes has a mate in `gallery`.

    Args:
        config_index: the index of `config` in `Sample.feature_sets`.
        gallery: indices into `samples`.
        probes: indices into `samples`, by probe set name.
    """
    views = sorted({sample.entry.view for sample in samples}) if protocol.cross_view else []
    subject_ids = sorted({sample.entry.name for sample in samples})
    subject_indices = {subject_id: index for index, subject_id in enumerate(subject_ids)}
    sample_views = np.array([views.index(sample.entry.view) if views else 0 for sample in samples])
    sample_subjects = np.array([subject_indices[sample.entry.name] for sample in samples])
    max_score_count = max(map(len, probes.values())) * len(subject_ids) * max(len(views), 1)
    impostor_stride = 1 + max_score_count // _MAX_IMPOSTOR_SCORES
    trial_blocks: dict[str, list[np.ndarray]] = {set_name: [] for set_name in probes}
    absent_blocks: dict[str, list[np.ndarray]] = {set_name: [] for set_name in probes}
    impostor_blocks: dict[str, list[np.ndarray]] = {set_name: [np.empty(0, np.float32)] for set_name in probes}

    def make_failed_trials(probe_indices: Sequence[int], gallery_view: int) -> np.ndarray:
        """Return trials for `probe_indices`, initialized to the values of a probe without a walk."""
        block = np.zeros(len(probe_indices), TRIAL_DTYPE)
        block["probe"] = probe_indices
        block["gallery_view"] = gallery_view
        block["subject"] = sample_subjects[block["probe"]]
        block["probe_view"] = sample_views[block["probe"]]
        block["rank"] = block["walk_rank"] = FAILED_RANK
        block["genuine"] = block["best_impostor"] = -np.inf
        return block

    for view_index in np.unique(sample_views[gallery]).tolist():
        gallery_indices = np.array([index for index in gallery if sample_views[index] == view_index])
        gallery_samples = [samples[index] for index in gallery_indices.tolist()]
        gallery_features = list(zip(*(sample.feature_sets[config_index] for sample in gallery_samples), strict=True))
        matcher = Matcher(config, gallery_features, [sample.entry.name for sample in gallery_samples])
        score_columns = {subject_id: column for column, subject_id in enumerate(matcher.subject_ids)}
        block_size = max(1, _MAX_SCORES_PER_BLOCK // len(gallery_indices))
        for set_name, probe_indices in probes.items():
            mated = [index for index in probe_indices if samples[index].entry.name in score_columns]
            absent = [index for index in probe_indices if samples[index].entry.name not in score_columns]
            absent_blocks[set_name].append(make_failed_trials(absent, view_index))
            for start in range(0, len(mated), block_size):
                block = make_failed_trials(mated[start : start + block_size], view_index)
                trial_blocks[set_name].append(block)
                valid = np.flatnonzero([bool(samples[index].feature_sets) for index in block["probe"]])
                if not len(valid):
                    continue
                probe_samples = [samples[index] for index in block["probe"][valid]]
                truth = np.array([score_columns[sample.entry.name] for sample in probe_samples])
                walk_scores = matcher.score_walks([sample.feature_sets[config_index] for sample in probe_samples])
                scores = matcher.reduce_by_subject(walk_scores)
                block[valid] = _score_trials(block[valid], walk_scores, scores, truth, matcher.labels, gallery_indices)
                is_impostor = np.arange(len(score_columns)) != truth[:, None]
                is_scored = block["probe_view"][valid, None] != view_index if views else True
                impostor_blocks[set_name].append(scores[is_impostor & is_scored][::impostor_stride].copy())
                if sink:
                    view_name = views[view_index] if views else "all"
                    arrays = {
                        "scores": scores,
                        "people": np.array(matcher.subject_ids),
                        "probes": np.array([sample.entry.source for sample in probe_samples]),
                        "truth": truth,
                    }
                    sink(f"{config.name}/{set_name}/{view_name}/{start // block_size}", arrays)

    for set_name in probes:
        yield ProbeResult(
            protocol=protocol.name,
            method=config.name,
            probe=set_name,
            trials=_concatenate_trials(trial_blocks[set_name]),
            impostor_scores=np.concatenate(impostor_blocks[set_name]),
            gallery_walk_count=len(gallery),
            absent_trials=_concatenate_trials(absent_blocks[set_name]),
            views=views,
        )


def merge_probe_results(results: Sequence[ProbeResult], set_name: str, gallery_walk_count: int) -> ProbeResult:
    """Return the trials of all `results`, which may have different galleries, as one probe set named `set_name`."""
    return replace(
        results[0],
        probe=set_name,
        trials=_concatenate_trials(result.trials for result in results),
        impostor_scores=np.concatenate([result.impostor_scores for result in results]),
        gallery_walk_count=gallery_walk_count,
        absent_trials=_concatenate_trials(result.absent_trials for result in results),
    )


def _concatenate_trials(blocks: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, TRIAL_DTYPE), *blocks])


def _score_trials(
    trials: np.ndarray,
    walk_scores: np.ndarray,
    subject_scores: np.ndarray,
    truth: np.ndarray,
    walk_labels: np.ndarray,
    gallery_indices: np.ndarray,
) -> np.ndarray:
    """Fill in the ranks and scores of `trials`, and return it.

    Args:
        walk_scores: shape (probe_count, gallery_walk_count).
        subject_scores: shape (probe_count, subject_count).
        truth: each probe's column in `subject_scores`.
        walk_labels: each gallery walk's column in `subject_scores`.
        gallery_indices: each gallery walk's sample index.
    """
    is_mated = walk_labels == truth[:, None]
    genuine_scores = np.where(is_mated, walk_scores, -np.inf)
    impostor_scores = np.where(is_mated, -np.inf, walk_scores)
    trials["rank"] = metrics.ranks(subject_scores, truth)
    trials["precision"] = metrics.average_precisions(walk_scores, is_mated)
    trials["genuine"] = genuine_scores.max(axis=1)
    trials["genuine_walk"] = gallery_indices[genuine_scores.argmax(axis=1)]
    trials["best_impostor"] = impostor_scores.max(axis=1)
    trials["impostor_walk"] = gallery_indices[impostor_scores.argmax(axis=1)]
    trials["walk_rank"] = 1 + (impostor_scores >= genuine_scores.max(axis=1, keepdims=True)).sum(axis=1)
    return trials
