"""Bulk gallery operations: enrollment from a dataset, calibration, merge, export and import."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, groupby
from os import PathLike
from pathlib import Path

import numpy as np

from gaitprint.core.walk import NoWalkError, Walk
from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.datasets.index_file import INDEX_FILENAME, serialize_index
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.loading import LoadedEntry, load_entries, read_entry_walks, resolve_read_options
from gaitprint.errors import GalleryError, InputError
from gaitprint.gallery.enrollment_checks import ClipSamples, SubjectIdRegistry
from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.sample_selection import select_usable_walks
from gaitprint.gallery.settings import (
    BUNDLED_CHOICE_KEY,
    CALIBRATION_KEY,
    CONFIG_KEY,
    ONNX_MODEL_KEYS,
    validate_setting,
)
from gaitprint.gallery.store import Enrolment
from gaitprint.media.walk_file import WALK_SUFFIX, dump_walks
from gaitprint.methods.matcher import FeatureSet
from gaitprint.methods.serialization import SerializedMatcherConfig
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.pipeline import find_walks
from gaitprint.preprocessing.quality import Quality, assess
from gaitprint.preprocessing.sources import Clip, get_clip_name, iter_clips
from gaitprint.utils.files import StrPath, open_atomic_write, read_bounded_bytes, translate_os_errors
from gaitprint.utils.limits import MAX_MODEL_BYTES
from gaitprint.utils.parallel import Workers

_MIN_COHORT_SUBJECTS = 5
"""The mean of a smaller cohort is too close to one subject's gait to store, and too noisy to be useful."""
_MAX_COHORT_SUBJECTS = 500
_MAX_WALKS_PER_COHORT_SUBJECT = 4
_ENROLLMENT_BATCH_CLIPS = 120
_SETTING_FILENAMES = {
    CONFIG_KEY: "method.txt",
    BUNDLED_CHOICE_KEY: "weights.txt",
    CALIBRATION_KEY: "strangers.npz",
    **{key: f"{key}.onnx" for key in ONNX_MODEL_KEYS},
}
_ProcessedWalk = tuple[Walk, Quality, FeatureSet]
_ErrorHandler = Callable[[InputError], None]


def enroll_from(
    gallery: Gallery,
    source: StrPath,
    on_error: _ErrorHandler,
    reading: Reading | None = None,
    workers: Workers | None = None,
    insist: bool = False,
) -> list[Enrolment]:
    """Enroll the subjects of `source`: a directory with one subdirectory per subject, a manifest, or a dataset.

    Each subject is committed separately, so an interrupted call can be repeated to resume.

    Args:
        on_error: called with the error of each clip or subject that cannot be enrolled.
        insist: skip the checks for multiple subjects under one name and for mistyped names.
    """
    dataset, read_options = _open_source(gallery, source, reading)
    config = gallery.matcher_config
    registry = SubjectIdRegistry(gallery.list_subject_ids() if Path(gallery.path).exists() else ())
    enrollments = []
    for subject_id, clips in _load_clips_by_subject(gallery, dataset, read_options, workers, on_error, insist):
        added_count = repeated_count = 0
        try:
            for batch in batched(clips, _ENROLLMENT_BATCH_CLIPS, strict=False):
                if not insist:
                    registry.check_id(subject_id)
                enrollment = gallery.add_subject(subject_id, batch, config, read_options, insist)
                added_count += enrollment.added
                repeated_count += enrollment.repeated
                registry.add_id(subject_id)
        except InputError as error:
            on_error(error)
        if added_count or repeated_count:
            enrollments.append(Enrolment(subject_id, added_count, repeated_count))
    if enrollments:
        gallery.reidentify_visits()
    return enrollments


def calibrate(
    gallery: Gallery,
    source: StrPath,
    on_error: _ErrorHandler,
    reading: Reading | None = None,
    workers: Workers | None = None,
) -> tuple[int, int]:
    """Estimate impostor score statistics from the non-enrolled subjects of `source`, and store them in `gallery`.

    Returns:
        The number of subjects and the number of walks used.
    """
    dataset, read_options = _open_source(gallery, source, reading)
    if (index := gallery.get_index()) is None:
        raise GalleryError(gallery.path, "has no enrolled subjects", "enroll a subject first")
    dataset_ids = {entry.name for entry in dataset.entries}
    enrolled_ids = set(gallery.list_subject_ids())
    if excluded_ids := dataset_ids & enrolled_ids:
        read_options.note(str(source), f"{len(excluded_ids)} enrolled subject(s) excluded, such as {min(excluded_ids)}")
    cohort_ids = set(sorted(dataset_ids - enrolled_ids)[:_MAX_COHORT_SUBJECTS])
    cohort = replace(dataset, entries=[entry for entry in dataset.entries if entry.name in cohort_ids])
    subject_embeddings: list[np.ndarray] = []
    for _, clips in _load_clips_by_subject(gallery, cohort, read_options, workers, on_error, force=True):
        if feature_sets := [feature_set for samples in clips for _, feature_set in samples]:
            subject_embeddings.append(index.compute_embeddings(feature_sets[:_MAX_WALKS_PER_COHORT_SUBJECT]))
    subject_count = len(subject_embeddings)
    if subject_count < _MIN_COHORT_SUBJECTS:
        cause = f"has usable walks of {subject_count} non-enrolled subject(s), expected {_MIN_COHORT_SUBJECTS} or more"
        raise InputError(source, cause, "add subjects, each in a separate directory")
    gallery.save_calibration(index.config.methods[0].calibration_key, index.summarize_subjects(subject_embeddings))
    gallery.reidentify_visits()
    return subject_count, sum(map(len, subject_embeddings))


