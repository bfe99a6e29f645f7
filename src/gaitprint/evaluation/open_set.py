"""Open-set identification rates on random galleries, measured with the same decision code as `identify`."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np

from gaitprint.errors import UsageError
from gaitprint.evaluation import metrics
from gaitprint.evaluation.results import Sample, to_percent
from gaitprint.methods.matcher import FeatureSet, MatcherConfig
from gaitprint.scoring.cohort import Cohort
from gaitprint.scoring.error_rates import DEFAULT_FAR
from gaitprint.scoring.search_index import GallerySnapshot, SearchIndex
from gaitprint.scoring.track_fusion import TrackHistory

_TARGET_GALLERY_COUNT = 60
_MAX_GALLERIES_PER_ROUND = 4 * _TARGET_GALLERY_COUNT
_MAX_NON_MATED_PROBES = 100
"""Per gallery and probe set."""
_MAX_NON_MATED_VERIFICATIONS = 10
"""Per gallery and probe set. Cllr is a mean, so it needs fewer trials than the FPIR."""


@dataclass(frozen=True)
class OpenSetOptions:
    """The parameters of an open-set evaluation.

    Attributes:
        enrolled_count: the number of subjects in each random gallery.
        fuse_by_clip: fuse all walks of a clip into each of its probes, not only those of the same track.
        population_count: the number of subjects, including the enrolled, whose walks form the cohort; 0 for none.
    """

    enrolled_count: int
    target_fpir: float = DEFAULT_FAR
    fuse_by_clip: bool = False
    population_count: int = 0


@dataclass
class OpenSetOutcomes:
    """The `counts` of trials and outcomes, and the log10 likelihood ratios of one-to-one comparisons."""

    counts: Counter[str] = field(default_factory=Counter)
    mated_log10_lrs: list[float | None] = field(default_factory=list)
    non_mated_log10_lrs: list[float | None] = field(default_factory=list)

    def __add__(self, other: OpenSetOutcomes) -> OpenSetOutcomes:
        return OpenSetOutcomes(
            self.counts + other.counts,
            self.mated_log10_lrs + other.mated_log10_lrs,
            self.non_mated_log10_lrs + other.non_mated_log10_lrs,
        )


@dataclass(frozen=True)
class _Probe:
    """One search. `feature_sets` has the walks to fuse, and is empty if the walk is missing or unusable."""

    subject_id: str
    view: str
    feature_sets: list[FeatureSet]


@dataclass(frozen=True)
class _Site:
    """One trial's `enrolled` samples, and the `unlabeled` samples of its population from which cohorts are drawn."""

    config: MatcherConfig
    config_index: int
    enrolled: Sequence[Sample]
    unlabeled: Sequence[Sample]

    def build_index(self, withheld: Collection[Sample]) -> SearchIndex:
        """Return an index of the `enrolled` samples, with the `unlabeled` ones except `withheld` as its cohort."""
        snapshot = GallerySnapshot.from_feature_sets(
            [sample.entry.name for sample in self.enrolled],
            [sample.feature_sets[self.config_index] for sample in self.enrolled],
        )
        method = self.config.methods[0]
        descriptors = [sample.feature_sets[self.config_index][0] for sample in self.unlabeled if sample not in withheld]
        cohort = Cohort.from_embeddings(method, method.compute_signatures(descriptors))
        return SearchIndex(self.config, snapshot, cohort)


