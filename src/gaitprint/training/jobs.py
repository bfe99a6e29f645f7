"""The entry point of `gaitprint train`: train a method on a dataset and write one ONNX file."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch

from gaitprint.datasets.entries import Dataset
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.loading import resolve_read_options
from gaitprint.datasets.protocol import load_protocol
from gaitprint.errors import InputError, TrainingError, UsageError
from gaitprint.media.overwrite_policy import ONNX_MODEL, validate_output_paths
from gaitprint.methods import DEFAULT_METHOD, LEARNED_METHODS, load_model
from gaitprint.methods.published.flow_cnn import is_body_flow_model
from gaitprint.preprocessing.options import Reading
from gaitprint.training.calibration.trainer import calibrate_model
from gaitprint.training.context import TrainingContext, TrainingResult
from gaitprint.training.export import export_onnx, serialize_model
from gaitprint.training.flow_cnn.network import PRESETS
from gaitprint.training.flow_cnn.synthetic_trainer import train_synthetic_flow_cnn
from gaitprint.training.flow_cnn.trainer import train_flow_cnn
from gaitprint.training.loop import ProgressCallback, create_accelerator
from gaitprint.training.segmentation.tasks import TASK_CONFIGS
from gaitprint.training.segmentation.trainer import train_person_network
from gaitprint.training.stridenet.trainer import train_stridenet, train_synthetic_stridenet
from gaitprint.training.synthetic_data import render_multi_view_subjects
from gaitprint.utils.files import StrPath, open_atomic_write
from gaitprint.utils.onnx_model import OnnxModel
from gaitprint.utils.parallel import Workers

_TRAINERS: dict[str, Callable[[TrainingContext], TrainingResult]] = {
    "stridenet": train_stridenet,
    "flow-cnn": train_flow_cnn,
    **{method: partial(train_person_network, config) for method, config in TASK_CONFIGS.items()},
}
_SYNTHETIC_TRAINERS: dict[str, Callable[[TrainingContext], TrainingResult]] = {
    "stridenet": train_synthetic_stridenet,
    "flow-cnn": train_synthetic_flow_cnn,
    "masknet": _TRAINERS["masknet"],
}
_MULTI_VIEW_SUBJECT_COUNT = 60


@dataclass(frozen=True)
class Settings:
    """Options of `train`.

    Attributes:
        init: the path of a model to fine-tune, or 'shipped' for the bundled model.
        steps: the number of batches; None selects the method's default. 0 keeps the weights of `init` and only
            refits its impostor score model.
        held_out: the validation fraction, in [0, 1): of the subjects, or for flow-cnn of each subject's walks.
        preset: the size of flow-cnn, 'reduced' or 'full'.
        report: called after each training step.
        note: called with each status message and warning.
        photos: a directory of photographs for masknet, outliner and detector. If None, all images are synthetic.
        overwrite: whether the output may replace an existing file that is not a model.
        schedule: with 'short', flow-cnn's four stages share one pass through the curriculum; with 'paper', each
            stage makes a full pass.
        synthetic: whether to train on rendered subjects, with no dataset.
    """

    method: str | None = None
    protocol: StrPath | None = None
    init: StrPath | None = None
    steps: int | None = None
    seed: int = 0
    held_out: float = 0.15
    preset: str = "reduced"
    device: str | None = None
    reading: Reading | None = None
    workers: Workers = field(default_factory=Workers)
    report: ProgressCallback = lambda progress: None
    note: Callable[[str], None] = lambda message: None
    photos: StrPath | None = None
    overwrite: bool = False
    schedule: str = "short"
    synthetic: bool = False


def train(data: StrPath | None, out: StrPath, settings: Settings | None = None) -> dict[str, Any] | None:
    """Train a model on the dataset at `data` and write it to `out`. Repeating an interrupted call resumes it.

    With `settings.synthetic`, `data` must be None. The rendered walks are kept beside `out` until training ends.

    Returns:
        The model's metadata, or None in all but the main process of a distributed run.
    """
    settings = settings or Settings()
    initial_model = None if settings.init is None else load_model(settings.init, settings.method or DEFAULT_METHOD)
    method = settings.method or (initial_model.metadata.get("method", "") if initial_model else DEFAULT_METHOD)
    _validate_settings(settings, method, initial_model)
    _validate_data_source(data, settings, method)
    if Path(out).is_dir():
        raise InputError(out, "is a directory, expected a file path", "specify the model's file name")
    validate_output_paths([(out, ONNX_MODEL)], [data, settings.protocol, settings.init], settings.overwrite)
    accelerator = create_accelerator(settings.device)
    if data is None:
        with accelerator.main_process_first():
            context = _create_synthetic_context(Path(out), settings, method, initial_model)
    else:
        context = _create_context(data, Path(out), settings, method, initial_model)
    metadata = context.metadata
    if settings.steps == 0:
        model = _reuse_initial_model(context)
    else:
        torch.manual_seed(settings.seed)
        network, example_inputs, scores = (_SYNTHETIC_TRAINERS if data is None else _TRAINERS)[method](context)
        metadata["validation"] = round(max(scores), 2) if scores else None
        if not accelerator.is_main_process:
            return None
        model = export_onnx(network, *example_inputs, dynamic_image_size=method == "detector")
    if method in LEARNED_METHODS and "prior" not in metadata:
        metadata |= calibrate_model(context, serialize_model(model, metadata))
    with open_atomic_write(out) as temporary_path:
        temporary_path.write_bytes(serialize_model(model, metadata))
    for checkpoint_path in context.checkpoint_paths:
        checkpoint_path.unlink(missing_ok=True)
    if data is None:
        shutil.rmtree(context.dataset.root)
    return {key: value for key, value in metadata.items() if key not in ("rule", "walk_tags")}


def _validate_settings(settings: Settings, method: str, initial_model: OnnxModel | None) -> None:
    if method not in _TRAINERS:
        raise UsageError(method, "is not a trainable method", f"use one of {', '.join(_TRAINERS)}")
    if initial_model and initial_model.metadata.get("method") != method:
        raise InputError(initial_model.source, f"is not a {method} model", f"pass a {method} model to --init")
    if initial_model and is_body_flow_model(initial_model):
        cause = "was trained by --synthetic, and cannot be fine-tuned"
        raise UsageError(initial_model.source, cause, "omit --init, or adapt a gallery with gaitprint calibrate")
    if settings.preset not in PRESETS:
        raise UsageError("--preset", f"has the unknown value {settings.preset!r}", "use 'reduced' or 'full'")
    if not 0 <= settings.held_out < 1:
        raise UsageError("--held-out", f"must be in [0, 1), got {settings.held_out:g}", "use 0.15 for 15%")
    if settings.schedule not in ("short", "paper"):
        raise UsageError("--schedule", f"has the unknown value {settings.schedule!r}", "use 'short' or 'paper'")


def _validate_data_source(data: StrPath | None, settings: Settings, method: str) -> None:
    if not settings.synthetic:
        if data is None:
            raise UsageError("train", "has no DATA argument", "pass a dataset, or --synthetic")
        return
    for argument, value in {"DATA": data, "--protocol": settings.protocol, "--photos": settings.photos}.items():
        if value is not None:
            raise UsageError("--synthetic", f"uses no real data, got {argument} {value}", f"omit {argument}")
    if method not in _SYNTHETIC_TRAINERS:
        raise UsageError("--synthetic", f"cannot train {method}", f"use one of {', '.join(_SYNTHETIC_TRAINERS)}")
    if method == "flow-cnn" and (settings.preset, settings.schedule, settings.init) != ("reduced", "short", None):
        cause = "trains a new flow-cnn of one size, so --preset, --schedule and --init do not apply"
        raise UsageError("--synthetic", cause, "run gaitprint synthesize --video, and train on its output")


def _create_synthetic_context(
    output_path: Path, settings: Settings, method: str, initial_model: OnnxModel | None
) -> TrainingContext:
    """Render multi-view subjects beside `output_path`. masknet is trained on them, and stridenet is calibrated."""
    directory = output_path.with_name(f"{output_path.name}.synthetic-walks")
    entries = []
    if method != "flow-cnn":
        entries = render_multi_view_subjects(directory, _MULTI_VIEW_SUBJECT_COUNT, settings.seed, settings.workers)
    return TrainingContext(
        dataset=Dataset(directory, "synthetic", entries),
        protocol_name="synthetic",
        read_options=Reading(),
        calibration_entries=entries if method in LEARNED_METHODS else [],
        training_entries=[] if method in LEARNED_METHODS else entries,
        output_path=output_path,
        settings=settings,
        initial_model=initial_model,
        metadata={"method": method, "layout": "synthetic", "protocol": "synthetic", "seed": settings.seed},
    )


def _create_context(
    data: StrPath, output_path: Path, settings: Settings, method: str, initial_model: OnnxModel | None
) -> TrainingContext:
    dataset = open_dataset(data, encoding=settings.reading.encoding if settings.reading else None)
    protocol = load_protocol(settings.protocol, dataset)
    context = TrainingContext(
        dataset=dataset,
        protocol_name=protocol.name,
        read_options=resolve_read_options(dataset, settings.reading),
        calibration_entries=protocol.select_calibration_entries(dataset),
        training_entries=protocol.select_training_entries(dataset),
        output_path=output_path,
        settings=settings,
        initial_model=initial_model,
        metadata={"method": method, "layout": dataset.layout, "protocol": protocol.name, "seed": settings.seed},
    )
    if not context.training_entries:
        raise TrainingError(data, f"has no training subjects in protocol {protocol.name}", "use a different --protocol")
    return context


def _reuse_initial_model(context: TrainingContext) -> onnx.ModelProto:
    """Return `context.initial_model` unchanged, and copy its training metadata to `context.metadata`."""
    if not context.initial_model or context.metadata["method"] not in LEARNED_METHODS:
        cause = "only refits the impostor score model of an existing gait model"
        raise UsageError("--steps 0", cause, "pass a stridenet or flow-cnn model to --init")
    initial_metadata = context.initial_metadata
    excluded_keys = ("format", "people", "rule", "prior")
    context.metadata |= {key: value for key, value in initial_metadata.items() if key not in excluded_keys}
    if initial_metadata.get("protocol") == context.protocol_name and context.dataset.has_anonymous_subject_ids:
        context.metadata["subjects"] = sorted({entry.name for entry in context.training_entries})
    return onnx.load_from_string(context.initial_model.content)
