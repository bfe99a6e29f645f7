"""The `encode` command."""

from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from gaitprint.cli import options
from gaitprint.cli.inputs import list_input_paths, resolve_clips
from gaitprint.cli.output import ErrorCollector, print_result
from gaitprint.cli.progress import attach_progress_bar
from gaitprint.errors import InputError

if TYPE_CHECKING:
    from gaitprint.preprocessing.options import Reading

commands = Typer()

_FORMAT_VERSION = 1
_METADATA_KEYS = ("source", "walk", "start_s", "end_s", "usable")


@commands.command("encode")
@options.add_read_options
def encode_walks(
    read_options: Reading,
    clip_paths: options.ClipPaths,
    output_path: Annotated[
        str, Option("--out", metavar="FILE.npz", help="Output arrays: signatures, fingerprint and a few per walk.")
    ],
    overwrite: options.Overwrite = False,
    method_name: options.Method = None,
    model: options.Model = None,
    as_json: options.Json = False,
) -> None:
    """Write the embedding of each walk to a NumPy .npz file."""
    import numpy as np

    from gaitprint.media.overwrite_policy import EMBEDDING_ARCHIVE, validate_output_paths
    from gaitprint.methods import load_method
    from gaitprint.preprocessing.pipeline import find_walks
    from gaitprint.preprocessing.quality import assess
    from gaitprint.preprocessing.sources import get_clip_name
    from gaitprint.utils.files import open_atomic_write

    errors = ErrorCollector()
    clips = resolve_clips(clip_paths, read_options, errors)
    input_paths = [model, *list_input_paths(read_options, clips)]
    validate_output_paths([(output_path, EMBEDDING_ARCHIVE)], input_paths, overwrite)
    method = load_method(method_name, model, read_options.device)
    read_options = read_options.match_method(method.flow_size, model)
    walk_descriptors, metadata_rows = [], []
    for clip in clips:
        with errors.catch_input_error(), attach_progress_bar(get_clip_name(clip), read_options) as progress_options:
            for walk in find_walks(clip, progress_options):
                walk_descriptors.append(method.describe(walk))
                metadata_rows.append((walk.source, walk.number, walk.start_s, walk.end_s, assess(walk).usable))
    if not walk_descriptors:
        raise InputError(output_path, "was not written because no walk was found", "run gaitprint inspect on the clips")
    metadata_columns = dict(zip(_METADATA_KEYS, zip(*metadata_rows, strict=True), strict=True))
    with open_atomic_write(output_path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(
            file,
            allow_pickle=False,
            format=_FORMAT_VERSION,
            method=method.fingerprint,
            signatures=method.compute_embeddings(walk_descriptors),
            fingerprint=method.fingerprint,
            **metadata_columns,
        )
    walk_count = len(metadata_rows)
    text = f"{output_path}: {walk_count} embedding(s) written"
    print_result({"out": output_path, "walks": walk_count}, text, as_json)
    errors.exit_on_error()