def count_open_set_outcomes(
    options: OpenSetOptions,
    config: MatcherConfig,
    config_index: int,
    gallery: Sequence[Sample],
    probes: Mapping[str, Sequence[Sample]],
    cross_view: bool,
) -> dict[str, OpenSetOutcomes]:
    """Return the outcomes of each set in `probes`, as input for `compute_open_set_rates`.

    With `cross_view`, each random gallery has a single view and is searched by the probes of the other views.
    """
    gallery = [sample for sample in gallery if sample.usable]
    views = sorted({sample.entry.view for sample in gallery}) if cross_view else []
    subject_ids = sorted({sample.entry.name for sample in gallery})
    usable_samples = [sample for samples in (gallery, *probes.values()) for sample in samples if sample.usable]
    probes_by_set = {
        set_name: list(_build_probes(samples, config, config_index, options.fuse_by_clip))
        for set_name, samples in probes.items()
    }
    outcomes_by_set = {set_name: OpenSetOutcomes() for set_name in probes}
    rng = np.random.default_rng(0)
    for gallery_index, enrolled_ids in enumerate(_sample_galleries(subject_ids, options.enrolled_count, rng)):
        view = views[gallery_index % len(views)] if views else None
        enrolled = [
            sample for sample in gallery if sample.entry.name in enrolled_ids and view in (None, sample.entry.view)
        ]
        if not enrolled:
            continue
        regular_ids = _sample_regulars(subject_ids, enrolled_ids, options.population_count, rng)
        population_ids = {*enrolled_ids, *regular_ids} if options.population_count else set()
        unlabeled = {sample: None for sample in usable_samples if sample.entry.name in population_ids}
        site = _Site(config, config_index, enrolled, [sample for sample in unlabeled if sample not in enrolled])
        # Withholding the probes of every regular would leave the cohort without the probed condition.
        tested_regular_ids = set(regular_ids[::2])
        for set_name, set_probes in probes_by_set.items():
            eligible_probes = [probe for probe in set_probes if probe.view != view]
            outcomes = outcomes_by_set[set_name]
            index = site.build_index({sample for sample in probes[set_name] if sample.entry.name in enrolled_ids})
            first_time_probes = [probe for probe in eligible_probes if probe.subject_id not in regular_ids]
            _record_outcomes(outcomes, index, first_time_probes, options.target_fpir, rng)
            if tested_regular_ids:
                index = site.build_index(
                    {sample for sample in probes[set_name] if sample.entry.name in tested_regular_ids}
                )
                regular_probes = [probe for probe in eligible_probes if probe.subject_id in tested_regular_ids]
                regular_probes = _sample_usable_probes(regular_probes, rng)
                _preload_probes(index, regular_probes)
                for probe in regular_probes:
                    outcomes.counts["regular"] += 1
                    outcomes.counts["regular_identified"] += bool(_identify_subject(index, probe, options.target_fpir))
    return outcomes_by_set


def _sample_galleries(subject_ids: list[str], gallery_size: int, rng: np.random.Generator) -> Iterator[set[str]]:
    """Yield random sets of `gallery_size` `subject_ids`, such that each subject is enrolled about equally often."""
    if not 0 < gallery_size <= len(subject_ids):
        cause = f"must be between 1 and the gallery's subject count ({len(subject_ids)}), got {gallery_size}"
        raise UsageError("--enrolled", cause, "use a value in that range")
    galleries_per_round = len(subject_ids) // gallery_size
    is_one_round_exhaustive = gallery_size in (1, len(subject_ids))
    round_count = 1 if is_one_round_exhaustive else math.ceil(_TARGET_GALLERY_COUNT / galleries_per_round)
    for _ in range(round_count):
        shuffled_ids = rng.permutation(subject_ids).tolist()
        for index in range(min(galleries_per_round, _MAX_GALLERIES_PER_ROUND)):
            yield set(shuffled_ids[index * gallery_size : (index + 1) * gallery_size])


def _sample_regulars(
    subject_ids: list[str], enrolled_ids: set[str], population_count: int, rng: np.random.Generator
) -> list[str]:
    """Return the random `subject_ids` that complete `enrolled_ids` to a population of `population_count`."""
    if population_count > len(subject_ids):
        cause = f"must be at most the gallery's subject count ({len(subject_ids)}), got {population_count}"
        raise UsageError("--cohort", cause, "use a smaller value")
    if not population_count:
        return []
    other_ids = [subject_id for subject_id in subject_ids if subject_id not in enrolled_ids]
    return rng.permutation(other_ids)[: population_count - len(enrolled_ids)].tolist()


def _build_probes(
    samples: Sequence[Sample], config: MatcherConfig, config_index: int, fuse_by_clip: bool
) -> Iterator[_Probe]:
    """Yield a probe per sample, fused with its whole clip if `fuse_by_clip`, else with its track's earlier walks."""
    samples_by_clip: dict[tuple[str, str], list[Sample]] = {}
    for sample in samples:
        samples_by_clip.setdefault((sample.entry.name, sample.entry.source), []).append(sample)
    for (subject_id, source), clip_samples in samples_by_clip.items():
        clip_feature_sets = [sample.feature_sets[config_index] for sample in clip_samples if sample.usable]
        history = TrackHistory(config)
        for sample in clip_samples:
            if fuse_by_clip:
                feature_sets = clip_feature_sets
            elif sample.usable:
                feature_sets = history.add_walk(source, sample.track, sample.feature_sets[config_index])
            else:
                feature_sets = []
            yield _Probe(subject_id, sample.entry.view, feature_sets)


