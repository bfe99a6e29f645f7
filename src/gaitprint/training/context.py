"""The state that `jobs.train` shares with each method's trainer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from gaitprint.core.walk import Walk
from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.datasets.provenance import build_provenance
from gaitprint.errors import TrainingError
from gaitprint.preprocessing.options import Reading
from gaitprint.training.dataset_cache import DatasetCache
from gaitprint.training.loop import RunConfig
from gaitprint.utils.onnx_model import OnnxModel

if TYPE_CHECKING:
    from gaitprint.training.jobs import Settings


class TrainingResult(NamedTuple):
    """A trained network, one example batch per network input for ONNX export, and the validation scores."""

    network: nn.Module
    example_inputs: list[Tensor]
    validation_scores: list[float]


@dataclass
class TrainingContext:
    """Inputs and accumulated state of one training job.

    Attributes:
        metadata: the output model's metadata, which trainers extend.
        calibration_entries: walks of subjects that the network is not trained on.
        checkpoint_paths: one path per run created so far.
    """

    dataset: Dataset
    protocol_name: str
    training_entries: list[Entry]
    calibration_entries: list[Entry]
    output_path: Path
    settings: Settings
    read_options: Reading
    initial_model: OnnxModel | None
    metadata: dict[str, Any]
    checkpoint_paths: list[Path] = field(default_factory=list)

    @property
    def calibration_subject_count(self) -> int:
        return len({entry.name for entry in self.calibration_entries})

    @property
    def initial_metadata(self) -> dict[str, Any]:
        return self.initial_model.metadata if self.initial_model else {}

    def build_cache[Item](self, preprocess: Callable[[Walk], Item | None], min_subjects: int = 2) -> DatasetCache[Item]:
        """Cache the result of `preprocess` for each training walk, and add the data's provenance to `metadata`."""
        cache = DatasetCache(self.training_entries, preprocess, self.read_options, self.settings.workers)
        for error in cache.errors:
            self.settings.note(error)
        subject_count = len({entry.name for entry in cache.entries})
        if subject_count < min_subjects:
            cause = f"has usable walks of {subject_count} subject(s), expected at least {min_subjects}"
            raise TrainingError("the training data", cause, "add walks of more subjects")
        self.settings.note(f"training on {len(cache):,} walks of {subject_count:,} subjects")
        self.metadata |= {"people": subject_count, "walks": len(cache), "data": cache.digest[:16]}
        # Generated subjects never occur in a test set, so their overlap with one need not be detectable.
        subject_digests = [] if self.settings.synthetic else cache.subject_digests
        self.metadata |= build_provenance(self.dataset, subject_digests, self.initial_metadata)
        return cache

    def create_run(self, step_count: int) -> RunConfig:
        """Return the configuration of the next run of `step_count` steps, with a new checkpoint path."""
        run_suffix = f".{len(self.checkpoint_paths) + 1}" if self.checkpoint_paths else ""
        checkpoint_path = self.output_path.with_name(f"{self.output_path.name}{run_suffix}.checkpoint")
        self.checkpoint_paths.append(checkpoint_path)
        settings = self.settings
        initial_digest = self.initial_model.digest if self.initial_model else None
        fingerprint = repr((self.metadata, step_count, settings.held_out, initial_digest))
        return RunConfig(step_count, settings.seed, checkpoint_path, fingerprint, settings.report, settings.device)
