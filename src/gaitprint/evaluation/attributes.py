"""Attribute classification (Castro 2016, experiment C): a linear SVM predicts a manifest column from embeddings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gaitprint.datasets.protocol import Protocol
from gaitprint.errors import InputError
from gaitprint.evaluation.results import AttributeResult, Sample
from gaitprint.methods.classifiers import LINEAR_CLASSIFIERS
from gaitprint.methods.matcher import Matcher, MatcherConfig


def evaluate_attribute(
    protocol: Protocol,
    config: MatcherConfig,
    config_index: int,
    samples: Sequence[Sample],
    training_indices: Sequence[int],
    probes: Mapping[str, Sequence[int]],
) -> Iterator[AttributeResult]:
    """Fit a linear classifier of `protocol.label` on `training_indices`, and yield a result for each probe set.

    `training_indices` and `probes` index `samples`, and `config_index` indexes `Sample.feature_sets`.
    """
    true_labels = [sample.entry.labels[protocol.label] for sample in samples]
    # The class labels take the role of the matcher's subject IDs.
    training_labels = [true_labels[index] for index in training_indices]
    if (class_count := len(set(training_labels))) < 2:
        cause = f"must have at least 2 distinct values among the training subjects, got {class_count}"
        raise InputError(protocol.label, cause, "use a column whose value varies")
    training_features = list(
        zip(*(samples[index].feature_sets[config_index] for index in training_indices), strict=True)
    )
    classifiers = tuple(name if name in LINEAR_CLASSIFIERS else "svm" for name in config.classifiers)
    matcher = Matcher(MatcherConfig(config.methods, classifiers), training_features, training_labels)
    classes = sorted(set(true_labels))
    for set_name, probe_indices in probes.items():
        valid_indices = [index for index in probe_indices if samples[index].feature_sets]
        confusion = np.zeros((len(classes), len(classes)), int)
        for index in valid_indices:
            scores = matcher.reduce_by_subject(matcher.score_walks([samples[index].feature_sets[config_index]]))
            predicted_label = matcher.subject_ids[scores.argmax()]
            confusion[classes.index(true_labels[index]), classes.index(predicted_label)] += 1
        failed_count = len(probe_indices) - len(valid_indices)
        yield AttributeResult(protocol.name, config.name, set_name, classes, confusion, failed_count)


def merge_attribute_results(results: Sequence[AttributeResult], set_name: str) -> AttributeResult:
    """Return the counts of all `results` as one probe set named `set_name`."""
    confusion = np.sum([result.confusion for result in results], axis=0)
    failed_count = sum(result.failed_count for result in results)
    return replace(results[0], probe=set_name, confusion=confusion, failed_count=failed_count)
