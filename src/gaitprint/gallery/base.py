"""`GalleryBase`: the gallery file, its configuration and its search index."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from gaitprint.gallery.binary_index import BinaryIndex, is_binary_index_applicable
from gaitprint.gallery.cohort_store import CohortStore
from gaitprint.gallery.database import Database, Revision
from gaitprint.gallery.derived_cache import DerivedCache
from gaitprint.gallery.duplicate_subjects import DuplicateSubjectDetector
from gaitprint.gallery.identification import AnyIndex
from gaitprint.gallery.settings import SEGMENTER_KEY
from gaitprint.gallery.store import Store, StoredWalk
from gaitprint.gallery.visit_identification import VisitIdentifier
from gaitprint.methods import DEFAULT_METHOD, MethodSpec, load_matcher_config
from gaitprint.methods.base import Method
from gaitprint.methods.matcher import MatcherConfig
from gaitprint.preprocessing.options import Reading, log_warning
from gaitprint.scoring.error_rates import validate_far
from gaitprint.scoring.search_index import SearchIndex
from gaitprint.utils.files import StrPath
from gaitprint.utils.onnx_model import BUNDLED_CHOICES, SHIPPED, SYNTHETIC, get_bundled_model_path
from gaitprint.utils.onnx_weights import read_model
from gaitprint.utils.subject_ids import normalize_stored_subject_id, normalize_subject_id


class GalleryBase:
    """The state that the enrollment, visit log and query methods of `Gallery` share."""

    def __init__(self, path: StrPath, create: bool, device: str = "cpu") -> None:
        self.path = path
        self._create = create
        self._device = device
        self._config_override: MatcherConfig | None = None
        self._keep_custom_model = True
        self._opened_store: Store | None = None
        self._cached_config: tuple[int, MatcherConfig] | None = None
        self._cached_network_method: tuple[MatcherConfig, Method] | None = None
        self._cached_index: tuple[Revision, AnyIndex | None] | None = None
        self._duplicate_detector = DuplicateSubjectDetector(self.get_index, self.get_revision)

    @classmethod
    def open(
        cls,
        path: StrPath,
        create: bool = False,
        *,
        method: MethodSpec | None = None,
        model: StrPath | None = None,
        classifier: str | None = None,
        lazy: bool = False,
        device: str = "cpu",
    ) -> Self:
        """Open the gallery at `path`. If `create` is true, a missing file is created with owner-only permissions.

        Args:
            method: together with `model` and `classifier`, overrides the stored configuration. The next enrollment or
                `keep_method` persists the override. For a Python function, only its name is stored.
            lazy: defer creating the file until the first enrollment.
            device: 'cpu' or 'cuda', for the method's network. `Reading.device` applies to detection and segmentation.
        """
        gallery = cls(path, create, device)
        is_new = create and not os.path.lexists(path)
        # The override is loaded first, so that invalid arguments create no file.
        has_override = bool(method or model or classifier)
        if model in BUNDLED_CHOICES or (is_new and has_override):
            gallery._config_override = load_matcher_config(method, model, classifier, device)
            gallery._keep_custom_model = model not in BUNDLED_CHOICES
        if not (is_new and lazy):
            store = gallery._store
            if has_override and not gallery._config_override:
                gallery._config_override = store.settings.load_config(method, classifier, model)
        return gallery

    def close(self) -> None:
        if self._opened_store:
            self._opened_store.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Configuration

    @property
    def matcher_config(self) -> MatcherConfig:
        """The active methods and classifiers: the override passed to `open`, or else the stored configuration."""
        if self._config_override:
            return self._config_override
        if not self._opened_store:
            return load_matcher_config(device=self._device)
        settings_revision = self.get_revision().settings
        if not self._cached_config or self._cached_config[0] != settings_revision:
            self._cached_config = settings_revision, self._store.settings.load_config()
        return self._cached_config[1]

    @property
    def network_method(self) -> Method:
        """The method for clustering and enrollment checks: the active one that has a model, or else stridenet."""
        config = self.matcher_config
        if method := next((method for method in config.methods if method.network), None):
            return method
        if not self._opened_store:
            return load_matcher_config(device=self._device, synthetic=config.is_synthetic).methods[0]
        if not self._cached_network_method or self._cached_network_method[0] is not config:
            default_config = self._store.settings.load_config(DEFAULT_METHOD, synthetic=config.is_synthetic)
            self._cached_network_method = config, default_config.methods[0]
        return self._cached_network_method[1]

    def keep_method(self) -> None:
        """Persist the configuration passed to `open`, and recompute the features from the stored walks."""
        if self._config_override:
            self._save_config_override()
            self.reidentify_visits()

    def _save_config_override(self) -> None:
        if self._config_override:
            with self.database.write_transaction():
                if self._store.settings.save_config(self._config_override, self._keep_custom_model):
                    self._store.load_snapshot(self._config_override, update_cache=True)

    def resolve_read_options(self, read_options: Reading | None = None) -> Reading:
        """Return `read_options` with the method's `flow_size` and, unless it sets one, the enrollment segmenter."""
        config = self.matcher_config
        stored_segmenter = self._store.settings.get_value(SEGMENTER_KEY) if self._opened_store else None
        is_synthetic = config.is_synthetic and stored_segmenter in (None, _read_synthetic_segmenter())
        read_options = (read_options or Reading()).match_method(config.flow_size, SYNTHETIC if is_synthetic else None)
        if isinstance(read_options.segmenter, bytes):
            return read_options
        if stored_segmenter and read_options.segmenter is None:
            read_options.note(str(self.path), "using the custom segmenter stored at enrollment to read video")
            return replace(read_options, segmenter=stored_segmenter)
        if (
            read_options.segmenter
            and self._opened_store
            and self._store.has_video_walks()
            and read_custom_segmenter(read_options) != stored_segmenter
        ):
            message = "was enrolled with a different segmenter, which lowers the identification rate"
            read_options.note(str(self.path), message)
        return read_options

    def get_settings(self) -> dict[str, str | bytes]:
        """Return the stored method name, custom models and calibration, by their keys in the `settings` table."""
        return self._store.settings.get_values()

    def save_calibration(self, calibration_key: str, statistics: Mapping[str, np.ndarray]) -> None:
        """Store the cohort `statistics` that were computed with the method identified by `calibration_key`."""
        self._store.settings.save_calibration(calibration_key, statistics)

    # The search index

    def get_index(self) -> AnyIndex | None:
        """Return a search index of the current revision, rebuilding it if stale, or None if the gallery is empty."""
        cached = self._cached_index
        if cached is None or cached[0] != self.get_revision():
            cache = DerivedCache(self.database, is_writable=self._config_override is None)
            config = self.matcher_config
            index: AnyIndex | None
            if is_binary_index_applicable(config, self._store):
                cohort = self.cohort_store.load_cohort(config.methods[0], cache)
                index = BinaryIndex(config, self._store, cache, cohort, self._load_calibration(config))
            else:
                index = self._build_exhaustive_index(cache)
            self._cached_index = cached = cache.revision, index
        return cached[1]

    def get_index_for_far(self, far: float) -> AnyIndex | None:
        """Return the current index after validating `far` against its subject count."""
        index = self.get_index()
        validate_far(far, index.subject_count if index else 0)
        return index

    def _build_exhaustive_index(self, cache: DerivedCache) -> SearchIndex | None:
        config = self.matcher_config
        snapshot = self._store.load_snapshot(config, update_cache=cache.is_writable)
        if not snapshot.walk_ids:
            return None
        cohort = self.cohort_store.load_cohort(config.methods[0], cache)
        return SearchIndex(
            config, snapshot, cohort, self._load_calibration(config), get_or_compute=cache.get_or_compute_arrays
        )

    def _load_calibration(self, config: MatcherConfig) -> dict[str, np.ndarray] | None:
        """Return the stored cohort statistics, or None if there are none for the primary method of `config`."""
        calibration_key, statistics = self._store.settings.load_calibration() or (None, None)
        if statistics and calibration_key != config.methods[0].calibration_key:
            log_warning(
                str(self.path), "was calibrated with another method or model; run gaitprint calibrate --from again"
            )
            return None
        return statistics

    def get_revision(self) -> Revision:
        """Return a value that changes whenever any process modifies the enrolled walks, settings or cohort."""
        return self.database.get_revision()

    def reidentify_visits(self) -> None:
        """Update the names of the unconfirmed, retained visits. Call this after `add_subject` or `add_walks`."""
        self.visit_identifier.reidentify_visits()

    @property
    def database(self) -> Database:
        return self._store.database

    @cached_property
    def cohort_store(self) -> CohortStore:
        return CohortStore(self.database)

    @cached_property
    def visit_identifier(self) -> VisitIdentifier:
        return VisitIdentifier(self, self.database)

    def list_subject_ids(self) -> list[str]:
        return self._store.list_subject_ids()

    def find_walk_by_digest(self, digest: str) -> StoredWalk | None:
        """Return the enrolled walk whose `Walk.digest` equals `digest`, or None."""
        return self._store.find_walk_by_digest(digest)

    @property
    def _store(self) -> Store:
        """The storage layer. The first access opens the file, and creates it if `create` was set."""
        self._opened_store = self._opened_store or Store(Database(self.path, self._create), self._device)
        return self._opened_store

    def _resolve_subject_id(self, name: str) -> str:
        """Normalize `name` for a lookup. Its invisible characters are kept if a subject is stored with them."""
        stored_id = normalize_stored_subject_id(name)
        return stored_id if self._store.get_walk_ids(stored_id, max_count=1) else normalize_subject_id(name)


def read_custom_segmenter(read_options: Reading) -> bytes | None:
    """Return the ONNX bytes of `read_options.segmenter`, or None for the default segmenters."""
    if read_options.segmenter is None or isinstance(read_options.segmenter, bytes):
        return read_options.segmenter
    if read_options.segmenter == SHIPPED:
        return None
    if read_options.segmenter == SYNTHETIC:
        return _read_synthetic_segmenter()
    return read_model(read_options.segmenter)


def _read_synthetic_segmenter() -> bytes:
    return get_bundled_model_path("masknet", synthetic=True).read_bytes()
