"""Routes that list, rename and delete enrolled subjects and their walks."""

from dataclasses import asdict

from fastapi import FastAPI

from gaitprint.gallery.gallery import Gallery
from gaitprint.gallery.store import Person
from gaitprint.preprocessing.quality import assess
from gaitprint.reports.matches import render_mean_silhouette
from gaitprint.scoring.recommendations import recommend_enrollment
from gaitprint.web.jobs import JobQueue
from gaitprint.web.schemas import Advice, EnrolledWalk, NewName
from gaitprint.web.uploads import ForceQuery, SubjectIdQuery

_MAX_LISTED_WALKS = 60


def add_routes(app: FastAPI, gallery: Gallery, queue: JobQueue) -> None:
    @app.get("/api/people", name="people")
    def list_subjects() -> list[Person]:
        """Return the enrolled subjects and their walk counts."""
        return gallery.people()

    @app.get("/api/person", name="walks")
    def list_subject_walks(name: SubjectIdQuery) -> list[EnrolledWalk]:
        """Return the latest 60 walks of the subject `name`."""
        enrolled_walks = []
        for stored_walk in gallery.walks(name)[-_MAX_LISTED_WALKS:]:
            walk = gallery.load_walk(stored_walk.id)
            direction = assess(walk).direction
            portrait = render_mean_silhouette(walk)
            enrolled_walks.append(EnrolledWalk(**asdict(stored_walk), direction=direction, portrait=portrait))
        return enrolled_walks

    @app.get("/api/person/advice", name="advice")
    def get_enrollment_advice(name: SubjectIdQuery) -> Advice:
        """Return the enrollment that would most improve the identification rate of the subject `name`."""
        subject_id = gallery.walks(name)[0].name
        return Advice(advice=recommend_enrollment(gallery.get_recent_qualities(subject_id, _MAX_LISTED_WALKS)))

    @app.patch("/api/person", name="rename", status_code=204)
    def rename_subject(name: SubjectIdQuery, body: NewName, insist: ForceQuery = False, join: bool = False) -> None:
        """Rename the subject `name`. If the new name is enrolled already, `join` merges the two irreversibly."""
        queue.rename_subject(name, body.name, join=join, force=insist)

    @app.delete("/api/person", name="forget", status_code=204)
    def delete_subject(name: SubjectIdQuery) -> None:
        """Delete the subject `name`, their visits, the queued clips that name them, and every finished job."""
        queue.delete_subject(name)

    @app.delete("/api/walks/{walk_id}", name="remove_walk", status_code=204)
    def delete_walk(walk_id: int) -> None:
        """Delete the enrolled walk `walk_id`."""
        gallery.remove_walk(walk_id)
        queue.delete_stale_videos()
