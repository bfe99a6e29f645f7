"""The trainer for `--method flow-cnn`."""

from dataclasses import replace
from functools import partial

import numpy as np

from gaitprint.datasets.loading import load_entries
from gaitprint.features.flow import PAPER_FLOW_SIZE, WalkFlow
from gaitprint.methods.published.flow_cnn import compute_walk_flow
from gaitprint.training.context import TrainingContext, TrainingResult
from gaitprint.training.dataset_cache import DatasetCache, get_condition_type
from gaitprint.training.export import load_weights
from gaitprint.training.flow_cnn.network import PRESETS, FlowTrainingModule
from gaitprint.training.flow_cnn.task import Curriculum, FlowTask
from gaitprint.training.loop import fit_module
from gaitprint.utils.parallel import Workers

_SHORT_SCHEDULE_FRACTIONS = (0.3, 0.15, 0.15, 0.4)  # of the steps, per stage
_MAX_VALIDATION_CUBOIDS = 300
_NORMALIZATION_CUBOIDS = 100  # sample size for the input mean and standard deviation


def train_flow_cnn(context: TrainingContext) -> TrainingResult:
    """Train flow-cnn through its four stages, or only through the last if `context.initial_model` is set."""
    settings = context.settings
    use_paper_schedule = settings.schedule == "paper"
    context.read_options = replace(context.read_options, flow_size=PAPER_FLOW_SIZE)
    flow_source = context.initial_metadata.get("flow", _detect_flow_source(context))
    preset = context.initial_metadata.get("preset", settings.preset)
    context.metadata |= {"flow": flow_source, "preset": preset}
    flows = context.build_cache(partial(compute_walk_flow, from_video=flow_source == "video"))
    subject_ids, labels = np.unique([entry.name for entry in flows.entries], return_inverse=True)

    rng = np.random.default_rng(settings.seed)
    training_cuboids, validation_cuboids = _split_cuboids(flows, labels, settings.held_out, rng)
    conditions = [get_condition_type(flows.entries[index].condition) for index in training_cuboids[:, 0]]
    curriculum = Curriculum(training_cuboids[:, 2], conditions, settings.seed)
    task = FlowTask(flows, training_cuboids, validation_cuboids, curriculum, clip_gradients=not use_paper_schedule)
    sample_cuboids = rng.choice(training_cuboids, _NORMALIZATION_CUBOIDS)
    sample_inputs, _ = task.load_batch(sample_cuboids, [0] * len(sample_cuboids))

    stages = PRESETS[preset]
    step_count = settings.steps or curriculum.step_count * (len(stages) if use_paper_schedule else 1)
    context.metadata |= {"steps": step_count, "schedule": settings.schedule}
    step_fractions = [1 / len(stages)] * len(stages) if use_paper_schedule else _SHORT_SCHEDULE_FRACTIONS
    schedule = [(stages[-1], 1.0)] if context.initial_model else list(zip(stages, step_fractions, strict=True))
    previous_module: FlowTrainingModule | None = None
    for stage, step_fraction in schedule:
        module = FlowTrainingModule(stage, len(subject_ids), use_paper_schedule)
        if context.initial_model:
            load_weights(module.network, context.initial_model)
        elif previous_module:
            module.transfer_weights(previous_module)
        else:
            module.network.mean.fill_(sample_inputs.mean())
            module.network.scale.fill_(1 / (sample_inputs.std() + 1e-6))
        run = context.create_run(max(1, round(step_fraction * step_count)))
        scores = fit_module(module, task, run)
        task.step_offset += run.step_count
        previous_module = module
    return TrainingResult(module.network, [sample_inputs[:2]], scores)


def _detect_flow_source(context: TrainingContext) -> str:
    """Return 'video' if the first training walk comes from a video, otherwise 'silhouettes'."""
    loaded_entries = load_entries(context.training_entries, replace, context.read_options, Workers())
    first_walk = next((walk for loaded in loaded_entries for walk in loaded.results), None)
    return "video" if first_walk and first_walk.from_video else "silhouettes"


def _split_cuboids(
    flows: DatasetCache[WalkFlow], labels: np.ndarray, validation_fraction: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and validation cuboids, as rows of (walk index, start frame, subject label).

    The validation cuboids are a subsample from `validation_fraction` of each subject's walks.
    """
    indices_by_subject = [rng.permutation(np.flatnonzero(labels == label)) for label in range(labels.max() + 1)]
    validation_walks = np.concatenate(
        [indices[: int(validation_fraction * len(indices))] for indices in indices_by_subject]
    )
    cuboids = np.array(
        [(index, start, label) for index, label in enumerate(labels) for start in flows[index].cuboid_starts]
    )
    is_validation = np.isin(cuboids[:, 0], validation_walks)
    stride = 1 + np.count_nonzero(is_validation) // _MAX_VALIDATION_CUBOIDS
    return cuboids[~is_validation], cuboids[is_validation][::stride]
