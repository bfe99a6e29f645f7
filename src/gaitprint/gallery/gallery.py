"""The `Gallery` class, with its methods for identification, verification and maintenance."""

from collections.abc import Iterable, Iterator, Mapping

from numpy.typing import ArrayLike

from gaitprint.core.walk import NoWalkError, Walk
from gaitprint.errors import GalleryError
from gaitprint.gallery.audit import Audit, audit_gallery
from gaitprint.gallery.binary_index import BinaryIndex
from gaitprint.gallery.derived_cache import DerivedCache
from gaitprint.gallery.duplicate_subjects import DuplicateSubjectDetector
from gaitprint.gallery.embeddings import EmbeddingMatch, Fingerprint, search_embeddings
from gaitprint.gallery.enrollment import MAX_REFERENCE_WALKS
from gaitprint.gallery.enrollment_checks import (
    SubjectIdRegistry,
)
from gaitprint.gallery.identification import SearchOptions, identify_single_subject, warn_if_enrolled
from gaitprint.gallery.sample_selection import find_subject_walks
from gaitprint.gallery.settings import CALIBRATION_KEY
from gaitprint.gallery.store import NotEnrolledError, Person, StoredWalk
from gaitprint.gallery.stream import StreamRecognizer
from gaitprint.gallery.verification import Verification
from gaitprint.gallery.visit_log import VisitLogMixin
from gaitprint.methods.matcher import MatcherConfig
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.pipeline import find_walks
from gaitprint.preprocessing.quality import Quality
from gaitprint.preprocessing.sources import Clip, get_clip_name, iter_clips
from gaitprint.scoring.error_rates import DEFAULT_FAR
from gaitprint.scoring.results import Match, Verdict
from gaitprint.utils.subject_ids import normalize_subject_id

_MAX_ERASURE_REFERENCE_WALKS = 64