def _sample_usable_probes(probes: Sequence[_Probe], rng: np.random.Generator) -> list[_Probe]:
    usable_probes = [probe for probe in probes if probe.feature_sets]
    return [usable_probes[index] for index in rng.permutation(len(usable_probes))[:_MAX_NON_MATED_PROBES]]


def _preload_probes(index: SearchIndex, probes: Sequence[_Probe]) -> None:
    embeddings = [index.compute_embeddings(probe.feature_sets) for probe in probes if probe.feature_sets]
    if embeddings and index.backend:
        index.backend.preload_probes(embeddings)


def _identify_subject(index: SearchIndex, probe: _Probe, target_fpir: float) -> str | None:
    return index.identify(probe.feature_sets, 1, target_fpir).subject_id if probe.feature_sets else None


def _record_outcomes(
    outcomes: OpenSetOutcomes, index: SearchIndex, probes: list[_Probe], target_fpir: float, rng: np.random.Generator
) -> None:
    """Search `index` with all mated and a random subset of the non-mated `probes`, and update `outcomes`.

    Each mated probe is also verified against its subject, and a few non-mated ones against enrolled subjects.
    """

    def compute_log10_lr(probe: _Probe, subject_id: str) -> float | None:
        """Return the evidence of `verify`. An unusable walk gives none, which is a likelihood ratio of 1."""
        return index.verify(subject_id, probe.feature_sets, target_fpir).log10_lr if probe.feature_sets else 0.0

    counts, enrolled_ids = outcomes.counts, index.matcher.subject_ids
    mated_probes = [probe for probe in probes if probe.subject_id in index]
    _preload_probes(index, mated_probes)
    for probe in mated_probes:
        predicted_id = _identify_subject(index, probe, target_fpir)
        counts["mated"] += 1
        counts["true_positive"] += predicted_id == probe.subject_id
        counts["misidentified"] += predicted_id not in (None, probe.subject_id)
        outcomes.mated_log10_lrs.append(compute_log10_lr(probe, probe.subject_id))
    non_mated_probes = _sample_usable_probes([probe for probe in probes if probe.subject_id not in index], rng)
    _preload_probes(index, non_mated_probes)
    for probe in non_mated_probes:
        counts["non_mated"] += 1
        counts["false_positive"] += _identify_subject(index, probe, target_fpir) is not None
    for probe, claimed_id in zip(non_mated_probes[:_MAX_NON_MATED_VERIFICATIONS], cycle(enrolled_ids)):
        outcomes.non_mated_log10_lrs.append(compute_log10_lr(probe, claimed_id))


def compute_open_set_rates(outcomes: OpenSetOutcomes, options: OpenSetOptions) -> dict[str, float | int | None]:
    """Convert `outcomes` to percentages and Cllr under the public JSON keys. A value without trials is None."""
    counts = outcomes.counts

    def compute_percentage(numerator: str, denominator: str) -> float | None:
        return to_percent(counts[numerator] / counts[denominator]) if counts[denominator] else None

    log10_lrs = outcomes.mated_log10_lrs, outcomes.non_mated_log10_lrs
    is_calibrated = all(values and None not in values for values in log10_lrs)
    return {
        "enrolled": options.enrolled_count,
        "named": compute_percentage("true_positive", "mated"),
        "misnamed": compute_percentage("misidentified", "mated"),
        "strangers_named": compute_percentage("false_positive", "non_mated"),
        "enrolled_trials": counts["mated"],
        "stranger_trials": counts["non_mated"],
        "cohort": options.population_count,
        "regulars_named": compute_percentage("regular_identified", "regular"),
        "regular_trials": counts["regular"],
        "cllr": round(metrics.compute_cllr(*map(np.array, log10_lrs)), 3) if is_calibrated else None,
    }
