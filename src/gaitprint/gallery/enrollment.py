"""The enrollment methods of `Gallery`."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from gaitprint.core.walk import Walk
from gaitprint.errors import InputError, UsageError
from gaitprint.gallery.base import GalleryBase, read_custom_segmenter
from gaitprint.gallery.enrollment_checks import (
    ClipSamples,
    SubjectIdRegistry,
    check_no_overlap,
    check_not_clip_path,
    check_single_subject,
)
from gaitprint.gallery.sample_selection import find_subject_walks
from gaitprint.gallery.settings import ONNX_MODEL_KEYS, SEGMENTER_KEY
from gaitprint.gallery.store import Enrolment
from gaitprint.methods.matcher import FeatureSet, MatcherConfig
from gaitprint.preprocessing.options import Reading, log_warning
from gaitprint.preprocessing.sources import Clip, iter_clips
from gaitprint.utils.subject_ids import normalize_stored_subject_id, normalize_subject_id

MAX_REFERENCE_WALKS = 8
"""Number of a subject's most recent walks that a new enrollment is checked against, or a report selects from."""


class EnrollmentMixin(GalleryBase):
    def enroll(
        self,
        name: str,
        clips: Clip | Iterable[Clip],
        *,
        walk: int | None = None,
        reading: Reading | None = None,
        on_error: Callable[[InputError], None] | None = None,
        insist: bool = False,
    ) -> Enrolment:
        """Enroll the usable walks of `clips` as subject `name`, in one transaction.

        Args:
            walk: 1-based number of the walk to use from each clip; required if a clip contains several subjects.
            on_error: called with each failed clip's error, after which the other clips are still enrolled. If None,
                the first error is raised and nothing is enrolled.
            insist: skip the checks for multiple subjects, for a mistyped `name` and for a subject under two names.
        """
        subject_id = normalize_subject_id(name)
        read_options = self.resolve_read_options(reading)
        config = self.matcher_config
        if not insist:
            self._check_subject_id(subject_id)
        clip_samples: list[ClipSamples] = []
        for clip in iter_clips(clips):
            try:
                walks = find_subject_walks(clip, read_options, walk, insist)
                self.validate_walks(subject_id, walks)
                clip_samples.append([(sample, config.extract_features(sample)) for sample in walks])
            except InputError as error:
                if on_error is None:
                    raise
                on_error(error)
        if clip_samples:
            enrollment = self.add_subject(subject_id, clip_samples, config, read_options, insist)
            self.reidentify_visits()
            return enrollment
        if on_error is None:
            raise UsageError(subject_id, "has no clips to enroll", "pass at least one clip")
        return Enrolment(subject_id, 0, 0)

    def enroll_walks(
        self,
        name: str,
        walks: Iterable[Walk],
        *,
        reading: Reading | None = None,
        insist: bool = False,
        user_selected: bool = True,
    ) -> Enrolment:
        """Enroll `walks` as subject `name`. Walks with the same `source` are treated as one clip.

        Args:
            insist: skip the checks for multiple subjects, for a mistyped `name` and for a subject under two names.
            user_selected: whether the user selected `walks` visually; if so, walks within a clip are not compared.
        """
        subject_id = normalize_subject_id(name)
        read_options = self.resolve_read_options(reading)
        config = self.matcher_config
        walks_by_source: dict[str, list[Walk]] = {}
        for walk in walks:
            walks_by_source.setdefault(walk.source, []).append(walk)
        if not insist:
            self._check_subject_id(subject_id)
            check_no_overlap(subject_id, walks_by_source.values())
        clip_samples = [
            [(walk, config.extract_features(walk)) for walk in clip_walks] for clip_walks in walks_by_source.values()
        ]
        enrollment = self.add_subject(subject_id, clip_samples, config, read_options, insist, user_selected)
        self.reidentify_visits()
        return enrollment

    def validate_walks(self, subject_id: str, walks: Iterable[Walk]) -> None:
        """Raise `InputError` if one of `walks` is enrolled under another `subject_id` or has an incompatible source."""
        if not self._opened_store:
            return
        for walk in walks:
            self._store.validate_walk(walk, subject_id, self.matcher_config, self._store.find_subject_id(walk))

    def add_subject(
        self,
        subject_id: str,
        clips: Sequence[ClipSamples],
        config: MatcherConfig,
        read_options: Reading,
        force: bool,
        user_selected: bool = False,
    ) -> Enrolment:
        """Store `clips` as `subject_id`. Unless `force` is true, they must show one subject, with no other name."""
        samples = [sample for clip in clips for sample in clip]
        new_subject_embeddings = None
        if not force:
            references = self._store.load_recent_walks(subject_id, MAX_REFERENCE_WALKS) if self._opened_store else []
            check_single_subject(subject_id, clips, references, config, self.network_method, user_selected)
            if self._opened_store and samples and not references:
                self.validate_walks(subject_id, (walk for walk, _ in samples))
                new_subject_embeddings = config.methods[0].compute_signatures([features[0] for _, features in samples])
                self._duplicate_detector.check_subject(subject_id, new_subject_embeddings)
        with self.database.write_transaction():
            if any(walk.from_video for walk, _ in samples) and not self._store.has_video_walks():
                self._store.settings.update_values({SEGMENTER_KEY: read_custom_segmenter(read_options)})
            (enrollment,) = self.add_walks([(subject_id, samples)], config)
        if new_subject_embeddings is not None:
            self._duplicate_detector.record_subject(subject_id, new_subject_embeddings)
        return enrollment

    def add_walks(
        self, subjects: Iterable[tuple[str, Iterable[tuple[Walk, FeatureSet]]]], config: MatcherConfig
    ) -> list[Enrolment]:
        """Store the walks of `subjects` and their `config` features in one transaction, without identity checks."""
        with self.database.write_transaction():
            self._save_config_override()
            return [
                self._store.add_walks(normalize_stored_subject_id(subject_id), samples, config)
                for subject_id, samples in subjects
            ]

    def import_subjects(
        self, walks_by_subject: Mapping[str, Iterable[Walk]], settings: Mapping[str, str | bytes], source: str
    ) -> list[Enrolment]:
        """Store `walks_by_subject` from gallery `source` in one transaction. A new gallery adopts its `settings`."""
        with self.database.write_transaction():
            stored_settings = self.get_settings()
            if not stored_settings and not self._store.has_walks():
                self._store.settings.update_values(settings)
            elif any(stored_settings.get(key) != value for key, value in settings.items() if key in ONNX_MODEL_KEYS):
                log_warning(source, f"its custom model was not imported, because {self.path} keeps its current model")
            config = self.matcher_config
            subjects = [
                (subject_id, ((walk, config.extract_features(walk)) for walk in walks))
                for subject_id, walks in walks_by_subject.items()
            ]
            enrollments = self.add_walks(subjects, config)
        self.reidentify_visits()
        return enrollments

    def _check_subject_id(self, subject_id: str) -> None:
        check_not_clip_path(subject_id)
        if self._opened_store and not self._store.list_walks(subject_id):
            SubjectIdRegistry(self.list_subject_ids()).check_id(subject_id)