def add_cohort_clips(
    gallery: Gallery,
    clips: Clip | Iterable[Clip],
    on_error: _ErrorHandler,
    reading: Reading | None = None,
    workers: Workers | None = None,
) -> int:
    """Add the usable walks of the unlabeled `clips` to the cohort of `gallery`, and return the number of new walks.

    The clips may show anyone, including enrolled subjects. Each is committed separately, so an interrupted call can be
    repeated to resume.

    Args:
        on_error: called with the error of each clip that cannot be read.
    """
    read_options = gallery.resolve_read_options(reading)
    config = gallery.matcher_config
    method = config.methods[0]
    process_walk = partial(_process_walk, SerializedMatcherConfig.from_config(config))
    added_count = 0
    for clip in _load_unlabeled_clips(clips, process_walk, read_options, workers or Workers()):
        samples = [(walk, method.signature(features[0])) for walk, quality, features in clip.results if quality.usable]
        for warning in clip.warnings:
            read_options.note(clip.entry.source, warning)
        try:
            if clip.error:
                raise clip.error
            for walk, _ in samples:
                gallery.validate_probe(walk, config)
        except InputError as error:
            on_error(error)
            continue
        if samples:
            added_count += gallery.cohort_store.add_walks(samples, method)
        else:
            read_options.note(clip.entry.source, "has no usable walk")
    if added_count:
        gallery.visit_identifier.invalidate_decisions()
    gallery.reidentify_visits()
    return added_count


def _load_unlabeled_clips(
    clips: Clip | Iterable[Clip],
    process_walk: Callable[[Walk], _ProcessedWalk],
    read_options: Reading,
    workers: Workers,
) -> Iterator[LoadedEntry[_ProcessedWalk]]:
    """Apply `process_walk` to the walks of `clips`: on `workers` for files, and in this process for other clips."""
    entries = []
    for clip in iter_clips(clips):
        if isinstance(clip, str | PathLike):
            entries.append(Entry(Path(clip), ""))
            continue
        entry = Entry(Path(get_clip_name(clip)), "")
        try:
            yield LoadedEntry(entry, list(map(process_walk, find_walks(clip, read_options))), [], [])
        except InputError as error:
            yield LoadedEntry(entry, [], [], [], error)
    yield from load_entries(entries, process_walk, read_options, workers)


def _open_source(gallery: Gallery, source: StrPath, read_options: Reading | None) -> tuple[Dataset, Reading]:
    """Open the dataset at `source`, report its warnings, and resolve `read_options` for it and for `gallery`."""
    encoding = read_options.encoding if read_options else None
    dataset = open_dataset(source, strip_wrapper_directories=False, encoding=encoding)
    read_options = gallery.resolve_read_options(resolve_read_options(dataset, read_options))
    for warning in dataset.warnings:
        read_options.note(str(source), warning)
    return dataset, read_options


def _load_clips_by_subject(
    gallery: Gallery,
    dataset: Dataset,
    read_options: Reading,
    workers: Workers | None,
    on_error: _ErrorHandler,
    force: bool,
) -> Iterator[tuple[str, Iterator[ClipSamples]]]:
    """Return an iterator over each subject ID in `dataset` and the usable samples of each of that subject's clips."""

    def filter_valid_clips(clips: Iterator[LoadedEntry[_ProcessedWalk]]) -> Iterator[ClipSamples]:
        for clip in clips:
            try:
                samples = _select_samples(clip, read_options, force)
                gallery.validate_walks(clip.entry.name, [walk for walk, _ in samples])
            except InputError as error:
                on_error(error)
            else:
                yield samples

    subject_ids = dict.fromkeys(entry.name for entry in dataset.entries)
    subject_order = {subject_id: index for index, subject_id in enumerate(subject_ids)}
    entries = sorted(dataset.entries, key=lambda entry: subject_order[entry.name])
    process_walk = partial(_process_walk, SerializedMatcherConfig.from_config(gallery.matcher_config))
    loaded_clips = load_entries(entries, process_walk, read_options, workers or Workers())
    clips_by_subject = groupby(_restore_entry_order(loaded_clips, entries), lambda clip: clip.entry.name)
    return ((subject_id, filter_valid_clips(clips)) for subject_id, clips in clips_by_subject)


