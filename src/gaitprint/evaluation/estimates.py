"""Rates with 95% confidence intervals, in percent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaitprint.evaluation.metrics import interval_over_people
from gaitprint.evaluation.results import AttributeResult, ProbeResult, to_percent


@dataclass(frozen=True)
class Estimate:
    """A rate over `count` probes, and the bounds of its interval."""

    value: float
    low: float
    high: float
    count: int


def estimate_rank_rate(results: Sequence[ProbeResult], max_rank: int) -> Estimate:
    """Return the mean over `results`, of one evaluation, of the identification rate within `max_rank`.

    The interval is a bootstrap over subjects. At 0 and 100%, where that has zero width, it is a Wilson interval.
    """
    trials = np.concatenate([result.scored_trials for result in results])
    weights = np.concatenate([result.weights for result in results])  # Those of each result have the same sum.
    hits = trials["rank"] <= max_rank
    if hits.all() or not hits.any():
        subject_count = len(np.unique(trials["subject"]))
        return replace(_estimate_proportion(int(hits[0]) * subject_count, subject_count), count=len(trials))
    low, high = interval_over_people(hits, trials["subject"], weights)
    return Estimate(to_percent(np.average(hits, weights=weights)), to_percent(low), to_percent(high), len(trials))


def estimate_accuracy(result: AttributeResult) -> Estimate:
    """Return the accuracy of `result`, in which a failed probe is an error."""
    return _estimate_proportion(int(result.confusion.trace()), int(result.confusion.sum()) + result.failed_count)


def estimate_recall(result: AttributeResult, class_name: str) -> Estimate | None:
    """Return the recall of `class_name`, or None if it has no probe. A label may be an abbreviation, such as 'F'."""
    for index, label in enumerate(result.values):
        if class_name.startswith(label.lower()) and (probe_count := int(result.confusion[index].sum())):
            return _estimate_proportion(int(result.confusion[index, index]), probe_count)
    return None


def _estimate_proportion(hit_count: int, probe_count: int) -> Estimate:
    from scipy.stats import binomtest

    low, high = binomtest(hit_count, probe_count).proportion_ci(method="wilson")
    return Estimate(to_percent(hit_count / probe_count), to_percent(low), to_percent(high), probe_count)
