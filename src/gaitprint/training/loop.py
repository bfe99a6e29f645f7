"""The training loop for all models: seeded, resumable and validated, on a CPU or any number of GPUs."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from gaitprint.errors import TrainingError
from gaitprint.utils.files import open_atomic_write

CHECKPOINT_INTERVAL_STEPS = 100
_VALIDATIONS_PER_RUN = 10
_WARMUP_STEPS = 30
_DECAY_FRACTION = 0.7


class TrainingTask(Protocol):
    """Batches, optimizers, learning rate schedule and validation for a module whose `forward` returns the loss."""

    def sample_batch(self, rng: np.random.Generator, step: int) -> Sequence[Tensor]: ...

    def create_optimizers(self, module: Any) -> list[torch.optim.Optimizer]: ...

    def compute_lr_factor(self, step: int, step_count: int, scores: Sequence[float]) -> float:
        """Return the multiplier of each initial learning rate at `step`, given the validation `scores` so far."""

    def validate_module(self, module: Any) -> float | None:
        """Return the validation score of `module` (higher is better), or None if there is no validation set."""


@dataclass(frozen=True)
class TrainingProgress:
    """The state of a run after `step` steps. `label` identifies the run if a model trains several concurrently."""

    step: int
    step_count: int
    loss: float
    validation: float | None
    label: str = ""


type ProgressCallback = Callable[[TrainingProgress], None]


@dataclass(frozen=True)
class RunConfig:
    """Parameters of one call to `fit_module`.

    Attributes:
        fingerprint: identifies the data and settings. Only a checkpoint with the same value can be resumed.
    """

    step_count: int
    seed: int
    checkpoint_path: Path
    fingerprint: str
    on_progress: ProgressCallback
    device: str | None = None
    label: str = ""


def compute_warmup_decay_factor(step: int, step_count: int) -> float:
    """Return the learning rate multiplier at `step`: linear warmup, a constant phase, then linear decay to zero."""
    return min((step + 1) / _WARMUP_STEPS, 1.0, (step_count - step) / (_DECAY_FRACTION * step_count))


def create_accelerator(device: str | None) -> Accelerator:
    """Return an `Accelerator` for `device`: 'cpu', 'cuda', or None to use a GPU if one is available."""
    if device == "cuda" and not torch.cuda.is_available():
        raise TrainingError("--device cuda", "no CUDA device is available to PyTorch", "omit --device to use the CPU")
    use_gpu = device != "cpu" and torch.cuda.is_available()
    # Without bfloat16 instructions, mixed precision is much slower than float32.
    if use_gpu:
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return Accelerator(cpu=not use_gpu, mixed_precision="bf16" if has_bfloat16 else "no")


def fit_module(module: nn.Module, task: TrainingTask, run: RunConfig) -> list[float]:
    """Train `module` in place and return its validation scores.

    On return, `module` is on the CPU and holds the best-scoring weights, or the last ones if `task` has no
    validation set.
    """
    accelerator = create_accelerator(run.device)
    module.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizers = task.create_optimizers(module)
    initial_lrs = [[group["lr"] for group in optimizer.param_groups] for optimizer in optimizers]
    state = _load_checkpoint(run, module, optimizers)
    prepared_module = accelerator.prepare(module)
    validation_interval = max(1, run.step_count // _VALIDATIONS_PER_RUN)
    for step in range(state["step"], run.step_count):
        # Seeding per step makes a resumed run identical to an uninterrupted one.
        rng = np.random.default_rng([run.seed, step, accelerator.process_index])
        torch.manual_seed(int(rng.integers(1 << 62)))
        prepared_module.train()
        loss = prepared_module(*(tensor.to(accelerator.device) for tensor in task.sample_batch(rng, step)))
        loss_value = loss.item()
        if not math.isfinite(loss_value):
            cause = f"the loss became {loss_value} at step {step + 1}"
            raise TrainingError(run.checkpoint_path, cause, "use a different --seed")
        module.zero_grad()
        accelerator.backward(loss)
        _step_optimizers(optimizers, initial_lrs, task.compute_lr_factor(step, run.step_count, state["scores"]))

        state["step"] = step + 1
        is_last_step = state["step"] == run.step_count
        score = None
        if state["step"] % validation_interval == 0 or is_last_step:
            with torch.no_grad(), accelerator.autocast():
                score = task.validate_module(module.eval())
            if score is None or score >= max(state["scores"], default=-math.inf):
                state["best"] = copy.deepcopy(module.state_dict())
            if score is not None:
                state["scores"].append(score)
        if accelerator.is_main_process:
            if state["step"] % CHECKPOINT_INTERVAL_STEPS == 0 or is_last_step:
                _save_checkpoint(run.checkpoint_path, state, module, optimizers)
            run.on_progress(TrainingProgress(step + 1, run.step_count, loss_value, score, run.label))
    accelerator.unwrap_model(prepared_module, keep_fp32_wrapper=False)
    module.load_state_dict(state["best"])
    module.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    return state["scores"]


def _step_optimizers(optimizers: list[torch.optim.Optimizer], initial_lrs: list[list[float]], lr_factor: float) -> None:
    for optimizer, group_lrs in zip(optimizers, initial_lrs, strict=True):
        for group, initial_lr in zip(optimizer.param_groups, group_lrs, strict=True):
            group["lr"] = initial_lr * lr_factor
        optimizer.step()


def _save_checkpoint(
    path: Path, state: dict[str, Any], module: nn.Module, optimizers: list[torch.optim.Optimizer]
) -> None:
    optimizer_states = [optimizer.state_dict() for optimizer in optimizers]
    with open_atomic_write(path) as temporary_path:
        torch.save(state | {"weights": module.state_dict(), "optimizers": optimizer_states}, temporary_path)


def _load_checkpoint(run: RunConfig, module: nn.Module, optimizers: list[torch.optim.Optimizer]) -> dict[str, Any]:
    """Restore `module` and `optimizers` from `run.checkpoint_path`, if it exists, and return the loop state."""
    path = run.checkpoint_path
    if not path.exists():
        return {"identity": run.fingerprint, "step": 0, "scores": [], "best": None}
    remedy = "delete it to restart training, or use a different --out"
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many exception types for a corrupt file
        raise TrainingError(path, "is not a readable checkpoint", remedy) from error
    if state.get("identity") != run.fingerprint:
        raise TrainingError(path, "was written by a run with different data or settings", remedy)
    module.load_state_dict(state.pop("weights"))
    for optimizer, optimizer_state in zip(optimizers, state.pop("optimizers"), strict=True):
        optimizer.load_state_dict(optimizer_state)
    return state
