"""Gallery maintenance commands: `people`, `walks`, `forget`, `remove`, `rename`, `check` and `use`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from gaitprint.cli import options
from gaitprint.cli.output import print_json, print_result, print_table, print_text, print_warning

if TYPE_CHECKING:
    from gaitprint.gallery.gallery import Gallery

commands = Typer()

_SubjectId = Annotated[str, Argument(metavar="NAME", help="Name of an enrolled subject.")]


def open_gallery(path: str, **open_options: Any) -> Gallery:
    """Call `Gallery.open(path, **open_options)`, importing `Gallery` lazily."""
    from gaitprint.gallery.gallery import Gallery

    return Gallery.open(path, **open_options)


@commands.command("people")
def list_subjects(gallery_path: options.GalleryPath, as_json: options.Json = False) -> None:
    """List the enrolled subjects."""
    with open_gallery(gallery_path) as gallery:
        subjects = gallery.people()
    if as_json:
        for subject in subjects:
            print_json(asdict(subject))
    else:
        print_table(["name", ">walks"], [(subject.name, subject.walks) for subject in subjects])
    if not subjects:
        print_warning(gallery_path, "contains no enrolled subjects")


@commands.command("walks")
def list_walks(
    gallery_path: options.GalleryPath,
    subject_id: Annotated[str | None, Argument(metavar="[NAME]", help="List only this subject's walks.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the enrolled walks and their IDs."""
    with open_gallery(gallery_path) as gallery:
        walks = gallery.walks(subject_id)
    if as_json:
        for walk in walks:
            print_json(asdict(walk))
    else:
        rows = [(walk.id, walk.name, walk.source, f"{walk.start_s:.1f}-{walk.end_s:.1f}") for walk in walks]
        print_table([">id", "name", "clip", ">seconds"], rows)


@commands.command("forget")
def delete_subject(gallery_path: options.GalleryPath, subject_id: _SubjectId, as_json: options.Json = False) -> None:
    """Delete a subject and purge all of their data from the gallery file."""
    with open_gallery(gallery_path) as gallery:
        visit_count = gallery.count_visits(subject_id)
        walk_count = gallery.forget(subject_id)
    text = f"{subject_id}: deleted, with {walk_count} walk(s)" + (f" and {visit_count} visit(s)" if visit_count else "")
    print_result({"name": subject_id, "walks": walk_count}, text, as_json)


@commands.command("remove")
def delete_walk(
    gallery_path: options.GalleryPath,
    walk_id: Annotated[int, Argument(metavar="ID", help="Walk ID, as listed by gaitprint walks.")],
    as_json: options.Json = False,
) -> None:
    """Delete one walk."""
    with open_gallery(gallery_path) as gallery:
        gallery.remove_walk(walk_id)
    print_result({"id": walk_id}, f"walk {walk_id}: removed", as_json)


@commands.command("rename")
def rename_subject(
    gallery_path: options.GalleryPath,
    subject_id: _SubjectId,
    new_subject_id: Annotated[str, Argument(metavar="NEW", help="New name.")],
    join: Annotated[bool, Option("--join", help="Merge NAME into the already enrolled subject NEW.")] = False,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Rename a subject."""
    with open_gallery(gallery_path) as gallery:
        gallery.rename(subject_id, new_subject_id, join=join, insist=force)
    print_result({"name": new_subject_id}, f"{subject_id}: renamed to {new_subject_id}", as_json)


@commands.command("check")
def check_gallery(
    gallery_path: options.GalleryPath, far: options.Far = options.DEFAULT_FAR, as_json: options.Json = False
) -> None:
    """Run a leave-one-out test on a gallery, and report similar subjects and mislabeled walks."""
    with open_gallery(gallery_path) as gallery:
        audit = gallery.check(far)
    if as_json:
        print_json(asdict(audit))
        return
    if audit.tested:
        print_text(f"leave-one-out rank-1: {audit.correct} of {audit.tested} walks correct")
    else:
        print_text("leave-one-out accuracy requires a subject with at least 2 walks")
    for pair in audit.look_alikes:
        scores = f"similarity {pair.likeness:.2f}, chance {pair.chance:.2g}"
        print_text(f"similar subjects: {pair.first} and {pair.second} ({scores})")
    for walk in audit.suspects:
        scores = f"similarity {walk.likeness:.2f}, chance {walk.chance:.2g}"
        print_text(f"walk {walk.walk_id} is enrolled as {walk.name} but is more similar to {walk.resembles} ({scores})")


@commands.command("use")
def set_gallery_method(
    gallery_path: options.GalleryPath,
    method: options.Method = None,
    model: options.Model = None,
    classifier: options.Classifier = None,
    as_json: options.Json = False,
) -> None:
    """Switch a gallery to another method or model using its stored walks, or print its current method."""
    with open_gallery(gallery_path, method=method, model=model, classifier=classifier) as gallery:
        gallery.keep_method()
        config = gallery.matcher_config
        message = f"{gallery_path} uses {config.name}{', with the synthetic models' if config.is_synthetic else ''}"
        result = {"method": config.name} | ({"model": "synthetic"} if config.is_synthetic else {})
        print_result(result, message, as_json)
