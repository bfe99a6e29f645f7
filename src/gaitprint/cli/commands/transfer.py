"""Commands that copy walks into or out of a gallery: `merge`, `export` and `import`."""

from typing import Annotated

from typer import Argument, Typer

from gaitprint.cli import options
from gaitprint.cli.commands.enroll import print_enrollments
from gaitprint.cli.commands.gallery import open_gallery
from gaitprint.cli.output import print_result
from gaitprint.errors import UsageError

commands = Typer()


@commands.command("merge")
def merge_galleries(
    gallery_path: options.GalleryPath,
    source_path: Annotated[str, Argument(metavar="OTHER", help="Source gallery.")],
    as_json: options.Json = False,
) -> None:
    """Copy the subjects of another gallery into GALLERY. Subjects with the same name are merged."""
    from gaitprint.transfer import merge

    if gallery_path == source_path:
        raise UsageError(gallery_path, "is both GALLERY and OTHER", "pass a different source gallery")
    with open_gallery(source_path) as source, open_gallery(gallery_path, create=True, lazy=True) as destination:
        print_enrollments(merge(destination, source), as_json)


@commands.command("export")
def export_gallery(
    gallery_path: options.GalleryPath,
    output_directory: Annotated[str, Argument(metavar="DIR", help="New output directory.")],
    as_json: options.Json = False,
) -> None:
    """Export the walks of a gallery as a dataset of .walk files."""
    from gaitprint.transfer import export_walks

    with open_gallery(gallery_path) as gallery:
        walk_count = export_walks(gallery, output_directory)
    print_result({"walks": walk_count}, f"{output_directory}: {walk_count} walk(s) written", as_json)


@commands.command("import")
def import_gallery(
    gallery_path: options.GalleryPath,
    input_directory: Annotated[str, Argument(metavar="DIR", help="Directory written by gaitprint export.")],
    as_json: options.Json = False,
) -> None:
    """Import exported walks into a gallery, creating the gallery if it does not exist."""
    from gaitprint.transfer import import_walks

    with open_gallery(gallery_path, create=True, lazy=True) as gallery:
        print_enrollments(import_walks(gallery, input_directory), as_json)
