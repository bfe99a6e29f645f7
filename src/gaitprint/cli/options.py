"""Arguments and options shared by several commands."""

from annotationlib import Format
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Argument, Option

from gaitprint.cli.output import print_warning

DEFAULT_FAR = 0.01


class DeviceType(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


GalleryPath = Annotated[str, Argument(metavar="GALLERY", help="Path of the gallery file.")]
ClipPaths = Annotated[
    list[str],
    Argument(
        metavar="CLIP...",
        help="Videos, directories of videos or frames, .pkl files or .walk files; - reads a video from stdin.",
    ),
]
DatasetPath = Annotated[
    str, Argument(metavar="DATA", help="Dataset root, directory with one subdirectory per subject, or CSV manifest.")
]

Classifier = Annotated[
    str | None,
    Option(
        "--classifier",
        metavar="NAME",
        help="direct, cda, nn, svm, softmax, or another listed in docs/methods.md. Each method has a default.",
    ),
]
Device = Annotated[DeviceType, Option("--device", metavar="cpu|cuda", help="Device for ONNX Runtime inference.")]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="Text encoding of the manifest, such as gbk or cp1251.")
]
Far = Annotated[
    float,
    Option("--far", metavar="RATE", help="Target false accept rate: the fraction of impostor walks that may match."),
]
Force = Annotated[
    bool,
    Option("--insist", help="Proceed even if the walks appear to be of several subjects or the name looks mistyped."),
]
Fps = Annotated[
    float | None,
    Option(
        "--fps",
        metavar="RATE",
        help="Frame rate for input without usable timestamps. Defaults to the stream's or dataset's rate, or 25.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
Masks = Annotated[
    str | None,
    Option(
        "--masks", metavar="DIR", help="External masks for the clip: one image per frame, of track IDs or 0 and 255."
    ),
]
Method = Annotated[
    str | None,
    Option(
        "--method",
        metavar="NAME",
        help="stridenet (default), geni, gei, flow-cnn, pfm, or another listed in docs/methods.md.",
    ),
]
Model = Annotated[
    str | None,
    Option("--model", metavar="FILE", help="An ONNX model, 'shipped', or 'synthetic' for the Apache-2.0 models."),
]
OnePerson = Annotated[
    bool, Option("--one-person", help="Fuse all walks (in evaluate, those of each clip) as samples of one subject.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Allow an output to replace a file that gaitprint did not write.")
]
ProcessCount = Annotated[
    int | None,
    Option("--workers", metavar="N", min=1, help="Number of worker processes. Defaults to one per CPU core."),
]
Protocol = Annotated[
    str | None,
    Option(
        "--protocol",
        metavar="NAME|FILE",
        help="Protocol name, TOML file or OpenGait split. Defaults to the dataset's standard protocol.",
    ),
]
Rotate = Annotated[int, Option("--rotate", metavar="DEGREES", help="Rotate frames clockwise by 90, 180 or 270.")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
]
Segmenter = Annotated[
    str | None, Option("--segmenter", metavar="FILE", help="ONNX person segmenter, 'shipped' or 'synthetic'.")
]
Speed = Annotated[
    float,
    Option("--speed", metavar="FACTOR", help="Ratio of playback duration to real duration: 4 for 4x slow motion."),
]
SubjectSource = Annotated[
    str | None,
    Option(
        "--from",
        metavar="DIR|CSV",
        help="Directory with one subdirectory per subject, or CSV file with columns path and name.",
    ),
]
Tracks = Annotated[
    str | None,
    Option(
        "--tracks", metavar="FILE", help="External bounding boxes for the clip: MOT, CSV with a header, or YOLO labels."
    ),
]
VideoStream = Annotated[
    int | None,
    Option(
        "--video-stream", metavar="N", help="Video stream to read, from 1, in a file with several. Default: largest."
    ),
]
WalkNumber = Annotated[int | None, Option("--walk", metavar="N", min=1, help="Use only walk N of each clip.")]

# Maps each `Reading` field that is exposed as an option to its annotation and default.
_READ_OPTION_SPECS = {
    "fps": (Fps, None),
    "speed": (Speed, 1.0),
    "rotate": (Rotate, 0),
    "video_stream": (VideoStream, None),
    "segmenter": (Segmenter, None),
    "tracks": (Tracks, None),
    "masks": (Masks, None),
    "device": (Device, DeviceType.cpu),
}


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options in `_READ_OPTION_SPECS` to `command`, which receives them as one argument, `read_options`."""

    @wraps(command, assigned=("__name__", "__doc__"))
    def invoke_command(**arguments: Any) -> None:
        from gaitprint.preprocessing.options import Reading

        option_values = {name: arguments.pop(name) for name in _READ_OPTION_SPECS}
        command(read_options=Reading(note=print_warning, **option_values), **arguments)

    command_parameters = signature(command, annotation_format=Format.FORWARDREF).parameters.values()
    parameters = [parameter for parameter in command_parameters if parameter.name != "read_options"]
    parameters += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in _READ_OPTION_SPECS.items()
    ]
    # Typer builds the options by introspection, so it must see `parameters` instead of the signature of `command`.
    del invoke_command.__wrapped__
    invoke_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    invoke_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return invoke_command
