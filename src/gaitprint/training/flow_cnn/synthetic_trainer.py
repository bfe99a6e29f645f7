"""The trainer for `--synthetic --method flow-cnn`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gaitprint.methods.published.flow_cnn import BODY_FLOW
from gaitprint.scoring.gaussian_prior import ImpostorPrior
from gaitprint.synthetic.flow_scenes import FlowScene
from gaitprint.synthetic.population import sample_subject
from gaitprint.training.context import TrainingContext, TrainingResult
from gaitprint.training.flow_cnn.strip_network import BODY_COLUMNS, TEMPORAL_BASIS, StripEncoder, StripNet
from gaitprint.training.flow_cnn.synthetic_data import GROUP_LABELS, load_group, render_group, render_walk_cuboids
from gaitprint.training.loop import compute_warmup_decay_factor, create_accelerator, fit_module
from gaitprint.training.optimizers import create_muon_and_adamw
from gaitprint.training.stridenet.task import BranchTrainingModule, jitter_feature_maps
from gaitprint.training.synthetic_data import SUBJECTS_PER_GROUP

_DEFAULT_STEP_COUNT = 3_000
_STEPS_PER_GROUP = 12
"""Rendering then takes about a third of the time."""
_WEIGHT_DECAY = 0.1
_MAX_WHITENING_GROUPS = 48
_MAX_PRIOR_SITES, _SUBJECTS_PER_PRIOR_SITE = 12, 24
_PRIOR_SEED_STREAM = 4
_REAL_VIDEO_LOCATION_SHIFT = 0.63
"""Real walks share a component that rendered ones lack. It raises impostor scores by up to this, in Human3.6M."""


@dataclass(frozen=True)
class _GroupTask:
    """A batch is one group in `paths`. Subjects are too many to overfit to, so there is no validation."""

    paths: Sequence[Path]

    def sample_batch(self, rng: np.random.Generator, step: int) -> Sequence[Tensor]:
        cuboids = torch.from_numpy(load_group(self.paths[int(rng.integers(len(self.paths)))]))
        components = (TEMPORAL_BASIS @ cuboids.flatten(2)).unflatten(2, cuboids.shape[2:])
        return jitter_feature_maps(components[..., BODY_COLUMNS]), -1 - torch.from_numpy(GROUP_LABELS)

    def create_optimizers(self, module: BranchTrainingModule) -> list[torch.optim.Optimizer]:
        return create_muon_and_adamw(module, weight_decay=_WEIGHT_DECAY)

    def compute_lr_factor(self, step: int, step_count: int, scores: Sequence[float]) -> float:
        return compute_warmup_decay_factor(step, step_count)

    def validate_module(self, module: BranchTrainingModule) -> None:
        return None


def train_synthetic_flow_cnn(context: TrainingContext) -> TrainingResult:
    """Train and calibrate a `StripNet` on groups of subjects that are rendered into `context.dataset.root`."""
    settings = context.settings
    step_count = settings.steps or _DEFAULT_STEP_COUNT
    render = partial(render_group, context.dataset.root.absolute(), settings.seed)
    with create_accelerator(settings.device).main_process_first():
        paths = list(settings.workers.map(render, range(math.ceil(step_count / _STEPS_PER_GROUP))))
    subject_count, walk_count = len(paths) * SUBJECTS_PER_GROUP, len(paths) * len(GROUP_LABELS)
    settings.note(f"training on {walk_count:,} walks of {subject_count:,} subjects")
    context.metadata |= {"flow": BODY_FLOW, "people": subject_count, "walks": walk_count, "steps": step_count}

    encoder = StripEncoder()
    fit_module(BranchTrainingModule(encoder, 1, fine_tuning=False), _GroupTask(paths), context.create_run(step_count))
    with torch.no_grad():
        network = StripNet(encoder)
        _fit_whitening(network, paths[:_MAX_WHITENING_GROUPS])
        prior = _fit_prior(network, min(len(paths), _MAX_PRIOR_SITES), settings.seed)
    context.metadata["prior"] = prior.to_dict()
    return TrainingResult(network, [torch.from_numpy(load_group(paths[0])[:2])], [])


def _fit_whitening(network: StripNet, paths: Sequence[Path]) -> None:
    parts = torch.cat([network.encode_parts(torch.from_numpy(load_group(path))) for path in paths])
    labels = np.add.outer(np.arange(len(paths)) * SUBJECTS_PER_GROUP, GROUP_LABELS).ravel()
    network.fit_whitening(parts, torch.from_numpy(labels))


def _fit_prior(network: StripNet, site_count: int, seed: int) -> ImpostorPrior:
    """Fit the impostor prior to whole walks of new subjects at `site_count` new sites."""
    rng = np.random.default_rng([seed, _PRIOR_SEED_STREAM])

    def compute_embeddings(scene: FlowScene) -> np.ndarray:
        walkers = [sample_subject(rng).sample_walk(rng) for _ in range(_SUBJECTS_PER_PRIOR_SITE)]
        batches = (torch.from_numpy(render_walk_cuboids(walker, scene, rng)) for walker in walkers)
        return torch.stack([network(cuboids).mean(dim=0) for cuboids in batches]).numpy()

    prior = ImpostorPrior.fit(compute_embeddings(FlowScene.from_rng(rng)) for _ in range(site_count))
    return replace(prior, location=round(prior.location + _REAL_VIDEO_LOCATION_SHIFT, 3))
