"""Serialization of matcher configurations for worker processes."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gaitprint.errors import GaitprintError
from gaitprint.methods import load_matcher_config
from gaitprint.methods.custom import CustomMethod
from gaitprint.methods.matcher import MatcherConfig
from gaitprint.utils.onnx_model import OnnxModel


@dataclass(frozen=True)
class SerializedMatcherConfig:
    """A picklable form of a `MatcherConfig`, which each process loads once.

    Attributes:
        model: the path of the custom model, or its bytes if it is stored in a gallery.
        fingerprints: the expected fingerprint of each method.
        custom_config: the configuration itself, if its method is a `CustomMethod`.
    """

    name: str
    model: Path | bytes | None
    fingerprints: tuple[str, ...]
    device: str
    synthetic: bool
    custom_config: MatcherConfig | None = None

    @classmethod
    def from_config(cls, config: MatcherConfig) -> SerializedMatcherConfig:
        custom_model = config.custom_model
        model = (custom_model.path or custom_model.content) if custom_model else None
        fingerprints = tuple(method.fingerprint for method in config.methods)
        device = next((method.network.device for method in config.methods if method.network), "cpu")
        custom_config = config if isinstance(config.methods[0], CustomMethod) else None
        return cls(config.name, model, fingerprints, device, config.is_synthetic, custom_config)

    def load(self) -> MatcherConfig:
        """Return the configuration, or raise `GaitprintError` if its methods do not match `fingerprints`."""
        return self.custom_config or _load_config(self)


@lru_cache(maxsize=16)
def _load_config(serialized: SerializedMatcherConfig) -> MatcherConfig:
    model = serialized.model
    network = OnnxModel(model, "the gallery's model", device=serialized.device) if isinstance(model, bytes) else model
    config = load_matcher_config(serialized.name, network, device=serialized.device, synthetic=serialized.synthetic)
    if SerializedMatcherConfig.from_config(config).fingerprints != serialized.fingerprints:
        cause = f"loaded a different version of {serialized.name} than the main process"
        remedy = "install the same gaitprint version on every machine, and do not modify the model file"
        raise GaitprintError("worker process", cause, remedy)
    return config
