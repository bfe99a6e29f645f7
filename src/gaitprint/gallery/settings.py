"""The gallery's `settings` table: the matcher configuration, custom models and calibration statistics."""

import io
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from gaitprint.errors import GalleryError, InputError
from gaitprint.gallery.database import Database
from gaitprint.methods import LEARNED_METHODS, MethodSpec, load_matcher_config
from gaitprint.methods.custom import CustomMethod
from gaitprint.methods.matcher import MatcherConfig
from gaitprint.preprocessing.options import log_warning
from gaitprint.utils.files import StrPath
from gaitprint.utils.onnx_model import SYNTHETIC, OnnxModel
from gaitprint.utils.onnx_weights import ExternalWeightsError

# These values are stored in gallery files and must not change.
CONFIG_KEY = "recipe"
MODEL_KEY = "model"
BUNDLED_CHOICE_KEY = "weights"
"""Holds `SYNTHETIC` if the gallery uses those bundled models, and is absent otherwise."""
SEGMENTER_KEY = "segmenter"
CALIBRATION_KEY = "strangers"
INACTIVE_MODEL_KEYS = {method: f"model-{method}" for method in LEARNED_METHODS}
"""For each learned method, the key that retains its custom model while the gallery uses another method."""
ONNX_MODEL_KEYS = (MODEL_KEY, SEGMENTER_KEY, *INACTIVE_MODEL_KEYS.values())
_CUSTOM_METHOD_PREFIX = "function "


def validate_setting(key: str, data: bytes, source: StrPath) -> None:
    """Raise `InputError` for `source` unless `data` is a valid model or calibration, whichever `key` stores."""
    if key in ONNX_MODEL_KEYS:
        OnnxModel(data, source)
    elif key == CALIBRATION_KEY:
        _parse_calibration(data, source)


def _parse_calibration(data: bytes, source: StrPath) -> tuple[str, dict[str, np.ndarray]]:
    """Return the calibration key and the statistics in the .npz archive `data`."""
    try:
        statistics = dict(np.load(io.BytesIO(data)))
        calibration_key = str(statistics.pop("method"))
        if not statistics or not all(np.isfinite(array).all() for array in statistics.values()):
            raise ValueError("statistics are missing or not finite")
    except Exception as error:  # NumPy and zipfile raise many exception types for a corrupt archive
        cause = "has a corrupt calibration: expected an .npz archive with a method and finite statistics"
        raise InputError(source, cause, "delete it, or export the gallery again") from error
    return calibration_key, statistics


class StoredSettings:
    """Access to the `settings` table."""

    def __init__(self, database: Database, device: str) -> None:
        self._database = database
        self._device = device

    def get_values(self) -> dict[str, str | bytes]:
        with self._database.read_transaction() as connection:
            return dict(connection.execute("SELECT key, value FROM settings"))

    def get_value(self, key: str) -> bytes | None:
        with self._database.read_transaction() as connection:
            row = connection.execute("SELECT value FROM settings WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def update_values(self, values: Mapping[str, str | bytes | None]) -> bool:
        """Store `values`, deleting each key whose value is None. Return whether the table changed."""
        with self._database.write_transaction() as connection:
            stored_values = self.get_values()
            changes = {key: value for key, value in values.items() if stored_values.get(key) != value}
            for key, value in changes.items():
                connection.execute("DELETE FROM settings WHERE key = ?", (key,))
                if value is not None:
                    connection.execute("INSERT INTO settings VALUES (?, ?)", (key, value))
        return bool(changes)

    def load_config(
        self,
        method: MethodSpec | None = None,
        classifier: str | None = None,
        model_path: StrPath | None = None,
        synthetic: bool | None = None,
    ) -> MatcherConfig:
        """Load the stored configuration, overridden by each argument that is set.

        Without `model_path`, an overriding `method` uses the custom model stored for it, if there is one.
        """
        if synthetic is None:
            synthetic = str(self.get_value(BUNDLED_CHOICE_KEY)) == SYNTHETIC
        if model_path:
            return load_matcher_config(method, model_path, classifier, self._device, synthetic)
        if method:
            matching_models = (
                model
                for method_name, model in self._load_custom_models().items()
                if isinstance(method, str) and method_name in method.lower()
            )
            return load_matcher_config(method, next(matching_models, None), classifier, self._device, synthetic)
        values = self.get_values()  # one transaction, so that the name and the model belong together
        config_name = str(values.get(CONFIG_KEY, ""))
        if config_name.startswith(_CUSTOM_METHOD_PREFIX):
            config_name = config_name.removeprefix(_CUSTOM_METHOD_PREFIX)
            function_name = config_name.partition(":")[0]
            cause = f"uses the Python function {config_name}, whose code is not stored in the gallery"
            remedy = f"pass it with Gallery.open(path, method={function_name}), or run gaitprint use --method"
            raise GalleryError(self._database.path, cause, remedy)
        model = self._parse_model(values.get(MODEL_KEY))
        config = load_matcher_config(config_name, model, device=self._device, synthetic=synthetic)
        return config.with_classifier(classifier) if classifier else config

    def save_config(self, config: MatcherConfig, keep_custom_model: bool) -> bool:
        """Store `config` as the gallery's configuration, and return whether the table changed.

        A stored custom model is deleted only if `config` replaces it: with another custom model for the same method,
        or with the bundled model when `keep_custom_model` is false.
        """
        inactive_models = self._load_custom_models()
        active_model = config.custom_model
        if not keep_custom_model:
            inactive_models = {method: model for method, model in inactive_models.items() if method not in config.name}
        if active_model:
            inactive_models.pop(active_model.method, None)
        prefix = _CUSTOM_METHOD_PREFIX if isinstance(config.methods[0], CustomMethod) else ""
        values: dict[str, str | bytes | None] = {
            CONFIG_KEY: prefix + config.name,
            MODEL_KEY: active_model.content if active_model else None,
        }
        if config.is_synthetic or not keep_custom_model:
            values[BUNDLED_CHOICE_KEY] = SYNTHETIC if config.is_synthetic else None
        for method, key in INACTIVE_MODEL_KEYS.items():
            values[key] = inactive_models[method].content if method in inactive_models else None
        return self.update_values(values)

    def load_calibration(self) -> tuple[str, dict[str, np.ndarray]] | None:
        """Return the method's `calibration_key` and the cohort statistics of the last calibration, or None."""
        if (data := self.get_value(CALIBRATION_KEY)) is None:
            return None
        try:
            return _parse_calibration(data, self._database.path)
        except InputError:
            log_warning(str(self._database.path), "its calibration is corrupt and is ignored; run calibrate again")
            return None

    def save_calibration(self, calibration_key: str, statistics: Mapping[str, np.ndarray]) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, method=calibration_key, **statistics)
        self.update_values({CALIBRATION_KEY: buffer.getvalue()})

    def _load_custom_models(self) -> dict[str, OnnxModel]:
        """Return the active and inactive custom models by method name."""
        models = {}
        for key in (*INACTIVE_MODEL_KEYS.values(), MODEL_KEY):
            with suppress(ExternalWeightsError):  # a copy without weights is unusable, and must be replaceable
                if model := self._parse_model(self.get_value(key)):
                    models[model.method] = model
        return models

    def _parse_model(self, data: str | bytes | None) -> OnnxModel | None:
        return OnnxModel(data, self._database.path, device=self._device) if isinstance(data, bytes) else None