class Gallery(VisitLogMixin):
    """Enrolled subjects and their walks in one SQLite file, safe for concurrent use by processes and threads."""

    # Identification and verification

    def identify(
        self,
        clip: Clip | Iterable[Clip],
        *,
        top: int = 5,
        far: float = DEFAULT_FAR,
        reading: Reading | None = None,
        closed: bool = False,
        one_person: bool = False,
        provisional: bool = False,
    ) -> list[Match]:
        """Return a `Match` for each walk in `clip`, which may be one clip or several.

        Args:
            top: maximum number of candidates per match.
            far: target FPIR, the approximate maximum fraction of non-enrolled subjects' walks that receive a name.
            closed: use closed-set identification, which always accepts the top candidate.
            one_person: treat all walks as one subject's, and return the fused decision for each.
            provisional: also search during each walk of a video, and record the answers in `Match.timeline`.
        """
        matches = self.identify_as_found(
            clip, top=top, far=far, reading=reading, closed=closed, one_person=one_person, provisional=provisional
        )
        return list(matches)

    def identify_as_found(
        self,
        clip: Clip | Iterable[Clip],
        *,
        top: int = 5,
        far: float = DEFAULT_FAR,
        reading: Reading | None = None,
        closed: bool = False,
        one_person: bool = False,
        provisional: bool = False,
    ) -> Iterator[Match]:
        """Yield the matches of `identify` as each walk of `clip` ends, searching the gallery's state at that time."""
        if one_person:
            options = SearchOptions(top, far, closed)
            self.get_index_for_far(far)
            read_options = self.resolve_read_options(reading)
            walks = [walk for source in iter_clips(clip) for walk in find_walks(source, read_options)]
            for walk in walks:
                self.validate_probe(walk, self.matcher_config)
                warn_if_enrolled(self, walk, read_options)
            yield from identify_single_subject(walks, self.get_index(), self.get_recent_qualities, options)
            return
        # The provisional searches also detect an external tracker's identity switches.
        provisional |= bool(reading and (reading.tracks or reading.masks))
        recognizer = StreamRecognizer(self, far=far, top=top, closed=closed, reading=reading, provisional=provisional)
        for source in iter_clips(clip):
            yield from recognizer.identify_clip(source)

    def identify_embeddings(
        self,
        embeddings: ArrayLike,
        fingerprint: Fingerprint,
        far: float = DEFAULT_FAR,
        *,
        top: int = 5,
        closed: bool = False,
    ) -> list[EmbeddingMatch]:
        """Decide on each row of `embeddings` as `identify` does on one usable walk.

        Args:
            embeddings: the output of `encode`, shape (walk_count, dimension) or (dimension,).
            fingerprint: that of the model that computed `embeddings`. It must be that of the gallery's model.
        """
        index, method = self.get_index_for_far(far), self.matcher_config.methods[0]
        return search_embeddings(index, method, embeddings, fingerprint, SearchOptions(top, far, closed))

    def verify(
        self,
        name: str,
        clip: Clip,
        *,
        far: float = DEFAULT_FAR,
        walk: int | None = None,
        reading: Reading | None = None,
        insist: bool = False,
    ) -> Verdict:
        """Verify the claim that `clip` shows the enrolled subject `name`, at the target FMR `far`.

        Args:
            insist: treat the walks of `clip` as one subject's even if their clothing differs.
        """
        return self.compare_clip(name, clip, far=far, walk=walk, reading=reading, insist=insist).verdict

    def compare_clip(
        self,
        name: str,
        clip: Clip,
        *,
        far: float = DEFAULT_FAR,
        walk: int | None = None,
        reading: Reading | None = None,
        insist: bool = False,
    ) -> Verification:
        """Return the result of `verify` together with the walks of `clip` and the most recent walks of `name`."""
        subject_id = self._resolve_subject_id(name)
        index = self.get_index_for_far(far)
        read_options = self.resolve_read_options(reading)
        if index is None or subject_id not in index:
            raise self._make_unknown_subject_error(subject_id)
        context = index.config.methods[0], far, subject_id, get_clip_name(clip)
        try:
            walks = find_subject_walks(clip, read_options, walk, insist)
        except NoWalkError as error:
            return Verification(Verdict(False, None, reason=str(error)), *context, is_claim=True)
        for probe in walks:
            self.validate_probe(probe, index.config)
            warn_if_enrolled(self, probe, read_options)
        feature_sets = [index.config.extract_features(probe) for probe in walks]
        references = self._store.load_recent_walks(subject_id, MAX_REFERENCE_WALKS)
        return Verification(index.verify(subject_id, feature_sets, far), *context, references, walks, is_claim=True)

    def validate_probe(self, walk: Walk, config: MatcherConfig) -> None:
        """Raise `InputError` if `config` cannot compare `walk` with the enrolled walks."""
        self._store.validate_flow_source(walk, config)

    # Queries and maintenance

    def people(self) -> list[Person]:
        """Return each enrolled subject's name and walk count, sorted by name."""
        return self._store.list_subjects()

    def walks(self, name: str | None = None) -> list[StoredWalk]:
        """Return the enrolled walks of subject `name`, or of all subjects if `name` is None."""
        walks = self._store.list_walks(name and self._resolve_subject_id(name))
        if name is not None and not walks:
            raise self._make_unknown_subject_error(name)
        return walks

    def load_walk(self, walk_id: int) -> Walk:
        return self._store.load_walk(walk_id)

    def get_recent_qualities(self, subject_id: str, walk_count: int) -> list[Quality]:
        """Return the quality of the last `walk_count` walks enrolled as `subject_id`."""
        return self._store.get_recent_qualities(subject_id, walk_count)

    def forget(self, name: str) -> int:
        """Securely delete subject `name`, and return the number of enrolled walks that were deleted.

        This includes all derived data, the visits that are named or only possibly named `name`, and the walks in the
        cohort that match that subject.
        """
        subject_id = self._resolve_subject_id(name)
        self.reidentify_visits()
        cohort_digests = self._find_cohort_walks(subject_id)
        self._cached_index = None
        self._duplicate_detector = DuplicateSubjectDetector(self.get_index, self.get_revision)
        with self.database.erase_transaction():
            self.cohort_store.delete_walks(cohort_digests)
            walk_count = self._store.delete_walks("name", subject_id)
            if not walk_count + self._delete_subject_visits(subject_id):
                raise self._make_unknown_subject_error(name)
        self.reidentify_visits()
        return walk_count

    def remove_walk(self, walk_id: int) -> None:
        """Securely delete the walk `walk_id` and all data derived from it."""
        self.reassign_walks({walk_id: None})

    def reassign_walks(self, names_by_walk_id: Mapping[int, str | None], *, insist: bool = False) -> None:
        """Move each enrolled walk to its subject in `names_by_walk_id`, or securely delete it if that is None.

        Args:
            insist: skip the checks for a mistyped name.
        """
        with self.database.erase_transaction():
            for walk_id, name in names_by_walk_id.items():
                subject_id = None if name is None else self._resolve_subject_id(name)
                if subject_id and not insist:
                    self._check_subject_id(subject_id)
                row_count = (
                    self._store.move_walk(walk_id, subject_id)
                    if subject_id
                    else self._store.delete_walks("id", walk_id)
                )
                if not row_count:
                    raise self._store.make_unknown_walk_error(walk_id)
        self.reidentify_visits()

    def rename(self, old: str, new: str, *, join: bool = False, insist: bool = False) -> None:
        """Rename subject `old` to `new`, in the visit log too.

        Args:
            join: allow `new` to be enrolled already, which merges the two subjects irreversibly.
            insist: allow `new` to differ from an enrolled name only in case or whitespace.
        """
        old, new = self._resolve_subject_id(old), normalize_subject_id(new)
        with self.database.erase_transaction():
            if not self._is_known_subject(old):
                raise self._make_unknown_subject_error(old)
            if old != new and not join and self._is_known_subject(new):
                remedy = "choose another name, or add --join to merge the two subjects"
                raise NameTakenError(self.path, f"already has {new} enrolled", remedy)
            if not insist:
                SubjectIdRegistry(set(self.list_subject_ids()) - {old}).check_id(new)
            self._store.rename_subject(old, new)
            self._rename_subject_visits(old, new)
        self.reidentify_visits()

    def check(self, far: float = DEFAULT_FAR) -> Audit:
        """Return leave-one-out accuracy, subject pairs that match at the target FPIR `far`, and mislabeled walks."""
        index = self.get_index_for_far(far)
        if isinstance(index, BinaryIndex):
            index = self._build_exhaustive_index(DerivedCache(self.database, is_writable=False))
        return audit_gallery(index, far) if index else Audit(0, 0, [], [])

    def reset_calibration(self) -> int:
        """Securely delete the walks and statistics that calibration stored, and return the number of walks."""
        with self.database.erase_transaction():
            walk_count = self.cohort_store.delete_walks(self.cohort_store.list_digests())
            self._store.settings.update_values({CALIBRATION_KEY: None})
            if walk_count:
                self.visit_identifier.invalidate_decisions()
        self.reidentify_visits()
        return walk_count

    def _find_cohort_walks(self, subject_id: str) -> list[str]:
        """Return the digests of the stored cohort walks that may be of `subject_id`."""
        if not self.cohort_store.list_digests():
            return []
        walks = self._store.load_recent_walks(subject_id, _MAX_ERASURE_REFERENCE_WALKS)
        for visit in self.list_visits(subject_id, confirmed=True, order="newest", limit=MAX_REFERENCE_WALKS):
            walks += self.load_visit_walks(visit.visit_id)
        return self.cohort_store.find_subject_digests(walks, self) if walks else []

    def _is_known_subject(self, subject_id: str) -> bool:
        """Return whether `subject_id` is enrolled or names a visit."""
        return bool(self._store.get_walk_ids(subject_id, max_count=1) or self.count_visits(subject_id))

    def _make_unknown_subject_error(self, subject_id: str) -> NotEnrolledError:
        return NotEnrolledError(self.path, f"has no subject named {subject_id}", "list subjects with: gaitprint people")


class NameTakenError(GalleryError):
    """The target name of a rename belongs to another enrolled subject."""
