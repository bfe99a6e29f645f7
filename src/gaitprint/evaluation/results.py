"""The results of an evaluation: trials, and the metrics that are computed from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gaitprint.datasets.entries import Entry
from gaitprint.evaluation import metrics, tables
from gaitprint.methods.matcher import FeatureSet

FAILED_RANK = 10**9
"""The rank of a probe from which no walk was extracted."""
_OPEN_SET_FPIR = 0.01
"""The operating point of the `open_set` metric."""

TRIAL_DTYPE = np.dtype(
    [
        ("probe", "i4"),
        ("subject", "i4"),
        ("probe_view", "i2"),
        ("gallery_view", "i2"),
        ("rank", "i4"),
        ("walk_rank", "i4"),
        ("genuine", "f4"),
        ("best_impostor", "f4"),
        ("precision", "f4"),
        ("genuine_walk", "i4"),
        ("impostor_walk", "i4"),
    ]
)
"""One probe searched in one gallery. `probe`, `genuine_walk` and `impostor_walk` index `Evaluation.samples`."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The features of one walk of `entry`.

    Attributes:
        feature_sets: one per matcher configuration; empty if no walk was extracted from `entry`.
        usable: whether the walk passes the quality checks; assessed only for open-set evaluation.
    """

    entry: Entry
    feature_sets: tuple[FeatureSet, ...] = ()
    digest: str = ""
    mean_silhouette: np.ndarray | None = None
    usable: bool = False
    track: int = 0


@dataclass(frozen=True, eq=False)
class ProbeResult:
    """The identification result of one `method` on the probe set named `probe`.

    Attributes:
        trials: dtype `TRIAL_DTYPE`. In a cross-view protocol, each probe has one trial per gallery view.
        impostor_scores: scores of probes against other subjects; subsampled if there are millions.
        absent_trials: trials that are excluded because the probe's subject has no walk in that gallery.
        views: the names of the view indices in `trials`; empty unless the protocol is cross-view.
        open_set_rates: the output of `compute_open_set_rates`, if it was requested.
    """

    protocol: str
    method: str
    probe: str
    trials: np.ndarray
    impostor_scores: np.ndarray
    gallery_walk_count: int
    absent_trials: np.ndarray
    views: Sequence[str] = ()
    published: float | None = None
    open_set_rates: Mapping[str, float | int | None] = field(default_factory=dict)

    @property
    def scored_trials(self) -> np.ndarray:
        """The `trials` that enter the metrics. A cross-view protocol excludes identical-view trials."""
        return self._exclude_identical_views(self.trials)

    @property
    def weights(self) -> np.ndarray:
        return self._compute_weights(self.scored_trials)

    def _exclude_identical_views(self, trials: np.ndarray) -> np.ndarray:
        is_cross_view: np.ndarray = trials["probe_view"] != trials["gallery_view"]
        return trials[is_cross_view] if self.views else trials

    def _compute_weights(self, trials: np.ndarray) -> np.ndarray:
        """Return weights for `trials` under which every pair of views contributes equally."""
        view_pairs = trials["probe_view"].astype(int) * (len(self.views) + 1) + trials["gallery_view"]
        return 1 / np.bincount(view_pairs)[view_pairs]

    def compute_cmc(self, max_rank: int) -> np.ndarray:
        return metrics.cmc(self.scored_trials["rank"], max_rank, self.weights)

    def compute_view_matrix(self) -> np.ndarray:
        """Return rank-1 in percent by probe view (rows) and gallery view (columns); NaN for a pair without trials."""
        hit_counts, trial_counts = np.zeros((2, len(self.views), len(self.views)))
        view_pairs = self.trials["probe_view"], self.trials["gallery_view"]
        np.add.at(hit_counts, view_pairs, self.trials["rank"] == 1)
        np.add.at(trial_counts, view_pairs, 1)
        return 100 * hit_counts / np.where(trial_counts, trial_counts, np.nan)

    def to_row(self) -> dict[str, Any]:
        """Return the counts and the metrics, in percent, under the public JSON keys."""
        trials = self.scored_trials
        hits = trials["rank"] == 1
        cmc = self.compute_cmc(5)
        rank1_low, rank1_high = metrics.interval_over_people(hits, trials["subject"], self.weights)
        # OpenGait ranks walks instead of subjects, and counts absent trials as errors.
        all_trials = self._exclude_identical_views(np.concatenate([self.trials, self.absent_trials]))
        opengait_cmc = metrics.cmc(all_trials["walk_rank"], 5, self._compute_weights(all_trials))
        failed_trials: np.ndarray = trials[trials["rank"] == FAILED_RANK]
        absent_probes = set(self.absent_trials["probe"]) - set(self.trials["probe"])
        mean_average_precision: float = np.average(trials["precision"], weights=self.weights)
        eer = open_set_rate = None
        if len(self.impostor_scores):
            eer = to_percent(metrics.equal_error_rate(trials["genuine"], self.impostor_scores))
            rates = metrics.open_set_rates(trials["genuine"], trials["best_impostor"], np.array([_OPEN_SET_FPIR]))
            open_set_rate = to_percent(rates[0])
        return {
            "protocol": self.protocol,
            "method": self.method,
            "probe": self.probe,
            "count": len(set(trials["probe"])),
            "failed": len(set(failed_trials["probe"])),
            "absent": len(absent_probes),
            "absent_trials": len(all_trials) - len(trials),
            "gallery": self.gallery_walk_count,
            "trials": len(trials),
            "correct": int(hits.sum()),
            "rank1": to_percent(cmc[0]),
            "rank1_low": to_percent(rank1_low),
            "rank1_high": to_percent(rank1_high),
            "rank5": to_percent(cmc[4]),
            "rank1_opengait": to_percent(opengait_cmc[0]),
            "rank5_opengait": to_percent(opengait_cmc[4]),
            "map": to_percent(mean_average_precision),
            "eer": eer,
            "open_set": open_set_rate,
            "published": self.published,
            **self.open_set_rates,
        }


@dataclass(frozen=True, eq=False)
class AttributeResult:
    """The attribute classification result of one `method` on the probe set named `probe`.

    Attributes:
        values: the class labels.
        confusion: counts by true class (rows) and predicted class (columns).
    """

    protocol: str
    method: str
    probe: str
    values: Sequence[str]
    confusion: np.ndarray
    failed_count: int
    published: float | None = None

    def to_row(self) -> dict[str, Any]:
        """Return the counts and the accuracy (`rank1`, in percent) under the public JSON keys."""
        probe_count = int(self.confusion.sum()) + self.failed_count
        correct_count = int(self.confusion.trace())
        return {
            "protocol": self.protocol,
            "method": self.method,
            "probe": self.probe,
            "count": probe_count,
            "failed": self.failed_count,
            "correct": correct_count,
            "rank1": to_percent(correct_count / probe_count),
            "rank5": None,
            "published": self.published,
            "values": list(self.values),
            "confusion": self.confusion.tolist(),
        }


@dataclass
class Evaluation:
    """The return value of `evaluate`.

    Attributes:
        published_baselines: published rank-1 by method and probe set, for methods that were not evaluated.
        notes: the dataset summary and all warnings.
        errors: one message per unreadable clip.
    """

    description: str
    samples: list[Sample] = field(default_factory=list)
    results: list[ProbeResult | AttributeResult] = field(default_factory=list)
    published_baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def rows(self) -> list[dict[str, Any]]:
        """Return one row per method and probe set. With several methods, add a paired comparison with the first."""
        rows = [result.to_row() for result in self.results]
        if len({result.method for result in self.results}) == 1:
            return rows
        return [row | self._compare_with_baseline(result) for row, result in zip(rows, self.results, strict=True)]

    def markdown(self) -> str:
        """Return the rank-1 table as Markdown."""
        return tables.format_markdown_table(self.rows())

    def latex(self) -> str:
        """Return the rank-1 table as a LaTeX `tabular` environment."""
        return tables.format_latex_table(self.rows())

    def _repr_markdown_(self) -> str:
        return self.markdown()

    def _compare_with_baseline(self, result: ProbeResult | AttributeResult) -> dict[str, Any]:
        """Return the rank-1 difference and p-value of `result` against the first method on the same probe set."""
        baseline = next(other for other in self.results if other.probe == result.probe)
        if baseline is result or not isinstance(baseline, ProbeResult) or not isinstance(result, ProbeResult):
            return dict.fromkeys(("versus", "difference", "p_value"))
        trials = baseline.scored_trials
        baseline_hits = trials["rank"] == 1
        result_hits = result.scored_trials["rank"] == 1
        difference, p_value = metrics.paired_difference(baseline_hits, result_hits, trials["subject"], baseline.weights)
        return {"versus": baseline.method, "difference": to_percent(difference), "p_value": round(p_value, 4)}


def to_percent(fraction: float) -> float:
    return round(100 * float(fraction), 2) or 0.0  # Normalizes -0.0 to 0.0.
