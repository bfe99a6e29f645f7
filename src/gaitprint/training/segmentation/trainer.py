"""The trainer for `--method masknet`, `outliner` and `detector`."""

from pathlib import Path

from gaitprint.features.resampling import pack_valid_frames
from gaitprint.training.context import TrainingContext, TrainingResult
from gaitprint.training.export import load_weights
from gaitprint.training.loop import fit_module
from gaitprint.training.segmentation.composites import Compositor
from gaitprint.training.segmentation.photos import PhotoDataset, load_photos
from gaitprint.training.segmentation.tasks import CompositeTask, ImageTrainingModule, TaskConfig

_MAX_SYNTHETIC_BACKGROUNDS = 600


def train_person_network(config: TaskConfig, context: TrainingContext) -> TrainingResult:
    """Train the network of `config` on composites of the training silhouettes and `context.settings.photos`."""
    settings = context.settings
    step_count = settings.steps or config.step_count
    context.metadata["steps"] = step_count
    photos = PhotoDataset()
    if settings.photos:
        on_progress = settings.workers.progress or (lambda *_: None)
        photos = load_photos(Path(settings.photos), context.output_path.parent, on_progress)
    instance_count = sum(map(len, photos.instance_groups))
    context.metadata["photographs"] = {"people": instance_count, "scenes": len(photos.backgrounds)}
    walks = context.build_cache(pack_valid_frames, min_subjects=1)
    background_count = min(_MAX_SYNTHETIC_BACKGROUNDS, 4 + step_count // 2)
    task = CompositeTask(config, Compositor(walks, photos, settings.seed, background_count), settings.seed)
    module = ImageTrainingModule(config, pretrained=not context.initial_model)
    if context.initial_model:
        load_weights(module.network, context.initial_model)
    scores = fit_module(module, task, context.create_run(step_count))
    validation_images, _ = task.validation_batch
    return TrainingResult(module.network, [validation_images[:2]], scores)
