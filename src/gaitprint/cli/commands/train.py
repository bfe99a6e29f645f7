"""The `train` command."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.output import open_progress_bar, print_result, print_status
from gaitprint.errors import UsageError, make_missing_extra_error

if TYPE_CHECKING:
    from gaitprint.training.loop import TrainingProgress

commands = Typer()

_LOSS_LINES_PER_RUN = 10


@commands.command("train")
def train_model(
    output_path: Annotated[str, Option("--out", metavar="FILE", help="Path of the ONNX model to write.")],
    dataset_path: Annotated[
        str | None, Argument(metavar="[DATA]", help="Dataset root, directory of subject directories, or CSV manifest.")
    ] = None,
    synthetic: Annotated[
        bool, Option("--synthetic", help="Train stridenet, flow-cnn or masknet on rendered subjects, without DATA.")
    ] = False,
    method: Annotated[
        str | None,
        Option("--method", metavar="NAME", help="stridenet (default), flow-cnn, masknet, outliner or detector."),
    ] = None,
    protocol: options.Protocol = None,
    initial_model: Annotated[
        str | None, Option("--init", metavar="FILE", help="Model to fine-tune, 'shipped' or 'synthetic'.")
    ] = None,
    step_count: Annotated[
        int | None,
        Option(
            "--steps",
            metavar="N",
            min=0,
            help="Number of training batches; each method has a default. 0 refits only the impostor score model.",
        ),
    ] = None,
    seed: Annotated[
        int, Option("--seed", metavar="N", min=0, help="Random seed. The same seed and data reproduce a run.")
    ] = 0,
    validation_fraction: Annotated[
        float, Option("--held-out", metavar="FRACTION", help="Fraction of the data held out for validation.")
    ] = 0.15,
    preset: Annotated[
        str, Option("--preset", metavar="NAME", help="flow-cnn network size: reduced, or full as in the paper.")
    ] = "reduced",
    schedule: Annotated[
        str, Option("--schedule", metavar="NAME", help="flow-cnn schedule: short, or paper (four times as long).")
    ] = "short",
    filter_image_path: Annotated[
        str | None, Option("--filters", metavar="OUT.png", help="Write an image of flow-cnn's first-layer filters.")
    ] = None,
    photo_directory: Annotated[
        str | None, Option("--photos", metavar="DIR", help="Photographs for training masknet, outliner or detector.")
    ] = None,
    device: Annotated[
        options.DeviceType | None,
        Option("--device", metavar="cpu|cuda", help="Training device. Defaults to a GPU if one is available."),
    ] = None,
    fps: options.Fps = None,
    encoding: options.Encoding = None,
    overwrite: options.Overwrite = False,
    process_count: options.ProcessCount = None,
    as_json: options.Json = False,
) -> None:
    """Train or fine-tune a model. Rerunning the same command resumes an interrupted run."""
    try:
        from gaitprint.training import jobs
    except ModuleNotFoundError as error:
        raise make_missing_extra_error("train", "train") from error
    from gaitprint.media.overwrite_policy import ONNX_MODEL, PNG_IMAGE, validate_output_paths
    from gaitprint.preprocessing.options import Reading
    from gaitprint.reports.html import encode_png
    from gaitprint.reports.walks import render_filters
    from gaitprint.utils.files import write_bytes_atomically
    from gaitprint.utils.onnx_model import read_weights
    from gaitprint.utils.parallel import Workers, get_cpu_count

    outputs = [(output_path, ONNX_MODEL), (filter_image_path, PNG_IMAGE)]
    validate_output_paths(outputs, [dataset_path, protocol, initial_model], overwrite)
    if filter_image_path and method != "flow-cnn":
        cause = f"requires method flow-cnn, got {method or 'no --method'}"
        raise UsageError("--filters", cause, "pass --method flow-cnn")

    with open_progress_bar("training") as on_progress:
        settings = jobs.Settings(
            method=method,
            protocol=protocol,
            init=initial_model,
            steps=step_count,
            seed=seed,
            held_out=validation_fraction,
            preset=preset,
            device=device,
            reading=Reading(fps, encoding=encoding),
            workers=Workers(process_count or get_cpu_count(), progress=on_progress),
            report=_make_progress_reporter(on_progress),
            note=print_status,
            photos=photo_directory,
            overwrite=overwrite,
            schedule=schedule,
            synthetic=synthetic,
        )
        metadata = jobs.train(dataset_path, output_path, settings)
    if metadata is None:  # In distributed training, only rank 0 writes the model.
        return
    if filter_image_path:
        kernels = read_weights(output_path)["conv1.weight"]
        write_bytes_atomically(filter_image_path, encode_png(render_filters(kernels)))
    print_result(metadata | {"out": output_path}, f"{output_path}: written", as_json)


def _make_progress_reporter(on_progress: Callable[[int, int], None]) -> Callable[[TrainingProgress], None]:
    """Return a callback that prints the loss periodically and passes step totals over all labels to `on_progress`."""
    latest_by_label: dict[str, TrainingProgress] = {}

    def report_progress(progress: TrainingProgress) -> None:
        latest_by_label[progress.label] = progress
        completed_steps = sum(latest.step for latest in latest_by_label.values())
        total_steps = sum(latest.step_count for latest in latest_by_label.values())
        on_progress(completed_steps, total_steps)
        log_interval = max(1, progress.step_count // _LOSS_LINES_PER_RUN)
        if progress.validation is not None or progress.step % log_interval == 0:
            position = f"{progress.label} step {progress.step} of {progress.step_count}".lstrip()
            validation = "" if progress.validation is None else f", validation {progress.validation:.1f}"
            print_status(f"{position}: loss {progress.loss:.3f}{validation}")

    return report_progress
