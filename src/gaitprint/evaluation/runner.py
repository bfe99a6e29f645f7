"""The evaluation pipeline, from a dataset on disk to its results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gaitprint.core.walk import Walk
from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.loading import LoadedEntry, load_entries, resolve_read_options
from gaitprint.datasets.protocol import Protocol, Split, load_protocol
from gaitprint.datasets.provenance import find_training_subjects
from gaitprint.errors import InputError, UsageError
from gaitprint.evaluation.attributes import evaluate_attribute, merge_attribute_results
from gaitprint.evaluation.identification import ScoreSink, evaluate_identification, merge_probe_results
from gaitprint.evaluation.open_set import (
    OpenSetOptions,
    OpenSetOutcomes,
    compute_open_set_rates,
    count_open_set_outcomes,
)
from gaitprint.evaluation.precomputed import PrecomputedEmbeddings
from gaitprint.evaluation.published import find_published_key
from gaitprint.evaluation.results import AttributeResult, Evaluation, ProbeResult, Sample
from gaitprint.media.discovery import is_video
from gaitprint.methods import MethodSpec, load_matcher_config, load_matcher_configs
from gaitprint.methods.base import Method
from gaitprint.methods.matcher import MatcherConfig
from gaitprint.methods.serialization import SerializedMatcherConfig
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.quality import assess
from gaitprint.scoring.error_rates import DEFAULT_FAR, validate_far
from gaitprint.utils.files import StrPath
from gaitprint.utils.parallel import Workers

_Experiment = tuple[list[int], dict[str, list[int]]]
"""A gallery and its probe sets by name, as indices into `Evaluation.samples`."""
_TOTAL_SET_NAME = "total"


def evaluate(
    data: StrPath,
    protocol: StrPath | None = None,
    methods: MethodSpec | Sequence[MethodSpec] = (),
    *,
    model: StrPath | None = None,
    classifier: str | None = None,
    reading: Reading | None = None,
    workers: Workers | None = None,
    scores: ScoreSink | None = None,
    enrolled: int | None = None,
    cohort: int = 0,
    far: float = DEFAULT_FAR,
    one_person: bool = False,
    signatures: StrPath | None = None,
) -> Evaluation:
    """Evaluate each of `methods` on the dataset at `data` under `protocol`.

    Every walk is scored regardless of its quality, and a probe without a walk counts as an error.

    Args:
        methods: method names, or functions from a walk to a vector. If empty, the method of `model` or the default.
        scores: a callback that receives each block of scores as it is computed.
        enrolled: if set, also measure open-set identification on random galleries of this many subjects.
        cohort: the number of subjects, including the `enrolled`, whose unlabeled walks each of those galleries has.
        far: the target FPIR of the open-set measurement.
        one_person: fuse the probes of each clip in the open-set measurement.
        signatures: a file of embeddings in the format of `encode`, which are scored instead of running a method.
    """
    validate_far(far, enrolled or 1)
    if cohort and not (enrolled and enrolled <= cohort):
        cause = f"includes the enrolled subjects, so it requires --enrolled of at most {cohort}"
        raise UsageError("--cohort", cause, "use for example --enrolled 5 --cohort 14")
    dataset = open_dataset(data, encoding=reading.encoding if reading else None)
    loaded_protocol = load_protocol(protocol, dataset)
    split = loaded_protocol.split_dataset(dataset)
    entries = _list_split_entries(split)
    label_column = loaded_protocol.label
    if label_column and not all(entry.labels.get(label_column) for entry in entries):
        cause = f"has missing values in the column '{label_column}'"
        raise InputError(data, cause, "use a manifest with a value for every clip")

    if signatures:
        if methods or model:
            raise UsageError("--signatures", "cannot be combined with --method or --model", "remove those options")
        placeholder_method = Method(Path(signatures).stem, Walk.compute_mean_image)
        configs = [load_matcher_config(placeholder_method, classifier=classifier)]
        loaded_entries = PrecomputedEmbeddings(signatures, dataset).load_entries(entries)
    else:
        device = reading.device if reading else "cpu"
        configs = load_matcher_configs(_list_method_specs(methods), model, classifier, device)
        read_options = resolve_read_options(dataset, reading).match_method(_resolve_flow_size(configs, split), model)
        serialized_configs = [SerializedMatcherConfig.from_config(config) for config in configs]
        extract_sample = partial(_extract_sample, serialized_configs, bool(enrolled))
        loaded_entries = load_entries(entries, extract_sample, read_options, workers or Workers())

    subject_count = len({entry.name for entry in entries})
    description = f"{loaded_protocol.name}, on {subject_count:,} subjects: {loaded_protocol.description}"
    evaluation = Evaluation(description.rstrip(": "))
    evaluation.notes += [dataset.format_summary(), *dataset.warnings, *split.warnings]
    experiments = _collect_samples(loaded_entries, dataset, split, loaded_protocol, evaluation)
    if not any(gallery for gallery, _ in experiments):
        remedy = evaluation.errors[0] if evaluation.errors else "run gaitprint inspect on a gallery clip"
        raise InputError(data, "no walk was extracted from any gallery clip", remedy)
    experiments = [(gallery, probes) for gallery, probes in experiments if probes]
    if not experiments:
        raise InputError(data, "every probe is a duplicate of a gallery walk", "use different clips as probes")
    samples = evaluation.samples
    evaluation.notes += _format_training_overlap_warnings(configs, dataset, samples)

    open_set_options = OpenSetOptions(enrolled, far, one_person, cohort) if enrolled else None
    calibration_ids = {entry.name for entry in loaded_protocol.select_calibration_entries(dataset)}
    if open_set_options and any(sample.entry.name in calibration_ids for sample in samples):
        evaluation.notes.append("open-set rates exclude the calibration subjects, which fit the impostor score model")
    select_held_out = partial(_select_held_out_samples, samples, calibration_ids)
    published_keys = [find_published_key(config, loaded_protocol.published) for config in configs]
    for config_index, config in enumerate(configs):
        results: Sequence[ProbeResult | AttributeResult]
        if label_column:
            results = _classify_probes(loaded_protocol, config, config_index, samples, experiments)
        else:
            results = _identify_probes(loaded_protocol, config, config_index, samples, experiments, scores)
            if open_set_options:
                rates = _measure_open_set_rates(
                    open_set_options, loaded_protocol, config, config_index, select_held_out, experiments
                )
                results = [replace(result, open_set_rates=rates[result.probe]) for result in results]
        published = loaded_protocol.published.get(published_keys[config_index] or "", {})
        evaluation.results += [replace(result, published=published.get(result.probe)) for result in results]
    if not evaluation.results:
        cause = f"no probe subject is in the gallery under protocol {loaded_protocol.name}"
        raise InputError(data, cause, "use another --protocol")

    evaluation.published_baselines = {
        method: rates for method, rates in loaded_protocol.published.items() if method not in published_keys
    }
    return evaluation


def _classify_probes(
    protocol: Protocol,
    config: MatcherConfig,
    config_index: int,
    samples: Sequence[Sample],
    experiments: Sequence[_Experiment],
) -> list[AttributeResult]:
    """Return a result for each probe set of `experiments`, and for their union if `protocol.total` is set."""
    results = [
        result
        for gallery, probes in experiments
        for result in evaluate_attribute(protocol, config, config_index, samples, gallery, probes)
    ]
    if protocol.total:
        results.append(merge_attribute_results(results, _TOTAL_SET_NAME))
    return results


def _identify_probes(
    protocol: Protocol,
    config: MatcherConfig,
    config_index: int,
    samples: Sequence[Sample],
    experiments: Sequence[_Experiment],
    sink: ScoreSink | None,
) -> list[ProbeResult]:
    """Return a result for each scored probe set of `experiments`, and for their union if `protocol.total` is set."""
    results = [
        result
        for gallery, probes in experiments
        for result in evaluate_identification(protocol, config, config_index, samples, gallery, probes, sink)
    ]
    if protocol.total:
        gallery_indices = {index for gallery, _ in experiments for index in gallery}
        results.append(merge_probe_results(results, _TOTAL_SET_NAME, len(gallery_indices)))
    return [result for result in results if len(result.scored_trials)]


def _measure_open_set_rates(
    options: OpenSetOptions,
    protocol: Protocol,
    config: MatcherConfig,
    config_index: int,
    select_samples: Callable[[Sequence[int]], list[Sample]],
    experiments: Sequence[_Experiment],
) -> dict[str, dict[str, float | int | None]]:
    """Return the open-set rates of each probe set of `experiments` and of their union, by set name."""
    outcomes_by_set: dict[str, OpenSetOutcomes] = {}
    for gallery, probes in experiments:
        probe_samples = {set_name: select_samples(indices) for set_name, indices in probes.items()}
        outcomes_by_set |= count_open_set_outcomes(
            options, config, config_index, select_samples(gallery), probe_samples, protocol.cross_view
        )
    outcomes_by_set.setdefault(_TOTAL_SET_NAME, sum(outcomes_by_set.values(), OpenSetOutcomes()))
    return {set_name: compute_open_set_rates(outcomes, options) for set_name, outcomes in outcomes_by_set.items()}


def _list_method_specs(methods: MethodSpec | Sequence[MethodSpec]) -> list[MethodSpec]:
    if isinstance(methods, str):
        return list(methods.split(","))
    return [methods] if isinstance(methods, Method) or callable(methods) else list(methods or ())


def _list_split_entries(split: Split) -> list[Entry]:
    """Return the distinct gallery and probe entries of `split`, sorted by source and time span."""
    entries = set(split.gallery).union(*split.probes.values())
    return sorted(entries, key=lambda entry: (entry.source, entry.span_s or ()))


def _resolve_flow_size(configs: Sequence[MatcherConfig], split: Split) -> int:
    """Return the optical flow size that `configs` require, or 0. Video can be read at only one size."""
    sizes = {config.flow_size for config in configs} - {0}
    if len(sizes) > 1 and any(is_video(entry.path.name) for entry in split.gallery):
        method_names = ", ".join(config.name for config in configs)
        cause = f"must use a single optical flow size on video, got {sorted(sizes)}"
        raise UsageError(method_names, cause, "evaluate pfm separately")
    return max(sizes, default=0)


def _select_held_out_samples(
    samples: Sequence[Sample], calibration_ids: set[str], indices: Sequence[int]
) -> list[Sample]:
    return [samples[index] for index in indices if samples[index].entry.name not in calibration_ids]


def _extract_sample(serialized_configs: Sequence[SerializedMatcherConfig], assess_quality: bool, walk: Walk) -> Sample:
    """Extract the features of `walk`, running each distinct method once. The caller sets `Sample.entry`."""
    configs = [serialized.load() for serialized in serialized_configs]
    methods = {method.fingerprint: method for config in configs for method in config.methods}
    descriptors = {fingerprint: method.describe(walk) for fingerprint, method in methods.items()}
    feature_sets = tuple(tuple(descriptors[method.fingerprint] for method in config.methods) for config in configs)
    usable = assess_quality and assess(walk).usable
    return Sample(Entry(Path(), ""), feature_sets, walk.digest, walk.compute_mean_image(), usable, walk.track)


def _collect_samples(
    loaded_entries: Iterable[LoadedEntry[Sample]],
    dataset: Dataset,
    split: Split,
    protocol: Protocol,
    evaluation: Evaluation,
) -> list[_Experiment]:
    """Add `loaded_entries` to `evaluation.samples`, and return one experiment per distinct gallery of `split`."""
    samples = evaluation.samples
    sample_indices: dict[Entry, range] = {}
    for loaded in loaded_entries:
        # Consecutive entries of one clip share its error.
        if loaded.error and str(loaded.error) not in evaluation.errors[-1:]:
            evaluation.errors.append(str(loaded.error))
        entry_samples = [replace(sample, entry=loaded.entry) for sample in loaded.select_scored_results(dataset)]
        start = len(samples)
        samples += entry_samples or [Sample(loaded.entry)]
        sample_indices[loaded.entry] = range(start, len(samples))
    if failed_count := sum(not samples[sample_indices[entry][0]].feature_sets for entry in split.gallery):
        evaluation.notes.append(f"no walk was extracted from {failed_count} gallery clip(s)")

    def get_sample_indices(entries: Sequence[Entry]) -> list[int]:
        return [index for entry in entries for index in sample_indices[entry]]

    # Probe sets with the same gallery share one list object.
    experiments: dict[int, _Experiment] = {}
    for set_name, probe_entries in split.probes.items():
        gallery_entries = split.galleries[set_name]
        if id(gallery_entries) not in experiments:
            gallery = [index for index in get_sample_indices(gallery_entries) if samples[index].feature_sets]
            experiments[id(gallery_entries)] = gallery, {}
        _, probes = experiments[id(gallery_entries)]
        probes[set_name] = get_sample_indices(probe_entries)
    return [
        (gallery, _exclude_duplicate_probes(gallery, probes, protocol, evaluation))
        for gallery, probes in experiments.values()
    ]


def _exclude_duplicate_probes(
    gallery: list[int], probes: dict[str, list[int]], protocol: Protocol, evaluation: Evaluation
) -> dict[str, list[int]]:
    """Warn about `probes` that duplicate a `gallery` walk, and remove them unless `protocol` has published results.

    A probe set that becomes empty is omitted.
    """
    samples = evaluation.samples
    gallery_digests = {samples[index].digest for index in gallery}
    duplicates = {index for indices in probes.values() for index in indices if samples[index].digest in gallery_digests}
    if duplicates:
        action = "are scored anyway" if protocol.published else "are excluded"
        example = samples[min(duplicates)].entry.source
        evaluation.notes.append(f"{len(duplicates)} probe(s) are duplicates of gallery walks and {action}: {example}")
    if protocol.published:
        return probes
    return {
        set_name: remaining_indices
        for set_name, indices in probes.items()
        if (remaining_indices := [index for index in indices if index not in duplicates])
    }


def _format_training_overlap_warnings(
    configs: Sequence[MatcherConfig], dataset: Dataset, samples: Sequence[Sample]
) -> list[str]:
    """Return a warning for each model in `configs` that was trained on subjects of `samples`."""
    subject_digests = [(sample.entry.name, sample.digest) for sample in samples]
    subject_count = len({sample.entry.name for sample in samples})
    metadata_by_method = {
        method.name: method.network.metadata for config in configs for method in config.methods if method.network
    }
    return [
        f"{name} was trained on {len(overlap)} of these {subject_count} subjects, so its results are overestimated"
        for name, metadata in metadata_by_method.items()
        if (overlap := find_training_subjects(metadata, dataset, subject_digests))
    ]