def _restore_entry_order[Result](
    loaded_clips: Iterator[LoadedEntry[Result]], entries: Sequence[Entry]
) -> Iterator[LoadedEntry[Result]]:
    """Yield `loaded_clips` in the order of `entries`. They arrive by clip, and a clip can have several subjects."""
    pending: dict[Entry, LoadedEntry[Result]] = {}
    ordered_entries = deque(entries)
    for clip in loaded_clips:
        pending[clip.entry] = clip
        while ordered_entries and ordered_entries[0] in pending:
            yield pending.pop(ordered_entries.popleft())


def _process_walk(config: SerializedMatcherConfig, walk: Walk) -> _ProcessedWalk:
    return walk, assess(walk), config.load().extract_features(walk)


def _select_samples(clip: LoadedEntry[_ProcessedWalk], read_options: Reading, force: bool) -> ClipSamples:
    """Return the usable walks of `clip` with their features, or raise the `InputError` that explains their absence."""
    source = clip.entry.source
    if error := clip.error or clip.no_walk_error:
        raise error
    if not clip.results:
        raise NoWalkError(source, "has no walk between start_s and end_s", "list its walks with: gaitprint inspect")
    qualities = {walk: quality for walk, quality, _ in clip.results}
    usable_walks = select_usable_walks(list(qualities), source, read_options, force, qualities.__getitem__)
    for warning in clip.warnings:
        read_options.note(source, warning)
    return [(walk, feature_set) for walk, _, feature_set in clip.results if walk in usable_walks]


def merge(gallery: Gallery, other: Gallery) -> list[Enrolment]:
    """Copy all walks of `other` into `gallery` in one transaction. Subjects with the same name are merged."""
    if Path(gallery.path).exists() and Path(gallery.path).samefile(other.path):
        other = gallery  # a second connection would block on the first connection's lock

    def load_walks(subject_id: str) -> Iterator[Walk]:
        return (other.load_walk(stored_walk.id) for stored_walk in other.walks(subject_id))

    walks_by_subject = {subject.name: load_walks(subject.name) for subject in other.people()}
    return gallery.import_subjects(walks_by_subject, other.get_settings(), str(other.path))


def export_walks(gallery: Gallery, output_directory: StrPath) -> int:
    """Write the walks, an index file and the settings of `gallery` to `output_directory`; return the walk count.

    `output_directory` must be empty or nonexistent, and can afterwards be opened as a dataset.
    """
    root = Path(output_directory)
    with translate_os_errors(output_directory):
        if root.exists() and (not root.is_dir() or any(root.iterdir())):
            remedy = "export to a new directory, so that it contains no files of deleted subjects"
            raise InputError(output_directory, "exists and is not an empty directory", remedy)
    entries = []
    for stored_walk in gallery.walks():
        walk_path = root / f"{stored_walk.id:06}{WALK_SUFFIX}"
        entries.append(Entry(walk_path, stored_walk.name, labels={"source": stored_walk.source}))
        with open_atomic_write(walk_path) as temporary_path:
            temporary_path.write_bytes(dump_walks([gallery.load_walk(stored_walk.id)]))
    for key, value in gallery.get_settings().items():
        with open_atomic_write(root / _SETTING_FILENAMES[key]) as temporary_path:
            temporary_path.write_bytes(value.encode() if isinstance(value, str) else value)
    with open_atomic_write(root / INDEX_FILENAME) as temporary_path:
        temporary_path.write_text(serialize_index(Dataset(root, "people", entries)))
    return len(entries)


def import_walks(gallery: Gallery, input_directory: StrPath) -> list[Enrolment]:
    """Import the output of `export_walks` from `input_directory` into `gallery`, in one transaction."""
    with translate_os_errors(input_directory):
        filenames = {path.name for path in Path(input_directory).iterdir()}
    if INDEX_FILENAME not in filenames:
        cause = f"is not an exported gallery ({INDEX_FILENAME} is missing)"
        raise InputError(input_directory, cause, "to enroll clips, use enroll --from")
    settings: dict[str, str | bytes] = {}
    for key, filename in _SETTING_FILENAMES.items():
        if filename in filenames:
            setting_path = Path(input_directory, filename)
            data = read_bounded_bytes(setting_path, MAX_MODEL_BYTES, "export the gallery again")
            validate_setting(key, data, setting_path)
            settings[key] = data.decode(errors="replace").strip() if filename.endswith(".txt") else data
    entries_by_subject: dict[str, list[Entry]] = {}
    for entry in open_dataset(input_directory).entries:
        entries_by_subject.setdefault(entry.name, []).append(entry)

    def load_walks(entries: list[Entry]) -> Iterator[Walk]:
        for entry in entries:
            for walk in read_entry_walks(entry, Reading()):
                yield replace(walk, source=entry.labels.get("source", walk.source))

    walks_by_subject = {subject_id: load_walks(entries) for subject_id, entries in entries_by_subject.items()}
    return gallery.import_subjects(walks_by_subject, settings, str(input_directory))
