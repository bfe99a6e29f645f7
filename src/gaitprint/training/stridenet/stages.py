"""stridenet's training schedule: train each branch independently through the stages, then fit the output layers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from gaitprint.methods.stridenet import build_network_inputs, sample_windows
from gaitprint.training.layers import PART_COUNT
from gaitprint.training.loop import RunConfig, TrainingTask, fit_module
from gaitprint.training.parallel import train_in_parallel
from gaitprint.training.stridenet.dataset import WalkDataset
from gaitprint.training.stridenet.domain_adaptation import DomainAdapter
from gaitprint.training.stridenet.network import PatchNet, PhaseNet, StrideNet
from gaitprint.training.stridenet.task import BranchTrainingModule, PatchTask, PhaseTask, SiteGroupTask, Stage

BASE_STAGE = Stage("base", step_count=15_000, lr_scale=1.0, simulated_fraction=0.0, from_scratch=True)
CAMERA_STAGE = Stage("cameras", step_count=5_000, lr_scale=0.3, simulated_fraction=0.35)
FINE_TUNING_STAGE = Stage("fine-tuning", step_count=300, lr_scale=0.03, simulated_fraction=0.35, fine_tuning=True)
SYNTHETIC_STAGE = Stage("synthetic", 20_000, lr_scale=1.0, simulated_fraction=0.0, from_scratch=True, synthetic=True)
BRANCH_STEP_FRACTIONS = {"phases": 0.225, "brief": 0.3, "long": 0.3, "swings": 0.175}
"""A step of the phase branch costs twice as much as the others, so these fractions balance the load on two cores."""
_MAX_FITTING_WALKS = 3_000
_MIN_FITTING_WALKS_PER_SUBJECT = 8
_INFERENCE_BATCH_SIZE = 32


def train_stages(
    network: StrideNet,
    dataset: WalkDataset,
    stages: Sequence[Stage],
    step_count: int,
    create_run: Callable[[int], RunConfig],
    process_count: int,
) -> None:
    """Train `network` in place, dividing `step_count` among `stages` in proportion to their default step counts."""
    step_scale = step_count / sum(stage.step_count for stage in stages)

    def create_branch_run(branch_name: str, stage: Stage) -> RunConfig:
        branch_steps = max(1, round(BRANCH_STEP_FRACTIONS[branch_name] * step_scale * stage.step_count))
        return replace(create_run(branch_steps), label=f"{branch_name} ({stage.name})")

    runs_per_branch = [[create_branch_run(name, stage) for stage in stages] for name in BRANCH_STEP_FRACTIONS]
    train_in_parallel(partial(_train_branch, dataset, stages), network.branches, runs_per_branch, process_count)
    with torch.no_grad():
        if stages[-1].fine_tuning:
            _fit_domain_adapter(network, dataset)
        else:
            _fit_whitening(network, dataset)


def build_walk_inputs(frames: np.ndarray) -> Sequence[np.ndarray]:
    """Return the inputs of `StrideNet` for the inference windows of `frames`."""
    return build_network_inputs(sample_windows(frames))


def _train_branch(
    dataset: WalkDataset, stages: Sequence[Stage], branch: PhaseNet | PatchNet, runs: Sequence[RunConfig]
) -> None:
    for stage, run in zip(stages, runs, strict=True):
        task = _create_task(dataset, stage, branch)
        torch.manual_seed(run.seed)  # a resumed run skips completed stages, and with them their random draws
        module = BranchTrainingModule(branch, 1 if stage.synthetic else dataset.subject_count, stage.fine_tuning)
        if not (stage.from_scratch or stage.fine_tuning):
            rng = np.random.default_rng(run.seed)
            batch_count = min(run.step_count, 1 + dataset.subject_count // 3)
            module.initialize_class_centers(task.sample_batch(rng, step) for step in range(batch_count))
        fit_module(module, task, run)


def _create_task(dataset: WalkDataset, stage: Stage, branch: PhaseNet | PatchNet) -> TrainingTask:
    if stage.synthetic:
        return SiteGroupTask(dataset, stage, branch)
    return PhaseTask(dataset, stage) if isinstance(branch, PhaseNet) else PatchTask(dataset, stage, branch.extractor)


def _fit_whitening(network: StrideNet, dataset: WalkDataset) -> None:
    indices, labels = _sample_fitting_walks(dataset)
    batch_outputs = [network.encode_parts(*inputs) for inputs in _iter_window_batches(dataset, indices)]
    network.fit_whitening([torch.cat(outputs) for outputs in zip(*batch_outputs, strict=True)], labels)


def _fit_domain_adapter(network: StrideNet, dataset: WalkDataset) -> None:
    indices, labels = _sample_fitting_walks(dataset)
    embeddings = dataset.compute_embeddings(network, build_walk_inputs, indices)
    network.site = DomainAdapter(embeddings.unflatten(1, (len(network.branches), PART_COUNT, -1)), labels)


def _sample_fitting_walks(dataset: WalkDataset) -> tuple[Sequence[int], Tensor]:
    """Return the indices and subject labels of at most `_MAX_FITTING_WALKS` training walks in `dataset`."""
    rng = np.random.default_rng(0)
    walks_per_subject = max(_MIN_FITTING_WALKS_PER_SUBJECT, _MAX_FITTING_WALKS // dataset.subject_count)
    samples = [
        (index, label)
        for label, subject_indices in enumerate(dataset.indices_by_subject)
        for index in rng.permutation(subject_indices)[:walks_per_subject]
    ]
    indices, labels = zip(*samples[:_MAX_FITTING_WALKS], strict=True)
    return indices, torch.tensor(labels)


def _iter_window_batches(dataset: WalkDataset, indices: Sequence[int]) -> Iterator[list[Tensor]]:
    """Yield batches of network inputs, with one random window for each walk in `indices`."""
    rng = np.random.default_rng(0)
    for batch_indices in batched(indices, _INFERENCE_BATCH_SIZE, strict=False):
        windows_per_walk = (sample_windows(dataset.load_frames(index)) for index in batch_indices)
        selected_windows = [windows[rng.integers(len(windows))] for windows in windows_per_walk]
        yield [torch.from_numpy(array) for array in build_network_inputs(selected_windows)]
