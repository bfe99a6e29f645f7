"""The trainer for `--method stridenet`."""

import math
from dataclasses import replace

import torch

from gaitprint.methods.stridenet import build_network_inputs
from gaitprint.training.calibration.simulation import MIN_CALIBRATION_SUBJECTS
from gaitprint.training.context import TrainingContext, TrainingResult
from gaitprint.training.export import load_weights
from gaitprint.training.loop import create_accelerator
from gaitprint.training.stridenet.dataset import WalkDataset, build_augmented_pair, build_unaugmented_pair
from gaitprint.training.stridenet.network import StrideNet
from gaitprint.training.stridenet.stages import (
    BASE_STAGE,
    CAMERA_STAGE,
    FINE_TUNING_STAGE,
    SYNTHETIC_STAGE,
    build_walk_inputs,
    train_stages,
)
from gaitprint.training.stridenet.task import Stage
from gaitprint.training.synthetic_data import render_site_groups

MIN_RETRAINING_SUBJECTS = 50
"""Fewer subjects give a worse estimate of gait variation than the initial model's training set."""
_STEPS_PER_SYNTHETIC_GROUP = 25
"""Each branch then sees a walk about six times, and rendering takes about a tenth of the time."""


def train_stridenet(context: TrainingContext) -> TrainingResult:
    """Train stridenet from random weights, or from `context.initial_model` if it is set."""
    settings = context.settings
    cache = context.build_cache(build_augmented_pair)
    network = StrideNet()
    dataset = WalkDataset(cache, settings.held_out, settings.seed)
    if not context.calibration_entries:
        context.calibration_entries = [cache.entries[index] for index in dataset.validation_indices]
    if settings.held_out and not dataset.validation_indices:
        settings.note("too few subjects for a validation set, so the weights of the last step are saved")
    stages = [BASE_STAGE, CAMERA_STAGE]
    if context.initial_model:
        load_weights(network, context.initial_model)
        # Every stage except fine-tuning changes the embeddings enough to require a new impostor score model.
        can_retrain = (
            dataset.subject_count >= MIN_RETRAINING_SUBJECTS
            and context.calibration_subject_count >= MIN_CALIBRATION_SUBJECTS
        )
        stages = [CAMERA_STAGE if can_retrain else FINE_TUNING_STAGE]
    return _run_stages(context, network, dataset, stages)


def train_synthetic_stridenet(context: TrainingContext) -> TrainingResult:
    """Train stridenet on groups of subjects that are rendered into `context.dataset.root`."""
    settings = context.settings
    network = StrideNet()
    if context.initial_model:
        load_weights(network, context.initial_model)
    group_count = math.ceil((settings.steps or SYNTHETIC_STAGE.step_count) / _STEPS_PER_SYNTHETIC_GROUP)
    with create_accelerator(settings.device).main_process_first():
        entries = render_site_groups(context.dataset.root, group_count, settings.seed, settings.workers)
    cache = replace(context, training_entries=entries).build_cache(build_unaugmented_pair)
    return _run_stages(context, network, WalkDataset(cache, 0, settings.seed), [SYNTHETIC_STAGE])


def _run_stages(
    context: TrainingContext, network: StrideNet, dataset: WalkDataset, stages: list[Stage]
) -> TrainingResult:
    settings = context.settings
    step_count = settings.steps or sum(stage.step_count for stage in stages)
    context.metadata["steps"] = step_count
    is_distributed = create_accelerator(settings.device).num_processes > 1
    process_count = 1 if is_distributed else settings.workers.processes
    train_stages(network, dataset, stages, step_count, context.create_run, process_count)
    with torch.no_grad():
        rank1 = dataset.evaluate_rank1(network, build_walk_inputs)
    example_arrays = build_network_inputs([dataset.load_frames(index) for index in (0, 1)])
    example_inputs = [torch.from_numpy(array) for array in example_arrays]
    return TrainingResult(network, example_inputs, [] if rank1 is None else [rank1])
