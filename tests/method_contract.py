"""Contract checks that every method must pass. Each takes a `MatcherConfig`."""

from dataclasses import replace
from functools import cache

import helpers
import numpy as np

from gaitprint import Walk
from gaitprint.methods.matcher import Matcher


@cache
def _extract_features(config, subject_index, take_index):
    return config.extract_features(helpers.make_walk(subject_index, take_index))


@cache
def _fit_matcher(config, subject_count, take_count):
    samples = [(subject, take) for subject in range(subject_count) for take in range(take_count)]
    descriptors_by_method = list(zip(*(_extract_features(config, *sample) for sample in samples), strict=True))
    return Matcher(config, descriptors_by_method, [str(subject) for subject, _ in samples])


def check_mated_subject_ranks_first(config):
    matcher = _fit_matcher(config, subject_count=3, take_count=2)
    probes = [_extract_features(config, subject, 2) for subject in range(3)]
    scores = matcher.reduce_by_subject(matcher.score_walks(probes))
    assert scores.argmax(axis=1).tolist() == [0, 1, 2]


def check_mirrored_probe_matches_mated_subject(config):
    matcher = _fit_matcher(config, subject_count=3, take_count=2)
    probe = Walk.from_silhouettes(helpers.make_masks(1, 2)[:, :, ::-1])
    assert matcher.reduce_by_subject(matcher.score_walks([config.extract_features(probe)])).argmax() == 1


def check_single_subject_and_single_walk_galleries(config):
    for subject_count in (1, 2):
        matcher = _fit_matcher(config, subject_count, take_count=1)
        scores = matcher.score_walks([_extract_features(config, subject_count - 1, 2)])
        assert np.isfinite(scores).all()
        assert scores.argmax() == subject_count - 1


def check_scores_are_independent_of_batch(config):
    matcher = _fit_matcher(config, subject_count=3, take_count=2)
    probes = [_extract_features(config, subject, 2) for subject in range(3)]
    batch_scores = matcher.score_walks(probes)
    single_scores = matcher.score_walks(probes[1:2])
    np.testing.assert_allclose(batch_scores[1], single_scores[0], atol=1e-3 * np.abs(batch_scores).max())


def check_single_frame_embedding_is_finite(config):
    walk = helpers.make_walk(0)
    single_frame = replace(walk, silhouettes=walk.silhouettes[:1], times_s=walk.times_s[:1], boxes_xyxy=None)
    embeddings = config.methods[0].encode([single_frame, walk])
    assert (len(embeddings), embeddings.ndim, embeddings.dtype) == (2, 2, np.float32)
    assert np.isfinite(embeddings).all()


CONTRACT_CHECKS = [value for name, value in list(globals().items()) if name.startswith("check_")]
